"""Problem 2: LayerNorm, of rows of any width."""

from functools import partial

import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Budget, Case, Exercise, Growth, Mistake, Workload, placeholder
from .common import TOO_WIDE, gives, gives_in_blocks, spare_lanes, values

Inputs = tuple[Tensor, Tensor, Tensor, float]
_FAR_FROM_ZERO = 100  # times a row's spread


def layer_norm(
    x: Tensor, weight: Tensor, bias: Tensor, eps: float, spare: int = 0, correction: int = 0
) -> Tensor:
    """A faulty kernel counts `spare` masked lanes, or divides by N - `correction`."""
    mean = x.mean(-1, keepdim=True)
    squares = (x - mean).square().sum(-1, keepdim=True) + spare * mean.square()
    return (x - mean) * torch.rsqrt(squares / (x.shape[-1] - correction) + eps) * weight + bias


def _around(x: Tensor, eps: float = 1e-5) -> Inputs:
    weight, bias = (values(x.shape[-1], dtype=x.dtype) for _ in range(2))
    return x, weight, bias, eps


def _rows(m: int, n: int, dtype: torch.dtype = torch.float32, scale: float = 4.0) -> Tensor:
    """They rise along the row, so that no two blocks have the same mean."""
    return (scale * (torch.randn(m, n) + torch.linspace(0, 2, n))).to(dtype)


def _far_from_zero(m: int, n: int) -> Inputs:
    """The weights are ±1, since a large one would magnify the mean's own rounding."""
    return 1000 + _rows(m, n, scale=1.0), values(n).sign(), values(n), 1e-5


def _outlier_first() -> Inputs:
    x = _rows(1, 9000, scale=1.0)
    x[0, 0] = 1e4
    return _around(x)


def _fading_rows() -> Inputs:
    return _around(torch.tensor([[1.0], [2e-2], [1e-3], [0.0]]) * torch.randn(4, 13), eps=3e-4)


def _counts_masked_lanes(attempt: Attempt) -> bool:
    spares = spare_lanes(attempt.args[0].shape[-1])
    return gives(*(partial(layer_norm, spare=spare) for spare in spares))(attempt)


def _right_once_centred(attempt: Attempt) -> bool:
    x, *rest = attempt.args
    mean = x.mean(-1, keepdim=True)
    is_far = bool((mean.abs() > _FAR_FROM_ZERO * x.std(-1, keepdim=True)).all())
    return is_far and attempt.retry(x - mean, *rest).is_clean


def _within_blocks(block: int, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    centred = torch.cat([part - part.mean(-1, keepdim=True) for part in x.split(block, -1)], -1)
    scale = torch.rsqrt(centred.square().mean(-1, keepdim=True) + eps)
    return (x - x.mean(-1, keepdim=True)) * scale * weight + bias


def _right_with_the_outlier_last(attempt: Attempt) -> bool:
    x, weight, bias, eps = attempt.args
    is_outlier = bool((x[:, 0].abs() > _FAR_FROM_ZERO * x[:, 1:].abs().amax(-1)).all())
    return is_outlier and attempt.retry(x.roll(-1, -1), weight, bias, eps).is_clean


LAYER_NORM = Exercise(
    "layer_norm",
    ("x", "weight", "bias", "eps"),
    layer_norm,
    cases=[
        Case("rows that do not fill a block", lambda: _around(_rows(3, 13))),
        Case("ever smaller rows, the last all zeros", _fading_rows),
        Case("the first columns of a wider matrix", lambda: _around(_rows(3, 29)[:, :13])),
        Case("values of about 1000 ± 1", lambda: _far_from_zero(3, 24)),
        Case("fp16 values in the hundreds", lambda: _around(_rows(2, 96, torch.float16, 300.0))),
        Case("bf16", lambda: _around(_rows(3, 13, torch.bfloat16))),
        Case("a long row", lambda: _around(_rows(1, 9000))),
        Case("a long row that starts with an outlier", _outlier_first),
        Case("a long row of about 1000 ± 1", lambda: _far_from_zero(1, 9000)),
    ],
    mistakes=[
        Mistake(
            "masked-lanes-in-variance",
            "Masked lanes add to the variance: once the mean is subtracted, they are no longer 0.",
            "`other=0.0` is right for the first sum. What do those lanes hold at the second?",
            _counts_masked_lanes,
        ),
        Mistake(
            "measured-from-an-outlier",
            "Digits are lost when a row starts with an outlier: with it at the end, all is right.",
            "If you subtract one number from the whole row, it must be close to most of the values.",
            _right_with_the_outlier_last,
        ),
        Mistake(
            "unbiased-variance",
            "The variance is divided by N - 1, as `torch.var` does by default.",
            "LayerNorm takes a plain mean of the squared differences.",
            gives(partial(layer_norm, correction=1)),
        ),
        Mistake(
            "variance-cancels",
            "The variance is lost in rounding: the same rows are right once they lie around zero.",
            "Near 1,000,000, fp32 has steps of 1/16. Do you subtract two numbers of that size?",
            _right_once_centred,
        ),
        Mistake(
            "variance-within-blocks",
            "Each block is measured from its own mean, so the spread between blocks is left out.",
            "One block holds only 0s, and the next only 2s. What is the variance of the two together?",
            gives_in_blocks(_within_blocks),
        ),
    ],
    grows=Growth(
        lambda M, N: _around(_rows(M, N)), {"M": 3, "N": 5}, least={"N": 2}, far={"N": TOO_WIDE}
    ),
    fp32="all",
    realistic=Workload(
        lambda: (placeholder(512, 65536), placeholder(65536), placeholder(65536), 1e-5),
        rereads=True,
    ),
)

LEVELS = [LAYER_NORM, LAYER_NORM.with_budget(Budget(traffic=1.75))]
