"""The portable kernel through the launch cache. For a few tokens, the launch is most of the time."""

import functools

from torch import Tensor

from ..common.device import describe_gpu
from ..common.shapes import cdiv
from ..tuning.launch_cache import relaunch
from .portable import rmsnorm_block, rmsnorm_kernel

cached_block = functools.lru_cache(maxsize=1024)(rmsnorm_block)


def suits_cached_rmsnorm(x: Tensor, weight: Tensor, eps: float, out: Tensor) -> bool:
    if not (x.is_contiguous() and weight.is_contiguous() and 0 < x.numel() < 2**31):
        return False
    are_aligned = x.data_ptr() % 16 == 0 and weight.data_ptr() % 16 == 0
    return are_aligned and describe_gpu(x.device).arch > 0


def launch_cached_rmsnorm(x: Tensor, weight: Tensor, eps: float, out: Tensor) -> None:
    width = weight.numel()
    n_rows = x.numel() // width
    rows, cols, warps = cached_block(width)
    relaunch(
        rmsnorm_kernel, cdiv(n_rows, rows), (x.device, x.dtype, out.dtype, width),
        x, weight, out, n_rows, width, width, 1, 1, float(eps), rows, cols, width <= cols,
        num_warps=warps,
    )  # fmt: skip
