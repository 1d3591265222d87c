"""Lesson 05's diagrams."""

import numpy as np
from matplotlib.figure import Figure

from ...._display.style import MASKED, READ, WRITTEN, YELLOW, new_figure
from ..._drawing.cells import arrow, box, canvas, cells, label


def draw_rmsnorm_of_one_row() -> Figure:
    """one program reduces a row of six values to its RMS, and then scales the row"""
    x, weight, block = np.array([1, -3, 2, 0, 3, -1]), np.array([2, 2, 1, 1, 4, 4]), 8
    n, total = len(x), int((x * x).sum())
    rms = (total / n) ** 0.5
    figure = new_figure(
        4.2,
        "each column is one lane of one program's block, and time runs downwards. The grey lanes are "
        "masked. All eight lanes go into the sum, but only six values are counted and stored.",
    )
    axes = canvas(figure, (-4.6, 16.4), (-1.0, 8.3))
    label(axes, n / 2, -0.5, f"N = {n}", weight="bold")
    label(axes, (n + block) / 2, -0.5, "masked", weight="bold")
    rows = [
        (0.0, "load x", x, READ, "0"),
        (1.2, "x * x", x * x, "white", "0"),
        (4.8, "x / rms", x / rms, "white", ""),
        (6.0, "load weight", weight, READ, ""),
        (7.2, "store out", x / rms * weight, WRITTEN, ""),
    ]
    for y, name, values, colour, filler in rows:
        label(axes, -0.4, y + 0.5, name, ha="right", family="monospace")
        cells(axes, 0, y, [f"{value:g}" for value in values], fc=colour)
        cells(axes, n, y, [filler] * (block - n), fc=MASKED, hatch="" if filler else "..")
    label(axes, block + 0.4, 0.5, "masked lanes get other=0.0", ha="left")
    for lane in range(block):
        arrow(axes, (lane + 0.5, 2.2), (block / 2 + 0.22 * (lane - 3.5), 3.0), lw=0.8)
    label(axes, -0.4, 3.5, "tl.sum", ha="right", family="monospace")
    box(axes, block / 2 - 1, 3, 2, 1, str(total), fc=YELLOW)
    arrow(axes, (block / 2 + 1, 3.5), (block + 1.5, 3.5))
    box(axes, block + 1.5, 3, 6.5, 1, f"rms = √({total} / {n}) = {rms:g}", fc=YELLOW)
    arrow(axes, (block + 2.2, 4), (block + 0.1, 5.3), connectionstyle="angle,angleA=90,angleB=0")
    label(axes, block + 2.6, 4.9, "one number, for every lane", ha="left")
    return figure
