"""`matmul`, with its gradient."""

from typing import Any

import torch
from torch import Tensor

from .._quantized import QuantizedWeight
from ..kernels.common.activations import Activation
from ..kernels.matmul import check_matmul, run_matmul
from ..kernels.matmul.backward import matmul_backward
from .activation_keys import activation_for, activation_key
from .autocast import autocast_dtype, cast
from .custom_op import first_order, like_first, like_weight, where_needed
from .quantized import quantized_matmul
from .routes import define_op


def matmul(
    a: Tensor,
    b: Tensor | QuantizedWeight,
    bias: Tensor | None = None,
    activation: Activation = None,
    residual: Tensor | None = None,
) -> Tensor:
    """activation(a @ b + bias) + residual in one kernel. `a` is (..., K) and `b` is (K, N).

    activation: "gelu", "gelu_tanh", "silu", "relu", a @triton.jit function, or a pair of such
        functions, the second being the derivative.
    """
    if dtype := autocast_dtype(a):
        a, b, bias = cast(a, dtype), cast(b, dtype), cast(bias, dtype)
        if isinstance(residual, Tensor) and residual.dtype != dtype:
            residual = cast(residual, torch.float32)  # as `linear(...) + residual` would promote
    if isinstance(b, QuantizedWeight):
        return quantized_matmul(a, b, bias, activation, residual, dtype is not None)
    check_matmul(a, b, bias, residual, autocast=dtype is not None)
    key = None if activation is None else activation_key(activation)
    return matmul_op(a, b, bias, key, residual)


def fake_matmul(a: Tensor, b: Tensor, bias: Any, key: Any, residual: Tensor | None) -> Tensor:
    return (a if residual is None else residual).new_empty((*a.shape[:-1], b.shape[1]))


def fake_matmul_backward(dy: Tensor, a: Tensor, b: Tensor, bias: Any, key: Any, needs: Any) -> Any:
    return where_needed(needs, like_first(a), like_weight(b), a.new_empty(b.shape[1]))


def save_matmul(ctx: Any, inputs: Any, output: Tensor) -> None:
    a, b, bias, ctx.key, _ = inputs
    ctx.save_for_backward(a, b, bias)


@first_order
def matmul_gradients(ctx: Any, dy: Tensor) -> Any:
    needs = list(ctx.needs_input_grad[:3])
    da, db, dbias = matmul_backward_op(dy, *ctx.saved_tensors, ctx.key, needs)
    return da, db, dbias, None, dy


matmul_op = define_op(
    "matmul(Tensor a, Tensor b, Tensor? bias, str? activation, Tensor? residual) -> Tensor",
    lambda a, b, bias, key, residual: run_matmul(a, b, bias, activation_for(key), residual),
    fake_matmul,
    lambda a, b, bias, key, residual: check_matmul(a, b, bias, residual, autocast=True),
    save_matmul,
    matmul_gradients,
)
matmul_backward_op = define_op(
    "_matmul_backward(Tensor dy, Tensor a, Tensor b, Tensor? bias, str? activation, bool[] needs)"
    " -> (Tensor, Tensor, Tensor)",
    lambda dy, a, b, bias, key, needs: matmul_backward(dy, a, b, bias, activation_for(key), needs),
    fake_matmul_backward,
)
