"""The softmax along any dimension, with any strides, a broadcast mask and the causal rule."""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..common.blocks import reduction_block
from ..common.shapes import cdiv
from .broadcast import merge_row_dims, row_offset
from .portable import exp_below, inverse_or_one
from .scores import chunk_of, load_scores


@triton.jit(do_not_specialize=["n_rows"])
def softmax_kernel(
    x_ptr, mask_ptr, out_ptr, n_rows, n_cols, stride_x, stride_mask, stride_out, scale,
    sizes, x_strides, mask_strides, out_strides, diagonal_strides,
    CAUSAL: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, WHOLE_ROW: tl.constexpr,
    MULTIPLE: tl.constexpr = 1,
):  # fmt: skip
    """A row is n_cols elements along `dim`, stride_x apart. A program makes ROWS rows of out.

    `sizes` and the tuples of strides are those of the other dimensions, and say where a row starts.
    """
    n_cols = n_cols // MULTIPLE * MULTIPLE  # no change, but the compiler can now vectorise loads
    rows = tl.program_id(0).to(n_rows.dtype) * ROWS + tl.arange(0, ROWS)[:, None]
    in_rows = rows < n_rows
    x_rows = x_ptr + row_offset(rows, sizes, x_strides, MULTIPLE)
    out_rows = out_ptr + row_offset(rows, sizes, out_strides, MULTIPLE)
    diagonal = row_offset(rows, sizes, diagonal_strides)
    mask_rows = None
    if mask_ptr is not None:
        mask_rows = mask_ptr + row_offset(rows, sizes, mask_strides, MULTIPLE)
    scale = tl.cast(scale, tl.float32)  # torch.compile would pass it as fp64

    if WHOLE_ROW:  # the row stays in registers, so it is read once
        scores = load_scores(
            x_rows, mask_rows, diagonal, 0, in_rows, n_cols, stride_x, stride_mask, scale,
            CAUSAL, BLOCK,
        )  # fmt: skip
        weights = exp_below(scores, tl.max(scores, axis=1, keep_dims=True))
        total = tl.sum(weights, axis=1, keep_dims=True)
        out_ptrs, inside = chunk_of(out_rows, stride_out, 0, in_rows, n_cols, BLOCK)
        tl.store(out_ptrs, weights * inverse_or_one(total), mask=inside)
    else:  # online: whenever a chunk raises the maximum, rescale the total so far
        n_cols = tl.cast(n_cols, tl.int64)
        maximum = tl.full((ROWS, 1), float("-inf"), tl.float32)
        total = tl.zeros((ROWS, 1), tl.float32)
        for start in range(0, n_cols, BLOCK):
            scores = load_scores(
                x_rows, mask_rows, diagonal, tl.cast(start, tl.int64), in_rows, n_cols,
                stride_x, stride_mask, scale, CAUSAL, BLOCK,
            )  # fmt: skip
            raised = tl.maximum(maximum, tl.max(scores, axis=1, keep_dims=True))
            total *= exp_below(maximum, raised)
            total += tl.sum(exp_below(scores, raised), axis=1, keep_dims=True)
            maximum = raised
        inverse = inverse_or_one(total)
        # Go back from the end: the chunks read last are the likeliest to be in the cache still.
        for back in range(0, n_cols, BLOCK):
            first = (n_cols - 1) // BLOCK * BLOCK - back
            scores = load_scores(
                x_rows, mask_rows, diagonal, first, in_rows, n_cols, stride_x, stride_mask, scale,
                CAUSAL, BLOCK,
            )  # fmt: skip
            out_ptrs, inside = chunk_of(out_rows, stride_out, first, in_rows, n_cols, BLOCK)
            tl.store(out_ptrs, exp_below(scores, maximum) * inverse, mask=inside)


def strided_arguments(
    x: Tensor, mask: Tensor | None, dim: int, scale: float, causal: bool, out: Tensor
) -> tuple[tuple[Any, ...], int]:
    """The kernel's arguments up to CAUSAL, and a number of elements that divides each row's start."""
    n_cols = x.shape[dim]
    # A broadcast mask is a view with a stride of 0. The causal rule has strides too: i - j grows
    # by 1 along the last dimension but one, and falls by 1 along the last.
    mask_strides = (0,) * x.ndim if mask is None else mask.expand(x.shape).stride()
    diagonal = (0,) * (x.ndim - 2) + (1, -1) if causal else (0,) * x.ndim
    row_dims = merge_row_dims(x.shape, dim, x.stride(), mask_strides, out.stride(), diagonal)
    steps = (x.stride(dim), mask_strides[dim], out.stride(dim))
    causal_step = diagonal[dim] if causal else None
    args = (x, mask, out, x.numel() // n_cols, n_cols, *steps, float(scale), *row_dims, causal_step)
    # Triton notices multiples of 16 by itself, but not that rows of 1000 start on 16 bytes too.
    return args, math.gcd(8, n_cols, *row_dims[1], *row_dims[2], *row_dims[3])


def launch_any_dim_softmax(
    x: Tensor, mask: Tensor | None, dim: int, scale: float, causal: bool, out: Tensor
) -> None:
    """`dim` counts from 0, and `out` is contiguous."""
    n_cols = x.shape[dim]
    args, multiple = strided_arguments(x, mask, dim, scale, causal, out)
    block = reduction_block(n_cols, strided=out.stride(dim) > 1)
    softmax_kernel[(cdiv(x.numel() // n_cols, block.rows),)](
        *args, ROWS=block.rows, BLOCK=block.cols, WHOLE_ROW=n_cols <= block.cols,
        MULTIPLE=multiple, num_warps=block.warps,
    )  # fmt: skip
