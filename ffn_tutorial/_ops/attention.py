"""`attention`, with its gradient."""

from typing import Any

from torch import Tensor

from ..kernels.attention import attention_backward, check_attention, new_outputs, run_attention
from .autocast import autocast_dtype, cast
from .custom_op import first_order, like_first
from .routes import define_op, needs_gradient


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    lengths: Tensor | None = None,
) -> Tensor:
    """softmax(q @ k.T * scale + mask) @ v, on (B, H, S, D). A row with nothing kept gives zeros.

    k, v: may have fewer heads than q. Each then serves that many neighbouring heads of q.
    mask: floats to add, or bools where True means keep. It broadcasts to (B, H, queries, keys).
    scale: by default 1 / sqrt(D).
    causal: query i sees keys j <= i, as PyTorch's `is_causal`.
    lengths: integers (B,), how many keys are real. The rest are never used, and `causal` takes the
        queries to be the last real positions.
    """
    if dtype := autocast_dtype(q):
        q, k, v = cast(q, dtype), cast(k, dtype), cast(v, dtype)
    check_attention(q, k, v, mask, lengths, scale, causal)
    return attention_op(q, k, v, mask, lengths, scale, causal, needs_gradient(q, k, v))[0]


def save_attention(ctx: Any, inputs: Any, output: Any) -> None:
    *tensors, ctx.scale, ctx.causal, ctx.has_lse = inputs
    if ctx.needs_input_grad[3]:
        raise NotImplementedError(
            "attention has no gradient for its mask, which would be as large as the scores. Pass "
            "mask.detach(), or use F.scaled_dot_product_attention to train a mask."
        )
    ctx.save_for_backward(*tensors, *output)
    ctx.mark_non_differentiable(*(x for x in output[1:] if x is not None))
    ctx.set_materialize_grads(False)


@first_order
def attention_gradients(ctx: Any, dout: Tensor) -> Any:
    *inputs, out, lse, share = ctx.saved_tensors
    if not ctx.has_lse:  # it was traced with no gradients, and then called with them
        out, lse, share = attention_op(*inputs, ctx.scale, ctx.causal, True)
    if share is not None and share.ndim == 1:  # a custom op's stand-in for None
        share = None
    return attention_backward_op(dout, *inputs, out, lse, share, ctx.scale, ctx.causal)


attention_op = define_op(
    "attention(Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? lengths, float? scale,"
    " bool causal, bool keep) -> (Tensor, Tensor, Tensor)",
    run_attention,
    lambda q, k, v, mask, lengths, scale, causal, keep: new_outputs(q, v, mask, keep),
    lambda *args: check_attention(*args[:-1]),
    save_attention,
    attention_gradients,
)
attention_backward_op = define_op(
    "_attention_backward(Tensor dout, Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? lengths,"
    " Tensor out, Tensor lse, Tensor? share, float? scale, bool causal) -> (Tensor, Tensor, Tensor)",
    attention_backward,
    lambda dout, q, k, v, *rest: (like_first(q), like_first(k), like_first(v)),
)
