"""Pictures of benchmark results."""

import textwrap

from matplotlib.figure import Figure

from .._style import INK, OURS, PEER, new_figure
from ._results import Row, Timing


def _label(timing: Timing) -> str:
    label = f"{timing.median_us:,.{1 if timing.median_us < 100 else 0}f} µs"
    if timing.bytes_moved:
        label += f",  {timing.bytes_moved / timing.median_us / 1e3:,.0f} GB/s"
    if timing.flops:
        rate = timing.flops / timing.median_us / 1e6
        label += f",  {rate:,.{1 if rate < 20 else 0}f} TFLOP/s"
    return label


def draw_row(row: Row, caption: str) -> Figure:
    has_limit = row.fastest("limit") is not None
    figure = new_figure(
        1.75 + 0.34 * len(row.timings),
        "shorter is faster. A bar is the median of shuffled rounds with the L2 cache flushed, and "
        "its whisker spans the rounds."
        + " A hatched bar does different work, and is there as a yardstick."
        * has_limit,
    )
    axes = figure.subplots()
    longest = max(timing.high_us for timing in row.timings.values())
    for place, timing in enumerate(row.timings.values()):
        colour = PEER if timing.role == "peer" and row.fastest("ours") else OURS
        look = (
            {"fc": "white", "ec": PEER, "hatch": "///"}
            if timing.role == "limit"
            else {"fc": colour}
        )
        axes.barh(place, timing.median_us, 0.68, **look)  # type: ignore[arg-type]
        axes.hlines(place, timing.low_us, timing.high_us, color=INK, lw=1.2)
        axes.text(timing.high_us + 0.015 * longest, place, _label(timing), va="center", fontsize=9)
    axes.set_yticks(range(len(row.timings)), [textwrap.fill(name, 38) for name in row.timings])
    widest = max(len(_label(timing)) for timing in row.timings.values())
    axes.set(xlim=(0, longest * (1.05 + 0.02 * widest)), xlabel="time of one call (µs)")
    axes.tick_params(axis="y", length=0, labelsize=9)
    axes.invert_yaxis()
    figure.suptitle(f"{row.title} ({row.dtype})\n{caption}", x=0.005, ha="left", fontsize=10.5)
    return figure
