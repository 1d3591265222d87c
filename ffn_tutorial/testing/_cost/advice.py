"""The one thing most worth improving.

Each finder gives its faults a severity: roughly the factor by which one alone can slow a kernel. That
only ranks them, and is never shown, since counts cannot predict a time.
"""

import collections
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .._checker.spec import Workload
from .._checker.trace import SourceLine
from .assembly import WIDEST
from .figures import Figures
from .traffic import CACHED, Buffer, Count
from .units import in_bytes

FEW_PROGRAMS, UNCOALESCED, SPILLS, NARROW = "few-programs", "uncoalesced", "spills", "narrow-loads"
UNUSED = "unused-loads"
READ_TWICE, REREAD, ROUND_TRIP, BY_TORCH = "read-twice", "reread", "round-trip", "by-torch"
TOO_LARGE, NO_TENSOR_CORES, REWRITTEN = "too-much-shared-memory", "no-tensor-cores", "rewritten"
_WORTH_SAYING = 1.15
_FEW_WORDS = 32  # bytes of spill that cost nothing


@dataclass(frozen=True)
class Advice:
    kind: str
    severity: float
    sentence: str
    line: SourceLine | None = None


def _too_large(figures: Figures) -> Iterator[Advice]:
    for kernel in figures.kernels:
        if kernel.shared_memory > (limit := figures.target.shared_memory):
            yield Advice(
                TOO_LARGE,
                float("inf"),
                f"`{kernel.name}` cannot launch: it needs {in_bytes(kernel.shared_memory)} of shared "
                f"memory, and the limit is {in_bytes(limit)}. Try a smaller tile or fewer stages.",
            )


def _spills(figures: Figures) -> Iterator[Advice]:
    for kernel in figures.kernels:
        if kernel.spilled_bytes > _FEW_WORDS:
            yield Advice(
                SPILLS,
                min(1 + kernel.spilled_bytes / 400, 20),
                f"`{kernel.name}` spills: its blocks do not fit in registers, so each thread sends "
                f"{in_bytes(kernel.spilled_bytes)} to slow memory. Try smaller blocks"
                + (", or more warps." if kernel.warps < 8 else "."),
            )


def _few_programs(figures: Figures) -> Iterator[Advice]:
    for launch in figures.main_launches:
        working, sms = launch.working_programs, figures.target.sms
        if working < sms and (launch.far_bytes > CACHED or not launch.is_counted):
            work, idle = f"the work of `{launch.kernel}`", f"most of the {sms} SMs sit idle"
            idle = idle if 2 * working < sms else idle.replace("most", "some")
            if working < 0.7 * launch.programs:
                fault = (
                    f"One of the {launch.programs:,} programs does {launch.busiest_share:.0%} of"
                )
            else:
                fault = (
                    "One program does all" if working == 1 else f"Only {working} programs do all"
                )
            sentence = f"{fault} {work}, so {idle}. Share it evenly among more programs."
            yield Advice(FEW_PROGRAMS, 0.8 * sms / working, sentence)


def _narrow_loads(figures: Figures) -> Iterator[Advice]:
    for width, flow, kernel in figures.main_loads():
        if width < WIDEST and flow.bytes > CACHED and flow.is_coalesced:
            threads = kernel.warps * figures.target.warp_size
            remedy = (
                f"A block of {flow.lanes:,} is too little for {threads} threads. Try a larger block, "
                "or fewer warps."
                if flow.lanes * flow.itemsize <= width * threads
                else "The compiler cannot prove that it may. Look for a width or a stride that is no "
                "multiple of 16, an index that is wrapped, clamped or loaded, or a ragged mask."
            )
            sentence = (
                f"Each thread loads `{flow.buffer.name}` {in_bytes(width)} at a time, and could "
            )
            yield Advice(NARROW, (WIDEST / width) ** 0.2, f"{sentence}load 16. {remedy}", flow.line)


def _no_tensor_cores(figures: Figures) -> Iterator[Advice]:
    for launch in figures.main_launches:
        kernel = figures.kernel_of(launch)
        if (
            launch.has_product
            and kernel
            and not kernel.tensor_core
            and figures.target_name != "sm_75"
        ):
            yield Advice(
                NO_TENSOR_CORES,
                4,
                f"The `tl.dot` in `{launch.kernel}` does not run on tensor cores. They take fp16 and "
                "bf16 blocks as they are, and fp32 ones only as TF32.",
            )


def _uncoalesced(count: Count) -> Iterator[Advice]:
    for flow in count.flows:
        if not flow.is_cached and not flow.is_coalesced:
            yield Advice(
                UNCOALESCED,
                1 + (flow.sector_bytes - flow.bytes) / count.far_bytes,
                f"The {flow.kind} of `{flow.buffer.name}` is not coalesced: it uses "
                f"{flow.bytes / flow.sector_bytes:.0%} of each 32-byte sector that it touches. Let "
                "each block cover runs of neighbouring addresses.",
                flow.line,
            )


