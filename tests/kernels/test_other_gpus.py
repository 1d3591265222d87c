"""Every kernel compiles for each supported GPU, within its limits. No GPU is needed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ffn_tutorial
from ffn_tutorial._hooks.offline import TARGETS

SOURCES = Path(ffn_tutorial.__file__).with_name("kernels").rglob("*.py")
KERNELS = {name for path in SOURCES for name in re.findall(r"def (\w+_kernel)\(", path.read_text())}


@pytest.mark.parametrize("name", TARGETS)
def test_kernels_fit(name):
    environment = os.environ | {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, Path(__file__).with_name("compile_all.py"), name]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]
    compiled, target = json.loads(run.stdout.splitlines()[-1]), TARGETS[name]
    for kernel, shared_memory, warps in compiled:
        assert shared_memory <= target.shared_memory, kernel
        assert warps * target.warp_size <= 1024, kernel

    hopper = ("hopper", "split_matmul")
    unused = {"sm_90": (), "gfx942": (*hopper, "one_token")}.get(name, hopper)
    assert {kernel for kernel, *_ in compiled} == {k for k in KERNELS if not k.startswith(unused)}
