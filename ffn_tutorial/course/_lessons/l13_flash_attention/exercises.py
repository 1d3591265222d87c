"""Lesson 13's exercises."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ....testing._checker.spec import Case, Exercise, Growth, Workload, placeholder
from .mistakes import (
    ALREADY_FUSED,
    CAUSAL_MISTAKES,
    FLASH_MISTAKES,
    GROUPED_MISTAKES,
    HIDDEN_TILES,
    INPUT_COPIED,
    UNFUSED_MISTAKES,
    WINDOW_MISTAKES,
)
from .problem import attention

_Inputs = tuple[Tensor, ...]
_LONGEST = 32_768


def _one_head(M: int, N: int, D: int = 16) -> _Inputs:
    return torch.randn(M, D), torch.randn(N, D), torch.randn(N, D)


def _grouped(B: int, H: int, H_kv: int, M: int, N: int, D: int = 16) -> _Inputs:
    return torch.randn(B, H, M, D), torch.randn(B, H_kv, N, D), torch.randn(B, H_kv, N, D)


def _heads(B: int, H: int, T: int, D: int = 16) -> _Inputs:
    return _grouped(B, H, H, T, T, D)


def _half(inputs: _Inputs) -> _Inputs:
    return tuple(x.half() for x in inputs)


def _real(*shape: int) -> _Inputs:
    return placeholder(*shape), placeholder(*shape), placeholder(*shape)


def _scoring(of_keys: Sequence[float], factors: Sequence[float] = (1,)) -> _Inputs:
    """One head whose scores are a query's factor times a key's number. The factors repeat.

    The scores tie or lie far apart, so the right answer is the same however they are rounded.
    """
    size = len(of_keys)
    q, k = torch.zeros(size, 16), torch.zeros(size, 16)
    q[:, 0] = 4 * torch.tensor(factors).repeat(size)[:size]
    k[:, 0] = torch.tensor(of_keys)
    return q, k, torch.randn(size, 16)


def _large_values() -> _Inputs:
    """Their average fits in fp16, and their sum does not."""
    q, k, v = _one_head(137, 137, 64)
    return _half((torch.zeros_like(q), k, 1000 + 100 * v))


def _in_a_batch(case: Case) -> Case:
    return replace(case, make=lambda: tuple(x[None, None] for x in case.make()))


def _views() -> _Inputs:
    """q as a projection leaves it, k as the start of a longer cache, and v with a layout of its own."""
    q = torch.randn(2, 5, 4, 16).transpose(1, 2)
    return (
        q,
        torch.randn(2, 2, 12, 16)[:, :, :7],
        torch.randn(2, 7, 2, 32)[..., :16].transpose(1, 2),
    )


_LARGE = [1000, 500, 1000, 700, 0]
_HIGH_SCORES = [
    Case("very large scores", lambda: _scoring(_LARGE)),
    Case("queries whose scores are far apart", lambda: _scoring(_LARGE, (1, 0.25, 0.5))),
    Case("a first key that scores far above the rest", lambda: _scoring([50] + [-60] * 136)),
]
_HIGH_FUTURE = Case("a large score in the future", lambda: _scoring([0, 0, 0, 200, 0]))
_LOW_SCORES = Case("nothing but very negative scores", lambda: _scoring([-1000] * 137))
_LARGE_VALUES = Case("large values in half precision", _large_values)
# The order matters: several mistakes give the same NaN on a high future, and on low scores.
_MASKED_EXTREMES = [
    _in_a_batch(case) for case in (*_HIGH_SCORES, _HIGH_FUTURE, _LOW_SCORES, _LARGE_VALUES)
]

# A right answer may round the scaled queries, the scores or the weights, and then the output.
_ROUNDINGS = 4

UNFUSED_ATTENTION = Exercise(
    "unfused_attention",
    ("q", "k", "v"),
    attention,
    cases=[
        Case("three queries and five keys", lambda: _one_head(3, 5)),
        Case("half precision, and a wider head", lambda: _half(_one_head(21, 37, 64))),
    ],
    mistakes=UNFUSED_MISTAKES,
    wastes=[ALREADY_FUSED],
    max_launches=3,
    builds_on_package=True,
    has_products=True,
    roundings=_ROUNDINGS,
    realistic=Workload(lambda: _real(8192, 64), flops=4 * 8192**2 * 64),
)

FLASH_ATTENTION = Exercise(
    "flash_attention",
    ("q", "k", "v"),
    attention,
    cases=[
        Case("less than one tile of keys", lambda: _one_head(3, 5)),
        Case("several tiles of keys", lambda: _one_head(3, 137)),
        *_HIGH_SCORES,
        _LOW_SCORES,
        _LARGE_VALUES,
        Case("half precision, and a wider head", lambda: _half(_one_head(70, 137, 64))),
    ],
    mistakes=FLASH_MISTAKES,
    max_launches=1,
    has_products=True,
    roundings=_ROUNDINGS,
    fp32="sums",
    grows=Growth(_one_head, {"M": 3, "N": 5}, most={"M": _LONGEST, "N": _LONGEST}),
    realistic=Workload(lambda: _real(8192, 64), flops=4 * 8192**2 * 64, rereads=True),
)

CAUSAL_ATTENTION = replace(
    FLASH_ATTENTION,
    name="causal_attention",
    cases=[
        Case("one head of five tokens", lambda: _heads(1, 1, 5)),
        Case("a batch of several heads", lambda: _heads(2, 3, 5)),
        Case("several tiles each way", lambda: _heads(1, 1, 137)),
        *_MASKED_EXTREMES,
        Case("a long sequence in half precision", lambda: _half(_heads(1, 1, 521, 64))),
    ],
    mistakes=CAUSAL_MISTAKES,
    wastes=[HIDDEN_TILES],
    grows=Growth(lambda T: _heads(1, 2, T), {"T": 5}, most={"T": _LONGEST}),
    realistic=Workload(lambda: _real(4, 16, 2048, 64), flops=2 * 64 * 2048**2 * 64, rereads=True),
)

WINDOW_ATTENTION = replace(
    CAUSAL_ATTENTION,
    name="window_attention",
    parameters=("q", "k", "v", "window"),
    cases=[
        Case("a window of three", lambda: (*_heads(1, 1, 9), 3)),
        Case("a batch of several heads", lambda: (*_heads(2, 3, 9), 3)),
        Case("a window longer than the sequence", lambda: (*_heads(1, 1, 137), 200)),
        Case("several tiles each way", lambda: (*_heads(1, 1, 137), 21)),
        Case("a window of one", lambda: (*_heads(1, 1, 37), 1)),
        *(case.plus(21) for case in _MASKED_EXTREMES),
        Case("a long sequence in half precision", lambda: (*_half(_heads(1, 1, 521, 64)), 70)),
    ],
    mistakes=WINDOW_MISTAKES,
    grows=Growth(lambda T: (*_heads(1, 2, T), 21), {"T": 5}, most={"T": _LONGEST}),
    realistic=Workload(
        lambda: (*_real(4, 16, 2048, 64), 256), flops=4 * 64 * 2048 * 240 * 64, rereads=True
    ),
)

GROUPED_ATTENTION = replace(
    CAUSAL_ATTENTION,
    name="grouped_attention",
    cases=[
        Case("one head of five tokens", lambda: _heads(1, 1, 5)),
        Case("six heads that share two key heads", lambda: _grouped(1, 6, 2, 5, 5)),
        Case("a batch, with one key head", lambda: _grouped(2, 3, 1, 5, 5)),
        Case("a batch, with a key head for each head", lambda: _heads(3, 2, 5)),
        Case("three new tokens after four old ones", lambda: _grouped(1, 1, 1, 3, 7)),
        Case("several tiles each way", lambda: _heads(1, 1, 137)),
        Case("one new token after many old ones", lambda: _grouped(1, 2, 1, 1, 137)),
        Case("views, each with its own strides", _views),
        *_MASKED_EXTREMES,
        Case("a long sequence in half precision", lambda: _half(_grouped(1, 1, 1, 451, 521, 128))),
    ],
    mistakes=GROUPED_MISTAKES,
    wastes=[INPUT_COPIED, HIDDEN_TILES],
    grows=Growth(
        lambda M, past: _grouped(1, 2, 1, M, past + M),
        {"M": 3, "past": 4},
        most={"M": _LONGEST // 2, "past": _LONGEST // 2},
        least={"past": 0},
    ),
    realistic=Workload(
        lambda: (placeholder(1, 32, 2048, 128), *_real(1, 8, 2048, 128)[1:]),
        flops=2 * 32 * 2048**2 * 128,
        rereads=True,
    ),
)

EXERCISES = [
    UNFUSED_ATTENTION,
    FLASH_ATTENTION,
    CAUSAL_ATTENTION,
    WINDOW_ATTENTION,
    GROUPED_ATTENTION,
]
