"""Lesson 03's exercises."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from .... import reference
from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Case, Exercise, Growth, Mistake, Workload, placeholder
from ..faults import mistakes_for
from .harnesses import ORDER_FAULTS, TUNER_FAULTS, as_if_tuned, list_own_tiles
from .tile_cache import tiles_in_order

# Products on a one-dimensional grid


_SMALL = {"M": 3, "K": 5, "N": 7}
_CUBE = Workload(lambda: (placeholder(4096, 4096), placeholder(4096, 4096)), flops=2 * 4096**3)


def _factors(M: int, K: int, N: int) -> tuple[Tensor, Tensor]:
    return torch.randn(M, K), torch.randn(K, N)


def _product(label: str, m: int, k: int, n: int, dtype: torch.dtype = torch.float32) -> Case:
    def make() -> tuple[Tensor, Tensor]:
        return torch.randn(m, k).to(dtype), torch.randn(k, n).to(dtype)

    return Case(label, make, compiled_only=dtype == torch.bfloat16)


def _tile_census(attempt: Attempt) -> tuple[int, int, bool] | None:
    """Programs launched, tiles in the output, and whether each tile was stored exactly once.

    None unless every store is one whole tile, in a place where a tile belongs.
    """
    out = attempt.output_region
    if out is None or len(attempt.launches) != 1 or attempt.strays:
        return None
    stores = [a for a in attempt.accesses if a.kind == "store" and a.region.storage == out.storage]
    stores = [store for store in stores if store.active.any()]
    if not stores or stores[0].offsets.ndim != 2:
        return None
    starts = map(range, (0, 0), out.shape, stores[0].offsets.shape)
    corners = [row * out.shape[1] + column for row, column in itertools.product(*starts)]
    stored = [int(store.index[0, 0]) for store in stores]
    if not set(stored) <= set(corners):
        return None
    return math.prod(attempt.launches[0].grid), len(corners), sorted(stored) == corners


def _skips_or_repeats(attempt: Attempt) -> bool:
    census = _tile_census(attempt)
    return census is not None and census[0] >= census[1] and not census[2]


def _too_few_programs(attempt: Attempt) -> bool:
    census = _tile_census(attempt)
    return census is not None and census[0] < census[1] and not census[2]


def _ignores_a_grid_axis(attempt: Attempt) -> bool:
    """Two programs that differ only along a later axis store the same tile."""
    clash = attempt.collision
    return clash is not None and clash[0].program[0] == clash[1].program[0]


_SKIPS = "The tile order skips or repeats tiles: each must go to exactly one program."
_PRODUCT_MISTAKES = [
    Mistake(
        "grid-has-two-axes",
        "The grid has more than one axis, but the kernel finds its tile from the first alone.",
        "Which values does tl.program_id(0) take with your grid, and how many tiles are there?",
        _ignores_a_grid_axis,
    ),
    Mistake(
        "tiles-skipped-or-repeated",
        _SKIPS,
        "Write down the (row, column) that each program gets for this shape. Does any lie outside "
        "the output, or come twice?",
        _skips_or_repeats,
    ),
    Mistake(
        "grid-too-small",
        "The grid is too small: there are fewer programs than tiles, so some are never written.",
        "Count the tiles down and across, ragged ones included, with the block sizes that the "
        "kernel really gets.",
        _too_few_programs,
    ),
]
_ONE_TILE = _product("one small tile", 5, 7, 6)
_WIDE = _product("more tiles across than down", 70, 20, 150)
_TALL = _product("more tiles down than across", 150, 40, 70, torch.float16)
_MANY = _product("many tiles each way", 140, 12, 270)
_LARGE = _product("a large bf16 product", 1100, 300, 2100, torch.bfloat16)


def _matmul(name: str, *cases: Case) -> Exercise:
    return Exercise(
        name,
        ("a", "b"),
        reference.matmul,
        cases,
        _PRODUCT_MISTAKES,
        has_products=True,
        grows=Growth(_factors, _SMALL),
        writes_once=True,
        realistic=_CUBE,
    )


# A grid that follows the tuner's choice


def _with_tile(case: Case, block_m: int, block_n: int) -> Case:
    return Case(case.label, lambda: (*case.make(), block_m, block_n), case.compiled_only)


TUNED_MATMUL = Exercise(
    "tuned_matmul",
    ("a", "b", "BLOCK_M", "BLOCK_N"),
    lambda a, b, block_m, block_n: reference.matmul(a, b),
    cases=[
        _with_tile(_ONE_TILE, 32, 64),
        _with_tile(_WIDE, 32, 64),
        _with_tile(_TALL, 32, 64),
        _with_tile(_product("the tuner chooses a tall, narrow tile", 70, 20, 150), 64, 16),
        _with_tile(_LARGE, 32, 64),
    ],
    mistakes=[*_PRODUCT_MISTAKES, *mistakes_for(TUNER_FAULTS)],
    call=as_if_tuned,
    has_products=True,
    grows=Growth(lambda M, K, N: (*_factors(M, K, N), 32, 64), _SMALL),
    writes_once=True,
    realistic=Workload(lambda: (*_CUBE.make(), 64, 128), flops=_CUBE.flops),
)


# The order alone


def _tiling(label: str, tiles_m: int, tiles_n: int, group_m: int) -> Case:
    count = tiles_m * tiles_n
    return Case(label, lambda: (torch.arange(count, dtype=torch.int32), tiles_m, tiles_n, group_m))


def _grouped(index: Tensor, tiles_m: int, tiles_n: int, group_m: int) -> Tensor:
    return torch.tensor(tiles_in_order(tiles_m, tiles_n, group_m))[index]


def _banded(index: Tensor, tiles_m: int, tiles_n: int, band: int) -> Tensor:
    return _grouped(index, tiles_n, tiles_m, band).flip(1)


def _covers_every_tile(attempt: Attempt) -> bool:
    return sorted(attempt.output.tolist()) == sorted(attempt.expected[0].tolist())


def _only_the_short_group(attempt: Attempt) -> bool:
    _, tiles_m, tiles_n, group_m = attempt.args
    in_full_groups = tiles_m // group_m * group_m * tiles_n
    return in_full_groups > 0 and not attempt.wrong[:in_full_groups].any()


def _only_the_narrow_band(attempt: Attempt) -> bool:
    _, tiles_m, tiles_n, band = attempt.args
    in_full_bands = tiles_n // band * band * tiles_m
    return in_full_bands > 0 and not attempt.wrong[:in_full_bands].any()


def _swapped(order: Callable[..., Tensor]) -> Mistake:
    return Mistake(
        "row-and-column-swapped",
        "The row and the column are swapped.",
        "Which of the two should change from one index to the next, and which is returned first?",
        lambda attempt: attempt.looks_like(lambda *args: order(*args).flip(1)),
    )


_TRUE_DIVISION = Mistake(
    "true-division",
    "A tile's row or column is a fraction: the division does not round down.",
    "Triton has the same two division operators as Python.",
    lambda attempt: bool((attempt.output.frac().abs() > 0).any()),
)

GROUPED_ORDER = Exercise(
    "grouped_order",
    ("index", "tiles_m", "tiles_n", "GROUP_M"),
    _grouped,
    cases=[
        _tiling("one group", 2, 3, 2),
        _tiling("two full groups", 4, 3, 2),
        _tiling("a short last group", 5, 3, 2),
        _tiling("groups of one row", 3, 4, 1),
        _tiling("a short last group of several rows", 11, 5, 4),
        _tiling("fewer rows than one group", 3, 7, 4),
        _tiling("groups of three rows", 5, 3, 3),
        _tiling("a single column of tiles", 7, 1, 3),
        _tiling("a single row of tiles", 1, 4, 3),
        _tiling("tall groups", 23, 2, 10),
    ],
    mistakes=[
        *mistakes_for(ORDER_FAULTS),
        _TRUE_DIVISION,
        _swapped(_grouped),
        Mistake(
            "short-last-group",
            "The full groups are right, but the short last group is not.",
            "How many rows does the last group have here? Where does your code rely on a group's "
            "height, and does it count from the group's own first index?",
            _only_the_short_group,
        ),
        Mistake(
            "not-grouped-order",
            "Every tile comes exactly once, but not in grouped order.",
            "Inside a group, the next index is the tile below, and not the tile to the right.",
            _covers_every_tile,
        ),
        Mistake(
            "tiles-skipped-or-repeated",
            _SKIPS,
            "Row i of your output is the (row, column) of index i. How many tiles does one group "
            "hold, and at which row does each group start?",
            lambda attempt: not _covers_every_tile(attempt),
        ),
    ],
    call=list_own_tiles,
    builds_on_package=True,  # the only kernel launched is the harness
)

BANDED_ORDER = Exercise(
    "banded_order",
    ("index", "tiles_m", "tiles_n", "BAND"),
    _banded,
    cases=[
        _tiling("two full bands", 3, 4, 2),
        _tiling("a narrow last band", 3, 5, 2),
        _tiling("a narrow last band of several columns", 5, 11, 4),
        _tiling("fewer columns than one band", 7, 3, 4),
        _tiling("bands of one column", 4, 3, 1),
        _tiling("bands of three columns", 3, 5, 3),
        _tiling("a single row of tiles", 1, 7, 3),
        _tiling("a single column of tiles", 4, 1, 3),
        _tiling("wide bands", 2, 23, 10),
    ],
    mistakes=[
        *mistakes_for(ORDER_FAULTS),
        _TRUE_DIVISION,
        _swapped(_banded),
        Mistake(
            "narrow-last-band",
            "The full bands are right, but the narrow last band is not.",
            "How many tiles are in one row of the last band here? Where does your code rely on that?",
            _only_the_narrow_band,
        ),
        Mistake(
            "not-banded-order",
            "Every tile comes exactly once, but not in banded order.",
            "Inside a band, the next index is the tile to the right, until the band's edge.",
            _covers_every_tile,
        ),
        Mistake(
            "tiles-skipped-or-repeated",
            _SKIPS,
            "Row i of your output is the (row, column) of index i. How many tiles does one band "
            "hold, and at which column does each band start?",
            lambda attempt: not _covers_every_tile(attempt),
        ),
    ],
    call=list_own_tiles,
    builds_on_package=True,  # the only kernel launched is the harness
    replaces=_matmul("banded_matmul", _ONE_TILE, _TALL, _MANY, _LARGE),
)

EXERCISES = [
    _matmul("flat_matmul", _ONE_TILE, _WIDE, _TALL, _LARGE),
    GROUPED_ORDER,
    BANDED_ORDER,
    TUNED_MATMUL,
]
