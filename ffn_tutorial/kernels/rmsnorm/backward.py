"""With r = 1 / sqrt(mean(x²) + eps) and g = dy * weight:

dx = r * (g - x * r² * mean(g * x));  dweight = the sum over rows of dy * x * r
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common.column_sum import column_sum
from ..common.device import describe_gpu
from ..common.shapes import as_rows, cdiv, next_power_of_2


@triton.jit
def rmsnorm_sums_kernel(x_ptr, w_ptr, dy_ptr, sums_ptr, n_cols, BLOCK: tl.constexpr):
    """For rows too wide for registers: a program leaves one row's sum(x²) and sum(g * x) in sums."""
    row = tl.program_id(0).to(tl.int64)
    squares = tl.zeros((BLOCK,), tl.float32)
    products = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, tl.cast(n_cols, tl.int64), BLOCK):
        cols = start + tl.arange(0, BLOCK).to(tl.int64)
        x = tl.load(x_ptr + row * n_cols + cols, mask=cols < n_cols, other=0.0).to(tl.float32)
        dy = tl.load(dy_ptr + row * n_cols + cols, mask=cols < n_cols, other=0.0).to(tl.float32)
        w = tl.load(w_ptr + cols, mask=cols < n_cols, other=0.0).to(tl.float32)
        squares += x * x
        products += dy * w * x
    tl.store(sums_ptr + 2 * row, tl.sum(squares))
    tl.store(sums_ptr + 2 * row + 1, tl.sum(products))


@triton.jit(do_not_specialize=["n_rows"])
def rmsnorm_backward_kernel(
    x_ptr, w_ptr, dy_ptr, sums_ptr, skip_ptr, dx_ptr, dw_ptr, n_rows, n_cols, eps,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, STAGES: tl.constexpr = 1,
):  # fmt: skip
    """x, dy, skip and dx are (n_rows, n_cols). dw has a row for each program along grid axis 1.

    A program takes many rows and keeps its own partial sum of dweight, so no two write one place.
    """
    cols = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :]
    part = tl.program_id(1).to(tl.int64)
    w = tl.load(w_ptr + cols, mask=cols < n_cols, other=0.0).to(tl.float32)
    dw = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in tl.range(part * ROWS, n_rows, tl.num_programs(1) * ROWS, num_stages=STAGES):
        rows = start + tl.arange(0, ROWS).to(tl.int64)[:, None]
        offs = rows * n_cols + cols
        mask = (rows < n_rows) & (cols < n_cols)
        x = tl.load(x_ptr + offs, mask=mask, other=0.0).to(tl.float32)
        dy = tl.load(dy_ptr + offs, mask=mask, other=0.0).to(tl.float32)
        if sums_ptr is None:  # the whole row is here: redoing r is cheaper than having saved it
            squares = tl.sum(x * x, axis=1, keep_dims=True)
            products = tl.sum(dy * w * x, axis=1, keep_dims=True)
        else:  # the row is wider than a block, so an earlier launch has summed it
            squares = tl.load(sums_ptr + 2 * rows, mask=rows < n_rows, other=0.0)
            products = tl.load(sums_ptr + 2 * rows + 1, mask=rows < n_rows, other=0.0)
        r = tl.rsqrt(squares / n_cols + tl.cast(eps, tl.float32))
        r = tl.where(rows < n_rows, r, 0.0)  # rows past the end must add nothing to dw
        dx = r * (dy * w - x * (r * r * products / n_cols))
        if skip_ptr is not None:  # the gradient that came round by a residual connection
            dx += tl.load(skip_ptr + offs, mask=mask).to(tl.float32)
        tl.store(dx_ptr + offs, dx, mask=mask)
        dw += dy * x * r
    tl.store(dw_ptr + part * n_cols + cols, tl.sum(dw, axis=0, keep_dims=True), mask=cols < n_cols)


def rmsnorm_backward(
    dy: Tensor, x: Tensor, weight: Tensor, eps: float, skip: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The gradients of x and of weight. `skip` is added to the first."""
    dx = x.new_empty(x.shape)
    if x.numel() == 0:
        return dx, weight.new_zeros(weight.shape)
    n_rows, n_cols = as_rows(dx).shape
    inputs = (x.contiguous(), weight.contiguous(), dy.contiguous())
    gpu = describe_gpu(x.device)
    cols = min(next_power_of_2(n_cols), 8192)
    rows = max(4096 // cols, 1)
    warps = max(cols // 512, 8)
    parts = min(cdiv(n_rows, rows), gpu.sms * (16 // warps))  # 16 warps on each SM
    # Where shared memory has room, the next two steps' loads are under way during this one.
    has_room = gpu.arch >= 80 and rows * cols * x.element_size() <= 8192
    dw_parts = x.new_empty((parts, n_cols), dtype=torch.float32)
    with torch.cuda.device_of(x):
        sums = None
        if n_cols > cols:
            sums = dw_parts.new_empty((n_rows, 2))
            rmsnorm_sums_kernel[(n_rows,)](*inputs, sums, n_cols, BLOCK=cols, num_warps=8)
        rmsnorm_backward_kernel[(cdiv(n_cols, cols), parts)](
            *inputs, sums, None if skip is None else skip.contiguous(), dx, dw_parts,
            n_rows, n_cols, float(eps), ROWS=rows, BLOCK=cols,
            STAGES=3 if has_room else 1, num_warps=warps,
        )  # fmt: skip
        return dx, column_sum(dw_parts, weight.dtype)
