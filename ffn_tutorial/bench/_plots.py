"""Pictures of benchmark results."""

import textwrap
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from .._display.style import INK, ORANGE, OURS, PEER, new_figure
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


def draw_ratios(rows: Sequence[Row]) -> Figure:
    """Each row's speed against its fastest peer."""
    figure = new_figure(
        1.5 + 0.3 * len(rows),
        "a bar is the fastest peer's time over ours, so past the line we win, and a hatched bar is "
        "a loss. The peers are eager PyTorch, torch.compile, cuBLASLt, Liger, FlashInfer and PyTorch's "
        "attention back ends.",
    )
    axes = figure.subplots()
    ratios = [row.ratio() or 0.0 for row in rows]
    for place, (row, ratio) in enumerate(zip(rows, ratios, strict=True)):
        loses = round(ratio, 2) < 1
        axes.barh(place, ratio, 0.7, fc=ORANGE if loses else OURS, hatch="///" * loses, ec="white")
        name = (row.fastest("peer") or ("",))[0].replace("torch.compile max", "max")
        axes.text(max(ratio, 1) + 0.02, place, f"{ratio:.2f}× {name}", va="center", fontsize=9)
    axes.axvline(1, color=INK, lw=1)
    axes.set_yticks(range(len(rows)), [row.title for row in rows], fontsize=9)
    axes.tick_params(axis="y", length=0)
    axes.set(xlim=(0, max(*ratios, 1) * 1.5), ylim=(len(rows) - 0.4, -0.6))
    title = f"Speed against the fastest peer: {rows[0].hardware.gpu}, {rows[0].dtype}"
    figure.suptitle(title, x=0.005, ha="left", fontsize=10.5)
    return figure


def draw_sweep(series: Mapping[tuple[str, str], list[tuple[int, float]]], gpu: str) -> Figure:
    figure = new_figure(
        4.2,
        "above the line we beat the fastest peer. Joined, filled markers are bf16, and hollow "
        "ones fp16.",
    )
    ffn, softmax = figure.subplots(1, 2, width_ratios=[3, 2])
    names = list(dict.fromkeys(name for name, _ in series))
    for (name, dtype), points in series.items():
        axes, number = softmax if name == "softmax" else ffn, names.index(name)
        look = {"label": name} if dtype == "bf16" else {"ls": "", "mfc": "none", "ms": 8}
        marker, colour = "osD^vP"[number % 6], OURS if name == "softmax" else f"C{number}"
        axes.plot(
            *zip(*points, strict=True), **{"ms": 4, "lw": 1} | look, marker=marker, color=colour
        )
    for axes, title, label in (
        (ffn, f"FFN, {gpu}", "tokens"),
        (softmax, "Masked softmax", "width"),
    ):
        axes.axhline(1, color=INK, lw=1)
        axes.set(xscale="log", xlabel=label, title=title)
    ffn.set_ylabel("fastest peer's time over ours")
    if ffn.get_legend_handles_labels()[0]:
        ffn.legend(fontsize=8)
    return figure
