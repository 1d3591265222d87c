"""The largest tile that a harness gives to a learner's product."""

from torch import Tensor

from .._tensor_cores import has_tensor_cores


def without_spills(a: Tensor, block_m: int, block_n: int) -> tuple[int, int]:
    """That tile, unless four warps with no tensor cores would spill it."""
    return (block_m, block_n) if block_m * block_n <= 32 * 64 or has_tensor_cores(a) else (32, 64)
