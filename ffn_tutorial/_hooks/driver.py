"""A Triton driver that answers questions about a GPU, in a process that has none."""

import types
from typing import Any

import torch

from ..kernels.common.device import Gpu
from .guard import private_api

WARP_SIZE = 32
REGISTERS = 65536  # of one SM


class StandInDriver:
    """It describes the GPU, and can launch nothing on it."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.utils = types.SimpleNamespace(get_device_properties=self._properties)

    def _properties(self, device: Any) -> dict[str, int]:
        return {
            "max_shared_mem": self.gpu.shared_memory,
            "max_num_regs": REGISTERS,
            "multiprocessor_count": self.gpu.sms,
            "warpSize": WARP_SIZE,
            "sm_clock_rate": 1_980_000,
            "mem_clock_rate": 2_619_000,
            "mem_bus_width": 5120,
        }

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", self.gpu.arch, WARP_SIZE)

    def get_device_capability(self, device: Any = None) -> tuple[int, int]:
        return divmod(self.gpu.arch, 10)

    def get_active_torch_device(self) -> torch.device:
        return torch.empty(0).device  # whatever tensors claim, since launchers compare the two

    def get_current_device(self) -> Any:
        return 0

    def set_current_device(self, device: Any) -> None:
        pass

    def get_current_stream(self, device: Any = None) -> int:
        return 0


def stand_in_for_driver(gpu: Gpu) -> None:
    with private_api("Triton", "describe a GPU that is absent"):
        from triton.runtime import driver

        driver.set_active(StandInDriver(gpu))
