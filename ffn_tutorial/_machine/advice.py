"""Advice for a machine that may have neither PyTorch nor Triton, so it imports neither."""

COLAB_GPU_ADVICE = (
    "This Colab runtime has no GPU. To get one, choose Runtime > Change runtime type > T4 GPU. That "
    "starts a new machine, so upload any files again, and run the first cell again."
)


def missing_triton_advice(system: str) -> str:
    if system == "darwin":
        return "Triton has no macOS build. Use Google Colab, or a Linux virtual machine."
    if system == "win32":
        return "Triton has no official Windows build. Use WSL 2, or Google Colab."
    return "Triton is not installed. Run: pip install 'triton>=3.6'"
