"""How a product on sm_90 is shared out: estimate the time of each plan, and take the shortest.

The constants were fitted on an H100, to blocks of six widths with 3 to 2048 tokens.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ..common.device import Gpu, has_pdl
from ..common.shapes import cdiv
from ..common.tiles import Tile


class Plan(NamedTuple):
    """How a persistent product is shared out."""

    tile: Tile
    programs: int
    wide_n: int  # columns from here on go in tiles half as wide
    waves: int  # the most full tiles that one program gets


# Each tile for sm_90, with the microseconds that one SM of an H100 takes over 1024 terms of it.
HOPPER_TILES = {
    Tile(128, 256, 64, warps=8, stages=4): 9.8,
    Tile(128, 128, 64, warps=8, stages=6): 6.0,
    Tile(64, 128, 128, warps=4, stages=4): 4.4,
    Tile(64, 64, 128, warps=4, stages=6): 2.75,
    Tile(64, 32, 256, warps=4, stages=4): 2.3,
    Tile(64, 16, 256, warps=4, stages=5): 1.8,
    Tile(16, 64, 256, warps=4, stages=5): 2.4,
    Tile(16, 32, 512, warps=4, stages=4): 2.0,
}
# Two of these fit on an SM, so one's activation overlaps the other's products.
PAIRED_TILE = Tile(128, 128, 64, warps=8, stages=3)


def pdl_pays(gpu: Gpu, M: int, K: int) -> bool:
    """Programmatic dependent launch saves about a microsecond, but a long product can lose ten."""
    return has_pdl(gpu) and (M <= 64 or K < 3072)


def estimate(tile: Tile, M: int, N: int, K: int, waves: float) -> float:
    """Roughly the microseconds that a product takes, beyond its launch."""
    zero_fill = 1.2 + 0.08 * (tile.m - M)  # TMA is slow over rows that are not there
    products = waves * max(HOPPER_TILES[tile], zero_fill) * K / 1024
    reading_weights = N * K / 1.6e6
    longer = (products**4 + reading_weights**4) ** 0.25  # a maximum, but they overlap imperfectly
    return longer + math.ceil(waves) * tile.m * tile.n / 32768  # and each tile is stored


def share_out(tile: Tile, slots: int, M: int, N: int, stacked: int) -> tuple[float, Plan]:
    """The plan for one tile, and how long it takes, counted in tiles."""
    width = tile.n // stacked
    tiles_m, tiles_n = cdiv(M, tile.m), cdiv(N, width)
    waves = cdiv(tiles_m * tiles_n, slots)
    wide = (waves - 1) * slots // tiles_m  # the columns of tiles that all waves but the last hold
    if tile.n == 256 and wide > 0 and tiles_m * cdiv(N - wide * width, width // 2) <= slots:
        return waves - 0.3, Plan(tile, slots, wide * width, waves - 1)
    return waves, Plan(tile, cdiv(tiles_m * tiles_n, waves), N, waves)


def timed_plans(
    gpu: Gpu, M: int, N: int, K: int, stacked: int, widest: int = 256
) -> Iterator[tuple[float, Plan]]:
    for tile in HOPPER_TILES:
        if 16 * stacked <= tile.n <= widest:
            waves, plan = share_out(tile, gpu.sms, M, N, stacked)
            restart = 2 if plan.wide_n < N else 0  # the half tiles' loads begin afresh
            yield estimate(tile, M, N * stacked, K, waves) + restart, plan


@functools.lru_cache(maxsize=4096)
def hopper_plan(
    gpu: Gpu,
    M: int,
    N: int,
    K: int,
    busy_epilogue: bool = False,
    stacked: int = 1,
    widest: int = 256,
) -> Plan:
    """The plan that finishes first. A tile's columns come from `stacked` weights side by side."""
    tiles = cdiv(M, PAIRED_TILE.m) * cdiv(N, PAIRED_TILE.n)
    if busy_epilogue and tiles >= 4 * gpu.sms:
        waves = cdiv(tiles, 2 * gpu.sms)
        return Plan(PAIRED_TILE, cdiv(tiles, waves), N, waves)
    return min(timed_plans(gpu, M, N, K, stacked, widest))[1]


class Split(NamedTuple):
    """How each tile's K loop is cut up. The programs left for the last part may take several."""

    tile: Tile
    parts: int  # 1 means that no split pays
    programs: int = 0
    part_steps: int = 0  # the steps in each part but the last


def timed_splits(gpu: Gpu, M: int, N: int, K: int) -> Iterator[tuple[float, Split]]:
    for tile, parts in itertools.product(HOPPER_TILES, (2, 3, 4)):
        tiles, steps = cdiv(M, tile.m) * cdiv(N, tile.n), cdiv(K, tile.k)
        programs = min(tiles * parts, gpu.sms)
        left = programs - tiles * (parts - 1)
        if left <= 0:
            continue
        each = cdiv(tiles, left)
        part_steps = math.ceil(steps / (parts - 1 + 1 / each))
        if part_steps * (parts - 1) < steps:
            share = part_steps / steps * (1.04 + 0.03 * each)  # programs share fewer of their loads
            adding_up = (parts + (each - 1) / 2) * (tile.m * tile.n) ** 0.5 / 24
            time = estimate(tile, M, N, K, share) + adding_up
            yield time, Split(tile, parts, programs, part_steps)


@functools.lru_cache(maxsize=4096)
def split_plan(gpu: Gpu, M: int, N: int, K: int) -> Split:
    time, plan = min(timed_plans(gpu, M, N, K, 1))
    return min([(time, Split(plan.tile, 1)), *timed_splits(gpu, M, N, K)])[1]
