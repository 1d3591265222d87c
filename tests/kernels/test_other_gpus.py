"""The package's kernels and the solutions' compile for each GPU, within its limits and registers."""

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
FEW_WORDS = 32  # bytes, as on a card
# The GPUs of one row share each launch that is the same on both.
GENERATIONS = [
    ["sm_75", "sm_75+mma"],
    ["sm_80", "sm_86", "sm_89"],
    ["sm_90"],
    ["sm_100"],
    ["gfx942"],
]


def test_every_gpu_is_in_a_row():
    assert {gpu for row in GENERATIONS for gpu in row} == {*TARGETS, "sm_75+mma"}


@pytest.mark.parametrize("gpus", GENERATIONS, ids=" ".join)
def test_kernels_fit(gpus):
    environment = os.environ | {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    environment["TRITON_DISABLE_LINE_INFO"] = "1"  # the same code, sooner
    command = [sys.executable, Path(__file__).with_name("compile_all.py"), *gpus]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]
    found = json.loads(run.stdout.splitlines()[-1])
    for gpu in gpus:
        calls, target = found[gpu], TARGETS[gpu.removesuffix("+mma")]
        for call, kernels in calls.items():
            for kernel, shared_memory, warps, spilled, races in kernels:
                assert shared_memory <= target.shared_memory, (gpu, call, kernel)
                assert warps * target.warp_size <= 1024, (gpu, call, kernel)
                assert spilled <= FEW_WORDS, (gpu, call, kernel)
                assert not (races and call in ("package", "plans")), (gpu, call, kernel)

        hopper = ("hopper", "swapped", "aligning")
        unused = {"sm_90": (), "gfx942": (*hopper, "one_token")}.get(gpu, hopper)
        compiled = {kernel for kernel, *_ in calls["package"] + calls.get("plans", [])}
        assert compiled == {k for k in KERNELS if not k.startswith(unused)}
        if target.backend == "cuda":
            assert len(calls["03/tuning"]) >= 3 and calls["expert_matmul"]
        if target.arch == 75:  # nothing is left out there, so every answer must have been seen
            assert all(kernels for call, kernels in calls.items() if "/" not in call)
