"""Bad input raises before any launch, and the message names the argument."""

import os
import subprocess
import sys

import pytest
import torch
from support import ffn_inputs, rand

import ffn_tutorial as ft
from ffn_tutorial._hooks.launches import launched_kernels

x, w, gate, up, down = ffn_inputs((4, 8), 6)

BAD = [
    (lambda: ft.vector_add([1.0], x), TypeError, "x must be a torch.Tensor, got list"),
    (lambda: ft.vector_add(x, w), ValueError, r"y must have shape \(4, 8\), got \(8,\)"),
    (
        lambda: ft.vector_add(x, x.half()),
        TypeError,
        "y must have dtype torch.float32, got torch.float16",
    ),
    (
        lambda: ft.vector_add(x.double(), x),
        TypeError,
        "x must have dtype torch.float32 or.*got torch.float64",
    ),
    (lambda: ft.vector_add(x, x.to("meta")), ValueError, "y must be on .*, got meta"),
    (lambda: ft.vector_add(x.to("meta"), x), ValueError, "x must be on .*, got meta"),
    (lambda: ft.vector_add(x, x.to_sparse()), TypeError, "y must be a dense tensor"),
    (lambda: ft.matmul(x, down), ValueError, r"b must have shape \(8, N\), got \(6, 8\)"),
    (lambda: ft.matmul(x, gate, w), ValueError, r"bias must have shape \(6,\), got \(8,\)"),
    (lambda: ft.matmul(x, gate, residual=x), ValueError, r"residual must have shape \(4, 6\)"),
    (
        lambda: ft.matmul(x, gate, activation="swish"),
        ValueError,
        "activation must be one of.*'swish'",
    ),
    (
        lambda: ft.matmul(x, gate, activation=torch.relu),
        TypeError,
        "activation must be.*triton.jit",
    ),
    (lambda: ft.rmsnorm(rand(), w), ValueError, "x must have 1 or more dimensions"),
    (lambda: ft.rmsnorm(x, w[1:]), ValueError, r"weight must have shape \(8,\), got \(7,\)"),
    (lambda: ft.rmsnorm(x, w, "1e-6"), TypeError, "eps must be a Python number, got str"),
    (lambda: ft.silu_and_mul(x[:, 1:]), ValueError, r"input must have an even last.*\(4, 7\)"),
    (lambda: ft.silu_and_mul(x, x), ValueError, r"out must have shape \(4, 4\), got \(4, 8\)"),
    (lambda: ft.silu_and_mul(x, rand(4).expand(4, 4)), ValueError, "out must not be an expanded"),
    (lambda: ft.ffn(x, w, gate, up[:, 1:], down), ValueError, r"w_up must have shape \(8, 6\)"),
    (lambda: ft.ffn(x, w, gate, up, down.T), ValueError, r"w_down must have shape \(6, 8\)"),
    (lambda: ft.ffn(x, w, gate.half(), up, down), TypeError, "w_gate must have dtype"),
    (lambda: ft.ffn(x, w, gate, up, down, activation=None), TypeError, "activation must be"),
    (lambda: ft.softmax(x, down), ValueError, r"mask must broadcast to.*\(4, 8\), got \(6, 8\)"),
    (lambda: ft.softmax(x, x.long()), TypeError, "mask must have dtype torch.bool or.*int64"),
    (lambda: ft.softmax(x, dim=2), ValueError, "dim must be between -2 and 1, got 2"),
    (lambda: ft.softmax(x, 1), TypeError, "mask must be a torch.Tensor, got int"),
    (lambda: ft.softmax(w, causal=True), ValueError, "input must have 2 or more dimensions"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD, ids=[row[2] for row in BAD])
def test_bad_input(call, error, message):
    with launched_kernels() as kernels, pytest.raises(error, match=message):
        call()
    assert kernels == []


def test_cpu_tensors_without_the_interpreter():
    code = "import torch, ffn_tutorial as ft; ft.softmax(torch.ones(3))"
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    run = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert (
        "ValueError: input must be on a GPU, got cpu" in run.stderr
        and "TRITON_INTERPRET=1" in run.stderr
    )
