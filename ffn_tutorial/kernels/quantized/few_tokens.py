"""A few tokens times a packed weight, which is unpacked in registers on its way to the tensor cores.

The weights are the product's left factor, where registers are allowed, and the tokens its narrow side.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..common.device import INTERPRETER, describe_gpu
from ..common.shapes import cdiv
from ..common.tiles import Tile, dot, dot_precision
from ..matmul.swapped import COUNTS, add_parts_kernel, finish_block, new_workspace
from .unpacking import Packed, column_scales, unpack_block

# The lowest that holds all the tokens is taken, or else the last.
PACKED_TILES = (Tile(16, 64, 128, warps=4, stages=4), Tile(64, 64, 64, warps=4, stages=4))
CAUTIOUS_PACKED_TILE = Tile(16, 32, 32, warps=4, stages=1)  # fp32, a T4, or an odd K


@triton.jit(do_not_specialize=["M", "parts"])
def packed_product_kernel(
    a_ptr, w, w_up, bias_ptr, residual_ptr, out_ptr, workspace_ptr, M, N, parts,
    ACTIVATION: tl.constexpr, GATED: tl.constexpr, PRECISION: tl.constexpr, K: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """As `packed_gemv_kernel`, for a of (M, K). A program sums one of the `parts` of K for one tile.

    With a workspace it only leaves that sum there.
    """
    tiles_m, tiles = tl.cdiv(M, BLOCK_M), tl.num_programs(0) // parts
    tile, part = tl.program_id(0) % tiles, tl.program_id(0) // tiles
    m, n = tile % tiles_m * BLOCK_M, tile // tiles_m * BLOCK_N
    tokens, cols = m + tl.arange(0, BLOCK_M)[None, :], n + tl.arange(0, BLOCK_N)
    steps = tl.cdiv(K, BLOCK_K)
    acc = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    up = tl.zeros_like(acc)
    for step in range(part * steps // parts, (part + 1) * steps // parts):
        k = step * BLOCK_K + tl.arange(0, BLOCK_K)[:, None]
        a = tl.load(a_ptr + tokens * K + k, mask=(tokens < M) & (k < K), other=0.0)
        block = unpack_block(w, cols, step * BLOCK_K, N, K, BLOCK_K)
        # Left to accumulate, a product could still be reading its registers when they are reloaded.
        acc = tl.fma(dot(block.to(a.dtype), a, None, PRECISION), 1.0, acc)
        if GATED:
            block = unpack_block(w_up, cols, step * BLOCK_K, N, K, BLOCK_K)
            up = tl.fma(dot(block.to(a.dtype), a, None, PRECISION), 1.0, up)

    acc *= column_scales(w, cols, N)[:, None]
    if GATED:
        acc = ACTIVATION(acc) * up * column_scales(w_up, cols, N)[:, None]
        finish_block(acc.T, m, n, M, N, out_ptr, None, None, None)
    elif workspace_ptr is None:
        finish_block(acc.T, m, n, M, N, out_ptr, bias_ptr, residual_ptr, ACTIVATION)
    else:
        finish_block(acc.T, m, n, M, N, workspace_ptr + COUNTS + part * M * N, None, None, None)


def packed_tile(a: Tensor, *weights: Packed | None) -> Tile:
    (M, K), gpu = a.shape, describe_gpu(a.device)
    if gpu == INTERPRETER:
        return Tile(16 if M <= 16 else 64, 256, 256, warps=4, stages=1)
    is_aligned = K % 32 == 0 and all(w.group % 32 == 0 for w in weights if w)
    if a.element_size() == 4 or gpu.arch < 80 or not is_aligned:
        return CAUTIOUS_PACKED_TILE
    return next((tile for tile in PACKED_TILES if tile.m >= M), PACKED_TILES[-1])


def launch_packed_product(
    a: Tensor, w: Packed, w_up: Packed | None, bias: Tensor | None, activation: Any,
    residual: Tensor | None, out: Tensor,
) -> None:  # fmt: skip
    """Every tensor is contiguous. With `w_up` there is no bias or residual."""
    (M, K), N, tile = a.shape, len(w.values), packed_tile(a, w, w_up)
    tiles, sms = cdiv(M, tile.m) * cdiv(N, tile.n), describe_gpu(a.device).sms
    parts = 1 if w_up else max(min(2 * sms // tiles, K // (4 * tile.k), 16), 1)
    workspace = new_workspace(out, parts) if parts > 1 else None
    packed_product_kernel[(tiles * parts,)](
        a, w.argument(), w_up and w_up.argument(), bias, residual, out, workspace, M, N, parts,
        activation, w_up is not None, dot_precision(a.dtype), K, *tile[:3],
        num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip
    if parts > 1:
        add_parts_kernel[(cdiv(M, 4) * cdiv(N, 128),)](
            workspace, out, bias, residual, M, N, parts, activation, 8 if N % 8 == 0 else 1, False
        )
