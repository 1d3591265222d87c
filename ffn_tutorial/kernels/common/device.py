"""The few facts about a device that decide which kernel and tile it gets."""

from typing import NamedTuple

import torch
import triton

from .checks import INTERPRETED


class Gpu(NamedTuple):
    arch: int  # 90 for sm_90; 0 for an AMD GPU or the interpreter
    sms: int  # streaming multiprocessors
    shared_memory: int  # the most bytes that one program may use

    @property
    def has_pdl(self) -> bool:
        """Whether a kernel can start while the one before it drains."""
        return self.arch >= 90 and not INTERPRETED.value


INTERPRETER = Gpu(arch=0, sms=2, shared_memory=0)
KNOWN_GPUS: dict[torch.device, Gpu] = {}


def describe_gpu(device: torch.device) -> Gpu:
    if device not in KNOWN_GPUS:
        if INTERPRETED.value:
            KNOWN_GPUS[device] = INTERPRETER
        else:
            major, minor = (0, 0) if torch.version.hip else torch.cuda.get_device_capability(device)
            limits = triton.runtime.driver.active.utils.get_device_properties(device.index)
            sms, shared_memory = limits["multiprocessor_count"], limits["max_shared_mem"]
            KNOWN_GPUS[device] = Gpu(10 * major + minor, sms, shared_memory)
    return KNOWN_GPUS[device]
