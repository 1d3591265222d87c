"""What goes wrong in activation(gate) * up, alone or inside a larger computation."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Mistake
from ..l05_rmsnorm.mistakes import first_block_only, writes_one_block_a_row

Activation = Callable[[Tensor], Tensor]
Combine = Callable[[Tensor, Tensor], Tensor]  # from gate and up to their product
# An exercise's formula with the gating left open: formula(combine, *arguments).
Formula = Callable[..., Tensor]

ACTIVATIONS: dict[str, Activation] = {
    "silu": F.silu,
    "relu": F.relu,
    "mish": F.mish,
    "sigmoid": torch.sigmoid,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "gelu_sigmoid": lambda x: x * torch.sigmoid(1.702 * x),
}
_NEAR_MISSES: list[Activation] = [
    lambda x: x,
    lambda x: x * torch.sigmoid(-x),
    lambda x: x * torch.tanh(x),
    lambda x: x * F.softplus(x),
    lambda x: x * torch.sigmoid(F.softplus(x)),
    lambda x: torch.tanh(F.softplus(x)),
    lambda x: x * (1 + torch.erf(x)) / 2,
]


def packed(combine: Combine, input: Tensor, *_: Any) -> Tensor:
    """The formula for an input that holds gate and up side by side."""
    return combine(*input.chunk(2, dim=-1))


def _gates_with(
    formula: Formula,
    wiring: Callable[[Activation, Tensor, Tensor], Tensor],
    activations: Iterable[Activation] = ACTIVATIONS.values(),
) -> Callable[[Attempt], bool]:
    """Whether the output is `wiring(activation, gate, up)` for any of the activations."""

    def imitation(activation: Activation) -> Callable[..., Tensor]:
        return lambda *args: formula(lambda gate, up: wiring(activation, gate, up), *args)

    imitations = [imitation(activation) for activation in activations]
    return lambda attempt: any(attempt.looks_like(one) for one in imitations)


def _rightly_wired(activation: Activation, gate: Tensor, up: Tensor) -> Tensor:
    return activation(gate) * up


def uses_another_activation(formula: Formula) -> Callable[[Attempt], bool]:
    return _gates_with(formula, _rightly_wired, [*ACTIVATIONS.values(), *_NEAR_MISSES])


def wrong_activation(formula: Formula, name: str) -> Mistake:
    return Mistake(
        "wrong-activation",
        f"The activation is wrong or missing: what is applied to the gate is not {name}.",
        f"Work out your expression at -1, 0 and 1, and compare it with {name} in PyTorch.",
        uses_another_activation(formula),
    )


def wiring_mistakes(formula: Formula) -> list[Mistake]:
    return [
        Mistake(
            "gate-up-swapped",
            "Gate and up are swapped: the activation is applied to up, and the gate only multiplies.",
            "Follow the value that goes through the activation back to where it comes from.",
            _gates_with(formula, lambda act, gate, up: act(up) * gate),
        ),
        Mistake(
            "activation-after-multiply",
            "The activation is applied after the multiplication, to gate times up.",
            "Compare your brackets with the formula. What is inside the activation's?",
            _gates_with(formula, lambda act, gate, up: act(gate * up)),
        ),
        Mistake(
            "up-forgotten",
            "The activation of the gate is never multiplied by up.",
            "Which of the values that you load or compute does not reach the result?",
            _gates_with(formula, lambda act, gate, up: act(gate)),
        ),
        Mistake(
            "gate-used-twice",
            "The gate is used twice: it also stands where up belongs.",
            "Compare the lines that produce gate and up. What should differ between them?",
            _gates_with(formula, lambda act, gate, up: act(gate) * gate),
        ),
    ]


def _overflows(attempt: Attempt) -> bool:
    """Only infinities and NaNs are wrong, and they go when the inputs are smaller."""
    if attempt.values_are_right or bool(attempt.output[attempt.wrong].isfinite().any()):
        return False
    wide = [x.float() if isinstance(x, Tensor) else x for x in attempt.args]
    if attempt.retry(*wide).is_clean:  # it is fp16 that overflows
        return False
    tamed = [x.clamp(-10, 10) if isinstance(x, Tensor) else x for x in attempt.args]
    return attempt.retry(*tamed).is_clean


def _interleaved(combine: Combine, input: Tensor, *_: Any) -> Tensor:
    return combine(input[:, 0::2], input[:, 1::2])


def _with_half_the_stride(combine: Combine, input: Tensor, *_: Any) -> Tensor:
    return packed(combine, input.contiguous().as_strided(input.shape, (input.shape[1] // 2, 1)))


def _skips_every_other_row(attempt: Attempt) -> bool:
    if attempt.values_are_right or len(attempt.output) < 3:
        return False
    landed = attempt.output[::2].double()
    return bool(attempt.unwritten[1::2].all()) and torch.allclose(
        landed, attempt.expected[0][: len(landed)], rtol=1e-2, atol=1e-2
    )


EXP_OVERFLOW = Mistake(
    "exp-overflow",
    "An exponential overflows for a large gate, and the infinity turns the result into NaN.",
    "exp(89) is infinite in fp32. 1 / inf is 0, which is harmless. What is inf / inf?",
    _overflows,
)

WRONG_GELU = Mistake(
    "wrong-gelu",
    "This is the wrong GELU: an approximation is used, where the exact one (erf) is asked for.",
    "There are three GELUs in common use. Which of them is in the statement?",
    _gates_with(packed, _rightly_wired, [ACTIVATIONS["gelu_tanh"], ACTIVATIONS["gelu_sigmoid"]]),
)

EXTRA_GATE_FACTOR = Mistake(
    "extra-gate-factor",
    "The activation's result is multiplied by the gate once more.",
    "SiLU is x * sigmoid(x). How much of that expression does the function passed in stand for?",
    _gates_with(packed, lambda act, gate, up: gate * act(gate) * up),
)

PACKED_MISTAKES = [
    *wiring_mistakes(packed),
    Mistake(
        "halves-interleaved",
        "Gate and up are read as interleaved columns, but they are the two halves of a row.",
        "In a row of 2d values, where is gate[j], and how far from it is up[j]?",
        _gates_with(_interleaved, _rightly_wired),
    ),
    Mistake(
        "output-stride-from-input",
        "The output's rows are found with the input's row stride, which is twice as long.",
        "How wide is a row of the input, and how wide is a row of the output?",
        _skips_every_other_row,
    ),
    Mistake(
        "input-stride-from-output",
        "The input's rows are taken to be d apart, like the output's. They hold 2d values.",
        "Where does row 1 of the input start? The tensor itself can tell you.",
        _gates_with(_with_half_the_stride, _rightly_wired),
    ),
    first_block_only(writes_one_block_a_row),
    EXP_OVERFLOW,
]
