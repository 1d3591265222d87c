"""A few tokens times a packed weight, which is unpacked in registers on its way to the tensor cores.

The weights are the product's left factor, where registers are allowed, and the tokens its narrow side.
On sm_90, TMA brings both, and `hopper.py` unpacks.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.checks import INTERPRETED
from ..common.device import INTERPRETER, describe_gpu, pdl_options
from ..common.shapes import cdiv, next_power_of_2
from ..common.tiles import Tile, dot, dot_precision
from ..matmul.swapped import COUNTS, add_parts_kernel, finish_swapped, new_workspace
from ..tuning.tma import describe, inside
from .hopper import hopper_packed_plan, suits_hopper_packed, unpack_pairs
from .unpacking import Packed, load_words, row_scales, rows_of, unpack_block

# The lowest that holds all the tokens is taken, or else the last.
PACKED_TILES = (Tile(16, 64, 128, warps=4, stages=4), Tile(64, 64, 64, warps=4, stages=4))
CAUTIOUS_PACKED_TILE = Tile(16, 32, 32, warps=4, stages=1)  # fp32, a T4, or an odd K


@triton.jit
def load_tokens(a, m, k, M, K, BLOCK_M: tl.constexpr, BLOCK_K: tl.constexpr, TMA: tl.constexpr):
    """A block of a, transposed."""
    if TMA:
        return a.load([m, k]).T
    else:
        tokens, terms = m + tl.arange(0, BLOCK_M)[None, :], k + tl.arange(0, BLOCK_K)[:, None]
        return tl.load(a + tokens * K + terms, mask=(tokens < M) & (terms < K), other=0.0)


@triton.jit
def unpacked_factor(rows, desc, n, step, K, GROUP: tl.constexpr, tokens):
    """The block of weights that meets that block of tokens."""
    BLOCK_K: tl.constexpr = tokens.shape[0]
    if desc is None:
        words = load_words(rows, step, K, BLOCK_K)
    else:
        words = desc.load([n, step * (BLOCK_K // 2)])
    if desc is None or INTERPRETED:  # the interpreter runs no PTX
        return unpack_block(words, rows, step, K, GROUP, BLOCK_K).to(tokens.dtype)
    else:
        return unpack_pairs(words, rows, step, K, GROUP, tokens)


@triton.jit
def finished_dot(block, tokens, acc, PRECISION: tl.constexpr):
    """Left running, a product could still be reading its registers when they are reloaded.

    Using its result makes Triton wait for it, and x * 1 + -0 then compiles to nothing.
    """
    minus_zero = tl.full((1, 1), -(2**31), tl.int32).to(tl.float32, bitcast=True)
    return tl.fma(dot(block, tokens, acc, PRECISION), 1.0, minus_zero)


@triton.jit
def finish_packed(
    acc, up, m, n, M, N, part, out_ptr, bias_ptr, residual_ptr, workspace_ptr,
    ACTIVATION: tl.constexpr,
):  # fmt: skip
    if up is not None:
        finish_swapped(ACTIVATION(acc) * up, m, n, M, N, out_ptr, None, None, None)
    elif workspace_ptr is None:
        finish_swapped(acc, m, n, M, N, out_ptr, bias_ptr, residual_ptr, ACTIVATION)
    else:
        finish_swapped(acc, m, n, M, N, workspace_ptr + COUNTS + part * M * N, None, None, None)


@triton.jit(do_not_specialize=["M", "parts"])
def packed_product_kernel(
    a, extra_a, w, w_up, desc, up_desc, bias_ptr, residual_ptr, out_ptr, workspace_ptr,
    M, N, K, parts, ACTIVATION: tl.constexpr, GROUP: tl.constexpr, PRECISION: tl.constexpr,
    BLOCK_M: tl.constexpr, EXTRA: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    PDL: tl.constexpr,
):  # fmt: skip
    """As `packed_gemv_kernel`, for a of (M, K). A program sums one of the `parts` of K for one tile.

    With a workspace it only leaves that sum there. If the weights have descriptors, a is one too.
    """
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
    TMA: tl.constexpr = desc is not None
    tiles_m, tiles = tl.cdiv(M, BLOCK_M + EXTRA), tl.num_programs(0) // parts
    tile, part = tl.program_id(0) % tiles, tl.program_id(0) // tiles
    m, n = tile % tiles_m * (BLOCK_M + EXTRA), tile // tiles_m * BLOCK_N
    m, extra_m = inside(m, BLOCK_M, M) if TMA else m, inside(m + BLOCK_M, EXTRA, M)
    cols, steps = n + tl.arange(0, BLOCK_N), tl.cdiv(K, BLOCK_K)
    first, last = part * steps // parts, (part + 1) * steps // parts
    tl.assume(first < last)

    rows, acc = rows_of(w, cols, N, K, GROUP), tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    if w_up is not None:
        up_rows, up = rows_of(w_up, cols, N, K, GROUP), tl.zeros_like(acc)
    if EXTRA:
        extra = tl.zeros((BLOCK_N, EXTRA), tl.float32)
    for step in range(first, last):
        tokens = load_tokens(a, m, step * BLOCK_K, M, K, BLOCK_M, BLOCK_K, TMA)
        if EXTRA:
            more = load_tokens(extra_a, extra_m, step * BLOCK_K, M, K, EXTRA, BLOCK_K, TMA)
        block = unpacked_factor(rows, desc, n, step, K, GROUP, tokens)
        acc = finished_dot(block, tokens, acc, PRECISION)
        if EXTRA:
            extra = finished_dot(block, more, extra, PRECISION)
        if w_up is not None:
            block = unpacked_factor(up_rows, up_desc, n, step, K, GROUP, tokens)
            up = finished_dot(block, tokens, up, PRECISION)

    scales = row_scales(rows)
    finish_packed(
        acc * scales, None if w_up is None else up * row_scales(up_rows), m, n, M, N, part,
        out_ptr, bias_ptr, residual_ptr, workspace_ptr, ACTIVATION,
    )  # fmt: skip
    if EXTRA:
        finish_packed(
            extra * scales, None, extra_m, n, M, N, part,
            out_ptr, bias_ptr, residual_ptr, workspace_ptr, ACTIVATION,
        )  # fmt: skip


def portable_packed_plan(a: Tensor, w: Packed, is_gated: bool) -> tuple[Tile, int]:
    """A tile, and the parts into which K is split."""
    (M, K), gpu = a.shape, describe_gpu(a.device)
    if gpu == INTERPRETER:
        tile = Tile(16 if M <= 16 else 64, 256, 256, warps=4, stages=1)
    elif a.element_size() == 4 or gpu.arch < 80 or K % 32 or w.group % 32:
        tile = CAUTIOUS_PACKED_TILE
    else:
        tile = next((tile for tile in PACKED_TILES if tile.m >= M), PACKED_TILES[-1])
    tiles = cdiv(M, tile.m) * cdiv(len(w.values), tile.n)
    return tile, 1 if is_gated else max(min(2 * gpu.sms // tiles, K // (4 * tile.k), 16), 1)


def launch_packed_product(
    a: Tensor, w: Packed, w_up: Packed | None, bias: Tensor | None, activation: Any,
    residual: Tensor | None, out: Tensor,
) -> None:  # fmt: skip
    """Every tensor is contiguous. `w_up` has w's format, and with it there is no bias or residual."""
    (M, K), N, gpu = a.shape, len(w.values), describe_gpu(a.device)
    if suits_hopper_packed(a, w, w_up or w):
        tile, parts = hopper_packed_plan(gpu, w.bits, M, N, K, w_up is not None)
        main = next_power_of_2(tile.m + 1) // 2
        heights, terms = (main, tile.m - main), K
        tokens: list[Any] = [describe(a, height, tile.k) if height else None for height in heights]
        weights = [each and each.argument(word_bytes=w.bits // 4) for each in (w, w_up)]
        descriptors = [each and describe(each[0], tile.n, tile.k // 2) for each in weights]
    else:
        tile, parts = portable_packed_plan(a, w, w_up is not None)
        heights, terms = (tile.m, 0), tl.constexpr(K)  # so that the compiler sees rows' alignment
        tokens, descriptors = [a, None], [None, None]
        weights = [each and each.argument() for each in (w, w_up)]
    workspace = new_workspace(out, parts) if parts > 1 else None
    packed_product_kernel[(cdiv(M, tile.m) * cdiv(N, tile.n) * parts,)](
        *tokens, *weights, *descriptors, bias, residual, out, workspace, M, N, terms, parts,
        activation, w.group, dot_precision(a.dtype), *heights, tile.n, tile.k,
        num_warps=tile.warps, num_stages=tile.stages, **pdl_options(gpu),
    )  # fmt: skip
    if parts > 1:
        add_parts_kernel[(cdiv(M, 4) * cdiv(N, 128),)](
            workspace, out, bias, residual, M, N, parts, activation, 8 if N % 8 == 0 else 1,
            **pdl_options(gpu),
        )  # fmt: skip
