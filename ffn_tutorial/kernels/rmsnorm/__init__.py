"""out = x / sqrt(mean(x², last dimension) + eps) * weight"""

import torch
from torch import Tensor

from ..common.checks import check_input, check_like, check_number
from ..common.paths import Path, fastest_of
from .cached import launch_cached_rmsnorm, suits_cached_rmsnorm
from .portable import launch_portable_rmsnorm
from .portable import rmsnorm_kernel as rmsnorm_kernel  # learners' notebooks look for it here

# The portable kernel already runs at the speed of a copy, so there is no other.
launch_rmsnorm = fastest_of(
    Path(suits_cached_rmsnorm, launch_cached_rmsnorm),  # NVIDIA, contiguous: a cheaper launch
    otherwise=launch_portable_rmsnorm,
)


def check_rmsnorm(x: Tensor, weight: Tensor, eps: float) -> None:
    check_input("x", x, min_dims=1)
    check_like("weight", weight, x, x.shape[-1:])
    check_number("eps", eps)


def run_rmsnorm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    out = x.new_empty(x.shape)
    with torch.cuda.device_of(x):
        launch_rmsnorm(x, weight, eps, out)
    return out
