"""Whether two contenders give one result. Both are rounded, and may hold 10^8 values."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..testing._compare import excess
from ._timing import Call

ROUNDINGS = 2
_CHUNK = 2**22  # values compared at a time, to keep the temporaries small


def disagreement(got: Any, expected: Any, dtype: torch.dtype, depth: int = 1) -> float:
    """The RMS of the values' excess, the worst over a tuple of results. Up to 1 is agreement.

    dtype: what the work was done in. depth: how many layers' roundings have added up.
    A result that is not finite agrees with nothing.
    """
    if not isinstance(got, Tensor):
        pairs = zip(got, expected, strict=True)
        return max(disagreement(*pair, dtype, depth) for pair in pairs)
    if got.shape != expected.shape:
        return math.inf
    if got.numel() == 0:
        return 0.0
    if not got.is_floating_point():
        return 0.0 if torch.equal(got, expected) else math.inf

    roundings = ROUNDINGS * math.sqrt(depth)
    tf32_roundings = roundings if dtype in (torch.float32, torch.float64) else 0
    got_parts = got.detach().flatten().split(_CHUNK)
    expected_parts = expected.detach().flatten().split(_CHUNK)
    scale = math.sqrt(sum(map(_sum_of_squares, expected_parts)) / got.numel())
    if not math.isfinite(scale):
        return math.inf
    total = squared_error = 0.0
    for ours, theirs in zip(got_parts, expected_parts, strict=True):
        over = excess(
            ours,
            theirs,
            roundings=roundings,
            rounded_to=dtype,
            tf32_roundings=tf32_roundings,
            scale=scale,
            precision=torch.float32,
        )
        total += _sum_of_squares(over)
        squared_error += _sum_of_squares(ours.float() - theirs.float())
    # A few large values, such as a softmax's, count for little above. So hold their RMS to it too.
    size = torch.tensor(scale, dtype=torch.float64)
    off = size + math.sqrt(squared_error / got.numel())
    whole = excess(off, size, roundings=roundings, rounded_to=dtype, tf32_roundings=tf32_roundings)
    return max(math.sqrt(total / got.numel()), float(whole))


def _sum_of_squares(x: Tensor) -> float:
    return float(x.float().square().sum())


def check_agreement(contenders: Mapping[str, Call]) -> None:
    """Raise unless every contender that returns a tensor returns the first one's."""
    first: tuple[str, Tensor] | None = None
    for name, call in contenders.items():
        result = call()
        if not isinstance(result, Tensor):
            continue
        first = first or (name, result.clone())
        if (over := disagreement(result, first[1], first[1].dtype)) > 1:
            raise ValueError(
                f"{name!r} and {first[0]!r} give different results ({over:.2g} times the "
                "tolerance), so their times cannot be compared."
            )
