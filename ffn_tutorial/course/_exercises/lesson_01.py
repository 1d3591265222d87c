"""Vector add."""

import torch
from torch import Tensor

from ... import reference
from .._checker.spec import Case, Exercise


def _vectors(n: int, dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
    return torch.randn(n).to(dtype), torch.randn(n).to(dtype)


VECTOR_ADD = Exercise(
    "vector_add",
    ("x", "y"),
    reference.vector_add,
    cases=[
        Case("less than one block", lambda: _vectors(5)),
        Case("a single element", lambda: _vectors(1)),
        Case("half precision", lambda: _vectors(300, torch.float16)),
        Case("whole blocks", lambda: _vectors(2048)),
        Case("several blocks and a tail", lambda: _vectors(8192 + 37)),
        Case("a long bf16 vector", lambda: _vectors(10**6 + 3, torch.bfloat16), compiled_only=True),
    ],
)

EXERCISES = [VECTOR_ADD]
