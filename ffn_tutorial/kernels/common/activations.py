"""Activations and their derivatives. Each takes and returns a block of fp32 values."""

import math
import typing
from typing import Any

import triton
import triton.language as tl

from .checks import INTERPRETED

LOG2_E = tl.constexpr(math.log2(math.e))  # exp(x) is exp2(x * LOG2_E)
SQRT_HALF = tl.constexpr(math.sqrt(0.5))
NORMAL_PEAK = tl.constexpr(1 / math.sqrt(2 * math.pi))
# GELU's tanh form is x * (1 + tanh(u)) / 2, which is x * sigmoid(2u), with 2u = LINEAR x + CUBIC x³.
LINEAR = tl.constexpr(2 * math.sqrt(2 / math.pi))
CUBIC = tl.constexpr(0.044715 * LINEAR.value)


@triton.jit
def inverse_of_one_plus_exp2(x):
    """exp2 and NVIDIA's rcp are one instruction each, where exp and / are several."""
    total = 1 + tl.exp2(x)
    if not INTERPRETED and tl.target_info.is_cuda():
        rcp: tl.constexpr = "rcp.approx.ftz.f32 $0, $1;"
        return tl.inline_asm_elementwise(rcp, "=f,f", [total], tl.float32, is_pure=True, pack=1)
    else:
        return 1 / total


@triton.jit
def sigmoid(x):
    return inverse_of_one_plus_exp2(x * -LOG2_E)


@triton.jit
def relu(x):
    return tl.where(x < 0, 0.0, x)  # unlike tl.maximum, this keeps a NaN


@triton.jit
def silu(x):
    return x * sigmoid(x)


@triton.jit
def gelu(x):
    return 0.5 * x * (1 + tl.erf(x * SQRT_HALF))


@triton.jit
def gelu_tanh(x):
    # Folding sigmoid's factor into the constants saves a multiplication.
    slope = x * (-LOG2_E * CUBIC) * x + (-LOG2_E * LINEAR)
    return x * inverse_of_one_plus_exp2(x * slope)


@triton.jit
def relu_derivative(x):
    return tl.where(x > 0, 1.0, 0.0)


@triton.jit
def silu_derivative(x):
    s = sigmoid(x)
    return s * (1 + x * (1 - s))


@triton.jit
def gelu_derivative(x):
    density = tl.exp(-0.5 * x * x) * NORMAL_PEAK
    return 0.5 * (1 + tl.erf(x * SQRT_HALF)) + x * density


@triton.jit
def gelu_tanh_derivative(x):
    s = sigmoid(x * (x * CUBIC * x + LINEAR))
    return s + x * s * (1 - s) * (x * (CUBIC * 3) * x + LINEAR)


# A name, a @triton.jit function, or a pair of them: the function and its derivative.
Activation: typing.TypeAlias = Any

ACTIVATIONS = {"gelu": gelu, "gelu_tanh": gelu_tanh, "silu": silu, "relu": relu}
DERIVATIVES = {
    "gelu": gelu_derivative,
    "gelu_tanh": gelu_tanh_derivative,
    "silu": silu_derivative,
    "relu": relu_derivative,
}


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
    return functions[0]


def activation_derivative(activation: Activation) -> Any:
    if isinstance(activation, str):
        return DERIVATIVES[activation]
    if isinstance(activation, tuple):
        return activation[1]
    raise NotImplementedError(
        f"activation {activation.__name__!r} came with no derivative, so it has no gradient. "
        "Write the derivative as a second @triton.jit function and pass "
        "activation=(function, derivative), or make_act_and_mul(function, derivative)."
    )
