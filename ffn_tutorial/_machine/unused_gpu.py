"""Why a machine that has a GPU is running kernels on the CPU, and the fix."""

import os
import shutil
import subprocess

import torch

_OLDEST_DRIVER = {12: 525, 13: 580}  # for each major release of CUDA
_QUERY = ("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")


def unused_gpu() -> str | None:
    """For a process that interprets its kernels: what to tell the user, or None with no GPU."""
    if torch.cuda.is_available():
        return (
            "This machine has a GPU, but it is not used: TRITON_INTERPRET is set. "
            "To use it: unset TRITON_INTERPRET"
        )
    if not shutil.which("nvidia-smi"):
        return None
    try:
        listing = subprocess.check_output(_QUERY, text=True, stderr=subprocess.DEVNULL, timeout=20)
        name, driver = listing.splitlines()[0].rsplit(", ", 1)
        release = int(driver.partition(".")[0])
    except (subprocess.SubprocessError, OSError, IndexError, ValueError):
        return (
            "This machine has NVIDIA's driver, but no GPU is used: nvidia-smi fails. Run it to see "
            "why. After a driver update, reboot."
        )
    return f"This machine has a GPU ({name}), but it is not used: {_cause_and_fix(release)}"


def _cause_and_fix(driver: int) -> str:
    if driver < _OLDEST_DRIVER[12]:
        return (
            f"driver {driver} is too old for any PyTorch that the course supports. "
            f"Update the NVIDIA driver to {_OLDEST_DRIVER[13]} or newer."
        )
    # PyPI's 2.10 is built for CUDA 12, and later releases for CUDA 13.
    wanted = "torch" if driver >= _OLDEST_DRIVER[13] else "'torch==2.10.*'"
    reinstall = (
        f"pip uninstall torch && pip install {wanted} (with conda: conda install pytorch-gpu)"
    )
    if not torch.version.cuda:
        return f"this PyTorch is a CPU build, or one for another make of GPU. Run: {reinstall}"
    needed = _OLDEST_DRIVER.get(int(torch.version.cuda.partition(".")[0]), 0)
    if driver < needed:
        return (
            f"this PyTorch is built for CUDA {torch.version.cuda}, which needs driver {needed}, and "
            f"yours is {driver}. Update the driver, or run: {reinstall}"
        )
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"CUDA_VISIBLE_DEVICES is {visible!r}. To use it: unset CUDA_VISIBLE_DEVICES"
    return "CUDA does not start. To see why, run: python -c 'import torch; torch.cuda.init()'"
