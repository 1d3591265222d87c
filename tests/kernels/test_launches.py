"""The launch shortcuts do all that Triton's own launch would, and compile no more than we say."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import triton
from lessons import ROOT
from support import ffn_inputs

import ffn_tutorial as ft

SHORTCUTS = {
    "hopper_norm_kernel", "hopper_gated_kernel", "hopper_matmul_kernel", "swapped_matmul_kernel",
    "add_parts_kernel", "swapped_gated_kernel",
    "one_token_gated_kernel", "one_token_down_kernel", "rmsnorm_kernel", "replay",
}  # fmt: skip


def probe(name):
    environment = os.environ | {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, Path(__file__).with_name("compiler_probes.py"), name]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]
    return json.loads(run.stdout.splitlines()[-1])


def test_equal_keys_mean_equal_kernels():
    counts = probe("launch_keys")
    assert counts.keys() == SHORTCUTS
    for name, (keys, ambiguous) in counts.items():
        assert keys >= 20 and ambiguous == 0, name


def test_a_field_left_out_of_a_key_would_be_seen():
    counts = probe("launch_keys_without_the_dtype")
    assert {name for name, (_, ambiguous) in counts.items() if ambiguous} == SHORTCUTS


def test_token_counts_compile_no_more_kernels_than_documented():
    page = " ".join((ROOT / "docs" / "api.md").read_text().split())
    documented = re.search(r"at most (\d+) kernels for `ffn`, (\d+) for `matmul` and one", page)
    ffn, matmul = map(int, documented.groups())
    others = {"rmsnorm": 1, "silu_and_mul": 1, "softmax": 1}
    assert probe("variants_over_token_counts") == {"ffn": ffn, "matmul": matmul} | others


def test_eps_stays_fp32_under_compile():
    """torch.compile hands a copied kernel its floats as fp64, which would make its work fp64."""
    kernels = ["rmsnorm", "rmsnorm_backward", "hopper_norm", "one_token_gated"]
    kernels += ["softmax", "row_softmax", "split_softmax", "softmax_backward"]
    assert probe("fp64_arithmetic") == {f"{name}_kernel": 0 for name in kernels}


FRESH_THREAD = """
import concurrent.futures, torch, ffn_tutorial as ft
a, b = (torch.randn(n, 128, device="cuda").bfloat16() / 8 for n in (64, 128))
norm, up, dy = b[0], b.clone(), a.clone()
calls = [lambda: ft.matmul(a, b), lambda: ft.ffn(a, norm, b, up, b.T)]
with torch.no_grad():
    expected = [call().cpu() for call in calls * 2]  # warms the allocator and every shortcut
    ft.matmul(dy, b.T), ft.matmul(a.T, dy)
if {backward}:
    (da,) = torch.autograd.grad(ft.matmul(a.requires_grad_(), b), a, dy)
    torch.testing.assert_close(da, dy @ b.T)
else:
    for call, right in zip(calls, expected):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            assert torch.equal(pool.submit(call).result().cpu(), right)
"""


@pytest.mark.hopper
@pytest.mark.parametrize("backward", [True, False], ids=["first backward pass", "new thread"])
def test_a_product_is_a_threads_first_cuda_call(backward):
    code = FRESH_THREAD.format(backward=backward)
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-2000:]


@pytest.mark.hopper
def test_a_profilers_hooks_see_every_shortcut():
    x, *weights = ffn_inputs((40, 64), 128, torch.bfloat16)

    def calls():
        return ft.ffn(x, *weights), ft.ffn(x[0], *weights), ft.rmsnorm(x, weights[0])

    expected, seen = calls(), []
    triton.knobs.runtime.launch_enter_hook.add(seen.append)
    try:
        got = calls()
    finally:
        triton.knobs.runtime.launch_enter_hook.remove(seen.append)
    assert len(seen) == 3 + 2 + 1 and all(map(torch.equal, got, expected))
