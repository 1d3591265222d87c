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


def say(text: str) -> None:
    print(f"==> {text}", flush=True)


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def has_gpu() -> bool:
    return shutil.which("nvidia-smi") is not None and succeeds("nvidia-smi", "-L")


def create(folder: Path) -> None:
    say(f"Creating a virtual environment in {folder}")
    try:
        venv.create(folder, with_pip=True, symlinks=True)
    except (subprocess.CalledProcessError, SystemExit):  # Debian ships ensurepip separately
        venv.create(folder, symlinks=True)
        if not succeeds(sys.executable, "-m", "pip", "--python", folder, "install", "pip"):
            sys.exit("This Python has no pip. On Debian or Ubuntu: sudo apt install python3-venv")


def install_cpu_torch(pip: list[str]) -> None:
    say("No NVIDIA GPU found, so kernels will run in Triton's interpreter")
    say("Installing PyTorch's CPU build, which is gigabytes smaller than the CUDA one")
    quickly = ["--no-deps", "--retries", "1", "--timeout", "20"]
    # A local mirror may have it. PyPI does not.
    if not succeeds(*pip, *quickly, CPU_TORCH) and not succeeds(
        *pip, *quickly, "--index-url", CPU_INDEX, "torch"
    ):
        say(f"Could not get it from {CPU_INDEX}, so the larger build from PyPI will be used")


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
    if not has_torch and not has_gpu():
        install_cpu_torch(pip)
    say("Installing Triton, JupyterLab and the course. This takes a few minutes, once")
    if subprocess.run([*pip, "--quiet", "--editable", f".[{extra}]"]).returncode != 0:
        sys.exit("pip failed, for the reason above. Run make again once that is fixed.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
