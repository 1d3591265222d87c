"""An activation times its other half, on any GPU."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.blocks import elementwise_block
from ..common.shapes import cdiv


@triton.jit(do_not_specialize=["n_rows"])
def act_and_mul_kernel(
    x_ptr, out_ptr, n_rows, d, stride_xm, stride_xn,
    ACTIVATION: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """x is (n_rows, 2d), gate then up, and out is (n_rows, d). A program makes ROWS × BLOCK of out."""
    # One grid axis for both directions: the other axes stop at 65,535 programs.
    pid = tl.program_id(0)
    blocks_per_row = tl.cdiv(d, BLOCK)
    rows = (pid // blocks_per_row).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    cols = (pid % blocks_per_row).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :]
    mask = (rows < n_rows) & (cols < d)
    x_rows = x_ptr + rows * stride_xm

    if PDL:  # programmatic dependent launch: wait for the kernel before, and let the next one start
        gdc_wait()
        gdc_launch_dependents()
    gate = tl.load(x_rows + cols * stride_xn, mask=mask, other=0.0).to(tl.float32)
    up = tl.load(x_rows + (d + cols) * stride_xn, mask=mask, other=0.0).to(tl.float32)
    tl.store(out_ptr + rows * d + cols, ACTIVATION(gate) * up, mask=mask)


def launch_portable_act_and_mul(x: Tensor, activation: Any, pdl: bool, out: Tensor) -> None:
    """`x` is a matrix, and `out` is contiguous."""
    n_rows, d = x.shape[0], out.shape[-1]
    block = elementwise_block(d)
    pdl_option = {"launch_pdl": True} if pdl else {}  # AMD's compiler does not know it
    if out.numel() > 0:
        act_and_mul_kernel[(cdiv(n_rows, block.rows) * cdiv(d, block.cols),)](
            x, out, n_rows, d, *x.stride(),
            ACTIVATION=activation, ROWS=block.rows, BLOCK=block.cols, PDL=pdl,
            num_warps=block.warps, **pdl_option,
        )  # fmt: skip
