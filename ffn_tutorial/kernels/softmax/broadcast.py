"""Finding a row in tensors of any shape and strides, so that nothing is copied or expanded."""

from collections.abc import Sequence

import triton
import triton.language as tl


@triton.jit
def row_offset(rows, sizes, strides, MULTIPLE: tl.constexpr = 1):
    """Where each row starts: its index along each dimension, innermost first, times the stride."""
    offset = tl.zeros(rows.shape, tl.int64)
    for d in tl.static_range(len(sizes) - 1):
        offset += (rows % sizes[d]).to(tl.int64) * strides[d]
        rows //= sizes[d]
    offset += rows.to(tl.int64) * strides[len(sizes) - 1]
    return offset // MULTIPLE * MULTIPLE  # no change, but the compiler learns that it is one


def merge_row_dims(
    shape: Sequence[int], dim: int, *strides: Sequence[int]
) -> tuple[tuple[int, ...], ...]:
    """The sizes, then each tensor's strides, of the dimensions other than `dim`, innermost first.

    Neighbours that every tensor steps through evenly become one, which saves a division a row.
    """
    merged: list[list[int]] = []  # [size, stride in the first tensor, in the second, ...]
    for d in reversed(range(len(shape))):
        if d == dim or shape[d] == 1:
            continue
        steps = [tensor[d] for tensor in strides]
        if merged and steps == [merged[-1][0] * step for step in merged[-1][1:]]:
            merged[-1][0] *= shape[d]
        else:
            merged.append([shape[d], *steps])
    merged = merged or [[1] + [0] * len(strides)]
    merged[-1][0] = 0  # never read, and Triton would compile again when it became a multiple of 16
    return tuple(zip(*merged, strict=True))
