"""Lesson 14's exercises."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ....testing._checker.spec import Case, Exercise, Growth, Workload, placeholder
from . import mistakes
from .formulas import Backward, Gradients, log_sum_exp, only_dv, tile_shares
from .inputs import backward_inputs, one_tile
from .mistakes import CAUSAL, RIGHT
from .walks import NOT_SKIPPED, WALK_MISTAKES

_EVERYTHING = ("q", "k", "v", "dout", "lse", "delta", "scale")
_REAL_SHAPE = _HEADS, _TOKENS, _WIDTH = 32, 1024, 64
_ONE_PRODUCT = 2 * _HEADS * _TOKENS**2 * _WIDTH  # flops


def _real_inputs() -> tuple[Any, ...]:
    rows = (placeholder(*_REAL_SHAPE) for _ in range(4))
    return *rows, *(placeholder(_HEADS, _TOKENS, dtype=torch.float32) for _ in range(2)), 0.125


def _kernel_exercise(
    name: str,
    parameters: tuple[str, ...],
    reference: Callable[..., Any],
    products: float,
    causal: bool = False,
    **options: Any,
) -> Exercise:
    """One that takes some of the backward pass's inputs, in half precision."""

    def chosen(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(inputs[_EVERYTHING.index(parameter)] for parameter in parameters)

    def make(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return chosen(backward_inputs(*args, **kwargs, causal=causal))

    cases = [
        Case("one head, and less than one tile", lambda: make(1, 11)),
        Case("two heads, and another scale", lambda: make(2, 11, scale=0.4)),
        Case("several tiles and a tail", lambda: make(1, 150)),
        Case("scores near 100 and near -100", lambda: make(1, 11, shift=100)),
        Case("heads of width 32", lambda: make(2, 19, 32)),
        Case("heads of width 64", lambda: make(2, 75, 64)),
        Case("many heads in bf16", lambda: make(8, 512, 64, torch.bfloat16), compiled_only=True),
    ]
    return Exercise(
        name,
        parameters,
        reference,
        cases=cases,
        has_products=True,
        roundings=4,  # P and dS are rounded on their way into a product
        # A single token's dS is all cancellation, so there are at least two.
        grows=Growth(lambda H, T: make(H, T), {"H": 2, "T": 5}, {"H": 1024, "T": 2048}, {"T": 2}),
        fp32="sums",
        realistic=Workload(lambda: chosen(_real_inputs()), products * _ONE_PRODUCT, rereads=True),
        **options,
    )


def _all_three(backward: Backward, *args: Any) -> Gradients:
    return backward(*args)


def _dk_and_dv(backward: Backward, *args: Any) -> tuple[Tensor, Tensor]:
    return backward(*args)[1:]


def _only_dq(backward: Backward, *args: Any) -> Tensor:
    return backward(*args)[0]


ATTENTION_LSE = _kernel_exercise(
    "attention_lse",
    ("q", "k", "scale"),
    log_sum_exp,
    products=1,
    mistakes=mistakes.LSE_MISTAKES,
    dtypes=(torch.float32,),
)

TILE_SHARES = Exercise(
    "tile_shares",
    ("q", "k", "v", "dout", "out", "lse", "scale"),
    partial(tile_shares, RIGHT),
    cases=[
        # In a square tile a slip gives values, which say more than an error about shapes would.
        Case("a square tile, with 4 of the 9 keys", lambda: one_tile(4, 4, 4, other_keys=5)),
        Case("3 queries, and 5 of the 7 keys", lambda: one_tile(3, 5, 8, other_keys=2)),
        Case("one query, and every key", lambda: one_tile(1, 3, 2, other_keys=0)),
    ],
    mistakes=mistakes.tile_mistakes(tile_shares),
    needs_kernel=False,
    has_products=True,
    roundings=64,  # of fp32, for the cancellation in dP - delta
)

ATTENTION_DKDV = _kernel_exercise(
    "attention_dkdv",
    _EVERYTHING,
    partial(_dk_and_dv, RIGHT),
    products=4,
    mistakes=mistakes.dkdv_mistakes(_dk_and_dv),
)

ATOMIC_BACKWARD = _kernel_exercise(
    "atomic_backward",
    _EVERYTHING,
    RIGHT,
    products=5,
    mistakes=mistakes.atomic_mistakes(_all_three),
    max_launches=1,
)

ATTENTION_DQ = _kernel_exercise(
    "attention_dq",
    _EVERYTHING,
    partial(_only_dq, RIGHT),
    products=3,
    mistakes=mistakes.dq_mistakes(_only_dq),
    wastes=[mistakes.USES_ATOMICS],
)

CAUSAL_DV = _kernel_exercise(
    "causal_dv",
    ("q", "k", "dout", "lse", "scale"),
    partial(only_dv, CAUSAL),
    products=1,  # two, on half of the tiles
    causal=True,
    mistakes=[*WALK_MISTAKES, *mistakes.causal_mistakes(only_dv)],
    wastes=[NOT_SKIPPED],
)

EXERCISES = [ATTENTION_LSE, TILE_SHARES, ATTENTION_DKDV, ATOMIC_BACKWARD, ATTENTION_DQ, CAUSAL_DV]
