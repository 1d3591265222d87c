"""Reading rows of a (B, H, S, D) tensor through its strides, and which scores are kept."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def row_pointers(x_ptr, strides, batch, head, rows, BLOCK_D: tl.constexpr):
    starts = batch * strides[0] + head * strides[1] + rows.to(tl.int64) * strides[2]
    return x_ptr + starts[:, None] + tl.arange(0, BLOCK_D)[None, :].to(tl.int64) * strides[3]


@triton.jit
def load_rows(x_ptr, strides, batch, head, rows, n_rows, D: tl.constexpr, BLOCK_D: tl.constexpr):
    """x[batch, head, rows], with zeros past `n_rows` and past the width D."""
    inside = (rows < n_rows)[:, None] & (tl.arange(0, BLOCK_D) < D)[None, :]
    ptrs = row_pointers(x_ptr, strides, batch, head, rows, BLOCK_D)
    return tl.load(ptrs, mask=inside, other=0.0)


@triton.jit
def store_rows(x_ptr, places, inside, block, D: tl.constexpr):
    """x is contiguous, and `places` counts its rows straight through the batch and the heads."""
    cols = tl.arange(0, block.shape[1])[None, :]
    tl.store(x_ptr + places[:, None] * D + cols, block, mask=inside[:, None] & (cols < D))


@triton.jit
def real_keys(lengths_ptr, batch, n_queries, n_keys, CAUSAL: tl.constexpr):
    """How many keys are real, and `ahead`: query i sees those up to key i + ahead."""
    ahead = 0
    if lengths_ptr is not None:
        n_keys = tl.minimum(tl.maximum(tl.load(lengths_ptr + batch), 0), n_keys).to(tl.int32)
        ahead = n_keys - n_queries  # the queries are the last real positions
    return n_keys, ahead if CAUSAL else n_keys


@triton.jit
def with_mask(scores, mask_ptr, strides, batch, head, i, j, n_queries, n_keys):
    """The scores of queries i and keys j, with the caller's mask applied."""
    if mask_ptr is not None:
        ptrs = mask_ptr + batch * strides[0] + head * strides[1] + j.to(tl.int64) * strides[3]
        inside = j < n_keys
        if strides[2] is not None:  # a padding mask has one row for all the queries
            ptrs, inside = ptrs + i.to(tl.int64) * strides[2], inside & (i < n_queries)
        mask = tl.load(ptrs, mask=inside, other=0)
        if mask.dtype.is_floating():
            scores += mask.to(tl.float32)
        else:
            scores = tl.where(mask != 0, scores, float("-inf"))
    return scores


def strides_of_mask(mask: Tensor | None) -> Any:
    """As (B, H, queries, keys). The third is None if every query has the same row."""
    if mask is None:
        return None
    steps = [step if size > 1 else 0 for size, step in zip(mask.shape, mask.stride(), strict=True)]
    batch, head, query, key = [0] * (4 - mask.ndim) + steps
    return batch, head, query or None, key


def has_one_row(mask: Tensor) -> bool:
    return strides_of_mask(mask)[2] is None
