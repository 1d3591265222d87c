"""out = x / sqrt(mean(x², last dimension) + eps) * weight"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common.blocks import reduction_block
from ..common.checks import check_input, check_like, check_number, in_memory
from ..common.device import describe_gpu
from ..common.shapes import as_rows, cdiv


@triton.jit(do_not_specialize=["n_rows"])
def rmsnorm_kernel(
    x_ptr, w_ptr, out_ptr, n_rows, n_cols, stride_xm, stride_xn, stride_w, eps,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, WHOLE_ROW: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    cols = tl.arange(0, BLOCK).to(tl.int64)[None, :]
    x_rows = x_ptr + rows * stride_xm
    out_rows = out_ptr + rows * n_cols
    eps = tl.cast(eps, tl.float32)  # torch.compile would pass it as fp64

    if WHOLE_ROW:  # the row stays in registers, so it is read once
        mask = (rows < n_rows) & (cols < n_cols)
        # Square in fp32: 300² is already too large for fp16.
        x = tl.load(x_rows + cols * stride_xn, mask=mask, other=0.0).to(tl.float32)
        w = tl.load(w_ptr + cols * stride_w, mask=cols < n_cols).to(tl.float32)
        rstd = tl.rsqrt(tl.sum(x * x, axis=1, keep_dims=True) / n_cols + eps)
        tl.store(out_rows + cols, x * rstd * w, mask=mask)
    else:  # one pass to sum the squares, and one to scale
        squares = tl.zeros((ROWS, BLOCK), tl.float32)
        for start in range(0, tl.cast(n_cols, tl.int64), BLOCK):
            offs = start + cols
            mask = (rows < n_rows) & (offs < n_cols)
            x = tl.load(x_rows + offs * stride_xn, mask=mask, other=0.0).to(tl.float32)
            squares += x * x
        rstd = tl.rsqrt(tl.sum(squares, axis=1, keep_dims=True) / n_cols + eps)
        for start in range(0, tl.cast(n_cols, tl.int64), BLOCK):
            offs = start + cols
            mask = (rows < n_rows) & (offs < n_cols)
            x = tl.load(x_rows + offs * stride_xn, mask=mask).to(tl.float32)
            w = tl.load(w_ptr + offs * stride_w, mask=offs < n_cols).to(tl.float32)
            tl.store(out_rows + offs, x * rstd * w, mask=mask)


def launch_rmsnorm(x: Tensor, weight: Tensor, eps: float, out: Tensor) -> Tensor:
    """Normalise the rows of the matrix `x` into the contiguous `out`."""
    n_rows, n_cols = x.shape
    if n_rows > 0 and n_cols > 0:
        block = reduction_block(describe_gpu(x.device), n_cols)
        rmsnorm_kernel[(cdiv(n_rows, block.rows),)](
            x, weight, out, n_rows, n_cols, *x.stride(), weight.stride(0), float(eps),
            ROWS=block.rows, BLOCK=block.cols, WHOLE_ROW=n_cols <= block.cols,
            num_warps=block.warps,
        )  # fmt: skip
    return out


def check_rmsnorm(x: Tensor, weight: Tensor, eps: float) -> None:
    check_input("x", x, min_dims=1)
    check_like("weight", weight, x, x.shape[-1:])
    check_number("eps", eps)


def rmsnorm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    """torch.nn.functional.rms_norm over the last dimension."""
    check_rmsnorm(x, weight, eps)
    x, weight = in_memory(x, weight)
    with torch.cuda.device_of(x):
        return launch_rmsnorm(as_rows(x), weight, eps, x.new_empty(x.shape))
