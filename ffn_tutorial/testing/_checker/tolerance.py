"""How far an output may be from the reference's.

It is the rounding of the output, plus how far the reference itself moves between float64 and fp32.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._compare import excess, finite_part, rms
from .spec import Exercise
from .trace import tensors_in

HALVES = (torch.float16, torch.bfloat16)
_FP32_EPS, _TF32_EPS = torch.finfo(torch.float32).eps, 2.0**-10
_DRAWS, _MARGIN = 4, 4
_FEW = 8  # values, too few to tell a typical size from
_FP8_ROUNDINGS = 0.55  # one rounding, and a little for a tie that falls the other way


@dataclass
class Tolerance:
    exercise: Exercise
    args: Sequence[Any]
    expected: list[Tensor]
    in_fp32: Callable[[Sequence[Any]], list[Tensor]]  # the reference, on other arguments
    tf32: bool  # whether fp32 products were taken on a GPU
    launches: int
    first_gradient: int  # its position among the outputs
    usual_sizes: Sequence[float] = ()  # each output's, when the inputs are ordinary

    def __post_init__(self) -> None:
        self._nudged = functools.cache(self._evaluate_nudged)

    def differs(self, position: int, got: Tensor) -> Tensor:
        """True where `got` cannot be the output at `position`."""
        want = self.expected[position]
        wrong = self.is_far(position, got, want)
        if not self.exercise.needs_kernel or not wrong.any() or got.shape != want.shape:
            return wrong
        rounds_to_half = self._may_round_to_half(position, got)
        nearby = [outputs[position] for outputs in self._nudged(rounds_to_half)]
        if not got.is_floating_point():  # an index or a rounding that only just went one way
            return functools.reduce(torch.logical_and, [got != near for near in nearby], wrong)
        return self.is_far(position, got, want, _MARGIN * _movement(want, nearby))

    def is_far(self, position: int, got: Tensor, want: Tensor, slack: Any = 0.0) -> Tensor:
        """As `differs`, from any `want`, and by rounding and `slack` alone."""
        exercise, rounded_to = self.exercise, got.dtype
        if got.shape != want.shape or not got.is_floating_point():
            return excess(got, want, roundings=0) > 1
        if got.itemsize == 1:
            return excess(got, want, roundings=_FP8_ROUNDINGS, scale=0.0, slack=slack) > 1
        floats = [x.dtype for x in tensors_in(self.args) if x.is_floating_point()]
        if exercise.example is None and exercise.needs_kernel and floats:
            # Too wide an output is a fault of its own.
            rounded_to = max(got.dtype, floats[0], key=lambda dtype: torch.finfo(dtype).eps)
        if position < len(self.usual_sizes):  # 1 + tanh(x) cannot be exact where it is tiny
            is_gradient = position >= self.first_gradient
            eps = torch.finfo(got.dtype).eps if is_gradient else 0.0
            slack = slack + max(eps, 8 * _FP32_EPS) * self.usual_sizes[position]
        longest = max([1, *(size for x in tensors_in(self.args) for size in x.shape)])
        # A sum's error follows the size of its terms, so a value near zero gets its row's scale.
        finite = finite_part(want.double())
        scale = rms(finite, dim=-1) if want.ndim else finite.abs()
        if exercise.has_products or (exercise.example and want.ndim and want.shape[-1] < _FEW):
            scale = scale.clamp(min=rms(finite))
        over = excess(
            got,
            want.double(),
            roundings=exercise.roundings,
            rounded_to=rounded_to,
            terms=longest if got.dtype != torch.float64 or floats else None,
            tf32_roundings=4 * exercise.roundings * (self.tf32 and got.dtype == torch.float32),
            scale=scale,
            slack=slack,
        )
        return over > 1

    def _may_round_to_half(self, position: int, got: Tensor) -> bool:
        """Whether a right kernel may round on the way: for a product, or to pass a tensor on."""
        if self.exercise.example is None:  # a lesson's exercise counts its roundings
            return False
        is_gradient = position >= self.first_gradient
        is_passed_on = got.dtype in HALVES and (self.launches > 1 or got.numel() < _FEW)
        return self.exercise.has_products or is_gradient or is_passed_on

    def _evaluate_nudged(self, rounds_to_half: bool) -> list[list[Tensor]]:
        generator = torch.Generator().manual_seed(0)

        def nudge(x: Any) -> Any:
            if type(x) is float:  # a kernel gets it in fp32
                return float(nudge(torch.tensor(x, dtype=torch.float64)))
            if not isinstance(x, Tensor) or not x.is_floating_point():
                return x
            step = _TF32_EPS if self.tf32 and x.dtype == torch.float32 else 2 * _FP32_EPS
            if rounds_to_half and x.dtype in HALVES:
                step = torch.finfo(x.dtype).eps / 2
            wide = x.detach().double()
            noise = 2 * torch.rand(x.shape, generator=generator, dtype=torch.float64) - 1
            # A whole number is often a flag or a label, which any nudge would turn into another.
            return torch.where(wide == wide.round(), wide, wide * (1 + step * noise))

        try:
            draws = [self.in_fp32([nudge(x) for x in self.args]) for _ in range(_DRAWS)]
        except Exception:  # it cannot work in fp32, so only rounding is allowed for
            return []
        shapes = [x.shape for x in self.expected]
        return [outputs for outputs in draws if [x.shape for x in outputs] == shapes]


def _movement(want: Tensor, nearby: list[Tensor]) -> Tensor:
    """A few draws can miss by luck, so each value gets at least what is typical of its row."""
    moved = torch.zeros_like(want, dtype=torch.float64)
    for near in nearby:
        moved = torch.maximum(moved, finite_part(near.double() - want.double()).abs())
    has_long_rows = want.ndim and want.shape[-1] >= _FEW
    return torch.maximum(moved, rms(moved, dim=-1) if has_long_rows else rms(moved))
