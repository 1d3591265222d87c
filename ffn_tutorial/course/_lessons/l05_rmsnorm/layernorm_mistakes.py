"""What goes wrong when a row is centred before it is scaled."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Mistake
from .mistakes import HALF_PRECISION, lane_counts


def layernorm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float,
    *,
    spare_lanes: int = 0,
    mean_over: int | None = None,
    variance_over: int | None = None,
) -> Tensor:
    """The formula. Each keyword makes one mistake in it."""
    width = x.shape[-1]
    mean = x.sum(-1, keepdim=True) / (mean_over or width)
    squares = (x - mean).square().sum(-1, keepdim=True) + spare_lanes * mean.square()
    return (x - mean) * torch.rsqrt(squares / (variance_over or width) + eps) * weight + bias


def _with_any(slips: Callable[[int, int], list[dict[str, int]]]) -> Callable[[Attempt], bool]:
    """slips(width, lanes) lists keywords for the formula, for a block of that many lanes."""

    def shows_in(attempt: Attempt) -> bool:
        width = attempt.args[0].shape[-1]
        return any(
            attempt.looks_like(lambda *args, slip=slip: layernorm(*args, **slip))
            for lanes in lane_counts(width)
            for slip in slips(width, lanes)
        )

    return shows_in


def _over_the_block(width: int, lanes: int) -> list[dict[str, int]]:
    return [
        {"mean_over": for_mean, "variance_over": for_variance, "spare_lanes": spare}
        for for_mean, for_variance in [(lanes, lanes), (lanes, width), (width, lanes)]
        for spare in (0, lanes - width)
    ]


def _gives(formula: Callable[..., Any]) -> Callable[[Attempt], bool]:
    return lambda attempt: attempt.looks_like(formula)


def _uncentred(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight + bias


def _cancels(attempt: Attempt) -> bool:
    """Wrong only on rows far from zero, and right once those are centred beforehand."""
    x, *rest = attempt.args
    if attempt.values_are_right or x.dtype != torch.float32:
        return False
    centred = x - x.mean(-1, keepdim=True)
    is_far = x.mean(-1).abs() > 10 * centred.abs().mean(-1)
    return bool(is_far[attempt.wrong.any(-1)].all()) and attempt.retry(centred, *rest).is_clean


LAYERNORM_MISTAKES = [
    HALF_PRECISION,
    Mistake(
        "mean-not-subtracted",
        "The row is never centred: this is RMSNorm with a bias.",
        "Adding 5 to a whole row should leave its result unchanged. What does it do to yours?",
        _gives(_uncentred),
    ),
    Mistake(
        "masked-lanes-centred",
        "Masked lanes add to the variance: they held 0, until the mean was subtracted from them.",
        "`other=` sets a lane only at the load. What must those lanes hold at the second sum?",
        _with_any(lambda width, lanes: [{"spare_lanes": lanes - width}]),
    ),
    Mistake(
        "mean-over-block",
        "A mean is taken over the block, and not over the row: masked lanes are being counted.",
        "There are two sums. What do you divide each of them by?",
        _with_any(_over_the_block),
    ),
    Mistake(
        "sample-variance",
        "The variance is divided by N - 1, as torch.var does by default. LayerNorm divides by N.",
        "The variance here is a plain mean, of the squares of the centred row.",
        _gives(lambda x, *rest: layernorm(x, *rest, variance_over=x.shape[-1] - 1)),
    ),
    Mistake(
        "bias-forgotten",
        "The rows are normalised and weighted, but the bias is never added.",
        "A row of equal values should come out as the bias. What does yours give?",
        _gives(lambda x, weight, bias, eps: layernorm(x, weight, 0 * bias, eps)),
    ),
    Mistake(
        "eps-missing",
        "`eps` is missing: a row of equal values is divided by zero.",
        "Follow `eps` from the launcher into the kernel. Does any line use it?",
        _gives(lambda x, weight, bias, eps: layernorm(x, weight, bias, 0.0)),
    ),
    Mistake(
        "variance-cancels",
        "The variance is lost to rounding when the row's mean is far larger than its spread.",
        "mean(x * x) - mean * mean subtracts two huge numbers that are nearly equal. Can you "
        "subtract before you square?",
        _cancels,
    ),
]
