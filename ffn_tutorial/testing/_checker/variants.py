"""Other inputs like an attempt's own, with which to test a suspicion."""

from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import torch
from torch import Tensor

from .attempt import Attempt


def is_real(x: Any) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and x.is_floating_point() and x.numel() > 0


def retry(attempt: Attempt, args: Sequence[Any]) -> Attempt | None:
    """None if the reference refuses these arguments."""
    try:
        return attempt.retry(*args)
    except Exception:
        return None


def is_right_on(attempt: Attempt, args: Sequence[Any]) -> bool:
    again = retry(attempt, args)
    return again is not None and again.values_are_right


def with_values(args: Sequence[Any], change: Callable[[Tensor], Tensor]) -> list[Any]:
    """The same layouts and dtypes. `change` gets each floating-point tensor in float64."""
    return [_refilled(x, change(x.detach().double())) if is_real(x) else x for x in args]


def _refilled(x: Tensor, values: Tensor) -> Tensor:
    """Through the memory, because the elements of an expanded tensor cannot be assigned to."""
    span = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    places = torch.arange(span).as_strided(x.shape, x.stride())
    memory = torch.zeros(span, dtype=torch.float64)
    memory[places] = values
    return memory.to(x.dtype).as_strided(x.shape, x.stride()).requires_grad_(x.requires_grad)


def mild(args: Sequence[Any]) -> list[Any]:
    """New values, neither large nor tiny. Signs, zeros and infinities may have a meaning, and stay."""
    generator = torch.Generator().manual_seed(0)

    def change(x: Tensor) -> Tensor:
        sizes = torch.randint(16, 64, x.shape, generator=generator) / 64
        return torch.where(x.isfinite(), sizes * x.sign(), x)

    return with_values(args, change)


def grown(args: Sequence[Any], size: int, times: int) -> list[Any]:
    """With new values, and each dimension of that size so many times as long."""

    def grow(x: Tensor) -> Tensor:
        repeats = [times if side == size else 1 for side in x.shape]
        return x.detach().repeat(repeats).requires_grad_(x.requires_grad)

    return mild([grow(x) if isinstance(x, Tensor) and size in x.shape else x for x in args])


def sizes_in(args: Sequence[Any]) -> list[int]:
    return sorted({size for x in args if isinstance(x, Tensor) for size in x.shape} - {0})
