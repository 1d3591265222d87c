"""Lesson 15's diagrams."""

import torch
from matplotlib.figure import Figure

from ...._display.style import BLUE, GREY, MASKED, ORANGE, READ, YELLOW, new_figure
from ..._drawing.cells import arrow, box, canvas, cells, label
from .formulas import steps_of_groups


def draw_levels_and_groups() -> Figure:
    """One large weight spreads out the 16 levels of its whole row, or only those of its group."""
    figure = new_figure(
        3.9,
        "both plots show the same 64 weights. Each grey line is one of the 16 levels that a code can "
        "stand for, and a weight moves to the nearest. The error is the size of those moves over the "
        "size of the weights.",
    )
    weight = torch.randn(1, 64, generator=torch.Generator().manual_seed(3)) * 0.2
    weight[0, 9] = 2.0
    plots = figure.subplots(1, 2, sharey=True)
    for axes, size, title in zip(plots, (64, 16), ("One group", "Groups of 16"), strict=True):
        steps, scales, zeros = steps_of_groups(weight, size)
        for group, (scale, zero) in enumerate(zip(scales[0], zeros[0], strict=True)):
            levels = zero + scale * torch.arange(16)
            axes.hlines(levels, group * size - 0.3, (group + 1) * size - 0.7, GREY, lw=0.5)
        moves = ((steps.round() - steps) * scales.repeat_interleave(size, 1))[0]
        axes.vlines(range(64), weight[0], weight[0] + moves, ORANGE, lw=2.2, label="its move")
        axes.plot(weight[0], "o", color=BLUE, ms=2.8, label="a weight")
        axes.set(title=f"{title}: an error of {moves.norm() / weight.norm():.0%}", xlabel="k")
    plots[0].set_ylabel("weight")
    plots[1].legend(loc="upper right")
    return figure


def draw_two_codes_a_byte() -> Figure:
    """The codes 3, 15, 0 and 6 become the bytes 0xF3 and 0x60."""
    figure = new_figure(
        3.1,
        "bits are written with the highest on the left, so each pair seems to cross over. The even "
        "code is the low nibble, and the odd code the high one.",
    )
    axes = canvas(figure, (-3, 19), (-0.9, 6.1))
    for byte, pair in enumerate([(3, 15), (0, 6)]):
        left = 10 * byte
        for odd, code in enumerate(pair):
            colour, above, below = (READ, YELLOW)[odd], left + 4 * odd, left + 4 * (1 - odd)
            label(axes, above + 2, -0.45, f"k = {2 * byte + odd}")
            box(axes, above + 1, 0, 2, 1, str(code), fc=colour)
            arrow(axes, (above + 2, 1.05), (below + 2, 2.9))
            cells(axes, below, 3, f"{code:04b}", fc=colour)
            label(axes, below + 2, 4.5, ("byte & 15", "byte >> 4")[odd], family="monospace")
        value = pair[0] + 16 * pair[1]
        label(
            axes, left + 4, 5.5, f"byte {byte}: {pair[0]} + 16 × {pair[1]} = {value} = 0x{value:X}"
        )
    label(axes, -0.5, 0.5, "codes", ha="right")
    label(axes, -0.5, 3.5, "bits", ha="right")
    return figure


def draw_three_ways_to_count() -> Figure:
    """A row of 20 weights is 10 bytes and 3 groups. Its block has a line for each group."""
    figure = new_figure(
        4.0,
        "K = 20, in groups of 8. Each box holds its own index. Above, the row as it lies in memory. "
        "Below, the same bytes as a block with a line for each group, which needs one scale and one "
        "zero a line. Hatched lanes are masked.",
    )
    axes = canvas(figure, (-4.6, 20.4), (-0.3, 9.2))
    colours = (READ, YELLOW, ORANGE)
    for group, colour in enumerate(colours):
        start, end = 8 * group, min(8 * group + 8, 20)
        cells(axes, start, 0, range(start, end), fc=colour)
        box(axes, start, 2.6, end - start, 1, str(group), fc=colour)
        for lane in range(4):
            byte = 4 * group + lane
            if 2 * byte < end:
                box(axes, 2 * byte, 1.3, 2, 1, str(byte), fc=colour)
                box(axes, 2 * lane, 5.8 + group, 2, 1, str(byte), fc=colour)
            else:
                box(axes, 2 * lane, 5.8 + group, 2, 1, fc=MASKED, hatch="///")
        for x in (11, 15):
            box(axes, x, 5.8 + group, 1, 1, str(group), fc=colour)
    for y, name in ((0.5, "weights, and x"), (1.8, "values"), (3.1, "scales, zeros")):
        label(axes, -0.4, y, name, ha="right")
    label(axes, -0.4, 7.3, "as blocks", ha="right")
    for centre, name in ((4, "values"), (11.5, "scales"), (15.5, "zeros")):
        label(axes, centre, 5.3, name)
    return figure
