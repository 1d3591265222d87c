"""Lesson 16's diagrams."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Arc, Circle, Rectangle

from ...._display.style import BLUE, GREY, INK, MASKED, ORANGE, READ, WRITTEN, YELLOW, new_figure
from ..._drawing.cells import centred_box, label, thin_arrow

_Point = tuple[float, float]


def _frame(axes: Axes, x: _Point, y: _Point, title: str = "") -> None:
    axes.set(xlim=x, ylim=y, title=title)
    axes.set_axis_off()


def draw_decoding_step() -> Figure:
    """One token passes through every layer's five kernels, and the head chooses the next token."""
    figure = new_figure(
        3.1,
        "follow one token from the left. Each box of the top row is a kernel that you can replace, "
        "and the yellow ones are this lesson's. Only the caches remember the earlier tokens.",
    )
    axes = figure.subplots()
    axes.add_patch(Rectangle((1.25, -2.15), 9.9, 3.4, fill=False, ec=GREY, ls="--"))
    label(axes, 1.4, 0.9, "each layer", ha="left", color=GREY)
    label(axes, 13.2, 0.9, "the head", color=GREY)
    names = ("rmsnorm", "qkv", "attention", "matmul", "ffn", "rmsnorm", "matmul")
    for x, name in zip((2.2, 4.2, 6.2, 8.2, 10.2, 12.2, 14.2), names, strict=True):
        centred_box(
            axes, x, 0, 1.55, 0.9, name, fc=YELLOW if name in ("qkv", "attention") else MASKED
        )
        thin_arrow(axes, (x - 1.22, 0), (x - 0.78, 0))
    label(axes, 0.4, 0, "token")
    thin_arrow(axes, (14.98, 0), (15.4, 0))
    label(axes, 16, 0, "logits")
    centred_box(axes, 5.2, -1.55, 3.55, 0.7, "k_cache, v_cache", fc=READ)
    thin_arrow(axes, (4.2, -0.45), (4.2, -1.2))
    label(axes, 4.05, -0.82, "writes one row", ha="right")
    thin_arrow(axes, (6.2, -1.2), (6.2, -0.45))
    label(axes, 6.35, -0.82, "reads every filled row", ha="left")
    axes.plot([16, 16, 0.4], [-0.3, -2.7, -2.7], color=INK, lw=1)
    thin_arrow(axes, (0.4, -2.7), (0.4, -0.3))
    label(axes, 8.2, -3, "choose the next token, and move one position on")
    _frame(axes, (-0.2, 16.6), (-3.3, 1.4))
    return figure


def draw_cache_rows() -> Figure:
    """At position 3, a step writes row 3 of each key head, and then reads rows 0 to 3."""
    figure = new_figure(
        2.7,
        "a cache with two key heads and a capacity of 7, in the order of its memory. Each box is a "
        "row of D numbers. Blue rows are earlier tokens', green is this token's, and ? is anything.",
    )
    axes, capacity, start = figure.subplots(), 7, 3
    for head in range(2):
        left = head * capacity
        for row in range(capacity):
            colour = READ if row < start else WRITTEN if row == start else MASKED
            text = "old" if row < start else "new" if row == start else "?"
            centred_box(axes, left + row, 0, 0.92, 0.9, text, fc=colour)
            label(axes, left + row, -0.7, str(row), color=GREY)
        label(axes, left + start, 1.25, "start = 3")
        thin_arrow(axes, (left + start, 1.05), (left + start, 0.47))
        for y, rows, text in ((-1.1, start + 1, "lengths = 4"), (-1.9, capacity, f"head {head}")):
            axes.plot([left - 0.42, left + rows - 0.58], [y, y], color=INK, lw=1.2)
            label(axes, left + (rows - 1) / 2, y - 0.28, text)
    label(axes, -0.7, -0.7, "row", ha="right", color=GREY)
    _frame(axes, (-1.3, 13.6), (-2.5, 1.5))
    return figure


def draw_launches_and_replay() -> Figure:
    """Launched from Python, short kernels leave the GPU idle. A graph runs them back to back."""
    figure = new_figure(
        2.9,
        "time runs to the right, and the lengths are only a sketch. The same six kernels run both "
        "times. A faster kernel would do almost nothing for the upper picture.",
    )
    eager, graph = figure.subplots(2)
    centred_box(graph, 1, 1, 1.94, 0.8, "replay", fc=ORANGE)
    for kernel in range(6):
        centred_box(eager, 2 * kernel + 1, 1, 1.94, 0.8, f"launch {kernel + 1}", fc=ORANGE)
        centred_box(eager, 2 * kernel + 2.25, 0, 0.5, 0.8, str(kernel + 1), fc=WRITTEN)
        centred_box(graph, 0.55 * kernel + 2.25, 0, 0.5, 0.8, str(kernel + 1), fc=WRITTEN)
    for axes, title in ((eager, "From Python"), (graph, "In a CUDA graph")):
        label(axes, -0.2, 1, "host", ha="right")
        label(axes, -0.2, 0, "GPU", ha="right")
        _frame(axes, (-1, 12.8), (-0.6, 1.5), title)
    return figure


def draw_rope_pairs() -> Figure:
    """Element i of a head is paired with element i + D / 2, and each pair turns like a point."""
    figure = new_figure(
        3.1,
        "on the left is a head with D = 8. The two yellow elements are pair 1. On the right, that "
        "pair is a point, which turns by the same angle for each position.",
    )
    head, plane = figure.subplots(1, 2, width_ratios=(3, 2))
    for element in range(8):
        colour = YELLOW if element % 4 == 1 else MASKED
        centred_box(head, element, 0, 0.92, 0.8, f"{'ab'[element // 4]}{element % 4}", fc=colour)
        label(head, element, -0.65, str(element), color=GREY)
    for pair in range(4):
        colour, width = (INK, 1.8) if pair == 1 else (GREY, 0.8)
        head.add_patch(Arc((pair + 2, 0.42), 4, 2.2, theta1=0, theta2=180, color=colour, lw=width))
    label(head, 1.5, -1.2, "first half")
    label(head, 5.5, -1.2, "second half")
    _frame(head, (-0.7, 7.7), (-1.8, 2), "Which elements are a pair")

    plane.add_patch(Circle((0, 0), 1, fill=False, ec=MASKED))
    for end, name in (((1.25, 0), "a"), ((0, 1.25), "b")):
        thin_arrow(plane, (-end[0], -0.2 * end[1]), end, color=GREY)
        label(plane, 1.1 * end[0], 1.1 * end[1], name, color=GREY)
    for at in range(4):
        x, y = math.cos(0.4 + 0.75 * at), math.sin(0.4 + 0.75 * at)
        thin_arrow(plane, (0, 0), (x, y), color=BLUE, lw=1.6)
        label(plane, 1.17 * x, 1.17 * y, str(at), color=BLUE)
    plane.set_aspect("equal")
    _frame(plane, (-1.4, 1.5), (-0.35, 1.5), "One pair, at positions 0 to 3")
    return figure
