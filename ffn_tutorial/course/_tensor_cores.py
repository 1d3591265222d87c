"""The one question about the GPU that a lesson's launcher asks before it chooses a tile."""

import torch


def has_tensor_cores(x: torch.Tensor) -> bool:
    """Whether `tl.dot` on blocks of `x` runs on tensor cores. Without them, large tiles spill.

    It is false only on a T4: for any dtype but fp16, and for fp16 until they have been turned on.
    """
    from ..kernels.common.device import describe_gpu

    gpu = describe_gpu(x.device)
    return gpu.arch != 75 or (gpu.turing_mma and x.dtype == torch.float16)
