"""Drawing one step of a trace."""

from typing import Any

from matplotlib.figure import Figure

from ...testing._checker.maps import Cell
from ...testing._checker.picture import draw_maps
from .trace_model import LaunchView

_TITLE, _LINE = 0.3, 0.19  # inches


def draw_step(view: LaunchView, program: int, step: int) -> Figure:
    figure = draw_maps(
        [view.panel(region, program, step) for region in view.launch.regions],
        "each black frame is a tensor passed to the kernel, one cell an element. The marks show "
        "where the lines above point in this step. Whatever lies beyond a frame must be masked.",
        heading=_TITLE + _LINE * view.most_captions + 0.08,
        always=(Cell.READ, Cell.WRITTEN, Cell.MASKED, Cell.OUTSIDE),
    )

    def write(x: float, down: float, text: str, **look: Any) -> None:
        y = 1 - down / figure.get_figheight()
        figure.text(x, y, text, va="baseline", parse_math=False, **look)

    title = f"{view.program_name(program)}, step {step + 1} of {len(view.steps[program])}"
    write(0.005, 0.18, f"{view.launch.kernel}: {title}", fontsize=10.5, weight="bold")
    for number, caption in enumerate(view.captions(view.steps[program][step])):
        down, weight = _TITLE + _LINE * (number + 0.7), "bold" if caption.is_fault else "normal"
        write(0.005, down, caption.source, family="monospace", fontsize=8)
        write(0.995, down, caption.counts, ha="right", fontsize=8.5, weight=weight)
    return figure
