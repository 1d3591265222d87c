"""The public ops. Each checks its inputs and takes the lightest route that is right:

the launcher alone for inference, an autograd.Function for training, a custom op when being traced.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._hooks.dispatch import in_forward_mode, needs_dispatcher
from .._hooks.interpreter import repair
from ..kernels import act_and_mul as act_kernels
from ..kernels import rmsnorm as rmsnorm_kernels
from ..kernels import softmax as softmax_kernels
from ..kernels import vector_add as add_kernels
from ..kernels.common.activations import Activation
from ..kernels.common.checks import INTERPRETED
from ..kernels.ffn import check_ffn, run_ffn
from ..kernels.matmul import check_matmul, run_matmul
from . import autograd, library
from .activation_keys import activation_for, activation_key
from .activation_source import function_from_source
from .autocast import autocast_dtype, cast, dtype_chosen_by

if INTERPRETED.value:
    repair()


def _needs_gradient(*tensors: Any) -> bool:
    # In forward mode, an autograd.Function refuses a tangent, where a launcher would drop it.
    if in_forward_mode():
        return True
    return torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in tensors)


def vector_add(x: Tensor, y: Tensor) -> Tensor:
    """x + y, for tensors of one shape."""
    if needs_dispatcher(x, y):
        add_kernels.check_vector_add(x, y)
        return library.vector_add(x, y)
    if _needs_gradient(x, y):
        return autograd.VectorAddFunction.apply(x, y)
    return add_kernels.vector_add(x, y)


def matmul(
    a: Tensor,
    b: Tensor,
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
    check_matmul(a, b, bias, residual, autocast=dtype is not None)
    if needs_dispatcher(a, b, bias, residual):
        key = None if activation is None else activation_key(activation)
        return library.matmul(a, b, bias, key, residual)
    if _needs_gradient(a, b, bias, residual):
        return autograd.MatmulFunction.apply(a, b, bias, activation, residual)
    return run_matmul(a, b, bias, activation, residual)


def rmsnorm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    """x / sqrt(mean(x²) + eps) * weight over the last dimension, as F.rms_norm."""
    if autocast_dtype(x):
        dtype = dtype_chosen_by(lambda empty: F.rms_norm(empty, (1,)), x)
        x, weight = cast(x, dtype), cast(weight, dtype)
    if needs_dispatcher(x, weight):
        rmsnorm_kernels.check_rmsnorm(x, weight, eps)
        return library.rmsnorm(x, weight, eps)
    if _needs_gradient(x, weight):
        return autograd.RMSNormFunction.apply(x, weight, eps)
    return rmsnorm_kernels.rmsnorm(x, weight, eps)


def _act_and_mul(
    input: Tensor, activation: Activation, out: Tensor | None, enable_pdl: bool | None
) -> Tensor:
    needs_gradient = _needs_gradient(input, out)
    if out is not None and needs_gradient:
        raise ValueError("out must be None when a gradient is needed, as with PyTorch's own ops")
    if needs_dispatcher(input, out):
        act_kernels.check_act_and_mul(input, out)
        result = library.act_and_mul(input, activation_key(activation), enable_pdl)
        return result if out is None else out.copy_(result)
    if needs_gradient:
        return autograd.ActAndMulFunction.apply(input, activation, enable_pdl)
    result = act_kernels.act_and_mul(input, activation, out, enable_pdl)
    if out is not None:  # so that autograd notices, if it had saved the old values
        torch.autograd.graph.increment_version(out)
    return result


def silu_and_mul(
    input: Tensor, out: Tensor | None = None, enable_pdl: bool | None = None
) -> Tensor:
    """silu(input[..., :d]) * input[..., d:], where d is half of the last dimension.

    enable_pdl: whether to use programmatic dependent launch where the GPU has it. None means yes.
    """
    return _act_and_mul(input, "silu", out, enable_pdl)


def gelu_and_mul(
    input: Tensor, out: Tensor | None = None, enable_pdl: bool | None = None
) -> Tensor:
    """As `silu_and_mul`, with the exact (erf) GELU."""
    return _act_and_mul(input, "gelu", out, enable_pdl)


def gelu_tanh_and_mul(
    input: Tensor, out: Tensor | None = None, enable_pdl: bool | None = None
) -> Tensor:
    """As `silu_and_mul`, with GELU's tanh approximation."""
    return _act_and_mul(input, "gelu_tanh", out, enable_pdl)


def make_act_and_mul(fn: Any, derivative: Any = None) -> Callable[..., Tensor]:
    """A function like `silu_and_mul` for your own activation, compiled once and cached.

    fn, derivative: each a @triton.jit function of one fp32 block, or source text whose last
        function is one. Without a derivative, asking for the gradient raises an error.
    """
    given = [fn] if derivative is None else [fn, derivative]
    functions = [function_from_source(f) if isinstance(f, str) else f for f in given]
    activation = functions[0] if derivative is None else tuple(functions)
    return _specialised(activation_key(activation))


@functools.cache
def _specialised(key: str) -> Callable[..., Tensor]:
    activation = activation_for(key)

    def act_and_mul(
        input: Tensor, out: Tensor | None = None, enable_pdl: bool | None = None
    ) -> Tensor:
        """As `silu_and_mul`, with your own activation."""
        return _act_and_mul(input, activation, out, enable_pdl)

    return act_and_mul


def ffn(
    x: Tensor,
    w_norm: Tensor,
    w_gate: Tensor,
    w_up: Tensor,
    w_down: Tensor,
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
    tensors = (x, w_norm, w_gate, w_up, w_down)
    check_ffn(*tensors, eps, autocast=dtype is not None)
    if needs_dispatcher(*tensors):
        return library.ffn(*tensors, eps, activation_key(activation), _needs_gradient(*tensors))[0]
    if _needs_gradient(*tensors):
        return autograd.FFNFunction.apply(*tensors, eps, activation)
    return run_ffn(*tensors, eps, activation)


def softmax(
    input: Tensor,
    mask: Tensor | None = None,
    dim: int = -1,
    *,
    scale: float = 1.0,
    causal: bool = False,
) -> Tensor:
    """softmax(input * scale + mask) along `dim`. A row with nothing kept gives zeros.

    mask: floats to add, or bools where True means keep. It broadcasts to input's shape.
    causal: keep only j <= i in the last two dimensions, as PyTorch's `is_causal`.
    """
    if autocast_dtype(input):
        input = cast(input, dtype_chosen_by(lambda empty: empty.softmax(-1), input))
    if needs_dispatcher(input, mask):
        softmax_kernels.check_softmax(input, mask, dim, scale, causal)
        return library.softmax(input, mask, dim, scale, causal)
    if _needs_gradient(input, mask):
        return autograd.SoftmaxFunction.apply(input, mask, dim, scale, causal)
    return softmax_kernels.softmax(input, mask, dim, scale=scale, causal=causal)
