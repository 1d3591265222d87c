"""Attention's tiles, for each kernel and each kind of GPU."""

from typing import Any

from torch import Tensor

from ..common.device import INTERPRETER, describe_gpu
from ..common.shapes import next_power_of_2
from ..common.tiles import dot_precision


def tile_options(
    kernel: str, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *others: Tensor
) -> dict[str, Any]:
    width = max(next_power_of_2(max(q.shape[3], v.shape[3])), 16)
    m, n, warps, stages = (16 if kernel == "few" else 64), 64, 4, 2
    return {
        "D": q.shape[3], "D_V": v.shape[3], "BLOCK_M": m, "BLOCK_N": n, "BLOCK_D": width,
        "PRECISION": dot_precision(q.dtype), "num_warps": warps, "num_stages": stages,
    }  # fmt: skip
