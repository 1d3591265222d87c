"""Putting a figure in a notebook, with or without controls.

A picture is one display holding a fixed description, a still image and, if it has controls, a
widget that redraws the image. GitHub shows the still, and nbval compares only the description.
"""

import base64
from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from .notebook import in_notebook, show
from .style import style, to_png

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def show_picture(description: str, draw: Callable[..., Figure], **controls: Any) -> None:
    """Show `draw(**values)`, and draw again whenever one of the ipywidgets `controls` changes.

    `description` must be the same on every machine.
    """

    def render() -> bytes:
        with style():
            return to_png(draw(**{name: control.value for name, control in controls.items()}))

    still = render()
    bundle: dict[str, Any] = {"image/png": base64.b64encode(still).decode()}
    if controls and in_notebook():
        import ipywidgets

        image = ipywidgets.Image(value=still, format="png", layout={"max_width": "100%"})
        for control in controls.values():
            control.observe(lambda change: setattr(image, "value", render()), names="value")
        row = ipywidgets.HBox(list(controls.values()), layout={"flex_flow": "row wrap"})
        box = ipywidgets.VBox([row, image], layout={"align_items": "flex-start"})
        bundle[_WIDGET_VIEW] = {"version_major": 2, "version_minor": 0, "model_id": box.model_id}
    show(f"[Picture: {description}]", bundle)
