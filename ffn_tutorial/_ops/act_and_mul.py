"""`silu_and_mul` and its kin, with their gradient."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor

from .._hooks.dispatch import needs_dispatcher
from .._hooks.interpreter import as_on_a_gpu
from ..kernels.act_and_mul import check_act_and_mul, run_act_and_mul
from ..kernels.act_and_mul.backward import act_and_mul_backward
from ..kernels.common.activations import Activation, activation_function
from .activation_keys import activation_for, activation_key
from .activation_source import function_from_source
from .custom_op import first_order, like_first
from .routes import define_op, needs_gradient


def silu_and_mul(
    input: Tensor, out: Tensor | None = None, enable_pdl: bool | None = None
) -> Tensor:
    """silu(input[..., :d]) * input[..., d:], where d is half of the last dimension.

    enable_pdl: whether to use programmatic dependent launch where the GPU has it. None means yes.
    """
    return act_and_mul(input, "silu", out, enable_pdl)


def gelu_and_mul(
    input: Tensor, out: Tensor | None = None, enable_pdl: bool | None = None
) -> Tensor:
    """gelu(input[..., :d]) * input[..., d:], with the exact (erf) GELU.

    enable_pdl: whether to use programmatic dependent launch where the GPU has it. None means yes.
    """
    return act_and_mul(input, "gelu", out, enable_pdl)


def gelu_tanh_and_mul(
    input: Tensor, out: Tensor | None = None, enable_pdl: bool | None = None
) -> Tensor:
    """gelu(input[..., :d]) * input[..., d:], with GELU's tanh approximation.

    enable_pdl: whether to use programmatic dependent launch where the GPU has it. None means yes.
    """
    return act_and_mul(input, "gelu_tanh", out, enable_pdl)


def make_act_and_mul(fn: Any, derivative: Any = None) -> Callable[..., Tensor]:
    """A function like `silu_and_mul` for your own activation, compiled once and cached.

    fn, derivative: each a @triton.jit function of one fp32 block, or source text whose last
        function is one. Without a derivative, asking for the gradient raises an error.
    """
    given = [fn] if derivative is None else [fn, derivative]
    functions = [function_from_source(f) if isinstance(f, str) else f for f in given]
    activation = functions[0] if derivative is None else tuple(functions)
    return specialised(activation_key(activation))


@functools.cache
def specialised(key: str) -> Callable[..., Tensor]:
    activation = activation_for(key)

    def own_act_and_mul(
        input: Tensor, out: Tensor | None = None, enable_pdl: bool | None = None
    ) -> Tensor:
        """As `silu_and_mul`, with your own activation."""
        return act_and_mul(input, activation, out, enable_pdl)

    return own_act_and_mul


def act_and_mul(
    input: Tensor, activation: Activation, out: Tensor | None, enable_pdl: bool | None
) -> Tensor:
    check_act_and_mul(input, out)
    key = activation_key(activation)
    if out is None:
        return act_and_mul_op(input, key, enable_pdl)
    if needs_gradient(input, out):
        raise ValueError("out must be None when a gradient is needed, as with PyTorch's own ops")
    return act_and_mul_into(out, input, key, enable_pdl)


def act_and_mul_into(out: Tensor, input: Tensor, key: str, enable_pdl: bool | None) -> Tensor:
    if needs_dispatcher((input, out)):
        return out.copy_(act_and_mul_op(input, key, enable_pdl))
    return as_on_a_gpu(act_and_mul_output)(input, key, enable_pdl, out)


def act_and_mul_output(input: Tensor, key: str, *options: Any) -> Tensor:
    return run_act_and_mul(input, activation_function(activation_for(key)), *options)


def save_act_and_mul(ctx: Any, inputs: Any, output: Tensor) -> None:
    input, ctx.key, _ = inputs
    ctx.save_for_backward(input)


@first_order
def act_and_mul_gradients(ctx: Any, dy: Tensor) -> Any:
    return (act_and_mul_backward_op(dy, *ctx.saved_tensors, ctx.key),)


act_and_mul_op = define_op(
    "act_and_mul(Tensor input, str activation, bool? enable_pdl) -> Tensor",
    act_and_mul_output,
    lambda input, *rest: input.new_empty((*input.shape[:-1], input.shape[-1] // 2)),
    lambda input, *rest: check_act_and_mul(input),
    save_act_and_mul,
    act_and_mul_gradients,
)
act_and_mul_backward_op = define_op(
    "_act_and_mul_backward(Tensor dy, Tensor input, str activation) -> Tensor",
    lambda dy, input, key: act_and_mul_backward(dy, input, activation_for(key)),
    lambda dy, input, key: like_first(input),
)
