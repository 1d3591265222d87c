"""What several of the problems share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt

BLOCKS = [2**power for power in range(1, 17)]
TOO_WIDE = 2**20 + 5  # for any block


def values(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(shape).to(dtype)


def spare_lanes(width: int) -> set[int]:
    """How many masked lanes may follow a row."""
    return {-width % block for block in BLOCKS} - {0}


def gives(*formulas: Callable[..., Any]) -> Callable[[Attempt], bool]:
    """Whether a wrong output is what one of the formulas makes of the arguments."""
    return lambda attempt: any(attempt.looks_like(formula) for formula in formulas)


def gives_in_blocks(formula: Callable[..., Any]) -> Callable[[Attempt], bool]:
    """As `gives`, for `formula(block, *arguments)` and any block smaller than the first argument."""
    return lambda attempt: any(
        attempt.looks_like(lambda *args, block=block: formula(block, *args))
        for block in BLOCKS
        if block < attempt.args[0].numel()
    )
