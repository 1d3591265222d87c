"""What a report holds for its picture to draw."""

from typing import NamedTuple

import numpy as np


class Map(NamedTuple):
    """A picture's content: one code a cell, each an index into `legend`."""

    title: str
    codes: np.ndarray
    legend: tuple[str, ...]  # fine, then idle or missing, then wrong
