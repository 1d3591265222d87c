"""out[n] = sum of x[:, n]. The gradient of anything that was broadcast is such a sum."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .shapes import cdiv


@triton.jit(do_not_specialize=["n_rows"])
def column_sum_kernel(
    x_ptr, out_ptr, n_rows, n_cols, stride_m, stride_n, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    """x is (n_rows, n_cols), and out has a row for each program along grid axis 1.

    A program sums BLOCK columns over every num_programs(1)-th block of ROWS rows.
    """
    cols = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :]
    part = tl.program_id(1).to(tl.int64)
    total = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in range(part * ROWS, n_rows, tl.num_programs(1) * ROWS):
        rows = start + tl.arange(0, ROWS).to(tl.int64)[:, None]
        mask = (rows < n_rows) & (cols < n_cols)
        x = tl.load(x_ptr + rows * stride_m + cols * stride_n, mask=mask, other=0.0)
        total += x.to(tl.float32)
    out_ptrs = out_ptr + part * n_cols + cols
    tl.store(out_ptrs, tl.sum(total, axis=0, keep_dims=True), mask=cols < n_cols)


def column_sum(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Tall matrices take two launches. Atomics would do it in one, but in no fixed order."""
    n_rows, n_cols = x.shape
    rows, block = (128, 32) if n_rows > 32 else (8, 512)
    parts = 1
    if n_rows > 1024:  # about 1024 programs, each with 1024 rows or more
        parts = min(cdiv(n_rows, 1024), cdiv(1024 * block, max(n_cols, 1)))
    out = x.new_empty((parts, n_cols), dtype=dtype if parts == 1 else torch.float32)
    if n_cols > 0:
        grid = (cdiv(n_cols, block), parts)
        column_sum_kernel[grid](x, out, n_rows, n_cols, *x.stride(), ROWS=rows, BLOCK=block)
    return out[0] if parts == 1 else column_sum(out, dtype)
