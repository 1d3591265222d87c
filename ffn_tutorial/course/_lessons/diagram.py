"""Still diagrams. Each is a `draw_<name>` function in a lesson's `diagrams.py`."""

import importlib
from pathlib import Path
from typing import Any

from ..._display.pictures import show_picture


def diagram(name: str) -> None:
    """Show one of the lessons' still diagrams."""
    drawings: dict[str, Any] = {}
    for path in sorted(Path(__file__).parent.glob("*/diagrams.py")):
        module = importlib.import_module(f".{path.parent.name}.diagrams", __package__)
        drawings |= {n[5:]: f for n, f in vars(module).items() if n.startswith("draw_")}
    if name not in drawings:
        raise ValueError(f"There is no diagram called {name!r}. They are: {', '.join(drawings)}.")
    show_picture(" ".join(drawings[name].__doc__.split()), drawings[name])
