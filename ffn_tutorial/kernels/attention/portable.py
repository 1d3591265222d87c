"""FlashAttention on any GPU: the scores of one tile at a time, which never reach memory."""

import triton
import triton.language as tl
from torch import Tensor

from ..common.shapes import cdiv
from ..common.tiles import dot, grouped_tile
from ..softmax.portable import exp_below, inverse_or_one
from .heads import load_rows, real_keys, store_rows, strides_of_mask, with_mask
from .tiles import tile_options


@triton.jit
def attend(
    q, k_ptr, v_ptr, mask_ptr, k_strides, v_strides, mask_strides, batch, head, kv_head,
    queries, n_queries, first_key, n_keys, ahead, scale,
    D: tl.constexpr, D_V: tl.constexpr, BLOCK_N: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """The online softmax of a block of queries, over the keys from `first_key` to `n_keys`."""
    BLOCK_M: tl.constexpr = q.shape[0]
    BLOCK_D: tl.constexpr = q.shape[1]
    maximum = tl.full((BLOCK_M,), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK_M,), tl.float32)
    acc = tl.zeros((BLOCK_M, BLOCK_D), tl.float32)
    seen_by_all = tl.minimum(tl.min(queries) + ahead + 1, n_keys)
    seen_by_any = tl.minimum(tl.max(queries) + ahead + 1, n_keys)

    for start in range(first_key, seen_by_any, BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        i, j = queries[:, None], keys[None, :]
        k = load_rows(k_ptr, k_strides, batch, kv_head, keys, n_keys, D, BLOCK_D)
        scores = dot(q, k.T, None, PRECISION) * scale
        scores = with_mask(scores, mask_ptr, mask_strides, batch, head, i, j, n_queries, n_keys)
        if start + BLOCK_N > seen_by_all:  # a tile on the diagonal, or the ragged last one
            scores = tl.where((j < n_keys) & (j <= i + ahead), scores, float("-inf"))

        raised = tl.maximum(maximum, tl.max(scores, axis=1))
        rescale = exp_below(maximum, raised)
        weights = exp_below(scores, raised[:, None])
        v = load_rows(v_ptr, v_strides, batch, kv_head, keys, n_keys, D_V, BLOCK_D)
        acc = dot(weights.to(v.dtype), v, acc * rescale[:, None], PRECISION)
        total = total * rescale + tl.sum(weights, axis=1)
        maximum = raised
    return acc, maximum, total


@triton.jit
def keep_for_backward(lse_ptr, share_ptr, places, inside, maximum, total):
    """The log-sum-exp. With nothing kept it is +inf, so that exp(score - lse) is 0.

    Added to a large maximum, log(total) loses digits: all of them, under a float mask of -1e38.
    `share` is the factor that corrects exp(score - lse) for this.
    """
    if lse_ptr is not None:
        lse = tl.where(total == 0, float("inf"), maximum + tl.log(total))
        tl.store(lse_ptr + places, lse, mask=inside)
        if share_ptr is not None:
            share = tl.where(total == 0, 0.0, tl.exp(lse - maximum) / total)
            tl.store(share_ptr + places, share, mask=inside)


@triton.jit(do_not_specialize=["n_heads", "group", "n_queries"])
def attention_kernel(
    q_ptr, k_ptr, v_ptr, mask_ptr, lengths_ptr, out_ptr, lse_ptr, share_ptr,
    q_strides, k_strides, v_strides, mask_strides, n_heads, group, n_queries, n_keys, scale,
    CAUSAL: tl.constexpr, D: tl.constexpr, D_V: tl.constexpr, BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """q is (B, n_heads, n_queries, D). k and v are (B, n_heads / group, n_keys, D or D_V).

    A program makes BLOCK_M rows of one head's output.
    """
    blocks = tl.cdiv(n_queries, BLOCK_M)
    pair, block = grouped_tile(tl.program_id(0), tl.num_programs(0) // blocks, blocks, 8)
    batch, head = (pair // n_heads).to(tl.int64), (pair % n_heads).to(tl.int64)
    # Under a causal mask the last queries have the most to do, so they start first.
    queries = (blocks - 1 - block) * BLOCK_M + tl.arange(0, BLOCK_M)
    n_keys, ahead = real_keys(lengths_ptr, batch, n_queries, n_keys, CAUSAL)

    q = load_rows(q_ptr, q_strides, batch, head, queries, n_queries, D, BLOCK_D)
    acc, maximum, total = attend(
        q, k_ptr, v_ptr, mask_ptr, k_strides, v_strides, mask_strides, batch, head, head // group,
        queries, n_queries, 0, n_keys, ahead, tl.cast(scale, tl.float32), D, D_V, BLOCK_N, PRECISION,
    )  # fmt: skip
    places, inside = pair.to(tl.int64) * n_queries + queries, queries < n_queries
    store_rows(out_ptr, places, inside, acc * inverse_or_one(total)[:, None], D_V)
    keep_for_backward(lse_ptr, share_ptr, places, inside, maximum, total)


def launch_portable_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, lengths: Tensor | None, scale: float,
    causal: bool, out: Tensor, lse: Tensor | None, share: Tensor | None,
) -> None:  # fmt: skip
    B, H, n_queries, _ = q.shape
    options = tile_options("forward", q, k, v, mask)
    attention_kernel[(B * H * cdiv(n_queries, options["BLOCK_M"]),)](
        q, k, v, mask, lengths, out, lse, share,
        q.stride(), k.stride(), v.stride(), strides_of_mask(mask),
        H, H // k.shape[1], n_queries, k.shape[2], scale, causal, **options,
    )  # fmt: skip
