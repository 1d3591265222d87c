"""Running a learner's function once, and watching it."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .expected import same_bits
from .outcome import Outcome, differentiate, on_the_cpu, results_in
from .races import Conflict, find_conflicts
from .sandbox import Sandbox, storage_of
from .spec import Exercise
from .state import BoundedText, restoring_state
from .trace import Access, Region, Site, Tracer, current_line


@dataclass(frozen=True)
class Setting:
    """The conditions of a call, apart from its input."""

    config: int = 0  # which of each autotuner's configs runs
    while_tuning: bool = False  # whether it runs twice, as it does when it is being timed
    garbage: Sequence[Site | None] | None = None  # the loads that get it, if not all
    garbage_phase: int = 0
    fresh_value: int | None = None  # what `torch.empty` holds in place of poison
    in_reverse: bool = False  # whether the last program runs first
    package_only: bool = False  # whether every kernel from outside the package is left out
    says_cuda: bool = False  # whether the tensors' `.device` claims to be a GPU
    gradients: bool = True  # False to leave out those that the exercise asks for
    strided_gradient: bool = False
    any_dtype: bool = False  # whether the outputs' dtypes go unchecked
    usual_sizes: tuple[float, ...] = ()  # of each output, when the inputs are ordinary
    most_work: float = math.inf


class Call:
    """One call of the learner's function, and everything that was seen during it.

    args: the arguments as they were before the call, on the CPU.
    error: what the call raised, if anything.
    """

    def __init__(
        self,
        exercise: Exercise,
        function: Any,
        args: Sequence[Any],
        device: torch.device,
        setting: Setting | None = None,
    ) -> None:
        self.exercise, self.function, self.device = exercise, function, device
        self.args, self.setting = tuple(args), setting or Setting()
        self.sandbox = Sandbox(device, self.setting.fresh_value, self.setting.says_cuda)
        self.given = [self.sandbox.place(x, True) if isinstance(x, Tensor) else x for x in args]
        self.error: BaseException | None = None
        self.result: Any = None
        self.garbage_sites: set[Site | None] = set()
        self.differentiated: list[int] = []  # the results that have a gradient
        self.changed_input: str | None = None
        self.live = self.copied = Outcome([], [])  # the tensors themselves, and copies on the CPU
        self.forward_launches: int | None = None

        tracer, printed = Tracer(self.sandbox.wholes, self.setting.most_work), BoundedText()
        self.launches = tracer.launches
        try:
            with restoring_state(), contextlib.redirect_stdout(printed), self._watched(tracer):
                self._run()
            if device.type == "cuda":
                torch.cuda.synchronize()
        except (Exception, SystemExit) as error:
            self.error = error
        self.sees_addresses, self.work = tracer.sees_addresses, tracer.work
        self.printed = printed.getvalue()

    @contextlib.contextmanager
    def _watched(self, tracer: Tracer) -> Iterator[None]:
        from ..._hooks.autotuner import tuners_take
        from ..._hooks.launches import leaving_out, observe_launches
        from ..._hooks.liberties import garbage_in_masked_lanes, programs_in_reverse

        setting = self.setting
        with contextlib.ExitStack() as stack:
            if setting.package_only:
                stack.enter_context(leaving_out(lambda: not tracer.launches[-1].from_package))
            stack.enter_context(observe_launches(self.sandbox.note_launch))
            stack.enter_context(tracer.recording())
            stack.enter_context(
                tuners_take(setting.config, setting.while_tuning, tracer.note_config)
            )
            if tracer.sees_addresses:
                stack.enter_context(
                    garbage_in_masked_lanes(self._gets_garbage, setting.garbage_phase)
                )
            if tracer.sees_addresses and setting.in_reverse:
                stack.enter_context(programs_in_reverse())
            yield

    def _gets_garbage(self) -> bool:
        site = current_line()[1]
        if self.setting.garbage is None or site in self.setting.garbage:
            self.garbage_sites.add(site)
        return site in self.garbage_sites

    def _run(self) -> None:
        exercise = self.exercise
        wanted = exercise.gradients if self.setting.gradients else ()
        leaves = [self._track_gradient(i) for i in wanted]
        with self.sandbox:
            self.result = exercise.call(self.function, *self.given)
        self.live = Outcome(results_in(self.result), [self.given[i] for i in exercise.mutates])
        self.forward_launches, self.computed = len(self.launches), dict(self.sandbox.computed)
        self.changed_input = self.find_changed_input()
        if not all(isinstance(x, (Tensor, int, float, np.number)) for x in self.live.returned):
            return
        self.copied = Outcome(on_the_cpu(self.live.returned), on_the_cpu(self.live.mutated))
        results = self.live.returned or self.live.mutated
        tracked = [i for i, x in enumerate(results) if getattr(x, "requires_grad", False)]
        if leaves and tracked:
            self.differentiated = tracked
            with self.sandbox:
                gradients = differentiate(results, tracked, leaves, self.setting.strided_gradient)
            self.live.gradients, self.copied.gradients = gradients, on_the_cpu(gradients)

    def _track_gradient(self, position: int) -> Tensor:
        x = self.given[position].detach()
        if position not in self.exercise.mutates:
            self.given[position] = x.requires_grad_()
            return x
        leaf = x.clone().requires_grad_()  # autograd lets nothing write to a leaf
        self.given[position] = x.copy_(leaf)
        return leaf

    def find_changed_input(self) -> str | None:
        arguments = zip(self.exercise.parameters, self.args, self.given, strict=False)
        for position, (name, before, after) in enumerate(arguments):
            may_change = position in self.exercise.mutates or not isinstance(before, Tensor)
            if not may_change and not same_bits(before, after):
                return name
        return None

    @property
    def accesses(self) -> list[Access]:
        return [access for launch in self.launches for access in launch.accesses]

    @functools.cached_property
    def strays(self) -> list[Access]:
        """The accesses that reached outside their tensor."""
        return [access for access in self.accesses if access.outside.any()]

    def parameter_of(self, region: Region) -> str | None:
        """The exercise's name for the input that a kernel argument points into."""
        for name, x in zip(self.exercise.parameters, self.given, strict=False):
            if isinstance(x, Tensor) and storage_of(x) == region.storage:
                return name
        return None

    @functools.cached_property
    def _conflicts(self) -> dict[str, Conflict]:
        found: dict[str, Conflict] = {}
        for launch in self.launches:
            found = find_conflicts(launch) | found
        return found

    @property
    def stores_twice(self) -> bool:
        """Whether two programs store equal values to one address, which is no fault."""
        return "equal stores" in self._conflicts
