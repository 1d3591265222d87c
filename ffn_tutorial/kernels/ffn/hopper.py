"""The whole block on sm_90: three launches, which overlap where that saves time."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.blocks import reduction_block
from ..common.device import Gpu
from ..common.shapes import as_rows, cdiv
from ..matmul.hopper import launch_hopper_matmul
from ..matmul.split_k import COUNTS, launch_split_matmul, new_workspace
from ..rmsnorm import rmsnorm_kernel
from ..tuning.cost_model import split_plan
from ..tuning.launch_cache import relaunch, replay
from ..tuning.tma import can_describe
from .hopper_gated import launch_hopper_gated, suits_hopper_gated


@triton.jit(do_not_specialize=["n_rows"])
def hopper_norm_kernel(
    x_ptr, w_ptr, out_ptr, workspace_ptr, n_rows, eps,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
    if workspace_ptr is not None:  # doing this here saves the down product a launch
        tl.store(workspace_ptr + tl.arange(0, COUNTS), 0.0, mask=tl.program_id(0) == 0)
    rmsnorm_kernel(
        x_ptr, w_ptr, out_ptr, n_rows, WIDTH, WIDTH, 1, 1, eps, ROWS, BLOCK, WIDTH <= BLOCK
    )


def suits_hopper_block(
    gpu: Gpu, x: Tensor, w_norm: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor
) -> bool:
    if gpu.arch != 90 or x.dtype != w_gate.dtype or x.shape[-1] % 8 != 0:
        return False
    if not (x.is_contiguous() and w_norm.is_contiguous() and w_norm.data_ptr() % 16 == 0):
        return False
    return suits_hopper_gated(gpu, as_rows(x), w_gate, w_up) and can_describe(w_down)


def three_launches(
    x: Tensor,
    w_norm: Tensor,
    w_gate: Tensor,
    w_up: Tensor,
    w_down: Tensor,
    hidden: Tensor,
    out: Tensor,
    workspace: Tensor | None,
    gate: Tensor | None,
    up: Tensor | None,
    gpu: Gpu,
    eps: float,
    activation: Any,
) -> None:
    (M, width), inner = x.shape, hidden.shape[1]
    h = out  # it has been read by the time the output is written
    block = reduction_block(gpu, width)
    relaunch(
        hopper_norm_kernel, cdiv(M, block.rows), (x.device, x.dtype, width, workspace is None),
        x, w_norm, h, workspace, M, eps, width, block.rows, block.cols, gpu.has_pdl,
        num_warps=block.warps, launch_pdl=gpu.has_pdl,
    )  # fmt: skip
    keep = None if gate is None or up is None else (gate, up)
    launch_hopper_gated(gpu, h, w_gate, w_up, activation, hidden, keep)
    if workspace is None:
        launch_hopper_matmul(gpu, hidden, w_down, None, None, x, out)
    else:
        launch_split_matmul(
            gpu, hidden, w_down, x, out, workspace, split_plan(gpu, M, width, inner)
        )


def launch_hopper_block(
    gpu: Gpu,
    x: Tensor,
    w_norm: Tensor,
    w_gate: Tensor,
    w_up: Tensor,
    w_down: Tensor,
    eps: float,
    activation: Any,
    keep: tuple[Tensor, Tensor] | None,
) -> Tensor:
    rows, out = as_rows(x), torch.empty_like(x)
    (M, width), inner = rows.shape, w_gate.shape[1]
    parts = split_plan(gpu, M, width, inner).parts
    workspace = new_workspace(out, parts) if parts > 1 else None
    written = (x.new_empty((M, inner)), as_rows(out), workspace, *(keep or (None, None)))
    layout = (rows.stride(), w_gate.stride(), w_down.stride(), w_up.data_ptr() - w_gate.data_ptr())
    replay(
        three_launches, (rows, w_norm, w_gate, w_up, w_down, *written), gpu, float(eps), activation,
        variant=(x.device, x.dtype, M, width, inner, layout, keep is None),
    )  # fmt: skip
    return out
