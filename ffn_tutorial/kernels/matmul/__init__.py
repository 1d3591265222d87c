"""out = activation(a @ b + bias) + residual"""

import torch
from torch import Tensor

from ..common.activations import Activation, activation_function
from ..common.checks import check_input, check_like, check_weight
from ..common.paths import Path, fastest_of
from ..common.shapes import as_rows
from .planned import launch_planned_matmul, suits_planned_matmul
from .portable import launch_portable_matmul
from .portable import matmul_kernel as matmul_kernel  # learners' notebooks look for it here

launch_matmul = fastest_of(
    Path(suits_planned_matmul, launch_planned_matmul),  # sm_90: TMA, persistent or split-K
    otherwise=launch_portable_matmul,
)


def check_matmul(
    a: Tensor, b: Tensor, bias: Tensor | None, residual: Tensor | None, autocast: bool = False
) -> None:
    check_input("a", a, min_dims=1)
    check_weight("b", b, a)
    if bias is not None:
        check_like("bias", bias, a, b.shape[1:])
    if residual is not None:
        dtypes = (a.dtype, torch.float32) if autocast else ()
        check_like("residual", residual, a, (*a.shape[:-1], b.shape[1]), *dtypes)


def run_matmul(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    activation: Activation = None,
    residual: Tensor | None = None,
) -> Tensor:
    function = None if activation is None else activation_function(activation)
    out = (a if residual is None else residual).new_empty((*a.shape[:-1], b.shape[1]))
    residual = None if residual is None else as_rows(residual)
    with torch.cuda.device_of(a):
        launch_matmul(as_rows(a), b, bias, function, residual, as_rows(out))
    return out
