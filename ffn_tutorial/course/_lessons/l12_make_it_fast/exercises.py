"""Lesson 12's exercises. All but one are held to a budget."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import (
    Budget,
    Case,
    Exercise,
    Growth,
    Mistake,
    Workload,
    placeholder,
)


def _half(*shape: int) -> Tensor:
    return torch.randn(shape).half()


def _cases(make: Callable[..., tuple[Any, ...]], sizes: dict[str, tuple[int, ...]]) -> list[Case]:
    """The last is too large to interpret."""
    last = list(sizes)[-1]
    return [Case(why, functools.partial(make, *n), why == last) for why, n in sizes.items()]


# Coalescing


def _scaled(M: int, N: int) -> tuple[Tensor, Tensor]:
    return _half(M, N), _half(N)


FAST_SCALE = Exercise(
    "fast_scale",
    ("x", "scale"),
    lambda x, scale: x * scale,
    cases=_cases(_scaled, {"a small matrix": (3, 5), "a tall one": (40, 7), "large": (1001, 2050)}),
    mistakes=[
        Mistake(
            "scale-by-row",
            "Each row is multiplied by one factor, and each column should be.",
            "Your block now lies along a row. How many of `scale`'s values does it need?",
            lambda attempt: attempt.looks_like(lambda x, scale: x * scale[: len(x), None]),
        )
    ],
    max_launches=1,
    grows=Growth(_scaled, {"M": 3, "N": 5}, most={"M": 32_768, "N": 32_768}),
    realistic=Workload(lambda: (placeholder(4096, 4096), placeholder(4096))),
    budget=Budget(),
)

# Wide loads


def _image(M: int, N: int) -> tuple[Tensor]:
    return (torch.randint(0, 256, (M, N), dtype=torch.uint8),)


FAST_NEGATIVE = Exercise(
    "fast_negative",
    ("image",),
    lambda image: 255 - image,
    cases=_cases(_image, {"an odd width": (3, 5), "one row": (1, 33), "large": (1001, 8001)}),
    max_launches=1,
    grows=Growth(_image, {"M": 3, "N": 5}, most={"M": 32_768, "N": 32_768}),
    realistic=Workload(lambda: (placeholder(8192, 8001, dtype=torch.uint8),)),
    budget=Budget(),
)

# Reading once


def _rows(M: int, N: int) -> tuple[Tensor]:
    return (_half(M, N),)


def _padding_counts(attempt: Attempt) -> bool:
    def with_a_zero(x: Tensor, low: bool, high: bool) -> Tensor:
        most, least = x.amax(1), x.amin(1)
        return (most.clamp(min=0) if high else most) - (least.clamp(max=0) if low else least)

    ways = ((True, True), (True, False), (False, True))
    return any(attempt.looks_like(functools.partial(with_a_zero, low=a, high=b)) for a, b in ways)


FAST_RANGE = Exercise(
    "fast_range",
    ("x",),
    lambda x: x.amax(1) - x.amin(1),
    cases=[
        Case("a small matrix", lambda: _rows(3, 5)),
        Case("only positive values", lambda: (_half(3, 7) + 20,)),
        Case("only negative values", lambda: (_half(3, 7) - 20,)),
        Case("long rows", lambda: _rows(33, 100_001), compiled_only=True),
    ],
    mistakes=[
        Mistake(
            "padding-not-neutral",
            "A zero that is not in the row is taken for its largest or its smallest value.",
            "No one value of other= is harmless to both a maximum and a minimum. Can you use the "
            "mask again, after the load? And what do the two start from?",
            _padding_counts,
        ),
        Mistake(
            "one-other-for-both",
            "The infinity in the masked lanes is harmless to one extreme, and wins the other.",
            "No constant other= suits both. What could tl.where put in those lanes for the second?",
            lambda attempt: attempt.looks_like(lambda x: x[:, 0].abs() + torch.inf),
        ),
    ],
    grows=Growth(_rows, {"M": 3, "N": 5}, most={"M": 2048, "N": 2**19}),
    realistic=Workload(lambda: (placeholder(512, 131_072),)),
    budget=Budget(traffic=1.5),
)

# Split-K


def _tokens(K: int, M: int, N: int) -> tuple[Tensor, Tensor]:
    return _half(K, M), _half(K, N)


FAST_WEIGHT_GRADIENT = Exercise(
    "fast_weight_gradient",
    ("x", "grad"),
    lambda x, grad: x.T @ grad,
    cases=_cases(
        _tokens, {"a few tokens": (7, 3, 5), "full width": (150, 64, 64), "many": (70_001, 48, 64)}
    ),
    dtypes=(torch.float32,),
    has_products=True,
    fp32="sums",
    grows=Growth(_tokens, {"K": 7, "M": 3, "N": 5}, most={"K": 2**19, "M": 64, "N": 64}),
    realistic=Workload(lambda: (placeholder(2**18, 64), placeholder(2**18, 64)), flops=2**31),
    budget=Budget(traffic=2),
)

# Occupancy


def _programs_per_sm(warps: int, registers: int, shared_memory: int, skip: int = -1) -> int:
    limits = [32, 64 // warps, 65_536 // (32 * warps * registers)]
    limits += [233_472 // shared_memory] if shared_memory else []
    return min(limit for i, limit in enumerate(limits) if i != skip)


def _forgets(limit: int, cause: str, what: str, hint: str) -> Mistake:
    formula = functools.partial(_programs_per_sm, skip=limit)
    return Mistake(
        cause,
        f"The limit on {what} is missing, or too generous.",
        hint,
        lambda a: a.looks_like(formula),
    )


PROGRAMS_PER_SM = Exercise(
    "programs_per_sm",
    ("warps", "registers", "shared_memory"),
    _programs_per_sm,
    cases=[
        Case("short of warps", lambda: (8, 16, 1024)),
        Case("short of registers", lambda: (4, 168, 1024)),
        Case("short of shared memory", lambda: (4, 64, 98_304)),
        Case("very small programs", lambda: (1, 16, 512)),
        Case("no shared memory", lambda: (16, 40, 0)),
        Case("too large to run", lambda: (32, 128, 2048)),
    ],
    mistakes=[
        _forgets(1, "warps-forgotten", "warps", "How many warps can an SM hold?"),
        _forgets(
            2,
            "registers-forgotten",
            "registers",
            "`registers` is a thread's. How many threads does a program have?",
        ),
        _forgets(3, "shared-memory-forgotten", "shared memory", "Each program has its own share."),
        _forgets(0, "programs-forgotten", "programs", "An SM can keep track of only so many."),
    ],
    needs_kernel=False,
)

# Spills


def _centred(x: Tensor) -> Tensor:
    return x - x.mean(1, keepdim=True)


FAST_CENTRE = Exercise(
    "fast_centre",
    ("x",),
    _centred,
    cases=[
        Case("a mean far from zero", lambda: (_half(3, 5) + 4,)),
        *_cases(_rows, {"many rows": (37, 24), "large": (1001, 8000)}),
    ],
    max_launches=1,
    fp32="sums",
    grows=Growth(_rows, {"M": 3, "N": 5}, most={"N": 8192}),
    realistic=Workload(lambda: (placeholder(4096, 8192),)),
    budget=Budget(traffic=1.6),
)

# TMA


def _layer(M: int, N: int, K: int) -> tuple[Tensor, Tensor]:
    """A descriptor needs rows of a multiple of 16 bytes, so the widths are rounded up to that."""
    N, K = (-(-size // 8) * 8 for size in (N, K))
    return _half(M, K), _half(N, K)


TMA_LINEAR = Exercise(
    "tma_linear",
    ("x", "weight"),
    lambda x, weight: x @ weight.T,
    cases=_cases(
        _layer, {"one tile": (3, 8, 24), "ragged tiles": (130, 264, 72), "large": (1001, 904, 520)}
    ),
    max_launches=1,
    has_products=True,
    fp32="sums",
    grows=Growth(_layer, {"M": 3, "N": 8, "K": 24}, least={"N": 8, "K": 8}),
    realistic=Workload(lambda: (placeholder(4096, 4096),) * 2, flops=2 * 4096**3),
    budget=Budget(traffic=36, needs_tma=True),
)

EXERCISES = [
    FAST_SCALE,
    FAST_NEGATIVE,
    FAST_RANGE,
    FAST_WEIGHT_GRADIENT,
    PROGRAMS_PER_SM,
    FAST_CENTRE,
    TMA_LINEAR,
]
