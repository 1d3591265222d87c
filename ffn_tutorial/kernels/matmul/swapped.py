"""The product on sm_90 with its factors swapped, and with split-K: c.T = b.T @ a.T.

The tensor cores take 64 rows on their left, and as few as 16 columns on their right. So a few tokens
waste less on the right. A second, narrow block of tokens can share each block of b, which gives
tiles such as 128 + 32.

When tiles are fewer than the SMs, several programs each sum a part of a tile's K. The parts are
always added up in the same order, so the result does not depend on which program ends last.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.device import describe_gpu, has_pdl
from ..common.shapes import cdiv, next_power_of_2
from ..common.tiles import Tile, dot, grouped_tile
from ..tuning.launch_cache import relaunch
from ..tuning.plans import MOST_SPLIT_TILES, Plan, pdl_pays
from ..tuning.tma import Descriptor, describe, halves, inside, is_transposed, load_block

# A workspace starts with a count for each tile, of the programs that have finished with it. An fp32
# (M, N) sum for each part follows.
COUNTS = tl.constexpr(MOST_SPLIT_TILES)
PIECE = tl.constexpr(4096)  # the most values that go through an epilogue at once
# fp32 goes as six products of bf16 pieces, which is as exact as fp32's own and a good deal faster.
SWAPPED_PRECISION = {"fp32": "bf16x6", "tf32": "tf32", "tf32 through registers": "tf32"}


@triton.jit
def swapped_corner(
    tile, M, N, A_T: tl.constexpr, BLOCK_M: tl.constexpr, EXTRA: tl.constexpr, BLOCK_N: tl.constexpr
):
    """Where a tile's two blocks of rows start, and its columns."""
    tile_m, tile_n = grouped_tile(tile, tl.cdiv(M, BLOCK_M + EXTRA), tl.cdiv(N, BLOCK_N), 8)
    m = tile_m * (BLOCK_M + EXTRA)
    extra_m = m + BLOCK_M
    if not A_T:  # along its contiguous dimension, a block must start on 16 bytes
        m, extra_m = inside(m, BLOCK_M, M), inside(extra_m, EXTRA, M)
    return m, extra_m, inside(tile_n * BLOCK_N, BLOCK_N, tl.cdiv(N, 8) * 8)


@triton.jit
def places(m, n, M, N, ROWS: tl.constexpr, COLS: tl.constexpr):
    """The offsets and the mask of a block of a contiguous (M, N) matrix, and its columns."""
    rows, cols = m + tl.arange(0, ROWS)[:, None], n + tl.arange(0, COLS)[None, :]
    return rows.to(tl.int64) * N + cols, (rows < M) & (cols < N), cols


@triton.jit
def sum_of_parts(workspace_ptr, parts, m, n, M, N, ROWS: tl.constexpr, COLS: tl.constexpr):
    offs, mask, _ = places(m, n, M, N, ROWS, COLS)
    total = tl.zeros((ROWS, COLS), tl.float32)
    AT_ONCE: tl.constexpr = 4 if ROWS * COLS > 2048 else 8  # loads under way together
    for first in range(0, parts, AT_ONCE):
        for i in tl.static_range(AT_ONCE):
            ptrs = workspace_ptr + COUNTS + (first + i) * M * N + offs
            total += tl.load(ptrs, mask=mask & (first + i < parts), other=0.0, cache_modifier=".cg")
    return total


@triton.jit
def finish_block(acc, m, n, M, N, c_ptr, bias_ptr, residual_ptr, ACTIVATION: tl.constexpr):
    offs, mask, cols = places(m, n, M, N, acc.shape[0], acc.shape[1])
    if bias_ptr is not None:
        acc += tl.load(bias_ptr + cols, mask=cols < N).to(tl.float32)
    if ACTIVATION is not None:
        acc = ACTIVATION(acc)
    if residual_ptr is not None:
        acc += tl.load(residual_ptr + offs, mask=mask).to(tl.float32)
    tl.store(c_ptr + offs, acc, mask=mask)


