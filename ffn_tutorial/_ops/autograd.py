"""Gradients in eager PyTorch: what each op saves, and the kernels that its backward pass runs."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._hooks.dispatch import is_batched
from ..kernels.act_and_mul import act_and_mul
from ..kernels.act_and_mul.backward import act_and_mul_backward
from ..kernels.common.activations import Activation
from ..kernels.common.checks import in_memory
from ..kernels.ffn.backward import ffn_backward, ffn_keeping_products
from ..kernels.matmul import run_matmul
from ..kernels.matmul.backward import matmul_backward
from ..kernels.rmsnorm import rmsnorm
from ..kernels.rmsnorm.backward import rmsnorm_backward
from ..kernels.softmax import softmax
from ..kernels.softmax.backward import softmax_backward
from ..kernels.vector_add import vector_add


def first_order(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Refuse create_graph=True, which would otherwise drop the second derivative in silence."""

    @functools.wraps(backward)
    def checked(ctx: Any, *gradients: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "This Triton op has no second derivative, so its backward pass cannot run with "
                "create_graph=True. Use the plain PyTorch op there."
            )
        if is_batched(gradients[0]):
            raise NotImplementedError(
                "This Triton op's backward pass takes one gradient at a time, so it cannot run "
                "under vmap, is_grads_batched=True or vectorize=True. Loop over the batch."
            )
        return backward(ctx, *in_memory(*gradients))

    return checked


class VectorAddFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor) -> Tensor:
        return vector_add(x, y)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        return dy, dy


class MatmulFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        a: Tensor,
        b: Tensor,
        bias: Tensor | None,
        activation: Activation,
        residual: Tensor | None,
    ) -> Tensor:
        ctx.save_for_backward(a, b, bias)
        ctx.activation = activation
        return run_matmul(a, b, bias, activation, residual)

    @staticmethod
    @first_order
    def backward(ctx: Any, dy: Tensor) -> Any:
        (a, b, bias), needs = ctx.saved_tensors, ctx.needs_input_grad
        gradients = matmul_backward(dy, a, b, bias, ctx.activation, needs[:3])
        return *gradients, None, dy if needs[4] else None


class RMSNormFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.eps = eps
        return rmsnorm(x, weight, eps)

    @staticmethod
    @first_order
    def backward(ctx: Any, dy: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        return *rmsnorm_backward(dy, x, weight, ctx.eps), None


class ActAndMulFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, activation: Activation, enable_pdl: bool | None) -> Tensor:
        ctx.save_for_backward(input)
        ctx.activation = activation
        return act_and_mul(input, activation, None, enable_pdl)

    @staticmethod
    @first_order
    def backward(ctx: Any, dy: Tensor) -> Any:
        return act_and_mul_backward(dy, ctx.saved_tensors[0], ctx.activation), None, None


class SoftmaxFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, input: Tensor, mask: Tensor | None, dim: int, scale: float, causal: bool
    ) -> Tensor:
        out = softmax(input, mask, dim, scale=scale, causal=causal)
        ctx.save_for_backward(out, mask if ctx.needs_input_grad[1] else None)
        ctx.dim, ctx.scale = dim, scale
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, dy: Tensor) -> Any:
        out, mask = ctx.saved_tensors
        return *softmax_backward(dy, out, ctx.dim, ctx.scale, mask), None, None, None


class FFNFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        w_norm: Tensor,
        w_gate: Tensor,
        w_up: Tensor,
        w_down: Tensor,
        eps: float,
        activation: Activation,
    ) -> Tensor:
        weights = (w_norm, w_gate, w_up, w_down)
        out, gate, up = ffn_keeping_products(x, weights, eps, activation)
        ctx.save_for_backward(x, *weights, gate, up)
        ctx.eps, ctx.activation, ctx.spent = eps, activation, False
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, dy: Tensor) -> Any:
        x, *weights, gate, up = ctx.saved_tensors
        if ctx.spent:  # retain_graph=True: the last backward pass wrote over the products
            _, gate, up = ffn_keeping_products(x, weights, ctx.eps, ctx.activation)
        ctx.spent, needs = True, ctx.needs_input_grad
        gradients = ffn_backward(dy, x, weights, (gate, up), ctx.eps, ctx.activation, needs, True)
        return *gradients, None, None
