"""out = softmax(input * scale + mask) along dim; a row with nothing kept gives zeros"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common.blocks import reduction_block
from ..common.checks import FLOAT_DTYPES, check_input, check_like, check_number, in_memory
from ..common.device import describe_gpu
from ..common.shapes import cdiv
from .broadcast import merge_row_dims, row_offset
from .few_rows import launch_few_rows, suits_few_rows
from .scores import chunk_of, exp_below, load_scores


@triton.jit(do_not_specialize=["n_rows"])
def softmax_kernel(
    x_ptr, mask_ptr, out_ptr, n_rows, n_cols, stride_x, stride_mask, stride_out, scale,
    sizes, x_strides, mask_strides, out_strides, diagonal_strides,
    CAUSAL: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, WHOLE_ROW: tl.constexpr,
    MULTIPLE: tl.constexpr = 1,
):  # fmt: skip
    n_cols = n_cols // MULTIPLE * MULTIPLE  # no change, but the compiler can now widen loads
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
        tl.store(out_ptrs, weights * (1 / tl.where(total == 0, 1.0, total)), mask=inside)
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
        inverse = 1 / tl.where(total == 0, 1.0, total)
        # Go back from the end: the chunks read last are the likeliest to be in the cache still.
        for back in range(0, n_cols, BLOCK):
            first = (n_cols - 1) // BLOCK * BLOCK - back
            scores = load_scores(
                x_rows, mask_rows, diagonal, first, in_rows, n_cols, stride_x, stride_mask, scale,
                CAUSAL, BLOCK,
            )  # fmt: skip
            out_ptrs, inside = chunk_of(out_rows, stride_out, first, in_rows, n_cols, BLOCK)
            tl.store(out_ptrs, exp_below(scores, maximum) * inverse, mask=inside)


def launch_softmax(
    x: Tensor, mask: Tensor | None, dim: int, scale: float, causal: bool, out: Tensor
) -> None:
    """`dim` counts from 0, and `out` is contiguous."""
    n_cols = x.shape[dim]
    n_rows = x.numel() // n_cols
    # A broadcast mask is a view with a stride of 0. The causal rule has strides too: i - j grows
    # by 1 along the last dimension but one, and falls by 1 along the last.
    mask_strides = (0,) * x.ndim if mask is None else mask.expand(x.shape).stride()
    diagonal = (0,) * (x.ndim - 2) + (1, -1) if causal else (0,) * x.ndim
    row_dims = merge_row_dims(x.shape, dim, x.stride(), mask_strides, out.stride(), diagonal)
    steps = (x.stride(dim), mask_strides[dim], out.stride(dim))
    causal_step = diagonal[dim] if causal else None
    args = (x, mask, out, n_rows, n_cols, *steps, float(scale), *row_dims, causal_step)
    gpu = describe_gpu(x.device)
    if suits_few_rows(gpu, n_rows, n_cols):
        return launch_few_rows(x, n_rows, n_cols, args)
    block = reduction_block(gpu, n_cols, strided=out.stride(dim) > 1)
    # Triton notices multiples of 16 by itself, but not that rows of 1000 start on 16 bytes too.
    multiple = math.gcd(8, n_cols, *row_dims[1], *row_dims[2], *row_dims[3])
    softmax_kernel[(cdiv(n_rows, block.rows),)](
        *args, ROWS=block.rows, BLOCK=block.cols, WHOLE_ROW=n_cols <= block.cols,
        MULTIPLE=multiple, num_warps=block.warps,
    )  # fmt: skip


def check_softmax(input: Tensor, mask: Tensor | None, dim: int, scale: float, causal: bool) -> None:
    if not isinstance(causal, bool):
        raise TypeError(f"causal must be True or False, got {type(causal).__name__}")
    check_input("input", input, min_dims=2 if causal else 0)
    check_number("scale", scale)
    if isinstance(dim, bool) or not isinstance(dim, int):
        raise TypeError(f"dim must be an int, got {type(dim).__name__}")
    ndim = max(input.ndim, 1)
    if not -ndim <= dim < ndim:
        raise ValueError(f"dim must be between {-ndim} and {ndim - 1}, got {dim}")
    if mask is not None:
        check_like("mask", mask, input, None, (torch.bool, *FLOAT_DTYPES))
        pairs = zip(reversed(mask.shape), reversed(input.shape), strict=False)
        if mask.ndim > input.ndim or any(got != 1 and got != want for got, want in pairs):
            raise ValueError(
                f"mask must broadcast to input's shape {tuple(input.shape)}, "
                f"got {tuple(mask.shape)}"
            )


def softmax(
    input: Tensor,
    mask: Tensor | None = None,
    dim: int = -1,
    *,
    scale: float = 1.0,
    causal: bool = False,
) -> Tensor:
    """softmax(input * scale + mask). In a bool mask True means keep; `causal` keeps j <= i."""
    check_softmax(input, mask, dim, scale, causal)
    input, mask = in_memory(input, mask)
    out = input.new_empty(input.shape)
    if out.numel() > 0:
        x, result = (input, out) if input.ndim > 0 else (input[None], out[None])
        with torch.cuda.device_of(x):
            launch_softmax(x, mask, dim % x.ndim, scale, causal, result)
    return out
