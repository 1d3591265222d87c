"""`doctor`, `demo`, and the switch that requires a GPU."""

import dataclasses
import os
import subprocess
import sys

import pytest
import torch
from lessons import ROOT

import ffn_tutorial as ft
from ffn_tutorial._cli import main
from ffn_tutorial._cli.doctor import Machine, problems, remarks

VERSIONS = {"torch": "2.11.0+cu128", "triton": "3.6.0", "numpy": "2.1.3", "ipywidgets": "7.7.1"}
HEALTHY = Machine("linux", VERSIONS, "3.6.0", "NVIDIA L4", 89)


def run_python(*arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )


def test_doctor_here():
    run = run_python("-m", "ffn_tutorial", "doctor")
    assert run.returncode == 0 and "ran, and gave the right answer" in run.stdout
    assert problems(HEALTHY) == remarks(HEALTHY) == []


@pytest.mark.parametrize(
    ("change", "fatal", "advice"),
    [
        ({"system": "darwin"}, True, "Colab"),
        ({"system": "win32"}, True, "WSL 2"),
        ({"versions": VERSIONS | {"triton": None}}, True, "pip install 'triton>=3.6'"),
        ({"versions": VERSIONS | {"triton": "3.2.0"}}, True, "Triton 3.6 or newer"),
        ({"versions": VERSIONS | {"torch": "2.9.1"}}, True, "PyTorch 2.10 or newer"),
        ({"versions": VERSIONS | {"numpy": None}}, True, "pip install numpy"),
        ({"can_build_c": False}, True, "python3-dev"),
        ({"arch": 61}, True, "TRITON_INTERPRET=1"),
        ({"arch": 75}, False, "fp16"),
        ({"versions": VERSIONS | {"numpy": "2.5.2"}}, False, "numpy<2.4"),
        ({"versions": VERSIONS | {"triton": "3.9.0"}}, False, "triton==3.6.0"),
    ],
)
def test_doctor_knows_the_fix(change, fatal, advice):
    machine = dataclasses.replace(HEALTHY, **change)
    assert bool(problems(machine)) == fatal
    assert advice in " ".join(problems(machine) if fatal else remarks(machine))


def test_setup_notices_silent_zeros(monkeypatch):
    monkeypatch.setattr(ft, "matmul", lambda a, b: torch.zeros(2, 2))
    with pytest.raises(OSError, match=r"gave a wrong answer.*pip install"):
        ft.course.setup()


@pytest.mark.parametrize("has_triton", [True, False])
def test_a_colab_cpu_runtime_is_told_how_to_get_a_gpu(has_triton):
    code = "import sys, ffn_tutorial as ft; "
    code += "sys.modules['triton'] = None; " * (not has_triton) + "ft.course.setup()"
    variables = {"CUDA_VISIBLE_DEVICES": "", "FFN_TUTORIAL_REQUIRE_GPU": "", "PATH": ""}
    run = run_python("-c", code, COLAB_RELEASE_TAG="release", **variables)
    assert (run.returncode == 0) == has_triton
    assert "Runtime > Change runtime type" in (run.stdout if has_triton else run.stderr)


def test_setup_after_triton_says_to_restart():
    code = "import triton, ffn_tutorial as ft; ft.course.setup()"
    run = run_python(
        "-c", code, TRITON_INTERPRET="0", CUDA_VISIBLE_DEVICES="", FFN_TUTORIAL_REQUIRE_GPU=""
    )
    assert run.returncode == 1 and "Restart Python" in run.stderr


def test_a_gpu_run_cannot_become_a_cpu_run():
    variables = {"FFN_TUTORIAL_REQUIRE_GPU": "1", "CUDA_VISIBLE_DEVICES": ""}
    run = run_python("-m", "pytest", "--collect-only", "tests/test_layout.py", **variables)
    assert run.returncode != 0 and "PyTorch sees no GPU" in run.stderr


def test_demo_with_random_weights(capsys):
    assert main(["demo", "--random"]) == 0
    output = capsys.readouterr().out
    assert "1 of 1 blocks match" in output and "Launches for one block: 3" in output
    assert ("µs" in output) == (os.environ.get("TRITON_INTERPRET") != "1")


def test_demo_fails_when_the_kernel_is_wrong(monkeypatch):
    monkeypatch.setattr(
        ft, "ffn", lambda x, *rest: ft.reference.ffn(x, *rest[:4], activation="gelu")
    )
    assert main(["demo", "--random"]) == 1


@pytest.mark.parametrize("installed", [True, False])
def test_demo_without_a_model_says_what_to_do(tmp_path, capsys, monkeypatch, installed):
    if not installed:
        monkeypatch.setitem(sys.modules, "transformers", None)
    assert main(["demo", "--model", str(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "--random" in line
