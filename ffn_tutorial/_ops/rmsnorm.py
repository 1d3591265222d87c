"""`rmsnorm`, with its gradient."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ..kernels.rmsnorm import check_rmsnorm, run_rmsnorm
from ..kernels.rmsnorm.backward import rmsnorm_backward
from .autocast import autocast_dtype, cast, dtype_chosen_by
from .custom_op import first_order, like_first
from .routes import define_op


def rmsnorm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    """x / sqrt(mean(x²) + eps) * weight over the last dimension, as F.rms_norm."""
    if autocast_dtype(x):
        dtype = dtype_chosen_by(lambda empty: F.rms_norm(empty, (1,)), x)
        x, weight = cast(x, dtype), cast(weight, dtype)
    check_rmsnorm(x, weight, eps)
    return rmsnorm_op(x, weight, eps)


def save_rmsnorm(ctx: Any, inputs: Any, output: Tensor) -> None:
    x, weight, ctx.eps = inputs
    ctx.save_for_backward(x, weight)


@first_order
def rmsnorm_gradients(ctx: Any, dy: Tensor) -> Any:
    return rmsnorm_backward_op(dy, *ctx.saved_tensors, ctx.eps)


rmsnorm_op = define_op(
    "rmsnorm(Tensor x, Tensor weight, float eps) -> Tensor",
    run_rmsnorm,
    like_first,
    check_rmsnorm,
    save_rmsnorm,
    rmsnorm_gradients,
)
rmsnorm_backward_op = define_op(
    "_rmsnorm_backward(Tensor dy, Tensor x, Tensor weight, float eps) -> (Tensor, Tensor)",
    rmsnorm_backward,
    lambda dy, x, weight, eps: (like_first(x), like_first(weight)),
)
