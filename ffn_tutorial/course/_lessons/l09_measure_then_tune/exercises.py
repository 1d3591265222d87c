"""Lesson 09's exercises."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .... import reference
from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Case, Exercise, Growth, Mistake, Workload, placeholder
from ..tile_limit import without_spills
from .pretend_gpu import PretendGpu

# Timing


def _clock_readings(attempt: Attempt) -> list[tuple[int, bool]]:
    gpu = PretendGpu(*attempt.args)
    gpu.time_with(attempt.function)
    return gpu.readings


def _stops_early(attempt: Attempt) -> bool:
    return any(busy for _, busy in _clock_readings(attempt)[-1:])


def _starts_early(attempt: Attempt) -> bool:
    return any(busy for _, busy in _clock_readings(attempt)[:1])


def _is_a_total(attempt: Attempt) -> bool:
    counts = [calls for calls, _ in _clock_readings(attempt)]
    timed = max(counts, default=0) - min(counts, default=0)
    return timed > 1 and abs(float(attempt.output) / (timed * attempt.args[0]) - 1) < 0.06


SECONDS_PER_CALL = Exercise(
    "seconds_per_call",
    ("kernel_seconds", "compile_seconds"),
    lambda kernel_seconds, compile_seconds: kernel_seconds,
    cases=[
        Case("a kernel that is compiled already", lambda: (0.002, 0.0)),
        Case("a kernel that compiles at its first call", lambda: (0.002, 3.0)),
        Case("a slower kernel", lambda: (0.07, 30.0)),
    ],
    mistakes=[
        Mistake(
            "clock-stopped-early",
            "The clock stops while the GPU is still working, so only the launches are timed.",
            "A launch returns as soon as the work is queued. What makes Python wait for the GPU?",
            _stops_early,
        ),
        Mistake(
            "clock-started-early",
            "The clock starts while the GPU is still busy with earlier work, which gets counted.",
            "Has the warm-up finished when you first read the clock?",
            _starts_early,
        ),
        Mistake(
            "compilation-timed",
            "The first call is timed, and it includes the compilation.",
            "What should happen to a kernel before the clock starts?",
            lambda attempt: attempt.retry(attempt.args[0], 0.0).values_are_right,
        ),
        Mistake(
            "total-not-divided",
            "This is the time of all the calls together, and not of one.",
            "How many calls ran between your two readings of the clock?",
            _is_a_total,
        ),
    ],
    call=lambda timer, *seconds: PretendGpu(*seconds).time_with(timer),
    needs_kernel=False,
)

# The roofline


def _least_time(
    M: int, N: int, K: int, itemsize: int, bytes_per_s: float, flops_per_s: float,
    combine: Callable[[float, float], float] = max,
) -> float:  # fmt: skip
    moving = (M * K + K * N + M * N) * itemsize / bytes_per_s
    return combine(moving, 2 * M * N * K / flops_per_s)


def _combines(*ways: Callable[[float, float], float]) -> Callable[[Attempt], bool]:
    formulas = [functools.partial(_least_time, combine=way) for way in ways]
    return lambda attempt: any(map(attempt.looks_like, formulas))


def _flops_follow_itemsize(attempt: Attempt) -> bool:
    M, N, K, *_, flops_per_s = attempt.args
    narrow, wide = (attempt.retry(M, N, K, size, 1e30, flops_per_s) for size in (2, 4))
    return narrow.values_are_right and not wide.values_are_right


def _miscounts_bytes(attempt: Attempt) -> bool:
    """Wrong as it stands, and right once memory is too fast to matter."""
    *sizes, _, flops_per_s = attempt.args
    return attempt.retry(*sizes, 1e30, flops_per_s).values_are_right


LEAST_TIME = Exercise(
    "least_time",
    ("M", "N", "K", "itemsize", "bytes_per_s", "flops_per_s"),
    _least_time,
    cases=[
        Case("slow arithmetic", lambda: (3, 5, 7, 2, 100.0, 10.0)),
        Case("slow memory", lambda: (3, 5, 7, 2, 10.0, 100.0)),
        Case("one token in fp32", lambda: (1, 8192, 2048, 4, 1e12, 1e14)),
        Case("many tokens", lambda: (4096, 8192, 2048, 2, 1e12, 1e14)),
        Case("many tokens in fp32", lambda: (4096, 8192, 2048, 4, 1e12, 1e14)),
        Case("one token in fp8", lambda: (1, 8192, 2048, 1, 1e12, 1e14)),
    ],
    mistakes=[
        Mistake(
            "limits-not-overlapped",
            "The two times are added, or the shorter is taken.",
            "A GPU moves data and computes at the same time. When are both jobs done?",
            _combines(min, lambda moving, computing: moving + computing),
        ),
        Mistake(
            "flops-halved",
            "The count of flops is half of what it should be.",
            "Each term of a dot product takes how many operations?",
            _combines(lambda moving, computing: max(moving, computing / 2)),
        ),
        Mistake(
            "flops-follow-itemsize",
            "The time for the arithmetic changes with `itemsize`, and it should not.",
            "Does a wider number take more operations, or more bytes?",
            _flops_follow_itemsize,
        ),
        Mistake(
            "bytes-miscounted",
            "The time for the arithmetic is right, and the time for the bytes is not.",
            "Three matrices pass through memory once each. Did you count elements, or bytes?",
            _miscounts_bytes,
        ),
    ],
    needs_kernel=False,
    roundings=64,
)

# A persistent kernel


def _launch_persistent(
    kernel: Any, a: Tensor, b: Tensor, programs: int, block_m: int = 32, block_n: int = 32
) -> Tensor:
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty((M, N))
    block_m, block_n = without_spills(a, block_m, block_n)
    kernel[(programs,)](a, b, c, M, N, K, BLOCK_M=block_m, BLOCK_N=block_n, BLOCK_K=32)
    return c


def _product(label: str, m: int, k: int, n: int, programs: int, dtype: torch.dtype) -> Case:
    def make() -> tuple[Tensor, Tensor, int]:
        return torch.randn(m, k).to(dtype), torch.randn(k, n).to(dtype), programs

    return Case(label, make, compiled_only=dtype == torch.bfloat16)


def _with_tile(label: str, block_m: int, block_n: int) -> Case:
    product = _product(label, 70, 5, 100, 3, torch.float16)
    return Case(label, lambda: (*product.make(), block_m, block_n))


def _one_tile_each(attempt: Attempt) -> bool:
    stores = [access.program for access in attempt.accesses if access.kind == "store"]
    once_each = len(stores) == len(set(stores)) == attempt.args[2]
    return once_each and not attempt.values_are_right and bool(attempt.unwritten.any())


def _shares_tiles(attempt: Attempt) -> bool:
    """Programs collide, though one program alone does the job cleanly."""
    a, b, _, *tile = attempt.args
    return attempt.collision is not None and attempt.retry(a, b, 1, *tile).is_clean


PERSISTENT_KERNEL = Exercise(
    "persistent_kernel",
    ("a", "b", "programs", "BLOCK_M", "BLOCK_N"),
    lambda a, b, *launch: reference.matmul(a, b),
    cases=[
        _product("six tiles for two programs", 64, 20, 96, 2, torch.float16),
        _product("tiles that do not divide among the programs", 70, 40, 150, 4, torch.float16),
        _product("more programs than tiles", 40, 40, 20, 5, torch.float16),
        _product("one program for many tiles", 290, 5, 100, 1, torch.float16),
        _with_tile("tall tiles", 64, 16),
        _with_tile("wide tiles", 16, 64),
        _product("a large bf16 product", 1100, 300, 900, 37, torch.bfloat16),
    ],
    mistakes=[
        Mistake(
            "one-tile-each",
            "Each program computes one tile and stops, so the tiles beyond the grid are skipped.",
            "The grid no longer grows with the output. Which tiles are left for program 0?",
            _one_tile_each,
        ),
        Mistake(
            "tiles-skipped-or-repeated",
            "The tile order repeats tiles: several programs compute the same one.",
            "List the tiles of program 0 and of program 1. Where does each start, and how far "
            "does it step?",
            _shares_tiles,
        ),
    ],
    call=_launch_persistent,
    has_products=True,
    grows=Growth(
        lambda M, K, N: (torch.randn(M, K).half(), torch.randn(K, N).half(), 2),
        {"M": 3, "K": 5, "N": 7},
    ),
    writes_once=True,
    realistic=Workload(
        lambda: (placeholder(4096, 4096), placeholder(4096, 4096), 264, 64, 128), flops=2 * 4096**3
    ),
)

# One token


def _token(label: str, n: int, k: int, dtype: torch.dtype, compiled_only: bool = False) -> Case:
    return Case(
        label, lambda: (torch.randn(k).to(dtype), torch.randn(n, k).to(dtype)), compiled_only
    )


def _large_terms() -> tuple[Tensor, Tensor]:
    """Each product is beyond fp16, and neighbours nearly cancel."""
    signs = torch.tensor([1.0, -1.0]).repeat(20)
    return torch.full((40,), 300.0).half(), (300 * signs + 4 * torch.randn(6, 40)).half()


def _sums_one_block(attempt: Attempt, which: int) -> bool:
    def formula(x: Tensor, weight: Tensor, block: int) -> Tensor:
        return weight.split(block, 1)[which] @ x.split(block)[which]

    return any(attempt.looks_like(functools.partial(formula, block=2**p)) for p in range(3, 13))


def _needs_fp32(attempt: Attempt) -> bool:
    wide = [x.float() for x in attempt.args]
    is_half = attempt.dtype in (torch.float16, torch.bfloat16)
    return is_half and not attempt.values_are_right and attempt.retry(*wide).is_clean


MATVEC = Exercise(
    "matvec",
    ("x", "weight"),
    lambda x, weight: weight @ x,
    cases=[
        _token("a small layer", 3, 5, torch.float32),
        Case("fp16 terms too large for fp16", _large_terms),
        _token("many rows", 70, 24, torch.float16),
        _token("long rows", 2, 2100, torch.float32),
        _token("a large bf16 layer", 1001, 9000, torch.bfloat16, compiled_only=True),
    ],
    mistakes=[
        Mistake(
            "row-cut-short",
            "Only the first block of each row is summed.",
            "What happens to the terms beyond your block's width?",
            lambda attempt: _sums_one_block(attempt, 0),
        ),
        Mistake(
            "accumulator-overwritten",
            "Only the last block of each row is summed: each turn overwrites the accumulator.",
            "Does your loop add to the running sum, or replace it?",
            lambda attempt: _sums_one_block(attempt, -1),
        ),
        Mistake(
            "half-precision-accumulator",
            "The terms are multiplied or added in half precision, where they overflow or round.",
            "tl.dot widened its products for you, and * does not. When should the values become "
            "fp32?",
            _needs_fp32,
        ),
    ],
    max_launches=1,
    grows=Growth(
        lambda N, K: (torch.randn(K), torch.randn(N, K)),
        {"N": 3, "K": 5},
        most={"K": 65_536},
    ),
    fp32="all",
    realistic=Workload(lambda: (placeholder(8192), placeholder(4096, 8192))),
)

EXERCISES = [SECONDS_PER_CALL, LEAST_TIME, PERSISTENT_KERNEL, MATVEC]
