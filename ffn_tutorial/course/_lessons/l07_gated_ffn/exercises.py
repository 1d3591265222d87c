"""Lesson 07's exercises."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .... import reference
from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Case, Exercise, Growth, Mistake, Workload, placeholder
from ..l02_tiled_matmul.mistakes import cancelling_factors
from ..l06_activation_and_multiply.mistakes import (
    EXP_OVERFLOW,
    Combine,
    wiring_mistakes,
    wrong_activation,
)
from .steps import STEP_MISTAKES, every_step

Sizes = tuple[int, int, int]  # tokens, hidden width, intermediate width

_BLOCKS = (16, 32, 64, 128, 256)
_SHAPES: list[tuple[str, Sizes, torch.dtype]] = [
    ("less than one tile", (3, 20, 28), torch.float16),
    ("several tiles, with ragged edges", (131, 70, 75), torch.float16),
    ("a small model's widths, in bf16", (256, 576, 1536), torch.bfloat16),
]
_T, _H, _I = 2048, 2048, 4096  # of a realistic block
_PRODUCT_FLOPS = 2 * _T * _H * _I


def _in_dtype(args: tuple[Any, ...], dtype: torch.dtype) -> tuple[Any, ...]:
    return tuple(x.to(dtype) if isinstance(x, Tensor) else x for x in args)


def _cases(make: Callable[[int, int, int], tuple[Any, ...]], *awkward: Case) -> list[Case]:
    def case(label: str, sizes: Sizes, dtype: torch.dtype) -> Case:
        return Case(
            label,
            lambda: _in_dtype(make(*sizes), dtype),
            compiled_only=dtype == torch.bfloat16,
        )

    *plain, largest = (case(*shape) for shape in _SHAPES)
    return [*plain, *awkward, largest]


def _growth(make: Callable[[int, int, int], tuple[Tensor, ...]]) -> Growth:
    return Growth(
        lambda M, K, N: _in_dtype(make(M, K, N), torch.float16),
        {"M": 3, "K": 11, "N": 7},
    )


def _weight(k: int, n: int) -> Tensor:
    return 1.5 * torch.randn(k, n) / k**0.5


def _gate_and_up(m: int, k: int, n: int) -> tuple[Tensor, ...]:
    return torch.randn(m, k), _weight(k, n), torch.randn(m, n)


def _two_weights(m: int, k: int, n: int) -> tuple[Tensor, ...]:
    return torch.randn(m, k), _weight(k, n), _weight(k, n)


def _large_gates(third: Callable[[], Tensor]) -> Case:
    """Gates of up to ±200. Row i of h picks out row i of a weight."""

    def make() -> tuple[Tensor, ...]:
        w_gate = torch.linspace(-2, 2, 7).repeat(5, 1)
        return (100 * torch.eye(3, 5)).half(), w_gate.half(), third().half()

    return Case("gates far from zero", make)


def _cancelling() -> tuple[Tensor, ...]:
    h, weight = cancelling_factors(torch.float16)
    return h, weight, weight.flip(1)


def _loses_small_terms(attempt: Attempt) -> bool:
    """Right once the two large terms, which cancel, are taken out of each sum."""
    h, *weights = attempt.args
    if attempt.values_are_right or not (h[:, [0, -1]] == 128).all():
        return False
    return attempt.retry(h.masked_fill(h == 128, 0), *weights).is_clean


def _block_inputs(m: int, k: int, n: int) -> tuple[Any, ...]:
    """x is far from its own norm, and eps is large enough to matter in all but the first case."""
    weights = _weight(k, n), _weight(k, n), _weight(n, k)
    return 0.4 * torch.randn(m, k), 0.5 + torch.rand(k), *weights, 1e-6 if m < 16 else 0.05


def _real_block() -> tuple[Any, ...]:
    weights = placeholder(_H, _I), placeholder(_H, _I), placeholder(_I, _H)
    return placeholder(_T, _H), placeholder(_H), *weights, 1e-6


def _swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


def _with_up_given(combine: Combine, h: Tensor, w_gate: Tensor, up: Tensor) -> Tensor:
    return combine(h @ w_gate, up)


def _with_both_weights(combine: Combine, h: Tensor, w_gate: Tensor, w_up: Tensor) -> Tensor:
    return combine(h @ w_gate, h @ w_up)


def _block(
    combine: Combine,
    x: Tensor,
    w_norm: Tensor,
    w_gate: Tensor,
    w_up: Tensor,
    w_down: Tensor,
    eps: float,
) -> Tensor:
    h = reference.rmsnorm(x, w_norm, eps)
    return x + _with_both_weights(combine, h, w_gate, w_up) @ w_down


def _without_residual(x: Tensor, *rest: Any) -> Tensor:
    return reference.ffn(x, *rest) - x


def _with_normalised_residual(x: Tensor, w_norm: Tensor, *rest: Any) -> Tensor:
    return _without_residual(x, w_norm, *rest) + reference.rmsnorm(x, w_norm, rest[-1])


def _skips_the_norm(attempt: Attempt) -> bool:
    x, w_norm, w_gate, w_up, w_down = (tensor.double() for tensor in attempt.args[:5])
    h = reference.rmsnorm(x, w_norm, attempt.args[5])
    outcomes = [x + _swiglu(a @ w_gate, b @ w_up) @ w_down for a, b in ((x, x), (x, h), (h, x))]
    return any(attempt.looks_like(lambda *_, out=out: out) for out in outcomes)


def _keeps_only_the_last_turn(attempt: Attempt) -> bool:
    h, w_gate, w_up = (x.double() for x in attempt.args)
    gate, up = h @ w_gate, h @ w_up
    outcomes = []
    for start in {(len(w_up) - 1) // block * block for block in _BLOCKS}:
        last_gate, last_up = (h[:, start:] @ w[start:] for w in (w_gate, w_up))
        outcomes += [_swiglu(last_gate, up), _swiglu(gate, last_up), _swiglu(last_gate, last_up)]
    return any(attempt.looks_like(lambda *_, out=out: out) for out in outcomes)


def _gates_each_turn(attempt: Attempt) -> bool:
    def by_turns(block: int) -> Callable[..., Tensor]:
        def formula(h: Tensor, w_gate: Tensor, w_up: Tensor) -> Tensor:
            turns = zip(h.split(block, 1), w_gate.split(block), w_up.split(block), strict=True)
            return torch.stack([_with_both_weights(_swiglu, *turn) for turn in turns]).sum(0)

        return formula

    def gate_by_turns(block: int) -> Callable[..., Tensor]:
        def formula(h: Tensor, w_gate: Tensor, w_up: Tensor) -> Tensor:
            turns = zip(h.split(block, 1), w_gate.split(block), strict=True)
            return torch.stack([F.silu(a @ b) for a, b in turns]).sum(0) * (h @ w_up)

        return formula

    formulas = (way(block) for way in (by_turns, gate_by_turns) for block in _BLOCKS)
    return any(map(attempt.looks_like, formulas))


FFN_IN_SEVEN = Exercise(
    "ffn_in_seven",
    ("x", "w_norm", "w_gate", "w_up", "w_down", "eps"),
    reference.ffn,
    cases=_cases(_block_inputs),
    mistakes=[
        Mistake(
            "residual-forgotten",
            "The residual is forgotten: the block's input is never added to the down product.",
            "With w_down all zeros, the block should return x. What would yours return?",
            lambda attempt: attempt.looks_like(_without_residual),
        ),
        Mistake(
            "residual-from-h",
            "The residual is the normalised h, and it should be the block's input x.",
            "With w_down all zeros, the block should return x. What would yours return?",
            lambda attempt: attempt.looks_like(_with_normalised_residual),
        ),
        Mistake(
            "norm-skipped",
            "The gate or the up product is taken of x itself, and not of the normalised h.",
            "Which lines use the result of the norm?",
            _skips_the_norm,
        ),
        Mistake(
            "eps-hard-coded",
            "`eps` never reaches the norm, which falls back on its default.",
            "Compare your call of the norm with its signature.",
            lambda attempt: attempt.looks_like(lambda *args: reference.ffn(*args[:-1])),
        ),
        *wiring_mistakes(_block),
        wrong_activation(_block, "SiLU"),
    ],
    max_launches=7,
    builds_on_package=True,
    has_products=True,
    roundings=7,
    grows=Growth(
        lambda T, H, width: _in_dtype(_block_inputs(T, H, width), torch.float16),
        {"T": 3, "H": 11, "width": 7},
    ),
    realistic=Workload(_real_block, flops=3 * _PRODUCT_FLOPS, stages=True),
)

FFN_STEPS = replace(
    FFN_IN_SEVEN,
    name="ffn_steps",
    reference=every_step,
    mistakes=STEP_MISTAKES,
    replaces=FFN_IN_SEVEN,
)

GATE_WITH_EPILOGUE = Exercise(
    "gate_with_epilogue",
    ("h", "w_gate", "up"),
    lambda *args: _with_up_given(_swiglu, *args),
    cases=_cases(_gate_and_up, _large_gates(lambda: torch.randn(3, 7))),
    mistakes=[
        *wiring_mistakes(_with_up_given),
        wrong_activation(_with_up_given, "SiLU"),
        EXP_OVERFLOW,
        Mistake(
            "up-loaded-as-bias",
            "`up` is loaded like a bias: its first row is used for every row of the output.",
            "What shape does `up` have? Compare the offsets of your load with those of your store.",
            lambda attempt: attempt.looks_like(lambda h, w_gate, up: _swiglu(h @ w_gate, up[0])),
        ),
    ],
    max_launches=1,
    has_products=True,
    roundings=3,
    grows=_growth(_gate_and_up),
    realistic=Workload(
        lambda: (placeholder(_T, _H), placeholder(_H, _I), placeholder(_T, _I)),
        flops=_PRODUCT_FLOPS,
    ),
)

GATED_PRODUCT = Exercise(
    "gated_product",
    ("h", "w_gate", "w_up"),
    lambda *args: _with_both_weights(_swiglu, *args),
    cases=_cases(
        _two_weights,
        _large_gates(lambda: torch.randn(5, 7) / 100),
        Case("small terms between two large ones", _cancelling),
    ),
    mistakes=[
        *wiring_mistakes(_with_both_weights),
        wrong_activation(_with_both_weights, "SiLU"),
        Mistake(
            "activation-inside-loop",
            "SiLU is applied inside the K loop, to partial sums.",
            "silu(a + b) is not silu(a) + silu(b). When is an element of gate complete?",
            _gates_each_turn,
        ),
        Mistake(
            "accumulator-overwritten",
            "An accumulator is overwritten on each turn of the K loop: only the last block counts.",
            "What should each of the two accumulators hold after two turns?",
            _keeps_only_the_last_turn,
        ),
        EXP_OVERFLOW,
        Mistake(
            "half-precision-accumulator",
            "An accumulator, or a product added to it, is in half precision, so small terms are lost.",
            "Follow the dtype of each running sum through the loop. When does it have to be narrowed?",
            _loses_small_terms,
        ),
    ],
    max_launches=1,
    has_products=True,
    roundings=4,
    grows=_growth(_two_weights),
    fp32="sums",
    realistic=Workload(
        lambda: (placeholder(_T, _H), placeholder(_H, _I), placeholder(_H, _I)),
        flops=2 * _PRODUCT_FLOPS,
    ),
)

FFN_REPAIRED = replace(FFN_IN_SEVEN, name="ffn_repaired", max_launches=5)


def _post_norm(
    combine: Combine,
    x: Tensor,
    w_norm: Tensor,
    w_gate: Tensor,
    w_up: Tensor,
    w_down: Tensor,
    eps: float,
) -> Tensor:
    down = _with_both_weights(combine, x, w_gate, w_up) @ w_down
    return x + reference.rmsnorm(down, w_norm, eps)


def _with_residual_under_the_norm(again: bool) -> Callable[..., Tensor]:
    """again: whether x is added after the norm as well."""

    def formula(x: Tensor, w_norm: Tensor, *rest: Any) -> Tensor:
        w_gate, w_up, w_down, eps = rest
        down = _with_both_weights(_swiglu, x, w_gate, w_up) @ w_down
        return reference.rmsnorm(x + down, w_norm, eps) + again * x

    return formula


def _with_the_default_eps(*args: Any) -> Tensor:
    defaulted: list[Any] = [*args[:-1], 1e-6]
    return _post_norm(_swiglu, *defaulted)


POST_NORM_FFN = replace(
    FFN_IN_SEVEN,
    name="post_norm_ffn",
    reference=lambda *args: _post_norm(_swiglu, *args),
    mistakes=[
        Mistake(
            "residual-before-norm",
            "The residual is added before the norm, so it is normalised along with the down product.",
            "An epilogue runs straight after its product. Which step follows this one in the formula?",
            lambda attempt: any(
                attempt.looks_like(_with_residual_under_the_norm(again)) for again in (False, True)
            ),
        ),
        Mistake(
            "norm-comes-first",
            "This is LLaMA's block, with the norm before the products. Here it comes after them.",
            "Which tensor does this formula normalise?",
            lambda attempt: attempt.looks_like(reference.ffn),
        ),
        Mistake(
            "residual-forgotten",
            "The residual is forgotten: the block's input is never added to the norm's result.",
            "With w_down all zeros, the block should return x. What would yours return?",
            lambda attempt: attempt.looks_like(lambda x, *rest: _post_norm(_swiglu, x, *rest) - x),
        ),
        Mistake(
            "eps-hard-coded",
            "`eps` never reaches the norm, which falls back on its default.",
            "Compare your call of the norm with its signature.",
            lambda attempt: attempt.looks_like(_with_the_default_eps),
        ),
        *wiring_mistakes(_post_norm),
        wrong_activation(_post_norm, "SiLU"),
    ],
    max_launches=6,
    replaces=FFN_REPAIRED,
)

EXERCISES = [FFN_STEPS, GATE_WITH_EPILOGUE, GATED_PRODUCT, POST_NORM_FFN]
