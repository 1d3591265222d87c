"""The lessons' pictures. Each shows a widget in a live notebook, and a still image elsewhere."""

import importlib
from typing import Any

from .._display.stopping import stoppable

_HOMES = {
    "compiled": "_drawing",
    "diagram": "_lessons",
    "ffn_fusion": "_lessons.l07_gated_ffn",
    "flash_attention": "_lessons.l13_flash_attention",
    "online_softmax": "_lessons.l08_masked_softmax",
    "roofline": "_lessons.l09_measure_then_tune",
    "tile_order": "_lessons.l03_grouped_order",
    "trace": "_drawing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with stoppable():
        module = importlib.import_module(f".{_HOMES[name]}.{name}", __package__)
    return stoppable()(getattr(module, name))


def __dir__() -> list[str]:
    return __all__
