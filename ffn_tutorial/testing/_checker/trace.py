"""A record of every launch and, in the interpreter, of every address that it touched."""

import collections
import contextlib
import linecache
import math
import operator
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..._hooks.overrides import without_overrides

_PACKAGE = Path(__file__).parents[2]
_MOST_LANES = 10**8  # about a gigabyte of records


class TooManyAccesses(Exception):
    """Raised in a kernel, so that an endless loop cannot fill the memory with its trace."""


class SourceLine(NamedTuple):
    function: str
    number: int  # within its file or notebook cell
    text: str

    def __str__(self) -> str:
        return f"line {self.number}, in {self.function}: {self.text}"


def learners_line(frame: FrameType, number: int) -> SourceLine | None:
    """That line of `frame`, unless it belongs to Triton, PyTorch or the checker."""
    module = frame.f_globals.get("__name__", "")
    library = module.partition(".")[0]
    if library in ("triton", "torch", "numpy", "contextlib", "inspect") or (
        library == "ffn_tutorial" and not module.startswith("ffn_tutorial.kernels")
    ):
        return None
    text = linecache.getline(frame.f_code.co_filename, number).strip()
    return SourceLine(frame.f_code.co_name, number, text)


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

    def locate(self, addresses: np.ndarray) -> np.ndarray:
        """Each address's index in the flattened tensor, or -1 if it is not an element."""
        rest = (addresses - self.address) // self.itemsize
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
    turn: int  # how often this program had already run this operation
    region: Region  # the kernel argument that the pointer came from
    offsets: np.ndarray  # in elements, from that argument's first
    active: np.ndarray  # False where masked
    outside: np.ndarray  # active, yet not an element of the tensor
    line: SourceLine | None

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

    def __init__(self, inputs: Sequence[Tensor] = ()) -> None:
        self.launches: list[Launch] = []
        self.sees_addresses = False
        self._inputs = [Region.of("input", x) for x in inputs]
        self._alive: list[Tensor] = []  # so that no address is used twice in one trace
        self._lanes = 0
        self._described: set[int] = set()
        self._tagged: set[int] = set()
        self._turns: collections.Counter[Any] = collections.Counter()

    @contextlib.contextmanager
    def recording(self) -> Iterator["Tracer"]:
        from ..._hooks.launches import observe_launches
        from ..._hooks.watching import watch_memory
        from ...kernels.common.checks import INTERPRETED

        watching = watch_memory(self) if INTERPRETED.value else contextlib.nullcontext(False)
        with observe_launches(self._launch), watching as self.sees_addresses:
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

    def tag(self, tensor: Tensor) -> int:
        regions = self.launches[-1].regions if self.launches else []
        for i, region in enumerate(regions):
            if i not in self._tagged and Region.of(region.name, tensor) == region:
                self._tagged.add(i)
                return i + 1
        return 0

    def access(
        self,
        kind: str,
        program: tuple[int, ...],
        grid: tuple[int, ...],
        tags: np.ndarray,
        addresses: np.ndarray,
        active: np.ndarray,
    ) -> np.ndarray:
        allowed = active.copy()
        if not self.launches:  # launched through .run(), which names no arguments
            return allowed
        self._lanes += active.size
        if self._lanes > _MOST_LANES:
            raise TooManyAccesses("It goes on loading and storing: is there an endless loop?")
        launch = self.launches[-1]
        launch.grid = tuple(map(operator.index, grid))  # a grid function may give Triton scalars
        line, place = current_line()
        turn = self._turns[program, place]
        self._turns[program, place] += 1
        for tag in np.unique(tags):
            lanes = active & (tags == tag)
            if not 0 < tag <= len(launch.regions):  # an address that the kernel read from memory
                continue
            region = launch.regions[tag - 1]
            outside = lanes & (region.locate(addresses) < 0)
            # A pointer into one part of an input may fairly reach the rest of that input.
            for other in self._inputs if outside.any() else ():
                if other.storage == region.storage or tag - 1 in self._described:
                    outside &= other.locate(addresses) < 0
            allowed &= ~outside
            offsets = (addresses - region.address) // region.itemsize
            launch.accesses.append(
                Access(kind, tuple(program), turn, region, offsets, lanes, outside, line)
            )
        return allowed


def current_line() -> tuple[SourceLine | None, Any]:
    """The learner's line that is running, and a key for this very operation on it."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if line := learners_line(frame, frame.f_lineno):
            return line, (frame.f_code, frame.f_lasti)
        frame = frame.f_back
    return None, None
