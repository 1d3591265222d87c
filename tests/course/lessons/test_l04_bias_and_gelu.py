"""Epilogues, right and wrong, and what the checker says of each."""

import functools

import pytest
import triton
import triton.language as tl

import ffn_tutorial as ft
from ffn_tutorial.kernels.common.activations import gelu, gelu_tanh, relu

check = functools.partial(ft.course.check, demonstration=True)


@triton.jit
def identity(x):
    return x


@triton.jit
def layer_kernel(
    a_ptr, b_ptr, bias_ptr, out_ptr, M, N, K, stride_bk, stride_bn,
    ACTIVATION: tl.constexpr, HOW: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    if HOW == "bias by row":
        bias = tl.load(bias_ptr + rows, mask=rows < M, other=0.0)
    elif HOW == "bias as a column":
        bias = tl.trans(tl.load(bias_ptr + cols, mask=cols < N, other=0.0))
    elif HOW == "bias without the tile's offset":
        bias = tl.load(bias_ptr + tl.arange(0, BLOCK)[None, :], mask=cols < N, other=0.0)
    elif HOW == "bias masked by M":
        bias = tl.load(bias_ptr + cols, mask=cols < M, other=0.0)
    elif HOW == "bias unmasked":
        bias = tl.load(bias_ptr + cols)
    else:
        bias = tl.load(bias_ptr + cols, mask=cols < N, other=0.0)

    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    if HOW == "start at the bias" or HOW == "activation in the loop":
        acc += bias
    for k in range(0, K, BLOCK):
        across, down = k + tl.arange(0, BLOCK)[None, :], k + tl.arange(0, BLOCK)[:, None]
        a = tl.load(a_ptr + rows * K + across, mask=(rows < M) & (across < K), other=0.0)
        b_ptrs = b_ptr + down * stride_bk + cols * stride_bn
        acc = tl.dot(a, tl.load(b_ptrs, mask=(down < K) & (cols < N), other=0.0), acc)
        if HOW == "bias in the loop":
            acc += bias
        if HOW == "activation in the loop":
            acc = ACTIVATION(acc)

    if HOW == "bias last":
        acc = ACTIVATION(acc) + bias
    elif HOW == "start at the bias" or (HOW == "bias in the loop" or HOW == "no bias"):
        acc = ACTIVATION(acc)
    elif HOW != "activation in the loop":
        acc = ACTIVATION(acc + bias)
    tl.store(out_ptr + rows * N + cols, acc, mask=(rows < M) & (cols < N))


ACTIVATIONS = {"matmul_bias": identity, "linear_gelu": gelu, "matmul_bias_relu": relu}


def check_layer(name, how="", block=32, activation=None):
    activation = activation or ACTIVATIONS[name]

    def launch(a, b, bias):
        b = b.T if name == "linear_gelu" else b
        (M, K), N = a.shape, b.shape[1]
        strides = (N, 1) if how == "strides of a (K, N) weight" else b.stride()
        out = a.new_empty((M, N))
        grid = (triton.cdiv(M, block), triton.cdiv(N, block))
        layer_kernel[grid](a, b, bias, out, M, N, K, *strides, activation, how, block)
        return out

    return check(name, launch)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(("how", "block"), [("", 16), ("start at the bias", 32)])
def test_a_right_layer_passes(name, how, block):
    report = check_layer(name, how, block)
    assert report.passed, str(report)


@pytest.mark.parametrize("block", [16, 128])
@pytest.mark.parametrize(
    ("name", "how", "cause"),
    [
        ("matmul_bias", "no bias", "bias-missing"),
        ("matmul_bias", "bias by row", "bias-wrong-axis"),
        ("matmul_bias", "bias masked by M", "bias-masked-by-rows"),
        ("matmul_bias", "bias unmasked", "load-out-of-bounds"),
        ("matmul_bias", "bias without the tile's offset", "bias-of-first-tile"),
        ("linear_gelu", "bias as a column", "bias-wrong-axis"),
        ("linear_gelu", "bias last", "bias-after-activation"),
        ("linear_gelu", "bias in the loop", "bias-inside-k-loop"),
        ("linear_gelu", "activation in the loop", "activation-inside-k-loop"),
        ("linear_gelu", "strides of a (K, N) weight", "weight-not-transposed"),
        ("matmul_bias_relu", "bias in the loop", "bias-inside-k-loop"),
        ("matmul_bias_relu", "bias last", "bias-after-activation"),
    ],
)
def test_a_wrong_layer_is_named(name, how, cause, block):
    assert check_layer(name, how, block).cause == cause


@pytest.mark.parametrize(
    ("activation", "cause"), [(gelu_tanh, "wrong-gelu"), (identity, "activation-missing")]
)
def test_a_layer_with_the_wrong_activation_is_named(activation, cause):
    assert check_layer("linear_gelu", activation=activation).cause == cause


@triton.jit
def inner(x):
    return 0.7978845608 * (x + 0.044715 * x * x * x)


@triton.jit
def tanh_from_one_exp(x):
    return 0.5 * x * (2 - 2 / (tl.exp(2 * inner(x)) + 1))


@triton.jit
def tanh_as_a_ratio(x):
    e = tl.exp(2 * inner(x))
    return 0.5 * x * (1 + (e - 1) / (e + 1))


@triton.jit
def sigmoid_without_the_two(x):
    return x * tl.sigmoid(inner(x))


@triton.jit
def sigmoid_as_tanh(x):
    return 0.5 * x * (1 + tl.sigmoid(inner(x)))


@triton.jit
def short_constants(x):
    return x * tl.sigmoid(2 * 0.798 * (x + 0.0447 * x * x * x))


@pytest.mark.parametrize(
    ("helper", "cause"),
    [
        (gelu_tanh, None),
        (tanh_from_one_exp, None),
        (gelu, "wrong-gelu"),
        (tanh_as_a_ratio, "exp-overflow"),
        (sigmoid_without_the_two, "sigmoid-for-tanh"),
        (sigmoid_as_tanh, "sigmoid-for-tanh"),
        (short_constants, "constant-rounded"),
        (relu, "wrong-values"),
    ],
)
def test_the_tanh_form(helper, cause):
    assert check("tanh_gelu", helper).cause == cause
