"""Where an output or a block went wrong."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from ..._display.pictures import show_picture
from ..._display.style import INK, MASKED, READ, WRONG, new_figure
from .maps import Map

_COLOURS, _HATCHES = (READ, MASKED, WRONG), ("", "...", "xxx")
_MOST_CELLS = (48, 160)


def _shrink(codes: np.ndarray) -> np.ndarray:
    """Merge cells until each is large enough to see, keeping the worst code of each group."""
    for axis, most in enumerate(_MOST_CELLS):
        step = -(-codes.shape[axis] // most)
        codes = np.maximum.reduceat(codes, np.arange(0, codes.shape[axis], step), axis=axis)
    return codes


def _draw_map(axes: Axes, picture: Map) -> None:
    full = np.atleast_2d(picture.codes)
    full = full.reshape(-1, full.shape[-1])
    (rows, cols), codes = full.shape, _shrink(full)
    extent = (-0.5, cols - 0.5, rows - 0.5, -0.5)
    axes.imshow(
        codes, cmap=ListedColormap(_COLOURS), vmin=0, vmax=2, extent=extent, aspect="auto",
        interpolation="nearest",
    )  # fmt: skip
    height, width = rows / codes.shape[0], cols / codes.shape[1]
    for row, line in enumerate(codes):  # hatch each run of equal codes
        starts = np.flatnonzero(np.diff(line, prepend=-1))
        for start, end in zip(starts, [*starts[1:], len(line)], strict=True):
            if line[start]:
                corner, size = (start * width - 0.5, row * height - 0.5), (end - start) * width
                hatch = _HATCHES[line[start]]
                axes.add_patch(
                    Rectangle(corner, size, height, fill=False, hatch=hatch, lw=0, ec=INK)
                )
    if rows <= 32 and cols <= 64:
        axes.hlines(np.arange(rows - 1) + 0.5, *extent[:2], color="white", lw=1)
        axes.vlines(np.arange(cols - 1) + 0.5, *extent[2:], color="white", lw=1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    axes.set(xlim=extent[:2], ylim=extent[2:], title=picture.title)
    if rows == 1:
        axes.set_yticks([])
    keys = [
        Patch(fc=_COLOURS[code], hatch=_HATCHES[code], ec=INK, lw=0, label=picture.legend[code])
        for code in np.unique(full)
    ]
    axes.legend(handles=keys, loc="center left", bbox_to_anchor=(1, 0.5))


def draw_maps(maps: list[Map]) -> Figure:
    heights = [1.0 if m.codes.size == np.atleast_1d(m.codes).shape[-1] else 2.0 for m in maps]
    figure = new_figure(
        sum(heights) + 0.3 * len(maps) + 0.4,
        "each cell is one element, at its row and column. Look for a pattern: an edge, a stripe or "
        "a whole tile points at the index that is off.",
    )
    grid = figure.subplots(len(maps), squeeze=False, height_ratios=[h - 0.5 for h in heights])
    for axes, picture in zip(grid[:, 0], maps, strict=True):
        _draw_map(axes, picture)
    return figure


def show_maps(maps: list[Map]) -> None:
    show_picture("where it goes wrong", lambda: draw_maps(maps))
