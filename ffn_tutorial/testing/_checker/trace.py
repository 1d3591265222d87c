"""A record of every launch and, in the interpreter, of every address that it touched."""

import collections
import contextlib
import dis
import functools
import linecache
import math
import operator
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from torch import Tensor

from ..._hooks.overrides import without_overrides
from .statements import statement_at

if TYPE_CHECKING:
    from ..._hooks.watching import Operation

_PACKAGE = Path(__file__).parents[2]
_MOST_LANES = 10**8  # about a gigabyte of records
_MOST_WORK_BETWEEN_ACCESSES = 5.0
_STUCK_AFTER = 1000  # accesses


def work_of_an_access(lanes: int) -> float:
    """Work is counted and not timed, so that every machine does the same. It is roughly seconds."""
    return 1e-4 + lanes * 3e-8


def work_of_an_operation(lanes: int) -> float:
    return 6e-5 + lanes * 1.5e-8


class TooManyAccesses(Exception):
    """Raised in a kernel, so that an endless loop cannot fill the memory with its trace."""


class TooMuchWork(Exception):
    """Raised in a kernel, when an input turns out too large to interpret."""


class Site(NamedTuple):
    """One load, store or atomic of the source."""

    file: str
    function: str
    instruction: int
    loop: int | None  # where the innermost loop round it begins


class SourceLine(NamedTuple):
    function: str
    number: int  # within its file or notebook cell
    text: str  # the whole statement that starts there
    in_package: bool = False

    def __str__(self) -> str:
        return f"line {self.number}, in {self.function}: {self.text}"


def learners_line(frame: FrameType, number: int) -> SourceLine | None:
    """The statement at that line of `frame`, unless it belongs to Triton, PyTorch or the checker."""
    module = frame.f_globals.get("__name__", "")
    library = module.partition(".")[0]
    if library in ("triton", "torch", "numpy", "contextlib", "inspect") or (
        library == "ffn_tutorial" and not module.startswith("ffn_tutorial.kernels")
    ):
        return None
    number, text = statement_at(linecache.getlines(frame.f_code.co_filename), number)
    return SourceLine(frame.f_code.co_name, number, text, library == "ffn_tutorial")


@dataclass(frozen=True)
class Region:
    """Where a tensor's elements lie in memory."""

    name: str
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int
    storage: int

    @classmethod
    def of(cls, name: str, x: Tensor) -> "Region":
        storage = x.untyped_storage().data_ptr()
        return cls(name, x.data_ptr(), tuple(x.shape), x.stride(), x.element_size(), storage)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def is_contiguous(self) -> bool:
        steps = enumerate(zip(self.shape, self.strides, strict=True))
        return all(n == 1 or step == math.prod(self.shape[d + 1 :]) for d, (n, step) in steps)

    def locate(self, addresses: np.ndarray) -> np.ndarray:
        """Each address's index in the flattened tensor, or -1 if it is not an element."""
        rest = (addresses - self.address) // self.itemsize
        if self.is_contiguous:
            return np.where((rest >= 0) & (rest < self.size), rest, -1)
        index = np.zeros_like(rest)
        for d in sorted(range(len(self.shape)), key=lambda d: -self.strides[d]):
            if self.shape[d] > 1 and self.strides[d] > 0:
                step = np.clip(rest // self.strides[d], 0, self.shape[d] - 1)
                rest = rest - step * self.strides[d]
                index += step * math.prod(self.shape[d + 1 :])
        return np.where((rest == 0) & (self.size > 0), index, -1)


@dataclass
class Access:
    """One `tl.load`, `tl.store` or atomic of one program. The arrays have the block's shape."""

    kind: str  # "load", "store" or "atomic"
    program: tuple[int, ...]
    turn: int  # how often this program had already run this operation, by way of the same calls
    region: Region  # the kernel argument that the pointer came from
    offsets: np.ndarray  # in elements, from that argument's first
    active: np.ndarray  # False where masked
    outside: np.ndarray  # active, yet not an element of the tensor
    line: SourceLine | None
    site: Site | None
    values: np.ndarray | None  # what a store wrote
    rounding: float  # the epsilon of their dtype, or 0 for integers
    acquires: bool
    releases: bool
    callers: tuple[SourceLine, ...] = ()  # if `line` is in a helper, out to the kernel

    @property
    def source(self) -> str:
        """Its statement, and under it each call that led there."""
        return "\n".join([str(self.line or ""), *(f"called from {x}" for x in self.callers)])

    @property
    def addresses(self) -> np.ndarray:
        return self.region.address + self.offsets * self.region.itemsize

    @property
    def index(self) -> np.ndarray:
        """Each lane's index in the flattened tensor, or -1."""
        return self.region.locate(self.addresses)


@dataclass
class Launch:
    kernel: str
    from_package: bool
    regions: list[Region]
    constants: dict[str, int | float]  # the arguments that are plain numbers
    grid: tuple[int, ...] = ()  # known once a program has touched memory
    accesses: list[Access] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)  # its autotuner's choice, if it has one
    config_count: int = 1  # how many that choice was among
    arithmetic: dict[str, SourceLine | None] = field(default_factory=dict)  # each kind's first line


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, dict):
        yield from tensors_in(list(value.values()))
    elif hasattr(value, "block_shape") and hasattr(value, "base"):  # a tensor descriptor
        yield value.base


