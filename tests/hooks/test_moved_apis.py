"""A release that moves a private API gets a clear message, and never a wrong verdict."""

import sys
import types

import pytest
import torch
import triton
import triton.language as tl

import ffn_tutorial as ft
from ffn_tutorial._hooks import autotuner, compiler, overrides, peers
from ffn_tutorial._hooks.guard import ApiMoved
from ffn_tutorial.course._check import run_check
from ffn_tutorial.course._lessons import find_exercise
from ffn_tutorial.testing._checker.front_end import find_compile_error
from ffn_tutorial.testing._checker.judge import judge
from ffn_tutorial.testing._checker.report import NOT_CHECKED


@pytest.mark.parametrize("name", ["vector_add", "swiglu_fake"])
def test_the_learner_is_not_blamed(monkeypatch, device, name):
    monkeypatch.setattr(overrides, "torch", types.SimpleNamespace())
    report = judge(device, lambda: find_exercise(name), ft.vector_add).report
    assert report.status == NOT_CHECKED and "release of PyTorch has moved" in str(report)


def test_a_kernel_that_cannot_be_read_is_not_checked():
    @triton.jit
    def kernel(x_ptr):
        tl.store(x_ptr, 0)

    del kernel.fn
    report = run_check("vector_add", lambda x, y: kernel[(1,)](x), seconds=60)
    assert report.status == NOT_CHECKED and "release of Triton has moved" in str(report)


def test_a_kernel_is_not_said_to_compile_without_the_compiler(monkeypatch):
    monkeypatch.delattr("triton.compiler.ASTSource")
    with pytest.raises(ApiMoved, match="first stage"):
        find_compile_error(
            torch.device("cpu"), lambda: find_exercise("vector_add"), ft.vector_add, []
        )


def test_the_autotuner(monkeypatch):
    monkeypatch.delattr("triton.runtime.autotuner.Autotuner")
    with pytest.raises(ApiMoved, match="config"), autotuner.tuners_choose(BLOCK=16):
        pass


def test_a_compiled_kernel():
    with pytest.raises(ApiMoved, match="compiled kernel"):
        compiler.read_compiled(types.SimpleNamespace(metadata=None, asm={}))


def test_cublaslt(monkeypatch):
    a, bias = torch.eye(2), torch.full((2,), 10.0)
    torch.testing.assert_close(peers.cublaslt_bias_gelu(a, a, bias), a + bias)
    monkeypatch.setattr(peers, "torch", types.SimpleNamespace())
    with pytest.raises(ApiMoved, match="cuBLASLt"):
        peers.cublaslt_bias_gelu(a, a, bias)


def test_liger_is_absent_or_has_moved(monkeypatch):
    monkeypatch.setitem(sys.modules, "liger_kernel", None)
    with pytest.raises(ModuleNotFoundError):
        peers.patch_with_liger(torch.nn.Identity())
    for name in ("liger_kernel", "liger_kernel.transformers.monkey_patch"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    with pytest.raises(ApiMoved, match="Liger"):
        peers.patch_with_liger(torch.nn.Identity())
