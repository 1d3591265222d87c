"""The product on sm_90: one program to an SM, fed by the copy engine, working through many tiles."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.device import Gpu
from ..common.tiles import dot, grouped_tile
from ..tuning.cost_model import PAIRED_TILE, hopper_plan, launches_early
from ..tuning.launch_cache import relaunch
from ..tuning.tma import can_describe, describe, halves, inside, is_transposed, load_block


@triton.jit
def finish_piece(acc, m, n, c_desc, residual_desc, ACTIVATION: tl.constexpr):
    if ACTIVATION is not None:
        acc = ACTIVATION(acc)
    if residual_desc is not None:
        acc += residual_desc.load([m, n]).to(tl.float32)
    c_desc.store([m, n], acc.to(c_desc.dtype))


@triton.jit
def product_tiles(
    a_desc, b_desc, c_desc, bias_ptr, residual_desc, first, M, start_n, N, K,
    A_T: tl.constexpr, B_T: tl.constexpr, ACTIVATION: tl.constexpr, FLATTEN: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    GROUP_M: tl.constexpr = 16,
):  # fmt: skip
    """This program's share of the tiles between columns start_n and N."""
    tl.assume(K > 0)  # the compiler can leave out the case of a K loop that never runs
    tiles_m, tiles_n = tl.cdiv(M, BLOCK_M), tl.cdiv(N - start_n, BLOCK_N)
    # Flattened into one loop, the next tile's loads are under way during this tile's epilogue.
    for index in tl.range(first, tiles_m * tiles_n, tl.num_programs(0), flatten=FLATTEN):
        tile_m, tile_n = grouped_tile(index, tiles_m, tiles_n, GROUP_M)
        m, n = tile_m * BLOCK_M, inside(start_n + tile_n * BLOCK_N, BLOCK_N, N // 8 * 8)
        if not A_T:  # along its contiguous dimension, a block must start on 16 bytes
            m = inside(m, BLOCK_M, M)
        acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for step in range(tl.cdiv(K, BLOCK_K)):
            a = load_block(a_desc, m, step * BLOCK_K, A_T)
            b = load_block(b_desc, step * BLOCK_K, n, B_T)
            acc = dot(a, b, acc)
        if bias_ptr is not None:
            offs_n = n + tl.arange(0, BLOCK_N)[None, :]
            in_n = offs_n < N // 8 * 8  # N is a multiple of 8: saying so widens the load
            acc += tl.load(bias_ptr + offs_n, mask=in_n).to(tl.float32)
        if c_desc.block_shape[1] == BLOCK_N:
            finish_piece(acc, m, n, c_desc, residual_desc, ACTIVATION)
        else:  # storing in halves frees shared memory for one more stage of loads
            left, right = halves(acc)
            finish_piece(left, m, n, c_desc, residual_desc, ACTIVATION)
            finish_piece(right, m, n + BLOCK_N // 2, c_desc, residual_desc, ACTIVATION)


@triton.jit(do_not_specialize=["M", "N", "K", "wide_n"])
def hopper_matmul_kernel(
    a_desc, b_desc, b_tail_desc, c_desc, bias_ptr, residual_desc, M, N, K, wide_n,
    A_T: tl.constexpr, B_T: tl.constexpr, ACTIVATION: tl.constexpr, FLATTEN: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PDL: tl.constexpr,
    GROUP_M: tl.constexpr = 16,
):  # fmt: skip
    if PDL:  # launched early: wait for the kernel before, then let the next one launch early too
        gdc_wait()
        gdc_launch_dependents()
    product_tiles(
        a_desc, b_desc, c_desc, bias_ptr, residual_desc, tl.program_id(0), M, 0, wide_n, K,
        A_T, B_T, ACTIVATION, FLATTEN, BLOCK_M, BLOCK_N, BLOCK_K, GROUP_M,
    )  # fmt: skip
    # A last round of tiles would leave most SMs idle, so its columns are cut half as wide, and
    # handed out from the other end, where the programs had the least to do.
    if b_tail_desc is not None:
        first = tl.num_programs(0) - 1 - tl.program_id(0)
        product_tiles(
            a_desc, b_tail_desc, c_desc, bias_ptr, residual_desc, first, M, wide_n, N, K,
            A_T, B_T, ACTIVATION, False, BLOCK_M, BLOCK_N // 2, BLOCK_K, GROUP_M,
        )  # fmt: skip


def suits_hopper_matmul(gpu: Gpu, a: Tensor, b: Tensor, residual: Tensor | None) -> bool:
    if gpu.arch != 90 or a.element_size() != 2 or b.shape[1] % 8 != 0:
        return False
    if residual is not None and (is_transposed(residual) or not can_describe(residual)):
        return False
    return can_describe(a) and can_describe(b)


def launch_hopper_matmul(
    gpu: Gpu,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    activation: Any,
    residual: Tensor | None,
    out: Tensor,
) -> Tensor:
    (M, K), N = a.shape, b.shape[1]
    busy_epilogue = activation is not None and K <= 1024
    tile, programs, wide_n, rounds = hopper_plan(gpu, M, N, K, busy_epilogue)
    if bias is not None and (bias.stride(0) != 1 or bias.data_ptr() % 16 != 0):
        bias = bias.clone(memory_format=torch.contiguous_format)
    piece = tile.n // 2 if tile.n >= 128 else tile.n
    # A residual's block, or an fp32 output's, takes shared memory that the loads could have had.
    flatten, stages = rounds > 1 and residual is None, tile.stages - (out.element_size() == 4)
    pdl, group = launches_early(gpu, M, K), 4 if tile == PAIRED_TILE else 16
    constants = (is_transposed(a), is_transposed(b), activation, flatten, *tile[:3], pdl, group)
    variant = (a.device, a.dtype, out.dtype, tile, wide_n < N, bias is None, residual is None)
    relaunch(
        hopper_matmul_kernel, programs, (variant, constants),
        describe(a, tile.m, tile.k), describe(b, tile.k, tile.n),
        describe(b, tile.k, tile.n // 2) if wide_n < N else None, describe(out, tile.m, piece),
        bias, None if residual is None else describe(residual, tile.m, piece),
        M, N, K, wide_n, *constants,
        num_warps=tile.warps, num_stages=stages, launch_pdl=pdl,
        maxnreg=128 if tile == PAIRED_TILE else None,  # so that two programs' registers fit
    )  # fmt: skip
    return out
