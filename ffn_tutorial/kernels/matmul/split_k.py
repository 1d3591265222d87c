"""Split-K on sm_90, for the block's down product when large tiles are fewer than the SMs.

Small tiles would keep the SMs busy, but each would read the same rows again. So several programs
share a large tile, and each sums its own part of K. The last one to finish adds up the parts,
always in the same order, so the result does not depend on which that was.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.device import Gpu
from ..common.tiles import dot
from ..tuning.cost_model import Split, pdl_pays
from ..tuning.launch_cache import relaunch
from ..tuning.tma import describe, inside, is_transposed, load_block

# A workspace starts with a count for each tile, of the programs that have finished with it.
COUNTS = tl.constexpr(256)


@triton.jit(do_not_specialize=["M", "N", "K", "part_steps"])
def split_matmul_kernel(
    a_desc, b_desc, c_ptr, residual_ptr, workspace_ptr, M, N, K, part_steps,
    B_T: tl.constexpr, PARTS: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """c = a @ b + residual, where a is (M, K) and b is (K, N), stored transposed if B_T.

    A program sums `part_steps` steps of K for one tile. The workspace holds the counts, and then an
    fp32 (M, N) partial sum for each of the PARTS.
    """
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
    N = N // 8 * 8  # no change, but it lets the compiler vectorise the last loads and stores
    parts_ptr = workspace_ptr + COUNTS
    tiles_m = tl.cdiv(M, BLOCK_M)
    tiles = tiles_m * tl.cdiv(N, BLOCK_N)
    # Each part has a program for every tile, but the last, which is shorter if it has fewer.
    part = tl.program_id(0) // tiles
    programs = tl.minimum(tl.num_programs(0) - part * tiles, tiles)
    first = part * part_steps
    last = tl.where(part == PARTS - 1, tl.cdiv(K, BLOCK_K), first + part_steps)
    tl.assume(first < last)  # if the loop might not run, ptxas waits after each product

    for tile in range(tl.program_id(0) % tiles, tiles, programs):
        m = inside(tile % tiles_m * BLOCK_M, BLOCK_M, M)
        n = inside(tile // tiles_m * BLOCK_N, BLOCK_N, N)
        acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for step in range(first, last):
            a = a_desc.load([m, step * BLOCK_K])
            acc = dot(a, load_block(b_desc, step * BLOCK_K, n, B_T), acc)

        # Leave the partial sum and count it. Whoever counts the last one adds them all up.
        rows = m + tl.arange(0, BLOCK_M)[:, None]
        cols = n + tl.arange(0, BLOCK_N)[None, :]
        offs = rows * N + cols
        mask = (rows < M) & (cols < N)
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
    (M, K), N = a.shape, b.shape[1]
    tile = split.tile
    pdl = pdl_pays(gpu, M, K)
    constants = (is_transposed(b), split.parts, *tile[:3], pdl)
    relaunch(
        split_matmul_kernel, split.programs, (a.device, a.dtype, tile, constants),
        describe(a, tile.m, tile.k), describe(b, tile.k, tile.n), out, residual, workspace,
        M, N, K, split.part_steps, *constants,
        num_warps=tile.warps, num_stages=tile.stages, launch_pdl=pdl,
    )  # fmt: skip
