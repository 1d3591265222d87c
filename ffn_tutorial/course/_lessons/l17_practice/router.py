"""Problem 9: a mixture of experts' top-k router."""

import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Budget, Case, Exercise, Growth, Mistake, Workload, placeholder
from .common import gives

Inputs = tuple[Tensor, int]


def top_k_router(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    ranked, experts = logits.sort(dim=-1, descending=True, stable=True)
    return ranked[:, :k].softmax(-1), experts[:, :k]


def _softmax_over_all(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    experts = top_k_router(logits, k)[1]
    return logits.softmax(-1).gather(-1, experts), experts


def _right_without_ties(attempt: Attempt) -> bool:
    logits, k = attempt.args
    if not (logits.sort(-1).values.diff() == 0).any():
        return False
    ranks = logits.argsort(dim=-1, descending=True, stable=True).argsort(-1)
    return attempt.retry((logits.amax() - ranks / 8).to(logits.dtype), k).is_clean


def _right_when_positive(attempt: Attempt) -> bool:
    logits, k = attempt.args
    return bool(logits.amax() < 0) and attempt.retry(logits - logits.amin() + 1, k).is_clean


def _right_when_small(attempt: Attempt) -> bool:
    logits, k = attempt.args
    if attempt.outputs[0].isfinite().all():
        return False
    return attempt.retry(logits - logits.amin() + 1, k).is_clean


def _distinct(T: int, E: int, k: int, dtype: torch.dtype = torch.float32, at: float = 1) -> Inputs:
    """A row's logits are far enough apart that no rounding in an answer can change their order."""
    ranks = torch.rand(T, E).argsort(-1)
    return (at + (ranks + torch.rand(T, E) / 2) / 8).to(dtype), k


def _tied(T: int, E: int, k: int, dtype: torch.dtype = torch.float32) -> Inputs:
    """Whole numbers, which the tolerance never nudges, so that each tie has one right order."""
    return torch.randint(1, 4, (T, E)).to(dtype), k


TOP_K_ROUTER = Exercise(
    "top_k_router",
    ("logits", "k"),
    top_k_router,
    cases=[
        Case("2 experts of 6", lambda: _distinct(5, 6, 2)),
        Case("3 experts of 13, with negative logits", lambda: _distinct(3, 13, 3, at=-9)),
        Case("logits of about 300", lambda: _distinct(3, 6, 2, at=300)),
        Case("equal logits", lambda: _tied(4, 11, 5)),
        Case("every expert", lambda: _distinct(3, 7, 7)),
        Case("one expert, in half precision", lambda: _distinct(3, 6, 1, torch.float16)),
        Case("equal logits in bf16", lambda: _tied(3, 20, 4, torch.bfloat16)),
        Case("8 experts of 256", lambda: _distinct(2, 256, 8)),
    ],
    mistakes=[
        Mistake(
            "softmax-over-all",
            "The softmax is taken over all the experts, so the chosen weights add up to less than 1.",
            "Which logits belong in the denominator?",
            gives(_softmax_over_all),
        ),
        Mistake(
            "zero-wins",
            "A 0 beats the real logits: the same rows are right when they are all positive.",
            "What do masked lanes hold, and what do you put in the place of a chosen expert?",
            _right_when_positive,
        ),
        Mistake(
            "exp-overflows",
            "An exponential overflows: the same rows are right when they lie near zero.",
            "A softmax is unchanged if one number is subtracted from all its inputs.",
            _right_when_small,
        ),
        Mistake(
            "ties-mishandled",
            "Equal logits are mishandled: the same ranking is right when no two are equal.",
            "The lower index goes first. Do you strike a winner out by its index, or by its value?",
            _right_without_ties,
        ),
    ],
    grows=Growth(lambda T, E: _distinct(T, E, min(E, 2)), {"T": 3, "E": 5}, most={"E": 256}),
    fp32="sums",
    dtypes=(torch.float32, torch.int64),
    realistic=Workload(lambda: (placeholder(65536, 128), 8)),
)

LEVELS = [TOP_K_ROUTER, TOP_K_ROUTER.with_budget(Budget())]
