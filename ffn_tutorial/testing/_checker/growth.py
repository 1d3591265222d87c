"""Sizes that outgrow whatever blocks and groups a kernel was seen to use.

Nothing says which block belongs to which dimension. So each dimension in turn is stretched past
each block, until the kernel answers with more loads and stores.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from .._compare import finite_part, rms
from .attempt import Attempt
from .examiner import MOST_ELEMENTS, Examiner
from .trace import Access, Site, tensors_in
from .trials import ORDINARY, Family, Sizes, Style

# That is followed, when a block is sized to fit its row. A wide one is slow to compile.
_WIDEST_BLOCK = {"cpu": 2**16, "cuda": 2**12}
_LAST_EFFORT = 1.2  # of work
_A_GLANCE = 0.03  # of work
_USUAL_GROUP = 8
_BETWEEN_POWERS_OF_TWO = (768, 3088)
_MANY_BLOCKS = (2100, 600, 140, 40)  # the first that fits in memory is used
_NOT_BLOCKS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


def blocks_of(attempt: Attempt) -> set[int]:
    """The sides of the blocks that were touched, and the powers of two that kernels were given."""
    sides = {side for access in attempt.accesses for side in access.offsets.shape}
    return sides | {n for n in _numbers(attempt).values() if n.bit_count() == 1} | {1}


def _numbers(attempt: Attempt) -> dict[tuple[str, str], int]:
    return {
        (launch.kernel, name): value
        for launch in attempt.launches
        for name, value in launch.constants.items()
        if type(value) is int and 1 < value <= 2**20 and name not in _NOT_BLOCKS
    }


def _last_turns(accesses: Iterable[Access]) -> dict[Site, Access]:
    """For each loop, an access from the latest turn that any program reached."""
    latest: dict[Site, Access] = {}
    for access in accesses:
        if access.site and access.site.loop is not None:
            loop = access.site._replace(instruction=0)
            latest[loop] = max(latest.get(loop, access), access, key=lambda a: a.turn)
    return latest


def single_turns(attempts: Iterable[Attempt]) -> list[Access]:
    """An access from each loop that no program ever went round twice."""
    latest = _last_turns(access for attempt in attempts for access in attempt.accesses)
    return [access for access in latest.values() if not access.turn]


def _programs(attempt: Attempt) -> int:
    return sum(math.prod(launch.grid) for launch in attempt.launches)


def _loops_longer(attempt: Attempt, base: Attempt) -> bool:
    """Whether a loop of the forward pass turns more often than it did in `base`."""
    before = {loop: access.turn for loop, access in _last_turns(base.accesses).items()}
    forward = attempt.launches[: attempt.forward_launches]
    now = _last_turns(access for launch in forward for access in launch.accesses)
    return any(access.turn > before.get(loop, 0) for loop, access in now.items())


def _tensors(attempt: Attempt) -> list[Tensor]:
    return list(tensors_in([attempt.args, attempt.outputs]))


@dataclass
class _Reach:
    """How far a dimension has been stretched."""

    size: int
    blocks: set[int]  # that were seen on the way
    has_gradients: bool = True  # the backward pass is the first thing to be given up


class Grower:
    def __init__(self, examiner: Examiner, family: Family, small: Sizes, base: Attempt) -> None:
        self.examiner, self.family, self.small, self.base = examiner, family, small, base
        usual = tuple(float(rms(finite_part(x.double())).nan_to_num()) for x in base.expected)
        self._setting = replace(base.setting, usual_sizes=usual)
        self.blocks: dict[str, int] = {}  # of each dimension that has one
        self.spread: list[str] = []  # the dimensions that programs share out
        self.looped: dict[str, int] = {}  # those that a loop runs along, and its step
        self._reached: dict[str, _Reach] = {}
        self._axes: dict[str, list[int]] = {}  # how many axes of each tensor a dimension is
        self._too_large: list[tuple[Sizes, float]] = []
        self._uncrossed: dict[
            str, int
        ] = {}  # the block that each dimension was too costly to outgrow

    # Sizes

    def size(self, dimension: str, steps: int) -> int:
        most = self.family.most.get(dimension, math.inf)
        return int(min(steps * self.family.steps[dimension], most))

    def past(self, dimension: str, whole: int, block: int | None = None) -> int:
        """So many whole blocks, and a tail unlike any other dimension's."""
        block = block or self.blocks.get(dimension)
        tail, small = 3 + 2 * list(self.family.steps).index(dimension), self.small[dimension]
        if small != self.family.small[dimension]:  # the launcher insisted on a round size
            return max(small, self.size(dimension, (whole + 1) * (block or 0)))
        return max(small, self.size(dimension, whole * block + tail if block else 14 + tail))

    def each_way(self, whole: int) -> Sizes:
        return {dimension: self.past(dimension, whole) for dimension in self.family.steps}

    def _fits_in_memory(self, sizes: Sizes) -> bool:
        elements = [float(x.numel()) for x in _tensors(self.base)]
        for dimension, size in sizes.items():
            for i, axes in enumerate(self._axes.get(dimension, ())):
                elements[i] *= (size / self.small[dimension]) ** axes
        return sum(elements) <= MOST_ELEMENTS["cpu"] * 1.6  # the outputs are counted too

    # Running

    def run(
        self, label: str, sizes: Sizes, topic: str = "", style: Style = ORDINARY, **setting: Any
    ) -> Attempt | None:
        trial = self.family.trial(label, {**self.small, **sizes}, style)
        trial = replace(trial, topic=topic, setting=replace(self._setting, **setting))
        if self._fits_in_memory(sizes):
            return self.examiner.run(replace(trial, is_extreme=set(sizes) == {topic}))
        self.examiner.too_large.append(trial)
        return None

    def run_largest(
        self,
        label: str,
        choices: list[Sizes],
        share: float,
        topic: str = "",
        style: Style = ORDINARY,
        **setting: Any,
    ) -> None:
        """The first of the choices that takes at most that share of a trial's work.

        If none does, the last gives up its dimensions one by one, outermost first.
        """
        left_out, most_work = self.examiner.too_large, share * self.examiner.most_work
        *ladder, last = [*choices, *_without_outer_dimensions(choices[-1])]
        for sizes in ladder:
            if (sizes, share) not in self._too_large:
                count = len(left_out)
                self.run(label, sizes, topic, style, most_work=most_work, **setting)
                if len(left_out) == count:
                    return
                self._too_large.append((sizes, share))
                left_out.pop()
        self.run(label, last, topic, style, **setting)

    # Finding the blocks

    def stretch(self, dimension: str) -> None:
        """Until the kernel answers."""
        # A number that is the same for two inputs may be a block too, or a count of slots.
        steady = _numbers(self.base).items() & _numbers(self.examiner.passed[0][1]).items()
        seen = blocks_of(self.base) | {n for _, n in steady if n > 8}
        self._reached[dimension] = _Reach(self.small[dimension], seen)
        while dimension not in self.blocks and self._step(dimension, self.examiner.most_work / 3):
            pass

    def stretch_further(self, beyond: float = math.inf) -> None:
        """Past the larger blocks too, and to where a launcher takes another path for long rows."""
        growing = list(self._reached)
        while growing:  # in turns, so that no dimension takes the whole budget
            growing = [name for name in growing if self._reached[name].size <= beyond]
            growing = [name for name in growing if self._step(name, self.examiner.most_work / 5)]

    def _step(self, dimension: str, most_work: float) -> bool:
        """Try the next size that outgrows a block. False if there is no point in going on."""
        reach = self._reached[dimension]
        larger = [b for b in reach.blocks if self.size(dimension, 2 * b + 3) > reach.size]
        block = min(larger, default=0)
        if not 0 < block <= max(_WIDEST_BLOCK[self.base.device.type], *blocks_of(self.base)):
            return False
        label, examiner = f"a longer {dimension}", self.examiner
        refusals, left_out = len(examiner.refused), len(examiner.too_large)
        setting: dict[str, Any] = {"most_work": most_work, "gradients": reach.has_gradients}
        size = self.size(dimension, 2 * block + 3)
        attempt = self.run(label, {dimension: size}, dimension, **setting)
        if len(examiner.refused) > refusals and block >= 8:  # it may take only round sizes
            size = self.size(dimension, 4 * block)
            attempt = self.run(label, {dimension: size}, dimension, **setting)
        if len(examiner.too_large) > left_out:
            del examiner.too_large[left_out:]  # the report gives the largest size that was tried
            self._uncrossed[dimension] = block
            had_gradients, reach.has_gradients = reach.has_gradients, False
            return had_gradients and bool(examiner.exercise.gradients)
        reach.size = size
        self._uncrossed.pop(dimension, None)
        if attempt is not None:
            reach.blocks |= blocks_of(attempt)
            self._learn_from(attempt, dimension, size, reach.blocks)
        return True

    def _learn_from(self, attempt: Attempt, dimension: str, size: int, seen: set[int]) -> None:
        before, after = (n // self.family.steps[dimension] for n in (self.small[dimension], size))
        block = max((b for b in seen if math.ceil(after / b) > math.ceil(before / b)), default=1)
        if _loops_longer(attempt, self.base):
            self.looped.setdefault(dimension, block)
        self._axes[dimension] = self._axes.get(dimension) or [
            sum(a != b for a, b in zip(was.shape, now.shape, strict=False))
            for was, now in zip(_tensors(self.base), _tensors(attempt), strict=False)
        ]
        if dimension in self.blocks or len(attempt.accesses) <= len(self.base.accesses):
            return
        self.blocks[dimension] = block
        if _programs(attempt) > _programs(self.base):
            self.spread.append(dimension)

    # Using them

    def outgrow(
        self, label: str, share: float, topic: str = "", style: Style = ORDINARY, **setting: Any
    ) -> None:
        """Every dimension at once."""
        choices = [self.each_way(2), self.each_way(1)]
        self.run_largest(label, choices, share, topic, style, **setting)

    def fill_the_blocks(self, style: Style = ORDINARY) -> None:
        """Round sizes, which are also those at which the compiler pipelines and vectorises."""
        sizes = {d: self.size(d, 2 * self.blocks.get(d, 16)) for d in self.family.steps}
        self.run_largest("sizes that fill whole blocks", [sizes], 0.3, style=style)

    def cross_what_is_left(self, least: Sizes) -> None:
        """A loop of small steps is costly to stretch, and may hide where its program's share ends."""
        self.examiner.budget = self.examiner.most_work = _LAST_EFFORT
        left_out = len(self.examiner.too_large)
        for dimension, block in sorted(self._uncrossed.items(), key=lambda item: item[1]):
            if dimension not in self.spread:
                sizes = {**least, dimension: self.size(dimension, block + 3)}
                self.run(f"just past a block along {dimension}", sizes, dimension, gradients=False)
        del self.examiner.too_large[left_out:]

    def try_widths_between(self) -> None:
        """A launcher often works things out from a size. If nothing else, its launch is seen."""
        left_out = len(self.examiner.too_large)
        for dimension, steps in itertools.product(self.family.steps, _BETWEEN_POWERS_OF_TWO):
            sizes = {dimension: self.size(dimension, steps)}
            self.run(f"a longer {dimension}", sizes, dimension, most_work=_A_GLANCE)
        del self.examiner.too_large[left_out:]

    def reach_a_second_group(self) -> None:
        groups = [n for (_, name), n in _numbers(self.base).items() if "group" in name.lower()]
        group = max((n for n in groups if n <= 64), default=_USUAL_GROUP)
        for dimension in self.spread:
            sizes = {other: self.past(other, 1) for other in self.spread if other != dimension}
            sizes[dimension] = self.past(dimension, group + 1)
            self.run_largest(f"many blocks along {dimension}", [sizes], 0.4, dimension)

    def outrun_the_grid(self) -> None:
        """If the grid stops growing, give it more blocks than it has programs."""
        for dimension in self.spread[:1]:
            sizes = ({dimension: self.past(dimension, count)} for count in _MANY_BLOCKS)
            if not (huge := next(filter(self._fits_in_memory, sizes), None)):
                return
            blocks = huge[dimension] // self.size(dimension, self.blocks[dimension])
            programs, larger = self._first_grid(huge), self.past(dimension, blocks * 5 // 4)
            if 0 < programs < blocks and programs == self._first_grid({dimension: larger}):
                self.examiner.budget = self.examiner.most_work = 2 * self.examiner.most_work
                more = {dimension: self.past(dimension, programs + 1)}
                self.run(f"more blocks along {dimension} than programs", more, dimension)

    def _first_grid(self, sizes: Sizes) -> int:
        """The programs of the first launch, or 0 if it cannot be seen."""
        started = self.examiner.start(self.family.trial("", {**self.small, **sizes}, ORDINARY))
        grids = (launch.grid for launch in (started.launches if started else ()))
        return math.prod(next(filter(None, grids), [0]))

    def try_config(self, config: int) -> None:
        label = "another autotune config"
        if (small := self.run(label, {}, config=config)) is None:
            return
        was, now = _numbers(self.base), _numbers(small)

        def past_its_block(dimension: str) -> int:
            names = [name for name, n in was.items() if n == self.blocks.get(dimension)]
            return self.past(dimension, 1, max((now.get(name, 1) for name in names), default=None))

        sizes = {dimension: past_its_block(dimension) for dimension in self.family.steps}
        self.run_largest(label, [sizes], 0.4, config=config)


def _without_outer_dimensions(sizes: Sizes) -> Iterator[Sizes]:
    items = list(sizes.items())
    return (dict(items[start:]) for start in range(1, len(items)))
