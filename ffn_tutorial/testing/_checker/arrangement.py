"""Where each map of a picture goes, and how large its cells are. Lengths are in inches."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._display.style import WIDTH
from .maps import Map
from .places import drawn_shape

LEAST = 0.1  # a fault is never drawn smaller, and smaller cells get a close-up
LETTER, TITLE_LINE = 0.07, 0.15
_ROW, _THINNEST = 0.32, 0.6
_LARGEST_CELL, _CLOSE_UP_CELL = 0.3, 0.18
_TALLEST, _TALLEST_TOGETHER = 2.3, 4.6
_UNDER, _RIGHT = 0.32, 0.14  # room for ticks, and for a stray that is drawn larger than life

Scale = tuple[float, float]  # a cell's height and width


class Slot(NamedTuple):
    """`top` and `left` are those of the map's first cell, from the top left of all the maps."""

    map: Map
    title: str
    top: float
    left: float
    scale: Scale


def row_label(shape: tuple[int, ...], row: int) -> str:
    """Its index along each leading dimension. A row beyond the ends is the nearest matrix's."""
    if len(shape) <= 2 or not all(shape):
        return str(row)
    matrix = min(max(row // shape[-2], 0), math.prod(shape[:-2]) - 1)
    return ",".join(map(str, [*np.unravel_index(matrix, shape[:-2]), row - matrix * shape[-2]]))


def arrange(maps: Sequence[Map], close_ups: Sequence[Map]) -> tuple[list[Slot], float]:
    """The slots, and their height together. A wide map has a row to itself."""
    scales: dict[Map, Scale] = {}
    for some, largest_cell in ((maps, _LARGEST_CELL), (close_ups, _CLOSE_UP_CELL)):
        for group in _groups(some):
            scales |= _scales(group, largest_cell)
    maps = [*maps, *close_ups]
    rows = [[m] for m in maps if _is_wide(m)] + _flow([m for m in maps if not _is_wide(m)], scales)
    slots, top = [], 0.0
    for row in sorted(rows, key=lambda row: maps.index(row[0])):
        top += TITLE_LINE * max(len(_title(m).splitlines()) for m in row) + LEAST
        left = 0.0
        for m in row:
            indent = _indent(m)
            if _is_wide(m):  # column 0 of each is in line with the others'
                peers = [p for p in maps if _is_wide(p) and scales[p][1] == scales[m][1]]
                before = max(map(_before, peers)) - _before(m)
                indent = max(map(_indent, peers)) + before * scales[m][1]
            slots.append(Slot(m, _title(m), top, left + indent, scales[m]))
            left += _width(m, scales[m])
        top += _height(row, scales)
    return slots, top


def _is_wide(m: Map) -> bool:
    return len(m.cells) == 1 or m.cells.shape[1] > 4 * len(m.cells)


def _title(m: Map) -> str:
    return f"{m.name}{' ' if _is_wide(m) else chr(10)}{m.details}".strip()


def _before(m: Map) -> int:
    """How many columns are drawn before column 0."""
    return max(-m.origin[1], 0)


def _indent(m: Map) -> float:
    """Room for the labels of its rows."""
    if len(m.cells) == 1:
        return _RIGHT
    rows = [m.origin[0], m.origin[0] + len(m.cells), drawn_shape(m.shape)[0] - 1]
    rows += [nearest * 10 for (axis, _), nearest in m.rims.items() if axis == 0]
    return 0.2 + LETTER * max(3, *(len(row_label(m.shape, row)) for row in rows))


def _width(m: Map, scale: Scale) -> float:
    title = LETTER * max(map(len, _title(m).splitlines()))
    return _indent(m) + max(m.cells.shape[1] * scale[1] + _RIGHT, title)


def _height(row: list[Map], scales: dict[Map, Scale]) -> float:
    return max(len(m.cells) * scales[m][0] for m in row) + _UNDER


def _flow(maps: list[Map], scales: dict[Map, Scale]) -> list[list[Map]]:
    rows: list[list[Map]] = []
    for m in maps:
        if not rows or sum(_width(x, scales[x]) for x in [*rows[-1], m]) > WIDTH + 1e-6:
            rows.append([])
        rows[-1].append(m)
    return rows


def _axes(m: Map) -> list[tuple[int, int]]:
    """The size of each dimension that is drawn, and the cells that it takes with its margins."""
    return list(zip(drawn_shape(m.shape), m.cells.shape, strict=True))[len(m.cells) == 1 :]


def _groups(maps: Sequence[Map]) -> list[list[Map]]:
    """Maps share a scale if they share a dimension, or are of much the same width."""

    def belong_together(a: Map, b: Map) -> bool:
        shared = {size for size, _ in _axes(a)} & {size for size, _ in _axes(b)}
        is_alike = _is_wide(a) == _is_wide(b) and 0.25 <= a.cells.shape[1] / b.cells.shape[1] <= 4
        return bool(shared) or is_alike

    groups: list[list[Map]] = []
    for m in maps:
        joined = [group for group in groups if any(belong_together(m, x) for x in group)]
        groups = [group for group in groups if group not in joined]
        groups.append(sorted([m, *(x for group in joined for x in group)], key=maps.index))
    return groups


def _scales(group: list[Map], largest_cell: float) -> dict[Map, Scale]:
    """The largest square cells that fit. A dimension that would be a sliver is stretched."""
    counts: dict[int, int] = {}
    for size, count in (axis for m in group for axis in _axes(m)):
        counts[size] = max(count, counts.get(size, 0))

    def scales_at(side: float) -> dict[Map, Scale]:
        sides = {
            size: side if side * n >= _THINNEST else max(side, min(0.2 + 0.1 * n, 1.2) / n)
            for size, n in counts.items()
        }
        return {
            m: (_ROW if len(m.cells) == 1 else sides[_axes(m)[0][0]], sides[_axes(m)[-1][0]])
            for m in group
        }

    def fits(scales: dict[Map, Scale]) -> bool:
        rows = _flow([m for m in group if not _is_wide(m)], scales)
        together = sum(_height(row, scales) + 2 * TITLE_LINE for row in rows)
        is_low = all(len(m.cells) * scales[m][0] <= _TALLEST for m in group)
        return is_low and together <= _TALLEST_TOGETHER

    across = max(map(_before, group)) + max(m.cells.shape[1] - _before(m) for m in group)
    side = (WIDTH - max(map(_indent, group)) - _RIGHT) / across
    if any(len(m.cells) > 1 for m in group):
        side = min(side, largest_cell, _TALLEST / max(len(m.cells) for m in group))
    candidates = [scales_at(smaller) for smaller in np.geomspace(side, side / 3, 40)]
    return next(filter(fits, candidates), candidates[-1])
