"""Attention on sm_90 with warp specialisation, as in FlashAttention-3. In Gluon.

A persistent program has one loading warp, and two warpgroups that each own 64 of a tile's 128
queries. The loader keeps rings of keys and values full. A warpgroup runs one block's softmax while
the tensor cores multiply the weights of the block before by its values.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from ..common.activations import LOG2_E
from ..common.device import describe_gpu
from ..common.shapes import cdiv, next_power_of_2
from ..common.tiles import grouped_tile
from ..softmax.portable import exp_below, inverse_or_one
from ..tuning.launch_cache import current_stream
from ..tuning.rings import (
    block_in,
    describe_for_gluon,
    fill_slot,
    new_blocks,
    new_ring,
    release_slot,
    store_through,
    wait_until_free,
    wait_until_full,
)
from .heads import strides_of_mask, with_mask
from .portable import keep_for_backward

OWN_ROWS = gl.constexpr(64)  # of each warpgroup
TILE_ROWS = gl.constexpr(128)
# For each width of a block: the keys in it, and the slots of a ring.
RING_SIZES = {64: (128, 3), 128: (128, 2), 256: (64, 2)}


class Sizes(NamedTuple):
    pairs: int  # B × n_heads
    n_heads: int
    group: int
    n_queries: int
    n_keys: int
    ahead: int  # query i sees the keys up to i + ahead
    width: int  # of out
    scale: float


@gluon.jit
def tile_of(index, sizes, BLOCK_N: gl.constexpr):
    """Its batch, head and first query, and how many blocks of keys it sees. Longest come first."""
    blocks = gl.cdiv(sizes.n_queries, TILE_ROWS)
    pair, block = grouped_tile(index, sizes.pairs, blocks, 8)
    first = (blocks - 1 - block) * TILE_ROWS
    steps = gl.cdiv(gl.minimum(first + TILE_ROWS + sizes.ahead, sizes.n_keys), BLOCK_N)
    return pair // sizes.n_heads, pair % sizes.n_heads, first, steps


@gluon.jit
def leave_note(qs, notes, n, index):
    """A block of queries comes with its tile's index, or -1 if there are no more."""
    note = gl.full([1], index, gl.int32, gl.BlockedLayout([1], [32], [1], [0]))
    notes.index(wait_until_free(qs, n)).store(note)


@gluon.jit
def read_note(qs, notes, n):
    wait_until_full(qs, n)
    return gl.max(notes.index(n % 2).load(gl.BlockedLayout([1], [32], [4], [0])), 0)


@gluon.jit
def loading_warp(q_desc, k_desc, v_desc, counter_ptr, rings, notes, sizes):
    """Keys go from last to first, so that those which need the causal mask come first."""
    BLOCK_N: gl.constexpr = k_desc.block_shape[2]
    qs, ks, vs = rings
    index, n_q, n = gl.program_id(0), 0, 0
    while index < sizes.pairs * gl.cdiv(sizes.n_queries, TILE_ROWS):
        batch, head, first, steps = tile_of(index, sizes, BLOCK_N)
        kv_head = head // sizes.group
        fill_slot(ks, n, k_desc, batch, kv_head, (steps - 1) * BLOCK_N)
        for half in gl.static_range(2):
            leave_note(qs, notes, n_q + half, index)
            fill_slot(qs, n_q + half, q_desc, batch, head, first + half * OWN_ROWS)
        for step in range(steps - 1, -1, -1):
            if step > 0:  # keys are needed a step before their values
                fill_slot(ks, n + 1, k_desc, batch, kv_head, (step - 1) * BLOCK_N)
            fill_slot(vs, n, v_desc, batch, kv_head, step * BLOCK_N)
            n += 1
        n_q += 2
        if counter_ptr is None:
            index += gl.num_programs(0)
        else:  # tiles differ in length, so whoever is ready takes the next
            index = gl.num_programs(0) + gl.atomic_add(counter_ptr, 1, sem="relaxed")
    for half in gl.static_range(2):
        leave_note(qs, notes, n_q + half, -1)
        mbarrier.arrive(qs[1].index(half))


