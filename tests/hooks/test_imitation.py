"""FFN_TUTORIAL_IMITATE: a newer card stands in for an older one, and says that it does."""

import dataclasses
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch
from lessons import ROOT
from support import run_imitating

import ffn_tutorial as ft
from ffn_tutorial._hooks import imitation
from ffn_tutorial._hooks.guard import replaced
from ffn_tutorial._hooks.offline import TARGETS
from ffn_tutorial._machine.environment import half_dtype, notes_on
from ffn_tutorial.bench import _results


@pytest.fixture
def card(monkeypatch):
    real = types.SimpleNamespace(
        name="NVIDIA L40", major=8, minor=9, shared_memory_per_block_optin=101376, L2_cache_size=5
    )
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device=None: real)
    monkeypatch.setattr(torch.version, "hip", None)
    return real


@pytest.mark.parametrize("value", ["H100", "1", "T4 "])
def test_a_bad_value(monkeypatch, value):
    monkeypatch.setenv(imitation.IMITATE, value)
    with pytest.raises(OSError, match="FFN_TUTORIAL_IMITATE must be one of T4, A100, L4"):
        ft.course.setup()


def test_with_no_gpu_it_says_that_nothing_is_imitated(monkeypatch):
    monkeypatch.setenv(imitation.IMITATE, "t4")
    assert "nothing is imitated" in notes_on(torch.device("cpu"))[-1]


def test_a_card_cannot_imitate_a_roomier_or_newer_one(card):
    imitation._check_card(TARGETS["sm_75"])
    with pytest.raises(ValueError, match=r"A100 needs .* This is NVIDIA L40"):
        imitation._check_card(TARGETS["sm_80"])
    card.minor = 6
    with pytest.raises(ValueError, match="L4 needs"):
        imitation._check_card(TARGETS["sm_89"])


def test_launchers_see_the_imitated_gpu_and_pytorch_the_card(card):
    with replaced(imitation._torch_hooks(TARGETS["sm_75"])):
        assert torch.cuda.get_device_capability() == (7, 5)
        seen = torch.cuda.get_device_properties(0)
        assert (seen.shared_memory_per_block_optin, seen.L2_cache_size) == (65536, 5)
        assert half_dtype(torch.device("cuda")) == torch.float16
        assert _results.Hardware.here().gpu == "NVIDIA L40 (imitated T4)"
        for library in ("torch._inductor", "triton.backends"):
            asker = {"__name__": library, "torch": torch}
            assert eval("torch.cuda.get_device_properties(0)", asker) is card


def test_an_imitations_times_cannot_become_the_recorded_run(tmp_path):
    row = next(iter(_results.recorded().values()))
    hardware = dataclasses.replace(row.hardware, gpu="NVIDIA H200 (imitated T4)")
    _results.save([dataclasses.replace(row, hardware=hardware)], tmp_path / "results.json")
    command = [sys.executable, ROOT / "scripts/update_recorded.py", tmp_path / "results.json"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 1 and "timed on an imitated GPU" in run.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("gpu", ["T4", "A100", "L4"])
def test_a_process_and_its_worker_imitate(gpu, tmp_path):
    run = run_imitating(gpu, Path(__file__).with_name("imitated.py"), tmp_path)
    assert run.returncode == 0, run.stderr[-3000:]
