"""A GPU in miniature, with a clock of its own, for judging a timer on any machine."""

from typing import Any

LAUNCH_SECONDS = 2e-6


class PretendGpu:
    """Runs queued work in the background. The first call compiles, which holds up the host."""

    def __init__(self, run_seconds: float, compile_seconds: float) -> None:
        self._run, self._compile = run_seconds, compile_seconds
        self._now = self._busy_until = 0.0
        self.calls = 0
        self.readings: list[tuple[int, bool]] = []  # at each: calls so far, and whether busy

    def call(self) -> None:
        self._now += LAUNCH_SECONDS + (0 if self.calls else self._compile)
        self._busy_until = max(self._busy_until, self._now) + self._run
        self.calls += 1

    def synchronize(self) -> None:
        self._now = max(self._now, self._busy_until)

    def clock(self) -> float:
        self.readings.append((self.calls, self._busy_until > self._now))
        return self._now

    def time_with(self, timer: Any) -> Any:
        """The timer's answer, to two digits: whether it counts the launch is its own affair."""
        seconds = timer(self.call, self.synchronize, self.clock)
        return float(f"{seconds:.2g}") if isinstance(seconds, float) else seconds
