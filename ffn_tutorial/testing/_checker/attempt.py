"""Running a learner's function once, and comparing what it returned with the reference."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .expected import OnTheCpu, as_given, evaluate, exactly, same_bits
from .outcome import Outcome, differentiate, on_the_cpu, parts_to_compare, results_in
from .races import Conflict, find_conflicts
from .sandbox import Sandbox, is_poison, storage_of
from .spec import Exercise
from .state import BoundedText, restoring_state
from .tolerance import Tolerance
from .trace import Access, Region, Site, Tracer, current_line, tensors_in


@dataclass(frozen=True)
class Setting:
    """The conditions of an attempt, apart from its input."""

    config: int = 0  # which of each autotuner's configs runs
    while_tuning: bool = False  # whether it runs twice, as it does when it is being timed
    garbage: Sequence[Site | None] | None = (
        None  # the loads whose undefined lanes hold it, if not all
    )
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


class Attempt:
    """One call of the learner's function, and everything that was seen during it.

    args: the arguments as they were before the call, on the CPU.
    outputs, expected: lists of CPU tensors. `output` is the first wrong one.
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
        self.earlier: Attempt | None = None  # the very same call, if one has just passed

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

    def retry(self, *args: Any) -> "Attempt":
        """The same function on other arguments, to test a suspicion."""
        attempt = Attempt(self.exercise, self.function, args, self.device, self.setting)
        _ = attempt.expected  # the reference may refuse them
        return attempt

    def again(self, **changes: Any) -> "Attempt":
        """The same call, in another setting."""
        setting = replace(self.setting, **changes)
        return Attempt(self.exercise, self.function, self.args, self.device, setting)

    # What it should have given

    @functools.cached_property
    def _exact(self) -> Outcome:
        return exactly(self.exercise, self.args, self.differentiated)

    @functools.cached_property
    def _parts(self) -> tuple[list[str], list[str]]:
        return parts_to_compare(self.copied, self._exact)

    @property
    def compares_mutated(self) -> bool:
        return "mutated" in self._parts[0]

    def _compared(self, reference: Outcome) -> list[Tensor]:
        return on_the_cpu(reference.parts(self._parts[1]))

    @functools.cached_property
    def expected(self) -> list[Tensor]:
        return self._compared(self._exact)

    @functools.cached_property
    def expected_dtypes(self) -> list[torch.dtype | None]:
        """None where any will do. Gradients are left out, since autograd converts them."""
        exercise = self.exercise
        if self.setting.any_dtype:
            return []
        if exercise.dtypes is not None:
            return list(exercise.dtypes)
        if exercise.example is None:
            dtype = self.dtype if exercise.needs_kernel else None
            return [dtype if x.is_floating_point() else None for x in self.outputs]
        results = as_given(exercise, self.args).parts(self._parts[1])
        # A reference in float64 gives the exact value, and says nothing of the output's dtype.
        return [
            x.dtype if isinstance(x, Tensor) and x.dtype != torch.float64 else None for x in results
        ]

    @functools.cached_property
    def tolerance(self) -> Tolerance:
        exercise = self.exercise

        def in_fp32(args: Sequence[Any]) -> list[Tensor]:
            mode = OnTheCpu(torch.float32)
            return self._compared(
                evaluate(exercise, exercise.reference, args, mode.dtype, mode, self.differentiated)
            )

        return Tolerance(
            exercise,
            self.args,
            self.expected,
            in_fp32,
            tf32=exercise.has_products and self.device.type == "cuda",
            launches=self.forward_launches or 0,
            first_gradient=len(self.expected) - len(self.copied.gradients),
            usual_sizes=self.setting.usual_sizes,
        )

    # What it gave

    @functools.cached_property
    def outputs(self) -> list[Tensor]:
        """Empty if the function raised, or returned something that cannot be the answer."""
        if self.error is not None or not (self.copied.returned or self.copied.mutated):
            return []
        return self.copied.parts(self._parts[0])

    @property
    def output_names(self) -> list[str]:
        names, count = self.exercise.parameters, len(self.copied.returned)
        return Outcome(
            ["the result"] if count == 1 else [f"result {i + 1}" for i in range(count)],
            [f"`{names[i]}`" for i in self.exercise.mutates],
            [
                f"the gradient of `{names[i]}`"
                for i in self.exercise.gradients
                if self.differentiated
            ],
        ).parts(self._parts[0])

    @property
    def dtype(self) -> torch.dtype | None:
        """The dtype of the first floating-point argument."""
        return next((x.dtype for x in tensors_in(self.args) if x.is_floating_point()), None)

    def _fits(self, expected: list[Tensor]) -> bool:
        return [x.shape for x in self.outputs] == [x.shape for x in expected]

    @property
    def has_right_shapes(self) -> bool:
        return self._fits(self.expected)

    @functools.cached_property
    def _wrong(self) -> list[Tensor]:
        return [self.tolerance.differs(*output) for output in enumerate(self.outputs)]

    @property
    def values_are_right(self) -> bool:
        return self.has_right_shapes and not any(bool(wrong.any()) for wrong in self._wrong)

    @property
    def which(self) -> int:
        """The position of the first output that holds a wrong value."""
        wrong = self._wrong if self.has_right_shapes else []
        return next((i for i, flags in enumerate(wrong) if flags.any()), 0)

    @property
    def output(self) -> Tensor:
        output = self.outputs[self.which]
        is_fp8 = output.is_floating_point() and output.itemsize == 1
        return output.float() if is_fp8 else output  # PyTorch can do little with fp8

    @property
    def wrong(self) -> Tensor:
        """True where `output` is wrong."""
        return self._wrong[self.which]

    def looks_like(self, formula: Callable[..., Any]) -> bool:
        """Whether the output is wrong, and is what `formula` gives on the float64 arguments."""
        try:
            outcome = evaluate(
                self.exercise, formula, self.args, torch.float64, None, self.differentiated
            )
        except (RuntimeError, IndexError, ValueError):  # the mistake is impossible at this shape
            return False
        imitation = self._compared(outcome)
        if self.values_are_right or not self._fits(imitation):
            return False
        pairs = enumerate(zip(self.outputs, imitation, strict=True))
        return not any(bool(self.tolerance.is_far(i, *pair).any()) for i, pair in pairs)

    # What it did to memory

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

    @property
    def collision(self) -> Conflict | None:
        """Two programs that store to one address. Equal values count only as a clue to a fault."""
        equal = self._conflicts.get("equal stores")
        is_a_fault = equal and (self.exercise.writes_once or not self.values_are_right)
        return self._conflicts.get("stores") or (equal if is_a_fault else None)

    @functools.cached_property
    def race(self) -> Conflict | None:
        """A store against an atomic, or a load against either if the order changes the result."""
        if "atomic" in self._conflicts or "load" not in self._conflicts:
            return self._conflicts.get("atomic")
        turned = self.again(in_reverse=not self.setting.in_reverse)
        if self.values_are_right:
            order_matters = not turned.values_are_right
        else:
            order_matters = not turned.has_right_shapes or not same_bits(
                turned.outputs[self.which], self.outputs[self.which]
            )
        return self._conflicts["load"] if order_matters else None

    @property
    def live_outputs(self) -> list[Any]:
        """The tensors that `outputs` are copies of."""
        return self.live.parts(self._parts[0])

    @property
    def output_region(self) -> Region | None:
        live = self.live_outputs[self.which] if self.outputs else None
        if not isinstance(live, Tensor) or live.is_complex():
            return None
        return Region.of("output", live)

    @functools.cached_property
    def unwritten(self) -> Tensor:
        """True where `output` is wrong because nothing was stored there."""
        region = self.output_region
        passed_to_kernel = {r.storage for launch in self.launches for r in launch.regions}
        if region is None:
            return torch.zeros_like(self.wrong)
        if not self.sees_addresses or region.storage not in passed_to_kernel:
            # Arithmetic makes NaN too. Only the poison changes when the poison does.
            return self.wrong & is_poison(self.output) & self._follows_poison()
        written = np.zeros(region.size + 1, dtype=bool)  # the spare last place takes index -1
        for access in self.accesses:
            if access.kind != "load" and access.region.storage == region.storage:
                written[region.locate(access.addresses[access.active & ~access.outside])] = True
        return self.wrong & ~torch.from_numpy(written[:-1]).view(region.shape)

    def _follows_poison(self) -> Tensor:
        again = self.again(fresh_value=0)
        return again.outputs[self.which] == 0 if again.has_right_shapes else torch.tensor(False)

    @property
    def is_clean(self) -> bool:
        """Right values, and nothing amiss in memory."""
        return self.values_are_right and not (self.strays or self.collision or self.race)
