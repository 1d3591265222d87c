"""The result of `measure`, which pictures also read."""

from ..bench._results import Row


class Measurement:
    """What `measure` found. `microseconds` maps each contender to its median time."""

    def __init__(self, row: Row | None, recorded: bool) -> None:
        self._row = row
        self.recorded = recorded
        self.device = row.hardware.gpu if row else ""
        self.microseconds = {name: t.median_us for name, t in row.timings.items()} if row else {}

    def _ipython_display_(self) -> None:
        """`measure` has already shown it."""
