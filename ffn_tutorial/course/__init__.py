"""What the lessons use: set-up, the exercise checker, measurements and pictures."""

import importlib
from typing import TYPE_CHECKING, Any

from ..testing._checker.report import Report
from ._check import check
from ._measure import measure
from ._setup import setup
from ._source import show_source
from ._tally import tally
from ._tensor_cores import has_tensor_cores

if TYPE_CHECKING:
    from . import pictures

__all__ = [
    "Report",
    "check",
    "has_tensor_cores",
    "measure",
    "pictures",
    "setup",
    "show_source",
    "tally",
]


def __getattr__(name: str) -> Any:
    if name == "pictures":  # matplotlib is slow to load, and the checker's workers never draw
        return importlib.import_module(".pictures", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