@triton.jit
def finish_swapped(acc, m, n, M, N, c_ptr, bias_ptr, residual_ptr, ACTIVATION: tl.constexpr):
    """acc is (columns, rows). A large one goes in pieces, or its addresses would not fit."""
    if acc.shape[0] * acc.shape[1] > PIECE:
        top, bottom = halves(acc)
        finish_swapped(top, m, n, M, N, c_ptr, bias_ptr, residual_ptr, ACTIVATION)
        finish_swapped(bottom, m + top.shape[1], n, M, N, c_ptr, bias_ptr, residual_ptr, ACTIVATION)
    else:
        finish_block(acc.T, m, n, M, N, c_ptr, bias_ptr, residual_ptr, ACTIVATION)


@triton.jit
def load_weights(
    w, n, k, N, K, stride, W_T: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    """A block of w = b.T, through its descriptor or, if it can have none, through pointers."""
    if stride is None:
        return load_block(w, n, k, W_T)
    else:
        rows, cols = n + tl.arange(0, BLOCK_N)[:, None], k + tl.arange(0, BLOCK_K)[None, :]
        if W_T:
            offs = rows + cols.to(tl.int64) * stride
        else:
            offs = rows.to(tl.int64) * stride + cols
        return tl.load(w + offs, mask=(rows < N) & (cols < K), other=0.0)


@triton.jit(do_not_specialize=["M", "N", "K", "stride", "parts"])
def swapped_matmul_kernel(
    a_desc, extra_desc, w, c_ptr, bias_ptr, residual_ptr, workspace_ptr, M, N, K, stride, parts,
    A_T: tl.constexpr, W_T: tl.constexpr, ACTIVATION: tl.constexpr, PRECISION: tl.constexpr,
    N_MULTIPLE: tl.constexpr, BLOCK_M: tl.constexpr, EXTRA: tl.constexpr, BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """a is (M, K) and w is (N, K), each stored transposed if A_T or W_T. c and residual are (M, N).

    A program sums one of the `parts` of K, for one tile. With no c, it only leaves that sum.
    """
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
    N = N // N_MULTIPLE * N_MULTIPLE  # no change, but the compiler can now vectorise the epilogue
    tiles = tl.num_programs(0) // parts
    tile, part = tl.program_id(0) % tiles, tl.program_id(0) // tiles
    m, extra_m, n = swapped_corner(tile, M, N, A_T, BLOCK_M, EXTRA, BLOCK_N)
    steps = tl.cdiv(K, BLOCK_K)
    first, last = part * steps // parts, (part + 1) * steps // parts
    tl.assume(first < last)  # if the loop might not run, ptxas waits after each product

    acc = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    if EXTRA:
        extra = tl.zeros((BLOCK_N, EXTRA), tl.float32)
    for step in range(first, last):
        k = step * BLOCK_K
        weights = load_weights(w, n, k, N, K, stride, W_T, BLOCK_N, BLOCK_K)
        tokens = load_block(a_desc, k, m, not A_T)
        if W_T and PRECISION == "tf32":
            # Clearing the bits that TF32 ignores keeps the block in registers, where any order will
            # do. Triton would reload those under a product that is still running, so wait for each.
            weights = (weights.to(tl.int32, bitcast=True) & -8192).to(tl.float32, bitcast=True)
            acc = tl.fma(dot(weights, tokens, tl.zeros_like(acc), PRECISION), 1.0, acc)
        else:
            acc = dot(weights, tokens, acc, PRECISION)
        if EXTRA:
            extra = dot(weights, load_block(extra_desc, k, extra_m, not A_T), extra, PRECISION)

    if workspace_ptr is None:
        finish_swapped(acc, m, n, M, N, c_ptr, bias_ptr, residual_ptr, ACTIVATION)
        if EXTRA:
            finish_swapped(extra, extra_m, n, M, N, c_ptr, bias_ptr, residual_ptr, ACTIVATION)
    else:
        part_ptr = workspace_ptr + COUNTS + part * M * N
        finish_swapped(acc, m, n, M, N, part_ptr, None, None, None)
        if EXTRA:
            finish_swapped(extra, extra_m, n, M, N, part_ptr, None, None, None)
    if workspace_ptr is not None and c_ptr is not None:
        # Count this part. Whoever counts the last one adds them all up.
        tl.debug_barrier()  # every thread has stored its values before the program reports
        if tl.atomic_add(workspace_ptr + tile, 1.0) == parts - 1:
            ROWS: tl.constexpr = min(2 * PIECE // BLOCK_N, EXTRA if EXTRA else BLOCK_M)
            for row in range(0, BLOCK_M + EXTRA, ROWS):
                top = tl.where(row < BLOCK_M, m + row, extra_m + row - BLOCK_M)
                total = sum_of_parts(workspace_ptr, parts, top, n, M, N, ROWS, BLOCK_N)
                finish_block(total, top, n, M, N, c_ptr, bias_ptr, residual_ptr, ACTIVATION)


@triton.jit(do_not_specialize=["M", "N", "parts"])
def add_parts_kernel(
    workspace_ptr, c_ptr, bias_ptr, residual_ptr, M, N, parts,
    ACTIVATION: tl.constexpr, N_MULTIPLE: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """c is (M, N). A program adds up the parts of 4 × 128 values, and applies the epilogue."""
    if PDL:
        gdc_wait()
    N = N // N_MULTIPLE * N_MULTIPLE
    across = tl.cdiv(N, 128)
    m, n = tl.program_id(0) // across * 4, tl.program_id(0) % across * 128
    total = sum_of_parts(workspace_ptr, parts, m, n, M, N, 4, 128)
    finish_block(total, m, n, M, N, c_ptr, bias_ptr, residual_ptr, ACTIVATION)


def new_workspace(out: Tensor, parts: int) -> Tensor:
    return out.new_empty(COUNTS.value + parts * out.numel(), dtype=torch.float32)


def describe_tokens(a: Tensor, tile: Tile) -> tuple[Descriptor, Descriptor | None, int, int]:
    """The descriptors of a.T for a tile's two blocks of rows, and the heights of those."""
    main = next_power_of_2(tile.m + 1) // 2
    extra, tokens = tile.m - main, a.T
    extra_desc = describe(tokens, tile.k, extra) if extra else None
    return describe(tokens, tile.k, main), extra_desc, main, extra


def launch_swapped_matmul(
    a: Tensor, b: Tensor, bias: Tensor | None, activation: Any, residual: Tensor | None, out: Tensor,
    plan: Plan, counted: Tensor | None = None,
) -> None:  # fmt: skip
    """bias and residual are contiguous and aligned.

    counted: a workspace whose counts an earlier launch has zeroed. Without one, a split takes a
        second launch.
    """
    (M, K), N = a.shape, b.shape[1]
    gpu, tile, w = describe_gpu(a.device), plan.tile, b.T
    has_second = plan.parts > 1 and counted is None
    workspace = new_workspace(out, plan.parts) if has_second else counted
    a_desc, extra_desc, *heights = describe_tokens(a, tile)
    by_pointer = plan.family == "unaligned"
    stride = w.stride(int(is_transposed(w))) if by_pointer else None
    pdl = pdl_pays(gpu, M, K // plan.parts)

    n_multiple = 8 if N % 8 == 0 else 1
    ending = (a.device, a.dtype, out.dtype, bias is None, residual is None, activation, n_multiple)
    constants = (
        not is_transposed(a.T), is_transposed(w), None if has_second else activation,
        SWAPPED_PRECISION.get(plan.family), n_multiple, *heights, tile.n, tile.k, pdl,
    )  # fmt: skip
    form = (tile, has_second, workspace is None, by_pointer, b.data_ptr() % 16 == 0)
    relaunch(
        swapped_matmul_kernel, plan.programs, (ending, form, constants),
        a_desc, extra_desc, b if by_pointer else describe(w, tile.n, tile.k),
        *((None,) * 3 if has_second else (out, bias, residual)), workspace,
        M, N, K, stride, plan.parts, *constants,
        num_warps=tile.warps, num_stages=tile.stages, launch_pdl=pdl,
    )  # fmt: skip
    if has_second:
        relaunch(
            add_parts_kernel, cdiv(M, 4) * cdiv(N, 128), ending,
            workspace, out, bias, residual, M, N, plan.parts, activation, n_multiple, has_pdl(gpu),
            launch_pdl=has_pdl(gpu),
        )  # fmt: skip
