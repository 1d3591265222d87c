"""`check`: first in the interpreter, where every address is seen, then in the compiler.

On a GPU the compiled kernel is run. With none, it only has to be accepted.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from .._machine.environment import switch_is_on
from ..testing._checker.front_end import find_compile_error
from ..testing._checker.judge import judge
from ..testing._checker.report import FAILED, NOT_CHECKED, Finding, Report, current_cell
from ..testing._checker.shipping import require_function
from ..testing._checker.worker import (
    COMPILER,
    GPU,
    INTERPRETER,
    SECONDS_TO_INTERPRET,
    CannotSend,
    Worker,
    WorkerLost,
)
from ._lessons import find_exercise

REQUIRE_PASS = "FFN_TUTORIAL_REQUIRE_PASS"
SECONDS_TO_COMPILE = 300.0

_passed: dict[str, bool] = {}


def has_passed(name: str) -> bool:
    """Whether the latest check of that exercise, in this process, passed."""
    find_exercise(name)
    return _passed.get(name, False)


def check(name: str, fn: Any, *, demonstration: bool = False) -> Report:
    """Judge `fn` as the answer to the exercise `name`, show the verdict, and return the report.

    demonstration: `fn` is being shown to the checker on purpose, and is not the learner's answer.
    """
    report = run_check(name, fn, SECONDS_TO_INTERPRET)
    report._show()
    report._shown_in = current_cell()
    if not demonstration:
        _passed[name] = report.passed
        if switch_is_on(REQUIRE_PASS) and not report.passed:
            raise AssertionError(f"{REQUIRE_PASS} is set, and the verdict is:\n{report}")
    return report


def run_check(name: str, fn: Any, seconds: float) -> Report:
    exercise = find_exercise(name)
    require_function("fn", fn)
    interpreted = _judge_in(INTERPRETER, name, fn, seconds)
    if not exercise.needs_kernel or not (interpreted.passed or interpreted.status == NOT_CHECKED):
        return interpreted
    if not torch.cuda.is_available() or switch_is_on("TRITON_INTERPRET"):
        return _unless_it_cannot_compile(interpreted, fn) if interpreted.passed else interpreted

    compiled = _judge_in(GPU, name, fn, max(seconds, SECONDS_TO_COMPILE))
    compiled._unchecked += interpreted._unchecked
    if interpreted.status == NOT_CHECKED:
        compiled._unchecked.append(
            "addresses. Triton's interpreter cannot run this code, so a stray load or two programs "
            "writing one element would go unseen."
        )
    if not compiled.passed:
        GPU.stop()  # its CUDA context may be beyond use
    return compiled


def _unless_it_cannot_compile(passed: Report, fn: Any) -> Report:
    try:
        find = partial(find_exercise, passed.exercise)
        finding = COMPILER.call(find_compile_error, find, fn, seconds=SECONDS_TO_COMPILE)
    except (WorkerLost, RuntimeError):
        passed._unchecked.append("whether it compiles. Triton's compiler could not be run here.")
        return passed
    if finding is None:
        return passed
    finding.evidence = (
        f"The interpreter runs it, but a GPU's compiler would not.\n{finding.evidence}"
    )
    return replace(passed, status=FAILED, _finding=finding)


def _judge_in(worker: Worker, name: str, fn: Any, seconds: float) -> Report:
    try:
        return worker.call(judge, partial(find_exercise, name), fn, seconds=seconds)
    except CannotSend as error:
        hint = "Make that object inside the function, or do without it."
        evidence = str(error.__cause__)
        return Report(name, NOT_CHECKED, Finding(error.cause, str(error), hint, evidence=evidence))
    except WorkerLost as lost:
        return Report(name, FAILED, Finding(lost.cause, str(lost)))
