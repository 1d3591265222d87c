"""Lesson 13's diagrams."""

from matplotlib.figure import Figure

from ...._display.style import ORANGE, PALE, READ, WRITTEN, new_figure
from ..._drawing.cells import arrow, box, canvas, label


def draw_attention_shapes() -> Figure:
    """Attention's tensors: q, k, v and the output are thin, and the scores and weights are square."""
    figure = new_figure(
        3.3,
        "area is bytes, here for 12 times as many tokens as a head is wide. The two squares are each "
        "written by one launch and read by the next. Twice the tokens make them four times as large.",
    )
    axes = canvas(figure, (-1.5, 40.5), (-3.2, 14))
    box(axes, 0, 0, 1, 12, "q", fc=READ)
    box(axes, 1.6, -1.6, 12, 1, fc=READ)
    label(axes, 7.6, -2.4, "k, transposed: (D, N)")
    box(axes, 1.6, 0, 12, 12, "scores\n(M, N)", fc=ORANGE, alpha=0.6)
    box(axes, 19, 0, 12, 12, "weights\n(M, N)", fc=ORANGE, alpha=0.6)
    box(axes, 31.6, 0, 1, 12, "v", fc=READ)
    box(axes, 37.6, 0, 1, 12, fc=WRITTEN)
    label(axes, 38.1, -0.9, "out")
    for left, right, step in ((14, 18.6, "softmax"), (33, 37.2, "product")):
        arrow(axes, (left, 6), (right, 6))
        label(axes, (left + right) / 2, 5, step)
    for x, text in ((0.5, "(M, D)"), (7.6, "product"), (32.1, "(N, D)"), (38.1, "(M, D)")):
        label(axes, x, 13, text)
    return figure


def draw_key_heads() -> Figure:
    """Six heads with six key heads, with two, and with one."""
    figure = new_figure(
        2.3,
        "an arrow leads from a head's queries to the keys and values that it uses. Only the lower row "
        "is kept in the cache.",
    )
    axes = canvas(figure, (-2.6, 23), (-1.2, 4.2))
    label(axes, -0.4, 0.5, "heads", ha="right")
    label(axes, -0.4, 3.5, "key heads", ha="right")
    kinds = (("Multi-head", 6), ("Grouped-query", 2), ("Multi-query", 1))
    for panel, (name, key_heads) in enumerate(kinds):
        left, group = 8 * panel, 6 // key_heads
        label(axes, left + 3.25, -0.7, f"{name}: groups of {group}", fontsize=10.5)
        for key_head in range(key_heads):
            x = left + 1.1 * (key_head * group + (group - 1) / 2)
            box(axes, x, 3, 1, 1, str(key_head), fc=READ)
            for place in range(group):
                head = key_head * group + place
                box(axes, left + 1.1 * head, 0, 1, 1, str(head), fc=PALE)
                arrow(axes, (left + 1.1 * head + 0.5, 1), (x + (place + 0.5) / group, 3))
    return figure
