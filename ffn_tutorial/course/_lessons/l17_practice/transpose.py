"""Problem 1: transposition."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Budget, Case, Exercise, Growth, Mistake, Workload, placeholder
from ..faults import Fault, mistakes_for
from .common import BLOCKS, gives, values

_FAULTS = {
    "result-not-contiguous": (
        "The result is not contiguous: only its strides are transposed, and no value has moved.",
        "`x.t()` is a view, and `empty_like` copies a view's strides. Which strides should yours have?",
    )
}


def _insisting_on_contiguous(answer: Callable[..., Any], x: Tensor) -> Any:
    result = answer(x)
    if isinstance(result, Tensor) and not result.is_contiguous():
        raise Fault("result-not-contiguous")
    return result


def _tiles_move_unturned(attempt: Attempt) -> bool:
    """Judged by the first tile, which stays where it is. At an edge, the mask is wrong as well."""
    (x,) = attempt.args
    sides = {min(block, *x.shape) for block in BLOCKS} - {1, 2}
    return any(torch.equal(attempt.output[:side, :side], x[:side, :side]) for side in sides)


TRANSPOSE = Exercise(
    "transpose",
    ("x",),
    lambda x: x.t(),
    cases=[
        Case("less than one tile", lambda: (values(5, 7),)),
        Case("more rows than columns", lambda: (values(70, 3),)),
        Case("the first columns of a wider matrix", lambda: (values(5, 19)[:, :7],)),
        Case("half precision", lambda: (values(7, 5, dtype=torch.float16),)),
        Case("bf16", lambda: (values(7, 5, dtype=torch.bfloat16),)),
    ],
    mistakes=[
        *mistakes_for(_FAULTS),
        Mistake(
            "reshaped",
            "The values are copied in their old order, which reshapes the matrix.",
            "Element (i, j) of x belongs at (j, i) of the result. How far into the result is that?",
            gives(lambda x: x.reshape(x.shape[::-1])),
        ),
        Mistake(
            "tile-not-transposed",
            "A tile is stored as it was loaded: its own rows and columns are not exchanged.",
            "Follow lane (0, 1) of a tile from the load to the store. Where does it land?",
            _tiles_move_unturned,
        ),
    ],
    call=_insisting_on_contiguous,
    grows=Growth(lambda M, N: (values(M, N),), {"M": 5, "N": 7}),
    realistic=Workload(lambda: (placeholder(8192, 4096),)),
)

LEVELS = [TRANSPOSE, TRANSPOSE.with_budget(Budget())]
