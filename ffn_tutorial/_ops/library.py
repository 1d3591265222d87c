"""The ops as `torch.ops.ffn_tutorial.*`, which is how torch.compile and torch.export see them.

A custom op returns tensors only, so a gradient that is not needed comes back as an empty one.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.library import custom_op

from ..kernels import act_and_mul as act_kernels
from ..kernels import rmsnorm as rmsnorm_kernels
from ..kernels import softmax as softmax_kernels
from ..kernels import vector_add as add_kernels
from ..kernels.act_and_mul.backward import act_and_mul_backward
from ..kernels.ffn import check_ffn, run_ffn
from ..kernels.ffn.backward import ffn_backward, ffn_keeping_products
from ..kernels.matmul import check_matmul, run_matmul
from ..kernels.matmul.backward import matmul_backward
from ..kernels.rmsnorm.backward import rmsnorm_backward
from ..kernels.softmax.backward import softmax_backward
from .activation_keys import activation_for
from .autograd import first_order


def _padded(gradients: Sequence[Tensor | None], like: Tensor) -> list[Tensor]:
    return [like.new_empty(0) if gradient is None else gradient for gradient in gradients]


def _unpadded(gradients: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor | None]:
    return [gradient if need else None for gradient, need in zip(gradients, needs, strict=True)]


def _like_weight(w: Tensor) -> Tensor:
    return w.new_empty(w.shape[::-1]).T if w.stride(0) == 1 else w.new_empty(w.shape)


def _like_first(x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(x.shape)


@custom_op("ffn_tutorial::vector_add", mutates_args=())
def vector_add(x: Tensor, y: Tensor) -> Tensor:
    return add_kernels.vector_add(x, y)


vector_add.register_fake(_like_first)
vector_add.register_autograd(lambda ctx, dy: (dy, dy))


@custom_op("ffn_tutorial::matmul", mutates_args=())
def matmul(
    a: Tensor, b: Tensor, bias: Tensor | None, activation: str | None, residual: Tensor | None
) -> Tensor:
    check_matmul(a, b, bias, residual, autocast=True)
    return run_matmul(a, b, bias, activation_for(activation), residual)


@matmul.register_fake
def _(a: Tensor, b: Tensor, bias: Any, activation: Any, residual: Tensor | None) -> Tensor:
    return (a if residual is None else residual).new_empty((*a.shape[:-1], b.shape[1]))


@custom_op("ffn_tutorial::_matmul_backward", mutates_args=())
def _matmul_backward(
    dy: Tensor, a: Tensor, b: Tensor, bias: Tensor | None, activation: str | None, needs: list[bool]
) -> list[Tensor]:
    return _padded(matmul_backward(dy, a, b, bias, activation_for(activation), needs), a)


@_matmul_backward.register_fake
def _(dy: Tensor, a: Tensor, b: Tensor, bias: Any, activation: Any, needs: Any) -> list[Tensor]:
    return _padded(_unpadded([_like_first(a), _like_weight(b), a.new_empty(b.shape[1])], needs), a)


def _save_matmul(ctx: Any, inputs: Any, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.activation = inputs[3]


@first_order
def _differentiate_matmul(ctx: Any, dy: Tensor) -> Any:
    needs = list(ctx.needs_input_grad)
    gradients = _matmul_backward(dy, *ctx.saved_tensors, ctx.activation, needs[:3])
    return *_unpadded(gradients, needs[:3]), None, dy if needs[4] else None


matmul.register_autograd(_differentiate_matmul, setup_context=_save_matmul)


@custom_op("ffn_tutorial::rmsnorm", mutates_args=())
def rmsnorm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return rmsnorm_kernels.rmsnorm(x, weight, eps)


@custom_op("ffn_tutorial::_rmsnorm_backward", mutates_args=())
def _rmsnorm_backward(dy: Tensor, x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    return rmsnorm_backward(dy, x, weight, eps)


def _save_rmsnorm(ctx: Any, inputs: Any, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.eps = inputs[2]


@first_order
def _differentiate_rmsnorm(ctx: Any, dy: Tensor) -> Any:
    return *_rmsnorm_backward(dy, *ctx.saved_tensors, ctx.eps), None


rmsnorm.register_fake(_like_first)
_rmsnorm_backward.register_fake(lambda dy, x, weight, eps: (_like_first(x), _like_first(weight)))
rmsnorm.register_autograd(_differentiate_rmsnorm, setup_context=_save_rmsnorm)


@custom_op("ffn_tutorial::act_and_mul", mutates_args=())
def act_and_mul(input: Tensor, activation: str, enable_pdl: bool | None) -> Tensor:
    return act_kernels.act_and_mul(input, activation_for(activation), None, enable_pdl)


@custom_op("ffn_tutorial::_act_and_mul_backward", mutates_args=())
def _act_and_mul_backward(input: Tensor, dy: Tensor, activation: str) -> Tensor:
    return act_and_mul_backward(dy, input, activation_for(activation))


def _save_act_and_mul(ctx: Any, inputs: Any, output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.activation = inputs[1]


@first_order
def _differentiate_act_and_mul(ctx: Any, dy: Tensor) -> Any:
    return _act_and_mul_backward(*ctx.saved_tensors, dy, ctx.activation), None, None


act_and_mul.register_fake(lambda x, *rest: x.new_empty((*x.shape[:-1], x.shape[-1] // 2)))
_act_and_mul_backward.register_fake(_like_first)
act_and_mul.register_autograd(_differentiate_act_and_mul, setup_context=_save_act_and_mul)


@custom_op("ffn_tutorial::softmax", mutates_args=())
def softmax(input: Tensor, mask: Tensor | None, dim: int, scale: float, causal: bool) -> Tensor:
    return softmax_kernels.softmax(input, mask, dim, scale=scale, causal=causal)


@custom_op("ffn_tutorial::_softmax_backward", mutates_args=())
def _softmax_backward(
    dy: Tensor, y: Tensor, mask: Tensor | None, dim: int, scale: float
) -> list[Tensor]:
    return _padded(softmax_backward(dy, y, dim, scale, mask), y)


@_softmax_backward.register_fake
def _(dy: Tensor, y: Tensor, mask: Tensor | None, dim: int, scale: float) -> list[Tensor]:
    return _padded([_like_first(y), None if mask is None else _like_first(mask)], y)


def _save_softmax(ctx: Any, inputs: Any, output: Tensor) -> None:
    _, mask, ctx.dim, ctx.scale, _ = inputs
    ctx.save_for_backward(output, mask if ctx.needs_input_grad[1] else None)


@first_order
def _differentiate_softmax(ctx: Any, dy: Tensor) -> Any:
    gradients = _softmax_backward(dy, *ctx.saved_tensors, ctx.dim, ctx.scale)
    return *_unpadded(gradients, ctx.needs_input_grad[:2]), None, None, None


softmax.register_fake(_like_first)
softmax.register_autograd(_differentiate_softmax, setup_context=_save_softmax)


@custom_op("ffn_tutorial::ffn", mutates_args=())
def ffn(
    x: Tensor,
    w_norm: Tensor,
    w_gate: Tensor,
    w_up: Tensor,
    w_down: Tensor,
    eps: float,
    activation: str,
    keep: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output and, with `keep`, the two products that spare the backward pass redoing them."""
    weights, function = (w_norm, w_gate, w_up, w_down), activation_for(activation)
    check_ffn(x, *weights, eps, autocast=True)
    if keep:
        return ffn_keeping_products(x, weights, eps, function)
    return run_ffn(x, *weights, eps, function), w_gate.new_empty(0), w_gate.new_empty(0)


