"""Lesson 10's diagrams."""

import itertools

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ...._display.style import INK, MASKED, READ, WRITTEN, new_figure

_ROWS, _COLS = 4, 6
_LOOKS = {"R": READ, "W": WRITTEN, "": MASKED}


def _grid(axes: Axes, top: int, left: int, rows: int, name: str, marks: dict[tuple, str]) -> None:
    for i, j in itertools.product(range(rows), range(_COLS)):
        mark = marks.get((i, j), "")
        axes.add_patch(Rectangle((left + j, top + i), 0.92, 0.92, fc=_LOOKS[mark]))
        axes.text(left + j + 0.46, top + i + 0.5, mark, ha="center", va="center", fontsize=8)
    axes.text(left, top - 0.25, name, fontsize=9.5)


def draw_gradient_directions() -> Figure:
    """An element of dx needs a whole row of the inputs, and an element of dw a whole column."""
    figure = new_figure(
        2.5,
        "to write the one element marked W, a kernel must read every element marked R. The two "
        "gradients sum the same matrices in different directions.",
    )
    along, down = figure.subplots(1, 2)
    _grid(along, 0, 0, _ROWS, "x and grad: (M, N)", {(1, j): "R" for j in range(_COLS)})
    _grid(along, 0, 8, _ROWS, "dx: (M, N)", {(1, 2): "W"})
    _grid(down, 0, 0, _ROWS, "x and grad: (M, N)", {(i, 2): "R" for i in range(_ROWS)})
    _grid(down, 1, 8, 1, "dw: (N,)", {(0, 2): "W"})
    for axes, title in ((along, "dx: a sum along a row"), (down, "dw: a sum down a column")):
        axes.annotate("", (7.7, 1.46), (6.2, 1.46), arrowprops={"arrowstyle": "->", "color": INK})
        axes.set(xlim=(0, 15), ylim=(_ROWS + 0.1, -1.2), aspect="equal", title=title)
        axes.set_axis_off()
    return figure
