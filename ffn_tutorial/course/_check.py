"""`check`: the checker, on one of the course's exercises or an instructor's own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from .._display.notebook import in_notebook
from .._display.stopping import stoppable
from .._display.waiting import working
from .._machine.environment import switch_is_on
from ..testing import Exercise
from ..testing._checker import spec
from ..testing._checker.report import FAILED, Finding, Report, current_cell
from ..testing._checker.worker import SECONDS_TO_INTERPRET
from ..testing._cost.verdict import assess
from ._card import card_of
from ._lessons import find_exercise

REQUIRE_PASS = "FFN_TUTORIAL_REQUIRE_PASS"

_passed: dict[str, bool] = {}
_last_shown: list[object] = []


def has_passed(name: str) -> bool:
    """Whether the latest check of that exercise, in this process, passed."""
    if name not in _passed:
        find_exercise(name)
    return _passed.get(name, False)


def check(name: str | Exercise, fn: Any, *, demonstration: bool = False) -> Report:
    """Judge `fn` as the answer to the exercise `name`, show the verdict, and return the report.

    A kernel that is right gets a card of its cost, at a realistic size.

    name: may also be a `testing.Exercise`.
    demonstration: `fn` is being shown to the checker on purpose, and is not the learner's answer.
    """
    with working(f"checking {name.name if isinstance(name, Exercise) else name}"):
        answer = assess(_finder(name), fn, SECONDS_TO_INTERPRET)
        report = answer.report
        if answer.has_a_card:
            with working("working out the cost"):
                report._card = card_of(answer)
    report._demonstration = demonstration
    with stoppable():
        _show(report)
    if not demonstration:
        _passed[report.exercise] = report.passed
        if switch_is_on(REQUIRE_PASS) and not report.passed:
            raise AssertionError(f"{REQUIRE_PASS} is set, and the verdict is:\n{report}")
    return report


def _show(report: Report) -> None:
    """A problem's two levels are checked in one cell, and a wrong answer fails both in one way."""
    found = report._finding
    failure = (current_cell(), report._details_text(), found and found.sentence)
    if in_notebook() and report.status == FAILED and found and [failure] == _last_shown:
        replace(report, _finding=Finding(found.cause, "The same mistake as above."))._show()
        report._shown_in = current_cell()
    else:
        report._show()
    _last_shown[:] = [failure]


def run_check(name: str | Exercise, fn: Any, seconds: float) -> Report:
    """The verdict alone."""
    return assess(_finder(name), fn, seconds).report


def _finder(name: str | Exercise) -> Callable[[], spec.Exercise]:
    return name._find if isinstance(name, Exercise) else partial(find_exercise, name)
