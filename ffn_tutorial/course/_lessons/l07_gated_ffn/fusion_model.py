"""Which tensors each of the FFN's launches reads and writes, under a choice of fusions."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

BYTES_PER_VALUE = 2


class Launch(NamedTuple):
    steps: tuple[str, ...]
    weights: tuple[str, ...]
    reads: tuple[str, ...]
    writes: tuple[str, ...]


# In this order, each fusion joins two neighbours, and any choice of fusions can be run.
PLAIN_LAUNCHES = (
    Launch(("norm",), ("w_norm",), ("x",), ("h",)),
    Launch(("up product",), ("w_up",), ("h",), ("up",)),
    Launch(("gate product",), ("w_gate",), ("h",), ("gate",)),
    Launch(("SiLU",), (), ("gate",), ("activated",)),
    Launch(("multiply",), (), ("activated", "up"), ("gated",)),
    Launch(("down product",), ("w_down",), ("gated",), ("down",)),
    Launch(("add",), (), ("x", "down"), ("out",)),
)

# Each fusion, and the step that it joins to the launch before.
FUSIONS = {
    "SiLU with multiply": "multiply",
    "add in the down product": "add",
    "SiLU in the gate product": "SiLU",
    "gate and up together": "gate product",
}


class Sizes(NamedTuple):
    tokens: int
    hidden: int
    intermediate: int

    def bytes_of(self, tensors: Iterable[str]) -> int:
        values = {"w_norm": self.hidden}
        values |= dict.fromkeys(("w_gate", "w_up", "w_down"), self.hidden * self.intermediate)
        values |= dict.fromkeys(("x", "h", "down", "out"), self.tokens * self.hidden)
        values |= dict.fromkeys(
            ("up", "gate", "activated", "gated"), self.tokens * self.intermediate
        )
        return BYTES_PER_VALUE * sum(values[name] for name in tensors)

    def bytes_moved(self, launches: Iterable[Launch]) -> int:
        return sum(self.bytes_of((*one.weights, *one.reads, *one.writes)) for one in launches)


def _fuse(first: Launch, second: Launch) -> Launch:
    """What passes from one to the other stays in registers, and a shared input is read once."""
    new_reads = [name for name in second.reads if name not in (*first.writes, *first.reads)]
    still_needed = [name for name in first.writes if name not in second.reads]
    return Launch(
        first.steps + second.steps,
        first.weights + second.weights,
        (*first.reads, *new_reads),
        (*still_needed, *second.writes),
    )


def launches_with(fusions: Collection[str]) -> list[Launch]:
    joined = {FUSIONS[name] for name in fusions}
    launches: list[Launch] = []
    for launch in PLAIN_LAUNCHES:
        launches.append(_fuse(launches.pop(), launch) if launch.steps[0] in joined else launch)
    return launches
