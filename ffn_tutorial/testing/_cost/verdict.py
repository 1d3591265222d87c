"""An answer's verdict: the check, and then its budget if it has one."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..._hooks.guard import ApiMoved
from .._checker.report import FAILED, NOT_CHECKED, Finding, Report, current_cell
from .._checker.shipping import Parcel, Unshippable, pack
from .._checker.spec import Exercise
from .._checker.stages import run_stages
from .budget import GPU, misses
from .figures import Figures, gather
from .launcher import seeded

_ALLOWANCE = 0.1  # of work, for each launch: a card must be quick


@dataclass
class Answer:
    """A function that was checked, and what has been found out about it."""

    exercise: Exercise
    call: Callable[..., Any]  # takes the exercise's arguments
    report: Report
    identity: tuple[str, int, Parcel | None]
    _figures: dict[str, Figures] = field(default_factory=dict)

    @property
    def has_a_card(self) -> bool:
        """Whether it is right, and its exercise has a size at which to judge its cost."""
        was_held_to_a_budget = self.exercise.budget is not None and bool(self._figures)
        return self.exercise.realistic is not None and (self.report.passed or was_held_to_a_budget)

    def arguments(self) -> tuple[Any, ...]:
        assert self.exercise.realistic is not None
        return seeded(self.exercise.realistic.make)

    def figures(self, target: str) -> Figures:
        if target not in self._figures:
            names = self.exercise.parameters
            self._figures[target] = gather(target, self.call, self.arguments(), names, _ALLOWANCE)
        return self._figures[target]


_latest: list[Answer] = []


def _identity(exercise: Exercise, fn: Any) -> tuple[str, int, Parcel | None]:
    """Equal only for the same code and values, checked in the same cell."""
    try:
        return exercise.function, current_cell(), pack(fn)
    except (Unshippable, ApiMoved):  # the check will say so
        return exercise.function, current_cell(), None


def assess(find: Callable[[], Exercise], fn: Any, seconds: float) -> Answer:
    """As `run_stages`. A second level that comes straight after its first does not check again."""
    exercise, before = find(), _latest.pop() if _latest else None
    identity = _identity(exercise, fn)
    answer = Answer(exercise, partial(exercise.call, fn), Report("", ""), identity)
    if exercise.first_level and before and before.identity == identity:
        answer.report, answer._figures = copy.copy(before.report), before._figures
        answer.report.exercise, answer.report._card = exercise.name, None
    else:
        answer.report = run_stages(find, fn, seconds)
    if exercise.budget is None:
        _latest.append(answer)
    elif answer.report.passed:
        _hold_to_budget(answer)
    return answer


def _hold_to_budget(answer: Answer) -> None:
    assert answer.exercise.budget is not None
    figures, name = answer.figures(GPU), answer.exercise.name
    if miss := next(misses(figures, answer.exercise.budget), None):
        sentence = f"The values are right, but it is over budget: {miss.clause}."
        answer.report = Report(name, FAILED, Finding(miss.cause, sentence))
    elif figures.gap:
        sentence = "The values are right, but its cost could not be worked out."
        answer.report = Report(
            name, NOT_CHECKED, Finding("no-cost", sentence, evidence=figures.gap)
        )
