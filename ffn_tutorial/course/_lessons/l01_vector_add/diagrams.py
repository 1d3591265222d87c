"""Lesson 01's diagrams."""

from matplotlib.figure import Figure

from ...._display.style import INK, MASKED, READ, YELLOW, new_figure
from ..._drawing.cells import box, canvas, cells, label


def draw_masked_tail() -> Figure:
    """ten elements in blocks of four: the last block overhangs by two lanes, which are masked"""
    n, block, lanes = 10, 4, 12
    figure = new_figure(
        2.8,
        "each column is one lane, with n = 10 and BLOCK = 4. The last two lanes point past the end "
        "of x. Their mask is false (F), so they touch nothing.",
    )
    axes = canvas(figure, (-4, 15), (-1.1, 4.5))
    for row, name in enumerate(["offs", "offs < n", "memory"]):
        label(axes, -0.4, 1.2 * row + 0.5, name, ha="right", family="monospace")
    cells(axes, 0, 0, range(lanes), fc=YELLOW)
    cells(axes, 0, 1.2, "T" * n)
    cells(axes, n, 1.2, "F" * (lanes - n), fc=MASKED)
    cells(axes, 0, 2.4, [f"x[{i}]" for i in range(n)], fc=READ)
    cells(axes, n, 2.4, [""] * (lanes - n + 2), fc=MASKED, hatch="...")
    label(axes, n + 2, 3.9, "some other tensor")
    for pid in range(lanes // block):
        label(axes, block * (pid + 0.5), -0.6, f"program {pid}", weight="bold")
        box(axes, block * pid, 0, block, 2.2, fill=False, ec=INK, lw=1.6)
    return figure
