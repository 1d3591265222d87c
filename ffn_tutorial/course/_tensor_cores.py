"""The one question about the GPU that a lesson's launcher asks before it chooses a tile."""

import torch


def has_tensor_cores(x: torch.Tensor) -> bool:
    """Whether `tl.dot` on blocks of `x` runs on tensor cores. Without them, large tiles spill.

    It is false only on a T4: for any dtype but fp16, and for fp16 until they have been turned on.
    """
    if not isinstance(x, torch.Tensor):
        raise TypeError(f"x must be a torch.Tensor, got {type(x).__name__}")
    from ..kernels.common.device import KNOWN_GPUS  # this loads Triton, which waits for setup()
    from ..kernels.common.device import has_tensor_cores as has_them

    is_on_no_gpu = not x.is_cuda and x.device not in KNOWN_GPUS
    return is_on_no_gpu or has_them(x)
