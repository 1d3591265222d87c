"""Problem 3: rotary position embedding."""

import torch
from torch import Tensor

from ....testing._checker.spec import Budget, Case, Exercise, Growth, Mistake, Workload, placeholder
from .common import gives, values

Inputs = tuple[Tensor, Tensor, Tensor, Tensor]


def rope(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor) -> Tensor:
    a, b = x.chunk(2, dim=-1)
    cos, sin = cos[positions, None], sin[positions, None]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1)


def _pairs_neighbours(x: Tensor, *rest: Tensor) -> Tensor:
    turned = rope(torch.cat([x[..., 0::2], x[..., 1::2]], dim=-1), *rest)
    return torch.stack(turned.chunk(2, dim=-1), dim=-1).flatten(-2)


def _reuses_the_first_half(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor) -> Tensor:
    new_a, old_b = rope(x, cos, sin, positions).chunk(2, dim=-1)[0], x.chunk(2, dim=-1)[1]
    new_b = rope(torch.cat([new_a, old_b], dim=-1), cos, sin, positions).chunk(2, dim=-1)[1]
    return torch.cat([new_a, new_b], dim=-1)


def _around(x: Tensor) -> Inputs:
    """The angles are random, so that no answer can work them out for itself."""
    tokens, _, width = x.shape
    angles = 2 * torch.pi * torch.rand(tokens + 9, width // 2)
    return x, angles.cos(), angles.sin(), torch.randint(tokens + 9, (tokens,))


def _realistic() -> Inputs:
    cos, sin = (placeholder(8192, 64, dtype=torch.float32) for _ in range(2))
    return placeholder(8192, 32, 128), cos, sin, torch.arange(8192)


ROPE = Exercise(
    "rope",
    ("x", "cos", "sin", "positions"),
    rope,
    cases=[
        Case("heads that do not fill a block", lambda: _around(values(5, 3, 12))),
        Case("the first heads of a wider tensor", lambda: _around(values(5, 7, 12)[:, :3])),
        Case("half precision", lambda: _around(values(3, 2, 20, dtype=torch.float16))),
        Case("bf16", lambda: _around(values(3, 2, 20, dtype=torch.bfloat16))),
        Case("the widest head", lambda: _around(values(2, 3, 256))),
        Case("the most heads", lambda: _around(values(1, 128, 6))),
    ],
    mistakes=[
        Mistake(
            "pairs-interleaved",
            "Neighbouring values are paired. Some models do that, but this one pairs the two halves.",
            "Which element is the partner of x[t, h, 0]?",
            gives(_pairs_neighbours),
        ),
        Mistake(
            "positions-ignored",
            "The tables are read at the token's index, and not at its position.",
            "While a model decodes, its only token may be at position 500. Which tensor says so?",
            gives(lambda x, cos, sin, _: rope(x, cos, sin, torch.arange(len(x)))),
        ),
        Mistake(
            "rotated-backwards",
            "Each pair is turned the wrong way: the two sine terms have each other's signs.",
            "A quarter turn takes (1, 0) to (0, 1). Where does yours take it?",
            gives(lambda x, cos, sin, positions: rope(x, cos, -sin, positions)),
        ),
        Mistake(
            "half-overwritten",
            "The second half is computed from the first half's new values.",
            "Both results need both inputs. Does a variable change before its last use?",
            gives(_reuses_the_first_half),
        ),
    ],
    grows=Growth(
        lambda T, H, half: _around(values(T, H, 2 * half)),
        {"T": 5, "H": 3, "half": 3},
        most={"H": 128, "half": 128},
    ),
    fp32="all",
    realistic=Workload(_realistic),
)

LEVELS = [ROPE, ROPE.with_budget(Budget())]
