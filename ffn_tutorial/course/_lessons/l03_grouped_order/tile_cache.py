"""The order of a product's tiles, and a model of what that order asks of a cache.

A tile reads one strip of A (its rows) and one strip of B (its columns). Programs run in waves. A
wave fetches each strip that it needs once, however many of its programs read it, unless the cache
kept that strip from an earlier wave. The cache keeps the strips that were used last.
"""

from typing import NamedTuple

Tile = tuple[int, int]
Strip = tuple[str, int]  # ("A", a row of tiles) or ("B", a column of tiles)


class Wave(NamedTuple):
    tiles: list[Tile]
    fetched: set[Strip]  # needed, and brought from memory
    kept: set[Strip]  # needed, and still in the cache


def tiles_in_order(tiles_m: int, tiles_n: int, group_m: int) -> list[Tile]:
    """Grouped order, spelt out as loops."""
    return [
        (row, column)
        for first in range(0, tiles_m, group_m)
        for column in range(tiles_n)
        for row in range(first, min(first + group_m, tiles_m))
    ]


def run_waves(order: list[Tile], at_once: int, capacity: int) -> list[Wave]:
    """at_once: programs in a wave. capacity: strips that the cache keeps between waves."""
    waves = []
    cache: list[Strip] = []  # the last used comes first
    for start in range(0, len(order), at_once):
        tiles = order[start : start + at_once]
        reads = [strip for row, column in tiles for strip in (("A", row), ("B", column))]
        waves.append(Wave(tiles, set(reads) - set(cache), set(reads) & set(cache)))
        cache = list(dict.fromkeys([*reversed(reads), *cache]))[:capacity]
    return waves


def hit_rate(waves: list[Wave]) -> float:
    """The share of the programs' strip reads that cost no fetch from memory."""
    return 1 - sum(len(wave.fetched) for wave in waves) / sum(2 * len(wave.tiles) for wave in waves)