@gluon.jit
def softmax_step(products, maximum, total, mask_ptr, mask_strides, place, sizes, AT_EDGE):
    """One turn of the online softmax. With no float mask, the maximum is in powers of two."""
    batch, head, queries, start = place
    n_queries, n_keys, scale = sizes.n_queries, sizes.n_keys, sizes.scale
    IS_ADDED: gl.constexpr = mask_ptr is not None and mask_ptr.dtype.element_ty.is_floating()
    cols = gl.arange(0, products.shape[1], gl.SliceLayout(0, products.type.layout))[None, :]
    scores = with_mask(
        products * scale if IS_ADDED else products, mask_ptr, mask_strides,
        batch.to(gl.int64), head.to(gl.int64), queries[:, None], start + cols, n_queries, n_keys,
    )  # fmt: skip
    if AT_EDGE:
        last = gl.minimum(queries + sizes.ahead, n_keys - 1) - start
        scores = gl.where(cols <= last[:, None], scores, float("-inf"))
    if IS_ADDED:
        raised = gl.maximum(maximum, gl.max(scores, 1))
        weights, rescale = exp_below(scores, raised[:, None]), exp_below(maximum, raised)
    else:  # the scale, log2(e) and the shift then take one instruction
        raised = gl.maximum(maximum, gl.max(scores, 1) * (scale * LOG2_E))
        shift = gl.where(raised == float("-inf"), 0.0, raised)
        weights = gl.exp2(scores * (scale * LOG2_E) - shift[:, None])
        rescale = gl.exp2(maximum - shift)
    return weights, rescale, raised, total * rescale + gl.sum(weights, 1)


@gluon.jit
def attending_warps(
    out, out_blocks, lse_ptr, share_ptr, mask_ptr, mask_strides, rings, notes, sizes,
    HALF: gl.constexpr,
):  # fmt: skip
    qs, ks, vs = rings
    n_queries, width = sizes.n_queries, sizes.width
    BLOCK_N: gl.constexpr = ks[0].shape[3]
    BLOCK_D: gl.constexpr = ks[0].shape[4]
    SCORES: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, BLOCK_N, 16])
    SUMS: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, BLOCK_D, 16])
    WEIGHTS: gl.constexpr = gl.DotOperandLayout(0, SUMS, 2)
    ROWS: gl.constexpr = gl.SliceLayout(1, SCORES)
    SUM_ROWS: gl.constexpr = gl.SliceLayout(1, SUMS)
    # Not when the weights have q's shape: ptxas 12.8 may then give both the same registers.
    Q_IN_REGISTERS: gl.constexpr = BLOCK_D < BLOCK_N
    unused = gl.zeros([OWN_ROWS, BLOCK_N], gl.float32, SCORES)

    n_q, n = HALF, 0
    index = read_note(qs, notes, n_q)
    while index >= 0:
        batch, head, first, steps = tile_of(index, sizes, BLOCK_N)
        first += HALF * OWN_ROWS
        queries = first + gl.arange(0, OWN_ROWS, ROWS)
        q = block_in(qs, n_q)
        if Q_IN_REGISTERS:
            q = q.load(gl.DotOperandLayout(0, SCORES, 2))
        products = warpgroup_mma(q, wait_until_full(ks, n).permute((1, 0)), unused, use_acc=False)
        release_slot(ks, n)
        if Q_IN_REGISTERS:
            release_slot(qs, n_q)
        weights, _, maximum, total = softmax_step(
            products, gl.full([OWN_ROWS], float("-inf"), gl.float32, ROWS),
            gl.zeros([OWN_ROWS], gl.float32, ROWS), mask_ptr, mask_strides,
            (batch, head, queries, (steps - 1) * BLOCK_N), sizes, True,
        )  # fmt: skip
        p = gl.convert_layout(weights.to(q.dtype), WEIGHTS)
        acc = gl.zeros([OWN_ROWS, BLOCK_D], gl.float32, SUMS)
        wait_until_full(vs, n)

        for step in range(steps - 2, -1, -1):
            k = wait_until_full(ks, n + 1).permute((1, 0))
            next_products = warpgroup_mma(q, k, unused, use_acc=False, is_async=True)
            next_acc = warpgroup_mma(p, block_in(vs, n), acc, is_async=True)
            products = warpgroup_mma_wait(1, deps=[next_products])
            release_slot(ks, n + 1)
            weights, rescale, maximum, total = softmax_step(
                products, maximum, total, mask_ptr, mask_strides,
                (batch, head, queries, step * BLOCK_N), sizes,
                step == steps - 2 if BLOCK_N < TILE_ROWS else False,
            )  # fmt: skip
            # This wait is a loop, which stops ptxas from moving the next one ahead of the softmax.
            wait_until_full(vs, n + 1)
            acc, p = warpgroup_mma_wait(0, deps=[next_acc, p])
            release_slot(vs, n)
            acc *= gl.convert_layout(rescale, SUM_ROWS)[:, None]
            p = gl.convert_layout(weights.to(q.dtype), WEIGHTS)
            n += 1

        if not Q_IN_REGISTERS:
            release_slot(qs, n_q)
        acc = warpgroup_mma(p, block_in(vs, n), acc)
        release_slot(vs, n)
        acc *= gl.convert_layout(inverse_or_one(total), SUM_ROWS)[:, None]
        before = (batch * sizes.n_heads + head).to(gl.int64) * n_queries
        if BLOCK_D > 128:
            rows = first + gl.arange(0, OWN_ROWS, SUM_ROWS)[:, None]
            cols = gl.arange(0, BLOCK_D, gl.SliceLayout(0, SUMS))[None, :]
            gl.store(out + (before + rows) * width + cols, acc, (rows < n_queries) & (cols < width))
        else:
            store_through(out_blocks.index(HALF), out, batch, head, first, acc)
        maximum = maximum if share_ptr is not None else maximum / LOG2_E
        keep_for_backward(lse_ptr, share_ptr, before + queries, queries < n_queries, maximum, total)
        n_q, n = n_q + 2, n + 1
        index = read_note(qs, notes, n_q)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["pairs", "n_heads", "group", "n_queries", "n_keys", "ahead"])
