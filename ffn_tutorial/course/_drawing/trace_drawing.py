"""Drawing one step of a trace."""

import itertools
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch, Rectangle
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from ..._display.style import GREY, INK, MASKED, PURPLE, READ, WIDTH, WRITTEN, WRONG, new_figure
from .trace_model import Cell, LaunchView, Panel, Step, drawn_shape, summarise

# Label, colour and hatch, in the legend's order.
_LOOKS = {
    Cell.READ: ("read", READ, ""),
    Cell.WRITTEN: ("written", WRITTEN, "///"),
    Cell.MASKED: ("masked", MASKED, "..."),
    Cell.OUTSIDE: ("out of bounds", WRONG, "xxx"),
    Cell.CONFLICT: ("written by another program too", PURPLE, "++"),
    Cell.OTHER_STEP: ("this program, in another step", "#FBF3C4", ""),
    Cell.WRITTEN_EARLIER: ("written by a lower-numbered program", "#CDEBE2", "/"),
}
_MOST_LINES, _LINE_HEIGHT = 7, 0.19


def _look(cell: Cell) -> dict[str, Any]:
    _, colour, hatch = _LOOKS[cell]
    return {"fc": colour, "hatch": hatch, "ec": GREY if cell <= Cell.MASKED else INK, "lw": 0}


def _outline(chosen: np.ndarray, origin: tuple[int, int]) -> Path:
    """One path round every run of chosen cells."""
    changes = np.diff(chosen.astype(int), axis=1, prepend=0, append=0)
    (rows, starts), ends = np.nonzero(changes == 1), np.nonzero(changes == -1)[1]
    xs = np.stack([starts, ends, ends, starts], axis=1) + origin[1] - 0.5
    ys = np.stack([rows, rows, rows + 1, rows + 1], axis=1) + origin[0] - 0.5
    return Path.make_compound_path_from_polys(np.stack([xs, ys], axis=2))


def _draw_panel(axes: Axes, panel: Panel, is_wide: bool) -> None:
    region, (height, width) = panel.region, panel.cells.shape
    rows, cols = drawn_shape(region.shape)
    top, left = panel.origin[0] - 0.5, panel.origin[1] - 0.5
    for cell in _LOOKS:
        if (panel.cells == cell).any():
            axes.add_artist(PathPatch(_outline(panel.cells == cell, panel.origin), **_look(cell)))
    if width <= (130 if is_wide else 48) and height <= 48:
        axes.hlines(top + np.arange(height), left, left + width, color="white", lw=0.6)
        axes.vlines(left + np.arange(width), top, top + height, color="white", lw=0.6)
        axes.hlines(np.arange(rows) - 0.5, -0.5, cols - 0.5, color=GREY, lw=0.3)
        axes.vlines(np.arange(cols) - 0.5, -0.5, rows - 0.5, color=GREY, lw=0.3)
    frame = Rectangle((-0.5, -0.5), cols, rows, fill=False, ec=INK, lw=1.6, clip_on=False, zorder=3)
    axes.add_artist(frame)
    if panel.gaps:
        ys, xs = zip(*panel.gaps, strict=True)
        axes.plot(xs, ys, "X", color=WRONG, mec="white", mew=0.5, ms=8)
    axes.set(xlim=(left, left + width), ylim=(top + height, top))
    if not is_wide:
        axes.set_aspect("equal", anchor="NW")
    between = " " if is_wide else "\n"
    axes.set_title(f"{region.name}{between}{region.shape}, strides {region.strides}", fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 4, 8, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 4, 8, 10]))
    if height == 1:
        axes.set_yticks([])
    axes.tick_params(labelsize=8, length=2, color=GREY)
    axes.spines[:].set_visible(False)


def _is_wide(panel: Panel) -> bool:
    return panel.cells.shape[0] == 1 or panel.cells.shape[1] > 4 * panel.cells.shape[0]


def _arrange(panels: list[Panel]) -> list[tuple[list[Panel], float]]:
    """Rows of panels, each with its height in inches. A wide panel has a row to itself."""
    rows = [([p], min(0.2 + 0.1 * p.cells.shape[0], 1.2)) for p in panels if _is_wide(p)]
    tall = [panel for panel in panels if not _is_wide(panel)]
    across = 2 if len(tall) == 4 else 3
    for start in reversed(range(0, len(tall), across)):
        row = tall[start : start + across]
        ratio = max(p.cells.shape[0] / p.cells.shape[1] for p in row)
        rows.insert(0, (row, min(ratio * (WIDTH / len(row) - 0.45), 2.3 if len(tall) < 4 else 1.7)))
    return sorted(rows, key=lambda row: panels.index(row[0][0]))


def _write_lines(axes: Axes, step: Step, room: int) -> None:
    shown = step if len(step) <= room else step[: room - 1]
    for number, access in enumerate(shown):
        source = f"{access.line.number:>3}  {access.line.text}" if access.line else ""
        place: dict[str, Any] = {"y": number + 0.5, "va": "center", "in_layout": False}
        counts = summarise(access)
        weight = "bold" if access.outside.any() else "normal"
        source = textwrap.shorten(source, int(112 - 1.1 * len(counts)), placeholder=" ...")
        axes.text(0, s=source, family="monospace", fontsize=8, parse_math=False, **place)
        axes.text(1, s=counts, ha="right", fontsize=8.5, weight=weight, **place)
    if len(shown) < len(step) or not step:
        rest = f"and {len(step) - len(shown)} more" if step else "This program touches no memory."
        axes.text(0, len(shown) + 0.5, rest, va="center", fontsize=8.5)
    axes.set(ylim=(room, 0))
    axes.set_axis_off()


def draw_step(view: LaunchView, program: int, step: int) -> Figure:
    panels = [view.panel(region, program, step) for region in view.launch.regions]
    rows = _arrange(panels)
    room = min(max(1, *map(len, itertools.chain(*view.steps))), _MOST_LINES)
    heights = [room * _LINE_HEIGHT, *(height for _, height in rows), 0.4]
    figure = new_figure(
        sum(heights) + 0.6 * len(rows) + 0.9,
        "each black frame is a tensor passed to the kernel, one cell an element. The marks show "
        "where the lines above point in this step. Whatever lies beyond a frame must be masked.",
    )
    figure.suptitle(
        f"{view.launch.kernel}: {view.program_name(program)}, "
        f"step {step + 1} of {len(view.steps[program])}",
        x=0.005, ha="left", fontsize=10.5, weight="bold",
    )  # fmt: skip
    grid = figure.add_gridspec(len(heights), 6, height_ratios=heights)
    _write_lines(figure.add_subplot(grid[0, :]), view.steps[program][step], room)
    for number, (row, _) in enumerate(rows, start=1):
        span = 6 // len(row)
        for i, panel in enumerate(row):
            axes = figure.add_subplot(grid[number, i * span : (i + 1) * span])
            _draw_panel(axes, panel, _is_wide(panel))
    shown = {cell for panel in panels for cell in np.unique(panel.cells).tolist()}
    shown |= {Cell.READ, Cell.WRITTEN, Cell.MASKED, Cell.OUTSIDE}
    keys = [Patch(label=_LOOKS[cell][0], **_look(cell)) for cell in _LOOKS if cell in shown]
    legend = figure.add_subplot(grid[-1, :])
    across = 5 if len(keys) <= 5 else 4
    legend.legend(handles=keys, loc="center left", ncols=across, fontsize=8.5).set_in_layout(False)
    legend.set_axis_off()
    return figure
