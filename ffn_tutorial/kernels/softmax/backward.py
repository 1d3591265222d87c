"""With y = softmax(scores):  dscores = y * (dy - sum(dy * y))

dinput is dscores * scale, and dmask is dscores summed over wherever the mask was broadcast.
"""

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common.blocks import reduction_block
from ..common.column_sum import column_sum
from ..common.shapes import cdiv


@triton.jit
def load_pair(y_ptr, dy_ptr, offs, mask):
    y = tl.load(y_ptr + offs, mask=mask, other=0.0).to(tl.float32)
    return y, tl.load(dy_ptr + offs, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def store_gradients(dx_ptr, dscores_ptr, offs, mask, dscores, scale):
    tl.store(dx_ptr + offs, dscores * tl.cast(scale, tl.float32), mask=mask)
    if dscores_ptr is not None:
        tl.store(dscores_ptr + offs, dscores, mask=mask)


@triton.jit(do_not_specialize=["n_rows"])
def softmax_backward_kernel(
    y_ptr, dy_ptr, dx_ptr, dscores_ptr, n_rows, n_cols, inner, scale,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, WHOLE_ROW: tl.constexpr,
):  # fmt: skip
    """Every tensor is contiguous, with shape (outer, n_cols, inner). A program takes ROWS rows."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    cols = tl.arange(0, BLOCK).to(tl.int64)[None, :]
    starts = rows // inner * n_cols * inner + rows % inner

    if WHOLE_ROW:  # the row stays in registers, so it is read once
        offs = starts + cols * inner
        mask = (rows < n_rows) & (cols < n_cols)
        y, dy = load_pair(y_ptr, dy_ptr, offs, mask)
        total = tl.sum(y * dy, axis=1, keep_dims=True)
        store_gradients(dx_ptr, dscores_ptr, offs, mask, y * (dy - total), scale)
    else:  # one pass for the total, and one for the gradients
        products = tl.zeros((ROWS, BLOCK), tl.float32)
        for start in range(0, tl.cast(n_cols, tl.int64), BLOCK):
            offs = starts + (start + cols) * inner
            mask = (rows < n_rows) & (start + cols < n_cols)
            y, dy = load_pair(y_ptr, dy_ptr, offs, mask)
            products += y * dy
        total = tl.sum(products, axis=1, keep_dims=True)
        for start in range(0, tl.cast(n_cols, tl.int64), BLOCK):
            offs = starts + (start + cols) * inner
            mask = (rows < n_rows) & (start + cols < n_cols)
            y, dy = load_pair(y_ptr, dy_ptr, offs, mask)
            store_gradients(dx_ptr, dscores_ptr, offs, mask, y * (dy - total), scale)


def sum_to_shape(x: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Undo a broadcast from `shape` to x's."""
    padded = (1,) * (x.ndim - len(shape)) + tuple(shape)
    summed = [d for d in range(x.ndim) if padded[d] != x.shape[d]]
    kept = [d for d in range(x.ndim) if d not in summed]
    size = (math.prod(x.shape[d] for d in summed), math.prod(shape))
    return column_sum(x.permute(summed + kept).reshape(size), dtype).view(shape)


def softmax_backward(
    dy: Tensor, y: Tensor, dim: int, scale: float, mask: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """The gradient of the input and, if it is given, of the float mask."""
    dx = y.new_empty(y.shape)
    dscores = None if mask is None else y.new_empty(y.shape, dtype=torch.float32)
    with torch.cuda.device_of(y):
        if y.numel() > 0:
            shape = y.shape or (1,)
            n_cols = shape[dim]
            inner = math.prod(shape[dim % len(shape) + 1 :])
            n_rows = y.numel() // n_cols
            block = reduction_block(n_cols, inner > 1, values=2)
            softmax_backward_kernel[(cdiv(n_rows, block.rows),)](
                y.contiguous(), dy.contiguous(), dx, dscores, n_rows, n_cols, inner, float(scale),
                ROWS=block.rows, BLOCK=block.cols, WHOLE_ROW=n_cols <= block.cols,
                num_warps=block.warps,
            )  # fmt: skip
        if mask is None or dscores is None:
            return dx, None
        return dx, sum_to_shape(dscores, mask.shape, mask.dtype)
