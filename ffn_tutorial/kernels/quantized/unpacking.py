"""How a weight of 8 or 4 bits lies in memory, and how a kernel reads a block of it."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ..common.device import INTERPRETER, describe_gpu
from ..common.shapes import cdiv


class Packed(NamedTuple):
    """A (K, N) weight, with a row for each of its N columns, as nn.Linear has.

    8 bits: values is int8 (N, K) and scales (N, 1). A weight is value * scale.
    4 bits: values is uint8 (N, ceil(K / 2)), with even k in the low nibble. scales and zeros are
        (N, groups), and a weight is code * scale + zero.
    Not quantised: values is (N, K), in floats.
    """

    values: Tensor
    scales: Tensor | None = None
    zeros: Tensor | None = None
    group: int = 0

    def argument(self) -> tuple[Any, ...]:
        """As a kernel takes it."""
        tensors = (x if x is None else x.contiguous() for x in self[:3])  # type: ignore[attr-defined]
        return *tensors, tl.constexpr(self.group)


@triton.jit
def small_float(code):
    """An int32 from 0 to 255, in fp32. A conversion instruction would be slower than the memory.

    Those bits under the exponent of 2**23 are the float 2**23 + code.
    """
    return (code | 0x4B000000).to(tl.float32, bitcast=True) - 8388608.0


@triton.jit
def unpack_block(w, cols, start, N, K: tl.constexpr, BLOCK_K: tl.constexpr):
    """BLOCK_K weights of each of `cols`, a column to a row, in fp32. 8 bits come unscaled."""
    rows, inside = cols.to(tl.int64)[:, None], (cols < N)[:, None]
    if w[2] is None:
        k = start + tl.arange(0, BLOCK_K)[None, :]
        values = tl.load(w[0] + rows * K + k, inside & (k < K), 0, eviction_policy="evict_first")
        if w[1] is None:
            return values.to(tl.float32)
        else:
            return small_float(values.to(tl.int32) + 128) - 128.0
    else:
        BYTES: tl.constexpr = (K + 1) // 2
        places = tl.multiple_of(start // 2, BLOCK_K // 2) + tl.arange(0, BLOCK_K // 2)[None, :]
        ptrs, mask = w[0] + rows * BYTES + places, inside & (places < BYTES)
        pairs = tl.load(ptrs, mask, 0, eviction_policy="evict_first").to(tl.int32)
        codes = tl.interleave(small_float(pairs & 15), small_float(pairs >> 4))

        # A run of SPAN weights lies within one group, so it takes one scale and one zero.
        GROUP: tl.constexpr = w[3]
        SPAN: tl.constexpr = min(GROUP & -GROUP, BLOCK_K)
        runs = start + tl.arange(0, BLOCK_K // SPAN)[None, :] * SPAN
        groups, mask = rows * ((K + GROUP - 1) // GROUP) + runs // GROUP, inside & (runs < K)
        scales = tl.load(w[1] + groups, mask, 0.0).to(tl.float32)[:, :, None]
        zeros = tl.load(w[2] + groups, mask, 0.0).to(tl.float32)[:, :, None]
        codes = codes.reshape(cols.shape[0], BLOCK_K // SPAN, SPAN)
        return (codes * scales + zeros).reshape(cols.shape[0], BLOCK_K)


@triton.jit
def column_scales(w, cols, N):
    """What `unpack_block` left out. A whole column shares it, so it can wait until after the sum."""
    if w[1] is not None and w[2] is None:
        return tl.load(w[1] + cols, cols < N, 0.0).to(tl.float32)
    else:
        return tl.full(cols.shape, 1.0, tl.float32)


@triton.jit
def unpacking_kernel(w, out_ptr, N, K: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    """out is (N, K). A program unpacks one block of it."""
    cols = tl.program_id(0) // tl.cdiv(K, BLOCK_K) * BLOCK_N + tl.arange(0, BLOCK_N)
    start = tl.program_id(0) % tl.cdiv(K, BLOCK_K) * BLOCK_K
    block = unpack_block(w, cols, start, N, K, BLOCK_K) * column_scales(w, cols, N)[:, None]
    rows, k = cols.to(tl.int64)[:, None], start + tl.arange(0, BLOCK_K)[None, :]
    tl.store(out_ptr + rows * K + k, block, mask=(rows < N) & (k < K))


def unpacked(w: Packed, K: int, like: Tensor) -> Tensor:
    """The (K, N) weight, in `like`'s dtype."""
    if w.scales is None:
        return w.values.T
    out = like.new_empty((len(w.values), K))
    if out.numel() > 0:
        rows = 256 if describe_gpu(like.device) == INTERPRETER else 8  # its time goes by the step
        unpacking_kernel[(cdiv(len(out), rows) * cdiv(K, 512),)](
            w.argument(), out, len(out), K, rows, 512
        )
    return out.T
