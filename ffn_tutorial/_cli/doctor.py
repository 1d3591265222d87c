"""`ffn-tutorial doctor`: what is installed, whether a kernel runs, and the fix for what is wrong."""

import importlib.metadata
import os
import platform
import re
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from .._machine.advice import missing_triton_advice

_PACKAGES = ("torch", "triton", "numpy", "ipywidgets", "jupyterlab", "nbval", "transformers")


@dataclass
class Machine:
    system: str
    versions: dict[str, str | None]
    triton_wanted: str | None = None  # the release that this torch was built with
    gpu: str | None = None
    arch: int = 0
    interpret_is_set: bool = False
    can_build_c: bool = True
    unused_gpu: str | None = None  # why a GPU is there but idle, and the fix


def _version(package: str) -> str | None:
    # ROCm's and PyTorch's own builds of Triton go by other names.
    aliases = (
        ("pytorch-triton", "pytorch-triton-rocm", "triton-rocm") if package == "triton" else ()
    )
    for name in (package, *aliases):
        if found := next(iter(importlib.metadata.distributions(name=name)), None):
            return found.version
    return None


def _release(version: str | None) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version or "")[:2])


def inspect_machine() -> Machine:
    machine = Machine(sys.platform, {package: _version(package) for package in _PACKAGES})
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    machine.can_build_c = (
        bool(compiler) and Path(sysconfig.get_path("include"), "Python.h").exists()
    )
    if machine.versions["torch"]:
        import torch

        from .._machine.environment import switch_is_on
        from .._machine.unused_gpu import unused_gpu

        requirements = " ".join(importlib.metadata.requires("torch") or [])
        wanted = re.search(r"\btriton ?[=~]= ?([\d.]+)", requirements)
        machine.triton_wanted = wanted[1] if wanted else None
        machine.interpret_is_set = switch_is_on("TRITON_INTERPRET")
        if torch.cuda.is_available():
            major, minor = (0, 0) if torch.version.hip else torch.cuda.get_device_capability()
            machine.gpu, machine.arch = torch.cuda.get_device_name(), 10 * major + minor
        if machine.interpret_is_set or not machine.gpu:
            machine.unused_gpu = unused_gpu()
    return machine


def problems(machine: Machine) -> list[str]:
    """What stops the course from running."""
    if machine.system != "linux":
        return [missing_triton_advice(machine.system)]
    torch, triton, numpy = (_release(machine.versions[name]) for name in _PACKAGES[:3])
    found = []
    if torch < (2, 10):
        found.append("PyTorch 2.10 or newer is needed. Run: pip install --upgrade torch")
    if not triton:
        found.append(missing_triton_advice(machine.system))
    elif triton < (3, 6):
        found.append("Triton 3.6 or newer is needed. Run: pip install --upgrade torch triton")
    if not numpy:
        found.append(
            "Triton's interpreter needs NumPy, and does not install it. Run: pip install numpy"
        )
    if machine.gpu and not machine.interpret_is_set:
        if not machine.can_build_c:
            found.append(
                "Triton builds a small C launcher, so it needs a C compiler and Python's headers. "
                "On Debian or Ubuntu: sudo apt install gcc python3-dev"
            )
        if 0 < machine.arch < 75:
            found.append(
                "This GPU is older than a T4 (sm_75). Set TRITON_INTERPRET=1 to use the CPU."
            )
    return found


def remarks(machine: Machine) -> list[str]:
    """What is worth knowing, though the course runs."""
    triton, numpy = (_release(machine.versions[name]) for name in ("triton", "numpy"))
    found = [machine.unused_gpu] if machine.unused_gpu else []
    if machine.gpu and machine.triton_wanted and _release(machine.triton_wanted) != triton:
        found.append(
            "torch.compile may fail, because this PyTorch was built for another Triton. "
            f"Run: pip install 'triton=={machine.triton_wanted}'"
        )
    if machine.arch == 75:
        found.append(
            "This GPU has no bf16, so the lessons use fp16. It is outside Triton's supported "
            "hardware, and Triton uses its tensor cores only once `setup()` has turned them on."
        )
    if triton == (3, 6) and numpy >= (2, 4):
        found.append(
            "Triton 3.6's interpreter cannot run loops with NumPy 2.4 or newer. This package repairs "
            "that for itself. For other projects: pip install 'numpy<2.4'"
        )
    if not machine.versions["ipywidgets"]:
        found.append("The lessons' pictures need ipywidgets. Run: pip install ipywidgets")
    return found


def _try_the_device() -> None:
    from .._machine.environment import choose_device, notes_on_imitation, run_tiny_kernel
    from .._machine.turing import is_turing, try_tensor_cores

    device = choose_device()
    mode = "compiled for the GPU" if device.type == "cuda" else "interpreted on the CPU"
    print(f"{'Mode':<13}{mode}")
    for note in notes_on_imitation(device):
        print(f"{'Imitation':<13}{note}")
    run_tiny_kernel(device)
    print(f"{'Tiny kernel':<13}ran, and gave the right answer")
    if is_turing():
        print(f"{'Tensor cores':<13}{try_tensor_cores().report}")


def doctor() -> bool:
    machine = inspect_machine()
    print(f"{'Python':<13}{platform.python_version()} on {platform.system()} {platform.machine()}")
    for package, version in machine.versions.items():
        print(f"{package:<13}{version or 'not installed'}")
    arch = f" (sm_{machine.arch})" if machine.arch else ""
    absent = "not used: see the note" if machine.unused_gpu else "none"
    print(f"{'GPU':<13}{machine.gpu or absent}{arch}")
    found = problems(machine)
    if not found:
        from .._machine.environment import SetupError

        try:
            _try_the_device()
        except SetupError as error:
            found.append(str(error))
    for label, lines in (("Note", remarks(machine)), ("Problem", found)):
        for line in lines if label == "Problem" or machine.system == "linux" else ():
            print(f"\n{label}: {line}")
    return not found
