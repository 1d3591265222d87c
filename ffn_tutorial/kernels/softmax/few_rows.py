"""Softmax of a few wide rows, such as one token's logits. A program a row would idle most SMs.

So each chunk gets a program, in two launches: the first leaves every chunk's maximum and total, and
the second combines its row's and writes its own chunk.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common.device import describe_gpu
from ..common.shapes import cdiv, next_power_of_2
from .any_dim import strided_arguments
from .broadcast import row_offset
from .portable import exp_below, inverse_or_one
from .scores import chunk_of, load_scores

SPLIT_COLS = 4096


@triton.jit(do_not_specialize=["n_rows"])
def split_softmax_kernel(
    partial_ptr, x_ptr, mask_ptr, out_ptr, n_rows, n_cols, stride_x, stride_mask, stride_out, scale,
    sizes, x_strides, mask_strides, out_strides, diagonal_strides,
    CAUSAL: tl.constexpr, BLOCK: tl.constexpr, CHUNKS: tl.constexpr, SECOND: tl.constexpr,
):  # fmt: skip
    """The tensors are as `softmax_kernel`'s, and partial is (n_rows, 2, chunks).

    Program (i, j) takes chunk i of row j.
    """
    start = tl.program_id(0).to(tl.int64) * BLOCK
    n_chunks = tl.num_programs(0)
    row = tl.full((1, 1), tl.program_id(1), tl.int32)
    mask_row = None
    if mask_ptr is not None:
        mask_row = mask_ptr + row_offset(row, sizes, mask_strides)
    x_row = x_ptr + row_offset(row, sizes, x_strides)
    diagonal = row_offset(row, sizes, diagonal_strides)
    scale = tl.cast(scale, tl.float32)
    scores = load_scores(
        x_row, mask_row, diagonal, start, row < n_rows, n_cols, stride_x, stride_mask, scale,
        CAUSAL, BLOCK,
    )  # fmt: skip
    maxima_ptr = partial_ptr + tl.program_id(1) * 2 * n_chunks
    totals_ptr = maxima_ptr + n_chunks
    if not SECOND:
        maximum = tl.max(scores)
        tl.store(maxima_ptr + tl.program_id(0), maximum)
        tl.store(totals_ptr + tl.program_id(0), tl.sum(exp_below(scores, maximum)))
    else:
        chunks = tl.arange(0, CHUNKS)
        maxima = tl.load(maxima_ptr + chunks, mask=chunks < n_chunks, other=float("-inf"))
        totals = tl.load(totals_ptr + chunks, mask=chunks < n_chunks, other=0.0)
        maximum = tl.max(maxima)
        total = tl.sum(totals * exp_below(maxima, maximum))
        out_row = out_ptr + row_offset(row, sizes, out_strides)
        out_ptrs, inside = chunk_of(out_row, stride_out, start, row < n_rows, n_cols, BLOCK)
        inverse = inverse_or_one(total)
        tl.store(out_ptrs, exp_below(scores, maximum) * inverse, mask=inside)


def suits_few_rows(
    x: Tensor, mask: Tensor | None, dim: int, scale: float, causal: bool, out: Tensor
) -> bool:
    n_cols = x.shape[dim]
    if not 8 * SPLIT_COLS < n_cols <= 4096 * SPLIT_COLS:
        return False
    # An odd width loads slowly, so it takes more programs to keep the memory busy.
    rows_an_sm = 2 if n_cols % 16 == 0 else 8
    return x.numel() // n_cols < rows_an_sm * describe_gpu(x.device).sms


def launch_few_rows(
    x: Tensor, mask: Tensor | None, dim: int, scale: float, causal: bool, out: Tensor
) -> None:
    args, _ = strided_arguments(x, mask, dim, scale, causal, out)
    n_rows = x.numel() // x.shape[dim]
    n_chunks = cdiv(x.shape[dim], SPLIT_COLS)
    partial = x.new_empty((n_rows, 2, n_chunks), dtype=torch.float32)
    for second in (False, True):
        split_softmax_kernel[(n_chunks, n_rows)](
            partial, *args, BLOCK=SPLIT_COLS, CHUNKS=max(next_power_of_2(n_chunks), 64),
            SECOND=second, num_warps=8,
        )  # fmt: skip
