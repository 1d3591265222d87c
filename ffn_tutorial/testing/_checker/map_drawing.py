"""Drawing one map. Cells are to scale, and a fault that would be too small to see is enlarged."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch, Rectangle
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from ..._display.style import GREY, INK, MASKED, ORANGE, PURPLE, READ, WRITTEN, WRONG, YELLOW
from .arrangement import LEAST, LETTER, Scale, row_label
from .maps import Cell, Map
from .places import drawn_shape

# Label, colour and hatch, in the legend's order.
LOOKS = {
    Cell.READ: ("read", READ, ""),
    Cell.WRITTEN: ("written", WRITTEN, "///"),
    Cell.MASKED: ("masked", MASKED, "..."),
    Cell.OUTSIDE: ("out of bounds", WRONG, "xxx"),
    Cell.WRAPPED: ("past the edge: lands in another row", ORANGE, "oo"),
    Cell.CONFLICT: ("written by another program too", PURPLE, "++"),
    Cell.WRITTEN_TWICE: ("written more than once", PURPLE, "++"),
    Cell.OTHER_STEP: ("this program, in another step", "#FBF3C4", ""),
    Cell.WRITTEN_EARLIER: ("written by a lower-numbered program", "#CDEBE2", "/"),
    Cell.RIGHT: ("right", "#CDEBE2", ""),
    Cell.WRONG: ("wrong", WRONG, "\\\\\\"),
    Cell.UNWRITTEN: ("never written", "#555555", ""),
}
HIGHLIGHT: dict[str, Any] = {"fc": YELLOW, "lw": 0, "label": "holds a fault too small to see"}
GAP: dict[str, Any] = {
    "marker": "X", "ls": "", "color": WRONG, "mec": "white", "mew": 0.5, "ms": 8,
    "label": "out of bounds, between elements",
}  # fmt: skip

_FINEST, _RULED = 0.012, 0.045  # the least cells, in inches, to draw singly and to rule


def look(cell: Cell) -> dict[str, Any]:
    label, colour, hatch = LOOKS[cell]
    edge = GREY if cell <= Cell.MASKED else INK
    return {"label": label, "fc": colour, "hatch": hatch, "ec": edge, "lw": 0}


def _runs(chosen: np.ndarray, origin: tuple[int, int]) -> np.ndarray:
    """A box for each run of chosen cells in a row: [run, start or end, y or x]."""
    changes = np.diff(chosen.astype(np.int8), axis=1, prepend=0, append=0)
    starts, ends = np.argwhere(changes == 1), np.argwhere(changes == -1)
    return np.stack([starts, ends + np.array([1, 0])], axis=1) + origin - 0.5


def _fill(axes: Axes, boxes: np.ndarray, **look: Any) -> None:
    if len(boxes):
        corners = np.stack([boxes[:, [0, 0, 1, 1], 1], boxes[:, [0, 1, 1, 0], 0]], axis=2)
        path = Path.make_compound_path_from_polys(corners)
        axes.add_artist(PathPatch(path, snap=False, **look))


def _thin(chosen: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The chosen cells that are in no chosen box of the least size."""
    sides = [math.ceil(side) for side in least]
    if not chosen.any() or any(np.greater(sides, chosen.shape)):
        return chosen
    whole_boxes = _count_in_boxes(chosen, *sides) == math.prod(sides)
    padded = np.pad(whole_boxes, [(side - 1, side - 1) for side in sides])
    return chosen & (_count_in_boxes(padded, *sides) == 0)


def _count_in_boxes(chosen: np.ndarray, height: int, width: int) -> np.ndarray:
    """How many cells are chosen in each box of that size."""
    sums = np.pad(chosen, (1, 0)).cumsum(0).cumsum(1)
    strips = sums[height:] - sums[:-height]
    return strips[:, width:] - strips[:, :-width]


