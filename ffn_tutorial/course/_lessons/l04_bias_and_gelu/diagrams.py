"""Lesson 04's diagrams."""

import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ...._display.style import BLUE, GREY, INK, ORANGE, PALE, READ, WRITTEN, new_figure


def _launch(
    axes: Axes, left: float, width: float, work: str, reads: list[str], writes: str
) -> None:
    """A kernel above the memory, with an arrow for each tensor that passes between them."""
    axes.add_patch(Rectangle((left, 2), width, 0.8, fc="white", ec=INK))
    axes.text(left + width / 2, 2.4, work, ha="center", va="center")
    names = [*reads, writes]
    for place, name in enumerate(names):
        x, is_read = left + width * (place + 0.35) / len(names), place < len(reads)
        is_output_sized = name in ("z", "z + bias", "out")
        axes.arrow(
            x, 0.7 if is_read else 2, 0, 1.3 if is_read else -1.3, length_includes_head=True,
            width=0.13 if is_output_sized else 0.03, head_width=0.3 if is_output_sized else 0.14,
            head_length=0.3, fc=READ if is_read else WRITTEN, ec=INK, lw=0.5,
        )  # fmt: skip
        axes.text(x + 0.13, 1.35, name, va="center", fontsize=9)


def draw_epilogue_traffic() -> Figure:
    """Three launches carry the result across the memory bus five times, and one launch once."""
    figure = new_figure(
        4.2,
        "a box is one launch. An arrow up is a read and an arrow down a write. Each thick arrow "
        "carries M × N values. Only the last of them is wanted.",
    )
    apart, fused = figure.subplots(2)
    _launch(apart, 0.1, 3.3, "z = a @ b", ["a", "b"], "z")
    _launch(apart, 3.7, 4.3, "add the bias", ["z", "bias"], "z + bias")
    _launch(apart, 8.3, 3.3, "GELU", ["z + bias"], "out")
    work = "a @ b, then add the bias and apply GELU while the tile is in registers"
    _launch(fused, 0.1, 11.5, work, ["a", "b", "bias"], "out")
    for axes, title in ((apart, "Three launches"), (fused, "One launch, with an epilogue")):
        axes.add_patch(Rectangle((0.1, 0.1), 11.5, 0.6, fc=PALE, ec=GREY))
        axes.text(5.85, 0.38, "GPU memory", ha="center", va="center")
        axes.set(xlim=(0, 11.7), ylim=(0, 2.9), title=title)
        axes.set_axis_off()
    return figure


def draw_two_gelus() -> Figure:
    """The exact GELU and its tanh form, and the small difference between them."""
    figure = new_figure(
        3.3,
        "on the left the two GELUs lie on top of each other. On the right is the gap between them, "
        "on a scale thousands of times finer.",
    )
    x = torch.linspace(-4, 4, 400, dtype=torch.float64)
    exact, approximate = F.gelu(x), F.gelu(x, approximate="tanh")
    curves, gap = figure.subplots(1, 2)
    curves.plot(x, F.relu(x), ":", color=GREY, label="ReLU")
    curves.plot(x, exact, color=BLUE, lw=3, label="GELU with erf")
    curves.plot(x, approximate, "--", color=ORANGE, label="GELU with tanh")
    curves.set(title="The activations", xlabel="x")
    curves.legend()
    gap.plot(x, approximate - exact, color=INK)
    gap.set(title="tanh form minus erf form", xlabel="x")
    gap.grid()
    return figure
