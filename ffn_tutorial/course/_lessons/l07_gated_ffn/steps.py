"""The block with every step's result kept, and the mistakes that its first wrong step reveals."""

from collections.abc import Callable
from types import SimpleNamespace

import torch.nn.functional as F
from torch import Tensor

from .... import reference
from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Mistake

STEPS = ("h", "gate", "up", "activated", "gated", "down", "out")


def every_step(
    x: Tensor, w_norm: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor, eps: float
) -> tuple[Tensor, ...]:
    h = reference.rmsnorm(x, w_norm, eps)
    gate, up = h @ w_gate, h @ w_up
    activated = F.silu(gate)
    gated = activated * up
    down = gated @ w_down
    return h, gate, up, activated, gated, down, x + down


def _first_wrong(**slips: Callable[[SimpleNamespace], Tensor]) -> Callable[[Attempt], bool]:
    """Whether the first wrong step is one of these, and is what its slip makes of the right values."""

    def shows_in(attempt: Attempt) -> bool:
        step = STEPS[attempt.which]
        if attempt.values_are_right or step not in slips:
            return False
        inputs = [x.double() if isinstance(x, Tensor) else x for x in attempt.args]
        names = (*attempt.exercise.parameters, *STEPS)
        right = SimpleNamespace(**dict(zip(names, [*inputs, *attempt.expected], strict=True)))
        return not attempt.tolerance.is_far(attempt.which, attempt.output, slips[step](right)).any()

    return shows_in


def _wrong_from(position: int, step: str) -> Mistake:
    return Mistake(
        "wrong-step",
        f"The first wrong result is number {position + 1}, `{step}`.",
        "Find its box in the diagram. Which arrows enter it, and where do you return it?",
        lambda attempt: not attempt.values_are_right and attempt.which == position,
    )


STEP_MISTAKES = [
    Mistake(
        "eps-hard-coded",
        "`eps` never reaches the norm, which falls back on its default.",
        "Compare your call of the norm with its signature.",
        _first_wrong(h=lambda v: reference.rmsnorm(v.x, v.w_norm)),
    ),
    Mistake(
        "norm-skipped",
        "The gate or the up product is taken of x itself, and not of the normalised h.",
        "Which lines use the result of the norm?",
        _first_wrong(gate=lambda v: v.x @ v.w_gate, up=lambda v: v.x @ v.w_up),
    ),
    Mistake(
        "gate-up-swapped",
        "Gate and up are swapped: one of them stands where the other belongs.",
        "Which weight makes the gate, which of the two goes through SiLU, and which comes first in "
        "the result?",
        _first_wrong(gate=lambda v: v.up, activated=lambda v: F.silu(v.up)),
    ),
    Mistake(
        "activation-unused",
        "`activated` is computed, and then the multiplication uses the gate in its place.",
        "Every result but the last is an argument of a later step. Which of yours is not?",
        _first_wrong(gated=lambda v: v.gate * v.up),
    ),
    Mistake(
        "residual-forgotten",
        "The residual is forgotten: the block's input is never added to the down product.",
        "With w_down all zeros, `out` should be x. What would yours be?",
        _first_wrong(out=lambda v: v.down),
    ),
    Mistake(
        "residual-from-h",
        "The residual is the normalised h, and it should be the block's input x.",
        "With w_down all zeros, `out` should be x. What would yours be?",
        _first_wrong(out=lambda v: v.h + v.down),
    ),
    *(_wrong_from(position, step) for position, step in enumerate(STEPS)),
]
