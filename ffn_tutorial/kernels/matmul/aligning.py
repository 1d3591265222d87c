"""Copying a matrix so that TMA can read it at full speed."""

import triton
import triton.language as tl
from torch import Tensor

from ..common.shapes import cdiv

PITCH = 32  # elements: every row of the copy starts on a multiple of this


@triton.jit(do_not_specialize=["n_rows"])
def aligning_kernel(
    x_ptr, out_ptr, n_rows, n_cols, stride_m, stride_n, pitch,
    ROWS: tl.constexpr, COLS: tl.constexpr,
):  # fmt: skip
    """x is (n_rows, n_cols), and out is (n_rows, pitch). A program copies one tile."""
    across = tl.cdiv(pitch, COLS)
    rows = (tl.program_id(0) // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    cols = (tl.program_id(0) % across).to(tl.int64) * COLS + tl.arange(0, COLS)[None, :]
    mask = (rows < n_rows) & (cols < n_cols)
    x = tl.load(x_ptr + rows * stride_m + cols * stride_n, mask=mask, other=0.0)
    tl.store(out_ptr + rows * pitch + cols, x, mask=(rows < n_rows) & (cols < pitch))


def with_aligned_rows(x: Tensor) -> Tensor:
    """An equal matrix whose rows are contiguous."""
    (n_rows, n_cols), pitch = x.shape, cdiv(x.shape[1], PITCH) * PITCH
    out = x.new_empty((n_rows, pitch))
    rows, cols = (8, 256) if x.stride(1) == 1 else (64, 64)
    aligning_kernel[(cdiv(n_rows, rows) * cdiv(pitch, cols),)](
        x, out, n_rows, n_cols, *x.stride(), pitch, rows, cols, num_warps=4 if rows == 8 else 8
    )
    return out[:, :n_cols]


def as_aligned_vectors(x: Tensor | None) -> Tensor | None:
    """A bias or a residual, contiguous and starting on 16 bytes. It nearly always is already."""
    if x is None or (x.is_contiguous() and x.data_ptr() % 16 == 0):
        return x
    return x.new_empty(x.shape).copy_(x)