def _enlarged(boxes: np.ndarray, least: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Beyond an edge a box grows away from the tensor, and within the edges it stays there."""
    starts, ends, edges = boxes[:, 0], boxes[:, 1], np.array(shape) - 0.5
    sides = np.maximum(ends - starts, least)
    centred = (starts + ends - sides) / 2
    inside = (starts >= -0.5) & (ends <= edges)
    centred = np.where(inside, np.maximum(np.minimum(centred, edges - sides), -0.5), centred)
    starts = np.where(starts >= edges, starts, np.where(ends <= -0.5, ends - sides, centred))
    return np.stack([starts, starts + sides], axis=1)


def _paint(axes: Axes, m: Map, scale: Scale) -> np.ndarray:
    """Returns the box round all that it paints."""
    least, shape = LEAST / np.array(scale), drawn_shape(m.shape)
    top, left = -m.origin[0], -m.origin[1]
    inside = np.zeros(m.cells.shape, dtype=bool)
    inside[max(top, 0) : max(top + shape[0], 0), max(left, 0) : max(left + shape[1], 0)] = True
    painted = [_runs(np.ones(m.cells.shape), m.origin)]

    specks = _thin(inside & (m.cells >= Cell.WRAPPED), least)
    small, cells = _runs(specks, m.origin), m.cells
    if min(scale) < _FINEST:  # their colour would only blend with the highlight's
        cells = np.where(specks, 0, cells)
    gaps = np.reshape(m.gaps, (-1, 2))
    if least.max() > 1:
        small = np.concatenate([small, np.stack([gaps - 0.5, gaps + 0.5], axis=1)])
    elif m.gaps:
        axes.plot(gaps[:, 1], gaps[:, 0], zorder=4, **GAP)
    _fill(axes, _enlarged(small, least, shape), zorder=1.1, **HIGHLIGHT)

    for cell in map(Cell, np.unique(cells[cells > 0])):
        boxes, is_fault = _runs(cells == cell, m.origin), cell >= Cell.WRAPPED
        _fill(axes, boxes, zorder=1.2 if is_fault else 1, **look(cell))
        if is_fault:
            thin = _runs(_thin(cells == cell, least) & ~inside, m.origin)
            painted.append(_enlarged(thin, least, shape))
            plain = look(cell) | {"hatch": ""}  # a hatch would hide the colour of so small a mark
            _fill(axes, painted[-1], zorder=1.3, **plain)
    corners = np.concatenate(painted).reshape(-1, 2)
    return np.stack([corners.min(0), corners.max(0)])


def _rule(axes: Axes, m: Map, scale: Scale) -> None:
    """The lines between cells, between the matrices of a stack, and round the tensor."""
    (rows, cols), (height, width) = drawn_shape(m.shape), m.cells.shape
    top, left = m.origin[0] - 0.5, m.origin[1] - 0.5
    ys, xs = top + np.arange(height), left + np.arange(width)
    if min(scale) >= _RULED:
        axes.hlines(ys, left, left + width, color="white", lw=0.6)
        axes.vlines(xs, top, top + height, color="white", lw=0.6)
        axes.hlines(ys[(ys > 0) & (ys < rows)], -0.5, cols - 0.5, color=GREY, lw=0.3)
        axes.vlines(xs[(xs > 0) & (xs < cols)], -0.5, rows - 0.5, color=GREY, lw=0.3)
    if len(m.shape) > 2 and m.shape[-2] * scale[0] >= LEAST:
        between = np.arange(m.shape[-2], rows, m.shape[-2]) - 0.5
        axes.hlines(between, -0.5, cols - 0.5, color=INK, lw=0.8)
    frame = Rectangle((-0.5, -0.5), cols, rows, fill=False, ec=INK, lw=1.6, zorder=3)
    axes.add_artist(frame)
    for (axis, rim), nearest in m.rims.items():
        if nearest != rim:  # a break in the axis
            line = axes.axvline if axis else axes.axhline
            line(rim - math.copysign(1, rim), color=INK, lw=0.8, ls=(0, (2, 2)))


def _alignment(label: str) -> str:
    """A long label on a rim must stay within the figure."""
    return {"≥": "right", "≤": "left"}.get(label[0], "center") if len(label) > 4 else "center"


def _reach(label: str) -> float:
    """How far a column's label reaches from its tick."""
    return LETTER * (len(label) + 1) / (2 if _alignment(label) == "center" else 1)


def _ticks(m: Map, axis: int, side: float) -> dict[int, str]:
    """The tensor's end and the rims come first, and then round numbers wherever there is room."""
    first, count = m.origin[axis], m.cells.shape[axis]
    last, size = first + count - 1, drawn_shape(m.shape)[axis]

    def label(index: int) -> str:
        return str(index) if axis else row_label(m.shape, index)

    wanted = [
        (rim, f"{'≥' if rim > 0 else '≤'}{label(nearest)}")
        for (along, rim), nearest in m.rims.items()
        if along == axis
    ]
    room = LETTER * (len(label(last)) + 2) if axis else 0.16
    if side >= room:
        usual = np.arange(first, last + 1)
    elif axis == 0 and len(m.shape) > 2 and count > m.shape[-2] > 0:
        usual = np.arange(0, size, m.shape[-2])
    else:
        most = max(int(count * side / (room + 0.12)), 2)
        locator = MaxNLocator(min(most, 10), integer=True, steps=[1, 2, 4, 8, 10])
        usual = np.array(locator.tick_values(first, max(last, first + 1)), dtype=int)
    wanted += [(index, label(index)) for index in [0, size, *usual.tolist()]]
    ticks: dict[int, str] = {}
    for index, text in wanted:
        gaps = (
            abs(index - other) * side - (_reach(text) + _reach(its) if axis else 0.15)
            for other, its in ticks.items()
        )
        if first <= index <= last and all(gap > 0 for gap in gaps):
            ticks[index] = text
    return dict(sorted(ticks.items()))


def draw_map(axes: Axes, m: Map, scale: Scale) -> None:
    """Sets the axes' limits, which may reach a little beyond the map's cells."""
    painted = _paint(axes, m, scale)
    _rule(axes, m, scale)
    for axis, labelled in enumerate((axes.yaxis, axes.xaxis)):
        ticks = _ticks(m, axis, scale[axis]) if axis or len(m.cells) > 1 else {}
        labelled.set_ticks(list(ticks), list(ticks.values()))
    (top, left), (bottom, right) = painted + np.outer([-1, 1], 0.015 / np.array(scale))
    axes.set(xlim=(left, right), ylim=(bottom, top))
    for label in axes.get_xticklabels():
        label.set(ha=_alignment(label.get_text()))
    axes.tick_params(labelsize=8, length=2, pad=2, color=GREY)
    axes.spines[:].set_visible(False)
