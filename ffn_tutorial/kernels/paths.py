"""Which kernel runs, and with what tile, from the device, the dtype and the shape.

These are rules, not a tuner: no call times anything, so a new token count never stalls on a search.
"""

import functools
from typing import NamedTuple

from .gpu import Gpu
from .layout import cdiv, next_power_of_2


class RowBlock(NamedTuple):
    """What one program of a row-wise op holds at a time."""

    rows: int
    cols: int
    warps: int


class Tile(NamedTuple):
    """One program's share of a matrix product: m × n outputs, k terms a step."""

    m: int
    n: int
    k: int
    warps: int
    stages: int  # steps of the K loop whose loads are in flight at once


@functools.lru_cache(maxsize=1024)
def elementwise_block(n_cols: int) -> RowBlock:
    cols = min(next_power_of_2(n_cols), 1024)
    return RowBlock(1024 // cols, cols, warps=4)


@functools.lru_cache(maxsize=1024)
def reduction_block(n_cols: int, strided: bool = False) -> RowBlock:
    """A whole row if it fits in registers, several if they are short, otherwise a chunk of one."""
    cols = next_power_of_2(n_cols)
    if strided:  # neighbours in memory lie in different rows, so take many rows
        cols = min(cols, 512)
        return RowBlock(max(16, 2048 // cols), cols, warps=8)
    if cols > 32768:
        return RowBlock(1, 8192, warps=16)
    return RowBlock(max(1, 2048 // cols), cols, warps=min(max(cols // 512, 4), 16))


# The portable product takes the first tile that fits in shared memory and keeps the SMs busy.
PORTABLE_TILES = {
    2: (  # bytes an element
        Tile(128, 256, 64, warps=8, stages=3),
        Tile(128, 128, 64, warps=8, stages=3),
        Tile(128, 128, 32, warps=4, stages=3),
        Tile(64, 128, 64, warps=4, stages=4),
        Tile(64, 64, 64, warps=4, stages=4),
        Tile(32, 64, 64, warps=4, stages=4),
        Tile(16, 64, 128, warps=4, stages=3),
        Tile(16, 32, 128, warps=2, stages=4),
    ),
    4: (
        Tile(128, 128, 16, warps=8, stages=3),
        Tile(64, 64, 32, warps=4, stages=3),
        Tile(32, 64, 32, warps=4, stages=3),
        Tile(16, 32, 64, warps=2, stages=3),
    ),
}


@functools.lru_cache(maxsize=1024)
def portable_tile(gpu: Gpu, itemsize: int, M: int, N: int) -> Tile:
    tiles = PORTABLE_TILES[itemsize]
    for tile in tiles:
        fits = tile.stages * (tile.m + tile.n) * tile.k * itemsize <= gpu.shared_memory
        busy = cdiv(M, tile.m) * cdiv(N, tile.n) >= 0.8 * gpu.sms
        if fits and busy and tile.m < 2 * max(M, 16):
            return tile
    return tiles[-1]
