"""Lesson 14's diagrams."""

import itertools
from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...._display.style import GREY, MASKED, ORANGE, READ, WRITTEN, YELLOW, new_figure
from ..._drawing.cells import centred_box, label, thin_arrow

_TILES = 4  # along each side of the scores


def _frame(axes: Axes, x: tuple[float, float], y: tuple[float, float], title: str = "") -> None:
    axes.set(xlim=x, ylim=y[::-1], aspect="equal", title=title)
    axes.set_axis_off()


def draw_attention_both_ways() -> Figure:
    """Attention's three steps forward, and the same three steps back."""
    figure = new_figure(
        3.6,
        "follow the top row to the right, and the bottom row back to the left. A thin box has a row "
        "for each token. A square has a value for each pair of tokens, and must never reach memory.",
    )
    axes = figure.subplots()
    rows = [
        (0.0, READ, ("q", "k", "S", "P", "out"), ("scale · q kᵀ", "softmax", "P v")),
        (2.7, WRITTEN, ("dq", "dk", "dS", "dP", "dout"), ("step 3", "step 2", "step 1")),
    ]
    gaps = ((1.7, 4.3), (6.7, 9.3), (11.7, 15.3))
    for y, colour, (q, k, scores, weights, out), steps in rows:
        for x, name in ((0.0, q), (1.05, k), (16.0, out)):
            centred_box(axes, x, y, 0.95, 2, name, fc=READ if name == "dout" else colour)
        for x, name in ((5.5, scores), (10.5, weights)):
            centred_box(axes, x, y, 2, 2, name, fc=YELLOW)
        for (left, right), step in zip(gaps, steps, strict=True):
            start, end = (right, left) if y else (left, right)
            thin_arrow(axes, (start, y), (end, y))
            label(axes, (left + right) / 2, y - 0.3, step)
    label(axes, -0.8, 0, "forward", ha="right")
    label(axes, -0.8, 2.7, "backward", ha="right")
    centred_box(axes, 14.4, -1.7, 0.95, 2, "v", fc=READ)
    thin_arrow(axes, (14.4, -0.65), (14.4, 0))
    centred_box(axes, 14.4, 4.4, 0.95, 2, "dv", fc=WRITTEN)
    thin_arrow(axes, (14.4, 2.7), (14.4, 3.35))
    _frame(axes, (-2.8, 16.6), (-2.8, 5.5))
    return figure


def _scores(axes: Axes, look: Callable[[int, int], dict[str, Any]]) -> None:
    for row, column in itertools.product(range(_TILES), repeat=2):
        centred_box(axes, column, row, 0.92, 0.92, **look(row, column))


def _strip(axes: Axes, name: str, place: float, looks: list[dict[str, Any]], down: bool) -> None:
    """A tensor's blocks of rows: beside the tiles' rows if `down`, or else along their columns."""
    for block, look in enumerate(looks):
        centred_box(
            axes, *((place, block, 0.55, 0.92) if down else (block, place, 0.92, 0.55)), **look
        )
    if down:
        label(axes, place, -0.75, name)
    else:
        label(axes, -0.6, place, name, ha="right")


def _only(block: int, **look: Any) -> list[dict[str, Any]]:
    return [look if other == block else {"fc": MASKED} for other in range(_TILES)]


