"""The one rule for whether a result is right. The checker, the tests and the benchmark share it."""

import math

import torch
from torch import Tensor

_FP32_EPS = torch.finfo(torch.float32).eps
_TF32_EPS = 2.0**-10


def finite_part(x: Tensor) -> Tensor:
    return x.nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)


def rms(x: Tensor, dim: int | None = None) -> Tensor:
    """The root mean square of all of `x`, or along `dim`, which is kept."""
    return x.square().mean(dim, keepdim=dim is not None).sqrt()


def excess(
    got: Tensor,
    expected: Tensor,
    *,
    roundings: float,
    rounded_to: torch.dtype | None = None,
    terms: int | None = None,
    tf32_roundings: float = 0,
    scale: Tensor | float | None = None,
    slack: Tensor | float = 0.0,
    precision: torch.dtype = torch.float64,
) -> Tensor:
    """Each value's error over the error allowed, so that up to 1 is right.

    roundings: how often a right answer may round to `rounded_to`, by default got's dtype.
    terms: the length of an fp32 sum that came before, if there was one.
    tf32_roundings: how often it may also round to TF32, as `tl.dot` does to fp32 on a GPU.
    scale: a sum's error follows the size of its terms and not of its result, so errors are
        measured against |expected| + scale. By default it is the RMS of the expected values.
    slack: an error that is allowed on top.
    precision: the dtype that this comparison works in.

    Integers must be equal. A NaN or an infinity is right only where `expected` rounds to the same.
    Anything else of that kind has an infinite excess, and another shape gives a single infinity.
    """
    if got.shape != expected.shape:
        return torch.tensor(math.inf, dtype=precision, device=got.device)
    if not got.is_floating_point() or not expected.is_floating_point():
        return torch.where(got == expected, 0.0, math.inf).to(precision)

    info = torch.finfo(got.dtype)
    tolerance = roundings * torch.finfo(rounded_to or got.dtype).eps
    tolerance += tf32_roundings * _TF32_EPS
    if terms is not None:
        tolerance += (16 + 2 * math.sqrt(terms)) * _FP32_EPS

    wanted = expected.to(precision)
    size = finite_part(wanted).abs()
    if scale is None:
        scale = rms(size)
    subnormal_step = info.smallest_normal * info.eps
    allowed = tolerance * (size + scale) + subnormal_step + slack
    error = (got.to(precision) - wanted).abs()
    ratio = (error / allowed).nan_to_num(nan=math.inf, posinf=math.inf)

    at_the_limit = got.to(precision).abs() >= info.max  # fp8 saturates where others overflow
    same_limit = at_the_limit & (got == expected.to(got.dtype))
    both_nan = got.isnan() & expected.isnan()
    return ratio.masked_fill((error == 0) | same_limit | both_nan, 0.0)
