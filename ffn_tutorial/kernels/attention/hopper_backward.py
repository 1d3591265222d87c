"""Attention's gradients on sm_90: the two portable kernels, with TMA and fewer instructions.

The dq kernel also works out delta. It leaves that, and the log-sum-exp in powers of two, in `rows`,
which is padded to whole blocks so that the second kernel loads it with no mask.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common.activations import LOG2_E
from ..common.column_sum import column_sum_kernel
from ..common.device import describe_gpu
from ..common.shapes import cdiv
from ..common.tiles import dot, grouped_tile
from ..tuning.launch_cache import current_stream
from ..tuning.tma import describe, describe_heads, load_head_block, store_head_block
from .backward import Saved
from .heads import strides_of_mask, with_mask
from .hopper import suits_tma

# For each width of a block, and each kernel: the rows that a program owns, and its launch options.
# Capping the registers lets a third program share the SM.
HOPPER_GRADIENT_TILES: dict[int, tuple[tuple[int, dict[str, int]], ...]] = {
    64: (
        (64, {"num_warps": 4, "num_stages": 3}),
        (64, {"num_warps": 4, "num_stages": 3, "maxnreg": 168}),
    ),
    128: (
        (128, {"num_warps": 8, "num_stages": 3}),
        (64, {"num_warps": 4, "num_stages": 2}),
    ),
}
WALKED_ROWS = 64


@triton.jit(do_not_specialize=["n_heads", "group", "n_queries", "n_keys", "ahead"])
def hopper_dq_kernel(
    q_desc, k_desc, v_desc, dout_desc, out_desc, dq_desc, mask_ptr, lse_ptr, rows_ptr, mask_strides,
    n_heads, group, n_queries, n_keys, ahead, scale,
):  # fmt: skip
    """As `attention_dq_kernel`. Query i sees keys to i + ahead. rows is (B × n_heads × 2, padded)."""
    BLOCK_M: tl.constexpr = q_desc.block_shape[2]
    BLOCK_N: tl.constexpr = k_desc.block_shape[2]
    blocks = tl.cdiv(n_queries, BLOCK_M)
    pair, block = grouped_tile(tl.program_id(0), tl.num_programs(0) // blocks, blocks, 8)
    batch, head, first = pair // n_heads, pair % n_heads, (blocks - 1 - block) * BLOCK_M
    queries = first + tl.arange(0, BLOCK_M)
    scale = tl.cast(scale, tl.float32)

    q = load_head_block(q_desc, batch, head, first)
    dout = load_head_block(dout_desc, batch, head, first)
    out = load_head_block(out_desc, batch, head, first)
    delta = tl.sum(dout.to(tl.float32) * out.to(tl.float32), axis=1)
    lse_ptrs = lse_ptr + pair.to(tl.int64) * n_queries + queries
    lse = tl.load(lse_ptrs, mask=queries < n_queries, other=float("inf")) * LOG2_E
    rows_ptrs = rows_ptr + pair.to(tl.int64) * 2 * blocks * BLOCK_M + queries
    tl.store(rows_ptrs, lse)
    tl.store(rows_ptrs + blocks * BLOCK_M, delta)

    dq = tl.zeros(q.shape, tl.float32)
    end = tl.minimum(first + BLOCK_M + ahead, n_keys)
    tl.assume(end > 0)  # if the loop might not run, ptxas waits after each product
    for start in range(0, end, BLOCK_N):
        cols = tl.arange(0, BLOCK_N)[None, :]
        k = load_head_block(k_desc, batch, head // group, start)
        v = load_head_block(v_desc, batch, head // group, start)
        products, dweights = dot(q, k.T, None), dot(dout, v.T, None)
        exponents = with_mask(
            products * (scale * LOG2_E) - lse[:, None], mask_ptr, mask_strides,
            batch.to(tl.int64), head.to(tl.int64), None, start + cols, n_queries, n_keys,
        )  # fmt: skip
        weights = tl.exp2(exponents)
        if start + BLOCK_N > tl.minimum(first + ahead + 1, n_keys):
            last = tl.minimum(queries + ahead, n_keys - 1) - start
            weights = tl.where(cols <= last[:, None], weights, 0.0)
        dq = dot((weights * (dweights - delta[:, None])).to(k.dtype), k, dq)
    store_head_block(dq_desc, batch, head, first, dq * scale)


@triton.jit(
    do_not_specialize=["pairs", "kv_heads", "group", "each", "n_queries", "n_keys", "ahead"]
)
def hopper_dkv_kernel(
    q_desc, k_desc, v_desc, dout_desc, dk_desc, dv_desc, rows_desc, mask_ptr, mask_strides,
    pairs, kv_heads, group, each, n_queries, n_keys, ahead, scale,
):  # fmt: skip
    """As `attention_dkv_kernel`, with its two loops made one. `pairs` is B × kv_heads.

    With `each`, a program takes only that many of a group's heads, and dk and dv hold a whole
    batch for every such part.
    """
    BLOCK_M: tl.constexpr = q_desc.block_shape[2]
    BLOCK_N: tl.constexpr = k_desc.block_shape[2]
    # The second product can overlap the exponentials, but a third program is worth more if it fits.
    EARLY: tl.constexpr = k_desc.block_shape[3] > 64
    blocks = tl.cdiv(n_keys, BLOCK_N)
    place, block = grouped_tile(tl.program_id(0), tl.num_programs(0) // blocks, blocks, 8)
    pair, first_member, members = place, 0, group
    if each is not None:
        pair, first_member, members = place % pairs, place // pairs * each, each
    batch, kv_head, first = pair // kv_heads, pair % kv_heads, block * BLOCK_N
    scale = tl.cast(scale, tl.float32)

    k = load_head_block(k_desc, batch, kv_head, first)
    v = load_head_block(v_desc, batch, kv_head, first)
    dk, dv = tl.zeros(k.shape, tl.float32), tl.zeros(k.shape, tl.float32)
    skipped = tl.minimum(tl.maximum(first - ahead, 0), n_queries - 1) // BLOCK_M
    steps = tl.cdiv(n_queries, BLOCK_M) - skipped
    tl.assume(steps * members > 0)
    for turn in range(steps * members):
        member, start = first_member + turn // steps, (skipped + turn % steps) * BLOCK_M
        cols = tl.arange(0, BLOCK_M)
        q = load_head_block(q_desc, batch, kv_head * group + member, start)
        dout = load_head_block(dout_desc, batch, kv_head * group + member, start)
        lse = rows_desc.load([2 * (pair * group + member), start])
        if EARLY:
            delta = rows_desc.load([2 * (pair * group + member) + 1, start])
        products = dot(k, q.T, None)
        if EARLY:
            dweights = dot(v, dout.T, None)
        weights = tl.exp2(products * (scale * LOG2_E) - lse)
        if first + BLOCK_N > start + ahead + 1:
            earliest = first - ahead - start + tl.arange(0, BLOCK_N)
            weights = tl.where(cols[None, :] >= earliest[:, None], weights, 0.0)
        dv = dot(weights.to(q.dtype), dout, dv)
        if not EARLY:
            dweights = dot(v, dout.T, None)
            delta = rows_desc.load([2 * (pair * group + member) + 1, start])
        dk = dot((weights * (dweights - delta)).to(q.dtype), q, dk)

    if mask_ptr is not None:  # a row of dk or dv belongs to one key, so it can be dropped last
        keys = first + tl.arange(0, BLOCK_N)[:, None]
        ptrs = mask_ptr + batch.to(tl.int64) * mask_strides[0] + keys.to(tl.int64) * mask_strides[3]
        keep = tl.load(ptrs, mask=keys < n_keys, other=0) != 0
        dk, dv = tl.where(keep, dk, 0.0), tl.where(keep, dv, 0.0)
    store_head_block(dk_desc, place // kv_heads, kv_head, first, dk * scale)
    store_head_block(dv_desc, place // kv_heads, kv_head, first, dv)


def suits_hopper_gradients(
    saved: Saved, scale: float, causal: bool, dq: Tensor, *rest: Any
) -> bool:
    """A mask must be of bools, and the same for every head and query."""
    q, k, v, mask, lengths, out, _, _, dout = saved
    if mask is not None and (mask.is_floating_point() or strides_of_mask(mask)[1] != 0):
        return False
    is_narrow = max(q.shape[3], v.shape[3]) <= 128
    return is_narrow and suits_tma((q, k, v, out, dout, dq), mask, lengths)


def heads_for_each_program(group: int, programs: int, sms: int) -> int:
    """The whole group, unless so few programs would leave SMs idle."""
    divisors = (each for each in range(group, 1, -1) if group % each == 0)
    return next((each for each in divisors if programs * (group // each) >= 3 * sms), 1)


def launch_hopper_gradients(
    saved: Saved, scale: float, causal: bool, dq: Tensor, dk: Tensor, dv: Tensor
) -> None:
    q, k, v, mask, _, out, lse, _, dout = saved
    (B, H, n_queries, D), (_, kv_heads, n_keys, width) = q.shape, v.shape
    block_d, group = 64 if max(D, width) <= 64 else 128, H // kv_heads
    (block_m, dq_options), (block_n, dkv_options) = HOPPER_GRADIENT_TILES[block_d]
    padded = cdiv(n_queries, block_m) * block_m
    rows = q.new_empty((B * H * 2, padded), dtype=torch.float32)
    strides, rest = strides_of_mask(mask), (n_queries, n_keys, 0 if causal else n_keys, scale)

    def blocks(height: int, *tensors: Tensor) -> list[Any]:
        return [describe_heads(x, height, block_d) for x in tensors]

    current_stream()
    hopper_dq_kernel[(B * H * padded // block_m,)](
        *blocks(block_m, q), *blocks(WALKED_ROWS, k, v), *blocks(block_m, dout, out, dq),
        mask, lse, rows, strides, H, group, *rest, **dq_options,
    )  # fmt: skip

    programs = B * kv_heads * cdiv(n_keys, block_n)
    each = heads_for_each_program(group, programs, describe_gpu(q.device).sms)
    parts, sums = group // each, [dk, dv]
    if parts > 1:
        sums = [x.new_empty((parts * B, *x.shape[1:]), dtype=torch.float32) for x in sums]
    hopper_dkv_kernel[(programs * parts,)](
        *blocks(WALKED_ROWS, q), *blocks(block_n, k, v), *blocks(WALKED_ROWS, dout),
        *blocks(block_n, *sums), describe(rows, 1, WALKED_ROWS), mask, strides,
        B * kv_heads, kv_heads, group, each if parts > 1 else None, *rest, **dkv_options,
    )  # fmt: skip
    if parts > 1:
        for total, of_parts in zip((dk, dv), sums, strict=True):
            size = total.numel()
            column_sum_kernel[(cdiv(size, 512),)](of_parts, total, parts, size, size, 1, 8, 512)
