"""One token times a weight, packed or plain: a GEMV, whose time is that of reading the weight.

A thread owns a run of RUN neighbouring weights, 16 bytes of them, in each of its program's rows. With
PDL, the first block of those loads while the kernel before is still making the token.
"""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.blocks import RowBlock
from ..common.device import INTERPRETER, describe_gpu, pdl_options
from ..common.shapes import cdiv, next_power_of_2
from .unpacking import TWO_TO_THE_23, Packed, codes_of, groups_of, load_words, row_scales, rows_of


class GemvSizes(NamedTuple):
    """Constants. The first four count weights along a row."""

    k: tl.constexpr
    group: tl.constexpr
    block: tl.constexpr
    run: tl.constexpr
    is_aligned: tl.constexpr  # whether every row starts on 16 bytes


@triton.jit
def load_runs(ptr, step, SIZES):
    """A block of a vector, as (1, runs, RUN). Loaded in this order, a run stays in one thread."""
    RUN: tl.constexpr = SIZES.run
    PIECE: tl.constexpr = min(128 // ptr.dtype.element_ty.primitive_bitwidth, RUN)
    RUNS: tl.constexpr = SIZES.block // RUN
    i = tl.arange(0, SIZES.block // PIECE)[:, None]
    k = step * SIZES.block + i % RUNS * RUN + i // RUNS * PIECE + tl.arange(0, PIECE)[None, :]
    pieces = tl.load(ptr + k, (k < SIZES.k) | (SIZES.k % SIZES.block == 0), 0.0).to(tl.float32)
    return pieces.reshape(RUN // PIECE, RUNS, PIECE).permute(1, 0, 2).reshape(1, RUNS, RUN)


@triton.jit
def load_flat(ptrs):
    """Given two axes, neither contiguous, Triton may lay its threads along the wrong one."""
    return tl.load(ptrs.reshape(ptrs.numel)).reshape(ptrs.shape).to(tl.float32)


@triton.jit
def load_weights_for(rows, norm_ptr, step, SIZES):
    """All that a step needs but the token: the norm's weight, the words, and 4 bits' groups."""
    words = load_words(rows, step, SIZES.k, SIZES.block)
    norm = 1.0 if norm_ptr is None else load_runs(norm_ptr, step, SIZES)
    if len(rows) < 3:
        return norm, words
    else:
        groups = groups_of(step, SIZES.k, SIZES.group, SIZES.block, SIZES.run)
        return norm, words, load_flat(rows[1] + groups), load_flat(rows[2] + groups)


@triton.jit
def run_sums(x, big, words, groups):
    """Each run's sum of x times its weights, (rows, runs). x is (1, runs, RUN)."""
    if words.dtype.is_floating():
        codes = words.to(tl.float32)
    else:
        BITS: tl.constexpr = 4 if len(groups) else 8
        codes = codes_of(words, big, BITS, BITS)
    sums = tl.sum(codes.reshape(words.shape[0], x.shape[1], x.shape[2]) * x, axis=2)
    if len(groups):  # a run lies in one group, so its scale and its zero come out of the sum
        scales, zeros = groups
        sums = sums * scales + tl.sum(x, axis=2) * zeros
    return sums


@triton.jit
def before_the_token(rows, norm_ptr, SIZES, PDL: tl.constexpr):
    """Let the next kernel start, load the first weights, and only then wait for the kernel before."""
    if PDL:
        gdc_launch_dependents()
    early = load_weights_for(rows, norm_ptr, 0, SIZES), row_scales(rows)
    if PDL:
        gdc_wait()
    return early


@triton.jit
def token_sums(x_ptr, norm_ptr, eps, rows, early, N, SIZES):
    """x times each of the rows. With a norm's weight, x is normalised."""
    first, scales = early
    big = TWO_TO_THE_23 | (N >> 31)  # the same, but in a register: that saves an instruction a code
    x = load_runs(x_ptr, 0, SIZES)
    squares = tl.sum(x * x, axis=2)
    acc = run_sums(x * first[0], big, first[1], first[2:])
    for step in range(1, (SIZES.k + SIZES.block - 1) // SIZES.block):
        block, x = load_weights_for(rows, norm_ptr, step, SIZES), load_runs(x_ptr, step, SIZES)
        squares += tl.sum(x * x, axis=2)
        acc += run_sums(x * block[0], big, block[1], block[2:])
    if norm_ptr is not None:  # its factor is one number, so it too can wait until after the sum
        scales *= tl.rsqrt(tl.sum(squares) / SIZES.k + tl.cast(eps, tl.float32))
    return tl.sum(acc, axis=1) * scales.reshape(acc.shape[0])


@triton.jit
def by_turns(gates, ups, SIZES):
    """The even rows of one weight, and the odd rows of the other."""
    is_gate = tl.arange(0, gates[0].shape[0])[:, None] % 2 == 0
    rows = (tl.where(is_gate, gates[0], ups[0]),)
    if SIZES.is_aligned:  # Triton 3.9 loses sight of that in a `where`
        rows = (tl.multiple_of(rows[0], (16, 16)),)
    for field in tl.static_range(1, len(gates)):
        rows += (tl.where(is_gate, gates[field], ups[field]),)  # type: ignore[assignment]
    return rows


@triton.jit
def packed_gemv_kernel(
    x_ptr, norm_ptr, w, w_up, bias_ptr, residual_ptr, out_ptr, N, eps, ACTIVATION: tl.constexpr,
    SIZES, BLOCK_N: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """out = ACTIVATION(x @ w + bias) * (x @ w_up) + residual. A program takes BLOCK_N rows.

    With w_up, they come from each weight by turns.
    """
    SIDES: tl.constexpr = 1 if w_up is None else 2
    places = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    rows = rows_of(w, places // SIDES, N, SIZES.k, SIZES.group)
    if w_up is not None:
        rows = by_turns(rows, rows_of(w_up, places // 2, N, SIZES.k, SIZES.group), SIZES)
    early = before_the_token(rows, norm_ptr, SIZES, PDL)

    cols = tl.program_id(0) * (BLOCK_N // SIDES) + tl.arange(0, BLOCK_N // SIDES)
    if residual_ptr is not None:
        residual = tl.load(residual_ptr + cols, mask=cols < N, other=0.0)
    out = token_sums(x_ptr, norm_ptr, eps, rows, early, N, SIZES)
    if w_up is not None:
        out, up = out.reshape(BLOCK_N // 2, 2).split()
    if bias_ptr is not None:
        out += tl.load(bias_ptr + cols, mask=cols < N, other=0.0).to(tl.float32)
    if ACTIVATION is not None:
        out = ACTIVATION(out)
    if w_up is not None:
        out *= up
    if residual_ptr is not None:
        out += residual.to(tl.float32)
    tl.store(out_ptr + cols, out, mask=cols < N)


# By the weights' bits: a large gated product's block, a few long rows', and any other's.
GEMV_BLOCKS = {
    32: (RowBlock(2, 1024, warps=4), RowBlock(1, 4096, warps=8), RowBlock(2, 1024, warps=4)),
    16: (RowBlock(2, 2048, warps=4), RowBlock(1, 8192, warps=8), RowBlock(2, 2048, warps=4)),
    8: (RowBlock(8, 1024, warps=2), RowBlock(4, 4096, warps=8), RowBlock(4, 2048, warps=2)),
    4: (RowBlock(8, 2048, warps=2), RowBlock(8, 8192, warps=8), RowBlock(4, 2048, warps=2)),
}


def gemv_block(bits: int, n_rows: int, K: int, sides: int) -> RowBlock:
    """Short rows get fewer warps, so that each thread still has a run."""
    gated, long, other = GEMV_BLOCKS[bits]
    block = long if n_rows <= 2048 < K else gated if sides == 2 and n_rows >= 8192 else other
    cols = max(min(block.cols, next_power_of_2(K)), 32 * 128 // bits)
    return RowBlock(max(block.rows, sides), cols, max(block.warps * cols // block.cols, 1))


def gemv_options(
    x: Tensor, n_rows: int, is_settled: bool, *weights: Packed, sides: int
) -> tuple[list[tuple[Tensor, ...]], dict[str, Any]]:
    """The weights as arguments, and a launch's constants.

    is_settled: no kernel that may still be running writes the weights, so they may be loaded early.
    sides: how many neighbouring rows the epilogue needs together.
    """
    w, K, gpu = weights[0], x.shape[-1], describe_gpu(x.device)
    run, is_aligned = 128 // w.bits, False
    if gpu == INTERPRETER:  # its time goes by the step
        run = min(next_power_of_2(K + 1), 256)
        block = RowBlock(256, run, warps=4)
    elif w.group % run == 0 and all(each.rows_start_on(16) for each in weights):
        block, is_aligned = gemv_block(w.bits, n_rows, K, sides), True
    else:
        block, run = RowBlock(2, 1024, warps=4), 2
    sizes = GemvSizes(
        *map(tl.constexpr, (K, w.group, block.cols, math.gcd(w.group, run), is_aligned))
    )
    options = {"SIZES": sizes, "BLOCK_N": block.rows, "num_warps": block.warps, **pdl_options(gpu)}
    if not is_settled:
        options.pop("launch_pdl", None)
    return [each.argument(4 if is_aligned else 1) for each in weights], options


def launch_packed_gemv(
    x: Tensor, w: Packed, w_up: Packed | None, bias: Tensor | None, activation: Any,
    residual: Tensor | None, out: Tensor, w_norm: Tensor | None = None, eps: float = 0.0,
    *, is_settled: bool = False,
) -> None:  # fmt: skip
    """Every tensor is contiguous, and the two weights have one format."""
    weights, N = (w,) if w_up is None else (w, w_up), len(w.values)
    (first, *up), options = gemv_options(
        x, N * len(weights), is_settled, *weights, sides=len(weights)
    )
    packed_gemv_kernel[(cdiv(N * len(weights), options["BLOCK_N"]),)](
        x, w_norm, first, up[0] if up else None, bias, residual, out, N, float(eps), activation,
        **options,
    )  # fmt: skip


def launch_one_token_block(
    x: Tensor, w_norm: Tensor, gate: Packed, up: Packed, down: Packed, eps: float, activation: Any,
    hidden: Tensor, out: Tensor, is_settled: bool,
) -> None:  # fmt: skip
    """The first launch writes no weight, so the second may always load its own early."""
    launch_packed_gemv(
        x, gate, up, None, activation, None, hidden, w_norm, eps, is_settled=is_settled
    )
    launch_packed_gemv(hidden, down, None, None, None, x, out, is_settled=True)
