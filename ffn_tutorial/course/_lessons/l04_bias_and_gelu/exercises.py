"""Lesson 04's exercises."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .... import reference
from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Case, Exercise, Growth, Mistake, Workload, placeholder
from .mistakes import activation_mistakes, bias_mistakes, imitates

_gelu_tanh = functools.partial(F.gelu, approximate="tanh")


def _layer(m: int, k: int, n: int, dtype: torch.dtype, transposed: bool) -> tuple[Tensor, ...]:
    """Scaled so that the sums land where an activation bends, and the two GELUs differ."""
    weight = torch.randn((n, k) if transposed else (k, n)) / math.sqrt(k)
    return tuple(x.to(dtype) for x in (torch.randn(m, k), weight, torch.randn(n)))


def _layers(transposed: bool = False) -> list[Case]:
    shapes = [
        # Square, so that a bias along the wrong axis shows as wrong values and not as a stray load.
        ("one small square tile", 12, 7, 12, torch.float32),
        ("several turns of the K loop", 9, 300, 14, torch.float32),
        ("half precision, more rows than columns", 70, 20, 10, torch.float16),
        ("several tiles across", 20, 12, 270, torch.float32),
        ("a large bf16 layer", 700, 520, 1100, torch.bfloat16),
    ]
    return [
        Case(label, functools.partial(_layer, m, k, n, dtype, transposed), dtype == torch.bfloat16)
        for label, m, k, n, dtype in shapes
    ]


def _any_layer(transposed: bool = False) -> Growth:
    return Growth(
        lambda M, K, N: _layer(M, K, N, torch.float32, transposed),
        {"M": 3, "K": 5, "N": 7},
    )


def _real_layer(transposed: bool = False) -> Workload:
    M, K, N = 2048, 2048, 4096
    weight = (N, K) if transposed else (K, N)
    return Workload(
        lambda: (placeholder(M, K), placeholder(*weight), placeholder(N)), flops=2 * M * K * N
    )


MATMUL_BIAS = Exercise(
    "matmul_bias",
    ("a", "b", "bias"),
    reference.matmul,
    _layers(),
    bias_mistakes(lambda z: z),
    max_launches=1,
    has_products=True,
    grows=_any_layer(),
    realistic=_real_layer(),
)


def _apply(*args: Any) -> Tensor:
    from ..jit_harness import apply_activation

    return apply_activation(*args)


def _u(x: Tensor) -> Tensor:
    return math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)


def _overflows(attempt: Attempt) -> bool:
    """Wrong only where the input is large, and there not a number."""
    large, lost = attempt.args[0].abs() > 8, ~attempt.output.isfinite()
    return bool((large & lost)[attempt.wrong].all())


def _nearly_right(attempt: Attempt) -> bool:
    return bool((attempt.output - attempt.expected[0]).abs().max() < 1e-3)


TANH_GELU = Exercise(
    "tanh_gelu",
    ("x",),
    _gelu_tanh,
    cases=[
        Case("values around zero", lambda: (torch.linspace(-4, 4, 17),)),
        Case("large values", lambda: (torch.tensor([-1000.0, -100, -12, 12, 100, 1000]),)),
        Case("random values", lambda: (2 * torch.randn(500),)),
        # A guard against overflow may begin too late.
        Case("values from -30 to 30", lambda: (torch.linspace(-30, 30, 241),)),
    ],
    mistakes=[
        Mistake(
            "wrong-gelu",
            "This is the wrong GELU: the exact one, with erf, where the tanh form was asked for.",
            "The two differ in the fourth decimal place. Which formula has a cube in it?",
            lambda attempt: attempt.looks_like(F.gelu),
        ),
        Mistake(
            "sigmoid-for-tanh",
            "sigmoid(u) stands in for tanh(u) or for (1 + tanh(u)) / 2, and it equals neither.",
            "Look again at the identity that ties tanh to sigmoid. What goes inside the sigmoid?",
            lambda attempt: (
                attempt.looks_like(lambda x: x * _u(x).sigmoid())
                or attempt.looks_like(lambda x: 0.5 * x * (1 + _u(x).sigmoid()))
            ),
        ),
        Mistake(
            "exp-overflow",
            "An exponential overflows for large inputs, and infinity over infinity is NaN.",
            "fp32 ends near exp(88). Can you write it so that at most one side of a division "
            "can be infinite?",
            _overflows,
        ),
        Mistake(
            "constant-rounded",
            "The values are close, but not to fp32's precision: a constant is rounded or mistyped.",
            "Give each constant at least eight digits.",
            _nearly_right,
        ),
    ],
    call=_apply,
    builds_on_package=True,  # the only kernel launched is the harness
)


def _forgets_to_transpose(attempt: Attempt) -> bool:
    """Only a square weight lets the mistake give clean values, so try one."""
    square = attempt.retry(*_layer(12, 12, 12, torch.float32, transposed=True))
    return square.looks_like(lambda x, weight, bias: F.gelu(x @ weight + bias))


LINEAR_GELU = Exercise(
    "linear_gelu",
    ("x", "weight", "bias"),
    lambda x, weight, bias: reference.matmul(x, weight.T, bias, "gelu"),
    _layers(transposed=True),
    mistakes=[
        Mistake(
            "wrong-gelu",
            "This is the wrong GELU: the tanh form, where the exact one, with erf, was asked for.",
            "The two differ in the fourth decimal place. Which one is F.gelu's default?",
            imitates(lambda a, b, bias: _gelu_tanh(a @ b + bias), transposed=True),
        ),
        Mistake(
            "weight-not-transposed",
            "The weight is read as if it were (K, N), and nn.Linear stores it as (N, K).",
            "Which of the weight's two strides takes one step along K?",
            _forgets_to_transpose,
        ),
        *bias_mistakes(F.gelu, transposed=True),
        *activation_mistakes(F.gelu, transposed=True),
    ],
    max_launches=1,
    has_products=True,
    grows=_any_layer(transposed=True),
    realistic=_real_layer(transposed=True),
)

MATMUL_BIAS_RELU = Exercise(
    "matmul_bias_relu",
    ("a", "b", "bias"),
    lambda a, b, bias: reference.matmul(a, b, bias, "relu"),
    _layers(),
    [*bias_mistakes(F.relu), *activation_mistakes(F.relu)],
    max_launches=1,
    has_products=True,
    grows=_any_layer(),
    realistic=_real_layer(),
)

EXERCISES = [MATMUL_BIAS, TANH_GELU, LINEAR_GELU, MATMUL_BIAS_RELU]
