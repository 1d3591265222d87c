"""How a weight of 8 or 4 bits lies in memory, and how a kernel reads a block of it."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common.device import INTERPRETER, describe_gpu
from ..common.shapes import cdiv

TWO_TO_THE_23 = tl.constexpr(0x4B000000)  # that float's bits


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

    @property
    def bits(self) -> int:
        return 4 if self.zeros is not None else 8 * self.values.element_size()

    @property
    def format(self) -> tuple[object, ...]:
        """Two weights of one format can be walked together."""
        return self.values.dtype, self.group, self.scales is not None and self.scales.dtype

    def rows_start_on(self, n_bytes: int) -> bool:
        values = self.values
        row = values.shape[1] * values.element_size()
        return values.is_contiguous() and (row | values.data_ptr()) % n_bytes == 0

    def argument(self, word_bytes: int = 1) -> tuple[Tensor, ...]:
        """As a kernel takes it: one, two or three tensors. Codes come in words of that many bytes."""
        values, *rest = (x.contiguous() for x in self[:3] if isinstance(x, Tensor))
        if rest and word_bytes > 1:
            words = values.flatten().view({2: torch.int16, 4: torch.int32}[word_bytes])
            values = words.view(len(values), -1)
        return values, *rest


@triton.constexpr_function
def weights_in(word: tl.dtype, fields: int) -> int:
    """How many a word holds, for a weight of that many tensors."""
    return 1 if fields == 1 else word.primitive_bitwidth // (8 if fields == 2 else 4)


@triton.jit
def rows_of(w, cols, N, K, GROUP: tl.constexpr):
    """Where `cols` begin in each of w's tensors. A column past the end repeats the last."""
    cols = tl.minimum(cols, N - 1).to(tl.int64)[:, None]
    values = w[0] + cols * tl.cdiv(K, weights_in(w[0].dtype.element_ty, len(w)))
    if len(w) == 1:
        return (values,)
    elif len(w) == 2:
        return values, w[1] + cols
    else:
        return values, w[1] + cols * tl.cdiv(K, GROUP), w[2] + cols * tl.cdiv(K, GROUP)


@triton.jit
def load_words(rows, step, K, BLOCK_K: tl.constexpr):
    """The step-th block of BLOCK_K weights in each row, still packed."""
    EACH: tl.constexpr = weights_in(rows[0].dtype.element_ty, len(rows))
    places = step * (BLOCK_K // EACH) + tl.arange(0, BLOCK_K // EACH)[None, :]
    inside = (places < (K + EACH - 1) // EACH) | (K % BLOCK_K == 0)
    return tl.load(rows[0] + places, inside, 0, eviction_policy="evict_first")


@triton.jit
def groups_of(step, K, GROUP: tl.constexpr, BLOCK_K: tl.constexpr, RUN: tl.constexpr):
    """The group of each run of RUN weights in the step-th block. RUN divides GROUP."""
    return tl.minimum(step * BLOCK_K + tl.arange(0, BLOCK_K // RUN)[None, :] * RUN, K - 1) // GROUP


@triton.jit
def code_at(words, big, BIT: tl.constexpr, BITS: tl.constexpr):
    """The code that starts at that bit, in fp32. Converting it would be slower than the memory.

    Under the exponent of 2**23, which `big` holds, a code at bit 0 makes the float 2**23 + code. One
    at bit 4 needs that of 2**19. Flipping an int8's sign bit adds 128.
    """
    if BIT >= 16:
        return code_at(words >> 16, big, BIT - 16, BITS)
    else:
        SIGN: tl.constexpr = 128 if BITS == 8 else 0
        code = words & (((1 << BITS) - 1) << BIT)
        bits = code ^ (big - (BIT << 23) + (SIGN << BIT))
        return bits.to(tl.float32, bitcast=True) - ((1 << (23 - BIT)) + SIGN)


@triton.jit
def codes_of(words, big, BITS: tl.constexpr, STEP: tl.constexpr, FIRST: tl.constexpr = 0):
    """Each word's codes in turn: those that start at bit FIRST, and every STEP bits above it."""
    if words.dtype.primitive_bitwidth == STEP:
        return code_at(words.to(tl.int32), big, FIRST, BITS)
    else:
        even = codes_of(words, big, BITS, 2 * STEP, FIRST)
        odd = codes_of(words, big, BITS, 2 * STEP, FIRST + STEP)
        return tl.interleave(even, odd)


@triton.jit
def unpack_block(words, rows, step, K, GROUP: tl.constexpr, BLOCK_K: tl.constexpr):
    """What `load_words` gave, as weights in fp32. 8 bits come unscaled."""
    if len(rows) == 2:
        return codes_of(words, TWO_TO_THE_23, 8, 8)
    else:
        RUN: tl.constexpr = min(GROUP & -GROUP, BLOCK_K)  # so many share a scale and a zero
        codes = codes_of(words, TWO_TO_THE_23, 4, 4).reshape(words.shape[0], BLOCK_K // RUN, RUN)
        groups = groups_of(step, K, GROUP, BLOCK_K, RUN)
        scales = tl.load(rows[1] + groups).to(tl.float32)[:, :, None]
        zeros = tl.load(rows[2] + groups).to(tl.float32)[:, :, None]
        return (codes * scales + zeros).reshape(words.shape[0], BLOCK_K)


@triton.jit
def row_scales(rows):
    """What 8 bits leave out. A whole row shares it, so it can wait until after the sum."""
    if len(rows) == 2:
        return tl.load(rows[1]).to(tl.float32)
    else:
        return tl.full(rows[0].shape, 1.0, tl.float32)


@triton.jit
def unpacking_kernel(
    w,
    out_ptr,
    N,
    K: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    """out is (N, K). A program unpacks one block of it."""
    cols = tl.program_id(0) // tl.cdiv(K, BLOCK_K) * BLOCK_N + tl.arange(0, BLOCK_N)
    step, rows = tl.program_id(0) % tl.cdiv(K, BLOCK_K), rows_of(w, cols, N, K, GROUP)
    words = load_words(rows, step, K, BLOCK_K)
    block = unpack_block(words, rows, step, K, GROUP, BLOCK_K) * row_scales(rows)
    n, k = cols.to(tl.int64)[:, None], step * BLOCK_K + tl.arange(0, BLOCK_K)[None, :]
    tl.store(out_ptr + n * K + k, block, mask=(n < N) & (k < K))


def unpacked(w: Packed, K: int, like: Tensor) -> Tensor:
    """The (K, N) weight, in `like`'s dtype."""
    if w.scales is None:
        return w.values.T
    out = like.new_empty((len(w.values), K))
    if out.numel() > 0:
        rows = 256 if describe_gpu(like.device) == INTERPRETER else 8  # its time goes by the step
        unpacking_kernel[(cdiv(len(out), rows) * cdiv(K, 512),)](
            w.argument(), out, len(out), K, w.group, rows, 512
        )
    return out.T
