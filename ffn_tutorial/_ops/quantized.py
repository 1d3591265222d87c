"""`matmul` and `ffn` with a quantised weight. They are for inference, and refuse a gradient."""

from typing import Any

import torch
from torch import Tensor

from .._quantized import QuantizedWeight, as_packed
from ..kernels.common.activations import Activation
from ..kernels.common.checks import FLOAT_DTYPES, check_input, check_like
from ..kernels.ffn import check_ffn
from ..kernels.ffn.portable import Weights
from ..kernels.matmul import check_matmul
from ..kernels.quantized import run_packed_ffn, run_packed_matmul
from ..kernels.quantized.unpacking import Packed
from .activation_keys import activation_for, activation_key
from .custom_op import like_first
from .routes import define_op


def of_its_shape(name: str, w: Any, x: Tensor, dtype: torch.dtype) -> Any:
    """For the ordinary checks. A quantised weight serves activations of any dtype."""
    if not isinstance(w, QuantizedWeight):
        return w
    check_like(name, w.scales, x, None, *FLOAT_DTYPES)
    return x.new_empty((), dtype=dtype).expand(w.shape)


def quantized_matmul(
    a: Tensor, b: QuantizedWeight, bias: Tensor | None, activation: Activation,
    residual: Tensor | None, autocast: bool,
) -> Tensor:  # fmt: skip
    check_input("a", a, min_dims=1)
    check_matmul(a, of_its_shape("b", b, a, a.dtype), bias, residual, autocast)
    key = None if activation is None else activation_key(activation)
    return quantized_matmul_op(a, bias, residual, *as_packed(b), key)


def quantized_ffn(
    x: Tensor, w_norm: Tensor, matrices: tuple[Any, ...], eps: float, activation: Activation,
    dtype: torch.dtype | None,
) -> Tensor:  # fmt: skip
    """dtype: autocast's, if it is on."""
    check_input("x", x, min_dims=1)
    names, products = ("w_gate", "w_up", "w_down"), dtype or x.dtype
    shapes = [of_its_shape(name, m, x, products) for name, m in zip(names, matrices, strict=True)]
    check_ffn(x, Weights(w_norm, *shapes), eps, autocast=dtype is not None)
    fields = [field for matrix in matrices for field in as_packed(matrix)]
    return quantized_ffn_op(x, w_norm, *fields, eps, activation_key(activation), products)


def launch_quantized_matmul(a: Tensor, bias: Any, residual: Any, *rest: Any) -> Tensor:
    *fields, key = rest
    return run_packed_matmul(a, Packed(*fields), bias, activation_for(key), residual)


def fake_quantized_matmul(
    a: Tensor, bias: Any, residual: Any, values: Tensor, *rest: Any
) -> Tensor:
    return (a if residual is None else residual).new_empty((*a.shape[:-1], values.shape[0]))


def launch_quantized_ffn(x: Tensor, w_norm: Tensor, *rest: Any) -> Tensor:
    *fields, eps, key, dtype = rest
    gate, up, down = (Packed(*fields[first : first + 4]) for first in (0, 4, 8))
    return run_packed_ffn(x, w_norm, gate, up, down, eps, activation_for(key), dtype)


def refuse_a_gradient(ctx: Any, dy: Tensor) -> Any:
    raise NotImplementedError(
        "A product with a quantised weight is for inference, and has no gradient. To train through "
        "it, pass weight.dequantize()."
    )


def packed_fields(name: str) -> str:
    return f"Tensor {name}, Tensor? {name}_scales, Tensor? {name}_zeros, int {name}_group"


quantized_matmul_op = define_op(
    f"_quantized_matmul(Tensor a, Tensor? bias, Tensor? residual, {packed_fields('b')},"
    " str? activation) -> Tensor",
    launch_quantized_matmul,
    fake_quantized_matmul,
    gradients=refuse_a_gradient,
)
quantized_ffn_op = define_op(
    f"_quantized_ffn(Tensor x, Tensor w_norm, {', '.join(map(packed_fields, ('gate', 'up', 'down')))},"
    " float eps, str activation, ScalarType dtype) -> Tensor",
    launch_quantized_ffn,
    like_first,
    gradients=refuse_a_gradient,
)
