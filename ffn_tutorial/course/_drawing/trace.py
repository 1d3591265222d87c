"""A trace of the learner's own kernel."""

from collections.abc import Iterable
from typing import Any

from matplotlib.figure import Figure

from ..._display.markup import without_backticks
from ..._display.pictures import show_picture
from ...testing._checker.errors import NOT_WRITTEN
from ...testing._checker.places import drawn_shape
from ...testing._checker.record import record
from ...testing._checker.report import Finding
from ...testing._checker.shipping import require_function
from ...testing._checker.trace import tensors_in
from ...testing._checker.worker import INTERPRETER, SECONDS_TO_INTERPRET, WorkerLost
from .trace_drawing import draw_step
from .trace_model import LaunchView

_MOST_ROWS, _MOST_COLUMNS, _MOST_ELEMENTS = 256, 8192, 2**15


def trace(launcher: Any, *args: Any) -> None:
    """Step through what `launcher(*args)` reads and writes: by launch, program and loop turn.

    The launcher runs on copies of the arguments, in Triton's interpreter and in another process,
    so a kernel that goes out of bounds does no harm. The tensors may be on any device.
    """
    require_function("launcher", launcher)
    name = getattr(launcher, "__name__", "the launcher")
    found = _too_large(tuple(x.shape) for x in tensors_in(args)) or _record(launcher, args)
    if isinstance(found, Finding):
        print(_explain(name, found))
        return
    views = [LaunchView(launch) for launch in found]
    strays = [any(access.outside.any() for access in launch.accesses) for launch in found]

    def draw(launch: int, program: int, step: int) -> Figure:
        view = views[launch]  # a slider can be past its new end while that end is being moved
        program = min(program, len(view.programs) - 1)
        return draw_step(view, program, min(step, len(view.steps[program])) - 1)

    description = f"what {name} reads and writes, program by program"
    description += ". It goes out of bounds" * any(strays)
    show_picture(description, draw, **_controls(views, strays.index(max(strays))))


def _too_large(shapes: Iterable[tuple[int, ...]]) -> Finding | None:
    for shape in shapes:
        rows, cols = drawn_shape(shape)
        if rows > _MOST_ROWS or cols > _MOST_COLUMNS or rows * cols > _MOST_ELEMENTS:
            return Finding(
                "too-large",
                f"A tensor of shape {shape} is too large to draw.",
                f"Use at most {_MOST_ROWS} rows, {_MOST_COLUMNS} columns and {_MOST_ELEMENTS} "
                "elements. Two or three blocks each way show the most.",
            )
    return None


def _record(launcher: Any, args: tuple[Any, ...]) -> Any:
    try:
        found = INTERPRETER.call(record, launcher, args, seconds=SECONDS_TO_INTERPRET)
    except WorkerLost as lost:
        return Finding(lost.cause, str(lost))
    if isinstance(found, Finding):
        return found
    return _too_large(region.shape for launch in found for region in launch.regions) or found


def _explain(name: str, finding: Finding) -> str:
    if finding.cause == NOT_WRITTEN:
        return f"Nothing to trace yet: {name} still has a blank. Fill it in, then run this again."
    details = {"Your line": finding.line, "Evidence": finding.evidence, "Hint": finding.hint}
    lines = [f"  {label}: {text}" for label, text in details.items() if text]
    return without_backticks("\n".join([f"Cannot trace {name}. {finding.sentence}", *lines]))


def _controls(views: list[LaunchView], first: int) -> dict[str, Any]:
    import ipywidgets

    names = [(f"{i + 1}. {view.launch.kernel}", i) for i, view in enumerate(views)]
    launch = ipywidgets.Dropdown(options=names, value=first, description="launch")
    program = ipywidgets.IntSlider(description="program", continuous_update=False)
    step = ipywidgets.IntSlider(1, min=1, description="step", continuous_update=False)

    def fit_sliders(change: Any = None) -> None:
        view = views[launch.value]
        program.max = len(view.programs) - 1
        step.max = len(view.steps[program.value])

    for control in (launch, program):
        control.observe(fit_sliders, names="value")
    fit_sliders()
    program.value, first_step = views[first].most_telling()
    step.value = first_step + 1
    if len(views) == 1:
        launch.layout.display = "none"
    if all(len(steps) == 1 for view in views for steps in view.steps):
        step.layout.display = "none"
    return {"launch": launch, "program": program, "step": step}
