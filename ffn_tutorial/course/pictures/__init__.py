"""The lessons' pictures. Each shows a widget in a live notebook, and a still image elsewhere."""

import importlib
from typing import Any

__all__ = ["compiled", "diagram", "ffn_fusion", "online_softmax", "roofline", "tile_order", "trace"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"._{name}", __name__), name)


def __dir__() -> list[str]:
    return __all__
