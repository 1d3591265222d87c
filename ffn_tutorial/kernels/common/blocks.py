"""How much of a matrix one program of a row-wise op holds at a time."""

import functools
from typing import NamedTuple

import torch

from .shapes import next_power_of_2


class RowBlock(NamedTuple):
    rows: int
    cols: int
    warps: int


@functools.lru_cache(maxsize=1024)
def elementwise_block(n_cols: int) -> RowBlock:
    cols = min(next_power_of_2(max(n_cols, 1)), 1024)
    return RowBlock(1024 // cols, cols, warps=4)


@functools.lru_cache(maxsize=1024)
def reduction_block(n_cols: int, strided: bool = False, values: int = 1) -> RowBlock:
    """A whole row if it fits in registers, several if they are short, otherwise a chunk of one.

    values: how many fp32 numbers the kernel holds for each element.
    """
    cols = next_power_of_2(n_cols)
    if strided:  # neighbours in memory lie in different rows, so coalescing takes many rows
        cols = min(cols, 512)
        return RowBlock(max(16, 2048 // cols), cols, warps=8)
    if cols * values > 32768:
        # Rows of an odd width are loaded an element at a time, which takes more registers.
        return RowBlock(1, 8192, warps=8) if n_cols % 16 == 0 else RowBlock(1, 2048, warps=4)
    most_warps = 16 if torch.version.hip else 32  # 1024 threads at most, and an AMD warp has 64
    return RowBlock(max(1, 1024 // cols), cols, warps=min(max(cols // 1024, 2), most_warps))
