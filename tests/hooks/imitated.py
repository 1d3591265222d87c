"""Run under FFN_TUTORIAL_IMITATE: is the GPU imitated here, and in the checker's worker?"""

import os
import sys

import pytest
import torch

import ffn_tutorial as ft
from ffn_tutorial._hooks.offline import TARGETS, target_of
from ffn_tutorial._machine.environment import half_dtype
from ffn_tutorial.testing._checker.worker import GPU

DEVICE = ft.course.setup()

import triton  # noqa: E402
import triton.language as tl  # noqa: E402


@triton.jit
def square_kernel(x_ptr, K: tl.constexpr):
    ks, few = tl.arange(0, K), tl.arange(0, 16)
    a = tl.load(x_ptr + few[:, None] * K + ks[None, :])
    b = tl.load(x_ptr + ks[:, None] * 16 + few[None, :])
    tl.store(x_ptr + few[:, None] * 16 + few[None, :], tl.dot(a, b))


def observe(device):
    kernel = square_kernel[(1,)](torch.zeros(256, dtype=torch.float16, device=device), 16)
    ptx = kernel.asm["ptx"]
    arch = ptx.partition(".target sm_")[2][:2]
    return int(arch), "mma.sync" in ptx, torch.cuda.get_device_capability(), half_dtype(device)


target = TARGETS[target_of(os.environ["FFN_TUTORIAL_IMITATE"])]
half = torch.float16 if target.arch == 75 else torch.bfloat16
expected = (target.arch, True, divmod(target.arch, 10), half)
assert observe(DEVICE) == GPU.call(observe, seconds=120) == expected

# A kernel that claims one byte too many is refused as it loads.
x = torch.zeros(512, dtype=torch.float16, device=DEVICE)
kernel = square_kernel.warmup(x, 32, grid=(1,))
kernel.metadata = kernel.metadata._replace(shared=target.shared_memory + 1)
with pytest.raises(triton.OutOfResources, match=str(target.shared_memory)):
    square_kernel[(1,)](x, 32)

os.environ["FFN_TUTORIAL_RECORD"] = sys.argv[1]
timed = ft.course.measure("00/any", lambda dtype: {"a copy": x.clone}, title="A copy")
assert f"imitated {target.example}" in timed.device and not os.listdir(sys.argv[1])
assert ft.course.measure("12/pdl", dict, title="", needs_hopper=True).recorded