class Tracer:
    """Records launches, and stops each access outside a tensor before it happens."""

    def __init__(self, wholes: Sequence[Tensor] = (), most_work: float = math.inf) -> None:
        """wholes: tensors that a pointer into one part may fairly reach all of. It may grow."""
        self.launches: list[Launch] = []
        self.sees_addresses = False
        self.work = self._work_before = self._work_at_access = 0.0
        self._first_program: tuple[int, ...] = ()
        self._wholes, self._most_work = wholes, most_work
        self._alive: list[Tensor] = []  # so that no address is used twice in one trace
        self._lanes = 0
        self._described: set[int] = set()
        self._tagged: set[int] = set()
        self._turns: collections.Counter[Any] = collections.Counter()

    @contextlib.contextmanager
    def recording(self) -> Iterator["Tracer"]:
        from ..._hooks.arithmetic import watch_arithmetic
        from ..._hooks.launches import observe_launches
        from ..._hooks.watching import watch_memory
        from ...kernels.common.checks import INTERPRETED

        with observe_launches(self._launch), contextlib.ExitStack() as stack:
            if INTERPRETED.value:
                self.sees_addresses = stack.enter_context(watch_memory(self))
                stack.enter_context(watch_arithmetic(self._note_arithmetic, self._count_operation))
            yield self

    @contextlib.contextmanager
    def _launch(self, function: Any, arguments: dict[str, Any]) -> Iterator[None]:
        with without_overrides():
            named = [(name, x) for name, value in arguments.items() for x in tensors_in(value)]
            regions = [Region.of(name, x) for name, x in named]
            self._alive += [x for _, x in named]
            self._described = {
                i for i, (name, _) in enumerate(named) if hasattr(arguments[name], "block_shape")
            }
            self._tagged.clear()
            self._turns.clear()
            numbers = {name: v for name, v in arguments.items() if isinstance(v, (int, float))}
            from_package = Path(function.__code__.co_filename).is_relative_to(_PACKAGE)
            self.launches.append(Launch(function.__name__, from_package, regions, numbers))
            yield

    def note_config(self, config: dict[str, Any], configs: int) -> None:
        """A tuner is about to run the kernel. Only its last run is kept."""
        if self.launches:
            launch = self.launches[-1]
            launch.constants |= {name: v for name, v in config.items() if isinstance(v, int)}
            launch.config, launch.config_count = config, configs
            launch.grid, launch.accesses = (), []
            self._tagged.clear()
            self._turns.clear()

    def _count_operation(self, lanes: int) -> None:
        self.work += work_of_an_operation(lanes)
        if self.work - self._work_at_access > _MOST_WORK_BETWEEN_ACCESSES:
            raise TooManyAccesses(
                "It goes on computing, and stores nothing: is there an endless loop?"
            )

    def _note_arithmetic(self, kind: str) -> None:
        if self.launches and kind not in self.launches[-1].arithmetic:
            self.launches[-1].arithmetic[kind] = current_line()[0]

    def tag(self, tensor: Tensor) -> int:
        regions = self.launches[-1].regions if self.launches else []
        for i, region in enumerate(regions):
            if i not in self._tagged and Region.of(region.name, tensor) == region:
                self._tagged.add(i)
                return i + 1
        return 0

    def access(
        self,
        operation: "Operation",
        program: tuple[int, ...],
        grid: tuple[int, ...],
        tags: np.ndarray,
        addresses: np.ndarray,
        active: np.ndarray,
    ) -> np.ndarray:
        allowed = active.copy()
        if not self.launches:  # launched through .run(), which names no arguments
            return allowed
        launch = self.launches[-1]
        if not launch.grid:  # a grid function may give Triton scalars
            launch.grid = tuple(map(operator.index, grid))
            self._first_program, self._work_before = program, self.work
        self._count(program, active.size)
        line, site = current_line()
        in_helper = site is not None and site.function != launch.kernel
        calls = _calls_from(launch.kernel) if in_helper else ()
        callers = tuple(caller for caller, _ in calls[1:])
        place = (program, calls or site)
        turn = self._turns[place]
        self._turns[place] += 1
        first_tag = tags.flat[0]
        for tag in [first_tag] if (tags == first_tag).all() else np.unique(tags):
            lanes = active & (tags == tag)
            if not 0 < tag <= len(launch.regions):  # an address that the kernel read from memory
                continue
            region = launch.regions[tag - 1]
            outside = lanes & (region.locate(addresses) < 0)
            for whole in self._wholes if outside.any() else ():
                other = Region.of("whole", whole)
                if other.storage == region.storage or tag - 1 in self._described:
                    outside &= other.locate(addresses) < 0
            allowed &= ~outside
            offsets = (addresses - region.address) // region.itemsize
            where = (tuple(program), turn, region, offsets, lanes, outside, line, site)
            launch.accesses.append(Access(operation.kind, *where, *operation[1:], callers))
        return allowed

    def _count(self, program: tuple[int, ...], lanes: int) -> None:
        self._lanes += lanes
        self.work += work_of_an_access(lanes)
        foreseen = self._work_at_access = self.work
        if program == self._first_program:  # the others will do as much
            others = math.prod(self.launches[-1].grid) - 1
            foreseen += others * (self.work - self._work_before)
        is_over = foreseen > self._most_work
        if self._lanes > _MOST_LANES or (is_over and _is_stuck(self.launches[-1])):
            raise TooManyAccesses("It goes on loading and storing: is there an endless loop?")
        if is_over:
            raise TooMuchWork


