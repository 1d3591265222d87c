"""Estimating how long each plan of a product takes, and choosing the shortest.

The constants are in `fitted.py`, which `scripts/fit_the_planner.py` measures and writes.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..common.device import Gpu
from ..common.shapes import cdiv
from .fitted import SHARED_COSTS, TILE_COSTS
from .plans import Plan, Product, possible_plans


class Work(NamedTuple):
    """What a plan asks of the GPU. Sizes are in MB, and K is in thousands."""

    rounds: float  # tiles on the busiest SM
    k: float  # that each of them sums
    loaded: float  # by one tile, for each thousand of K
    ragged: float  # the part of that whose rows start in mid-sector
    absent: float  # the part that lies past the last row, and is filled in with zeros
    all_k: float  # summed by all tiles together
    read: float  # from memory
    follows: float  # 1 for a down product: the one before it has left the cache with little to save
    written: float
    tail: float  # 1 if half tiles follow the full ones
    second_launch: float  # 1 if it adds up the parts
    last_program: float  # 1 if that does
    partial: float  # all the parts' sums
    partial_tile: float  # those of one tile


def work_of(product: Product, plan: Plan) -> Work:
    (M, N, K), tile = product[:3], plan.tile
    size = (4 if "32" in plan.family else 2) / 1e6
    turns = 2 if product.gated == "in turn" and plan.family == "persistent" else 1
    is_split, tail = plan.parts > 1, plan.wide_n > 0
    k = cdiv(cdiv(K, tile.k), plan.parts) * tile.k / 1e3
    ragged_rows = product.ragged[0] * min(tile.m, M) + product.ragged[1] * tile.n
    return Work(
        rounds=turns * (plan.rounds + tail * 0.65),
        k=k,
        loaded=(min(tile.m, M) + tile.n) * size * 1e3,
        ragged=ragged_rows * size * 1e3,
        absent=max(tile.m - M, 0) * size * 1e3,
        all_k=cdiv(M, tile.m) * cdiv(N, tile.n) * K / 1e3,
        read=(M + N) * K * size,
        follows=product.split == "last",
        written=M * N * size,
        tail=tail,
        second_launch=is_split and product.split == "launch",
        last_program=is_split and product.split == "last",
        partial=is_split * plan.parts * M * N * 4 / 1e6,
        partial_tile=is_split * plan.parts * min(tile.m, M) * tile.n * 4 / 1e6,
    )


def overlapped(*times: float) -> float:
    """A maximum, for things that overlap imperfectly."""
    return sum(time**5 for time in times) ** 0.2


def estimate(work: Work, tile_costs: Sequence[float], cost: Mapping[str, float]) -> float:
    """In microseconds. `fitted.py` says what the tile's costs are."""
    start, between, products, alone = tile_costs
    feeding = work.loaded * cost["feed"] + work.ragged * cost["ragged feed"]
    step = overlapped(products, feeding + work.absent * cost["zero fill"])
    one_sm = work.k * overlapped(work.rounds * step, alone) + (work.rounds - 1) * between
    cache = work.all_k * (work.loaded * cost["cache"] + work.ragged * cost["ragged cache"])
    read = work.follows * cost["later read"] + (1 - work.follows) * cost["read"]
    memory = work.read * read + work.written * cost["write"]
    adding_up = work.second_launch * cost["second launch"] + work.partial * cost["partial"]
    adding_up += work.last_program * (cost["counting"] + work.partial_tile * cost["last program"])
    return start + overlapped(one_sm, cache, memory) + work.tail * cost["tail"] + adding_up


def time_of(product: Product, plan: Plan) -> float:
    tile_costs = TILE_COSTS[plan.family][plan.tile[:3]]
    return estimate(work_of(product, plan), tile_costs, SHARED_COSTS)


@functools.lru_cache(maxsize=4096)
def timed_plan(gpu: Gpu, product: Product) -> tuple[float, Plan]:
    """The plan that should finish first, after its estimate."""
    return min((time_of(product, plan), plan) for plan in possible_plans(gpu, product))


def best_plan(gpu: Gpu, product: Product) -> Plan:
    return timed_plan(gpu, product)[1]


def time_to_copy(size: int) -> float:
    """Of so many bytes. The product then finds a small copy in the cache, which is left out."""
    return SHARED_COSTS["second launch"] + size / 1e6 * (SHARED_COSTS["read"] * 2)
