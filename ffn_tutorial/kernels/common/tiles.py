"""What every matrix product shares: its tiles, their order, and one step of the K loop."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from .checks import INTERPRETED
from .device import INTERPRETER, Gpu, describe_gpu, has_tensor_cores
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
def dot(a, b, acc, PRECISION: tl.constexpr = None, WIDEN: tl.constexpr = False):
    """acc + a @ b. Where there are no tensor cores, widening to fp32 first can halve the registers."""
    if WIDEN or INTERPRETED:  # the interpreter would multiply bf16's raw bits as integers
        return tl.dot(a.to(tl.float32), b.to(tl.float32), acc, input_precision="ieee")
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


# Each table is largest first, and its key is the bytes of an element. No tile spills registers.
PORTABLE_TILES = {
    2: (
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
        Tile(64, 64, 16, warps=4, stages=3),
        Tile(32, 64, 32, warps=4, stages=3),
        Tile(16, 32, 64, warps=2, stages=3),
    ),
}
# Unaligned blocks are loaded an element at a time, and each element's address takes two registers.
UNALIGNED_TILES = {
    2: (
        Tile(128, 64, 32, warps=8, stages=3),
        Tile(64, 64, 32, warps=4, stages=3),
        Tile(16, 32, 64, warps=2, stages=3),
    ),
    4: (Tile(64, 64, 16, warps=4, stages=3), Tile(16, 32, 32, warps=2, stages=3)),
}
# A T4 cannot pipeline its loads. These two tables' key is whether the matrices are aligned.
TURING_MMA_TILES = {
    True: (
        Tile(128, 128, 32, warps=4, stages=1),
        Tile(128, 64, 64, warps=4, stages=1),
        Tile(64, 64, 64, warps=4, stages=1),
        Tile(16, 64, 128, warps=4, stages=1),
        Tile(16, 32, 128, warps=2, stages=1),
    ),
    False: tuple(tile._replace(stages=1) for tile in UNALIGNED_TILES[2]),
}
# Without tensor cores, a thread holds its rows of a and its columns of b for a whole step.
TURING_FMA_TILES = {
    True: (Tile(32, 128, 16, warps=4, stages=1), Tile(16, 32, 32, warps=2, stages=1)),
    False: (Tile(64, 64, 16, warps=8, stages=1), Tile(16, 32, 16, warps=2, stages=1)),
}


def tiles_for(gpu: Gpu, itemsize: int, aligned: bool) -> tuple[Tile, ...]:
    if gpu.arch == 75:
        return (TURING_MMA_TILES if gpu.turing_mma else TURING_FMA_TILES)[aligned]
    return (PORTABLE_TILES if aligned else UNALIGNED_TILES)[itemsize]


@functools.lru_cache(maxsize=1024)
def portable_tile(
    gpu: Gpu, itemsize: int, M: int, N: int, K: int, aligned: bool = True, epilogue: bool = False
) -> Tile:
    """The largest tile that fits on an SM, keeps the SMs busy and is not mostly empty."""
    tiles = tiles_for(gpu, itemsize, aligned)
    most_outputs = 64 if epilogue else 128  # for each thread: an epilogue needs registers too
    for tile in tiles:
        fits = tile.stages * (tile.m + tile.n) * tile.k * itemsize <= gpu.shared_memory
        has_registers = tile.m * tile.n <= most_outputs * 32 * tile.warps
        is_busy = cdiv(M, tile.m) * cdiv(N, tile.n) >= 0.8 * gpu.sms
        is_filled = tile.m < 2 * max(M, 16)
        if fits and has_registers and is_busy and is_filled:
            return tile
    return tiles[-1]


def choose_tile(
    gpu: Gpu, itemsize: int, M: int, N: int, K: int, aligned: bool, epilogue: bool
) -> Tile:
    if gpu != INTERPRETER:
        return portable_tile(gpu, itemsize, M, N, K, aligned, epilogue)
    # The interpreter's time goes by the step, whatever its size, so take a few large ones.
    m, n, k = (min(max(next_power_of_2(size) // 4, 32), 512) for size in (M, N, K))
    return Tile(min(m, 128), n, k, warps=4, stages=1)


def is_aligned(x: torch.Tensor) -> bool:
    """Whether the compiler can see that a matrix's rows, or its columns, load 16 bytes at a time."""
    (rows, cols), (row_step, col_step) = x.shape, x.stride()
    if col_step != 1:  # look at its transpose
        cols, row_step, col_step = rows, col_step, row_step
    return col_step == 1 and cols % 16 == row_step % 16 == x.data_ptr() % 16 == 0


def tile_for_product(
    a: torch.Tensor, N: int, others: Iterable[torch.Tensor], epilogue: bool
) -> Tile:
    """For N columns of a product of `a`. `others` are the kernel's other matrices."""
    gpu = describe_gpu(a.device)
    if not has_tensor_cores(a):
        gpu = gpu._replace(turing_mma=False)
    aligned = is_aligned(a) and all(map(is_aligned, others))
    return choose_tile(gpu, a.element_size(), a.shape[0], N, a.shape[1], aligned, epilogue)
