"""Lesson 01's exercises."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .... import reference
from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Case, Exercise, Growth, Mistake, Workload, placeholder


def _lengths(make: Callable[[int, torch.dtype], tuple[Any, ...]]) -> list[Case]:
    return [
        Case("less than one block", lambda: make(5, torch.float32)),
        Case("a single element", lambda: make(1, torch.float32)),
        Case("half precision", lambda: make(300, torch.float16)),
        Case("whole blocks", lambda: make(2048, torch.float32)),
        Case("several blocks and a tail", lambda: make(8192 + 37, torch.float32)),
        Case("a long bf16 vector", lambda: make(2**20 + 3, torch.bfloat16), compiled_only=True),
    ]


def _pair(n: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    return torch.randn(n).to(dtype), torch.randn(n).to(dtype)


def _negative_first(n: int, dtype: torch.dtype) -> tuple[Tensor]:
    x = torch.randn(n)
    x[0] = -50.0  # so that a stand-in of 0 for its missing neighbour wins the maximum
    return (x.to(dtype),)


def _neighbour_max(x: Tensor) -> Tensor:
    return torch.maximum(x, torch.cat([x[:1], x[:-1]]))


def _store_masks_real_elements(attempt: Attempt) -> bool:
    stores = [access for access in attempt.accesses if access.kind == "store"]
    if attempt.strays or not stores or not attempt.unwritten.any():
        return False
    masked = np.concatenate([store.index[~store.active] for store in stores])
    return bool(np.isin(attempt.unwritten.nonzero().numpy(), masked).all())


def _mask_ignores_the_program(attempt: Attempt) -> bool:
    """Right on a short vector, yet a later program's overhanging block has no lane masked."""
    if not attempt.strays or not any(attempt.strays[0].program):
        return False
    short = [x[:5] if isinstance(x, Tensor) else x for x in attempt.args]
    return bool(attempt.strays[0].active.all()) and attempt.retry(*short).is_clean


def _only_the_first_is_too_large(attempt: Attempt) -> bool:
    only_first = attempt.wrong.nonzero().tolist() == [[0]]
    return only_first and not attempt.strays and bool(attempt.output[0] > attempt.args[0][0])


_MASK_MISTAKES = [
    Mistake(
        "tail-masked-off",
        "Part of the output is never written: the store's mask drops elements that exist.",
        "For five elements, which offsets should the mask keep? Try your condition on 0 and on 4.",
        _store_masks_real_elements,
    ),
    Mistake(
        "mask-ignores-program",
        "The mask protects the first block only, so a later program goes out of bounds.",
        "Work out the mask by hand for the last program. Does it depend on which program that is?",
        _mask_ignores_the_program,
    ),
]


def _with_a_block_if_it_takes_one(launcher: Callable[..., Any], *args: Any) -> Any:
    """The lesson's launcher does, but the statement does not ask for that."""
    takes_one = list(inspect.signature(launcher).parameters)[2:3] == ["block"]
    return launcher(*args[: 2 + takes_one])


_SMALL, _FAR = {"n": 5}, {"n": 2**20 + 3}  # more than Triton allows in one block
_ANY_PAIR = Growth(lambda n: _pair(n, torch.float32), _SMALL, far=_FAR)
_LONG = 2**24
_LONG_PAIR = Workload(lambda: (placeholder(_LONG), placeholder(_LONG)))

ADD_CONSTANT = Exercise(
    "add_constant",
    ("x", "c", "block"),
    lambda x, c, block=None: x + c,
    [
        *_lengths(lambda n, dtype: (torch.randn(n).to(dtype), n % 7 + 0.5))[:-1],
        Case("a small block, given as the third argument", lambda: (torch.randn(10), 0.5, 4)),
        Case("a negative constant", lambda: (torch.randn(5), -2.7)),
        Case("a constant of zero", lambda: (torch.randn(5), 0.0)),
    ],
    _MASK_MISTAKES,
    call=_with_a_block_if_it_takes_one,
    grows=Growth(lambda n: (torch.randn(n), 1.2345), _SMALL, far=_FAR),
    realistic=Workload(lambda: (placeholder(_LONG), 0.5, 1024)),
)

VECTOR_ADD = Exercise(
    "vector_add",
    ("x", "y"),
    reference.vector_add,
    _lengths(_pair),
    _MASK_MISTAKES,
    grows=_ANY_PAIR,
    realistic=_LONG_PAIR,
)

VECTOR_MULTIPLY = Exercise(
    "vector_multiply",
    ("x", "y"),
    torch.mul,
    _lengths(_pair),
    _MASK_MISTAKES,
    grows=_ANY_PAIR,
    realistic=_LONG_PAIR,
)

NEIGHBOUR_MAX = Exercise(
    "neighbour_max",
    ("x",),
    _neighbour_max,
    [
        *_lengths(_negative_first)[:-1],
        Case("falling values, so that each left neighbour wins", lambda: (5.5 - torch.arange(9),)),
        # A case of its own: a value this large widens the tolerance of all the others.
        Case("a very negative first element", lambda: (torch.tensor([-1e38, 1.0]),)),
    ],
    mistakes=[
        *_MASK_MISTAKES,
        Mistake(
            "wrong-neighbour",
            "Each element is compared with its right neighbour, and not with its left.",
            "Which offset does element 3's left neighbour have?",
            lambda attempt: attempt.looks_like(lambda x: _neighbour_max(x.flip(0)).flip(0)),
        ),
        Mistake(
            "wrong-other",
            "A masked lane's value wins the maximum: `other=` is missing or wrong.",
            "The first element has no left neighbour. Which stand-in can never be the larger?",
            _only_the_first_is_too_large,
        ),
        Mistake(
            "load-before-start",
            "A load is out of bounds: it reads the place before the first element.",
            "Which offset does lane 0 of program 0 load here? A mask can have two conditions, "
            "each in its own brackets: (...) & (...).",
            lambda attempt: any(-1 in a.offsets[a.outside] for a in attempt.strays[:1]),
        ),
    ],
    grows=Growth(lambda n: (torch.randn(n),), _SMALL, far=_FAR),
    realistic=Workload(lambda: (placeholder(_LONG),)),
)

EXERCISES = [ADD_CONSTANT, VECTOR_ADD, VECTOR_MULTIPLY, NEIGHBOUR_MAX]
