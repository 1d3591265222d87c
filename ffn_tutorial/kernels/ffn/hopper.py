"""The block on sm_90: three launches, which overlap through PDL where that saves time."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.device import Gpu, describe_gpu, has_pdl
from ..common.shapes import as_rows, cdiv
from ..matmul.hopper import can_persist, launch_hopper_matmul
from ..matmul.portable import launch_portable_matmul
from ..matmul.swapped import COUNTS, launch_swapped_matmul, new_workspace
from ..rmsnorm.portable import launch_portable_rmsnorm, rmsnorm_block, rmsnorm_kernel
from ..tuning.cost_model import best_plan
from ..tuning.launch_cache import relaunch, replay
from ..tuning.plans import Product
from ..tuning.tma import MOST_INDEX, can_describe
from .hopper_gated import gated_product, launch_hopper_gated, share_a_descriptor
from .portable import Kept, Weights, new_intermediates


@triton.jit(do_not_specialize=["n_rows"])
def hopper_norm_kernel(
    x_ptr, w_ptr, out_ptr, workspace_ptr, n_rows, eps,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """`rmsnorm_kernel` on a contiguous (n_rows, WIDTH) x. It also zeroes split-K's counts."""
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
    if workspace_ptr is not None:  # doing this here saves the down product a launch
        tl.store(workspace_ptr + tl.arange(0, COUNTS), 0.0, mask=tl.program_id(0) == 0)
    rmsnorm_kernel(
        x_ptr, w_ptr, out_ptr, n_rows, WIDTH, WIDTH, 1, 1, eps, ROWS, BLOCK, WIDTH <= BLOCK
    )


def as_matrix(x: Tensor) -> Tensor:
    """A contiguous tensor's rows. Even if there is only one, its stride is then the width."""
    return x.view(-1).view(-1, x.shape[-1])


def suits_hopper_steps(x: Tensor, w: Weights, *rest: Any) -> bool:
    width, inner = w.gate.shape
    if describe_gpu(x.device).arch != 90 or w.gate.element_size() != 2:
        return False
    is_aligned = width % 8 == 0 and inner % 8 == 0
    return is_aligned and 0 < x.numel() < MOST_INDEX * width and share_a_descriptor(w.gate, w.up)


def launch_hopper_steps(
    x: Tensor, w: Weights, eps: float, activation: Any, out: Tensor, keep: Kept
) -> None:
    x, out = as_rows(x), as_matrix(out)
    h, hidden = new_intermediates(w, out)
    launch_portable_rmsnorm(x, w.norm, eps, h)
    gpu = describe_gpu(x.device)
    plan = best_plan(gpu, gated_product(len(x), w.gate, activation, keep is not None))
    launch_hopper_gated(h, w.gate, w.up, activation, hidden, keep, plan)
    if can_describe(w.down) and can_persist(x, out):
        plan = best_plan(gpu, Product(len(x), x.shape[1], hidden.shape[1], ("persistent",)))
        launch_hopper_matmul(hidden, w.down, None, None, x, out, plan)
    else:
        launch_portable_matmul(hidden, w.down, None, None, x, out)


def suits_hopper_block(x: Tensor, w: Weights, *rest: Any) -> bool:
    if not suits_hopper_steps(x, w) or x.dtype != w.gate.dtype:
        return False
    are_aligned = x.data_ptr() % 16 == 0 and w.norm.data_ptr() % 16 == 0
    return are_aligned and x.is_contiguous() and w.norm.is_contiguous() and can_describe(w.down)


def down_product(M: int, width: int, inner: int, stride: int) -> Product:
    """Its parts, if it is split, are added up within its own launch."""
    ragged = (inner % 16 != 0, stride % 16 != 0)
    return Product(M, width, inner, ("persistent", "swapped"), "last", ragged)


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
    x, out = as_matrix(x), as_matrix(out)
    M, width = x.shape
    h = out  # it has been read by the time the output is written
    rows, cols, warps = rmsnorm_block(width)
    relaunch(
        hopper_norm_kernel, cdiv(M, rows), (x.device, x.dtype, width, workspace is None),
        x, w_norm, h, workspace, M, eps, width, rows, cols, has_pdl(gpu),
        num_warps=warps, launch_pdl=has_pdl(gpu),
    )  # fmt: skip
    keep = None if gate is None or up is None else (gate, up)
    plan = best_plan(gpu, gated_product(M, w_gate, activation, keep is not None))
    launch_hopper_gated(h, w_gate, w_up, activation, hidden, keep, plan)
    plan = best_plan(gpu, down_product(M, width, hidden.shape[1], max(w_down.stride())))
    if plan.family == "persistent":
        launch_hopper_matmul(hidden, w_down, None, None, x, out, plan)
    else:
        launch_swapped_matmul(hidden, w_down, None, None, x, out, plan, workspace)


def launch_hopper_block(
    x: Tensor, w: Weights, eps: float, activation: Any, out: Tensor, keep: Kept
) -> None:
    """The launches are recorded once for each variant, so all that changes them must be in it."""
    width, inner = w.gate.shape
    M = x.numel() // width
    device = x.device
    gpu = describe_gpu(device)
    down_strides = w.down.stride()
    parts = best_plan(gpu, down_product(M, width, inner, max(down_strides))).parts
    workspace = new_workspace(out, parts) if parts > 1 else None
    written = (x.new_empty((M, inner)), out, workspace, *(keep or (None, None)))
    layout = (w.gate.stride(), down_strides, w.up.data_ptr() - w.gate.data_ptr())
    replay(
        three_launches, (x, *w, *written), gpu, float(eps), activation,
        variant=(device, x.dtype, M, width, inner, layout, keep is None),
    )  # fmt: skip
