"""The FFN's launches and the bytes that they move, with each fusion switched on and off."""

from collections.abc import Collection
from typing import Any

import ipywidgets
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from ...._display.pictures import show_picture
from ...._display.style import GREY, INK, ORANGE, READ, WRITTEN, new_figure
from .fusion_model import FUSIONS, PLAIN_LAUNCHES, Launch, Sizes, launches_with

_TOKEN_COUNTS = (1, 16, 128, 1024, 4096, 16384)
_LOOKS: dict[str, dict[str, Any]] = {
    "weights read": {"fc": ORANGE, "hatch": "...", "ec": INK, "lw": 0},
    "activations read": {"fc": READ, "ec": INK, "lw": 0},
    "written": {"fc": WRITTEN, "hatch": "///", "ec": INK, "lw": 0},
}


def ffn_fusion(tokens: int = 4096, hidden: int = 2048, intermediate: int = 8192) -> None:
    """Show what the gated FFN moves to and from memory, with a switch for each of four fusions.

    The block's input is (tokens, hidden), and its gate and up weights are (hidden, intermediate).
    """
    for name, size in {"tokens": tokens, "hidden": hidden, "intermediate": intermediate}.items():
        if not isinstance(size, int) or isinstance(size, bool):
            raise TypeError(f"{name} must be an int, got {type(size).__name__}")
        if size < 1:
            raise ValueError(f"{name} must be at least 1, got {size}")

    def draw(count: int, **switches: bool) -> Figure:
        chosen = [name for name, is_on in switches.items() if is_on]
        return draw_fusion(Sizes(count, hidden, intermediate), chosen)

    switches = {
        name: ipywidgets.Checkbox(True, description=name, indent=False, layout={"width": "auto"})
        for name in FUSIONS
    }
    count = ipywidgets.SelectionSlider(
        options=sorted({*_TOKEN_COUNTS, tokens}),
        value=tokens,
        description="tokens",
        continuous_update=False,
    )
    description = "the FFN's launches and the bytes that each moves, without and with fusion"
    show_picture(description, draw, **switches, count=count)


def _in_units(n_bytes: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if n_bytes >= size:
            return f"{n_bytes / size:,.{1 if n_bytes < 100 * size else 0}f} {unit}"
    return f"{n_bytes} bytes"


def _draw_launches(axes: Axes, launches: list[Launch], sizes: Sizes, longest: int) -> None:
    top = 0
    for launch in launches:
        height = len(launch.steps)
        axes.add_patch(Rectangle((-0.03, top + 0.05), 1.36, height - 0.1, fill=False, ec=GREY))
        middle, left = top + height / 2, 0.0
        parts = (launch.weights, launch.reads, launch.writes)
        for tensors, look in zip(parts, _LOOKS.values(), strict=True):
            width = sizes.bytes_of(tensors) / longest
            axes.add_patch(Rectangle((left, middle), width, 0.32, **look))
            left += width
        total = _in_units(sizes.bytes_moved([launch]))
        axes.text(left + 0.02, middle + 0.17, total, va="center", fontsize=9)
        flow = f"{', '.join(launch.reads + launch.weights)} → {', '.join(launch.writes)}"
        axes.text(0, middle - 0.19, flow, va="center", fontsize=9)
        top += height
    axes.set(xlim=(-0.04, 1.34), ylim=(top, 0), xticks=[])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw_fusion(sizes: Sizes, fusions: Collection[str]) -> Figure:
    figure = new_figure(
        5.3,
        "each box is one launch, and spans the steps that it does. Its text says what it reads → what "
        "it writes, and its bar is the bytes of those tensors, each counted once at two bytes a value. "
        "A tensor that is missing on the right stays in registers.",
    )
    plain, fused = launches_with(()), launches_with(fusions)
    before, after = sizes.bytes_moved(plain), sizes.bytes_moved(fused)
    longest = max(sizes.bytes_moved([launch]) for launch in plain + fused)
    titles = (
        f"No fusion\n{len(plain)} launches, {_in_units(before)}",
        f"With {len(fusions)} of the {len(FUSIONS)} fusions\n"
        f"{len(fused)} launches, {_in_units(after)} ({1 - after / before:.0%} less)",
    )
    panels = figure.subplots(1, 2, sharey=True)
    for axes, launches, title in zip(panels, (plain, fused), titles, strict=True):
        _draw_launches(axes, launches, sizes, longest)
        axes.set_title(title)
    steps = [launch.steps[0] for launch in PLAIN_LAUNCHES]
    panels[0].set_yticks([place + 0.5 for place in range(len(steps))], steps)
    figure.suptitle(
        f"T = {sizes.tokens},  H = {sizes.hidden},  I = {sizes.intermediate}",
        x=0.005, ha="left", fontsize=10.5,
    )  # fmt: skip
    keys = [Patch(label=label, **look) for label, look in _LOOKS.items()]
    figure.legend(handles=keys, loc="upper right", ncols=len(keys), borderaxespad=0)
    return figure
