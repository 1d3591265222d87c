"""Sizes that outgrow whatever blocks and groups a kernel was seen to use.

Nothing says which block belongs to which dimension. So each dimension in turn is stretched past
each block, until the kernel answers with more loads and stores.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

from torch import Tensor

from .attempt import Attempt, Setting
from .examiner import MOST_ELEMENTS, Examiner
from .trace import Access, Site, tensors_in
from .trials import Family, Sizes, Style

_WIDEST_BLOCK = 2**15  # that is followed, when a block is sized to fit its row
_CHEAP = 0.12  # work that is worth spending on a dimension whose block is already outgrown
_USUAL_GROUP = 8
_MANY_BLOCKS = (40, 140, 300, 1100)  # more than there are programs in most persistent grids
_NOT_BLOCKS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


def blocks_of(attempt: Attempt) -> set[int]:
    """The sides of the blocks that were touched, and the numbers that might be blocks."""
    tensors = list(tensors_in(attempt.given))
    sizes = {n for x in tensors for n in (*x.shape, *x.stride(), x.numel())}
    numbers = {
        value
        for launch in attempt.launches
        for name, value in launch.constants.items()
        if type(value) is int and 1 < value <= 2**20 and name not in _NOT_BLOCKS
    }
    sides = {side for access in attempt.accesses for side in access.offsets.shape}
    return sides | {n for n in numbers - sizes if n >= 8 or n.bit_count() == 1} | {1}


def single_turns(attempts: Iterable[Attempt]) -> list[Access]:
    """An access from each place in a loop that no program ever reached twice."""
    latest: dict[Site, Access] = {}
    for access in (access for attempt in attempts for access in attempt.accesses):
        if access.site and access.site.loop is not None:
            latest[access.site] = max(access, latest.get(access.site, access), key=lambda a: a.turn)
    turning = {(site.file, site.function, site.loop) for site, a in latest.items() if a.turn}
    return [a for site, a in latest.items() if (site.file, site.function, site.loop) not in turning]


def _programs(attempt: Attempt) -> int:
    return sum(math.prod(launch.grid) for launch in attempt.launches)


def _elements(attempt: Attempt) -> int:
    return sum(x.numel() for x in tensors_in([attempt.args, attempt.outputs]))


class Grower:
    def __init__(self, examiner: Examiner, family: Family, small: Sizes, base: Attempt) -> None:
        self.examiner, self.family, self.small, self.base = examiner, family, small, base
        self.blocks: dict[str, int] = {}  # of each dimension that has one
        self.spread: list[str] = []  # the dimensions that programs share out

    def run(
        self,
        label: str,
        sizes: Sizes,
        topic: str = "",
        style: Style = Style(),  # noqa: B008 (it is frozen)
        setting: Setting | None = None,
        is_extreme: bool = False,
    ) -> Attempt | None:
        trial = self.family.trial(label, {**self.small, **sizes}, style)
        setting = replace(setting or Setting(), usual_sizes=self.base.setting.usual_sizes)
        return self.examiner.run(
            replace(trial, topic=topic, setting=setting, is_extreme=is_extreme)
        )

    def size(self, dimension: str, steps: int) -> int:
        most = self.family.most.get(dimension, math.inf)
        return int(min(steps * self.family.steps[dimension], most))

    def past_the_blocks(self, whole: int, blocks: Sizes | None = None) -> Sizes:
        """So many whole blocks each way, and tails that differ."""
        sizes = {}
        for i, dimension in enumerate(self.family.steps):
            block = (blocks or self.blocks).get(dimension)
            odd = whole * block + 3 + 2 * i if block else 17 + 2 * i
            # A size that is not the family's own small one is one that the launcher insisted on.
            is_free = self.small[dimension] == self.family.small[dimension]
            aligned = (whole + 1) * block if block else 0
            sizes[dimension] = max(
                self.size(dimension, odd if is_free else aligned), self.small[dimension]
            )
        return sizes

    @property
    def outgrown(self) -> Sizes:
        """Two whole blocks each way, or one if two would take too long."""
        is_cheap = self.base.work * 3 ** len(self.blocks) <= self.examiner.most_work / 4
        return self.past_the_blocks(2 if is_cheap else 1)

    def stretch(self, dimension: str) -> None:
        last, last_size = self.base, self.small[dimension]
        size, power, seen = last_size, 1, blocks_of(self.base)
        widest = max(_WIDEST_BLOCK, *seen)
        while larger := [b for b in sorted(seen) if self.size(dimension, 2 * b + 3) > size]:
            block = larger[0]
            size = self.size(dimension, 2 * block + 3)
            factor = (size / last_size) ** power
            is_dear = dimension in self.blocks and last.work * factor > _CHEAP
            if block > widest or is_dear or _elements(last) * factor > 4 * MOST_ELEMENTS["cpu"]:
                return
            refusals, left_out = len(self.examiner.refused), len(self.examiner.too_large)
            attempt = self._along(dimension, size)
            if len(self.examiner.refused) > refusals and block >= 8:  # it may take only round sizes
                size = self.size(dimension, 4 * block)
                attempt = self._along(dimension, size)
            if len(self.examiner.too_large) > left_out:
                return
            if attempt is not None:
                self._note_block(dimension, size, seen, attempt)
                power = max(1, *map(_changed_axes, last.args, attempt.args))
                last, last_size, seen = attempt, size, seen | blocks_of(attempt)

    def _along(self, dimension: str, size: int) -> Attempt | None:
        label = f"more than one block along {dimension}"
        return self.run(label, {dimension: size}, dimension, is_extreme=True)

    def _note_block(self, dimension: str, size: int, seen: set[int], attempt: Attempt) -> None:
        if dimension in self.blocks or len(attempt.accesses) <= len(self.base.accesses):
            return
        before, after = (n // self.family.steps[dimension] for n in (self.small[dimension], size))
        crossed = [b for b in seen if math.ceil(after / b) > math.ceil(before / b)]
        self.blocks[dimension] = max(crossed, default=1)
        if _programs(attempt) > _programs(self.base):
            self.spread.append(dimension)

    def reach_a_second_group(self) -> None:
        constants = (item for launch in self.base.launches for item in launch.constants.items())
        groups = [int(n) for name, n in constants if "group" in name.lower() and 1 < n <= 64]
        group = max(groups, default=_USUAL_GROUP)
        two_each = {d: size for d, size in self.past_the_blocks(1).items() if d in self.spread}
        for dimension in self.spread:
            size = self.past_the_blocks(group + 1)[dimension]
            self.run(f"many blocks along {dimension}", two_each | {dimension: size}, dimension)

    def turn_every_loop(self) -> None:
        """A persistent kernel's loop turns again only when there are more tiles than programs."""
        for count in _MANY_BLOCKS:
            for dimension in self.spread[:1]:
                if not single_turns(attempt for _, attempt in self.examiner.passed):
                    return
                sizes = {dimension: self.past_the_blocks(count)[dimension]}
                if self.run(f"very many blocks along {dimension}", sizes, dimension) is None:
                    return

    def fill_the_blocks(self, style: Style = Style()) -> None:  # noqa: B008
        """Round sizes, which are also those at which the compiler pipelines and vectorises."""
        sizes = {d: self.size(d, 2 * self.blocks.get(d, 16)) for d in self.family.steps}
        self.run("sizes that fill whole blocks", sizes, style=style)

    def try_config(self, config: int) -> None:
        setting, label = Setting(config=config), "another autotune config"
        small = self.run(label, {}, setting=setting)
        if small is None:
            return
        was, now = (_config_of(attempt) for attempt in (self.base, small))
        blocks = {
            dimension: max((now.get(key, n) for key, n in was.items() if n == block), default=block)
            for dimension, block in self.blocks.items()
        }
        self.run(label, self.past_the_blocks(1, blocks), setting=setting)


def _config_of(attempt: Attempt) -> dict[tuple[str, str], int]:
    return {
        (launch.kernel, name): value
        for launch in attempt.launches
        for name, value in launch.config.items()
        if type(value) is int and name not in _NOT_BLOCKS
    }


def _changed_axes(before: object, after: object) -> int:
    if not isinstance(before, Tensor) or not isinstance(after, Tensor):
        return 0
    return sum(a != b for a, b in zip(before.shape, after.shape, strict=False))