def _read_twice(count: Count) -> Iterator[Advice]:
    for flow in count.flows:
        if flow.repeats and not flow.is_cached:
            passes = 1 + sum(bool(f.repeats) and f.buffer is flow.buffer for f in count.flows)
            times = "twice" if passes == 2 else f"{passes} times"
            yield Advice(
                READ_TWICE,
                max(count.far_bytes / (count.far_bytes - flow.bytes), _WORTH_SAYING),
                f"Each program loads `{flow.buffer.name}` {times}: this reads again what line "
                f"{flow.repeats.number} read. Can one load serve both?",
                flow.line,
            )


def _rereads(count: Count) -> Iterator[Advice]:
    """What programs share, they each load. A product cannot avoid that, and can only lessen it."""
    for launch in count.main_launches:
        loads = [f for f in launch.flows if f.kind == "load" and not f.is_cached and not f.repeats]
        totals: dict[Buffer, float] = collections.defaultdict(float)
        for flow in loads:
            totals[flow.buffer] += flow.bytes
        tile = max((flow.lanes for flow in launch.flows if flow.kind != "load"), default=1)
        for flow in sorted(loads, key=lambda flow: -totals[flow.buffer]):
            times, excess = (
                totals[flow.buffer] / flow.buffer.size,
                totals[flow.buffer] - flow.buffer.size,
            )
            sentence = f"`{flow.buffer.name}` is loaded {times:.0f} times over."
            if launch.has_product and times >= 3:
                remedy = "A larger tile uses each value that it loads more often."
                yield Advice(
                    REREAD,
                    (128 * 64 / tile) ** 0.4 * (times > 8),
                    f"{sentence} {remedy}",
                    flow.line,
                )
            elif not launch.has_product and times >= 1.9:
                remedy = (
                    "The cache serves some of that. Can a program do more with what it has loaded?"
                )
                severity = (count.far_bytes / (count.far_bytes - excess)) ** 0.3
                yield Advice(REREAD, severity, f"{sentence} {remedy}", flow.line)


def _idle_loads(count: Count) -> Iterator[Advice]:
    for launch in count.main_launches:
        if launch.unused_bytes > CACHED:
            yield Advice(
                UNUSED,
                count.far_bytes / max(count.far_bytes - launch.unused_bytes, 1),
                f"Some programs of `{launch.kernel}` store nothing, yet load "
                f"{in_bytes(launch.unused_bytes)} between them. Let them leave at once.",
            )


def _rewrites(count: Count) -> Iterator[Advice]:
    for flow in count.flows:
        if flow.kind != "load" and flow.bytes > max(2 * flow.buffer.size, CACHED):
            yield Advice(
                REWRITTEN,
                1 + flow.bytes / count.far_bytes,
                f"`{flow.buffer.name}` is written {flow.bytes / flow.buffer.size:,.0f} times over. Let "
                "each program add up more before it writes, and launch fewer of them.",
                flow.line,
            )


def _round_trips(count: Count) -> Iterator[Advice]:
    for flow in count.flows:
        if flow.kind == "store" and not flow.buffer.is_wanted and flow.buffer.size > CACHED:
            yield Advice(
                ROUND_TRIP,
                1 + flow.bytes / count.far_bytes,
                f"`{flow.buffer.name}` is only a temporary, of {in_bytes(flow.bytes)}. "
                "Can it be smaller, or the kernel that writes it be fused with the one that reads it?",
                flow.line,
            )


def _by_torch(count: Count) -> Iterator[Advice]:
    for name, flow in count.by_torch:
        moved = sum(other.bytes for _, other in count.by_torch if other.line == flow.line)
        if moved > CACHED and not (
            name.removeprefix("new_").startswith("zero") and flow.buffer.is_wanted
        ):
            yield Advice(
                BY_TORCH,
                count.far_bytes / max(count.far_bytes - moved, count.least_bytes, 1),
                f"PyTorch moves {in_bytes(moved)} for `{name}`, in a launch of its own. Can your "
                "kernel do without that?",
                flow.line,
            )


_OF_FIGURES: list[Callable[[Figures], Iterator[Advice]]] = [
    _too_large, _spills, _few_programs, _narrow_loads, _no_tensor_cores,
]  # fmt: skip
_OF_COUNTS = [_uncoalesced, _read_twice, _rereads, _idle_loads, _rewrites, _round_trips, _by_torch]


def all_advice(figures: Figures) -> list[Advice]:
    """The worst first."""
    found = [advice for finder in _OF_FIGURES for advice in finder(figures)]
    if (count := figures.whole_count) and count.far_bytes:
        found += [advice for finder in _OF_COUNTS for advice in finder(count)]
    return sorted(found, key=lambda advice: -advice.severity)


def best_advice(figures: Figures, workload: Workload | None = None) -> Advice | None:
    """Never what the exercise's statement asks for."""
    asked = [READ_TWICE, REREAD] * bool(workload and workload.rereads)
    asked += [ROUND_TRIP] * bool(workload and workload.stages)
    worth_it = (a for a in all_advice(figures) if a.severity >= _WORTH_SAYING)
    return next((advice for advice in worth_it if advice.kind not in asked), None)
