"""The result of `measure`, which pictures also read."""

import re
from dataclasses import replace

from ..bench._results import Row


def as_recorded(row: Row) -> Row:
    """The recorded run timed the solved exercises, so none of its contenders is the learner's."""

    def renamed(name: str) -> str:
        name = re.sub(r"\byours\b", "the solution", name, flags=re.I)
        return re.sub(r"\byour\b", "the solution's", name, flags=re.I)

    timings = {renamed(name): timing for name, timing in row.timings.items()}
    return replace(row, title=renamed(row.title), timings=timings)


class Measurement:
    """What `measure` found. `microseconds` maps each contender to its median time."""

    def __init__(self, row: Row | None, recorded: bool) -> None:
        self._row = as_recorded(row) if row and recorded else row  # as pictures show it
        self.recorded = recorded
        self.device = row.hardware.gpu if row else ""
        self.microseconds = {name: t.median_us for name, t in row.timings.items()} if row else {}

    def _ipython_display_(self) -> None:
        """`measure` has already shown it."""
