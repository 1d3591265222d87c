"""The gated product on sm_90: activation(h @ w_gate) * (h @ w_up).

Two narrow `tl.dot`s in one loop run far slower here than one wide one. So one descriptor covers
both weights, as a 3-D tensor whose first stride is the distance between them. That holds for the
halves of one tensor and for separate ones alike: nothing in between is ever touched.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.activations import gelu
from ..common.device import describe_gpu
from ..common.tiles import dot, grouped_tile
from ..tuning.launch_cache import relaunch
from ..tuning.plans import Plan, Product, pdl_pays
from ..tuning.tma import Descriptor, can_describe, describe, halves, inside, is_transposed
from .portable import Kept
from .swapped_gated import launch_swapped_gated


@triton.jit
def store_tile(desc, m, n, values):
    """Store a tile at (m, n): in two halves, if the descriptor's block is that narrow."""
    values = values.to(desc.dtype)
    if desc.block_shape[1] == values.shape[1]:
        desc.store([m, n], values)
    else:
        left, right = halves(values)
        desc.store([m, n], left)
        desc.store([m, n + left.shape[1]], right)


@triton.jit
def gated_side_by_side(
    h_desc, w_desc, out_desc, gate_desc, up_desc, first, M, start_n, N, K,
    GATE: tl.constexpr, ACTIVATION: tl.constexpr, FLATTEN: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """For weights stored as nn.Linear's: a block of each, stacked, makes one wide factor."""
    tiles_m, tiles_n = tl.cdiv(M, BLOCK_M), tl.cdiv(N - start_n, BLOCK_N)
    for index in tl.range(first, tiles_m * tiles_n, tl.num_programs(0), flatten=FLATTEN):
        tile_m, tile_n = grouped_tile(index, tiles_m, tiles_n, 16)
        m = inside(tile_m * BLOCK_M, BLOCK_M, M)
        n = inside(start_n + tile_n * BLOCK_N, BLOCK_N, N)
        acc = tl.zeros((BLOCK_M, 2 * BLOCK_N), tl.float32)
        for step in range(tl.cdiv(K, BLOCK_K)):
            h = h_desc.load([m, step * BLOCK_K])
            w = w_desc.load([0, n, step * BLOCK_K]).reshape(2 * BLOCK_N, BLOCK_K)
            acc = dot(h, w.T, acc)
        gate, up = halves(acc)
        if GATE == 1:
            gate, up = up, gate
        if gate_desc is not None:  # only training keeps the two products
            store_tile(gate_desc, m, n, gate)
            store_tile(up_desc, m, n, up)
        store_tile(out_desc, m, n, ACTIVATION(gate) * up)


@triton.jit
def gated_in_turn(
    h_desc, w_desc, out_desc, gate_desc, up_desc, first, M, start_n, N, K,
    GATE: tl.constexpr, ACTIVATION: tl.constexpr, FLATTEN: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """For weights whose blocks do not stack: the gate's tile waits in registers for the up's."""
    tiles_m, tiles_n = tl.cdiv(M, BLOCK_M), tl.cdiv(N - start_n, BLOCK_N)
    programs = tl.num_programs(0)
    # bf16 has fp32's range in half the registers. In fp16, a large gate would become inf.
    WAITING: tl.constexpr = tl.bfloat16 if out_desc.dtype == tl.bfloat16 else tl.float32
    activated = tl.zeros((BLOCK_M, BLOCK_N), WAITING)
    for turn in tl.range(0, 2 * tl.cdiv(tiles_m * tiles_n - first, programs), flatten=FLATTEN):
        tile_m, tile_n = grouped_tile(first + turn // 2 * programs, tiles_m, tiles_n, 16)
        m = inside(tile_m * BLOCK_M, BLOCK_M, M)
        n = inside(start_n + tile_n * BLOCK_N, BLOCK_N, N)
        acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for step in range(tl.cdiv(K, BLOCK_K)):
            h = h_desc.load([m, step * BLOCK_K])
            w = w_desc.load([(turn + GATE) % 2, step * BLOCK_K, n]).reshape(BLOCK_K, BLOCK_N)
            acc = dot(h, w, acc)
        if turn % 2 == 0:
            if gate_desc is not None:
                store_tile(gate_desc, m, n, acc)
            activated = ACTIVATION(acc).to(WAITING)
        else:
            if up_desc is not None:
                store_tile(up_desc, m, n, acc)
            store_tile(out_desc, m, n, activated.to(tl.float32) * acc)


@triton.jit(do_not_specialize=["M", "N", "K", "wide_n"])
def hopper_gated_kernel(
    h_desc, w_desc, w_tail_desc, out_desc, gate_desc, up_desc, M, N, K, wide_n,
    TILES: tl.constexpr, GATE: tl.constexpr, ACTIVATION: tl.constexpr, FLATTEN: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """h is (M, K) and out is (M, N). w holds both weights, and GATE says which is the gate.

    A program makes every num_programs-th tile: full ones up to column wide_n, then narrow ones.
    """
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
    TILES(
        h_desc, w_desc, out_desc, gate_desc, up_desc, tl.program_id(0), M, 0, wide_n, K,
        GATE, ACTIVATION, FLATTEN, BLOCK_M, BLOCK_N, BLOCK_K,
    )  # fmt: skip
    if w_tail_desc is not None:
        first = tl.num_programs(0) - 1 - tl.program_id(0)
        TILES(
            h_desc, w_tail_desc, out_desc, gate_desc, up_desc, first, M, wide_n, N, K,
            GATE, ACTIVATION, False, BLOCK_M, BLOCK_N // 2, BLOCK_K,
        )  # fmt: skip


def share_a_descriptor(w_gate: Tensor, w_up: Tensor) -> bool:
    bytes_apart = abs(w_up.data_ptr() - w_gate.data_ptr())
    is_a_stride = 0 < bytes_apart < 2**40 and bytes_apart % 16 == 0
    return is_a_stride and w_gate.stride() == w_up.stride() and can_describe(w_gate)


def gated_product(M: int, w_gate: Tensor, activation: Any, trains: bool) -> Product:
    (K, N), stacks = w_gate.shape, is_transposed(w_gate)
    families = ("persistent",) if trains else ("persistent", "swapped gated")
    # Beside a wide tile that waits, there are no registers for fp32, for more stores, or for erf.
    is_crowded = w_gate.dtype == torch.float16 or trains or activation is gelu
    widest = 128 if is_crowded and not stacks else 256
    ragged = (K % 16 != 0, max(w_gate.stride()) % 16 != 0)
    return Product(
        M, 2 * N, K, families, "", ragged, "side by side" if stacks else "in turn", widest
    )


def launch_hopper_gated(
    h: Tensor, w_gate: Tensor, w_up: Tensor, activation: Any, out: Tensor, keep: Kept, plan: Plan
) -> None:
    if plan.family != "persistent":
        return launch_swapped_gated(h, w_gate, w_up, activation, out, plan)
    (M, K), N = h.shape, w_gate.shape[1]
    apart = (w_up.data_ptr() - w_gate.data_ptr()) // 2
    gate_index, lower = (0, w_gate) if apart > 0 else (1, w_up)  # strides cannot be negative
    stacks, tile = is_transposed(w_gate), plan.tile
    block_n, wide_n = (n // 2 if stacks else n for n in (tile.n, plan.wide_n))
    wide_n = wide_n or N
    piece = block_n // 2 if tile.n >= 128 else block_n
    flatten = plan.rounds > 1 or not stacks
    pdl = pdl_pays(describe_gpu(h.device), M, K)

    def weights(cols: int) -> Descriptor:
        if stacks:
            return Descriptor(lower, [2, N, K], [abs(apart), lower.stride(1), 1], [2, cols, tile.k])
        return Descriptor(lower, [2, K, N], [abs(apart), lower.stride(0), 1], [1, tile.k, cols])

    tail_desc = weights(block_n // 2) if wide_n < N else None
    kept_descs = (None, None) if keep is None else (describe(x, tile.m, piece) for x in keep)
    constants = (gate_index, activation, flatten, tile.m, block_n, tile.k, pdl)
    variant = (h.device, h.dtype, tile, stacks, wide_n < N, keep is None)
    relaunch(
        hopper_gated_kernel, plan.programs, (variant, constants),
        describe(h, tile.m, tile.k), weights(block_n), tail_desc,
        describe(out, tile.m, piece), *kept_descs,
        M, N, K, wide_n, gated_side_by_side if stacks else gated_in_turn, *constants,
        num_warps=tile.warps, num_stages=tile.stages, launch_pdl=pdl,
    )  # fmt: skip
