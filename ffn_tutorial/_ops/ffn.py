"""`ffn`, with its gradient."""

import math
from typing import Any

import torch
from torch import Tensor

from .._quantized import QuantizedWeight
from ..kernels.common.activations import Activation
from ..kernels.ffn import check_ffn, run_ffn
from ..kernels.ffn.backward import ffn_backward, ffn_keeping_products
from ..kernels.ffn.portable import Weights
from .activation_keys import activation_for, activation_key
from .autocast import autocast_dtype, cast
from .custom_op import first_order, like_first, like_weight, where_needed
from .quantized import quantized_ffn
from .routes import define_op, needs_gradient


def ffn(
    x: Tensor,
    w_norm: Tensor,
    w_gate: Tensor | QuantizedWeight,
    w_up: Tensor | QuantizedWeight,
    w_down: Tensor | QuantizedWeight,
    eps: float = 1e-6,
    activation: Activation = "silu",
) -> Tensor:
    """x + (activation(h @ w_gate) * (h @ w_up)) @ w_down, where h = rmsnorm(x, w_norm, eps).

    w_gate and w_up are (H, I) and w_down is (I, H): pass `linear.weight.T`, which copies nothing.
    """
    if dtype := autocast_dtype(x):  # the products follow autocast; the residual keeps its precision
        x = x if x.dtype == dtype else cast(x, torch.float32)
        w_norm = cast(w_norm, x.dtype)
        w_gate, w_up, w_down = cast(w_gate, dtype), cast(w_up, dtype), cast(w_down, dtype)
    if QuantizedWeight in (type(w_gate), type(w_up), type(w_down)):
        return quantized_ffn(x, w_norm, (w_gate, w_up, w_down), eps, activation, dtype)
    w = Weights(w_norm, w_gate, w_up, w_down)  # type: ignore[arg-type]
    check_ffn(x, w, eps, autocast=dtype is not None)
    return ffn_op(x, *w, eps, activation_key(activation), needs_gradient(x, *w))[0]


def ffn_outputs(x: Tensor, *args: Any) -> Any:
    """The output and, with `keep`, the two products that spare the backward pass redoing them."""
    *weights, eps, key, keep = args
    if keep:
        return ffn_keeping_products(x, Weights(*weights), eps, activation_for(key))
    return run_ffn(x, Weights(*weights), eps, activation_for(key)), None, None


def fake_ffn(x: Tensor, w_norm: Tensor, w_gate: Tensor, *args: Any) -> Any:
    *_, keep = args
    shape = (math.prod(x.shape[:-1]), w_gate.shape[1])
    products = where_needed([keep, keep], w_gate.new_empty(shape), w_gate.new_empty(shape))
    return like_first(x), *products


def ffn_input_gradients(dy: Tensor, x: Tensor, *args: Any) -> Any:
    *weights, gate, up, eps, key, needs, in_place = args
    w, activation = Weights(*weights), activation_for(key)
    if gate is None:
        _, gate, up = ffn_keeping_products(x, w, eps, activation)
    return ffn_backward(dy, x, w, (gate, up), eps, activation, needs, in_place)


def fake_ffn_backward(dy: Tensor, x: Tensor, w_norm: Tensor, *args: Any) -> Any:
    w_gate, w_up, w_down, *_, needs, _in_place = args
    matrices = like_weight(w_gate), like_weight(w_up), like_weight(w_down)
    return where_needed(needs, like_first(x), like_first(w_norm), *matrices)


def save_ffn(ctx: Any, inputs: Any, output: Any) -> None:
    *tensors, ctx.eps, ctx.key, ctx.has_products = inputs
    _, gate, up = output
    ctx.save_for_backward(*tensors, gate, up)
    ctx.mark_non_differentiable(gate, up)
    ctx.set_materialize_grads(False)  # or each product would get a gradient of zeros


@first_order
def ffn_gradients(ctx: Any, dy: Tensor) -> Any:
    *tensors, gate, up = ctx.saved_tensors
    products = (gate, up) if ctx.has_products else (None, None)
    in_place = hasattr(ctx, "owns_outputs") and not torch.compiler.is_compiling()
    if in_place:  # this pass writes over them, so one more, with retain_graph=True, redoes them
        ctx.has_products = False
    needs = list(ctx.needs_input_grad[:5])
    return ffn_backward_op(dy, *tensors, *products, ctx.eps, ctx.key, needs, in_place)


ffn_op = define_op(
    "ffn(Tensor x, Tensor w_norm, Tensor w_gate, Tensor w_up, Tensor w_down, float eps,"
    " str activation, bool keep) -> (Tensor, Tensor, Tensor)",
    ffn_outputs,
    fake_ffn,
    lambda x, *args: check_ffn(x, Weights(*args[:4]), args[4], autocast=True),
    save_ffn,
    ffn_gradients,
)
ffn_backward_op = define_op(
    "_ffn_backward(Tensor dy, Tensor x, Tensor w_norm, Tensor w_gate, Tensor w_up, Tensor w_down,"
    " Tensor? gate, Tensor? up, float eps, str activation, bool[] needs, bool in_place)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    ffn_input_gradients,
    fake_ffn_backward,
)
