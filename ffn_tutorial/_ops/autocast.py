"""Following torch.autocast: each op casts its inputs as PyTorch's matching op would."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..kernels.common.checks import FLOAT_DTYPES


def autocast_dtype(x: Any) -> torch.dtype | None:
    """The dtype of products, if autocast is on for x's device."""
    if not isinstance(x, Tensor) or not (x.is_cuda or x.is_cpu):
        return None
    device = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


def cast(x: Any, dtype: torch.dtype) -> Any:
    """Anything that autocast would not cast is left for the input checks to see."""
    return x.to(dtype) if isinstance(x, Tensor) and x.dtype in FLOAT_DTYPES else x


def dtype_chosen_by(op: Callable[[Tensor], Tensor], x: Tensor) -> torch.dtype:
    """Whether `op` runs in fp32 depends on the device and the release, so ask it, with no data."""
    return op(x.new_empty((0, 1))).dtype if x.dtype in FLOAT_DTYPES else x.dtype
