"""`softmax`, with its gradient."""

from typing import Any

from torch import Tensor

from ..kernels.softmax import check_softmax, run_softmax
from ..kernels.softmax.backward import softmax_backward
from .autocast import autocast_dtype, cast, dtype_chosen_by
from .custom_op import first_order, like_first
from .routes import define_op


def softmax(
    input: Tensor,
    mask: Tensor | None = None,
    dim: int = -1,
    *,
    scale: float = 1.0,
    causal: bool = False,
) -> Tensor:
    """softmax(input * scale + mask) along `dim`. A row with nothing kept gives zeros.

    mask: floats to add, or bools where True means keep. It broadcasts to input's shape.
    causal: keep only j <= i in the last two dimensions, as PyTorch's `is_causal`.
    """
    if autocast_dtype(input):
        input = cast(input, dtype_chosen_by(lambda empty: empty.softmax(-1), input))
    check_softmax(input, mask, dim, scale, causal)
    return softmax_op(input, mask, dim, scale, causal)


def save_softmax(ctx: Any, inputs: Any, output: Tensor) -> None:
    _, mask, ctx.dim, ctx.scale, _ = inputs
    ctx.save_for_backward(output, mask if ctx.needs_input_grad[1] else None)


@first_order
def softmax_gradients(ctx: Any, dy: Tensor) -> Any:
    output, mask = ctx.saved_tensors
    return softmax_backward_op(dy, output, ctx.dim, ctx.scale, mask)


softmax_op = define_op(
    "softmax(Tensor input, Tensor? mask, SymInt dim, float scale, bool causal) -> Tensor",
    run_softmax,
    like_first,
    check_softmax,
    save_softmax,
    softmax_gradients,
)
softmax_backward_op = define_op(
    "_softmax_backward(Tensor dy, Tensor y, SymInt dim, float scale, Tensor? mask) -> (Tensor, Tensor)",
    softmax_backward,
    lambda dy, y, dim, scale, mask: (like_first(y), None if mask is None else like_first(mask)),
)
