"""What goes wrong in an epilogue."""

from collections.abc import Callable

import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Mistake

Activate = Callable[[Tensor], Tensor]
Formula = Callable[[Tensor, Tensor, Tensor], Tensor]  # of a (M, K), b (K, N) and bias (N,)

_BLOCK_KS = (16, 32, 64, 128, 256)


def imitates(*formulas: Formula, transposed: bool) -> Callable[[Attempt], bool]:
    """transposed: the exercise's second argument is (N, K), as in nn.Linear."""

    def is_like(attempt: Attempt, formula: Formula) -> bool:
        return attempt.looks_like(lambda a, b, bias: formula(a, b.T if transposed else b, bias))

    return lambda attempt: any(is_like(attempt, formula) for formula in formulas)


def _bias_every_turn(activate: Activate, block_k: int) -> Formula:
    return lambda a, b, bias: activate(a @ b + len(b.split(block_k)) * bias)


def _bias_up_to_m(activate: Activate) -> Formula:
    return lambda a, b, bias: activate(a @ b + bias * (torch.arange(len(bias)) < len(a)))


def _activation_every_turn(activate: Activate, block_k: int, bias_too: bool) -> Formula:
    def formula(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
        acc = a.new_zeros(()) if bias_too else bias
        for a_block, b_block in zip(a.split(block_k, 1), b.split(block_k), strict=True):
            acc = activate(acc + a_block @ b_block + bias_too * bias)
        return acc

    return formula


def bias_mistakes(activate: Activate, transposed: bool = False) -> list[Mistake]:
    return [
        Mistake(
            "bias-missing",
            "The bias is never added.",
            "Is the value that you store the one that had the bias added to it?",
            imitates(lambda a, b, bias: activate(a @ b), transposed=transposed),
        ),
        Mistake(
            "bias-wrong-axis",
            "The bias runs along the wrong axis: each row gets one value, and each column should.",
            "The bias has N values. Which offsets count up to N, and what shape must they have to "
            "repeat down the tile?",
            imitates(lambda a, b, bias: activate(a @ b + bias[:, None]), transposed=transposed),
        ),
        Mistake(
            "bias-masked-by-rows",
            "Only the first M columns get a bias: its load goes by the rows, and not the columns.",
            "How many values does the bias hold? Which offsets, and which limit, go with that?",
            imitates(_bias_up_to_m(activate), transposed=transposed),
        ),
        Mistake(
            "bias-inside-k-loop",
            "The bias is added inside the K loop, so it is counted once for every turn.",
            "How often does the formula add it? Look at the indentation.",
            imitates(*(_bias_every_turn(activate, k) for k in _BLOCK_KS), transposed=transposed),
        ),
        Mistake(
            "bias-of-first-tile",
            "Every tile gets the first tile's bias.",
            "Do the bias's offsets depend on which program is running?",
            _repeats_first_bias,
        ),
    ]


def _repeats_first_bias(attempt: Attempt) -> bool:
    """Every program loads the same part of a bias that is longer than that part."""
    loads = [a for a in attempt.accesses if attempt.parameter_of(a.region) == "bias"]
    parts = {tuple(load.offsets.flat) for load in loads}
    if len(parts) != 1 or attempt.values_are_right or attempt.unwritten.any():
        return False
    width = max(parts.pop()) + 1
    return width > 1 and not attempt.wrong[:, :width].any()


def activation_mistakes(activate: Activate, transposed: bool = False) -> list[Mistake]:
    in_loop = [_activation_every_turn(activate, k, too) for k in _BLOCK_KS for too in (False, True)]
    return [
        Mistake(
            "bias-after-activation",
            "The bias is added after the activation, and it belongs before.",
            "Read the formula from the inside out. In what order do its steps come?",
            imitates(lambda a, b, bias: activate(a @ b) + bias, transposed=transposed),
        ),
        Mistake(
            "activation-missing",
            "The activation is never applied.",
            "A Triton function returns a new block, and changes nothing in place. What do you store?",
            imitates(lambda a, b, bias: a @ b + bias, transposed=transposed),
        ),
        Mistake(
            "activation-inside-k-loop",
            "The activation is applied inside the K loop, to sums that are not finished.",
            "f(u + v) is not f(f(u) + v). At which line does the accumulator hold the whole sum?",
            imitates(*in_loop, transposed=transposed),
        ),
    ]