@ffn.register_fake
def _(x: Tensor, w_norm: Tensor, w_gate: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    shape = (math.prod(x.shape[:-1]), w_gate.shape[1]) if rest[-1] else (0,)
    return _like_first(x), w_gate.new_empty(shape), w_gate.new_empty(shape)


@custom_op("ffn_tutorial::_ffn_backward", mutates_args=())
def _ffn_backward(
    dy: Tensor,
    x: Tensor,
    weights: list[Tensor],
    gate: Tensor,
    up: Tensor,
    eps: float,
    activation: str,
    needs: list[bool],
) -> list[Tensor]:
    function = activation_for(activation)
    if gate.ndim == 1:  # they were not kept
        _, gate, up = ffn_keeping_products(x, weights, eps, function)
    return _padded(ffn_backward(dy, x, weights, (gate, up), eps, function, needs, False), x)


@_ffn_backward.register_fake
def _(dy: Tensor, x: Tensor, weights: list[Tensor], *rest: Any) -> list[Tensor]:
    gradients = [_like_first(x), _like_first(weights[0]), *map(_like_weight, weights[1:])]
    return _padded(_unpadded(gradients, rest[-1]), x)


def _save_ffn(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs[:5], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.eps, ctx.activation = inputs[5:7]


@first_order
def _differentiate_ffn(ctx: Any, dy: Tensor, *unused: Tensor) -> Any:
    (x, *weights, gate, up), needs = ctx.saved_tensors, list(ctx.needs_input_grad[:5])
    gradients = _ffn_backward(dy, x, weights, gate, up, ctx.eps, ctx.activation, needs)
    return *_unpadded(gradients, needs), None, None, None


ffn.register_autograd(_differentiate_ffn, setup_context=_save_ffn)
