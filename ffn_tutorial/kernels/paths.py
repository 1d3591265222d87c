"""Which kernel runs, and with what tile, from the device, the dtype and the shape.

These are rules, not a tuner: no call times anything, so a new token count never stalls on a search.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from .gpu import INTERPRETER, Gpu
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
    """Wider, because its first block is loaded while the gated product is still running."""
    return RowBlock(2, min(max(next_power_of_2(K), 2048), 8192), warps=8)


class Plan(NamedTuple):
    """How a persistent product is shared out."""

    tile: Tile
    programs: int
    wide_n: int  # columns from here on go in tiles half as wide
    rounds: int  # the most full tiles that one program gets


# Each tile for sm_90, with the microseconds that one SM of an H100 takes over 1024 terms of it.
HOPPER_TILES = {
    Tile(128, 256, 64, warps=8, stages=4): 9.8,
    Tile(128, 128, 64, warps=8, stages=6): 5.5,
    Tile(64, 128, 128, warps=4, stages=4): 4.0,
    Tile(64, 64, 128, warps=4, stages=6): 2.9,
    Tile(64, 32, 256, warps=4, stages=4): 2.2,
    Tile(64, 16, 256, warps=4, stages=5): 1.7,
    Tile(16, 64, 256, warps=4, stages=5): 2.1,
}
# Two of these fit on an SM, so one's activation overlaps the other's products.
PAIRED_TILE = Tile(128, 128, 64, warps=8, stages=3)


def estimate(tile: Tile, M: int, N: int, K: int, rounds: float) -> float:
    """Roughly the microseconds that a product takes, beyond its launch."""
    zero_fill = 1.2 + 0.08 * (tile.m - M)  # the copy engine is slow over rows that are not there
    products = rounds * max(HOPPER_TILES[tile], zero_fill) * K / 1024
    reading_weights = N * K / 1.5e6
    return max(products, reading_weights) + tile.m * tile.n / 16384


def share_out(tile: Tile, slots: int, M: int, N: int, stacked: int) -> tuple[float, Plan]:
    """The plan for one tile, and how long it takes, counted in tiles."""
    width = tile.n // stacked
    tiles_m, tiles_n = cdiv(M, tile.m), cdiv(N, width)
    rounds = cdiv(tiles_m * tiles_n, slots)
    wide = (rounds - 1) * slots // tiles_m  # the columns of tiles that all rounds but the last hold
    if tile.n >= 128 and wide > 0 and tiles_m * cdiv(N - wide * width, width // 2) <= slots:
        return rounds - 0.3, Plan(tile, slots, wide * width, rounds - 1)
    return rounds, Plan(tile, cdiv(tiles_m * tiles_n, rounds), N, rounds)


def timed_plans(gpu: Gpu, M: int, N: int, K: int, stacked: int) -> Iterator[tuple[float, Plan]]:
    for tile in HOPPER_TILES:
        if tile.n >= 16 * stacked:
            rounds, plan = share_out(tile, gpu.sms, M, N, stacked)
            yield estimate(tile, M, N * stacked, K, rounds), plan


@functools.lru_cache(maxsize=4096)
def hopper_plan(
    gpu: Gpu, M: int, N: int, busy_epilogue: bool = False, stacked: int = 1, K: int = 4096
) -> Plan:
    """The plan that finishes first. A tile's columns come from `stacked` weights side by side."""
    tiles = cdiv(M, PAIRED_TILE.m) * cdiv(N, PAIRED_TILE.n)
    if busy_epilogue and tiles >= 4 * gpu.sms:
        rounds = cdiv(tiles, 2 * gpu.sms)
        return Plan(PAIRED_TILE, cdiv(tiles, rounds), N, rounds)
    return min(timed_plans(gpu, M, N, K, stacked))[1]


@functools.lru_cache(maxsize=4096)
def split_plan(gpu: Gpu, M: int, N: int, K: int) -> tuple[Tile, int]:
    """A tile, and among how many programs to split its K loop. 1 means that no split pays."""
    timed = [(time, plan.tile, 1) for time, plan in timed_plans(gpu, M, N, K, 1)]
    for tile in HOPPER_TILES:
        most = min(gpu.sms // (cdiv(M, tile.m) * cdiv(N, tile.n)), cdiv(K, tile.k), 4)
        for splits in range(2, most + 1):
            adding_up = splits * (tile.m * tile.n) ** 0.5 / 36
            timed.append((estimate(tile, M, N, K, 1 / splits) + adding_up, tile, splits))
    return min(timed)[1:]
