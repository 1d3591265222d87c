"""Measured kernels under a measured roof."""

import functools
import itertools
import textwrap

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from ...._display.pictures import show_picture
from ...._display.style import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, SKY, new_figure
from ..._measurement import Measurement
from .roof import Point, Roof, layer_intensity, points_of, roof_of

_WIDTH, _ITEMSIZE = 4096, 2  # the layer that the slider moves along the roof


def draw_roofline(roof: Roof, points: list[Point], caption: str, tokens: int) -> Figure:
    figure = new_figure(
        4.6 + 0.2 * ((len(points) + 1) // 2),
        "the roof is the rate that a kernel can hope for at each intensity. Under the slope, move "
        "fewer bytes; under the flat part, keep the arithmetic units fed. Both axes are "
        "logarithmic. The roof is measured too, so a good kernel can sit a little above it.",
    )
    axes = figure.subplots()
    intensities = [roof.ridge, *(point.intensity for point in points)]
    left, right = min(0.5, min(intensities) / 2), max(4096, 2 * max(intensities))
    corners = [left, roof.ridge, right]
    axes.loglog(corners, [roof.height(x) / 1e12 for x in corners], color=INK, lw=2)
    ceilings = (
        f"slope (memory): {roof.bytes_per_s / 1e9:,.0f} GB/s\n"
        f"flat (arithmetic): {roof.flops_per_s / 1e12:,.0f} TFLOP/s\n"
        f"ridge: {roof.ridge:,.0f} flops a byte"
    )
    axes.text(0.015, 0.97, ceilings, transform=axes.transAxes, va="top", fontsize=9)

    intensity = layer_intensity(tokens, _WIDTH, _ITEMSIZE)
    limit = "memory" if intensity < roof.ridge else "arithmetic"
    label = f"({tokens}, {_WIDTH}) @ ({_WIDTH}, {_WIDTH}): limited by {limit}"
    axes.axvline(intensity, color=GREY, ls="--", lw=1.2, label=label)
    looks = itertools.cycle(zip("osD^vP", (BLUE, ORANGE, GREEN, PURPLE, SKY, RED), strict=True))
    for point, (marker, colour) in zip(points, looks, strict=False):
        share = point.flops_per_s / roof.height(point.intensity)
        axes.plot(
            point.intensity, point.flops_per_s / 1e12, marker, ms=9, mfc="none", mec=colour, mew=1.8,
            label=f"{textwrap.shorten(point.name, 36, placeholder='…')}: {share:.0%} of the roof",
        )  # fmt: skip
    axes.set(xlim=(left, right), xlabel="intensity (flops a byte)", ylabel="TFLOP/s", title=caption)
    axes.margins(y=0.12)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.grid()
    axes.legend(loc="upper center", bbox_to_anchor=(0.47, -0.16), ncols=2, fontsize=9)
    return figure


def roofline(ceilings: Measurement, *kernels: Measurement) -> None:
    """Show a roofline, with every contender of `kernels` on it.

    ceilings: a measurement of a large copy, with `bytes_moved`, and a large product, with `flops`.
    kernels: measurements with both `bytes_moved` and `flops`.
    """
    import ipywidgets

    for measurement in (ceilings, *kernels):
        if not isinstance(measurement, Measurement):
            given = type(measurement).__name__
            raise TypeError(f"roofline takes what ft.course.measure returns, got {given}")
    if ceilings._row is None:
        print("No roofline: its ceilings have been neither measured nor recorded.")
        return
    points = []
    for measurement in kernels:
        if (row := measurement._row) is None:
            continue
        if (measurement.device, measurement.recorded) == (ceilings.device, ceilings.recorded):
            points += points_of(row)
        else:
            print(f"Left out: {row.title}. It was not timed on the same GPU as the ceilings.")
    source = "A RECORDED run on an" if ceilings.recorded else "Measured on your"
    caption = f"{source} {ceilings.device} ({ceilings._row.dtype})"
    show_picture(
        f"a roofline. {caption}",
        functools.partial(draw_roofline, roof_of(ceilings._row), points, caption),
        tokens=ipywidgets.SelectionSlider(
            options=[2**power for power in range(15)], value=16, description="tokens",
            continuous_update=False,
        ),
    )  # fmt: skip
