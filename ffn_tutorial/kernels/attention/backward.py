"""Attention's gradients. The weights are recomputed a tile at a time, from the log-sum-exp.

One kernel owns rows of dq, and another rows of dk and dv. Nothing is added with atomics, so a call
repeats bit for bit.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common.activations import LOG2_E
from ..common.device import has_tensor_cores
from ..common.shapes import cdiv, next_power_of_2
from ..common.tiles import dot, dot_precision, grouped_tile
from .heads import load_rows, real_keys, store_rows, strides_of_mask, with_mask
from .tiles import tile_options


@triton.jit(do_not_specialize=["n_heads", "n_queries"])
def delta_kernel(
    dout_ptr, out_ptr, share_ptr, delta_ptr, shared_dout_ptr, dout_strides, out_strides,
    n_heads, n_queries, D_V: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_D: tl.constexpr,
    PRECISION: tl.constexpr,
):  # fmt: skip
    """delta is the sum of dout * out along each row. A program makes BLOCK_M of one head's."""
    blocks = tl.cdiv(n_queries, BLOCK_M)
    pair = (tl.program_id(0) // blocks).to(tl.int64)
    batch, head = pair // n_heads, pair % n_heads
    queries = tl.program_id(0) % blocks * BLOCK_M + tl.arange(0, BLOCK_M)
    places, inside = pair * n_queries + queries, queries < n_queries
    dout = load_rows(dout_ptr, dout_strides, batch, head, queries, n_queries, D_V, BLOCK_D)
    out = load_rows(out_ptr, out_strides, batch, head, queries, n_queries, D_V, BLOCK_D)
    if share_ptr is not None:  # scaling a row of dout does the same as scaling its weights
        share = tl.load(share_ptr + places, mask=inside, other=0.0)
        dout = (dout * share[:, None]).to(dout.dtype)
        store_rows(shared_dout_ptr, places, inside, dout, D_V)
    # As the diagonal of a product, it is rounded as dout @ v.T is. Where one key has all the weight,
    # the two then cancel exactly.
    on_diagonal = queries[:, None] == queries[None, :]
    delta = tl.sum(tl.where(on_diagonal, dot(dout, out.T, None, PRECISION), 0.0), axis=1)
    tl.store(delta_ptr + places, delta, mask=inside)


@triton.jit(do_not_specialize=["n_heads", "group", "n_queries"])
def attention_dq_kernel(
    q_ptr, k_ptr, v_ptr, dout_ptr, mask_ptr, lengths_ptr, lse_ptr, delta_ptr, dq_ptr,
    q_strides, k_strides, v_strides, dout_strides, mask_strides,
    n_heads, group, n_queries, n_keys, scale,
    CAUSAL: tl.constexpr, D: tl.constexpr, D_V: tl.constexpr, BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """A program makes BLOCK_M rows of one head's dq, and walks along the keys."""
    blocks = tl.cdiv(n_queries, BLOCK_M)
    pair, block = grouped_tile(tl.program_id(0), tl.num_programs(0) // blocks, blocks, 8)
    batch, head = (pair // n_heads).to(tl.int64), (pair % n_heads).to(tl.int64)
    first = (blocks - 1 - block) * BLOCK_M
    queries = first + tl.arange(0, BLOCK_M)
    places, inside = pair.to(tl.int64) * n_queries + queries, queries < n_queries
    n_keys, ahead = real_keys(lengths_ptr, batch, n_queries, n_keys, CAUSAL)
    scale = tl.cast(scale, tl.float32)

    q = load_rows(q_ptr, q_strides, batch, head, queries, n_queries, D, BLOCK_D)
    dout = load_rows(dout_ptr, dout_strides, batch, head, queries, n_queries, D_V, BLOCK_D)
    lse = tl.load(lse_ptr + places, mask=inside, other=float("inf"))[:, None]
    delta = tl.load(delta_ptr + places, mask=inside, other=0.0)[:, None]
    dq = tl.zeros((BLOCK_M, BLOCK_D), tl.float32)
    for start in range(0, tl.minimum(first + BLOCK_M + ahead, n_keys), BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        i, j = queries[:, None], keys[None, :]
        k = load_rows(k_ptr, k_strides, batch, head // group, keys, n_keys, D, BLOCK_D)
        v = load_rows(v_ptr, v_strides, batch, head // group, keys, n_keys, D_V, BLOCK_D)
        scores = dot(q, k.T, None, PRECISION) * scale
        scores = with_mask(scores, mask_ptr, mask_strides, batch, head, i, j, n_queries, n_keys)
        if start + BLOCK_N > tl.minimum(first + ahead + 1, n_keys):  # some scores are hidden
            scores = tl.where((j < n_keys) & (j <= i + ahead), scores, float("-inf"))
        weights = tl.exp2((scores - lse) * LOG2_E)
        dscores = weights * (dot(dout, v.T, None, PRECISION) - delta)
        dq = dot(dscores.to(k.dtype), k, dq, PRECISION)
    store_rows(dq_ptr, places, inside, dq * scale, D)


@triton.jit(do_not_specialize=["n_heads", "group"])
def attention_dkv_kernel(
    q_ptr, k_ptr, v_ptr, dout_ptr, mask_ptr, lengths_ptr, lse_ptr, delta_ptr, dk_ptr, dv_ptr,
    q_strides, k_strides, v_strides, dout_strides, mask_strides,
    n_heads, group, n_queries, n_keys, scale,
    CAUSAL: tl.constexpr, D: tl.constexpr, D_V: tl.constexpr, BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """A program makes BLOCK_N rows of one head's dk and dv, and walks down the queries.

    Its tiles are transposed: a row is a key, and a column a query.
    """
    blocks, kv_heads = tl.cdiv(n_keys, BLOCK_N), n_heads // group
    pair, block = grouped_tile(tl.program_id(0), tl.num_programs(0) // blocks, blocks, 8)
    batch, kv_head = (pair // kv_heads).to(tl.int64), (pair % kv_heads).to(tl.int64)
    first = block * BLOCK_N
    keys = first + tl.arange(0, BLOCK_N)
    places, inside = pair.to(tl.int64) * n_keys + keys, keys < n_keys
    n_keys, ahead = real_keys(lengths_ptr, batch, n_queries, n_keys, CAUSAL)
    scale = tl.cast(scale, tl.float32)

    k = load_rows(k_ptr, k_strides, batch, kv_head, keys, n_keys, D, BLOCK_D)
    v = load_rows(v_ptr, v_strides, batch, kv_head, keys, n_keys, D_V, BLOCK_D)
    dk = tl.zeros((BLOCK_N, BLOCK_D), tl.float32)
    dv = tl.zeros((BLOCK_N, BLOCK_D), tl.float32)
    first_query = tl.maximum(first - ahead, 0) // BLOCK_M * BLOCK_M  # earlier ones see none of them
    for head in range(kv_head * group, (kv_head + 1) * group):  # all the heads that share them
        for start in range(first_query, n_queries, BLOCK_M):
            queries = start + tl.arange(0, BLOCK_M)
            i, j = queries[None, :], keys[:, None]
            q = load_rows(q_ptr, q_strides, batch, head, queries, n_queries, D, BLOCK_D)
            dout = load_rows(dout_ptr, dout_strides, batch, head, queries, n_queries, D_V, BLOCK_D)
            row = (batch * n_heads + head) * n_queries + i
            lse = tl.load(lse_ptr + row, mask=i < n_queries, other=float("inf"))
            delta = tl.load(delta_ptr + row, mask=i < n_queries, other=0.0)
            scores = dot(k, q.T, None, PRECISION) * scale
            scores = with_mask(scores, mask_ptr, mask_strides, batch, head, i, j, n_queries, n_keys)
            if first + BLOCK_N > tl.minimum(start + ahead + 1, n_keys):  # some scores are hidden
                scores = tl.where((j < n_keys) & (j <= i + ahead), scores, float("-inf"))
            weights = tl.exp2((scores - lse) * LOG2_E)
            dv = dot(weights.to(dout.dtype), dout, dv, PRECISION)
            dscores = weights * (dot(v, dout.T, None, PRECISION) - delta)
            dk = dot(dscores.to(q.dtype), q, dk, PRECISION)
    store_rows(dk_ptr, places, inside, dk * scale, D)
    store_rows(dv_ptr, places, inside, dv, D_V)


class Saved(NamedTuple):
    """The forward pass's inputs and outputs, and the gradient of `out`."""

    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None
    lengths: Tensor | None
    out: Tensor
    lse: Tensor
    share: Tensor | None
    dout: Tensor


def deltas(dout: Tensor, out: Tensor, share: Tensor | None) -> tuple[Tensor, Tensor]:
    """delta, and dout with each row scaled by its share."""
    B, H, n_queries, width = out.shape
    delta = out.new_empty((B, H, n_queries), dtype=torch.float32)
    shared = None if share is None else out.new_empty(out.shape)
    block_m, block_d = 16, max(next_power_of_2(width), 16)
    delta_kernel[(B * H * cdiv(n_queries, block_m),)](
        dout, out, share, delta, shared, dout.stride(), out.stride(), H, n_queries,
        width, block_m, block_d, dot_precision(out.dtype),
    )  # fmt: skip
    return delta, dout if shared is None else shared


def launch_portable_gradients(
    saved: Saved, scale: float, causal: bool, dq: Tensor, dk: Tensor, dv: Tensor
) -> None:
    q, k, v, mask, lengths, out, lse, share, dout = saved
    if not has_tensor_cores(q) and max(q.shape[3], v.shape[3]) > 64:
        # Triton would keep whole 16-bit rows in each thread's registers, and spill them.
        q, k, v, out, dout = (x.float() for x in (q, k, v, out, dout))
    delta, dout = deltas(dout, out, share)
    inputs = (q, k, v, dout, mask, lengths, lse, delta)
    (B, H, n_queries, _), (_, kv_heads, n_keys, _) = q.shape, k.shape
    strides = (q.stride(), k.stride(), v.stride(), dout.stride(), strides_of_mask(mask))
    rest = (*strides, H, H // kv_heads, n_queries, n_keys, scale, causal)
    options = tile_options("dq", q, k, v, mask, dout)
    programs = B * H * cdiv(n_queries, options["BLOCK_M"])
    attention_dq_kernel[(programs,)](*inputs, dq, *rest, **options)
    options = tile_options("dkv", q, k, v, mask, dout)
    programs = B * kv_heads * cdiv(n_keys, options["BLOCK_N"])
    attention_dkv_kernel[(programs,)](*inputs, dk, dv, *rest, **options)
