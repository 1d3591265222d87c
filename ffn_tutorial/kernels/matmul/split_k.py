"""The down product on sm_90, when there are too few large tiles to give every SM one.

Small tiles would keep the SMs busy, but each would read the same rows again. So several programs
share a large tile, and each sums its own stretch of K. The last one to finish adds up the parts,
always in the same order, so the result does not depend on which that was.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.device import Gpu
from ..common.tiles import dot
from ..tuning.cost_model import Split, launches_early
from ..tuning.launch_cache import relaunch
from ..tuning.tma import describe, inside, is_transposed, load_block

# A workspace starts with a count for each tile, of the programs that have finished with it.
COUNTS = tl.constexpr(256)


@triton.jit(do_not_specialize=["M", "N", "K", "stretch"])
def split_matmul_kernel(
    a_desc, b_desc, c_ptr, residual_ptr, workspace_ptr, M, N, K, stretch,
    B_T: tl.constexpr, PARTS: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
    N = N // 8 * 8  # no change, but it lets the compiler widen the last loads and stores
    tiles_m, parts_ptr = tl.cdiv(M, BLOCK_M), workspace_ptr + COUNTS
    tiles = tiles_m * tl.cdiv(N, BLOCK_N)
    # Each part has a program for every tile, but the last, which is shorter if it has fewer.
    part = tl.program_id(0) // tiles
    programs = tl.minimum(tl.num_programs(0) - part * tiles, tiles)
    first = part * stretch
    last = tl.where(part == PARTS - 1, tl.cdiv(K, BLOCK_K), first + stretch)
    tl.assume(first < last)  # if the loop might not run, ptxas waits after each product

    for tile in range(tl.program_id(0) % tiles, tiles, programs):
        m = inside(tile % tiles_m * BLOCK_M, BLOCK_M, M)
        n = inside(tile // tiles_m * BLOCK_N, BLOCK_N, N)
        acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for step in range(first, last):
            a = a_desc.load([m, step * BLOCK_K])
            acc = dot(a, load_block(b_desc, step * BLOCK_K, n, B_T), acc)

        rows, cols = m + tl.arange(0, BLOCK_M)[:, None], n + tl.arange(0, BLOCK_N)[None, :]
        offs, mask = rows * N + cols, (rows < M) & (cols < N)
        tl.store(parts_ptr + part * M * N + offs, acc, mask=mask)
        tl.debug_barrier()  # every thread has stored its values before the program reports
        if tl.atomic_add(workspace_ptr + tile, 1.0) == PARTS - 1:
            total = tl.load(residual_ptr + offs, mask=mask).to(tl.float32)
            for other in tl.static_range(PARTS):
                total += tl.load(parts_ptr + other * M * N + offs, mask=mask, cache_modifier=".cg")
            tl.store(c_ptr + offs, total, mask=mask)


def new_workspace(out: Tensor, parts: int) -> Tensor:
    """An earlier launch has to set its first COUNTS values to zero."""
    return out.new_empty(COUNTS.value + parts * out.numel(), dtype=torch.float32)


def launch_split_matmul(
    gpu: Gpu, a: Tensor, b: Tensor, residual: Tensor, out: Tensor, workspace: Tensor, split: Split
) -> None:
    """out = a @ b + residual, where all but b are contiguous."""
    (M, K), N, tile = a.shape, b.shape[1], split.tile
    pdl = launches_early(gpu, M, K)
    constants = (is_transposed(b), split.parts, *tile[:3], pdl)
    relaunch(
        split_matmul_kernel, split.programs, (a.device, a.dtype, tile, constants),
        describe(a, tile.m, tile.k), describe(b, tile.k, tile.n), out, residual, workspace,
        M, N, K, split.stretch, *constants,
        num_warps=tile.warps, num_stages=tile.stages, launch_pdl=pdl,
    )  # fmt: skip
