"""Choosing the programs and turns to interpret, and how many others each stands for.

Work is counted and not timed, so every machine makes the same choice.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..._hooks.sampling import Grid
from .._checker.trace import Site, current_line

_FEWEST, _MOST = 4, 64  # programs in a sample, besides the first and the last
_MOST_IF_UNEVEN, _WORK_IF_UNEVEN = 1024, 1.5
_GOLDEN = (5**0.5 - 1) / 2


def in_pairs(count: int) -> Iterator[list[int]]:
    """Every number from 1 to count - 2, in an order whose every start is a fair sample.

    They come in mirrored pairs, which is exact for work that grows steadily, as a causal kernel's
    does. Golden steps follow no period.
    """
    half = (count - 1) // 2
    step = next(n for n in itertools.count(round(half * _GOLDEN)) if math.gcd(n, half) == 1)
    for k in range(1, half + 1):
        early = 1 + k * step % half
        yield sorted({early, count - 1 - early})


class Sampler:
    """For one launch. All of it runs if that takes no more work than `allowance`.

    The first and the last, of programs and of turns, are often special, and stand for themselves.
    """

    def __init__(self, allowance: float, after_program: Callable[[], None]) -> None:
        self._allowance, self._after_program = allowance, after_program
        self.programs = 0
        self.weights: list[float] = []  # how many programs each that has run stands for
        self.weight = 1.0  # how many of its program's turns the one that is running stands for
        self.loop: Site | None = None  # the innermost that is running
        self.work = self._full_work = 0.0  # done, and what it would be with no turn left out
        self._works: list[float] = []  # the full work of each program
        self.left_some_out = False
        self.may_wait = False  # whether a program may wait for an earlier one

    def add_work(self, work: float) -> None:
        self.work += work
        self._full_work += work * self.weight

    def choose_programs(self, grid: Grid) -> Iterator[Grid]:
        self.programs = count = math.prod(grid)
        for place, number in enumerate(self._numbers(count)):
            x, y, z = np.unravel_index(place if self.may_wait else number, grid)
            self._full_work = 0.0
            yield int(x), int(y), int(z)
            self._works.append(self._full_work)
            self._after_program()
        between = len(self._works) - 2
        self.weights = [1.0, *[(count - 2) / max(between, 1)] * between, 1.0][: len(self._works)]
        self.left_some_out |= len(self._works) < count

    def _numbers(self, count: int) -> Iterator[int]:
        yield 0
        for pair in in_pairs(count):
            if self._has_enough():
                break
            yield from pair
        if count > 1:
            yield count - 1

    def _has_enough(self) -> bool:
        done = len(self._works)
        if done <= _FEWEST or self.work * self.programs / done <= self._allowance:
            return False
        if max(self._works) > 1.3 * statistics.fmean(self._works):
            return done > _MOST_IF_UNEVEN or self.work > max(self._allowance, _WORK_IF_UNEVEN)
        return done > _MOST or self.work > self._allowance

    def choose_turns(self, turns: range) -> Iterator[int]:
        if not turns:
            return
        outer, weight, before = self.loop, self.weight, self._full_work
        self.loop = current_line()[1]
        yield turns[0]
        between: Sequence[int] = range(1, len(turns) - 1)
        foreseen = (self._full_work - before) * len(turns) * self.programs
        if len(between) > 2 and foreseen > self._allowance:
            between = next(in_pairs(len(turns)))
        self.left_some_out |= len(between) < len(turns) - 2
        for number in between:
            self.weight = weight * (len(turns) - 2) / len(between)
            yield turns[number]
        self.weight = weight
        if len(turns) > 1:
            yield turns[-1]
        self.loop = outer
