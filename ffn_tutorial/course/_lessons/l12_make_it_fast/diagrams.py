"""Lesson 12's diagrams."""

from matplotlib.figure import Figure

from ...._display.style import INK, PALE, READ, WRITTEN, YELLOW, new_figure
from ..._drawing.cells import arrow, box, canvas, label


def draw_inside_a_gpu() -> Figure:
    """Each SM has registers and shared memory. All reach the GPU's memory through one L2 cache."""
    figure = new_figure(
        3.7,
        "the sizes are an H100's. The lower a store is, the larger and the slower. A program stays on "
        "one SM from start to end, and an SM runs several programs at once.",
    )
    axes = canvas(figure, (0, 26), (0, 10))
    for left, name in ((0.2, "SM 0"), (8.2, "SM 1"), (18.6, "SM 131")):
        box(axes, left, 0.2, 7.2, 5, ec=INK)
        label(axes, left + 3.6, 0.75, name, weight="bold")
        box(axes, left + 0.3, 1.3, 6.6, 1.1, "up to 64 warps", fc=YELLOW)
        box(axes, left + 0.3, 2.55, 6.6, 1.1, "registers: 256 KB", fc=WRITTEN)
        box(axes, left + 0.3, 3.8, 6.6, 1.1, "shared memory: 228 KB", fc=READ)
        arrow(axes, (left + 3.6, 5.2), (left + 3.6, 6.2), arrowstyle="<->")
    label(axes, 17, 2.7, "…", fontsize=18)
    box(axes, 0.2, 6.2, 25.6, 1.1, "L2 cache: 50 MB", fc=PALE)
    arrow(axes, (13, 7.3), (13, 8.3), arrowstyle="<->")
    box(axes, 0.2, 8.3, 25.6, 1.6, "memory (DRAM): 80 GB", fc=PALE)
    return figure


def draw_sectors() -> Figure:
    """A block along a row uses all of each sector. One down a column uses a value from each."""
    figure = new_figure(
        2.9,
        "a small square is an fp16 value, and a heavy frame is a 32-byte sector. Blue is what the "
        "block asked for. Grey is fetched with it, and thrown away.",
    )
    axes = canvas(figure, (-0.3, 68.3), (-2.2, 16.3))
    titles = ("16 values of a row: 1 sector", "16 values of a column: 16 sectors")
    for left, title, down in zip((0, 36), titles, (False, True), strict=True):
        label(axes, left, -1.3, title, ha="left", fontsize=10.5)
        for row in range(16):
            for col in range(32):
                is_asked = col == 0 if down else row == 0 and col < 16
                colour = READ if is_asked else "#C8C8C8" if down and col < 16 else "white"
                box(axes, left + col, row, 1, 1, fc=colour, ec=PALE, lw=0.4)
        for row in range(16):
            for start in (0, 16):
                box(axes, left + start, row, 16, 1, fc="none", ec=INK, lw=0.8)
    return figure


def draw_split_k() -> Figure:
    """Split-K gives each program a part of the sum, and adds the parts up."""
    figure = new_figure(
        2.6,
        "K runs to the right. Each program multiplies its own part of the two inputs. That gives a "
        "whole tile, which holds only a part of each sum.",
    )
    axes = canvas(figure, (-2.6, 24), (0, 7))
    label(axes, -0.3, 0.8, "x.T", ha="right")
    label(axes, -0.3, 2.2, "grad.T", ha="right")
    for part in range(4):
        left = 4.6 * part
        box(axes, left, 0.2, 4.6, 1.2, f"part {part}", fc=READ, ec=INK)
        box(axes, left, 1.6, 4.6, 1.2, f"part {part}", fc=READ, ec=INK)
        arrow(axes, (left + 2.3, 2.8), (left + 2.3, 4))
        box(axes, left + 1.3, 4, 2, 2, fc=YELLOW, ec=INK)
        label(axes, left + 2.3, 6.5, f"program {part}")
        label(axes, left + 4.6, 5, "+" if part < 3 else "=", fontsize=14)
    box(axes, 19.7, 4, 2, 2, "out", fc=WRITTEN, ec=INK)
    return figure
