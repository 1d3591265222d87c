"""A whole check: first in the interpreter, where every address is seen, then in the compiler.

On a GPU the compiled kernel is run. With none, it only has to be accepted.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ..._machine.environment import switch_is_on
from .errors import API_MOVED, INTERPRETER_LIMIT
from .front_end import find_compile_error
from .judge import Plan, Verdict, judge, judge_again
from .report import FAILED, NOT_CHECKED, PASSED, Finding, Report
from .shipping import require_function
from .spec import Exercise
from .worker import COMPILER, GPU, INTERPRETER, CannotSend, Worker, WorkerLost

SECONDS_TO_COMPILE = 300.0
_NO_GPU = (
    "a real GPU. The kernel ran in Triton's interpreter, and the compiler's first stage took it."
)
_NO_ADDRESSES = (
    "addresses. Triton's interpreter cannot run this code, so a stray load or two programs writing "
    "one element would go unseen."
)


def run_stages(find: Callable[[], Exercise], fn: Any, seconds: float) -> Report:
    """find: gives the exercise, here and in a worker. seconds: the limit for interpreting."""
    exercise = find()
    require_function("fn", fn)
    has_gpu = torch.cuda.is_available() and not switch_is_on("TRITON_INTERPRET")
    if exercise.needs_kernel:
        (GPU if has_gpu else COMPILER).start()  # it loads while the interpreter works

    def ask(worker: Worker, job: Callable[..., Verdict], *args: Any) -> Verdict:
        limit = seconds if worker is INTERPRETER else max(seconds, SECONDS_TO_COMPILE)
        return _ask(worker, exercise.name, job, find, fn, *args, seconds=limit)

    report, plan, left_out = ask(INTERPRETER, judge)
    if not exercise.needs_kernel:
        return report
    if plan and not report.passed and not has_gpu:
        return _unless_it_compiles(report, find, fn, plan)
    if has_gpu and (plan or report.cause in (INTERPRETER_LIMIT, API_MOVED, "too-large")):
        compiled, _, left_out = ask(GPU, judge_again, plan) if report.passed else ask(GPU, judge)
        if not compiled.passed:
            GPU.stop()  # its CUDA context may be beyond use
            return compiled
        if report.passed:
            report._usual_gaps += compiled._usual_gaps
        else:
            report = replace(compiled, _unchecked=[_NO_ADDRESSES])
    elif report.passed and plan:
        report = _unless_it_cannot_compile(report, find, fn, plan)
    if report.passed:
        report._usual_gaps += left_out
    return report


def _unless_it_compiles(
    failed: Report, find: Callable[[], Exercise], fn: Any, plan: Plan
) -> Report:
    """A kernel that compiles can raise nothing but an assertion, so the error is the interpreter's."""
    compiled = _unless_it_cannot_compile(Report(failed.exercise, PASSED), find, fn, plan)
    if not compiled.passed or compiled._unchecked or failed._finding is None:
        return failed
    sentence = "Triton's interpreter cannot run this code, which its compiler accepts."
    line, evidence = failed._finding.line, failed._finding.evidence
    return Report(
        failed.exercise, NOT_CHECKED, Finding(INTERPRETER_LIMIT, sentence, "", line, evidence)
    )


def _unless_it_cannot_compile(
    passed: Report, find: Callable[[], Exercise], fn: Any, plan: Plan
) -> Report:
    try:
        finding, gaps = COMPILER.call(
            find_compile_error, find, fn, *plan[:2], seconds=SECONDS_TO_COMPILE
        )
    except (WorkerLost, RuntimeError):
        passed._unchecked.append("whether it compiles. Triton's compiler could not be run here.")
        return passed
    if finding is None:
        passed._usual_gaps = [_NO_GPU, *gaps, *passed._usual_gaps]
        return passed
    finding.evidence = (
        f"The interpreter runs it, but a GPU's compiler would not.\n{finding.evidence}"
    )
    return Report(passed.exercise, FAILED, finding)


def _ask(worker: Worker, name: str, job: Callable[..., Any], *args: Any, seconds: float) -> Verdict:
    try:
        return worker.call(job, *args, seconds=seconds)
    except CannotSend as error:
        hint = "Make that object inside the function, or do without it."
        finding = Finding(error.cause, str(error), hint, evidence=str(error.__cause__))
        return Verdict(Report(name, NOT_CHECKED, finding))
    except WorkerLost as lost:
        return Verdict(Report(name, FAILED, lost.finding))
