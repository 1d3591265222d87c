"""out = softmax(input * scale + mask) along dim; a row with nothing kept gives zeros"""

import torch
from torch import Tensor

from ..common.checks import check_input, check_mask, check_number
from ..common.paths import Path, fastest_of
from .any_dim import launch_any_dim_softmax
from .any_dim import softmax_kernel as softmax_kernel  # learners' notebooks look for it here
from .few_rows import launch_few_rows, suits_few_rows
from .portable import launch_row_softmax, suits_row_softmax

launch_softmax = fastest_of(
    Path(suits_few_rows, launch_few_rows),  # too few wide rows to fill the GPU: a program a chunk
    Path(suits_row_softmax, launch_row_softmax),  # contiguous rows and an additive mask
    otherwise=launch_any_dim_softmax,
)


def check_softmax(input: Tensor, mask: Tensor | None, dim: int, scale: float, causal: bool) -> None:
    check_input("input", input, min_dims=2 if causal is True else 0)
    check_number("scale", scale)
    if isinstance(dim, bool) or not isinstance(dim, int):
        raise TypeError(f"dim must be an int, got {type(dim).__name__}")
    ndim = max(input.ndim, 1)
    if not -ndim <= dim < ndim:
        raise ValueError(f"dim must be between {-ndim} and {ndim - 1}, got {dim}")
    check_mask(mask, causal, input, input.shape)


def run_softmax(input: Tensor, mask: Tensor | None, dim: int, scale: float, causal: bool) -> Tensor:
    out = input.new_empty(input.shape)
    if out.numel() > 0:
        x, result = (input, out) if input.ndim > 0 else (input[None], out[None])
        with torch.cuda.device_of(x):
            launch_softmax(x, mask, dim % x.ndim, scale, causal, result)
    return out
