"""Lesson 00's diagrams."""

from matplotlib.figure import Figure

from ...._display.style import INK, PALE, READ, WRITTEN, YELLOW, new_figure
from ..._drawing.cells import arrow, box, canvas, cells, label


def draw_gpu_layout() -> Figure:
    """a GPU's memory, its SMs, and the programs that run on them"""
    figure = new_figure(
        3.7,
        "tensors live at the bottom, and arithmetic happens at the top. Every value that a program "
        "uses must come up an arrow, and every result must go down one.",
    )
    axes = canvas(figure, (-0.2, 24.2), (-0.2, 9.2))
    for sm, programs in enumerate([(0, 4), (2, 3), (1, 5)]):
        left = 6.2 * sm
        box(axes, left, 0, 5.6, 4.2, fc=PALE, ec=INK)
        label(axes, left + 2.8, 0.6, f"SM {sm}", weight="bold")
        for slot, program in enumerate(programs):
            box(axes, left + 0.3, 1.2 + 1.45 * slot, 5, 1.2, f"program {program}", fc=YELLOW)
        arrow(axes, (left + 2.3, 6.8), (left + 2.3, 4.3))
        arrow(axes, (left + 3.3, 4.3), (left + 3.3, 6.8))
        label(axes, left + 2.1, 5.5, "tl.load", ha="right")
        label(axes, left + 3.5, 5.5, "tl.store", ha="left")
    label(axes, 21.3, 2.1, "programs 6, 7, ...\nwait for an SM\nto have room")
    box(axes, 0, 6.9, 24, 2.1, fc=PALE, ec=INK)
    label(axes, 2.8, 7.95, "GPU memory", weight="bold")
    box(axes, 6.2, 7.35, 7.5, 1.2, "x", fc=READ)
    box(axes, 15, 7.35, 7.5, 1.2, "out", fc=WRITTEN)
    return figure


def draw_block_offsets() -> Figure:
    """three programs each work out the offsets of their own block of four"""
    figure = new_figure(
        2.9,
        "each column is one program, with BLOCK = 4. All run the same line of code. Only pid "
        "differs, and that is enough to send each to its own part of x.",
    )
    axes = canvas(figure, (-6.2, 14.2), (-1.1, 4.9))
    for row, name in enumerate(["tl.arange(0, BLOCK)", "+ pid * BLOCK", "= offs"]):
        label(axes, -0.4, 1.1 * row + 0.5, name, ha="right", family="monospace")
    label(axes, 0.6, 4.3, "x, by offset", ha="right")
    for pid in range(3):
        left, offs = 5 * pid, range(4 * pid, 4 * pid + 4)
        label(axes, left + 2, -0.6, f"program {pid}", weight="bold")
        cells(axes, left, 0, range(4))
        cells(axes, left, 1.1, [4 * pid] * 4)
        cells(axes, left, 2.2, offs, fc=YELLOW)
        arrow(axes, (left + 2, 3.2), (4 * pid + 3, 3.8))
        cells(axes, 4 * pid + 1, 3.8, offs, fc=READ)
        box(axes, 4 * pid + 1, 3.8, 4, 1, fill=False, ec=INK, lw=1.6)
    return figure
