"""Gathering a call's figures from the two workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..._hooks.offline import TARGETS, Target
from .._checker.errors import API_MOVED, NOT_WRITTEN, explain_error
from .._checker.worker import COMPILER, INTERPRETER, CannotSend, Worker, WorkerLost
from .assembly import WHOLE_TILE
from .compiled import Kernel, compile_call
from .inputs import to_layouts
from .traffic import Count, Flow, Launch

_SECONDS_TO_COUNT, _SECONDS_TO_COMPILE = 120.0, 180.0
_TOO_LONG = "One of its programs is too long to interpret."


@dataclass
class Figures:
    target_name: str
    kernels: list[Kernel]  # one a launch
    count: Count | None  # None if the call was not interpreted
    gap: str = ""  # why some figures are missing

    @property
    def target(self) -> Target:
        return TARGETS[self.target_name]

    @property
    def whole_count(self) -> Count | None:
        """The count, if its bytes are known."""
        return self.count if self.count and self.count.is_whole else None

    @property
    def main_launches(self) -> list[Launch]:
        return self.count.main_launches if self.count else []

    def worst(self, figure: Callable[[Kernel], int]) -> int | None:
        return max(map(figure, self.kernels), default=None)

    @property
    def load_bytes(self) -> int | None:
        return min(filter(None, (kernel.load_bytes() for kernel in self.kernels)), default=None)

    @property
    def loads_whole_tiles(self) -> bool:
        """Whether TMA does the main loads."""
        widths = [k.widths(True, flow.line_number) for _, flow, k in self.main_loads()]
        widths = widths or [kernel.widths(True) for kernel in self.kernels]
        return bool(widths) and all(WHOLE_TILE in found for found in widths)

    def kernel_of(self, launch: Launch) -> Kernel | None:
        assert self.count is not None
        if len(self.kernels) == len(self.count.launches):
            return self.kernels[[x is launch for x in self.count.launches].index(True)]
        return next((kernel for kernel in self.kernels if kernel.name == launch.kernel), None)

    def main_loads(self) -> list[tuple[int, Flow, Kernel]]:
        """The width of each load that brings in a good part of the bytes, narrowest first."""
        found = []
        for launch in self.main_launches:
            kernel, loads = self.kernel_of(launch), [f for f in launch.flows if f.kind == "load"]
            most = max((flow.far_bytes for flow in loads), default=0)
            for flow in (flow for flow in loads if flow.far_bytes >= most / 4):
                if kernel and (width := kernel.load_bytes(flow.line_number)):
                    found.append((width, flow, kernel))
        return sorted(found, key=lambda entry: entry[0])


def _attempted(device: torch.device, job: Callable[..., Any], *args: Any) -> Any:
    """The job's result, or a sentence on what the user's code raised."""
    try:
        return job(device, *args)
    except (Exception, SystemExit) as error:
        finding = explain_error(error)
    # In a kernel, a blank is never raised: the compiler refuses the statement itself.
    if finding.cause == NOT_WRITTEN or "raise NotImplementedError" in finding.line:
        return "This code is not written yet. Finish it, then run this cell again."
    if finding.cause == API_MOVED:
        return finding.sentence
    return f"It raised {finding.evidence}" + f"\nThe line: {finding.line}" * bool(finding.line)


def ask(worker: Worker, job: Callable[..., Any], *args: Any, seconds: float) -> Any:
    """The job's result, or a sentence on why there is none."""
    try:
        return worker.call(_attempted, job, *args, seconds=seconds)
    except CannotSend as error:
        return f"{error} ({error.__cause__})"
    except WorkerLost as lost:
        return str(lost)


def compile_for(target: str, call: Callable[..., Any], args: Any) -> list[Kernel] | str:
    layouts = to_layouts(args, floats=False)
    return ask(COMPILER, compile_call, target, call, layouts, seconds=_SECONDS_TO_COMPILE)


def _count(device: torch.device, *args: Any) -> Count:
    from .counting import count_call  # it imports Triton, which the caller may not want yet

    return count_call(*args)


def gather(
    target: str, call: Callable[..., Any], args: Any, names: Sequence[str], allowance: float | None
) -> Figures:
    """allowance: the work of a launch past which it is sampled, or None to interpret nothing."""
    count: Count | str = "For the counts, pass real tensors in place of meta ones."
    if allowance is not None:
        COMPILER.start()  # it loads while the interpreter works
        job = (_count, target, allowance, call, to_layouts(args, floats=True), names)
        count = ask(INTERPRETER, *job, seconds=_SECONDS_TO_COUNT)
    kernels = compile_for(target, call, args)
    figures = Figures(target, [], None)
    if isinstance(count, str):
        figures.gap = f"Not counted. {count}"
    else:
        figures.count, figures.gap = count, "" if count.is_whole else f"Not counted. {_TOO_LONG}"
    if isinstance(kernels, str):
        figures.gap = f"Not compiled. {kernels}"
    else:
        figures.kernels = kernels
    return figures
