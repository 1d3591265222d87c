"""`vector_add`, with its gradient."""

from typing import Any

from torch import Tensor

from ..kernels.vector_add import check_vector_add, run_vector_add
from .custom_op import like_first
from .routes import define_op


def vector_add(x: Tensor, y: Tensor) -> Tensor:
    """x + y, for tensors of one shape."""
    check_vector_add(x, y)
    return vector_add_op(x, y)


def vector_add_gradients(ctx: Any, dy: Tensor) -> Any:
    return dy, dy


vector_add_op = define_op(
    "vector_add(Tensor x, Tensor y) -> Tensor",
    run_vector_add,
    like_first,
    check_vector_add,
    gradients=vector_add_gradients,
)
