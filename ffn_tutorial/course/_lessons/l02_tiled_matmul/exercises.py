"""Lesson 02's exercises."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .... import reference
from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Case, Exercise, Growth, Mistake, Workload, placeholder
from ..faults import Fault, mistakes_for
from .mistakes import BATCH_MISTAKES, K_LOOP_MISTAKES, MATMUL_MISTAKES, cancelling_factors

_HALF = torch.float16


def _factors(M: int, K: int, N: int, dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
    return torch.randn(M, K).to(dtype), torch.randn(K, N).to(dtype)


def _transposes_a_square(attempt: Attempt) -> bool:
    return attempt.retry(torch.randn(8, 8)).looks_like(torch.t)


def _runs_into_the_next_row(attempt: Attempt) -> bool:
    """The store has a mask, yet it lets through a lane to the right of a narrow matrix."""
    stores = [a for a in attempt.retry(torch.randn(3, 5)).accesses if a.kind == "store"]
    tiles = [store.active for store in stores if store.active.ndim == 2]
    return any(active[:3, 5:].any() and not active[3:].all() for active in tiles)


def _insisting_on_contiguous(launcher: Callable[[Tensor], Any], x: Tensor) -> Any:
    out = launcher(x)
    if isinstance(out, Tensor) and out.shape == x.shape and not out.is_contiguous():
        raise Fault("output-not-contiguous")
    return out


_COPY_FAULTS = {
    "output-not-contiguous": (
        "The result is not contiguous.",
        "Which strides does empty_like give to the copy of a transposed matrix?",
    )
}

TILED_COPY = Exercise(
    "tiled_copy",
    ("x",),
    Tensor.clone,
    cases=[
        Case("less than one tile", lambda: (torch.randn(3, 5),)),
        Case("several tiles, with ragged edges", lambda: (torch.randn(35, 70),)),
        Case("a transposed matrix", lambda: (torch.randn(37, 70).T,)),
        Case("every other column", lambda: (torch.randn(38, 150).half()[:, 1:141:2],)),
        Case("the first columns of a wider matrix", lambda: (torch.randn(3, 9)[:, :5],)),
        Case("one row, expanded", lambda: (torch.randn(1, 37).expand(35, 37),)),
    ],
    mistakes=[
        Mistake(
            "strides-swapped",
            "The row and column strides are swapped, so the matrix comes out transposed.",
            "Which stride is the distance to the next row? Which range should it multiply?",
            _transposes_a_square,
        ),
        Mistake(
            "column-mask-missing",
            "Lanes beyond the last column are not masked, so they run on into the next row.",
            "Does your mask compare the column indices with N, as well as the rows with M?",
            _runs_into_the_next_row,
        ),
        *mistakes_for(_COPY_FAULTS),
    ],
    call=_insisting_on_contiguous,
    grows=Growth(lambda M, N: (torch.randn(M, N),), {"M": 3, "N": 5}),
    realistic=Workload(lambda: (placeholder(4096, 4096),)),
)

_CANCELLING = Case("small terms between two large ones", lambda: cancelling_factors(_HALF))

ONE_TILE_MATMUL = Exercise(
    "one_tile_matmul",
    ("a", "b"),
    reference.matmul,
    cases=[
        Case("one turn of the loop", lambda: _factors(16, 16, 16)),
        Case("three turns of the loop", lambda: _factors(16, 48, 16)),
        _CANCELLING,
    ],
    mistakes=K_LOOP_MISTAKES,
    has_products=True,
    # Here K counts runs of 16.
    grows=Growth(lambda K: _factors(16, 16 * K, 16), {"K": 1}, far={"K": 4375}),
)

MATMUL = Exercise(
    "matmul",
    ("a", "b"),
    reference.matmul,
    cases=[
        Case("less than one tile", lambda: _factors(3, 5, 7)),
        Case(
            "a sliced a and a transposed b",
            lambda: (torch.randn(18, 80).half()[1:, 3:73:2], torch.randn(21, 35).half().T),
        ),
        Case(
            "a transposed a and a sliced b",
            lambda: (torch.randn(37, 19).T, torch.randn(37, 60)[:, 2:48:2]),
        ),
        Case("a single row, and a long K", lambda: _factors(1, 275, 32)),
        _CANCELLING,
        Case("several tiles, with ragged edges", lambda: _factors(133, 20, 261)),
        Case(
            "the first columns of two wider matrices",
            lambda: (torch.randn(3, 9)[:, :5], torch.randn(5, 12)[:, :7]),
        ),
        Case(
            "an expanded row and an expanded column",
            lambda: (torch.randn(1, 37).expand(3, 37), torch.randn(37, 1).expand(37, 7)),
        ),
        Case("large matrices", lambda: _factors(1100, 1030, 777, _HALF), compiled_only=True),
    ],
    mistakes=MATMUL_MISTAKES,
    has_products=True,
    grows=Growth(_factors, {"M": 3, "K": 5, "N": 7}),
    fp32="sums",
    realistic=Workload(
        lambda: (placeholder(4096, 4096), placeholder(4096, 4096)), flops=2 * 4096**3
    ),
)

REPAIRED_MATMUL = replace(MATMUL, name="repaired_matmul")


def _batches(
    B: int, M: int, K: int, N: int, dtype: torch.dtype = torch.float32
) -> tuple[Tensor, Tensor]:
    return torch.randn(B, M, K).to(dtype), torch.randn(B, K, N).to(dtype)


def _heads() -> tuple[Tensor, Tensor]:
    """Queries and keys as attention has them: stored token by token, and viewed head by head."""
    queries, keys = torch.randn(19, 3, 20).half(), torch.randn(35, 3, 20).half()
    return queries.transpose(0, 1), keys.permute(1, 2, 0)


def _as_a_batch(launcher: Callable[..., Any], a: Tensor, b: Tensor) -> Any:
    """The K loop's mistakes are told apart on plain matrices, which become a batch of one."""
    return launcher(a, b) if a.ndim == 3 else launcher(a[None], b[None])[0]


BATCHED_MATMUL = Exercise(
    "batched_matmul",
    ("a", "b"),
    reference.matmul,
    cases=[
        Case("a batch of one", lambda: _batches(1, 3, 5, 7)),
        Case("a batch of three", lambda: _batches(3, 4, 5, 7)),
        Case(_CANCELLING.label, lambda: tuple(x[None] for x in _CANCELLING.make())),
        Case("attention's heads, as views", _heads),
        Case(
            "one b, expanded to the whole batch",
            lambda: (torch.randn(3, 4, 5), torch.randn(5, 7).expand(3, 5, 7)),
        ),
        Case(
            "every other matrix and column",
            lambda: (torch.randn(4, 3, 10)[::2, :, ::2], torch.randn(4, 5, 14)[::2, :, ::2]),
        ),
        Case("several tiles, with ragged edges", lambda: _batches(2, 70, 40, 133)),
        Case("a large batch", lambda: _batches(12, 300, 130, 277, _HALF), compiled_only=True),
    ],
    mistakes=BATCH_MISTAKES,
    call=_as_a_batch,
    max_launches=1,
    has_products=True,
    grows=Growth(_batches, {"B": 2, "M": 3, "K": 5, "N": 7}, most={"B": 65535}),
    fp32="sums",
    realistic=Workload(
        lambda: (placeholder(8, 1024, 1024), placeholder(8, 1024, 1024)), flops=8 * 2 * 1024**3
    ),
    replaces=REPAIRED_MATMUL,
)

EXERCISES = [TILED_COPY, ONE_TILE_MATMUL, MATMUL, BATCHED_MATMUL]