def _is_stuck(launch: Launch) -> bool:
    """One program keeps to the same places, or has left its tensors, and waits on no other."""
    latest = launch.accesses[-_STUCK_AFTER:]
    if len(latest) < _STUCK_AFTER or latest[0].program != latest[-1].program:
        return False
    useful = [access for access in latest if (access.active & ~access.outside).any()]
    places = {(access.site, access.offsets.flat[0]) for access in useful}
    is_waiting = any(access.acquires for access in latest)
    return len(places) <= len({access.site for access in latest}) and not is_waiting


def current_line() -> tuple[SourceLine | None, Site | None]:
    """The learner's line that is running, and this very operation on it."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if line := learners_line(frame, frame.f_lineno):
            return line, _site(frame.f_code, frame.f_lasti)
        frame = frame.f_back
    return None, None


def _calls_from(kernel: str) -> tuple[tuple[SourceLine, int], ...]:
    """Where each running function is, out to the kernel. A helper's load is one for each caller."""
    calls = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if line := learners_line(frame, frame.f_lineno):
            calls.append((line, _site(frame.f_code, frame.f_lasti).instruction))
            if frame.f_code.co_name == kernel:
                break
        frame = frame.f_back
    return tuple(calls)


@functools.lru_cache(maxsize=1024)
def _site(code: CodeType, offset: int) -> Site:
    operations = list(dis.get_instructions(code))
    # Once Python has specialised an instruction, a frame may point into the cache that follows it.
    instruction = max(op.offset for op in operations if op.offset <= offset)
    jumps = [op for op in operations if "BACKWARD" in op.opname]
    starts = [jump.argval for jump in jumps if jump.argval <= instruction <= jump.offset]
    return Site(code.co_filename, code.co_name, instruction, max(starts, default=None))
