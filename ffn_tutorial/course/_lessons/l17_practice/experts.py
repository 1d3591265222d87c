"""Problem 10: a mixture of experts' grouped matmul."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Budget, Case, Exercise, Growth, Mistake, Workload, placeholder
from .common import gives, values

Inputs = tuple[Tensor, Tensor, Tensor]
_LARGEST_TILE = 256  # rows
_TOKENS, _EXPERTS, _K, _N = 8192, 8, 1024, 2048


def expert_matmul(x: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    groups = x.split(offsets.diff().tolist())
    return torch.cat([rows @ weight for rows, weight in zip(groups, weights, strict=True)])


def _offsets(counts: Sequence[int]) -> Tensor:
    return torch.tensor([0, *itertools.accumulate(counts)], dtype=torch.int32)


def _groups(counts: Sequence[int], K: int, N: int, dtype: torch.dtype = torch.float32) -> Inputs:
    x, weights = values(sum(counts), K, dtype=dtype), values(len(counts), K, N, dtype=dtype)
    return x, weights, _offsets(counts)


def _uneven(T: int, E: int) -> list[int]:
    """The most popular expert gets several times the mean."""
    popularity = 1 / (1 + torch.randperm(E))
    return torch.multinomial(popularity, T, replacement=True).bincount(minlength=E).tolist()


def _as_linear_stores_them() -> Inputs:
    x, weights, offsets = _groups([2, 4], 7, 5)
    return x, weights.mT.contiguous().mT, offsets


def _realistic() -> Inputs:
    offsets = _offsets(_uneven(_TOKENS, _EXPERTS))
    return placeholder(_TOKENS, _K), placeholder(_EXPERTS, _K, _N), offsets


def _right_without_empty_groups(attempt: Attempt) -> bool:
    x, weights, offsets = attempt.args
    is_used = offsets.diff() > 0
    return not is_used.all() and attempt.retry(x, weights[is_used], offsets.unique()).is_clean


def _right_in_whole_tiles(attempt: Attempt) -> bool:
    x, weights, offsets = attempt.args
    if len(weights) < 2 or attempt.unwritten.any() or (offsets.diff() == 0).any():
        return False
    _, K, N = weights.shape
    return attempt.retry(*_groups([_LARGEST_TILE] * 2, K, N, x.dtype)).is_clean


def _misses_the_last_rows(attempt: Attempt) -> bool:
    """Whole rows are unwritten, and in each group they are the last."""
    missing = attempt.unwritten.all(-1)
    if missing.all() or not missing.any() or (attempt.wrong != missing[:, None]).any():
        return False
    groups = missing.split(attempt.args[2].diff().tolist())
    return all(bool((rows.int().diff() >= 0).all()) for rows in groups)


EXPERT_MATMUL = Exercise(
    "expert_matmul",
    ("x", "weights", "offsets"),
    expert_matmul,
    cases=[
        Case("one expert", lambda: _groups([6], 7, 5)),
        Case("three experts within one tile", lambda: _groups([3, 1, 4], 7, 5)),
        Case("experts with no tokens", lambda: _groups([0, 3, 0, 0, 2, 0], 7, 5)),
        Case("one expert with nearly every token", lambda: _groups([1, 2, 270, 1], 7, 5)),
        Case("groups that end where tiles do", lambda: _groups([128, 0, 64, 3], 7, 5)),
        Case("transposed weights", _as_linear_stores_them),
        Case("half precision", lambda: _groups([5, 2], 40, 9, torch.float16)),
        Case("bf16", lambda: _groups([5, 2], 40, 9, torch.bfloat16)),
    ],
    mistakes=[
        Mistake(
            "one-expert-for-all",
            "Every token is multiplied by the first expert's weights.",
            "`weights` has three strides. Do you use them all?",
            gives(lambda x, weights, _: x @ weights[0]),
        ),
        Mistake(
            "empty-group",
            "An expert with no tokens upsets the others: the same groups are right without it.",
            "Its offset equals the next expert's. Which of the two does your search find?",
            _right_without_empty_groups,
        ),
        Mistake(
            "too-few-tiles",
            "Some groups' last rows are never written: there are too few tiles for them.",
            "Groups differ in size, and each may end in a partial tile. How many tiles can that take?",
            _misses_the_last_rows,
        ),
        Mistake(
            "tile-crosses-groups",
            "A tile runs on into the next expert's rows: groups that fill whole tiles are right.",
            "A tile has one matrix of weights. At which row must its mask end?",
            _right_in_whole_tiles,
        ),
    ],
    max_launches=2,
    has_products=True,
    grows=Growth(
        lambda T, K, N, E: _groups(_uneven(T, E), K, N),
        {"T": 7, "K": 5, "N": 3, "E": 2},
        most={"E": 64},
    ),
    fp32="sums",
    realistic=Workload(_realistic, flops=2 * _TOKENS * _K * _N),
)

LEVELS = [EXPERT_MATMUL, EXPERT_MATMUL.with_budget(Budget(traffic=18))]
