"""Adding up what a call's loads and stores move. This happens in the interpreter's worker."""

import collections
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ..._hooks.arithmetic import PRODUCT, watch_arithmetic
from ..._hooks.autotuner import tuners_take
from ..._hooks.guard import ApiMoved
from ..._hooks.launches import observe_launches
from ..._hooks.overrides import without_overrides
from ..._hooks.sampling import EndOfLaunch, running_only
from ..._hooks.watching import Operation, watch_memory
from .._checker.absent_gpu import standing_in_for
from .._checker.arguments import leaves_of
from .._checker.sandbox import storage_of, with_memory
from .._checker.trace import current_line, work_of_an_access, work_of_an_operation
from .inputs import distinct_bytes, to_tensors
from .launcher import OnTheCpu, either_way
from .sampling import Sampler
from .traffic import Buffer, Count, Flow, Launch

SECTOR = 32
_MOST_WORK = 4.0  # of one launch, even if that leaves it uncounted


class _Steered(BaseException):
    """A launch that was only sampled wrote integers, which may now choose addresses or sizes."""

    def __init__(self, launch: int) -> None:
        self.launch = launch


class Counter:
    def __init__(self, allowance: float, whole: Sequence[int]) -> None:
        """whole: the launches that must not be sampled, by number."""
        self.count = Count()
        self._allowance, self._whole = allowance, whole
        self._buffers: dict[int, Buffer] = {}
        self._alive: list[Tensor] = []  # so that no address is used twice
        self._partly_written: dict[Buffer, int] = {}

    def buffer_of(self, x: Tensor, name: str = "") -> Buffer:
        if storage_of(x) not in self._buffers:
            self._alive.append(x)
            self._buffers[storage_of(x)] = Buffer(
                name, distinct_bytes(x), not x.is_floating_point()
            )
        buffer = self._buffers[storage_of(x)]
        buffer.name = buffer.name or name
        return buffer

    def note_torch(self, name: str, read: list[Tensor], written: list[Tensor]) -> None:
        for kind, tensors in (("load", read), ("store", written)):
            for x in tensors:
                self._require_whole(buffer := self.buffer_of(x))
                flow = Flow(kind, buffer, current_line()[0], distinct_bytes(x))
                self.count.by_torch.append((name.strip("_"), flow))

    def _require_whole(self, buffer: Buffer) -> None:
        if buffer in self._partly_written:
            raise _Steered(self._partly_written[buffer])

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with (
            tuners_take(0),
            running_only(
                lambda grid: self._sampler.choose_programs(grid),
                lambda turns: self._sampler.choose_turns(turns),
            ),
            observe_launches(self._launch),
            watch_memory(self) as sees_addresses,
            watch_arithmetic(self._note_arithmetic, lambda n: self._work(work_of_an_operation(n))),
        ):
            if not sees_addresses:
                raise ApiMoved("This release of Triton hides a kernel's addresses.")
            yield

    @contextlib.contextmanager
    def _launch(self, function: Any, arguments: dict[str, Any]) -> Iterator[None]:
        number, launch = len(self.count.launches), Launch(function.__name__, is_counted=True)
        self.count.launches.append(launch)
        allowance = math.inf if number in self._whole else self._allowance
        self._sampler = Sampler(allowance, self._end_program)
        self._targets: list[Tensor] = []
        self._ended: list[dict[Any, Flow]] = []  # each program's flows
        self._mine: dict[Any, Flow] = {}  # of the program that is running
        self._known: set[Any] = set()  # the flows that an earlier program had
        self._seen: dict[Any, list[np.ndarray]] = collections.defaultdict(list)
        with without_overrides():
            for name, value in arguments.items():
                for x in with_memory(value):
                    self.buffer_of(x, name)
            yield
        launch.programs, launch.is_sampled = self._sampler.programs, self._sampler.left_some_out
        if launch.is_counted:
            launch.add_up(self._ended, self._sampler.weights)
        if launch.is_sampled:
            written = (flow.buffer for flow in launch.flows if flow.kind != "load")
            self._partly_written |= {buffer: number for buffer in written if buffer.holds_integers}

    def _work(self, work: float) -> None:
        self._sampler.add_work(work)
        if self._sampler.work > _MOST_WORK:
            self.count.launches[-1].is_counted = False
            raise EndOfLaunch

    def _note_arithmetic(self, kind: str) -> None:
        self.count.launches[-1].has_product |= kind == PRODUCT

    def tag(self, tensor: Tensor) -> int:
        self._targets.append(tensor)
        return len(self._targets)

    def access(
        self,
        operation: Operation,
        program: tuple[int, ...],
        grid: tuple[int, ...],
        tags: np.ndarray,
        addresses: np.ndarray,
        active: np.ndarray,
    ) -> np.ndarray:
        self._work(work_of_an_access(active.size))
        self._sampler.may_wait |= operation.acquires or operation.releases
        allowed = np.zeros_like(active)
        for x in self._tensors_behind(tags):
            start = storage_of(x)
            lanes = (
                active & (addresses >= start) & (addresses < start + x.untyped_storage().nbytes())
            )
            allowed |= lanes
            if lanes.any():
                self._add(operation.kind, x, np.unique(addresses[lanes]), active.size)
        return allowed

    def _tensors_behind(self, tags: np.ndarray) -> list[Tensor]:
        """An address that the kernel read from memory has no tag, and may lie in any tensor."""
        tag = tags.flat[0]
        is_plain = 0 < tag <= len(self._targets) and (tags == tag).all()
        return [self._targets[tag - 1]] if is_plain else self._alive

    def _add(self, kind: str, x: Tensor, addresses: np.ndarray, lanes: int) -> None:
        (line, site), buffer, weight = current_line(), self.buffer_of(x), self._sampler.weight
        if kind != "store":
            self._require_whole(buffer)
        key = (buffer, self._sampler.loop, site)
        if key not in self._mine:
            self._mine[key] = Flow(kind, buffer, line, lanes=lanes, itemsize=x.element_size())
        flow = self._mine[key]
        flow.bytes += weight * addresses.size * flow.itemsize
        flow.sector_bytes += (
            weight * SECTOR * (1 + int(np.count_nonzero(np.diff(addresses // SECTOR))))
        )
        if kind == "load" and key not in self._known:
            self._seen[key].append(addresses)

    def _end_program(self) -> None:
        self._find_repeats()
        self._ended.append(self._mine)
        self._known.update(self._mine)
        self._mine = {}
        self._seen.clear()

    def _find_repeats(self) -> None:
        """A second pass over the same elements. Neighbours, loaded side by side, are not one."""
        seen = {key: np.unique(np.concatenate(parts)) for key, parts in self._seen.items()}
        for first, second in itertools.combinations(seen, 2):
            if first[0] is second[0]:
                shared = np.intersect1d(seen[first], seen[second], assume_unique=True).size
                is_same = shared == seen[first].size == seen[second].size
                if is_same or (first[1] != second[1] and shared >= seen[second].size / 2):
                    self._mine[second].repeats = self._mine[first].line


def count_call(
    target: str, allowance: float, call: Callable[..., Any], layouts: Any,
    names: Sequence[str],
) -> Count:  # fmt: skip
    """Of `call(*layouts)`. allowance: the work of a launch, past which it is sampled."""
    whole: list[int] = []

    def run(says_cuda: bool) -> Count:
        counter, args = Counter(allowance, whole), to_tensors(layouts)
        for name, x in zip(names, leaves_of(args), strict=False):
            for tensor in with_memory(x):
                counter.buffer_of(tensor, name).is_wanted = True
        with standing_in_for(target), counter.watching(), OnTheCpu(says_cuda, counter.note_torch):
            result = call(*args)
        for x in with_memory(result):
            counter.buffer_of(x).is_wanted = True
        return counter.count

    while True:
        try:
            return either_way(run)
        except _Steered as steered:
            whole.append(steered.launch)
