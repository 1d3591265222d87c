"""The usual slips in the gradients of SwiGLU and RMSNorm."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Mistake
from ..l05_rmsnorm.mistakes import MEAN_SQUARE_MISTAKES
from ..l06_activation_and_multiply.mistakes import EXP_OVERFLOW

_HALF_PRECISION = next(m for m in MEAN_SQUARE_MISTAKES if m.cause == "half-precision-accumulator")
_HALF_PRODUCT = replace(
    _HALF_PRECISION,
    sentence="A product or a sum is computed in half precision: the same values work in fp32.",
    hint="The largest fp16 number is 65,504. What is the dtype of each value, from load to store?",
)
_BLOCKS = [2**power for power in range(2, 14)]


def _gives(*formulas: Callable[..., Any]) -> Callable[[Attempt], bool]:
    return lambda attempt: any(attempt.looks_like(formula) for formula in formulas)


def _silu_slope(z: Tensor) -> Tensor:
    return z.sigmoid() * (1 + z * (1 - z.sigmoid()))


def swiglu_gradients(grad: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    return grad * up * _silu_slope(gate), grad * F.silu(gate)


def _with_slope(slope: Callable[[Tensor], Tensor]) -> Callable[..., Any]:
    return lambda grad, gate, up: (grad * up * slope(gate), grad * F.silu(gate))


def _dup_is(formula: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Callable[..., Any]:
    return lambda *args: (swiglu_gradients(*args)[0], formula(*args))


_WRONG_SLOPES: list[Callable[[Tensor], Tensor]] = [
    F.silu,
    torch.sigmoid,
    lambda z: z.sigmoid() * (1 - z.sigmoid()),
    lambda z: z * z.sigmoid() * (1 - z.sigmoid()),
    lambda z: z.sigmoid() * (2 - z.sigmoid()),
    lambda z: z.sigmoid() * (1 - z * (1 - z.sigmoid())),
    lambda z: z.sigmoid() * (1 + z * (1 + z.sigmoid())),
    lambda z: z.sigmoid() + z * (1 - z.sigmoid()),
]

SWIGLU_MISTAKES = [
    _HALF_PRODUCT,  # first, because any formula can match an infinity
    EXP_OVERFLOW,
    Mistake(
        "gradients-swapped",
        "The two gradients are swapped: dgate holds the gradient of up.",
        "Follow each value to its store, and each pointer back to the launcher.",
        _gives(lambda *args: swiglu_gradients(*args)[::-1]),
    ),
    Mistake(
        "incoming-gradient-missing",
        "The incoming gradient is not multiplied in: this is only half of the chain rule.",
        "If `grad` were all zeros, what should both results be?",
        _gives(
            lambda grad, gate, up: swiglu_gradients(torch.ones_like(grad), gate, up),
            lambda grad, gate, up: (up * _silu_slope(gate), grad * F.silu(gate)),
            _dup_is(lambda grad, gate, up: F.silu(gate)),
        ),
    ),
    Mistake(
        "up-missing",
        "dgate lacks the factor `up`.",
        "Where up is 0, the output is 0 whatever the gate is. What should dgate be there?",
        _gives(lambda grad, gate, up: swiglu_gradients(grad, gate, torch.ones_like(up))),
    ),
    Mistake(
        "wrong-derivative",
        "dgate uses the wrong derivative of SiLU.",
        "SiLU is a product of two functions of z, so its derivative has two terms. It is 0.5 at "
        "z = 0, and 0.928 at z = 1.",
        _gives(*map(_with_slope, _WRONG_SLOPES)),
    ),
    Mistake(
        "wrong-dup",
        "dgate is right, but dup has the wrong factor.",
        "Hold the gate still. The output is then a constant times up: which constant?",
        _gives(
            _dup_is(lambda grad, gate, up: grad * gate),
            _dup_is(lambda grad, gate, up: grad * gate.sigmoid()),
            _dup_is(lambda grad, gate, up: grad * _silu_slope(gate)),
            _dup_is(lambda grad, gate, up: grad * F.silu(gate) * up),
        ),
    ),
]


def _dx(**slip: Any) -> Callable[..., Tensor]:
    """dx = r * (u - x_hat * c), with the parts named in `slip` computed another way."""

    def formula(grad: Tensor, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        n = x.shape[-1]
        mean_square = x.square().sum(-1, keepdim=True) / slip.get("squares_over", n)
        r = torch.rsqrt(mean_square + slip.get("eps", eps))
        u, x_hat = grad * weight, x * r
        outer, inner = (x if part in slip.get("raw_x", ()) else x_hat for part in ("out", "in"))
        first, second = (grad if part in slip.get("no_weight", ()) else u for part in ("out", "in"))
        c = (second * inner).sum(-1, keepdim=True) / slip.get("c_over", n)
        return slip.get("scale", lambda r, w: r)(r, weight) * (first - slip.get("c", 1) * outer * c)

    return formula


_PLACES = (["in"], ["out"], ["in", "out"])

DX_MISTAKES = [
    _HALF_PRODUCT,
    Mistake(
        "term-missing",
        "A term is missing: r is treated as a constant, but it depends on every x in the row.",
        "The formula has a reduction in it. Where is yours?",
        _gives(_dx(c=0)),
    ),
    Mistake(
        "wrong-sign",
        "The second term has the wrong sign.",
        "When x grows, does r grow or shrink?",
        _gives(_dx(c=-1)),
    ),
    Mistake(
        "sum-not-mean",
        "A sum over the row is used where its mean belongs.",
        "The formula has two means. Is each of your two sums divided by the row's length?",
        _gives(_dx(c_over=1), _dx(squares_over=1), _dx(c_over=1, squares_over=1)),
    ),
    Mistake(
        "mean-over-block",
        "A mean is taken over the block, and not over the row: masked lanes are being counted.",
        "Look at what each of your two sums is divided by.",
        _gives(
            *(_dx(c_over=block) for block in _BLOCKS),
            *(_dx(squares_over=block) for block in _BLOCKS),
            *(_dx(c_over=block, squares_over=block) for block in _BLOCKS),
        ),
    ),
    Mistake(
        "weight-misplaced",
        "The weight is missing from a term, or is applied after the mean.",
        "The weight was the last step of the forward pass, so it is the first step back.",
        _gives(
            *(_dx(no_weight=places) for places in _PLACES),
            _dx(no_weight=["in", "out"], scale=lambda r, w: r * w),
        ),
    ),
    Mistake(
        "factor-r-missing",
        "A factor of r is missing: x is used for the normalised x, or the result is not scaled.",
        "Count the r's in each term, with those inside the normalised x: one, then three.",
        _gives(*(_dx(raw_x=places) for places in _PLACES), _dx(scale=lambda r, w: 1)),
    ),
    Mistake(
        "eps-missing",
        "`eps` is missing from r, so this is the gradient of another function.",
        "The backward pass must recompute exactly what the forward pass computed.",
        _gives(_dx(eps=0.0)),
    ),
]


def weight_gradient(grad: Tensor, x: Tensor, rstd: Tensor) -> Tensor:
    return (grad * x * rstd[:, None]).sum(0)


def _races(attempt: Attempt) -> bool:
    """Several programs store to a place that the same launch also loads."""
    if attempt.collision is None:
        return False
    store = attempt.collision[0]
    launch = next(one for one in attempt.launches if any(a is store for a in one.accesses))
    return any(a.kind == "load" and a.region == store.region for a in launch.accesses)


def _sums_some_rows(attempt: Attempt) -> bool:
    n_rows = len(attempt.args[0])
    blocks = [block for block in (1, 2, *_BLOCKS) if block < n_rows]
    parts = [rows for b in blocks for rows in (slice(b), slice((n_rows - 1) // b * b, None))]
    return any(
        attempt.looks_like(lambda *args, rows=rows: weight_gradient(*(x[rows] for x in args)))
        for rows in parts
    )


def _adds_to_stale_memory(attempt: Attempt) -> bool:
    if attempt.values_are_right or attempt.strays or attempt.unwritten.any():
        return False
    zeroed = attempt.again(fresh_value=0)
    return any(a.kind == "atomic" for a in attempt.accesses) and zeroed.is_clean


DW_MISTAKES = [
    Mistake(
        "race-on-dw",
        "There is a race on dw: several programs load it, add to it and store it at the same time.",
        "Two programs both load 5, and each adds 1. What is stored in the end? Can the work be "
        "divided so that each element of dw has one writer?",
        _races,
    ),
    replace(
        _HALF_PRECISION,
        sentence="dw is accumulated in half precision: the same values work in fp32.",
        hint="In fp16, 2048 + 1 is 2048. What is the dtype of the place where the sum builds up?",
    ),
    Mistake(
        "dw-not-summed",
        "dw is not summed over all the rows: it holds the share of only one row, or one block.",
        "Every row used the same weight. What happens to the earlier rows' shares?",
        _sums_some_rows,
    ),
    Mistake(
        "dw-averaged",
        "dw is the mean over the rows, and it should be their sum.",
        "If the loss is a mean, `grad` has been divided already.",
        _gives(lambda grad, *rest: weight_gradient(grad, *rest) / len(grad)),
    ),
    Mistake(
        "factor-r-missing",
        "dw is computed from x, and not from the normalised x.",
        "What did the weight multiply in the forward pass?",
        _gives(lambda grad, x, rstd: (grad * x).sum(0)),
    ),
    Mistake(
        "wrong-rstd-row",
        "Every row is scaled by the first row's rstd, and not by its own.",
        "`rstd` holds one number for each row. What moves its pointer on?",
        _gives(lambda grad, x, rstd: (grad * x * rstd[0]).sum(0)),
    ),
    Mistake(
        "dw-not-zeroed",
        "The sums are added to memory that was never set to zero.",
        "What does torch.empty hold?",
        _adds_to_stale_memory,
    ),
]
