"""Seeing a tensor as a matrix, and counting the blocks that cover it."""

from torch import Tensor


def as_rows(x: Tensor) -> Tensor:
    """`x` with its leading dimensions merged: a view where strides allow, otherwise a copy."""
    return x if x.ndim == 2 else x.reshape(x.shape[:-1].numel(), x.shape[-1])


# triton.cdiv and triton.next_power_of_2 take microseconds a call, which small shapes would feel.
def cdiv(size: int, block: int) -> int:
    return -(-size // block)


def next_power_of_2(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()
