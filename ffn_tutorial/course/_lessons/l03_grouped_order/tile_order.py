"""Which program gets which tile, and what that asks of the cache."""

import functools

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ...._display.pictures import show_picture
from ...._display.style import BLUE, GREY, INK, ORANGE, PALE, READ, WRITTEN, new_figure
from .tile_cache import Wave, hit_rate, run_waves, tiles_in_order

_MOST_TILES = 16  # each way: beyond it, the programs' numbers cannot be read
_LOOKS = {
    "this wave's tiles": {"fc": WRITTEN, "ec": INK},
    "strip fetched": {"fc": ORANGE, "ec": INK, "hatch": "////"},
    "strip still cached": {"fc": READ, "ec": INK, "hatch": "..."},
}
_IDLE = {"fc": "white", "ec": PALE}


def _draw_tiles(axes: Axes, waves: list[Wave], number: int, tiles_m: int, tiles_n: int) -> None:
    wave = waves[number]
    for program, (row, column) in enumerate(tile for w in waves for tile in w.tiles):
        running = (row, column) in wave.tiles
        look = _LOOKS["this wave's tiles"] if running else _IDLE
        axes.add_patch(Rectangle((column, row), 1, 1, lw=0.6, zorder=1 + running, **look))  # type: ignore[arg-type]
        axes.text(
            column + 0.5, row + 0.54, str(program), ha="center", va="center",
            fontsize=min(10, 84 / max(tiles_m, tiles_n)), color="white" if running else INK,
            weight="bold" if running else "normal",
        )  # fmt: skip
    boxes = {("A", row): ((-1.9, float(row)), 1.5, 1.0) for row in range(tiles_m)}
    boxes |= {("B", column): ((column, -1.9), 1.0, 1.5) for column in range(tiles_n)}
    for strip, box in boxes.items():
        look = _LOOKS["strip still cached"] if strip in wave.kept else _IDLE
        look = _LOOKS["strip fetched"] if strip in wave.fetched else look
        axes.add_patch(Rectangle(*box, lw=0.6, zorder=1 + (look is not _IDLE), **look))  # type: ignore[arg-type]
    axes.text(-2.1, tiles_m / 2, "strips of A", rotation=90, ha="right", va="center")
    axes.text(tiles_n / 2, -2.1, "strips of B", ha="center", va="bottom")
    axes.set(xlim=(-3, tiles_n + 0.1), ylim=(tiles_m + 0.1, -3), aspect="equal")
    axes.set_title(f"Wave {number}: {2 * len(wave.tiles)} strip reads, {len(wave.fetched)} fetched")
    axes.set_axis_off()


def _draw_rates(axes: Axes, rates: dict[int, float], group_m: int) -> None:
    axes.plot(list(rates), list(rates.values()), "o-", color=BLUE, ms=4)
    axes.plot(group_m, rates[group_m], "o", ms=12, mfc="none", mec=INK)
    axes.axhline(rates[1], color=GREY, ls="--", lw=1)
    axes.text(len(rates), rates[1] - 0.03, "row by row", ha="right", va="top", color=GREY)
    axes.set(ylim=(0, 1.03), xlabel="GROUP_M", title=f"Hit rate of all waves: {rates[group_m]:.0%}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y")


def draw_tile_order(
    tiles_m: int, tiles_n: int, at_once: int, group_m: int, wave: int, capacity: int
) -> Figure:
    runs = {
        group: run_waves(tiles_in_order(tiles_m, tiles_n, group), at_once, capacity)
        for group in range(1, tiles_m + 1)
    }
    figure = new_figure(
        5.2,
        "each square is a tile of the output, with the number of its program. It reads the strip of "
        f"A to its left and the strip of B above it. The model: programs run {at_once} at a time; "
        "such a wave fetches each strip that it needs once; between waves the cache keeps "
        + (f"the last {capacity} strips used" if capacity else "nothing")
        + ". A hit is a read that needs no fetch. This is a model, not a measurement.",
    )
    left, right = figure.subplots(1, 2, width_ratios=[3, 2])
    _draw_tiles(left, runs[group_m], wave, tiles_m, tiles_n)
    _draw_rates(right, {group: hit_rate(waves) for group, waves in runs.items()}, group_m)
    keys = [Patch(label=label, lw=0.6, **look) for label, look in _LOOKS.items()]  # type: ignore[arg-type]
    figure.legend(handles=keys, loc="outside upper left", ncols=3)
    return figure


def tile_order(tiles_m: int = 12, tiles_n: int = 12, *, at_once: int = 12) -> None:
    """Show grouped order on `tiles_m` × `tiles_n` tiles, with `at_once` programs in each wave."""
    import ipywidgets

    sizes = {"tiles_m": tiles_m, "tiles_n": tiles_n, "at_once": at_once}
    for name, size in sizes.items():
        most = _MOST_TILES**2 if name == "at_once" else _MOST_TILES
        if not isinstance(size, int):
            raise TypeError(f"{name} must be an int, got {type(size).__name__}")
        if not 1 <= size <= most:
            raise ValueError(f"{name} must be from 1 to {most}, got {size}")

    slider = functools.partial(
        ipywidgets.IntSlider, continuous_update=False, style={"description_width": "initial"}
    )
    show_picture(
        f"grouped order on {tiles_m} × {tiles_n} tiles, and the hit rate of a model cache",
        functools.partial(draw_tile_order, tiles_m, tiles_n, at_once),
        group_m=slider(value=min(4, tiles_m), min=1, max=tiles_m, description="GROUP_M"),
        wave=slider(value=0, min=0, max=(tiles_m * tiles_n - 1) // at_once, description="wave"),
        capacity=slider(value=0, min=0, max=tiles_m + tiles_n, description="strips kept"),
    )
