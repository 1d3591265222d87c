"""Lesson 05's exercises."""

from dataclasses import replace

import torch
from torch import Tensor

from .... import reference
from ....testing._checker.spec import Case, Exercise, Growth, Workload, placeholder
from .layernorm_mistakes import LAYERNORM_MISTAKES, layernorm
from .mistakes import EPS_ADDED, MEAN_SQUARE_MISTAKES, RMSNORM_MISTAKES

Inputs = tuple[Tensor, Tensor, float]


def _rows(m: int, n: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Large enough that a small eps plays no part, so that a case shows one mistake at a time."""
    return (4 * torch.randn(m, n) + 1).to(dtype)


def _loud_rows() -> Tensor:
    return 300 * torch.randn(2, 96).sign().half()


def _loudest_rows() -> Tensor:
    """Scaling them down by the row's length is not enough to square them in fp16."""
    return (30_000 * torch.rand(2, 13).add(0.5) * torch.randn(2, 13).sign()).half()


def _with_weight(x: Tensor, eps: float = 1e-6) -> Inputs:
    return x, torch.randn(x.shape[-1]).to(x.dtype), eps


def _fading_rows() -> Inputs:
    scales = torch.tensor([[1.0], [2e-2], [1e-3], [1e-5], [0.0]])
    return _with_weight(scales * torch.randn(5, 13), eps=3e-4)


def _faint_rows() -> Inputs:
    """In fp16, this eps is 0, and one over its root is infinite."""
    scales = torch.tensor([[1.0], [1e-4], [0.0]])
    return _with_weight((scales * torch.randn(3, 13)).half(), eps=1e-10)


_NARROW = Case("rows that do not fill a block", lambda: _with_weight(_rows(3, 13)))
_FADING = Case("ever smaller rows, the last all zeros", _fading_rows)
_LOUD = Case("fp16 values of ±300", lambda: _with_weight(_loud_rows()))
_LOUDEST = Case("fp16 values in the ten thousands", lambda: _with_weight(_loudest_rows()))
_VIEW = Case("the first columns of a wider matrix", lambda: _with_weight(_rows(4, 29)[:, :13]))
_FAINT = Case("a tiny eps, and fp16 rows down to all zeros", _faint_rows)
_SMALL = {"M": 3, "N": 5}

ROW_RMS = Exercise(
    "row_rms",
    ("x",),
    lambda x: x.square().mean(-1).sqrt(),
    cases=[
        Case(_NARROW.label, lambda: (_rows(3, 13),)),
        Case(_VIEW.label, lambda: (_rows(4, 29)[:, :13],)),
        Case(_LOUD.label, lambda: (_loud_rows(),)),
        Case(_LOUDEST.label, lambda: (_loudest_rows(),)),
        Case(_FADING.label, lambda: _fading_rows()[:1]),
        Case("wide rows", lambda: (_rows(2, 3000),)),
        Case("one row, expanded", lambda: (_rows(1, 13).expand(3, 13),)),
    ],
    mistakes=[*MEAN_SQUARE_MISTAKES, EPS_ADDED],
    grows=Growth(lambda M, N: (_rows(M, N),), _SMALL, {"N": 4096}),
    realistic=Workload(lambda: (placeholder(4096, 4096),)),
)

RMSNORM = Exercise(
    "rmsnorm",
    ("x", "weight", "eps"),
    reference.rmsnorm,
    cases=[
        _NARROW,
        _FADING,
        _VIEW,
        Case("a single column", lambda: _with_weight(_rows(2, 1))),
        _LOUD,
        _LOUDEST,
        _FAINT,
        Case("many rows that fill their blocks", lambda: _with_weight(_rows(37, 32))),
        Case("a wide row", lambda: _with_weight(_rows(1, 8500))),
        Case(
            "a batch in bf16",
            lambda: _with_weight(_rows(300, 4096, torch.bfloat16)),
            compiled_only=True,
        ),
    ],
    mistakes=RMSNORM_MISTAKES,
    grows=Growth(lambda M, N: _with_weight(_rows(M, N)), _SMALL, {"N": 16384}),
    realistic=Workload(lambda: (placeholder(4096, 4096), placeholder(4096), 1e-6)),
)

RMSNORM_REPAIRED = replace(RMSNORM, name="rmsnorm_repaired")


def _with_bias(inputs: Inputs) -> tuple[Tensor, Tensor, Tensor, float]:
    x, weight, eps = inputs
    return x, weight, torch.randn_like(weight), eps


def _biased(case: Case) -> Case:
    return replace(case, make=lambda: _with_bias(case.make()))


def _around(mean: float, n: int, dtype: torch.dtype) -> Inputs:
    return _with_weight((mean + torch.randn(2, n)).to(dtype))


def _level_rows() -> Inputs:
    return _with_weight(torch.tensor([[1.0], [2e-2], [0.0]]) * torch.randn(3, 16) + 2, eps=3e-4)


LAYERNORM_REPAIRED = Exercise(
    "layernorm_repaired",
    ("x", "weight", "bias", "eps"),
    layernorm,
    cases=[
        _biased(case)
        for case in (
            _NARROW,
            Case("ever flatter rows, the last all one value", _level_rows),
            _VIEW,
            Case("a single column", lambda: _with_weight(_rows(2, 1))),
            _LOUD,
            Case("fp16 rows whose sum is beyond fp16", lambda: _around(300, 576, torch.float16)),
            Case("a mean far larger than the spread", lambda: _around(1000, 24, torch.float32)),
            Case("rows in bf16", lambda: _with_weight(_rows(3, 13, torch.bfloat16))),
            Case("a wide row", lambda: _with_weight(_rows(1, 8500))),
        )
    ],
    mistakes=LAYERNORM_MISTAKES,
    roundings=4,  # the centred row, its scaled copy, the product with the weight, and the sum
    grows=Growth(lambda M, N: _with_bias(_with_weight(_rows(M, N))), _SMALL, {"N": 16384}),
    fp32="sums",
    realistic=Workload(
        lambda: (placeholder(4096, 4096), placeholder(4096), placeholder(4096), 1e-5)
    ),
    replaces=RMSNORM_REPAIRED,
)

RMSNORM_IN_CHUNKS = Exercise(
    "rmsnorm_in_chunks",
    ("x", "weight", "eps", "block"),
    lambda x, weight, eps, block: reference.rmsnorm(x, weight, eps),
    cases=[
        _NARROW.plus(32),
        _FADING.plus(32),
        Case("three chunks and a tail", lambda: (*_with_weight(_rows(3, 109)), 32)),
        Case(_VIEW.label, lambda: (*_with_weight(_rows(3, 150)[:, :109]), 32)),
        _LOUD.plus(32),
        _LOUDEST.plus(32),
        _FAINT.plus(32),
        Case("chunks of two", lambda: (*_with_weight(_rows(2, 5)), 2)),
        Case("rows in bf16", lambda: (*_with_weight(_rows(3, 13, torch.bfloat16)), 32)),
        Case("a row too wide for any block", lambda: (*_with_weight(_rows(1, 2**20 + 5)), 8192)),
    ],
    mistakes=RMSNORM_MISTAKES,
    grows=Growth(lambda M, N: (*_with_weight(_rows(M, N)), 32), _SMALL),
    realistic=Workload(
        lambda: (placeholder(1024, 16384), placeholder(16384), 1e-6, 1024), rereads=True
    ),
)

EXERCISES = [ROW_RMS, RMSNORM, LAYERNORM_REPAIRED, RMSNORM_IN_CHUNKS]
