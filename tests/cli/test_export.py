"""Exported files stand alone, hold only what they need, and pass their own tests."""

import importlib.util
import os
import subprocess
import sys

import numpy
import pytest
import torch
import triton
from packaging.version import Version
from support import DEVICE, DTYPES, rand

import ffn_tutorial as ft
from ffn_tutorial._catalogue import OPS
from ffn_tutorial._cli import main
from ffn_tutorial._cli.export import assemble

VARIANTS = [(tuned, backward) for tuned in (False, True) for backward in (False, True)]
# Runs each file as a script, in a Python where importing the package fails.
RUN_ALONE = (
    "import runpy, sys; sys.modules['ffn_tutorial'] = None\n"
    "for path in sys.argv[1:]: runpy.run_path(path, run_name='__main__')"
)


runs_loops = pytest.mark.skipif(
    DEVICE.type == "cpu"
    and Version(triton.__version__) < Version("3.7")
    and Version(numpy.__version__) >= Version("2.4"),
    reason="outside the package, Triton 3.6's interpreter needs NumPy older than 2.4",
)


def export_variants(op, folder):
    texts = dict.fromkeys(assemble([op], *variant) for variant in VARIANTS)
    paths = [folder / f"{op}_{number}.py" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return paths


@runs_loops
@pytest.mark.parametrize("op", OPS)
def test_every_variant_passes_its_self_test(op, tmp_path):
    paths = export_variants(op, tmp_path)
    environment = dict(os.environ)
    if not torch.cuda.is_available():  # the file must turn the interpreter on for itself
        del environment["TRITON_INTERPRET"]
    command = [sys.executable, "-c", RUN_ALONE, *paths]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.stdout.count(f"{op}: self-test passed") == len(paths) == 4, run.stderr


def test_a_broken_kernel_fails_the_self_test(tmp_path):
    text = assemble(["vector_add"], tuned=False, backward=False)
    (tmp_path / "broken.py").write_text(text.replace("offs, x + y, mask", "offs, x - y, mask"))
    run = subprocess.run(
        [sys.executable, "broken.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode != 0 and "relative error" in run.stderr


@pytest.mark.skipif(importlib.util.find_spec("ruff") is None, reason="needs ruff")
@pytest.mark.parametrize("rules", [[], ["--select", "E4,E7,E9,F,I,B,UP"]], ids=["default", "more"])
def test_every_variant_passes_ruff(tmp_path, rules):
    paths = [path for op in OPS for path in export_variants(op, tmp_path)]
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", *rules, *paths]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


def test_a_file_holds_only_what_it_needs():
    portable = assemble(["ffn"], tuned=False, backward=False)
    assert portable.startswith("# SPDX-License-Identifier: MIT")
    for absent in ("hopper", "one_token", "Descriptor", "backward_kernel", "softmax"):
        assert absent not in portable
    assert "def hopper_gated_kernel" in assemble(["ffn"], tuned=True, backward=False)
    assert (
        "gelu"
        not in assemble(["silu_and_mul"], tuned=True, backward=True).split("The self-test")[0]
    )


def test_no_overwriting_and_no_dropped_gradient(tmp_path, capsys):
    path = tmp_path / "exported_norm.py"
    path.write_text("mine")
    assert main(["export", "rmsnorm", "-o", str(path)]) == 1
    assert path.read_text() == "mine" and "--force" in capsys.readouterr().err
    assert main(["export", "rmsnorm", "-o", str(path), "--force"]) == 0

    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    with pytest.raises(NotImplementedError, match="--backward"):
        module.rmsnorm(rand(2, 8), rand(8).requires_grad_())


def test_missing_folders_are_made(tmp_path):
    path = tmp_path / "new" / "folder" / "x.py"
    assert main(["export", "rmsnorm", "-o", str(path)]) == 0
    assert path.read_text() == assemble(["rmsnorm"], tuned=False, backward=False)


@pytest.mark.parametrize("op", OPS)
def test_it_says_when_there_is_no_tuned_path(op, tmp_path, capsys):
    assert main(["export", op, "--tuned", "-o", str(tmp_path / "x.py")]) == 0
    said = "has no tuned path" in capsys.readouterr().out
    assert said == (op not in ("matmul", "softmax", "ffn", "attention"))


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(("op", "most"), [("rmsnorm", 180), ("softmax", 350), ("ffn", 610)])
def test_a_plain_export_is_short_and_starts_with_its_kernel(op, most):
    text = assemble([op], tuned=False, backward=False)
    assert len(text.splitlines()) <= most
    assert text.index("\ndef ") == text.index("\ndef ", text.index("@triton.jit"))
    assert text.index(f"def {op}(") < text.index("def check_")
    assert "triton.runtime" not in text and "fastest_of" not in text


@runs_loops
def test_several_ops_share_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["export", "rmsnorm", "silu_and_mul", "rmsnorm", "ffn"]) == 0
    path = tmp_path / "triton_rmsnorm_silu_and_mul_ffn.py"
    assert path.read_text().count("def rmsnorm_kernel(") == 1
    run = subprocess.run([sys.executable, path], capture_output=True, text=True)
    assert "rmsnorm, silu_and_mul, ffn: self-test passed" in run.stdout, run.stderr
    module, x = imported(path), rand(3, 8)
    negated = torch.complex(x, -x).conj().imag
    torch.testing.assert_close(module.rmsnorm(negated, x[0]), ft.rmsnorm(x, x[0]))
    assert module.silu_and_mul(negated, x[:, :4].clone()).allclose(ft.silu_and_mul(x))


@pytest.mark.parametrize("op", OPS)
@pytest.mark.usefixtures("tensor_cores_off")  # a T4's, which an exported file does not use
def test_a_training_step_under_autocast_and_compile(op, tmp_path):
    if DEVICE.type == "cpu":
        ft.course.setup()  # bf16 then rounds as the package's does
    path = tmp_path / f"trains-{op}.py"
    path.write_text(assemble([op], tuned=True, backward=True))
    function = getattr(imported(path), op)
    args = eval(OPS[op].examples[0], {"rand": rand})
    leaves = [x.requires_grad_() for x in args if torch.is_tensor(x)]
    torch.compiler.reset()
    backend = "inductor" if DEVICE.type == "cuda" else "aot_eager"

    def step(function):
        with torch.autocast(DEVICE.type, DTYPES[-1]):
            out = function(*args)
        return out, *torch.autograd.grad(out, leaves, out.detach())

    expected = step(getattr(ft, op))
    torch.testing.assert_close(step(function), expected)
    torch.testing.assert_close(
        step(torch.compile(function, fullgraph=True, backend=backend)), expected
    )
