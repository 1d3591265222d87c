"""The product on sm_90, at any shape: which inputs to copy first, and which kernel to launch."""

import functools
import itertools
from typing import Any, NamedTuple

from torch import Tensor

from ..common.device import Gpu, describe_gpu
from ..common.shapes import cdiv
from ..common.tiles import Tile, dot_precision
from ..tuning.cost_model import time_to_copy, timed_plan
from ..tuning.plans import PAIRED_TILE, Plan, Product, persistent_plan
from ..tuning.tma import MOST_INDEX, can_describe, is_ragged, is_transposed
from .aligning import as_aligned_vectors, with_aligned_rows
from .hopper import can_persist, launch_hopper_matmul
from .swapped import launch_swapped_matmul

# These serve a product, and are no step of a formula.
HELPER_KERNELS = ("aligning_kernel", "add_parts_kernel")


class Operand(NamedTuple):
    """How an input lies in memory."""

    is_usable: bool  # by a descriptor, as it is
    starts_mid_sector: bool  # some of its rows do
    runs_along_k: bool

    @classmethod
    def of(cls, x: Tensor) -> "Operand":
        """x has K as its last dimension."""
        return cls(can_describe(x), is_ragged(x), not is_transposed(x))


ALIGNED = Operand(is_usable=True, starts_mid_sector=False, runs_along_k=True)


def families_for(precision: str, a: Operand, b: Operand, persists: bool) -> tuple[str, ...]:
    if not (a.is_usable and b.is_usable) or (precision == "tf32" and not a.runs_along_k):
        return ()
    if precision == "half":
        return ("persistent", "swapped") if persists else ("swapped",)
    return (
        ("tf32 through registers",) if precision == "tf32" and not b.runs_along_k else (precision,)
    )


@functools.lru_cache(maxsize=4096)
def copies_and_plan(
    gpu: Gpu, M: int, N: int, K: int, precision: str, a: Operand, b: Operand, widest: int
) -> tuple[bool, bool, Plan]:
    """Whether to copy a, whether to copy b, and the plan after that.

    widest: of a persistent tile, or 0 if the epilogue allows none.
    """

    def gains(x: Operand) -> bool:
        return (
            not x.is_usable or x.starts_mid_sector or (precision == "tf32" and not x.runs_along_k)
        )

    options = []
    for copy_a, copy_b in itertools.product({False, gains(a)}, {False, gains(b)}):
        left, right = ALIGNED if copy_a else a, ALIGNED if copy_b else b
        if families := families_for(precision, left, right, widest > 0):
            ragged = (left.starts_mid_sector, right.starts_mid_sector)
            product = Product(M, N, K, families, "launch", ragged, widest=widest)
            time, plan = timed_plan(gpu, product)
            row = K * (2 if precision == "half" else 4)
            time += copy_a * time_to_copy(M * row) + copy_b * time_to_copy(N * row)
            options.append((time, copy_a, copy_b, plan))
    return min(options)[1:]


def unaligned_plan(gpu: Gpu, N: int, K: int, runs_along_k: bool) -> Plan:
    """Narrow loads cannot be pipelined, so each SM needs many programs to keep them coming."""
    tile = (
        Tile(16, 32, 128, warps=4, stages=2)
        if runs_along_k
        else Tile(16, 64, 32, warps=4, stages=1)
    )
    tiles, on_an_sm = cdiv(N, tile.n), 4 if runs_along_k else 8
    parts = max(min(on_an_sm * gpu.sms // tiles, K // 128, 64), 1)
    return Plan("unaligned", tile, tiles * parts, 1, parts)


def suits_planned_matmul(a: Tensor, b: Tensor, *rest: Any) -> bool:
    """Unless it has 16 bits and is aligned, a small product is quicker in one portable launch."""
    (M, K), N = a.shape, b.shape[1]
    if describe_gpu(a.device).arch != 90 or min(M, N, K) == 0 or max(M, N, K) >= MOST_INDEX // 32:
        return False
    if K > 128 and N * K >= 2**15:
        return True
    return a.element_size() == 2 and N % 8 == 0 and can_describe(a) and can_describe(b)


def launch_planned_matmul(
    a: Tensor, b: Tensor, bias: Tensor | None, activation: Any, residual: Tensor | None, out: Tensor
) -> None:
    (M, K), N = a.shape, b.shape[1]
    gpu, left, right = describe_gpu(a.device), Operand.of(a), Operand.of(b.T)
    precision = "half" if a.element_size() == 2 else dot_precision(a.dtype).replace("ieee", "fp32")
    persists = precision == "half" and can_persist(residual, out)
    # With both an activation and a residual, the widest tile would spill.
    widest = persists * (256 if activation is None or residual is None else 128)

    has_unit_stride = min(b.stride()) == 1 and max(b.stride()) < MOST_INDEX
    if precision == "half" and M <= 16 and not right.is_usable and has_unit_stride:
        # With so few rows, copying b would take longer than the product.
        copy_a, copy_b, plan = (
            not left.is_usable,
            False,
            unaligned_plan(gpu, N, K, right.runs_along_k),
        )
    else:
        copy_a, copy_b, plan = copies_and_plan(gpu, M, N, K, precision, left, right, widest)
    has_busy_epilogue = activation is not None and K <= 1024
    if persists and has_busy_epilogue and cdiv(M, 128) * cdiv(N, 128) >= 4 * gpu.sms and M > 16:
        plan = persistent_plan(PAIRED_TILE, 2 * gpu.sms, M, N)

    if copy_a:
        a = with_aligned_rows(a)
    if copy_b:  # in the order that it has, where that will do
        along_k = right.runs_along_k or precision == "tf32"
        b = with_aligned_rows(b.T).T if along_k else with_aligned_rows(b)
    bias = as_aligned_vectors(bias)
    if plan.family == "persistent":
        launch_hopper_matmul(a, b, bias, activation, residual, out, plan)
    else:
        launch_swapped_matmul(a, b, bias, activation, as_aligned_vectors(residual), out, plan)
