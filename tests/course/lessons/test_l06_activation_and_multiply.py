"""Gated activations as learners write them, and what the checker says about each."""

import functools

import pytest
import torch
import triton
import triton.language as tl

from ffn_tutorial.course import check


@triton.jit
def swish(x):
    return x / (1 + tl.exp(-x))


@triton.jit
def swish_by_ratio(x):
    return x * tl.exp(x) / (1 + tl.exp(x))


@triton.jit
def sigmoid_alone(x):
    return tl.sigmoid(x)


@triton.jit
def exact_gelu(x):
    return x * (1 + tl.erf(x / 1.4142135623730951)) / 2


@triton.jit
def gelu_without_the_root(x):
    return x * (1 + tl.erf(x)) / 2


@triton.jit
def quick_gelu(x):
    return x * tl.sigmoid(1.702 * x)


@triton.jit
def gelu_by_tanh(x):
    return x * tl.sigmoid(2 * 0.7978845608 * (x + 0.044715 * x * x * x))


@triton.jit
def mish_by_decay(x):
    decay = tl.exp(-2 * tl.log(1 + tl.exp(x)))
    return x * (1 - decay) / (1 + decay)


@triton.jit
def mish_by_growth(x):
    growth = tl.exp(2 * tl.log(1 + tl.exp(x)))
    return x * (growth - 1) / (growth + 1)


@triton.jit
def mish_without_tanh(x):
    return x * tl.sigmoid(tl.log(1 + tl.exp(x)))


@triton.jit
def combine(gate, up, ACT: tl.constexpr, BUG: tl.constexpr):
    if BUG != "stays in half":
        gate, up = gate.to(tl.float32), up.to(tl.float32)
    if BUG == "swapped":
        out = ACT(up) * gate
    elif BUG == "outside":
        out = ACT(gate * up)
    elif BUG == "gate again":
        out = gate * ACT(gate) * up
    elif BUG == "no up":
        out = ACT(gate)
    else:
        out = ACT(gate) * up
    return out


@triton.jit
def tiled_kernel(
    x_ptr, out_ptr, d, stride, ACT: tl.constexpr, BUG: tl.constexpr, BLOCK: tl.constexpr
):
    row, cols = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    x_row = x_ptr + row * (d if BUG == "x is like out" else 2 * d if BUG == "dense" else stride)
    if BUG == "interleaved":
        gate = tl.load(x_row + 2 * cols, mask=cols < d)
        up = tl.load(x_row + 2 * cols + 1, mask=cols < d)
    else:
        gate = tl.load(x_row + cols, mask=cols < d)
        up = tl.load(x_row + cols + (0 if BUG == "no offset" else d), mask=cols < d)
    out_row = out_ptr + row * (stride if BUG == "out is like x" else d)
    tl.store(out_row + cols, combine(gate, up, ACT, BUG), mask=cols < d)


def tiled(x, act=swish, bug=""):
    m, d = len(x), x.shape[1] // 2
    out = x.new_empty((m, d))
    grid = (m, 1 if bug == "one block" else triton.cdiv(d, 512))
    tiled_kernel[grid](x, out, d, x.stride(0), ACT=act, BUG=bug, BLOCK=512)
    return out


def one_block_a_row(x):
    m, d = len(x), x.shape[1] // 2
    out, block = x.new_empty((m, d)), triton.next_power_of_2(d)
    tiled_kernel[(m,)](x, out, d, x.stride(0), ACT=swish, BUG="", BLOCK=block, num_warps=16)
    return out


@triton.jit
def looping_kernel(gate_ptr, up_ptr, out_ptr, d, stride):
    row = tl.program_id(0)
    for start in range(0, d, 128):
        cols = start + tl.arange(0, 128)
        gate = tl.load(gate_ptr + row * stride + cols, mask=cols < d).to(tl.float32)
        up = tl.load(up_ptr + row * stride + cols, mask=cols < d)
        tl.store(out_ptr + row * d + cols, swish(gate).to(up.dtype) * up, mask=cols < d)


def looping_over_two_views(x):
    gate, up = x.chunk(2, dim=1)
    out = torch.empty(gate.shape, dtype=x.dtype, device=x.device)
    looping_kernel[(len(x),)](gate, up, out, gate.shape[1], x.stride(0))
    return out


def packs_them_first(gate, up, **options):
    rows = [x.view(-1, x.shape[-1]) for x in (gate, up)]
    return tiled(torch.cat(rows, dim=1), **options).view(gate.shape)


def ignores_its_activation(x, activation):
    return tiled(x)


def written(launcher=tiled, **options):
    return functools.partial(launcher, **options)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("silu_times_up", packs_them_first),
        ("silu_and_mul", tiled),
        ("silu_and_mul", one_block_a_row),
        ("silu_and_mul", looping_over_two_views),
        ("geglu_repaired", written(act=exact_gelu)),
        ("any_act_and_mul", tiled),
        ("mish", mish_by_decay),
    ],
)
def test_a_right_kernel_passes(name, function):
    report = check(name, function, demonstration=True)
    assert report.passed, str(report)


@pytest.mark.parametrize(
    ("name", "function", "cause"),
    [
        ("silu_times_up", written(packs_them_first, bug="swapped"), "gate-up-swapped"),
        ("silu_times_up", written(packs_them_first, act=sigmoid_alone), "wrong-activation"),
        ("silu_times_up", written(packs_them_first, act=swish_by_ratio), "exp-overflow"),
        ("silu_and_mul", written(bug="swapped"), "gate-up-swapped"),
        ("silu_and_mul", written(bug="outside"), "activation-after-multiply"),
        ("silu_and_mul", written(bug="no offset"), "gate-used-twice"),
        ("silu_and_mul", written(bug="no up"), "up-forgotten"),
        ("silu_and_mul", written(bug="interleaved"), "halves-interleaved"),
        ("silu_and_mul", written(bug="out is like x"), "output-stride-from-input"),
        ("silu_and_mul", written(bug="x is like out"), "input-stride-from-output"),
        ("silu_and_mul", written(bug="dense"), "stride-ignored"),
        ("silu_and_mul", written(bug="one block"), "only-first-block"),
        ("silu_and_mul", written(bug="stays in half"), "needs-fp32"),
        ("silu_and_mul", written(act=sigmoid_alone), "wrong-activation"),
        ("silu_and_mul", written(act=exact_gelu), "wrong-activation"),
        ("silu_and_mul", written(act=swish_by_ratio), "exp-overflow"),
        ("geglu_repaired", written(act=quick_gelu, bug="swapped"), "gate-up-swapped"),
        ("geglu_repaired", written(act=quick_gelu), "wrong-gelu"),
        ("geglu_repaired", written(act=gelu_by_tanh), "wrong-gelu"),
        ("geglu_repaired", written(act=gelu_without_the_root), "wrong-activation"),
        ("geglu_repaired", tiled, "wrong-activation"),
        ("any_act_and_mul", ignores_its_activation, "activation-ignored"),
        ("any_act_and_mul", written(bug="swapped"), "gate-up-swapped"),
        ("any_act_and_mul", written(bug="gate again"), "extra-gate-factor"),
        ("mish", mish_by_growth, "exp-overflow"),
        ("mish", mish_without_tanh, "wrong-activation"),
    ],
)
def test_a_wrong_kernel_is_told_why(name, function, cause):
    report = check(name, function, demonstration=True)
    assert report.cause == cause, str(report)
