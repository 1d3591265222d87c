"""Holding a call's figures to a budget."""

from collections.abc import Iterator
from typing import NamedTuple

from .._checker.spec import Budget
from . import advice
from .figures import Figures

GPU = "sm_90"  # every budget is counted for it, whatever the machine has
TOO_MANY_BYTES, NO_TMA = "too-many-bytes", "no-tma"
_TRAFFIC = (
    advice.READ_TWICE,
    advice.REREAD,
    advice.UNUSED,
    advice.REWRITTEN,
    advice.ROUND_TRIP,
    advice.BY_TORCH,
)


class Miss(NamedTuple):
    cause: str
    clause: str  # holds no figure, so that a verdict reads the same under any Triton
    advised_by: tuple[str, ...]


def misses(figures: Figures, budget: Budget) -> Iterator[Miss]:
    """A figure that is unknown misses nothing."""
    count = figures.whole_count
    if (figures.worst(lambda kernel: kernel.shared_memory) or 0) > figures.target.shared_memory:
        yield Miss(advice.TOO_LARGE, "it needs too much shared memory", (advice.TOO_LARGE,))
    if any(launch.working_programs < budget.programs for launch in figures.main_launches):
        yield Miss(advice.FEW_PROGRAMS, "too few programs share the work", (advice.FEW_PROGRAMS,))
    if count and count.far_coalescing < budget.coalescing:
        yield Miss(advice.UNCOALESCED, "its accesses are not coalesced", (advice.UNCOALESCED,))
    if (figures.worst(lambda kernel: kernel.spilled_bytes) or 0) > budget.spilled_bytes:
        yield Miss(advice.SPILLS, "it spills registers", (advice.SPILLS,))
    if count and any(
        f.kind == "load" and f.buffer.is_wanted and not f.is_cached for _, f in count.by_torch
    ):
        yield Miss(advice.BY_TORCH, "PyTorch copies a large argument", (advice.BY_TORCH,))
    if count and count.traffic > budget.traffic:
        yield Miss(TOO_MANY_BYTES, "it moves too many bytes", _TRAFFIC)
    if any(width < budget.load_bytes for width, *_ in figures.main_loads()):
        yield Miss(advice.NARROW, "its loads are too narrow", (advice.NARROW,))
    if any(found.kind == advice.NO_TENSOR_CORES for found in advice.all_advice(figures)):
        yield Miss(advice.NO_TENSOR_CORES, "it uses no tensor cores", (advice.NO_TENSOR_CORES,))
    if budget.needs_tma and figures.main_loads() and not figures.loads_whole_tiles:
        yield Miss(NO_TMA, "its loads do not go through tensor descriptors", ())
