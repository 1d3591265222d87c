"""Labelled boxes and arrows, from which the lessons' diagrams are made."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ..._display.style import GREY, INK


def canvas(figure: Figure, xs: tuple[float, float], ys: tuple[float, float]) -> Axes:
    """Bare axes with square units. y runs down the page, as a matrix's rows do."""
    axes = figure.subplots()
    axes.set(xlim=xs, ylim=ys[::-1], aspect="equal")
    axes.set_axis_off()
    return axes


def label(axes: Axes, x: float, y: float, text: str, **look: Any) -> None:
    look = {"ha": "center", "va": "center", "fontsize": 9.5, **look}
    axes.text(x, y, text, **look)


def box(
    axes: Axes, x: float, y: float, width: float, height: float, text: str = "", **look: Any
) -> None:
    look = {"fc": "white", "ec": GREY, **look}
    axes.add_patch(Rectangle((x, y), width, height, **look))
    label(axes, x + width / 2, y + height / 2, text)


def centred_box(
    axes: Axes, x: float, y: float, width: float, height: float, text: str = "", **look: Any
) -> None:
    """With no edge, and (x, y) as its centre."""
    axes.add_patch(Rectangle((x - width / 2, y - height / 2), width, height, lw=0, **look))
    label(axes, x, y, text)


def cells(axes: Axes, x: float, y: float, texts: Sequence[Any], **look: Any) -> None:
    """One unit square for each text, left to right."""
    for i, text in enumerate(texts):
        box(axes, x + i, y, 1, 1, str(text), **look)


def arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float], **look: Any) -> None:
    axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": INK, "lw": 1.3} | look)


def thin_arrow(
    axes: Axes, start: tuple[float, float], end: tuple[float, float], **look: Any
) -> None:
    """It touches both of its ends."""
    arrow(axes, start, end, **{"lw": 1, "shrinkA": 0, "shrinkB": 0} | look)
