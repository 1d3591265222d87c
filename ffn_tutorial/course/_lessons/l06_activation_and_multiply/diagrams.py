"""Lesson 06's diagrams."""

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure

from ...._display.style import GREY, INK, READ, WRITTEN, YELLOW, new_figure
from ..._drawing.cells import arrow, box, canvas, cells, label


def draw_gate_activations() -> Figure:
    """SiLU, GELU and ReLU: each is near zero for a very negative gate, and near the gate above"""
    figure = new_figure(
        3.2,
        "the height of a curve is the factor by which up is multiplied. On the left all three shut "
        "the gate. SiLU and GELU do so smoothly, and dip a little below zero on the way.",
    )
    axes = figure.subplots()
    gate = torch.linspace(-6, 3, 181)
    axes.plot(gate.numpy(), F.silu(gate).numpy(), lw=2, label="SiLU")
    axes.plot(gate.numpy(), F.gelu(gate).numpy(), "--", lw=2, label="GELU")
    axes.plot(gate.numpy(), gate.relu().numpy(), ":", color=GREY, lw=1.6, label="ReLU")
    axes.set(xlabel="gate", ylabel="activation(gate)", xlim=(-6, 3))
    axes.grid()
    axes.legend(loc="upper left")
    return figure


def draw_packed_gate_and_up() -> Figure:
    """an output element comes from two input elements that lie d apart in the same row"""
    rows, d, row, col, out_left = 3, 4, 1, 2, 13.5
    figure = new_figure(
        3.2,
        f"every cell shows its offset in memory, for a contiguous input with d = {d}. The two "
        f"outlined inputs make the outlined output. Row {row} starts at {2 * d * row} in the input, "
        f"and at {d * row} in the output.",
    )
    axes = canvas(figure, (-2, 19), (-1.9, 5.0))
    label(axes, d, -1.4, f"input: row stride {2 * d}", weight="bold")
    label(axes, out_left + d / 2, -1.4, f"out: row stride {d}", weight="bold")
    label(axes, d / 2, -0.5, "gate")
    label(axes, 1.5 * d, -0.5, "up")
    for i in range(rows):
        label(axes, -0.3, i + 0.5, f"row {i}", ha="right")
        cells(axes, 0, i, range(2 * d * i, 2 * d * i + d), fc=READ)
        cells(axes, d, i, range(2 * d * i + d, 2 * d * (i + 1)), fc=YELLOW)
        cells(axes, out_left, i, range(d * i, d * (i + 1)), fc=WRITTEN)
    for left in (col, d + col, out_left + col):
        box(axes, left, row, 1, 1, fill=False, ec=INK, lw=2.4)
    axes.vlines(d, -0.9, rows, color=INK, lw=1.6)
    arrow(
        axes,
        (col + 0.5, rows + 0.5),
        (d + col + 0.5, rows + 0.5),
        arrowstyle="|-|,widthA=0.3,widthB=0.3",
    )
    label(axes, col + 0.5 + d / 2, rows + 1.2, "d apart")
    arrow(axes, (2 * d + 0.4, row + 0.5), (out_left - 0.4, row + 0.5))
    label(axes, (2 * d + out_left) / 2, row - 0.1, "silu(gate) * up", family="monospace")
    return figure
