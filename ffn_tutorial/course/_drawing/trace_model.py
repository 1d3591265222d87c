"""What the trace picture shows: a launch cut into steps, each with its maps and its captions."""

import functools
import itertools
import textwrap
from typing import NamedTuple

import numpy as np

from ...testing._checker.maps import Cell, Map
from ...testing._checker.places import places_of
from ...testing._checker.trace import Access, Launch, Region

Step = list[Access]
_MOST_CAPTIONS = 7
_LETTERS = 116  # that fit across the picture


class Caption(NamedTuple):
    """One row of text above the maps."""

    source: str
    counts: str = ""
    is_fault: bool = False


class LaunchView:
    """One launch, as programs and their steps. A step ends where a loop turns or is left."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.programs = list(itertools.product(*map(range, launch.grid)))
        by_program: dict[tuple[int, ...], list[Access]] = {p: [] for p in self.programs}
        for access in launch.accesses:
            by_program[access.program].append(access)
        self.steps: list[list[Step]] = [
            [list(step) for _, step in itertools.groupby(accesses, lambda a: a.turn)] or [[]]
            for accesses in by_program.values()
        ]
        places = places_of(launch.accesses, launch.accesses)
        self._places = dict(zip(map(id, launch.accesses), places, strict=True))

    def most_telling(self) -> tuple[int, int]:
        """The (program, step) to open on.

        It is the first to go out of bounds, or else the last to store over another program's work,
        or else the last to mask the most loads.
        """
        ranks = {}
        writers = {region: np.full(region.size, -1) for region in self.launch.regions}
        for program, steps in enumerate(self.steps):
            for number, step in enumerate(steps):
                if any(access.outside.any() for access in step):
                    return program, number
                overwrites = False
                for store in (a for a in step if a.kind == "store"):
                    index = store.index[store.active & (store.index >= 0)]
                    overwrites |= not np.isin(writers[store.region][index], (-1, program)).all()
                    writers[store.region][index] = program
                loads = [a for a in step if a.kind == "load" and a.active.any()]
                masked = sum(not a.active.all() for a in loads)
                ranks[program, number] = (overwrites, bool(loads), masked)
        return max(reversed(ranks), key=ranks.__getitem__)

    def panel(self, region: Region, program: int, step: int) -> Map:
        """One tensor argument. Its margins are the same at every step."""
        accesses = [(a, self._places[id(a)]) for a in self.launch.accesses if a.region == region]
        panel = Map.blank(region, [places for _, places in accesses])
        stored_by_others = np.zeros(panel.cells.shape, dtype=bool)
        current = self.programs[program]
        for access, places in accesses:
            done = (access.active & ~access.outside).ravel() & ~places.wrapped
            if access.program == current:
                panel.paint(places, done, Cell.OTHER_STEP)
            elif access.kind != "load":
                stored_by_others[panel.cells_of(places, done)] |= access.kind == "store"
                if access.program < current:
                    panel.paint(places, done, Cell.WRITTEN_EARLIER)
        for access in (a for a in self.steps[program][step] if a.region == region):
            panel.add(access, self._places[id(access)])
        panel.cells[(panel.cells == Cell.WRITTEN) & stored_by_others] = Cell.CONFLICT
        return panel

    def captions(self, step: Step) -> list[Caption]:
        """If a step has too many accesses to list, those that are at fault are kept."""
        if not step:
            return [Caption("This program touches no memory.")]
        ranked = sorted(range(len(step)), key=lambda i: not self._is_at_fault(step[i]))
        shown = ranked if len(step) <= _MOST_CAPTIONS else ranked[: _MOST_CAPTIONS - 1]
        captions = [row for i in sorted(shown) for row in self._captions_of(step[i])]
        return captions + [Caption(f"and {len(step) - len(shown)} more")] * (shown != ranked)

    @functools.cached_property
    def most_captions(self) -> int:
        return max(len(self.captions(step)) for steps in self.steps for step in steps)

    def _is_at_fault(self, access: Access) -> bool:
        return bool(access.outside.any() or self._places[id(access)].wrapped.any())

    def _captions_of(self, access: Access) -> list[Caption]:
        """Its whole statement, beside such counts as "x_ptr: 5 read, 3 masked"."""
        wrapped = self._places[id(access)].wrapped.sum()
        done = (access.active & ~access.outside).sum() - wrapped
        counts = {
            "read" if access.kind == "load" else "written": done,
            "masked": (~access.active).sum(),
            "PAST THE EDGE": wrapped,
            "OUT OF BOUNDS": access.outside.sum(),
        }
        summary = ", ".join(f"{n} {what}" for what, n in counts.items() if n)
        summary, is_fault = f"{access.region.name}: {summary}", self._is_at_fault(access)
        sources = [f"{access.line.number:>3}  {access.line.text}"] if access.line else []
        if is_fault:
            sources += [f"     called from line {x.number}: {x.text}" for x in access.callers]
        width = max(int(_LETTERS - 1.1 * len(summary)), 30)
        first, *rest = [row for source in sources for row in _wrapped(source, width)] or [""]
        return [Caption(first, summary, is_fault), *map(Caption, rest)]

    def program_name(self, program: int) -> str:
        """Its id and the grid, without the axes that the grid does not use."""
        axes = max([1, *(axis + 1 for axis, size in enumerate(self.launch.grid) if size > 1)])
        ids = self.programs[program][:axes]
        return f"program {ids[0] if axes == 1 else ids} of grid {self.launch.grid[:axes]}"


@functools.lru_cache(maxsize=256)
def _wrapped(source: str, width: int) -> list[str]:
    return textwrap.wrap(source, width, subsequent_indent=" " * 9, break_on_hyphens=False)
