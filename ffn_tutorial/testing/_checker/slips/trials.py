"""Running edited kernels, within a budget that counts work and so is the same on every machine."""

import re
from collections.abc import Sequence
from operator import index
from typing import Any

from torch import Tensor

from ...._hooks.editing import running_instead
from ..attempt import Attempt
from ..variants import retry
from .source import Source
from .survey import Survey, offering

Program = tuple[int, ...]

# Work is counted in interpreted operations.
_SETTING_UP, _A_LAUNCH, _AN_ACCESS, _LANES_AN_OPERATION = 40, 40, 4, 500
_HEADER = re.compile(r"^( *)(def|for|while) .*:$", re.MULTILINE)


class _Endless(Exception):
    """An edit has made a loop turn far more often than it did."""


def _counting_turns(text: str) -> str:
    """Each function and each turn of a loop first asks `_turn`, which may say to do nothing."""

    def ask(header: re.Match[str]) -> str:
        return f"{header[0]}\n{header[1]}    if _turn(): return"

    return _HEADER.sub(ask, text)


def work_of(attempt: Attempt) -> int:
    """What one run costs, apart from the arithmetic of the user's own functions."""
    lanes = sum(access.active.size for access in attempt.accesses)
    lanes += sum(x.numel() for x in (*attempt.args, *attempt.expected) if isinstance(x, Tensor))
    fixed = _SETTING_UP + _A_LAUNCH * len(attempt.launches) + _AN_ACCESS * len(attempt.accesses)
    return fixed + lanes // _LANES_AN_OPERATION


def measures_of(args: Sequence[Any]) -> list[int]:
    """What a launcher might mean to pass. An edit can name one as `_measures[i]`."""
    tensors = [x for x in args if isinstance(x, Tensor)]
    return [number for x in tensors for number in (*x.shape, *x.stride(), x.numel())]


class Trials:
    def __init__(self, attempt: Attempt, surveys: Sequence[Survey], budget: int) -> None:
        self.attempt, self.left = attempt, budget
        self._sources = [survey.source for survey in surveys]
        self._unedited = {s.function: s.rebuild(_counting_turns(s.text)) for s in self._sources}
        self._usual_turns = max(1, sum(survey.turns for survey in surveys))
        self._work_a_turn = sum(survey.operations for survey in surveys) / self._usual_turns
        self._turns = self._most_turns = 0
        self._only: Program | None = None

    def _turn(self) -> bool:
        import triton.language as tl

        if any(index(tl.program_id(axis)) != i for axis, i in enumerate(self._only or ())):
            return True
        self._turns += 1
        if self._turns > self._most_turns:
            raise _Endless
        return False

    def run(
        self, source: Source, text: str, args: Sequence[Any], only: Program | None = None
    ) -> Attempt | None:
        """The attempt with `text` in place of `source`. only: the one program that is to run."""
        import triton.language as tl

        try:
            rebuilt = self._unedited | {source.function: source.rebuild(_counting_turns(text))}
        except SyntaxError:  # Python 3.11 misplaces the names inside an f-string
            return None
        growth = 3 if args is self.attempt.args else 16  # other inputs may be larger
        self._turns, self._most_turns, self._only = 0, growth * self._usual_turns + 8, only
        names = {"tl": tl, "_turn": self._turn, "_measures": measures_of(args)}
        with offering(self._sources, names), running_instead(rebuilt):
            trial = retry(self.attempt, args)
        self.left -= int(self._turns * self._work_a_turn) + (work_of(trial) if trial else 0)
        return trial
