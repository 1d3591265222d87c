"""The ways in which a product on sm_90 can be shared out among the SMs."""

from collections.abc import Iterator
from typing import NamedTuple

from ..common.device import Gpu, has_pdl
from ..common.shapes import cdiv
from ..common.tiles import Tile

MOST_SPLIT_TILES = 256  # each has a count in a workspace

# Each family is one kernel on one kind of input. A swapped tile's height may be two powers of two.
HOPPER_TILES = {
    "persistent": (
        Tile(128, 256, 64, warps=8, stages=4),
        Tile(128, 128, 64, warps=8, stages=6),
        Tile(64, 128, 128, warps=4, stages=4),
        Tile(64, 64, 128, warps=4, stages=6),
        Tile(64, 32, 256, warps=4, stages=4),
        Tile(64, 16, 256, warps=4, stages=5),
        Tile(16, 64, 256, warps=4, stages=5),
        Tile(16, 32, 512, warps=4, stages=4),
    ),
    "swapped": (
        Tile(16, 64, 256, warps=4, stages=5),
        Tile(16, 64, 128, warps=4, stages=5),
        Tile(16, 128, 128, warps=4, stages=6),
        Tile(32, 64, 128, warps=4, stages=8),
        Tile(64, 64, 128, warps=4, stages=6),
        Tile(64, 256, 64, warps=8, stages=5),
        Tile(96, 64, 128, warps=4, stages=5),
        Tile(128, 128, 64, warps=8, stages=6),
        Tile(128, 256, 64, warps=8, stages=4),
        Tile(160, 256, 64, warps=8, stages=4),
        Tile(192, 128, 64, warps=8, stages=5),
        Tile(256, 128, 64, warps=8, stages=4),
        Tile(288, 128, 64, warps=8, stages=4),
        Tile(320, 128, 64, warps=8, stages=4),
    ),
    "swapped gated": (  # half of the width is the gate's, and half the up's
        Tile(16, 128, 128, warps=4, stages=3),
        Tile(160, 256, 64, warps=8, stages=4),
        Tile(192, 256, 64, warps=8, stages=4),
    ),
    "tf32": (
        Tile(16, 64, 64, warps=4, stages=5),
        Tile(32, 64, 64, warps=4, stages=4),
        Tile(64, 128, 32, warps=8, stages=4),
        Tile(128, 64, 32, warps=4, stages=3),
        Tile(128, 128, 32, warps=8, stages=5),
        Tile(256, 128, 32, warps=8, stages=4),
    ),
    "tf32 through registers": (  # in TF32, tensor cores read shared memory only along K
        Tile(16, 64, 64, warps=4, stages=5),
        Tile(32, 64, 64, warps=4, stages=4),
        Tile(64, 64, 32, warps=4, stages=4),
        Tile(128, 64, 32, warps=4, stages=4),
        Tile(128, 128, 32, warps=8, stages=5),
    ),
    "fp32": (
        Tile(16, 64, 32, warps=4, stages=4),
        Tile(64, 64, 32, warps=4, stages=3),
        Tile(128, 64, 32, warps=4, stages=3),
    ),
}
# Two of these fit on an SM, so one's activation overlaps the other's products.
PAIRED_TILE = Tile(128, 128, 64, warps=8, stages=3)


class Product(NamedTuple):
    """All that a plan depends on."""

    M: int
    N: int  # for a gated product, of both weights together
    K: int
    families: tuple[str, ...]
    split: str = ""  # what may add up a split's parts: a "launch", the "last" program, or nothing
    ragged: tuple[bool, bool] = (False, False)  # whether rows of a, and of b, start in mid-sector
    gated: str = ""  # "side by side" or "in turn": how a persistent tile takes its two weights
    widest: int = 256  # of a persistent tile


class Plan(NamedTuple):
    family: str
    tile: Tile
    programs: int
    rounds: int  # the most full tiles, or parts of one, that an SM gets
    parts: int = 1  # how many programs share each tile's K loop
    wide_n: int = 0  # if not 0, a persistent kernel's tiles are half as wide from this column on


def pdl_pays(gpu: Gpu, M: int, K: int) -> bool:
    """Programmatic dependent launch saves about a microsecond, but a long product can lose ten."""
    return has_pdl(gpu) and (M <= 64 or K < 3072)


def persistent_plan(tile: Tile, slots: int, M: int, N: int) -> Plan:
    tiles_m, tiles_n = cdiv(M, tile.m), cdiv(N, tile.n)
    rounds = cdiv(tiles_m * tiles_n, slots)
    wide = (rounds - 1) * slots // tiles_m  # the columns of tiles that all rounds but the last hold
    if tile.n == 256 and wide > 0 and tiles_m * cdiv(N - wide * tile.n, tile.n // 2) <= slots:
        return Plan("persistent", tile, slots, rounds - 1, wide_n=wide * tile.n)
    return Plan("persistent", tile, cdiv(tiles_m * tiles_n, rounds), rounds)


def swapped_plans(family: str, tile: Tile, sms: int, product: Product) -> Iterator[Plan]:
    """Whole tiles, and the splits that about fill half of the SMs, all of them, or all twice."""
    tiles = cdiv(product.M, tile.m) * cdiv(product.N, tile.n)
    splits = {1}
    if product.split and tiles <= MOST_SPLIT_TILES:
        splits |= {2, 3, sms // 2 // tiles, sms // tiles, 2 * sms // tiles}
    if product.split == "last" and 2 * tiles <= sms and product.K >= 8192:
        splits.remove(1)  # in a graph, a long down product on half of the SMs loses up to a tenth
    most = min(max(cdiv(product.K, tile.k) // 2, 1), 32)
    for parts in sorted({min(max(parts, 1), most) for parts in splits}):
        yield Plan(family, tile, tiles * parts, cdiv(tiles * parts, sms), parts)


def possible_plans(gpu: Gpu, product: Product) -> Iterator[Plan]:
    M, N = product.M, product.N // 2 if product.gated == "in turn" else product.N
    narrowest = 32 if product.gated == "side by side" else 16
    # TMA is slow over rows that are not there. Only the swapped kernel has a tile of 32.
    highest = max(2 * M, 64 if M > 16 and "swapped" not in product.families else 16)
    # In a graph, a long down product loses about a tenth if two tiles read each block of weights.
    lowest = M if product.split == "last" and product.K >= 8192 and 32 < M <= 64 else 0
    for family in product.families:
        for tile in (tile for tile in HOPPER_TILES[family] if tile.m >= lowest):
            if family == "persistent":
                if narrowest <= tile.n <= product.widest and tile.m <= highest:
                    yield persistent_plan(tile, gpu.sms, M, N)
            elif tile.m <= max(2 * M, 16):
                yield from swapped_plans(family, tile, gpu.sms, product)
