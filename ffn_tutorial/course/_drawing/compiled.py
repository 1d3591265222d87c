"""What the compiler made of a kernel."""

import functools
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..._display.markup import without_backticks
from ..._display.pictures import show_picture
from ..._display.stopping import stoppable
from ..._display.style import INK, OURS, READ, WRITTEN, WRONG, new_figure
from ..._hooks.decorators import is_decorated
from ..._hooks.offline import TARGETS
from ...testing._cost.assembly import WHOLE_TILE
from ...testing._cost.compiled import Kernel
from ...testing._cost.figures import compile_for
from ...testing._cost.inputs import to_layouts

_MOST_KERNELS = 4


def _draw_shared_memory(axes: Axes, used: int, limit: int) -> None:
    fits = used <= limit
    axes.barh(0, used / 1024, 0.5, fc=OURS if fits else WRONG, hatch="" if fits else "xxx")
    axes.axvline(limit / 1024, color=INK, ls="--", lw=1.2)
    verdict = "" if fits else ": TOO MUCH"
    axes.text(
        0.03 * limit / 1024,
        0.45,
        f"{used / 1024:,.1f} of {limit / 1024:.0f} KB{verdict}",
        fontsize=9.5,
        backgroundcolor="white",
    )
    axes.set(xlim=(0, 1.08 * max(used, limit) / 1024), ylim=(-0.7, 0.9), yticks=[])
    axes.set(title="Shared memory", xlabel="KB a program (dashed: the limit)")


def _draw_accesses(axes: Axes, kernel: Kernel) -> None:
    loads, stores = kernel.widths(of_loads=True), kernel.widths(of_loads=False)
    widths = [*sorted({2, 4, 8, 16, *loads, *stores} - {WHOLE_TILE}), WHOLE_TILE]
    kinds = [
        ("loads", loads, READ, "", -0.2),
        ("stores", stores, WRITTEN, "///", 0.2),
    ]
    for label, counts, colour, hatch, shift in kinds:
        heights = [counts.get(width, 0) for width in widths]
        places = [place + shift for place in range(len(widths))]
        bars = axes.bar(places, heights, 0.4, fc=colour, ec=INK, lw=0, hatch=hatch, label=label)
        axes.bar_label(bars, [str(height or "") for height in heights], fontsize=9)
    axes.set_xticks(range(len(widths)), [str(width or "tile") for width in widths])
    most = max([1, *loads.values(), *stores.values()])
    axes.set(
        ylim=(0, 1.7 * most),
        yticks=[],
        title="Vector width",
        xlabel="bytes a thread, or a whole tile",
    )
    axes.legend(loc="upper left", ncols=2, fontsize=9, borderaxespad=0)


def _draw_tensor_cores(axes: Axes, counts: dict[str, int]) -> None:
    lines = [f"{count} × {name}" for name, count in counts.items()]
    text = "\n".join(lines) or "none: any arithmetic runs\non the ordinary units"
    axes.text(0, 0.85, text, va="top", transform=axes.transAxes)
    axes.set_title("Tensor-core instructions")
    axes.set_axis_off()


def draw_compiled(kernels: Sequence[Kernel] | str, target: str) -> Figure:
    kernels = kernels or "The function launched no Triton kernel."
    where = f"compiled for {target} ({TARGETS[target].label})"
    if isinstance(kernels, str):
        figure = new_figure(2.2, "once a kernel compiles, this shows what the compiler made of it.")
        figure.suptitle(f"Nothing {where}", x=0.005, ha="left")
        parts = without_backticks(kernels).splitlines()
        lines = [line for part in parts for line in textwrap.wrap(part, 100)]
        figure.text(0.02, 0.8, "\n".join(lines[:8]), va="top", parse_math=False)
        return figure
    kernels = list({kernel.assembly: kernel for kernel in kernels}.values())
    shown = kernels[:_MOST_KERNELS]
    figure = new_figure(
        0.6 + 2.4 * len(shown),
        "nothing was run. A kernel past the shared-memory limit cannot launch. Counts are of "
        "instructions in the compiled text, where a loop's body appears once. Wide loads and stores "
        "are better than narrow ones."
        + f" Only the first {len(shown)} of {len(kernels)} kernels are shown."
        * (len(shown) < len(kernels)),
    )
    for part, kernel in zip(figure.subfigures(len(shown), squeeze=False).flat, shown, strict=True):
        part.suptitle(f"{kernel.name}, {kernel.warps} warps, {where}", x=0.005, ha="left")
        memory, accesses, products = part.subplots(1, 3, width_ratios=[3, 4, 2.6])
        _draw_shared_memory(memory, kernel.shared_memory, TARGETS[target].shared_memory)
        _draw_accesses(accesses, kernel)
        _draw_tensor_cores(products, kernel.tensor_core)
    return figure


@stoppable()
def compiled(launcher: Callable[..., Any], *args: Any) -> None:
    """Show what the kernels of `launcher(*args)` compile to, for a GPU chosen in a dropdown.

    It needs no GPU and runs no kernel. Only the tensors' shapes, strides and dtypes matter, so they
    may be on the "meta" device. The launcher gets CPU tensors, and must allocate on their device.
    """
    import ipywidgets

    if not callable(launcher) or is_decorated(launcher):
        given = type(launcher).__name__
        raise TypeError(f"launcher must be the Python function that launches a kernel, got {given}")
    layouts = to_layouts(args, floats=False)  # the widget must not keep the tensors alive

    options = [(f"{target.example} ({name})", name) for name, target in TARGETS.items()]
    choice = ipywidgets.Dropdown(options=options, value="sm_90", description="compile for")

    @functools.cache
    def kernels_for(target: str) -> list[Kernel] | str:
        choice.description, choice.disabled = "compiling…", True  # a callback can show no sign
        try:
            return compile_for(target, launcher, layouts)
        finally:
            choice.description, choice.disabled = "compile for", False

    show_picture(
        "the shared memory, vector widths and tensor-core instructions of the compiled code",
        lambda target: draw_compiled(kernels_for(target), target),
        target=choice,
    )
