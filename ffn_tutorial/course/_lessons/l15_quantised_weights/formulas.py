"""The two formats, in steps that a mistake can replace. A weight is (N, K), as in nn.Linear."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


def steps_of_rows(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Each weight in units of its row's scale, not yet rounded, and the scales."""
    scales = weight.abs().amax(1, keepdim=True) / 127
    return weight / scales, scales


def quantize_int8(weight: Tensor) -> tuple[Tensor, Tensor]:
    steps, scales = steps_of_rows(weight)
    return steps.round().to(torch.int8), scales


def int8_matvec(x: Tensor, values: Tensor, scales: Tensor) -> Tensor:
    return (values * scales) @ x


def spread(of_groups: Tensor, group_size: int, length: int) -> Tensor:
    """For each weight of a row, its group's number."""
    return of_groups.repeat_interleave(group_size, 1)[:, :length]


def steps_of_groups(weight: Tensor, group_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """How many scales each weight lies above its group's zero, the scales and the zeros."""
    groups = weight.unflatten(1, (-1, group_size))
    zeros = groups.amin(2)
    scales = (groups.amax(2) - zeros) / 15
    return ((groups - zeros[..., None]) / scales[..., None]).flatten(1), scales, zeros


def pack(codes: Tensor) -> Tensor:
    codes = codes.long()
    return (codes[:, 0::2] | codes[:, 1::2] << 4).to(torch.uint8)


def quantize_int4(weight: Tensor, group_size: int) -> tuple[Tensor, Tensor, Tensor]:
    steps, scales, zeros = steps_of_groups(weight, group_size)
    return pack(steps.round()), scales, zeros


def interleave(even: Tensor, odd: Tensor) -> Tensor:
    return torch.stack([even, odd], -1).flatten(1)


@dataclass(frozen=True)
class Unpacking:
    """From a 4-bit weight's three tensors to the weight."""

    even: Callable[[Tensor], Tensor] = lambda byte: byte & 15
    odd: Callable[[Tensor], Tensor] = lambda byte: byte >> 4
    arrange: Callable[[Tensor, Tensor], Tensor] = interleave
    weigh: Callable[[Tensor, Tensor, Tensor], Tensor] = lambda code, scale, zero: (
        code * scale + zero
    )

    def __call__(self, values: Tensor, scales: Tensor, zeros: Tensor, group_size: int) -> Tensor:
        codes = self.arrange(self.even(values.long()), self.odd(values.long()))
        scale, zero = (spread(x, group_size, codes.shape[1]) for x in (scales, zeros))
        return self.weigh(codes, scale, zero)

    def matvec(
        self, x: Tensor, values: Tensor, scales: Tensor, zeros: Tensor, group_size: int
    ) -> Tensor:
        return self(values, scales, zeros, group_size) @ x
