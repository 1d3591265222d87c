"""A GPU that goes unused is never passed over in silence. nvidia-smi is a stand-in here."""

import os
import runpy
import subprocess
import sys

import pytest
import torch
from lessons import ROOT

import ffn_tutorial as ft
from ffn_tutorial._cli import main


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Give this machine an L4 with that driver, which PyTorch does not see."""

    def install(version, built_for="13.0"):
        script = tmp_path / "bin" / "nvidia-smi"
        script.parent.mkdir()
        answer = f'case "$1" in *name*) printf "NVIDIA L4, ";; esac; echo {version}'
        script.write_text(f"#!/bin/sh\n{answer if version else 'echo Failed.; exit 9'}\n")
        script.chmod(0o755)
        monkeypatch.setenv("PATH", f"{script.parent}:{os.environ['PATH']}")
        monkeypatch.setattr(torch.version, "cuda", built_for)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    return install


@pytest.mark.parametrize(
    ("version", "built_for", "cause", "fix"),
    [
        ("550.54.15", "13.0", "needs driver 580, and yours is 550", "install 'torch==2.10.*'"),
        ("550.54.15", None, "CPU build", "pip install 'torch==2.10.*'"),
        ("580.65.06", None, "CPU build", "pip install torch (with conda"),
        ("470.57.02", "12.8", "driver 470 is too old", "Update the NVIDIA driver"),
        ("550.54.15", "12.8", "CUDA_VISIBLE_DEVICES is ''", "unset CUDA_VISIBLE_DEVICES"),
        (None, "13.0", "nvidia-smi fails", "reboot"),
    ],
)
def test_each_cause_has_its_fix(driver, monkeypatch, capsys, version, built_for, cause, fix):
    driver(version, built_for)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert main(["bench", "rmsnorm"]) == 0
    note = capsys.readouterr().out.splitlines()[0]
    assert cause in note and fix in note


@pytest.mark.interpreter
@pytest.mark.parametrize("command", ["setup", "doctor", "demo --random", "grade a.ipynb"])
def test_every_way_in_says_so(driver, tmp_path, monkeypatch, capsys, command):
    driver("550.54.15")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.ipynb").write_text("{}")
    if command == "setup":
        ft.course.setup()
    else:
        assert main(command.split()) == 0
    output = capsys.readouterr().out
    assert "has a GPU (NVIDIA L4)" in output and "needs driver 580" in output


def test_pytests_header_says_so(driver):
    driver("470.57.02")
    command = [sys.executable, "-m", "pytest", "--collect-only", "tests/test_layout.py"]
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": "", "FFN_TUTORIAL_REQUIRE_GPU": ""}
    run = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert "has a GPU (NVIDIA L4), but it is not used: driver 470" in run.stdout


@pytest.mark.interpreter
@pytest.mark.parametrize("has_gpu", [True, False])
def test_the_interpreter_is_remarked_on_only_beside_a_gpu(tmp_path, monkeypatch, capsys, has_gpu):
    monkeypatch.setenv("PATH", str(tmp_path))
    for variable in ("FFN_TUTORIAL_IMITATE", "COLAB_RELEASE_TAG"):  # each has a note of its own
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    assert main(["bench", "rmsnorm"]) == 0
    output = capsys.readouterr().out
    assert ("Note:" in output) == ("unset TRITON_INTERPRET" in output) == has_gpu


@pytest.mark.parametrize(
    ("version", "wanted", "words"),
    [
        ("580.65.06", [], "Installing Triton"),
        ("550.54.15", ["torch==2.10.*"], "cannot run CUDA 13"),
        ("470.57.02", ["torch==2.13.0+cpu"], "driver (470) is too old"),
        (None, ["torch==2.13.0+cpu"], "No working NVIDIA GPU"),
    ],
)
def test_make_picks_a_torch_for_the_driver(driver, tmp_path, capsys, version, wanted, words):
    driver(version)
    (tmp_path / "bin" / "pip").touch()
    (tmp_path / "bin" / "python").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/asked\n')
    (tmp_path / "bin" / "python").chmod(0o755)
    runpy.run_path(str(ROOT / "scripts" / "create_env.py"))["main"](tmp_path, "course")
    asked = (tmp_path / "asked").read_text().split()
    assert [word for word in asked if word.startswith("torch")] == wanted
    assert words in capsys.readouterr().out
