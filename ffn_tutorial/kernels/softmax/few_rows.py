"""Softmax of a few wide rows, such as one token's logits. A program a row would idle most SMs.

So each chunk gets a program, in two launches: the first leaves every chunk's maximum and total, and
the second combines its row's and writes its own chunk.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common.device import Gpu
from ..common.shapes import cdiv, next_power_of_2
from .broadcast import row_offset
from .scores import chunk_of, exp_below, load_scores

SPLIT_COLS = 4096


@triton.jit(do_not_specialize=["n_rows"])
def split_softmax_kernel(
    partial_ptr, x_ptr, mask_ptr, out_ptr, n_rows, n_cols, stride_x, stride_mask, stride_out, scale,
    sizes, x_strides, mask_strides, out_strides, diagonal_strides,
    CAUSAL: tl.constexpr, BLOCK: tl.constexpr, CHUNKS: tl.constexpr, SECOND: tl.constexpr,
):  # fmt: skip
    start, n_chunks = tl.program_id(0).to(tl.int64) * BLOCK, tl.num_programs(0)
    row = tl.full((1, 1), tl.program_id(1), tl.int32)
    mask_row = None
    if mask_ptr is not None:
        mask_row = mask_ptr + row_offset(row, sizes, mask_strides)
    scores = load_scores(
        x_ptr + row_offset(row, sizes, x_strides), mask_row, row_offset(row, sizes, diagonal_strides),
        start, row < n_rows, n_cols, stride_x, stride_mask, tl.cast(scale, tl.float32), CAUSAL, BLOCK,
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
        inverse = 1 / tl.where(total == 0, 1.0, total)
        tl.store(out_ptrs, exp_below(scores, maximum) * inverse, mask=inside)


def suits_few_rows(gpu: Gpu, n_rows: int, n_cols: int) -> bool:
    # An odd width loads slowly, so it takes more programs to keep the memory busy.
    rows_an_sm = 2 if n_cols % 16 == 0 else 8
    return n_rows < rows_an_sm * gpu.sms and 8 * SPLIT_COLS < n_cols <= 4096 * SPLIT_COLS


def launch_few_rows(x: Tensor, n_rows: int, n_cols: int, args: tuple[Any, ...]) -> None:
    n_chunks = cdiv(n_cols, SPLIT_COLS)
    partial = x.new_empty((n_rows, 2, n_chunks), dtype=torch.float32)
    for second in (False, True):
        split_softmax_kernel[(n_chunks, n_rows)](
            partial, *args, BLOCK=SPLIT_COLS, CHUNKS=max(next_power_of_2(n_chunks), 64),
            SECOND=second, num_warps=8,
        )  # fmt: skip
