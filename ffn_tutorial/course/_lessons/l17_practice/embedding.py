"""Problem 7: the gradient of an embedding table."""

import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Budget, Case, Exercise, Growth, Mistake, Workload, placeholder
from .common import values

Inputs = tuple[Tensor, Tensor, int]


def embedding_gradient(grad: Tensor, ids: Tensor, V: int) -> Tensor:
    return grad.new_zeros(V, grad.shape[-1]).index_add_(0, ids, grad)


def _never_zeroed(attempt: Attempt) -> bool:
    return not attempt.values_are_right and attempt.again(fresh_value=0).is_clean


def _right_with_distinct_ids(attempt: Attempt) -> bool:
    grad, ids, V = attempt.args
    if len(ids.unique()) == len(ids):
        return False
    return attempt.retry(grad, torch.arange(len(ids)), max(V, len(ids))).is_clean


def _tokens(T: int, D: int, V: int, dtype: torch.dtype = torch.float32) -> Inputs:
    """The last word is among them, and ids repeat both side by side and far apart."""
    ids = torch.randint(V, (T,))
    ids[:2] = ids[-1] = V - 1
    return values(T, D, dtype=dtype), ids, V


def _one_large_share() -> Inputs:
    """In fp16, 2048 + 1 is 2048."""
    grad = torch.ones(40, 5, dtype=torch.float16)
    grad[0] = 2048
    return grad, torch.ones(40, dtype=torch.int64), 3


EMBEDDING_GRADIENT = Exercise(
    "embedding_gradient",
    ("grad", "ids", "V"),
    embedding_gradient,
    cases=[
        Case("no id twice", lambda: (values(3, 13), torch.tensor([4, 0, 2]), 6)),
        Case("ids that repeat", lambda: (values(6, 13), torch.tensor([4, 4, 0, 2, 4, 0]), 5)),
        Case("in fp16, one word with a large gradient and many small ones", _one_large_share),
        Case("bf16", lambda: _tokens(7, 13, 5, torch.bfloat16)),
        Case("the widest row", lambda: _tokens(3, 8192, 2)),
    ],
    mistakes=[
        Mistake(
            "not-zeroed",
            "The result starts with whatever its memory held: it is right only if that was zeros.",
            "What is the gradient of a word that no token uses? What does the first addition add to?",
            _never_zeroed,
        ),
        Mistake(
            "repeats-collide",
            "Tokens that share an id collide: the same gradients are right when all ids differ.",
            "A store replaces what was there. Between your load and your store, who else may write?",
            _right_with_distinct_ids,
        ),
    ],
    grows=Growth(_tokens, {"T": 5, "D": 7, "V": 6}, most={"D": 8192}),
    fp32="sums",
    dtypes=(torch.float32,),
    realistic=Workload(lambda: (placeholder(4096, 768), torch.randint(32000, (4096,)), 32000)),
)

LEVELS = [EMBEDDING_GRADIENT, EMBEDDING_GRADIENT.with_budget(Budget(traffic=1.5))]
