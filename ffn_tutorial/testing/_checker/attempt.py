"""Comparing one call of a learner's function with the reference."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._compare import finite_part
from .call import Call
from .expected import OnTheCpu, as_given, evaluate, exactly, same_bits
from .outcome import Outcome, on_the_cpu, parts_to_compare
from .races import Conflict
from .sandbox import is_poison
from .tolerance import Tolerance
from .trace import Region, tensors_in


class Attempt(Call):
    """A call, judged.

    outputs, expected: lists of CPU tensors. `output` is the first wrong one.
    """

    earlier: "Attempt | None" = None  # the very same call, if one has just passed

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
        return self.is_near(self._compared(outcome))

    def is_near(self, imitation: list[Tensor]) -> bool:
        """Whether the outputs are wrong, and are these to within rounding."""
        if self.values_are_right or not self._fits(imitation):
            return False
        # The tolerance grows with the imitation, and an infinite one would let anything match.
        if not all(finite_part(x.double()).square().sum().isfinite() for x in imitation):
            return False
        pairs = enumerate(zip(self.outputs, imitation, strict=True))
        return not any(bool(self.tolerance.is_far(i, *pair).any()) for i, pair in pairs)

    # What it did to memory

    @property
    def collision(self) -> Conflict | None:
        """Two stores to one address. Equal values count only where they explain a fault."""
        stores, equal = self._conflicts.get("stores"), self._conflicts.get("equal stores")
        if stores or (equal and self.exercise.writes_once):
            return stores or equal
        equal = equal or self._conflicts.get("equal lanes")
        if equal is None or not self.has_right_shapes or self.values_are_right:
            return None
        is_an_update = any(
            a.kind == "load" and a.region == equal.first.region for a in self.accesses
        )
        displaces = equal.first is not equal.second and bool(self.unwritten.any())
        return equal if is_an_update or displaces else None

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
