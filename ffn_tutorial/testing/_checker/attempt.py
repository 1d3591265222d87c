"""Running a learner's function once, and comparing what it returned with the reference."""

import contextlib
import functools
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._compare import excess, finite_part, rms
from .sandbox import Sandbox, is_poison, storage_of
from .spec import Exercise
from .trace import Access, Region, SourceLine, Tracer, tensors_in


def _as_tensors(value: Any) -> list[Tensor]:
    items = value if isinstance(value, (tuple, list)) else [value]
    return [
        x.detach().cpu() if isinstance(x, Tensor) else torch.tensor(x, dtype=torch.float64)
        for x in items
    ]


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
        fresh_value: int | None = None,
    ) -> None:
        self.exercise, self.function, self.device = exercise, function, device
        self.args = tuple(args)
        self.sandbox = Sandbox(device, fresh_value)
        self.given = [self.sandbox.place(x, True) if isinstance(x, Tensor) else x for x in args]
        self.error: BaseException | None = None
        self.result: Any = None

        from ..._hooks.launches import observe_launches

        tracer, printed = Tracer(list(tensors_in(self.given))), io.StringIO()
        try:
            with (
                contextlib.redirect_stdout(printed),
                observe_launches(self.sandbox.note_launch),
                tracer.recording(),
                self.sandbox,
            ):
                self.result = exercise.call(function, *self.given)
            if device.type == "cuda":
                torch.cuda.synchronize()
        except (Exception, SystemExit) as error:
            self.error = error
        self.launches, self.sees_addresses = tracer.launches, tracer.sees_addresses
        self.printed = printed.getvalue()
        self.expected = self._evaluate(exercise.reference)

    def _evaluate(self, formula: Callable[..., Any]) -> list[Tensor]:
        wide = [
            x.detach().double() if isinstance(x, Tensor) and x.is_floating_point() else x
            for x in self.args
        ]
        return _as_tensors(formula(*wide))

    # What the function returned

    @functools.cached_property
    def outputs(self) -> list[Tensor]:
        """Empty if the function raised, or returned something that cannot be the answer."""
        items = self.result if isinstance(self.result, (tuple, list)) else [self.result]
        kinds = (Tensor, int, float, np.number)
        if self.error is not None or not all(isinstance(item, kinds) for item in items):
            return []
        return _as_tensors(self.result)

    @property
    def dtype(self) -> torch.dtype | None:
        """The dtype of the first floating-point argument, which the outputs should share."""
        return next((x.dtype for x in tensors_in(self.args) if x.is_floating_point()), None)

    def _fits(self, expected: list[Tensor]) -> bool:
        return [x.shape for x in self.outputs] == [x.shape for x in expected]

    @property
    def has_right_shapes(self) -> bool:
        return self._fits(self.expected)

    def _differs(self, got: Tensor, want: Tensor) -> Tensor:
        exercise, rounded_to = self.exercise, got.dtype
        if exercise.needs_kernel and self.dtype is not None and got.is_floating_point():
            # Too wide an output is a fault of its own.
            rounded_to = max(got.dtype, self.dtype, key=lambda dtype: torch.finfo(dtype).eps)
        longest = max([1, *(size for x in tensors_in(self.args) for size in x.shape)])
        sums_in_fp32 = got.dtype != torch.float64 or self.dtype is not None
        tf32 = exercise.has_products and self.device.type == "cuda" and got.dtype == torch.float32
        # A sum's error follows the size of its terms, so a value near zero gets its row's scale.
        finite = finite_part(want.double())
        scale = rms(finite, dim=-1) if want.ndim else finite.abs()
        if exercise.has_products:
            scale = scale.clamp(min=rms(finite))
        over = excess(
            got,
            want,
            roundings=exercise.roundings,
            rounded_to=rounded_to,
            terms=longest if sums_in_fp32 else None,
            tf32_roundings=4 * exercise.roundings if tf32 else 0,
            scale=scale,
        )
        return over > 1

    @functools.cached_property
    def _wrong(self) -> list[Tensor]:
        return [self._differs(*pair) for pair in zip(self.outputs, self.expected, strict=True)]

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
        return self.outputs[self.which]

    @property
    def wrong(self) -> Tensor:
        """True where `output` is wrong."""
        return self._wrong[self.which]

    def looks_like(self, formula: Callable[..., Any]) -> bool:
        """Whether the output is wrong, and is what `formula` gives on the float64 arguments."""
        try:
            imitation = self._evaluate(formula)
        except (RuntimeError, IndexError, ValueError):  # the mistake is impossible at this shape
            return False
        if self.values_are_right or not self._fits(imitation):
            return False
        pairs = zip(self.outputs, imitation, strict=True)
        return not any(bool(self._differs(got, want).any()) for got, want in pairs)

    def retry(self, *args: Any) -> "Attempt":
        """The same function on other arguments, to test a suspicion."""
        return Attempt(self.exercise, self.function, args, self.device)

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
    def collision(self) -> tuple[Access, Access, np.ndarray] | None:
        """Two programs of one launch that store to one address, and every such address."""
        for launch in self.launches:
            stores = [access for access in launch.accesses if access.kind == "store"]
            if len(stores) < 2:
                continue
            hits = [access.addresses[access.active & ~access.outside] for access in stores]
            writer = np.repeat(np.arange(len(stores)), [hit.size for hit in hits])
            program = np.ravel_multi_index(np.array([s.program for s in stores]).T, launch.grid)
            addresses = np.concatenate(hits)
            order = np.argsort(addresses, kind="stable")
            addresses, writer = addresses[order], writer[order]
            clash = (np.diff(addresses) == 0) & (np.diff(program[writer]) != 0)
            if clash.any():
                first = int(clash.argmax())
                return stores[writer[first]], stores[writer[first + 1]], addresses[1:][clash]
        return None

    @property
    def output_region(self) -> Region | None:
        returned = list(tensors_in(self.result))
        return Region.of("output", returned[self.which]) if self.which < len(returned) else None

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
        again = Attempt(self.exercise, self.function, self.args, self.device, fresh_value=0)
        return again.outputs[self.which] == 0 if again.has_right_shapes else torch.tensor(False)

    @property
    def changed_input(self) -> str | None:
        for name, before, after in zip(
            self.exercise.parameters, self.args, self.given, strict=False
        ):
            if isinstance(before, Tensor) and not torch.equal(before, after.detach().cpu()):
                return name
        return None

    @property
    def pytorch_work(self) -> tuple[str, SourceLine | None] | None:
        """A PyTorch function whose result reached the output or a kernel, and where it was called."""
        used = [storage_of(x) for x in tensors_in(self.result)]
        used += [region.storage for launch in self.launches for region in launch.regions]
        return next((self.sandbox.computed[s] for s in used if s in self.sandbox.computed), None)

    @property
    def output_bypassed_kernels(self) -> bool:
        in_kernels = {region.storage for launch in self.launches for region in launch.regions}
        outputs = [x for x in tensors_in(self.result) if x.numel() > 0]
        return any(not self.sandbox.ancestors(x) & in_kernels for x in outputs)

    @property
    def is_clean(self) -> bool:
        """Right values, and nothing amiss in memory."""
        return self.values_are_right and not self.strays and self.collision is None
