"""What every matrix product shares: its tiles, their order, and one step of the K loop."""

import functools
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from .checks import INTERPRETED
from .device import INTERPRETER, Gpu
from .shapes import cdiv, next_power_of_2


@triton.jit
def grouped_tile(index, tiles_m, tiles_n, GROUP_M: tl.constexpr):
    """The (row, column) of the index-th tile, going down GROUP_M rows before moving right.

    Programs that run at the same time then share rows of A and columns of B in the L2 cache.
    """
    tiles_per_group = GROUP_M * tiles_n
    first_m = index // tiles_per_group * GROUP_M
    height = tl.minimum(tiles_m - first_m, GROUP_M)  # the last group may be shorter
    within = index % tiles_per_group
    return first_m + within % height, within // height


@triton.jit
def dot(a, b, acc, PRECISION: tl.constexpr = None):
    """acc + a @ b."""
    if INTERPRETED:  # the interpreter would multiply bf16's raw bits as integers
        return tl.dot(a.to(tl.float32), b.to(tl.float32), acc)
    else:
        return tl.dot(a, b, acc, input_precision=PRECISION)


def dot_precision(dtype: torch.dtype) -> str:
    """Triton rounds fp32 factors to TF32 by default. Do so only where PyTorch would."""
    if dtype == torch.float32 and torch.version.hip is None:
        return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"
    return "ieee"


class Tile(NamedTuple):
    """One program's share of a matrix product: m × n outputs, k terms a step."""

    m: int
    n: int
    k: int
    warps: int
    stages: int  # steps of the K loop whose loads are in flight at once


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
    """The largest tile that fits in shared memory, keeps the SMs busy and is not mostly empty."""
    tiles = PORTABLE_TILES[itemsize]
    for tile in tiles:
        fits = tile.stages * (tile.m + tile.n) * tile.k * itemsize <= gpu.shared_memory
        is_busy = cdiv(M, tile.m) * cdiv(N, tile.n) >= 0.8 * gpu.sms
        is_filled = tile.m < 2 * max(M, 16)
        if fits and is_busy and is_filled:
            return tile
    return tiles[-1]


def choose_tile(gpu: Gpu, itemsize: int, M: int, N: int, K: int) -> Tile:
    if gpu != INTERPRETER:
        return portable_tile(gpu, itemsize, M, N, K)
    # The interpreter's time goes by the step, whatever its size, so take a few large ones.
    m, n, k = (min(max(next_power_of_2(size) // 4, 32), 512) for size in (M, N, K))
    return Tile(min(m, 128), n, k, warps=4, stages=1)
