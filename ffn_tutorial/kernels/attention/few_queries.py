"""A few queries against a long cache: the keys are split among programs (flash-decoding).

The heads that share a key head become rows of one tile, so the cache is read once. The split is
worked out on the GPU from `lengths`, so one captured graph serves every length.
"""

import functools
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.device import describe_gpu, pdl_options
from ..common.shapes import cdiv, next_power_of_2
from ..softmax.portable import exp_below, inverse_or_one
from .heads import load_rows, real_keys, store_rows, strides_of_mask
from .portable import attend, keep_for_backward
from .tiles import tile_options

MOST_PARTS = 64
SHORT_BLOCK = 16384  # elements. A cache of one or two such blocks is read sooner than it is merged


@triton.jit(do_not_specialize=["kv_heads", "group", "n_queries", "n_keys", "parts"])
def attention_part_kernel(
    q_ptr, k_ptr, v_ptr, mask_ptr, lengths_ptr, acc_ptr, maximum_ptr, total_ptr,
    q_strides, k_strides, v_strides, mask_strides, kv_heads, group, n_queries, n_keys, parts, scale,
    CAUSAL: tl.constexpr, PDL: tl.constexpr, D: tl.constexpr, D_V: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """A program takes BLOCK_M of a key head's group × n_queries rows over one part of its keys.

    It leaves their sums in acc, (all rows, parts, D_V), and in maximum and total, (all rows, parts).
    Without those two there is one part, and acc is the finished output.
    """
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
    n_rows = group * n_queries
    blocks = tl.cdiv(n_rows, BLOCK_M)
    block, part = tl.program_id(0) % blocks, tl.program_id(0) // blocks % parts
    pair = (tl.program_id(0) // blocks // parts).to(tl.int64)
    batch, kv_head = pair // kv_heads, pair % kv_heads
    rows = block * BLOCK_M + tl.arange(0, BLOCK_M)
    real = tl.minimum(rows, n_rows - 1)  # spare rows repeat the last, and are not stored
    heads, queries = kv_head * group + real // n_queries, real % n_queries

    n_keys, ahead = real_keys(lengths_ptr, batch, n_queries, n_keys, CAUSAL)
    each = tl.cdiv(tl.cdiv(tl.minimum(n_queries + ahead, n_keys), BLOCK_N), parts) * BLOCK_N
    q = load_rows(q_ptr, q_strides, batch, heads, queries, n_queries, D, BLOCK_D)
    acc, maximum, total = attend(
        q, k_ptr, v_ptr, mask_ptr, k_strides, v_strides, mask_strides, batch, heads[:, None],
        kv_head, queries, n_queries, part * each, tl.minimum((part + 1) * each, n_keys), ahead,
        tl.cast(scale, tl.float32), D, D_V, BLOCK_N, PRECISION,
    )  # fmt: skip
    places = (pair * n_rows + rows) * parts + part
    if total_ptr is None:
        store_rows(acc_ptr, places, rows < n_rows, acc * inverse_or_one(total)[:, None], D_V)
    else:
        store_rows(acc_ptr, places, rows < n_rows, acc, D_V)
        tl.store(maximum_ptr + places, maximum, mask=rows < n_rows)
        tl.store(total_ptr + places, total, mask=rows < n_rows)


@triton.jit(do_not_specialize=["parts"])
def attention_merge_kernel(
    acc_ptr, maximum_ptr, total_ptr, out_ptr, lse_ptr, share_ptr, parts,
    PDL: tl.constexpr, D_V: tl.constexpr, BLOCK_PARTS: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    """A program makes one row of out: it rescales each part to the largest maximum, and adds."""
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
    row, cols = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK_D)
    places, inside = row * parts + tl.arange(0, BLOCK_PARTS), tl.arange(0, BLOCK_PARTS) < parts
    maxima = tl.load(maximum_ptr + places, mask=inside, other=float("-inf"))
    totals = tl.load(total_ptr + places, mask=inside, other=0.0)
    ptrs = acc_ptr + places[:, None] * D_V + cols[None, :]
    sums = tl.load(ptrs, mask=inside[:, None] & (cols < D_V)[None, :], other=0.0)
    maximum = tl.max(maxima)
    rescale = exp_below(maxima, maximum)
    total = tl.sum(totals * rescale)
    out = tl.sum(sums * rescale[:, None], axis=0) * inverse_or_one(total)
    tl.store(out_ptr + row * D_V + cols, out, mask=cols < D_V)
    keep_for_backward(lse_ptr, share_ptr, row, None, maximum, total)


def suits_few_queries(q: Tensor, k: Tensor, *rest: Any) -> bool:
    """Or more than a few, if a program for each block of them would leave most SMs idle."""
    (B, H, n_queries, _), n_keys = q.shape, k.shape[2]
    is_idle = 4 * B * H * cdiv(n_queries, 64) <= describe_gpu(q.device).sms
    return n_keys > 128 and (n_queries <= 16 or (is_idle and n_keys >= 16 * n_queries))


@functools.lru_cache(maxsize=1024)
def count_parts(programs: int, sms: int, steps: int, are_ragged: bool) -> int:
    """The fewest that leave few SMs idle in the last round. Two programs fit on an SM.

    With `lengths`, one sequence may have nearly all of the keys, so each is always split.
    """

    def busy_share(parts: int) -> float:
        slots = sms if parts == 1 and programs <= sms else 2 * sms  # one launch is worth more
        return min(programs * parts / (cdiv(programs * parts, slots) * slots), 0.95)

    most = max(min(steps // 2, MOST_PARTS), 1)
    return max(range(min(8, most) if are_ragged else 1, most + 1), key=busy_share)


def launch_few_queries(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, lengths: Tensor | None, scale: float,
    causal: bool, out: Tensor, lse: Tensor | None, share: Tensor | None,
) -> None:  # fmt: skip
    (B, H, n_queries, _), (_, kv_heads, n_keys, width) = q.shape, v.shape
    gpu, group, n_rows = describe_gpu(q.device), H // kv_heads, B * H * n_queries
    options = tile_options("decoding", q, k, v, mask)
    programs = B * kv_heads * cdiv(group * n_queries, options["BLOCK_M"])
    parts = count_parts(programs, gpu.sms, cdiv(n_keys, options["BLOCK_N"]), lengths is not None)
    wide = min(SHORT_BLOCK // options["BLOCK_D"], 256)
    if mask is None and options["num_stages"] > 1 and programs <= gpu.sms and n_keys <= 2 * wide:
        parts, options = 1, options | {"BLOCK_N": wide, "num_stages": 1}
    is_merged = parts > 1 or lse is not None
    acc, maxima, totals = out, None, None
    if is_merged:
        acc = q.new_empty((n_rows, parts, width), dtype=torch.float32)
        maxima, totals = acc.new_empty((n_rows, parts)), acc.new_empty((n_rows, parts))
    pdl = pdl_options(gpu)
    attention_part_kernel[(programs * parts,)](
        q, k, v, mask, lengths, acc, maxima, totals,
        q.stride(), k.stride(), v.stride(), strides_of_mask(mask),
        kv_heads, group, n_queries, n_keys, parts, scale, causal, **pdl, **options,
    )  # fmt: skip
    if is_merged:
        attention_merge_kernel[(n_rows,)](
            acc, maxima, totals, out, lse, share, parts, D_V=width,
            BLOCK_PARTS=16 if parts <= 16 else MOST_PARTS, BLOCK_D=next_power_of_2(width), **pdl,
        )  # fmt: skip
