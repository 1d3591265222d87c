"""Which kernel runs, and with what tile, from the device, the dtype and the shape.

These are rules, not a tuner: no call times anything, so a new token count never stalls on a search.
"""

import functools
from typing import NamedTuple

from .device import INTERPRETER, Gpu
from .shapes import cdiv, next_power_of_2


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
def reduction_block(gpu: Gpu, n_cols: int, strided: bool = False, values: int = 1) -> RowBlock:
    """A whole row if it fits in registers, several if they are short, otherwise a chunk of one.

    values: how many fp32 numbers the kernel holds for each element.
    """
    cols = next_power_of_2(n_cols)
    if strided:  # neighbours in memory lie in different rows, so take many rows
        cols = min(cols, 512)
        return RowBlock(max(16, 2048 // cols), cols, warps=8)
    if cols * values > 32768:
        # Rows of an odd width are loaded an element at a time, which takes more registers.
        return RowBlock(1, 8192, warps=8) if n_cols % 16 == 0 else RowBlock(1, 2048, warps=4)
    most_warps = 32 if gpu.arch else 16  # a program has 1024 threads at most, and an AMD warp 64
    return RowBlock(max(1, 1024 // cols), cols, warps=min(max(cols // 1024, 2), most_warps))


@functools.lru_cache(maxsize=1024)
def rmsnorm_backward_block(n_cols: int) -> RowBlock:
    cols = min(next_power_of_2(n_cols), 8192)
    return RowBlock(max(1, 4096 // cols), cols, warps=max(cols // 512, 8))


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
def portable_tile(gpu: Gpu, itemsize: int, M: int, N: int, K: int) -> Tile:
    if gpu == INTERPRETER:  # its time goes by the step, whatever the size, so take a few large ones
        m, n, k = (min(max(next_power_of_2(size) // 4, 32), 512) for size in (M, N, K))
        return Tile(min(m, 128), n, k, warps=4, stages=1)
    tiles = PORTABLE_TILES[itemsize]
    for tile in tiles:
        fits = tile.stages * (tile.m + tile.n) * tile.k * itemsize <= gpu.shared_memory
        busy = cdiv(M, tile.m) * cdiv(N, tile.n) >= 0.8 * gpu.sms
        if fits and busy and tile.m < 2 * max(M, 16):
            return tile
    return tiles[-1]


@functools.lru_cache(maxsize=1024)
def one_token_block(K: int) -> RowBlock:
    """How many of a weight's columns one program streams, and how much of each at a time."""
    return RowBlock(2, 2048, warps=8) if K > 5120 else RowBlock(4, 512, warps=4)


@functools.lru_cache(maxsize=1024)
def one_token_down_block(K: int) -> RowBlock:
    """Its first block loads while the gated product still runs, so take a whole column if it fits."""
    cols = max(next_power_of_2(K), 2048)
    if cols == 2048 or (cols <= 16384 and K / cols > 0.75):
        return RowBlock(max(4096 // cols, 1), cols, warps=8)
    return RowBlock(2, 4096, warps=4)
