"""With z = a @ b + bias and dz = dy * activation'(z):

da = dz @ b.T;  db = a.T @ dz;  dbias = the sum of dz's rows
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..act_and_mul.backward import launch_act_backward
from ..common.activations import Activation
from ..common.column_sum import column_sum
from ..common.shapes import as_rows
from . import run_matmul


def weight_gradient(a: Tensor, dz: Tensor, weight: Tensor) -> Tensor:
    """a.T @ dz, laid out as `weight` is, so that autograd need not copy it."""
    return run_matmul(dz.T, a).T if weight.stride(0) == 1 else run_matmul(a.T, dz)


def matmul_backward(
    dy: Tensor,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    activation: Activation,
    needs: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The gradients of a, b and bias, each only if `needs` asks for it."""
    rows = as_rows(a)
    dz = as_rows(dy.to(a.dtype).contiguous())
    with torch.cuda.device_of(a):
        if activation is not None and any(needs):
            z = run_matmul(rows, b, bias)  # the forward pass never wrote it
            launch_act_backward(activation, dz, (z, None), (z, None))
            dz = z
        da = run_matmul(dz, b.T).view(a.shape) if needs[0] else None
        db = weight_gradient(rows, dz, b) if needs[1] else None
        dbias = column_sum(dz, a.dtype) if needs[2] else None
    return da, db, dbias
