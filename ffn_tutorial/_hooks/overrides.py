"""Stepping outside PyTorch's `__torch_function__` overrides."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from .guard import private_api


def without_overrides() -> AbstractContextManager[Any]:
    """While active, no TorchFunctionMode or tensor subclass sees a call."""
    with private_api("PyTorch", "watch a launcher's tensors"):
        return torch._C.DisableTorchFunction()