def hopper_attention_kernel(
    q_desc, k_desc, v_desc, mask_ptr, out, lse_ptr, share_ptr, counter_ptr, mask_strides,
    pairs, n_heads, group, n_queries, n_keys, ahead, width, scale, SLOTS: gl.constexpr,
):  # fmt: skip
    """Shapes are `attention_kernel`'s. A program makes one tile of 128 queries after another.

    out: a descriptor or, where shared memory has no room to store through, a pointer.
    """
    sizes = Sizes(pairs, n_heads, group, n_queries, n_keys, ahead, width, scale)
    rings = (new_ring(q_desc, 2, 1), new_ring(k_desc, SLOTS, 2), new_ring(v_desc, SLOTS, 2))
    notes = gl.allocate_shared_memory(gl.int32, [2, 1], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    out_blocks = new_blocks(out, 2) if q_desc.block_shape[3] <= 128 else 0
    fence_async_shared()
    gl.warp_specialize(
        [
            (attending_warps,
             (out, out_blocks, lse_ptr, share_ptr, mask_ptr, mask_strides, rings, notes, sizes, 0)),
            (attending_warps,
             (out, out_blocks, lse_ptr, share_ptr, mask_ptr, mask_strides, rings, notes, sizes, 1)),
            (loading_warp, (q_desc, k_desc, v_desc, counter_ptr, rings, notes, sizes)),
        ],
        worker_num_warps=[4, 1],
        worker_num_regs=[232, 40],
    )  # fmt: skip


def launch_specialised_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, lengths: None, scale: float,
    causal: bool, out: Tensor, lse: Tensor | None, share: Tensor | None,
) -> None:  # fmt: skip
    (B, H, n_queries, D), (_, kv_heads, n_keys, width) = q.shape, v.shape
    block_d = max(next_power_of_2(max(D, width)), 64)
    (block_n, slots), rows = RING_SIZES[block_d], OWN_ROWS.value
    tiles, sms = B * H * cdiv(n_queries, TILE_ROWS.value), describe_gpu(q.device).sms
    counter = q.new_zeros(1, dtype=torch.int32) if causal and tiles > sms else None
    current_stream()
    hopper_attention_kernel[(min(tiles, sms),)](
        describe_for_gluon(q, rows, block_d), describe_for_gluon(k, block_n, block_d),
        describe_for_gluon(v, block_n, block_d), mask,
        describe_for_gluon(out, rows, block_d) if block_d <= 128 else out, lse, share, counter,
        strides_of_mask(mask), B * H, H, H // kv_heads, n_queries, n_keys, 0 if causal else n_keys,
        width, scale, slots, num_warps=4,
    )  # fmt: skip
