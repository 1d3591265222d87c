"""A figure of maps, with a close-up of each fault whose cells are too small to count."""

from collections.abc import Collection, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ..._display.pictures import show_picture
from ..._display.style import INK, WIDTH, new_figure
from .arrangement import LEAST, LETTER, TITLE_LINE, Slot, arrange
from .map_drawing import GAP, HIGHLIGHT, LOOKS, draw_map, look
from .maps import Cell, Map

_MOST_CLOSE_UPS, _LEGEND_LINE = 3, 0.22
_IN_A_REPORT = (
    "each black frame is a tensor, one cell an element. Look for a pattern: an edge, a stripe or a "
    "whole tile points at the index that is off."
)
_RINGS = " A ring marks what is shown close up."


def draw_maps(
    maps: Sequence[Map],
    how_to_read: str = _IN_A_REPORT,
    heading: float = 0.05,
    always: Collection[Cell] = (),
) -> Figure:
    """heading: the inches to leave at the top. always: what the legend explains even if absent."""
    small = [slot.map for slot in arrange(maps, [])[0] if min(slot.scale) < LEAST]
    small.sort(key=lambda m: -int(m.cells.max()))
    foci = dict([(m, at) for m in small if (at := m.focus())][:_MOST_CLOSE_UPS])
    slots, height = arrange(maps, [m.close_up(foci[m]) for m in maps if m in foci])

    figure = new_figure(1, how_to_read + _RINGS * bool(foci))
    figure.set_layout_engine("none")
    for slot in slots:
        axes = figure.add_axes((0, 0, 1, 1), label=slot.map.name)
        draw_map(axes, slot.map, slot.scale)
        if slot.map in foci:
            row, col = foci[slot.map]
            axes.plot(col, row, "o", ms=15, mfc="none", mec=INK, mew=1.2, clip_on=False, zorder=5)

    keys = _keys(figure, always)
    columns = _columns(keys)
    footer = 0.15 + TITLE_LINE * len(figure.get_supxlabel().splitlines())
    total = heading + height + _LEGEND_LINE * -(-len(keys) // columns) + footer
    figure.set_figheight(total)
    for axes, slot in zip(figure.axes, slots, strict=True):
        _place(axes, slot, total - heading, total)
    figure.legend(
        handles=keys, ncols=columns, fontsize=8.5, columnspacing=1.5, borderaxespad=0,
        loc="lower left", bbox_to_anchor=(0.01, footer / total),
    )  # fmt: skip
    return figure


def _place(axes: Axes, slot: Slot, top: float, total: float) -> None:
    """Size the axes so that each cell has the slot's scale."""
    (tall, wide), (row, col) = slot.scale, slot.map.origin
    (left, right), (bottom, upper) = axes.get_xlim(), axes.get_ylim()
    x = slot.left + (left - col + 0.5) * wide
    y = top - slot.top - (bottom - row + 0.5) * tall
    width, height = (right - left) * wide, (bottom - upper) * tall
    axes.set_position((x / WIDTH, y / total, width / WIDTH, height / total))
    axes.set_title(slot.title, fontsize=9, y=1, pad=4, parse_math=False)


def _keys(figure: Figure, always: Collection[Cell]) -> list[Artist]:
    drawn = {artist.get_label() for axes in figure.axes for artist in (*axes.patches, *axes.lines)}
    keys: list[Artist] = [Patch(**look(cell)) for cell in LOOKS]
    keys += [Line2D([], [], **GAP), Patch(**HIGHLIGHT)]
    drawn |= {LOOKS[cell][0] for cell in always}
    return [key for key in keys if key.get_label() in drawn]


def _columns(keys: list[Artist]) -> int:
    """As many as the legend has room for. It fills them one after another."""
    widths = [0.5 + 0.9 * LETTER * len(str(key.get_label())) for key in keys]
    for lines in range(1, len(keys)):
        columns = -(-len(keys) // lines)
        parts = np.array_split(widths, columns)
        if sum(part.max() for part in parts) <= WIDTH:
            return columns
    return 1


def show_maps(maps: list[Map]) -> None:
    show_picture("where it goes wrong", lambda: draw_maps(maps))
