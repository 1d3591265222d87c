"""Lesson 15's exercises."""

from dataclasses import replace
from typing import Any

import torch

from ....testing._checker.spec import Case, Exercise, Growth, Workload, placeholder
from . import formulas, kernel_mistakes, quantising_mistakes
from .inputs import groups_to_quantize, int4_weight, int8_inputs, rows_to_quantize, with_a_token

_N, _K, _GROUP = 4096, 8192, 128  # of the cards
_LONGEST_ROW = 65536
_INT4 = ("values", "scales", "zeros", "group_size")


def _real_int4() -> tuple[Any, ...]:
    scales, zeros = (placeholder(_N, _K // _GROUP) for _ in range(2))
    return placeholder(_N, _K // 2, dtype=torch.uint8), scales, zeros, _GROUP


def _times_a_token(case: Case) -> Case:
    return replace(case, make=lambda: with_a_token(case.make()))


QUANTIZE_INT8 = Exercise(
    "quantize_int8",
    ("weight",),
    formulas.quantize_int8,
    cases=[
        Case("three short rows", lambda: rows_to_quantize(3, 8)),
        Case("a square weight", lambda: rows_to_quantize(6, 6)),
        Case("small weights, as a real layer has", lambda: rows_to_quantize(20, 100, 0.02)),
    ],
    mistakes=quantising_mistakes.INT8_MISTAKES,
    wastes=[quantising_mistakes.NOT_INT8],
    needs_kernel=False,
)

INT8_MATVEC = Exercise(
    "int8_matvec",
    ("x", "values", "scales"),
    formulas.int8_matvec,
    cases=[
        Case("a small layer", lambda: int8_inputs(5, 11)),
        Case(
            "sums too large for fp16 until scaled", lambda: int8_inputs(5, 37, torch.float16, 900)
        ),
        Case("long rows", lambda: int8_inputs(3, 2100)),
        Case(
            "a large bf16 layer",
            lambda: int8_inputs(1024, 4096, torch.bfloat16),
            compiled_only=True,
        ),
    ],
    mistakes=kernel_mistakes.INT8_MISTAKES,
    max_launches=1,
    grows=Growth(lambda N, K: int8_inputs(N, K), {"N": 3, "K": 7}, {"K": _LONGEST_ROW}),
    fp32="all",
    realistic=Workload(
        lambda: (placeholder(_K), placeholder(_N, _K, dtype=torch.int8), placeholder(_N, 1))
    ),
)

QUANTIZE_INT4 = Exercise(
    "quantize_int4",
    ("weight", "group_size"),
    formulas.quantize_int4,
    cases=[
        Case("two rows of two groups", lambda: groups_to_quantize(2, 16, 8)),
        Case("weights that are all positive", lambda: groups_to_quantize(3, 12, 4, mean=5)),
        Case("one group a row", lambda: groups_to_quantize(3, 6, 6)),
        Case("small weights, as a real layer has", lambda: groups_to_quantize(9, 384, 128, 0.02)),
    ],
    mistakes=quantising_mistakes.INT4_MISTAKES,
    wastes=[quantising_mistakes.NOT_UINT8],
    needs_kernel=False,
)

_INT4_CASES = [
    Case("three rows of two groups", lambda: int4_weight(3, 64)),
    Case("a short last group", lambda: int4_weight(5, 74)),
    Case("groups of 128, in fp16", lambda: int4_weight(5, 576, 128, torch.float16)),
    Case(
        "a large bf16 layer",
        lambda: int4_weight(1024, 4096, 128, torch.bfloat16),
        compiled_only=True,
    ),
]
_SMALL, _MOST = {"N": 3, "row_bytes": 21}, {"row_bytes": _LONGEST_ROW // 2}

UNPACK_INT4 = Exercise(
    "unpack_int4",
    _INT4,
    formulas.Unpacking(),
    cases=_INT4_CASES,
    mistakes=kernel_mistakes.UNPACK_MISTAKES,
    max_launches=1,
    grows=Growth(lambda N, row_bytes: int4_weight(N, 2 * row_bytes), _SMALL, _MOST),
    fp32="all",
    realistic=Workload(_real_int4),
)

INT4_MATVEC = Exercise(
    "int4_matvec",
    ("x", *_INT4),
    formulas.Unpacking().matvec,
    cases=[_times_a_token(case) for case in _INT4_CASES],
    mistakes=kernel_mistakes.MATVEC_MISTAKES,
    max_launches=1,
    grows=Growth(lambda N, row_bytes: with_a_token(int4_weight(N, 2 * row_bytes)), _SMALL, _MOST),
    fp32="all",
    realistic=Workload(lambda: (placeholder(_K), *_real_int4())),
)

EXERCISES = [QUANTIZE_INT8, INT8_MATVEC, QUANTIZE_INT4, UNPACK_INT4, INT4_MATVEC]
