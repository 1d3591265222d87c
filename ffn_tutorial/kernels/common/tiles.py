"""What every matrix product shares: the order of its tiles, and one step of its K loop."""

import torch
import triton
import triton.language as tl

from .checks import INTERPRETED


@triton.jit
def grouped_tile(index, tiles_m, tiles_n, GROUP_M: tl.constexpr):
    """The (row, column) of the index-th tile, going down GROUP_M rows before moving right.

    Programs that run at the same time then share rows of A and columns of B in the L2 cache.
    """
    tiles_per_group = GROUP_M * tiles_n
    first_m = index // tiles_per_group * GROUP_M
    height = tl.minimum(tiles_m - first_m, GROUP_M)  # the last group may be shorter
    within = index % tiles_per_group
    return first_m + within % height, within // height


@triton.jit
def dot(a, b, acc, PRECISION: tl.constexpr = None):
    """acc + a @ b."""
    if INTERPRETED:  # the interpreter would multiply bf16's raw bits as integers
        a, b = a.to(tl.float32), b.to(tl.float32)
    return tl.dot(a, b, acc, input_precision=PRECISION)


def dot_precision(dtype: torch.dtype) -> str:
    """Triton rounds fp32 factors to TF32 by default. Do so only where PyTorch would."""
    if dtype == torch.float32 and torch.version.hip is None:
        return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"
    return "ieee"
