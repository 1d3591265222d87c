"""The card under a verdict: the answer's cost and, with a GPU, its time."""

from collections.abc import Callable
from typing import Any

import torch

from .._hooks.offline import TARGETS
from .._machine.environment import switch_is_on
from ..bench._timing import time_contenders
from ..testing._checker.arguments import map_leaves
from ..testing._checker.report import Card
from ..testing._checker.worker import GPU
from ..testing._cost import budget
from ..testing._cost.card import make_card
from ..testing._cost.figures import ask
from ..testing._cost.units import describe_tensors
from ..testing._cost.verdict import Answer

LEVELS = {"gold": 0.85, "silver": 0.7, "bronze": 0.5}  # shares of the roof
_PRODUCT = 4096  # the size of the one whose rate is the flat part of the roof


def on_the_gpu(x: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return x
    if not x.is_meta:
        return x.cuda()
    fresh = torch.empty_like(x, device="cuda")
    return fresh.normal_() if x.is_floating_point() else fresh.random_(100)


def _time(
    device: torch.device, call: Callable[..., Any], args: Any, least_bytes: float, flops: float,
    graph: bool,
) -> tuple[float, float]:  # fmt: skip
    """The call's time and the roof's, in µs. This happens in the GPU's worker."""
    args = map_leaves(on_the_gpu, args)
    source, target = (torch.randn(int(least_bytes) // 8 + 1, device=device) for _ in range(2))
    contenders = {"answer": lambda: call(*args), "copy": lambda: torch.neg(source, out=target)}
    if flops:
        a = torch.randn(_PRODUCT, _PRODUCT, device=device, dtype=torch.float16)
        contenders["product"] = lambda: a @ a
    times = {name: t.median_us for name, t in time_contenders(contenders, graph, 3, 2000).items()}
    arithmetic = times.get("product", 0) * flops / (2 * _PRODUCT**3)
    return times["answer"], max(times["copy"], arithmetic)


def _timed(answer: Answer, least_bytes: float) -> list[tuple[str, str]]:
    assert answer.exercise.realistic is not None
    job = (_time, answer.call, answer.arguments(), least_bytes, answer.exercise.realistic.flops)
    for graph in (True, False):  # a launcher that waits for the GPU cannot be captured
        if not isinstance(times := ask(GPU, *job, graph, seconds=120), str):
            break
        GPU.stop()  # its CUDA context may be beyond use
    else:
        return [("Not timed", times)]
    time, roof = times
    text = f"{time:,.1f} µs on your {torch.cuda.get_device_name()}"
    text += f", {roof / time:.{int(roof < time / 50)}%} of the roof" * bool(least_bytes)
    rows = [("Time", text + (" (with Python's)." if not graph else "."))]
    if answer.exercise.budget and answer.report.passed:
        rows.append(("Level", level_of(roof / time)))
    return rows


def level_of(share: float) -> str:
    reached = next((name for name, least in LEVELS.items() if share >= least), "none yet")
    above = [f" Next is {name}, at {x:.0%} of the roof." for name, x in LEVELS.items() if share < x]
    return f"{reached}.{''.join(above[-1:])}"


def _nearest_target() -> str:
    if torch.version.hip:
        return "gfx942"
    major, minor = torch.cuda.get_device_capability()
    older = [
        n for n, t in TARGETS.items() if t.backend == "cuda" and t.gpu.arch <= 10 * major + minor
    ]
    return "sm_89" if major == 12 else older[-1] if older else "sm_75"  # sm_120 is a desktop's


def card_of(answer: Answer) -> Card:
    """A budget's is for the GPU that budgets are counted for, and any other for the learner's own."""
    exercise = answer.exercise
    has_gpu = torch.cuda.is_available() and not switch_is_on("TRITON_INTERPRET")
    figures = answer.figures(_nearest_target() if has_gpu and not exercise.budget else budget.GPU)
    count = figures.whole_count
    timed = _timed(answer, count.least_bytes if count else 0) if has_gpu else []
    inputs = describe_tensors(exercise.parameters, answer.arguments())
    return make_card(figures, inputs, exercise.realistic, exercise.budget, timed)
