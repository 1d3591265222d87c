"""The few facts about a device that decide which kernel and tile it gets."""

from typing import NamedTuple

import torch

from .checks import INTERPRETED


class Gpu(NamedTuple):
    arch: int  # 90 for sm_90; 0 for an AMD GPU or the interpreter
    sms: int  # streaming multiprocessors
    shared_memory: int  # the most bytes that one program may use
    turing_mma: bool = False  # on sm_75: whether Triton has been made to use the tensor cores


INTERPRETER = Gpu(arch=0, sms=2, shared_memory=0)
KNOWN_GPUS: dict[torch.device, Gpu] = {}


def describe_gpu(device: torch.device) -> Gpu:
    if device not in KNOWN_GPUS and not INTERPRETED.value:
        facts = torch.cuda.get_device_properties(device)
        arch = 0 if torch.version.hip else 10 * facts.major + facts.minor
        shared_memory = getattr(facts, "shared_memory_per_block_optin", 65536)  # AMD has no opt-in
        KNOWN_GPUS[device] = Gpu(arch, facts.multi_processor_count, shared_memory)
    return KNOWN_GPUS.get(device, INTERPRETER)


def has_tensor_cores(x: torch.Tensor) -> bool:
    """For products of `x`. A T4's take only fp16, and Triton uses them only if it is made to."""
    gpu = describe_gpu(x.device)
    return gpu.arch != 75 or (gpu.turing_mma and x.dtype == torch.float16)


def has_pdl(gpu: Gpu) -> bool:
    """Programmatic dependent launch: a kernel starts while the one before it drains."""
    return gpu.arch >= 90 and not INTERPRETED.value


def pdl_options(gpu: Gpu) -> dict[str, bool]:
    """For a kernel with a constant called PDL. AMD's launcher refuses `launch_pdl`, even False."""
    return {"PDL": True, "launch_pdl": True} if has_pdl(gpu) else {"PDL": False}
