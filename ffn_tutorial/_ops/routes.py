"""Each call takes the lightest route that is right, and all three share one definition.

The launcher alone serves inference, an autograd.Function training, and the custom op any call that
is being traced or whose tensors are not simply their memory.
"""

from typing import Any

import torch

from .._hooks.dispatch import in_forward_mode, is_batched, needs_dispatcher
from .._hooks.interpreter import as_on_a_gpu
from .custom_op import Function, register_op


def needs_gradient(*args: Any) -> bool:
    # In forward mode, an autograd.Function refuses a tangent, where a launcher would drop it.
    if in_forward_mode():
        return True
    return torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in args)


def define_op(
    schema: str,
    launch: Function,
    fake: Function,
    check: Function | None = None,
    save: Function | None = None,
    gradients: Function | None = None,
) -> Function:
    """As `register_op`, with the lighter routes. An op with no `gradients` is a backward pass."""
    launch = as_on_a_gpu(launch)
    op = register_op(schema, launch, fake, check, save, gradients)
    tensors = _tensor_slice(schema)
    if gradients is None:
        return lambda *args: _backward_route(op, launch, args)
    apply = _autograd_function(schema.partition("(")[0], launch, save, gradients).apply

    def route(*args: Any) -> Any:
        if needs_dispatcher(args[tensors]):
            return op(*args)
        return apply(*args) if needs_gradient(*args[tensors]) else launch(*args)

    return route


def _tensor_slice(schema: str) -> slice:
    """The arguments up to the last tensor. Looking at no others saves a microsecond."""
    parameters = schema.partition(")")[0].split(",")
    return slice(1 + max(i for i, text in enumerate(parameters) if "Tensor" in text))


def _backward_route(op: Function, launch: Function, args: tuple[Any, ...]) -> Any:
    if not needs_dispatcher(args):
        return launch(*args)
    if is_batched(args[0]):
        raise NotImplementedError(
            "This Triton op's backward pass takes one gradient at a time, so it cannot run "
            "under vmap, is_grads_batched=True or vectorize=True. Loop over the batch."
        )
    return op(*args)


def _autograd_function(
    name: str, launch: Function, save: Function | None, gradients: Function
) -> Any:
    def forward(ctx: Any, *inputs: Any) -> Any:
        output = launch(*inputs)
        ctx.owns_outputs = True  # no tracer holds any of them
        if save is not None:
            save(ctx, inputs, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(gradients)}
    return type(name.title().replace("_", ""), (torch.autograd.Function,), methods)
