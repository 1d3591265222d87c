"""RMSNorm on any GPU."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common.shapes import as_rows, cdiv, next_power_of_2


@triton.jit(do_not_specialize=["n_rows"])
def rmsnorm_kernel(
    x_ptr, w_ptr, out_ptr, n_rows, n_cols, stride_xm, stride_xn, stride_w, eps,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, WHOLE_ROW: tl.constexpr,
):  # fmt: skip
    """x and out are (n_rows, n_cols), and w is (n_cols,). A program normalises ROWS rows."""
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


def rmsnorm_block(n_cols: int) -> tuple[int, int, int]:
    """Rows, columns and warps: whole rows if they fit in registers, otherwise a chunk of one."""
    cols = next_power_of_2(n_cols)
    if cols > 32768:  # an odd width is loaded an element at a time, which takes more registers
        return (1, 8192, 8) if n_cols % 16 == 0 else (1, 2048, 4)
    return max(1024 // cols, 1), cols, min(max(cols // 1024, 2), 16 if torch.version.hip else 32)


def launch_portable_rmsnorm(x: Tensor, weight: Tensor, eps: float, out: Tensor) -> None:
    """Normalise the rows of `x` into the contiguous `out`."""
    x = as_rows(x)
    n_rows, n_cols = x.shape
    if out.numel() > 0:
        rows, cols, warps = rmsnorm_block(n_cols)
        rmsnorm_kernel[(cdiv(n_rows, rows),)](
            x, weight, out, n_rows, n_cols, *x.stride(), weight.stride(0), float(eps),
            ROWS=rows, BLOCK=cols, WHOLE_ROW=n_cols <= cols, num_warps=warps,
        )  # fmt: skip
