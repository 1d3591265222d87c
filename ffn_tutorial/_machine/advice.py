"""Advice for a machine that may have neither PyTorch nor Triton, so it imports neither."""


def missing_triton_advice(system: str) -> str:
    if system == "darwin":
        return "Triton has no macOS build. Use Google Colab, or a Linux virtual machine."
    if system == "win32":
        return "Triton has no official Windows build. Use WSL 2, or Google Colab."
    return "Triton is not installed. Run: pip install 'triton>=3.6'"
