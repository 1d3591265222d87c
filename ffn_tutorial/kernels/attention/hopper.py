"""When attention takes its sm_90 kernel. That is in Gluon, which is imported only if it is needed."""

from typing import Any

import triton
from torch import Tensor

from ..common.checks import INTERPRETED
from ..common.device import describe_gpu
from ..tuning.tma import can_describe_heads
from .heads import has_one_row

# Gluon is experimental, and has no interpreter. Any other release takes the portable kernel.
KNOWS_GLUON = triton.__version__.startswith(("3.6.", "3.7.", "3.8.", "3.9."))


def suits_tma(tensors: tuple[Tensor, ...], mask: Tensor | None, lengths: Tensor | None) -> bool:
    """A mask with a row for each query is quicker in the portable kernels, which pipeline it.

    TMA knows nothing of `lengths`, and would load the keys past them.
    """
    if describe_gpu(tensors[0].device).arch != 90 or lengths is not None:
        return False
    return all(map(can_describe_heads, tensors)) and (mask is None or has_one_row(mask))


def suits_hopper_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, lengths: Tensor | None, scale: float,
    causal: bool, out: Tensor, *rest: Any,
) -> bool:  # fmt: skip
    """It takes the maximum before it scales, so the scale must be positive."""
    has_gluon = KNOWS_GLUON and not INTERPRETED.value
    has_registers = mask is None or max(q.shape[3], v.shape[3]) <= 128
    return (
        has_gluon and has_registers and scale > 1e-30 and suits_tma((q, k, v, out), mask, lengths)
    )


def launch_hopper_attention(*arguments: Any) -> None:
    from .specialised import launch_specialised_attention

    launch_specialised_attention(*arguments)
