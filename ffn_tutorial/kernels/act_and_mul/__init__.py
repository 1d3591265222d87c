"""out = activation(input[..., :d]) * input[..., d:]"""

from typing import Any

import torch
from torch import Tensor

from ..common.aliasing import overlaps_itself, share_memory
from ..common.checks import check_input, check_like
from ..common.device import describe_gpu, has_pdl
from ..common.paths import fastest_of
from ..common.shapes import as_rows
from .portable import act_and_mul_kernel as act_and_mul_kernel  # learners' notebooks look here
from .portable import launch_portable_act_and_mul

# The portable kernel already runs at the speed of a copy.
launch_act_and_mul = fastest_of(otherwise=launch_portable_act_and_mul)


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


def can_write_directly(input: Tensor, out: Tensor) -> bool:
    is_view = out.untyped_storage().data_ptr() == input.untyped_storage().data_ptr()
    if is_view or out.is_neg() or not out.is_contiguous():
        return False
    if share_memory(out, input):
        raise ValueError("out shares memory with input, and is not a view of it")
    return True


def run_act_and_mul(
    input: Tensor, activation: Any, enable_pdl: bool | None, out: Tensor | None = None
) -> Tensor:
    if out is None:
        out = input.new_empty((*input.shape[:-1], input.shape[-1] // 2))
    elif can_write_directly(input, out):
        torch.autograd.graph.increment_version(out)  # autograd may have saved the old values
    else:
        return out.copy_(run_act_and_mul(input, activation, enable_pdl))
    wants_pdl = enable_pdl is None or bool(enable_pdl)
    pdl = wants_pdl and has_pdl(describe_gpu(input.device))
    with torch.cuda.device_of(input):
        launch_act_and_mul(as_rows(input), activation, pdl, out)
    return out
