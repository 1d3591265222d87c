"""Lesson 07's diagrams."""

from matplotlib.figure import Figure

from ...._display.style import INK, PALE, YELLOW, new_figure
from ..._drawing.cells import arrow, box, canvas, label

_BOX_WIDTH, _BOX_HEIGHT = 2.7, 1.5


def draw_gated_ffn() -> Figure:
    """the seven steps of the gated FFN, and the tensors that pass between them"""
    figure = new_figure(
        3.1,
        "each box is one step, and the three products are the boxes with an @. Each arrow is a "
        "tensor: thin for shape (T, H), and thick for the wider (T, I).",
    )
    axes = canvas(figure, (-0.6, 29.4), (-0.6, 7.2))
    top, mid, low = 0.8, 2.6, 4.4
    steps = [
        ("norm", 1.8, mid),
        ("@\nw_gate", 6.4, top),
        ("@\nw_up", 6.4, low),
        ("SiLU", 11.0, top),
        ("multiply", 14.6, mid),
        ("@\nw_down", 19.4, mid),
        ("add", 24.2, mid),
    ]
    for name, left, middle in steps:
        colour = YELLOW if name.startswith("@") else PALE
        box(axes, left, middle - _BOX_HEIGHT / 2, _BOX_WIDTH, _BOX_HEIGHT, name, fc=colour, ec=INK)

    # Each tensor: its name, where the name goes, whether it is wide, and the corners of its arrow.
    over, under = mid - _BOX_HEIGHT / 2, mid + _BOX_HEIGHT / 2
    tensors = [
        ("x", (0, mid - 0.5), False, [(-0.3, mid), (1.8, mid)]),
        ("h", (4.85, mid - 0.5), False, [(4.5, mid), (5.3, mid), (5.3, top), (6.4, top)]),
        ("", (0, 0), False, [(5.3, mid), (5.3, low), (6.4, low)]),
        ("gate", (10, top - 0.6), True, [(9.1, top), (11, top)]),
        ("activated", (15.2, top - 0.6), True, [(13.7, top), (15.95, top), (15.95, over)]),
        ("up", (12.4, low - 0.6), True, [(9.1, low), (15.95, low), (15.95, under)]),
        ("gated", (18.35, mid - 0.6), True, [(17.3, mid), (19.4, mid)]),
        ("down", (23.15, mid - 0.5), False, [(22.1, mid), (24.2, mid)]),
        ("out", (28, mid - 0.5), False, [(26.9, mid), (29, mid)]),
        (
            "x, the residual",
            (21, 5.8),
            False,
            [(0.7, mid), (0.7, 6.3), (25.55, 6.3), (25.55, under)],
        ),
    ]
    for name, place, is_wide, corners in tensors:
        thickness = 3.0 if is_wide else 1.2
        axes.plot(*zip(*corners[:-1], strict=True), color=INK, lw=thickness)
        arrow(axes, corners[-2], corners[-1], lw=thickness, shrinkA=0)
        label(axes, *place, name, style="italic")
    return figure
