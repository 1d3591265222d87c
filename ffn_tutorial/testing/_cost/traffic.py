"""What was counted: the bytes that each line moves, and what follows from them."""

import collections
from dataclasses import dataclass, field, replace
from typing import Any

from .._checker.trace import SourceLine

CACHED = 2**20  # a tensor of at most this many bytes stays in the cache between its loads


@dataclass(eq=False)
class Buffer:
    """One tensor's memory."""

    name: str  # the launcher's name for it, or else a kernel's
    size: int
    holds_integers: bool
    is_wanted: bool = False  # an argument or a result, as opposed to something in between


@dataclass
class Flow:
    """What one line moves to or from one tensor, in all programs together."""

    kind: str  # "load", "store" or "atomic"
    buffer: Buffer
    line: SourceLine | None
    bytes: float = 0
    sector_bytes: float = 0  # of the 32-byte sectors that it touches
    lanes: int = 0  # in its block
    itemsize: int = 0
    repeats: SourceLine | None = None  # an earlier load of the same program, of the same elements

    @property
    def line_number(self) -> int | None:
        return self.line.number if self.line else None

    @property
    def is_cached(self) -> bool:
        return self.kind == "load" and self.buffer.size <= CACHED

    @property
    def is_coalesced(self) -> bool:
        return self.bytes >= 0.8 * self.sector_bytes

    @property
    def far_bytes(self) -> float:
        """An atomic reads and writes. Loading a small tensor again costs next to nothing."""
        if self.is_cached:
            return min(self.bytes, self.buffer.size)
        return self.bytes * (2 if self.kind == "atomic" else 1)


@dataclass
class Launch:
    kernel: str
    programs: int = 0
    flows: list[Flow] = field(default_factory=list)
    busiest_share: float = 0  # of the launch's bytes, that one program moves
    unused_bytes: float = 0  # loaded, from large tensors, by programs that then write nothing
    has_product: bool = False
    is_sampled: bool = False
    is_counted: bool = False  # False if even one program was too much to interpret

    def add_up(self, programs: list[dict[Any, Flow]], weights: list[float]) -> None:
        """programs: the flows of each that ran, by line. weights: how many each stands for."""
        totals: dict[Any, Flow] = {}
        for program, weight in zip(programs, weights, strict=True):
            if all(flow.kind == "load" for flow in program.values()):
                self.unused_bytes += weight * sum(
                    f.bytes for f in program.values() if not f.is_cached
                )
            for key, flow in program.items():
                total = totals.setdefault(key, replace(flow, bytes=0, sector_bytes=0))
                total.bytes += weight * flow.bytes
                total.sector_bytes += weight * flow.sector_bytes
        self.flows = list(totals.values())
        if everything := sum(flow.bytes for flow in self.flows):
            busiest = max(sum(flow.bytes for flow in program.values()) for program in programs)
            self.busiest_share = busiest / everything

    @property
    def far_bytes(self) -> float:
        return sum(flow.far_bytes for flow in self.flows)

    @property
    def working_programs(self) -> int:
        """How many would share the bytes, if each moved as much as the busiest."""
        return round(1 / self.busiest_share) if self.busiest_share else self.programs


@dataclass
class Count:
    launches: list[Launch] = field(default_factory=list)
    by_torch: list[tuple[str, Flow]] = field(default_factory=list)  # with the function's name

    @property
    def is_whole(self) -> bool:
        return all(launch.is_counted for launch in self.launches)

    @property
    def flows(self) -> list[Flow]:
        return [flow for launch in self.launches for flow in launch.flows]

    def bytes_of(self, kind: str) -> int:
        return round(sum(flow.bytes for flow in self.flows if flow.kind in (kind, "atomic")))

    @property
    def coalescing(self) -> float:
        return _used_share(self.flows)

    @property
    def far_coalescing(self) -> float:
        return _used_share([flow for flow in self.flows if not flow.is_cached])

    @property
    def far_bytes(self) -> float:
        """With PyTorch's."""
        return sum(flow.far_bytes for flow in self._all_flows())

    @property
    def least_bytes(self) -> float:
        """Each argument and result once, or as much of it as is used."""
        moved: dict[tuple[Buffer, bool], float] = collections.defaultdict(float)
        for flow in self._all_flows():
            if flow.buffer.is_wanted:
                moved[flow.buffer, flow.kind == "load"] += flow.bytes
        return sum(min(total, buffer.size) for (buffer, _), total in moved.items())

    @property
    def traffic(self) -> float:
        return self.far_bytes / self.least_bytes if self.least_bytes else 1.0

    @property
    def main_launches(self) -> list[Launch]:
        """Those that move a good part of the bytes, or would if they could be counted."""
        most = max((launch.far_bytes for launch in self.launches), default=0)
        return [x for x in self.launches if x.far_bytes >= most / 4 or not x.is_counted]

    def _all_flows(self) -> list[Flow]:
        return self.flows + [flow for _, flow in self.by_torch]


def _used_share(flows: list[Flow]) -> float:
    touched = sum(flow.sector_bytes for flow in flows)
    return sum(flow.bytes for flow in flows) / touched if touched else 1.0
