"""Fake implementations, custom ops and layer swaps, and what the checker says of each."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

import ffn_tutorial as ft


def halved(x):
    return (*x.shape[:-1], x.shape[-1] // 2)


def swiglu_fake(x, bug=None):
    return {
        None: lambda: x.new_empty(halved(x)),
        "same shape": lambda: torch.empty_like(x),
        "only a shape": lambda: halved(x),
        "no device": lambda: torch.empty(halved(x), dtype=x.dtype),
        "no dtype": lambda: torch.empty(halved(x), device=x.device),
        "a slice": lambda: x[..., : x.shape[-1] // 2],
        "like a slice": lambda: torch.empty_like(x[..., : x.shape[-1] // 2]),
        "reads a value": lambda: x.new_full(halved(x), x.max().item()),
    }[bug]()


def register_rmsnorm(name, forward, backward, bug=None):
    def rmsnorm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
        return forward(x, weight, eps)

    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs[:2])
        ctx.eps = inputs[2]

    def gradients(ctx, grad):
        grad = grad if bug == "any layout" else grad.contiguous()
        dx, dw = backward(grad, *ctx.saved_tensors, ctx.eps)
        return (dx, dw) if bug == "two" else (dx, dw, None)

    op = torch.library.custom_op(
        "my_kernels::rmsnorm" if bug == "own name" else name,
        (lambda x, weight, eps: forward(x, weight, eps)) if bug == "no types" else rmsnorm,
        mutates_args=["x"] if bug == "mutates" else (),
    )
    fakes = {
        "real fake": forward,
        "empty_like": lambda x, weight, eps: torch.empty_like(x),
        "identity": lambda x, weight, eps: x,
    }
    if bug != "no fake":
        op.register_fake(fakes.get(bug, lambda x, weight, eps: x.new_empty(x.shape)))
    if bug != "no autograd":
        op.register_autograd(gradients, setup_context=setup_context)
    return op


def layer_ffn(x, layer, bug=None):
    norm = layer.input_layernorm if bug == "first norm" else layer.post_attention_layernorm
    projections = layer.mlp.gate_proj, layer.mlp.up_proj, layer.mlp.down_proj
    gate, up, down = (p.weight if bug == "as stored" else p.weight.T for p in projections)
    if bug == "PyTorch":
        h = F.rms_norm(x, x.shape[-1:], norm.weight, norm.variance_epsilon)
        return x + (F.silu(h @ gate) * (h @ up)) @ down
    if bug == "up first":
        gate, up = up, gate
    eps = {"default eps": 1e-6, "fixed eps": 1e-5}.get(bug, norm.variance_epsilon)
    out = ft.ffn(x, norm.weight, gate, up, down, eps)
    return ft.vector_add(x, out) if bug == "adds x" else out


@pytest.mark.parametrize("function", [swiglu_fake, register_rmsnorm, layer_ffn])
def test_a_right_answer_passes_every_time(function):
    for _ in range(2):
        report = ft.course.check(function.__name__, function, demonstration=True)
        assert report.passed, str(report)


@pytest.mark.parametrize(
    ("function", "bug", "cause"),
    [
        (swiglu_fake, "same shape", "fake-wrong-shape"),
        (swiglu_fake, "only a shape", "fake-returns-nothing"),
        (swiglu_fake, "no device", "fake-wrong-device"),
        (swiglu_fake, "no dtype", "fake-wrong-dtype"),
        (swiglu_fake, "a slice", "fake-aliases-input"),
        (swiglu_fake, "like a slice", "fake-wrong-strides"),
        (swiglu_fake, "reads a value", "fake-needs-data"),
        (register_rmsnorm, "own name", "op-not-registered"),
        (register_rmsnorm, "no types", "op-not-annotated"),
        (register_rmsnorm, "mutates", "op-declares-mutation"),
        (register_rmsnorm, "no fake", "fake-missing"),
        (register_rmsnorm, "real fake", "fake-needs-data"),
        (register_rmsnorm, "identity", "fake-aliases-input"),
        (register_rmsnorm, "empty_like", "fake-wrong-strides"),
        (register_rmsnorm, "no autograd", "autograd-missing"),
        (register_rmsnorm, "two", "wrong-gradient-count"),
        (register_rmsnorm, "any layout", "grad-not-contiguous"),
        (layer_ffn, "first norm", "wrong-norm"),
        (layer_ffn, "as stored", "weights-not-transposed"),
        (layer_ffn, "up first", "gate-up-swapped"),
        (layer_ffn, "adds x", "residual-added-twice"),
        (layer_ffn, "default eps", "eps-not-the-models"),
        (layer_ffn, "fixed eps", "eps-not-the-models"),
        (layer_ffn, "PyTorch", "no-kernel"),
    ],
)
def test_a_wrong_answer_is_told_why(function, bug, cause):
    wrong = functools.partial(function, bug=bug)
    report = ft.course.check(function.__name__, wrong, demonstration=True)
    assert report.cause == cause, str(report)
