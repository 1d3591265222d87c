"""Lesson 08's diagrams."""

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ...._display.style import GREY, MASKED, READ, new_figure

_WORDS = ("the", "cat", "sat", "down")


def draw_attention_masks() -> Figure:
    """Three additive masks for six tokens: right padding, left padding and causal."""
    figure = new_figure(
        3.6,
        "row i is the token that looks, and column j is the token that it looks at. Each cell is "
        "the value added to that score: 0 keeps it, and −∞ (hatched) drops it.",
    )
    places = torch.arange(6)
    panels = [
        ("Padding on the right", (*_WORDS, "pad", "pad"), (places < 4).expand(6, 6)),
        ("Padding on the left", ("pad", "pad", *_WORDS), (places >= 2).expand(6, 6)),
        ("Causal: keep j ≤ i", (*_WORDS, "on", "it"), places <= places[:, None]),
    ]
    for axes, (title, words, keep) in zip(figure.subplots(1, 3), panels, strict=True):
        for i, j in torch.cartesian_prod(places, places).tolist():
            kept = bool(keep[i, j])
            colour, hatch = (READ, "") if kept else (MASKED, "//")
            cell = Rectangle(
                (j - 0.46, i - 0.46), 0.92, 0.92, fc=colour, ec=GREY, lw=0, hatch=hatch
            )
            axes.add_patch(cell)
            backing = {"fc": colour, "lw": 0, "pad": 0.5}
            axes.text(j, i, "0" if kept else "−∞", ha="center", va="center", size=9, bbox=backing)
        axes.set_xticks(range(6), words, fontsize=8.5)
        axes.set_yticks(range(6), words, fontsize=8.5)
        axes.set(xlim=(-0.5, 5.5), ylim=(5.5, -0.5), aspect="equal", title=title)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    return figure
