"""Lesson 11's diagrams."""

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ...._display.style import GREY, INK, PALE, SKY, new_figure

# Who asks, what they ask, and the part of the op that answers.
_PARTS = [
    ("Your model", "What are the values?", "@custom_op", "launches the kernel"),
    ("torch.compile", "What shape, dtype and strides?", "register_fake", "only allocates"),
    ("Autograd", "What are the gradients?", "register_autograd", "runs the backward pass"),
]


def draw_custom_op() -> Figure:
    """A custom op has three parts, and each answers one question that PyTorch asks."""
    figure = new_figure(
        3.2,
        "each row is a question that PyTorch cannot answer by looking inside a kernel, and the "
        "function that you register to answer it.",
    )
    axes = figure.subplots()
    axes.add_patch(Rectangle((6.3, -0.9), 3.6, 3.45, fill=False, ec=GREY, ls="--"))
    axes.text(8.1, -0.64, "one custom op", ha="center", va="center", style="italic")
    for line, (asker, question, part, job) in enumerate(_PARTS):
        axes.add_patch(Rectangle((0.1, line - 0.38), 2.2, 0.76, fc=PALE))
        axes.text(1.2, line, asker, ha="center", va="center")
        axes.annotate("", (6.5, line), (2.3, line), arrowprops={"arrowstyle": "->", "color": INK})
        axes.text(4.3, line - 0.08, question, ha="center", va="bottom")
        axes.add_patch(Rectangle((6.5, line - 0.38), 3.2, 0.76, fc=SKY))
        axes.text(8.1, line - 0.15, part, ha="center", va="center", family="monospace")
        axes.text(8.1, line + 0.17, job, ha="center", va="center", fontsize=9)
    axes.set(xlim=(0, 10), ylim=(2.65, -1))
    axes.set_axis_off()
    return figure
