"""Activations and their derivatives. Each takes and returns a block of fp32 values."""

import functools
import inspect
import typing
from typing import Any

import triton
import triton.language as tl

from .checks import INTERPRETED


@triton.jit
def inverse_of_one_plus_exp2(x):
    total = 1 + tl.exp2(x)  # exp2 and NVIDIA's rcp are one instruction each; exp and / are several
    if not INTERPRETED and tl.target_info.is_cuda():
        rcp: tl.constexpr = "rcp.approx.ftz.f32 $0, $1;"
        return tl.inline_asm_elementwise(rcp, "=f,f", [total], tl.float32, is_pure=True, pack=1)
    else:
        return 1 / total


@triton.jit
def sigmoid(x):
    return inverse_of_one_plus_exp2(x * -1.4426950408889634)  # log2(e)


@triton.jit
def relu(x):
    return tl.where(x < 0, 0.0, x)  # unlike tl.maximum, this keeps a NaN


@triton.jit
def silu(x):
    return x * sigmoid(x)


@triton.jit
def gelu(x):
    return 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))  # 1 / sqrt(2)


@triton.jit
def gelu_tanh(x):
    # (1 + tanh(u)) / 2 is sigmoid(2u), and here u = sqrt(2 / pi) * (x + 0.044715 x^3).
    # The constants hold sigmoid's factor of -log2(e) too, which saves a multiplication.
    return x * inverse_of_one_plus_exp2(x * (-2.302208198144325 - 0.1029432395800235 * x * x))


@triton.jit
def relu_derivative(x):
    return tl.where(x > 0, 1.0, 0.0)


@triton.jit
def silu_derivative(x):
    s = sigmoid(x)
    return s * (1 + x * (1 - s))


@triton.jit
def gelu_derivative(x):
    density = 0.3989422804014327 * tl.exp(-0.5 * x * x)  # 1 / sqrt(2 pi)
    return 0.5 * (1 + tl.erf(x * 0.7071067811865476)) + x * density


@triton.jit
def gelu_tanh_derivative(x):
    s = sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * x * x))
    return s + x * s * (1 - s) * (1.5957691216057308 + 0.21406444881780073 * x * x)


# A name, a @triton.jit function, or a pair of them: the function and its derivative.
Activation: typing.TypeAlias = Any

ACTIVATIONS = {"gelu": gelu, "gelu_tanh": gelu_tanh, "silu": silu, "relu": relu}
DERIVATIVES = {
    "gelu": gelu_derivative,
    "gelu_tanh": gelu_tanh_derivative,
    "silu": silu_derivative,
    "relu": relu_derivative,
}


@functools.cache
def check_has_source(python_function: Any) -> None:
    try:
        inspect.getsource(python_function)
    except OSError:
        raise ValueError(
            f"Triton compiles from source text, and activation {python_function.__name__!r} has "
            "none: it was defined through exec() or at a plain prompt. Define it in a file or a "
            "notebook cell, or give its source text to make_act_and_mul."
        ) from None


def activation_function(activation: Activation) -> Any:
    """The @triton.jit function that `activation` stands for."""
    if isinstance(activation, str) and activation in ACTIVATIONS:
        return ACTIVATIONS[activation]
    is_pair = isinstance(activation, tuple) and len(activation) == 2
    functions = activation if is_pair else (activation,)
    for function in functions:
        if not isinstance(function, type(silu)):
            error = ValueError if isinstance(activation, str) else TypeError
            raise error(
                f"activation must be one of {', '.join(map(repr, ACTIVATIONS))}, a @triton.jit "
                f"function, or a (function, derivative) pair of them, got {activation!r}"
            )
        check_has_source(function.fn)
    return functions[0]


def activation_derivative(activation: Activation) -> Any:
    if isinstance(activation, str):
        return DERIVATIVES[activation]
    if isinstance(activation, tuple):
        return activation[1]
    raise NotImplementedError(
        f"activation {activation.fn.__name__!r} came with no derivative, so it has no gradient. "
        "Write the derivative as a second @triton.jit function and pass "
        "activation=(function, derivative), or make_act_and_mul(function, derivative)."
    )
