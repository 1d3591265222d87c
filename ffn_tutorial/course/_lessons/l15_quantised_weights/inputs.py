"""What the checker hands over: weights to quantise, and weights that are quantised already."""

from typing import Any

import torch
from torch import Tensor

from .formulas import spread, steps_of_groups, steps_of_rows


def _without_ties(weight: Tensor, steps: Tensor, scales: Tensor) -> Tensor:
    """A weight that lies halfway between two codes could rightly go to either."""
    return weight + (steps % 1 - 0.5).abs().lt(0.05) * 0.2 * scales


def rows_to_quantize(rows: int, length: int, size: float = 1.0) -> tuple[Tensor]:
    """The weight of greatest magnitude is negative in one row, and positive in the next."""
    weight = torch.randn(rows, length) * size * (0.5 + torch.rand(rows, 1))
    signs = weight.gather(1, weight.abs().argmax(1, keepdim=True)).sign()
    signs[0::2] *= -1
    return (_without_ties(weight * signs, *steps_of_rows(weight * signs)),)


def groups_to_quantize(
    rows: int, length: int, group_size: int, size: float = 1.0, mean: float = 0.0
) -> tuple[Tensor, int]:
    weight = torch.randn(rows, length) * size + mean
    steps, scales, _ = steps_of_groups(weight, group_size)
    return _without_ties(weight, steps, spread(scales, group_size, length)), group_size


def int8_inputs(
    rows: int, length: int, dtype: torch.dtype = torch.float32, size: float = 1.0
) -> tuple[Tensor, Tensor, Tensor]:
    """x, values and scales. `size` makes x larger and the scales smaller."""
    values = torch.randint(-127, 128, (rows, length), dtype=torch.int8)
    scales = (0.5 + torch.rand(rows, 1)) / (32 * size**0.5)
    return (torch.randn(length) * size).to(dtype), values, scales.to(dtype)


def int4_weight(
    rows: int, length: int, group_size: int = 32, dtype: torch.dtype = torch.float32
) -> tuple[Tensor, Tensor, Tensor, int]:
    """values, scales, zeros and group_size."""
    values = torch.randint(256, (rows, length // 2), dtype=torch.uint8)
    scales = (0.5 + torch.rand(rows, -(-length // group_size))) / 4
    zeros = -scales * (5 + 5 * torch.rand_like(scales))
    return values, scales.to(dtype), zeros.to(dtype), group_size


def with_a_token(weight: tuple[Any, ...]) -> tuple[Any, ...]:
    values, scales, *_ = weight
    return torch.randn(2 * values.shape[1]).to(scales.dtype), *weight
