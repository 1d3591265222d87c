"""Compiling kernels for a GPU that this machine need not have."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from .autotuner import tuners_take
from .guard import private_api
from .turing import uses_tensor_cores

if TYPE_CHECKING:
    from ..kernels.common.device import Gpu


class Target(NamedTuple):
    backend: str
    arch: int | str
    warp_size: int
    shared_memory: int  # the most bytes that one program may use
    sms: int
    example: str

    @property
    def label(self) -> str:
        """A T4 has two lowerings, and this says which one the process compiles for."""
        if self.arch != 75:
            return self.example
        return f"{self.example}, tensor cores {'on' if uses_tensor_cores() else 'off'}"

    @property
    def gpu(self) -> "Gpu":
        from ..kernels.common.device import Gpu

        arch = self.arch if isinstance(self.arch, int) else 0
        return Gpu(arch, self.sms, self.shared_memory, arch == 75 and uses_tensor_cores())


TARGETS = {
    "sm_75": Target("cuda", 75, 32, 65536, 40, "T4"),
    "sm_80": Target("cuda", 80, 32, 166912, 108, "A100"),
    "sm_86": Target("cuda", 86, 32, 101376, 82, "RTX 3090"),
    "sm_89": Target("cuda", 89, 32, 101376, 58, "L4"),
    "sm_90": Target("cuda", 90, 32, 232448, 132, "H100"),
    "sm_100": Target("cuda", 100, 32, 232448, 148, "B200"),
    "gfx942": Target("hip", "gfx942", 64, 65536, 304, "MI300X"),
}


def target_of(gpu: str) -> str:
    """The key of `TARGETS` for a name such as "T4" or "sm_75"."""
    for name, target in TARGETS.items():
        if isinstance(gpu, str) and gpu.lower() in (name, target.example.lower()):
            return name
    known = ", ".join(target.example for target in TARGETS.values())
    raise ValueError(f"gpu must be one of {known}, got {gpu!r}")


@contextlib.contextmanager
def compile_only(name: str) -> Iterator[list[Any]]:
    """Each launch on CPU tensors is compiled for the target, as it would be there, and not run.

    Yields the list that collects Triton's compiled kernels. The interpreter must be off. This
    replaces Triton's driver for good, so use it in a process that will not launch anything.
    """
    import torch
    import triton

    from ..kernels.common import checks
    from ..kernels.common.device import KNOWN_GPUS
    from .driver import StandInDriver

    class AbsentGpu(StandInDriver):
        def get_current_device(self) -> str:
            return name  # Triton keeps each device's compiled kernels apart by this

        def get_current_target(self) -> Any:
            from triton.backends.compiler import GPUTarget

            return GPUTarget(*target[:3])

    target, compiled = TARGETS[name], []
    gpu = target.gpu
    original = triton.JITFunction.run

    def run(kernel: Any, *args: Any, grid: Any, warmup: bool, **options: Any) -> None:
        compiled.append(original(kernel, *args, grid=grid, warmup=True, **options))

    with private_api("Triton", "compile for a GPU that is absent"):
        triton.runtime.driver.set_active(AbsentGpu(gpu))
    KNOWN_GPUS[torch.device("cpu")] = KNOWN_GPUS[torch.device("cuda", 0)] = gpu
    triton.JITFunction.run, checks.CPU_CAN_LAUNCH = run, True
    hip, torch.version.hip = torch.version.hip, "absent" if target.backend == "hip" else None
    try:
        with tuners_take(0):
            yield compiled
    finally:
        triton.JITFunction.run, checks.CPU_CAN_LAUNCH = original, False
        torch.version.hip = hip
