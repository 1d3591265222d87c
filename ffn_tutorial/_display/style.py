"""The one visual style, for lessons and benchmark plots. Colours are Okabe and Ito's."""

import contextlib
import io
import textwrap
from collections.abc import Iterator
from typing import Any

import matplotlib
from matplotlib import rcsetup
from matplotlib.figure import Figure

from .stopping import stoppable

BLUE, SKY, GREEN, YELLOW = "#0072B2", "#56B4E9", "#009E73", "#F0E442"
ORANGE, RED, PURPLE = "#E69F00", "#D55E00", "#CC79A7"
INK, GREY, PALE = "#222222", "#8A8A8A", "#E8E8E8"

# One meaning for each colour, in every picture. Pair it with a hatch or a label as well.
READ, WRITTEN, MASKED, WRONG = SKY, GREEN, PALE, RED
OURS, PEER = BLUE, GREY

WIDTH = 8.4  # inches: fits a notebook's column at 100 dots an inch

_SETTINGS: dict[Any, Any] = {
    "font.size": 10,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.facecolor": "white",
    "axes.axisbelow": True,
    "axes.prop_cycle": rcsetup.cycler(color=[BLUE, ORANGE, GREEN, PURPLE, SKY, RED]),
    "figure.facecolor": "white",
    "grid.color": PALE,
    "hatch.linewidth": 0.7,
    "legend.frameon": False,
    "text.color": INK,
}


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Draw inside this. It leaves the user's own matplotlib settings alone."""
    with stoppable(), matplotlib.rc_context(_SETTINGS):
        yield


def new_figure(height: float, how_to_read: str) -> Figure:
    """An empty figure that says, under the plot, how to read it."""
    figure = Figure(figsize=(WIDTH, height), dpi=100, layout="constrained")
    text = textwrap.fill(f"How to read it: {how_to_read}", 122)
    figure.supxlabel(text, x=0.005, ha="left", fontsize=9, color="#555555")
    return figure


def to_png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", metadata={"Software": None})
    return file.getvalue()
