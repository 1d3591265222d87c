"""The product on sm_90: a persistent kernel, fed by TMA. Each SM's program takes many tiles."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.device import describe_gpu
from ..common.tiles import dot, grouped_tile
from ..tuning.launch_cache import relaunch
from ..tuning.plans import PAIRED_TILE, Plan, pdl_pays
from ..tuning.tma import can_describe, describe, halves, inside, is_transposed, load_block


@triton.jit
def finish_piece(acc, m, n, c_desc, residual_desc, ACTIVATION: tl.constexpr):
    """The epilogue and the store, for the part of a tile that starts at (m, n)."""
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
        m = tile_m * BLOCK_M
        n = inside(start_n + tile_n * BLOCK_N, BLOCK_N, N // 8 * 8)
        if not A_T:  # along its contiguous dimension, a block must start on 16 bytes
            m = inside(m, BLOCK_M, M)
        acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for step in range(tl.cdiv(K, BLOCK_K)):
            a = load_block(a_desc, m, step * BLOCK_K, A_T)
            b = load_block(b_desc, step * BLOCK_K, n, B_T)
            acc = dot(a, b, acc)
        if bias_ptr is not None:
            offs_n = n + tl.arange(0, BLOCK_N)[None, :]
            in_n = offs_n < N // 8 * 8  # N is a multiple of 8: saying so vectorises the load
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
    """a is (M, K) and b is (K, N), each stored transposed if A_T or B_T. c is (M, N).

    A program makes every num_programs-th tile: full ones up to column wide_n, then narrow ones.
    """
    if PDL:  # programmatic dependent launch: wait for the kernel before, and let the next one start
        gdc_wait()
        gdc_launch_dependents()
    product_tiles(
        a_desc, b_desc, c_desc, bias_ptr, residual_desc, tl.program_id(0), M, 0, wide_n, K,
        A_T, B_T, ACTIVATION, FLATTEN, BLOCK_M, BLOCK_N, BLOCK_K, GROUP_M,
    )  # fmt: skip
    # A last wave of tiles would leave most SMs idle, so its columns are cut half as wide, and
    # handed out from the other end, where the programs had the least to do.
    if b_tail_desc is not None:
        first = tl.num_programs(0) - 1 - tl.program_id(0)
        product_tiles(
            a_desc, b_tail_desc, c_desc, bias_ptr, residual_desc, first, M, wide_n, N, K,
            A_T, B_T, ACTIVATION, False, BLOCK_M, BLOCK_N // 2, BLOCK_K, GROUP_M,
        )  # fmt: skip


def can_persist(residual: Tensor | None, out: Tensor) -> bool:
    """Whether the epilogue's matrices can have descriptors."""
    if residual is not None and (is_transposed(residual) or not can_describe(residual)):
        return False
    return out.shape[1] % 8 == 0


def launch_hopper_matmul(
    a: Tensor, b: Tensor, bias: Tensor | None, activation: Any, residual: Tensor | None, out: Tensor,
    plan: Plan,
) -> None:  # fmt: skip
    """bias is contiguous and aligned."""
    (M, K), N = a.shape, b.shape[1]
    gpu, tile, wide_n = describe_gpu(a.device), plan.tile, plan.wide_n or N

    # A residual's block, or an fp32 output's, takes shared memory that the loads could have had.
    flatten = plan.rounds > 1 and residual is None
    stages = tile.stages - 1 if out.element_size() == 4 else tile.stages
    piece = tile.n // 2 if tile.n >= 128 else tile.n
    # A pair of programs must share an SM's 65,536 registers among their 512 threads.
    group, most_registers = (4, 65536 // 512) if tile == PAIRED_TILE else (16, None)
    pdl = pdl_pays(gpu, M, K)

    tail_desc = describe(b, tile.k, tile.n // 2) if wide_n < N else None
    residual_desc = None if residual is None else describe(residual, tile.m, piece)
    constants = (is_transposed(a), is_transposed(b), activation, flatten, *tile[:3], pdl, group)
    variant = (a.device, a.dtype, out.dtype, tile, wide_n < N, bias is None, residual is None)
    relaunch(
        hopper_matmul_kernel, plan.programs, (variant, constants),
        describe(a, tile.m, tile.k), describe(b, tile.k, tile.n), tail_desc,
        describe(out, tile.m, piece), bias, residual_desc, M, N, K, wide_n, *constants,
        num_warps=tile.warps, num_stages=stages, launch_pdl=pdl, maxnreg=most_registers,
    )  # fmt: skip
