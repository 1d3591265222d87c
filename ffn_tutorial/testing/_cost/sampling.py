"""Choosing the programs and turns to interpret, and how many others each stands for.

Work is counted and not timed, so every machine makes the same choice.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ..._hooks.sampling import Grid
from .._checker.trace import Site, current_line

_FEWEST, _MOST = 4, 64  # in a sample, besides the first and the last
_GOLDEN = (5**0.5 - 1) / 2


def spread(count: int, wanted: int) -> list[tuple[int, float]]:
    """Numbers from 1 to count - 1, each with its weight. The weights add up to count - 1.

    The last is often ragged, so it stands for itself. The others come in mirrored pairs, which is
    exact for work that grows steadily, as a causal kernel's does. Golden steps follow no period.
    """
    if count - 2 <= wanted:
        return [(i, 1.0) for i in range(1, count)]
    early = {1 + int((k * _GOLDEN) % 1 * (count - 2) / 2) for k in range(1, wanted // 2 + 1)}
    chosen = sorted(early | {count - 1 - i for i in early})
    return [(i, (count - 2) / len(chosen)) for i in chosen] + [(count - 1, 1.0)]


class Sampler:
    """For one launch. All of it runs if that takes no more work than `allowance`."""

    def __init__(self, allowance: float, after_program: Callable[[float], None]) -> None:
        """after_program: is told how many programs the one that has just ended stands for."""
        self._allowance, self._after_program = allowance, after_program
        self.programs = 0
        self.weight = 1.0  # how many of its program's turns the one that is running stands for
        self.loop: Site | None = None  # the innermost that is running
        self.work = self._full_work = 0.0  # done, and what it would be with no turn left out
        self.left_some_out = False
        self.may_wait = False  # whether a program may wait for an earlier one

    def add_work(self, work: float) -> None:
        self.work += work
        self._full_work += work * self.weight

    def choose_programs(self, grid: Grid) -> Iterator[Grid]:
        self.programs = count = math.prod(grid)
        yield 0, 0, 0
        self._after_program(1)
        affordable = self._allowance / max(self.work, 1e-4)
        wanted = count if count <= affordable else int(min(max(affordable, _FEWEST), _MOST))
        others = spread(count, wanted)
        self.left_some_out |= len(others) < count - 1
        for place, (number, weight) in enumerate(others, 1):
            x, y, z = np.unravel_index(place if self.may_wait else number, grid)
            yield int(x), int(y), int(z)
            self._after_program(weight)

    def choose_turns(self, turns: range) -> Iterator[int]:
        if not turns:
            return
        outer, weight, before = self.loop, self.weight, self._full_work
        self.loop = current_line()[1]
        yield turns[0]
        foreseen = (self._full_work - before) * len(turns) * self.programs
        others = spread(len(turns), len(turns) if foreseen <= self._allowance else 2)
        self.left_some_out |= len(others) < len(turns) - 1
        for number, stands_for in others:
            self.weight = weight * stands_for
            yield turns[number]
        self.loop, self.weight = outer, weight
