"""out = activation(input[..., :d]) * input[..., d:]"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.activations import Activation, activation_function
from ..common.aliasing import overlaps_itself, share_memory
from ..common.blocks import elementwise_block
from ..common.checks import check_input, check_like, in_memory
from ..common.device import describe_gpu
from ..common.shapes import as_rows, cdiv


@triton.jit(do_not_specialize=["n_rows"])
def act_and_mul_kernel(
    x_ptr, out_ptr, n_rows, d, stride_xm, stride_xn,
    ACTIVATION: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    # One grid axis for both directions: the other axes stop at 65,535 programs.
    pid, blocks_per_row = tl.program_id(0), tl.cdiv(d, BLOCK)
    rows = (pid // blocks_per_row).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    cols = (pid % blocks_per_row).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :]
    mask = (rows < n_rows) & (cols < d)
    x_rows = x_ptr + rows * stride_xm

    if PDL:  # launched early: wait for the kernel before, then let the next one launch early too
        gdc_wait()
        gdc_launch_dependents()
    gate = tl.load(x_rows + cols * stride_xn, mask=mask, other=0.0).to(tl.float32)
    up = tl.load(x_rows + (d + cols) * stride_xn, mask=mask, other=0.0).to(tl.float32)
    tl.store(out_ptr + rows * d + cols, ACTIVATION(gate) * up, mask=mask)


def check_act_and_mul(input: Tensor, out: Tensor | None = None) -> None:
    check_input("input", input, min_dims=1)
    if input.shape[-1] % 2 != 0:
        raise ValueError(
            f"input must have an even last dimension (gate, then up), got {tuple(input.shape)}"
        )
    if out is not None:
        check_like("out", out, input, (*input.shape[:-1], input.shape[-1] // 2))
        if overlaps_itself(out):
            raise ValueError(
                "out must not be an expanded tensor, or overlap itself in any other way, got shape "
                f"{tuple(out.shape)} with strides {out.stride()}"
            )


def act_and_mul(
    input: Tensor,
    activation: Activation,
    out: Tensor | None = None,
    enable_pdl: bool | None = None,
) -> Tensor:
    """activation(input[..., :d]) * input[..., d:], where d is half of the last dimension."""
    check_act_and_mul(input, out)
    function = activation_function(activation)
    (input,) = in_memory(input)
    if out is not None:
        is_view = out.untyped_storage().data_ptr() == input.untyped_storage().data_ptr()
        if is_view or out.is_neg() or not out.is_contiguous():
            return out.copy_(act_and_mul(input, activation, None, enable_pdl))
        if share_memory(out, input):
            raise ValueError("out shares memory with input, and is not a view of it")

    x, d = as_rows(input), input.shape[-1] // 2
    if out is None:
        out = input.new_empty((*input.shape[:-1], d))
    if out.numel() > 0:
        block = elementwise_block(d)
        grid = (cdiv(x.shape[0], block.rows) * cdiv(d, block.cols),)
        pdl = (enable_pdl is None or bool(enable_pdl)) and describe_gpu(x.device).has_pdl
        with torch.cuda.device_of(x):
            act_and_mul_kernel[grid](
                x, out, x.shape[0], d, *x.stride(),
                ACTIVATION=function, ROWS=block.rows, BLOCK=block.cols, PDL=pdl,
                num_warps=block.warps, **({"launch_pdl": True} if pdl else {}),
            )  # fmt: skip
    return out
