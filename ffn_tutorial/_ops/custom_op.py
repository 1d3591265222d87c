"""Registering a launcher with PyTorch, which is how torch.compile and other tracers see it."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

NAMESPACE = "ffn_tutorial"
Function = Callable[..., Any]


def register_op(
    schema: str,
    launch: Function,
    fake: Function,
    check: Function | None = None,
    save: Function | None = None,
    gradients: Function | None = None,
) -> Function:
    """All the functions but the last two take the schema's arguments.

    fake: returns empty tensors laid out as `launch`'s results are.
    save(ctx, inputs, output), gradients(ctx, dy): as an autograd.Function's two halves.
    """

    def checked(*args: Any) -> Any:
        if check is not None:
            check(*args)
        return without_none(launch(*args), args[0])

    name, bracket, signature = schema.partition("(")
    op = torch.library.custom_op(
        f"{NAMESPACE}::{name}", checked, mutates_args=(), schema=bracket + signature
    )
    op.register_fake(lambda *args: without_none(fake(*args), args[0]))
    if gradients is not None:
        op.register_autograd(gradients, setup_context=save)
    return op


def without_none(results: Any, like: Tensor) -> Any:
    """A custom op returns tensors only, so a result that is not needed becomes an empty one."""
    if isinstance(results, Tensor):
        return results
    return tuple(like.new_empty(0) if result is None else result for result in results)


def first_order(gradients: Function) -> Function:
    """Refuse create_graph=True, which would otherwise drop the second derivative in silence.

    `gradients` may stop at the last tensor argument, and return anything where none is needed.
    """

    @functools.wraps(gradients)
    def checked(ctx: Any, dy: Tensor | None, *unused: Any) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "This Triton op has no second derivative, so its backward pass cannot run with "
                "create_graph=True. Use the plain PyTorch op there."
            )
        found = dict(enumerate(() if dy is None else gradients(ctx, dy)))
        return tuple(found.get(i) if need else None for i, need in enumerate(ctx.needs_input_grad))

    return checked


def like_first(x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(x.shape)


def like_weight(w: Tensor) -> Tensor:
    """A weight's gradient is laid out as the weight is."""
    return w.new_empty(w.shape[::-1]).T if w.stride(0) == 1 else w.new_empty(w.shape)


def where_needed(needs: list[bool], *tensors: Tensor) -> list[Tensor | None]:
    return [x if need else None for x, need in zip(tensors, needs, strict=True)]
