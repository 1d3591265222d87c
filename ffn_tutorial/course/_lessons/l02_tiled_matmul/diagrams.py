"""Lesson 02's diagrams."""

from matplotlib.figure import Figure

from ...._display.style import GREY, INK, MASKED, READ, WRITTEN, YELLOW, new_figure
from ..._drawing.cells import arrow, box, canvas, cells, label


def draw_strides() -> Figure:
    """one run of memory, seen as a matrix, as its transpose and as a slice"""
    figure = new_figure(
        4.0,
        "every cell shows its offset in memory. The first stride is what one step down adds to the "
        "offset, and the second is what one step right adds. The three views share one memory.",
    )
    axes = canvas(figure, (-0.5, 20.5), (-0.2, 8.5))
    label(axes, 3.6, 0.5, "memory", ha="right", weight="bold")
    cells(axes, 4, 0, range(12), fc=YELLOW)
    views = [("x", (3, 4), (4, 1)), ("x.T", (4, 3), (1, 4)), ("x[:, ::2]", (3, 2), (4, 2))]
    for place, (name, (rows, cols), (down, right)) in enumerate(views):
        left = 2 + 6.8 * place
        label(axes, left, 2, name, ha="left", weight="bold", family="monospace")
        label(axes, left, 2.7, f"strides ({down}, {right})", ha="left")
        for row in range(rows):
            cells(axes, left, 4.2 + row, [row * down + c * right for c in range(cols)], fc=READ)
        arrow(axes, (left + 0.4, 3.9), (left + 1.6, 3.9))
        label(axes, left + 1.8, 3.8, f"+{right}", ha="left")
        arrow(axes, (left - 0.3, 4.6), (left - 0.3, 5.8))
        label(axes, left - 0.5, 5.2, f"+{down}", ha="right")
    return figure


def draw_tile_product() -> Figure:
    """one tile of c is a sum of small products, taken along a strip of a and a strip of b"""
    M, K, N, side = 5, 7, 5, 2
    figure = new_figure(
        5.0,
        "one program makes the green tile. On each turn it multiplies the two blue tiles with the "
        "same number, and adds the result to its accumulator. Dotted lanes are masked and count as 0.",
    )
    axes = canvas(figure, (-3, 21), (-1.2, 15.2))
    corners = {"a": (0, 9, M, K), "b": (9.5, 0, K, N), "c": (9.5, 9, M, N)}
    for left, top, rows, cols in corners.values():
        for row in range(0, rows, side):
            for col in range(0, cols, side):
                box(axes, left + col, top + row, side, side, fc=MASKED, hatch="...")
                box(axes, left + col, top + row, min(side, cols - col), min(side, rows - row))
    for turn, k in enumerate(range(0, K, side)):
        depth = min(side, K - k)
        box(axes, k, 9 + side, depth, side, str(turn), fc=READ)
        box(axes, 9.5 + side, k, side, depth, str(turn), fc=READ)
    box(axes, 9.5 + side, 9 + side, side, side, "sum", fc=WRITTEN)
    for left, top, rows, cols in corners.values():
        box(axes, left, top, cols, rows, fill=False, ec=INK, lw=1.8)
    label(axes, 0, 8.3, "a (M, K)", ha="left", weight="bold")
    label(axes, 9.5, -0.7, "b (K, N)", ha="left", weight="bold")
    label(axes, 16, 9.5, "c (M, N)", ha="left", weight="bold")
    label(axes, -0.4, 10 + side, "offs_m", ha="right", family="monospace")
    label(axes, 16, 3.5, "offs_k\nmoves down b", ha="left", color=INK)
    label(axes, 5.9, 7.6, "offs_k moves\nacross a")
    arrow(axes, (8.1, 10 + side), (9.4 + side, 10 + side), color=GREY)
    arrow(axes, (10.5 + side, 8.1), (10.5 + side, 8.9 + side), color=GREY)
    return figure