def draw_one_tiles_shares() -> Figure:
    """One tile reads a block of queries and a block of keys, and adds to dq, dk and dv."""
    figure = new_figure(
        3.9,
        "the yellow tile reads the blocks marked R, and has a share in the blocks marked +. Every tile "
        "in its row adds to the same block of dq, and every tile in its column to the same dk and dv.",
    )
    axes, row, column = figure.subplots(), 1, 2
    tile = {"fc": YELLOW, "text": "P\ndS"}
    _scores(axes, lambda *at: tile if at == (row, column) else {"fc": MASKED})
    for name, place in (("q", -3.9), ("dout", -3.1), ("lse", -2.3), ("delta", -1.5)):
        _strip(axes, name, place, _only(row, fc=READ, text="R"), down=True)
    for name, place in (("k", -1.75), ("v", -1.1)):
        _strip(axes, name, place, _only(column, fc=READ, text="R"), down=False)
    _strip(axes, "dq", 4.3, _only(row, fc=WRITTEN, text="+"), down=True)
    label(axes, 4.8, row, "dq += scale · dS k", ha="left")
    for name, place, share in (("dk", 4.1, "scale · dSᵀ q"), ("dv", 4.75, "Pᵀ dout")):
        _strip(axes, name, place, _only(column, fc=WRITTEN, text="+"), down=False)
        label(axes, 3.7, place, f"{name} += {share}", ha="left")
    label(axes, -4.6, 1.5, "blocks of queries", rotation=90, color=GREY)
    label(axes, 1.5, -2.35, "blocks of keys", color=GREY)
    _frame(axes, (-5, 8), (-2.6, 5.1))
    return figure


def _owned(program: int) -> dict[str, Any]:
    return {"fc": YELLOW if program == 1 else MASKED, "text": str(program)}


def draw_who_owns_the_tiles() -> Figure:
    """Programs that own keys all add to every block of dq. Programs that own queries do not."""
    figure = new_figure(
        3.7,
        "a number is a program, and program 1's tiles are yellow. Each block of a gradient lists the "
        "programs that have a share in it. Green has one writer. Orange has four, which is a race.",
    )
    by_keys, by_queries = figure.subplots(1, 2)
    one_each = [{"fc": WRITTEN, "text": str(program)} for program in range(_TILES)]
    _scores(by_keys, lambda row, column: _owned(column))
    thin_arrow(by_keys, (1.3, -0.3), (1.3, 3.3))
    _strip(by_keys, "dk, dv", 4.1, one_each, down=False)
    _strip(by_keys, "dq", 4.3, [{"fc": ORANGE, "text": "0 1\n2 3"}] * _TILES, down=True)
    _scores(by_queries, lambda row, column: _owned(row))
    thin_arrow(by_queries, (-0.3, 1.3), (3.3, 1.3))
    _strip(by_queries, "dk, dv", 4.1, [{"fc": ORANGE, "text": "0 1 2 3"}] * _TILES, down=False)
    _strip(by_queries, "dq", 4.3, one_each, down=True)
    for axes, owned in ((by_keys, "keys"), (by_queries, "queries")):
        label(axes, 1.5, -0.75, "keys", color=GREY)
        label(axes, -0.8, 1.5, "queries", rotation=90, color=GREY)
        _frame(axes, (-1.6, 4.9), (-1, 4.5), f"A program owns a block of {owned}")
    return figure


def draw_causal_tiles_both_ways() -> Figure:
    """Under a causal mask, a row of tiles ends at the diagonal and a column begins there."""
    figure = new_figure(
        3.3,
        "the mask keeps nothing of a hatched tile, part of a tile on the diagonal, and all of the "
        "others. Yellow marks the tiles that program 1 must visit.",
    )

    def look(row: int, column: int, is_visited: bool) -> dict[str, Any]:
        if column > row:
            return {"fc": "white", "ec": GREY, "hatch": "//"}
        return {"fc": YELLOW if is_visited else MASKED, "text": "part" if row == column else "all"}

    along, down = figure.subplots(1, 2)
    _scores(along, lambda row, column: look(row, column, row == 1))
    thin_arrow(along, (-0.3, 1.3), (1.3, 1.3))
    _scores(down, lambda row, column: look(row, column, column == 1))
    thin_arrow(down, (1.35, 0.7), (1.35, 3.3))
    for axes, title in ((along, "out and dq: own the queries"), (down, "dk and dv: own the keys")):
        label(axes, 1.5, -0.75, "keys", color=GREY)
        label(axes, -0.8, 1.5, "queries", rotation=90, color=GREY)
        _frame(axes, (-1.1, 3.9), (-1, 3.5), title)
    return figure
