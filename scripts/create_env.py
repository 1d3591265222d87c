"""Create the course's virtual environment. Needs only Python; `make` runs it.

Usage: python3 scripts/create_env.py FOLDER EXTRA
"""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

CPU_INDEX = "https://download.pytorch.org/whl/cpu"
# The newest release that the course has been tested with as a CPU build.
CPU_TORCH = "torch==2.13.0+cpu"
# PyPI's later releases are built for CUDA 13, which an older driver cannot run.
CUDA_12_TORCH = "torch==2.10.*"
CUDA_12_DRIVER, CUDA_13_DRIVER = 525, 580


def say(text: str) -> None:
    print(f"==> {text}", flush=True)


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def nvidia_driver() -> int:
    """The driver's release, such as 580, or 0 if there is no working GPU."""
    if not shutil.which("nvidia-smi"):
        return 0
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    release = subprocess.run(query, capture_output=True, text=True).stdout.partition(".")[0]
    return int(release) if release.isdecimal() else 0


def create(folder: Path) -> None:
    say(f"Creating a virtual environment in {folder}")
    try:
        venv.create(folder, with_pip=True, symlinks=True)
    except (subprocess.CalledProcessError, SystemExit):  # Debian ships ensurepip separately
        venv.create(folder, symlinks=True)
        if not succeeds(sys.executable, "-m", "pip", "--python", folder, "install", "pip"):
            sys.exit("This Python has no pip. On Debian or Ubuntu: sudo apt install python3-venv")


def install_cpu_torch(pip: list[str]) -> None:
    say("Installing PyTorch's CPU build, which is gigabytes smaller than the CUDA one")
    quickly = ["--no-deps", "--retries", "1", "--timeout", "20"]
    # A local mirror may have it. PyPI does not.
    if not succeeds(*pip, *quickly, CPU_TORCH) and not succeeds(
        *pip, *quickly, "--index-url", CPU_INDEX, "torch"
    ):
        say(f"Could not get it from {CPU_INDEX}, so the larger build from PyPI will be used")


def choose_torch(pip: list[str]) -> list[str]:
    """The requirement, if any, that keeps pip to a PyTorch that this machine can run."""
    driver = nvidia_driver()
    if driver >= CUDA_13_DRIVER:
        return []
    if driver >= CUDA_12_DRIVER:
        say(f"NVIDIA driver {driver} cannot run CUDA 13, so {CUDA_12_TORCH} will be used")
        return [CUDA_12_TORCH]
    if driver:
        say(f"This machine has a GPU, but its driver ({driver}) is too old for PyTorch")
        say(f"To use it: update the driver to {CUDA_13_DRIVER}, delete the environment, run make")
    else:
        say("No working NVIDIA GPU found")
    say("Kernels will run in Triton's interpreter")
    install_cpu_torch(pip)
    return []


def main(folder: Path, extra: str) -> None:
    if sys.platform != "linux":
        sys.exit(
            "Triton needs Linux. On Windows use WSL 2 or Colab; on macOS use Colab or a Linux VM."
        )
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before anything has checked)
        sys.exit(
            "Python 3.11 or newer is needed. Name one like this: make lab BASE_PYTHON=python3.12"
        )
    python = str(folder / "bin" / "python")
    if not (folder / "bin" / "pip").exists():
        create(folder)
    pip = [python, "-m", "pip", "install", "--disable-pip-version-check"]
    has_torch = any(folder.glob("lib/python*/site-packages/torch"))
    torch = [] if has_torch else choose_torch(pip)
    tool = "Sphinx" if extra == "book" else "JupyterLab"
    say(f"Installing Triton, {tool} and the course. This takes a few minutes, once")
    if subprocess.run([*pip, "--quiet", "--editable", f".[{extra}]", *torch]).returncode != 0:
        sys.exit("pip failed, for the reason above. Run make again once that is fixed.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
