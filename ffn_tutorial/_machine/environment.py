"""Choosing between the GPU and Triton's interpreter, and proving that the choice works."""

import importlib.util
import os
import sys

import torch

from .._hooks.imitation import IMITATE, asked_to_imitate, imitate_if_asked
from .advice import COLAB_GPU_ADVICE, missing_triton_advice
from .unused_gpu import unused_gpu

REQUIRE_GPU = "FFN_TUTORIAL_REQUIRE_GPU"


class SetupError(OSError):
    """This machine cannot run the course as it stands. The message says what to do."""


def switch_is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "on", "yes", "y")


def choose_device() -> torch.device:
    """The GPU if there is one and TRITON_INTERPRET is not set; otherwise turn the interpreter on."""
    if importlib.util.find_spec("triton") is None:
        advice = [missing_triton_advice(sys.platform), *_without_a_gpu_on_colab()]
        raise SetupError("\n".join(advice))
    interpret = switch_is_on("TRITON_INTERPRET") or not torch.cuda.is_available()
    if interpret and switch_is_on(REQUIRE_GPU):
        why = "TRITON_INTERPRET is set" if torch.cuda.is_available() else "PyTorch sees no GPU"
        raise SetupError(f"{REQUIRE_GPU} is set, but {why}. `ffn-tutorial doctor` says more.")
    if interpret and "triton" not in sys.modules:
        os.environ["TRITON_INTERPRET"] = "1"
    # Triton 3.9 warns at its first compilation unless this is given a value; 1 is its default.
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")

    from ..kernels.common.checks import INTERPRETED

    if interpret != INTERPRETED.value:
        raise SetupError(
            "Triton was imported before its interpreter could be turned "
            f"{'on' if interpret else 'off'}. Restart Python (in a notebook: Kernel > Restart) and "
            "call ffn_tutorial.course.setup() before importing triton or transformers."
        )
    try:
        imitate_if_asked()
    except ValueError as error:
        raise SetupError(str(error)) from None
    return torch.device("cpu" if interpret else "cuda")


def describe_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def _without_a_gpu_on_colab() -> list[str]:
    is_colab = "google.colab" in sys.modules or "COLAB_RELEASE_TAG" in os.environ
    return [COLAB_GPU_ADVICE] if is_colab and not torch.cuda.is_available() else []


def notes_on_imitation(device: torch.device) -> list[str]:
    if (target := asked_to_imitate()) is None:
        return []
    if device.type == "cpu":
        return [f"{IMITATE} is set, but no GPU is in use, so nothing is imitated."]
    return [f"The {target.example} is imitated. Results are real, but no time here is that GPU's."]


def notes_on(device: torch.device) -> list[str]:
    """Why this is not the device that the user may expect."""
    if device.type == "cuda":
        return notes_on_imitation(device)
    unused = unused_gpu()
    return ([unused] if unused else _without_a_gpu_on_colab()) + notes_on_imitation(device)


def print_notes_on(device: torch.device) -> None:
    for note in notes_on(device):
        print(f"Note: {note}", flush=True)


def dtype_name(dtype: torch.dtype) -> str:
    """As in fp32 and bf16. Saved benchmark results hold these names."""
    return str(dtype).removeprefix("torch.").replace("bfloat", "bf").replace("float", "fp")


def half_dtype(device: torch.device) -> torch.dtype:
    """bf16 where the hardware has it. A T4 does not, and Triton's interpreter needs repairs for it."""
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return torch.float16


def run_tiny_kernel(device: torch.device) -> None:
    """Run a kernel with a loop, a product and a mask. Some installs return zeros in silence."""
    import triton

    from .. import matmul

    a = torch.arange(6.0).view(2, 3)
    versions = f"torch {torch.__version__}, Triton {triton.__version__}"
    advice = (
        "pip install --upgrade 'triton>=3.7' 'numpy>=2'"
        if device.type == "cpu"
        else "pip install --force-reinstall torch  (it brings the Triton that matches it), and "
        "make sure that a C compiler and Python's headers are installed"
    )
    try:
        got = matmul(a.to(device), a.T.to(device)).cpu()
    except Exception as error:
        raise SetupError(
            f"A tiny kernel failed with {versions}: {error!r}. Try: {advice}"
        ) from error
    if not torch.equal(got, a @ a.T):
        raise SetupError(f"A tiny kernel gave a wrong answer with {versions}. Try: {advice}")
