"""Putting a learner's autograd wiring through a forward and a backward pass of RMSNorm."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .... import reference
from ..faults import Fault

Results = tuple[Tensor, Tensor, Tensor]  # out, dx, dw

FAULTS = {
    "not-in-graph": (
        "The output is not connected to autograd: it has no grad_fn.",
        "Autograd cannot see inside a kernel. What has to be called for it to record your backward?",
    ),
    "wrong-gradient-count": (
        "backward returns the wrong number of gradients.",
        "Count forward's inputs, the ones that are not tensors included.",
    ),
    "gradients-out-of-order": (
        "backward returns its gradients in the wrong order.",
        "Autograd matches them to forward's inputs by position, and never by name.",
    ),
    "gradient-dropped": (
        "An input gets None for its gradient, so it would never learn.",
        "Which inputs are tensors? Each must get its gradient, even if the other is frozen.",
    ),
    "saved-a-number": (
        "save_for_backward was given something that is not a tensor.",
        "ctx is an ordinary object. How else can you keep a number on it?",
    ),
    "not-saved-for-backward": (
        "A tensor is kept without save_for_backward, so autograd cannot tell when it has changed.",
        "The checker changed an input between the two passes. That should be an error, and not a "
        "wrong gradient.",
    ),
    "wrong-backward-arguments": (
        "The backward launcher is not given the x, weight and eps that the forward pass had.",
        "Follow each of the three from forward's arguments, through ctx, to the call.",
    ),
    "kept-outside-ctx": (
        "Something that backward needs is shared between calls, so a later forward call replaces it.",
        "A model runs every layer's forward before any backward. Which object is one call's own?",
    ),
    "grad-not-contiguous": (
        "The incoming gradient is passed on as it came, and it is not always contiguous.",
        "The checker also tried out.sum().backward(), and a transposed gradient. What strides do "
        "they have?",
    ),
}

# What PyTorch's messages say, and the fault that each one means.
_MESSAGES = {
    "incorrect number of gradients": "wrong-gradient-count",
    "incorrect structure": "wrong-gradient-count",
    "returned an invalid gradient": "gradients-out-of-order",
    "gradient different than None": "gradients-out-of-order",
    "save_for_backward can only save": "saved-a-number",
}


def rmsnorm_gradients(grad: Tensor, x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        leaves = x.detach().requires_grad_(), weight.detach().requires_grad_()
        dx, dw = torch.autograd.grad(reference.rmsnorm(*leaves, eps), leaves, grad.detach())
    return dx, dw


def both_passes(x: Tensor, weight: Tensor, eps: float, grad: Tensor) -> Results:
    return reference.rmsnorm(x, weight, eps), *rmsnorm_gradients(grad, x, weight, eps)


def forward_launcher(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """As opaque to autograd as a kernel, and as unable to run without data."""
    if x.is_meta:
        raise Fault("fake-needs-data")
    return reference.rmsnorm(x.detach(), weight.detach(), eps).contiguous()


def backward_launcher(*inputs: Any) -> Callable[..., tuple[Tensor, Tensor]]:
    """A launcher that insists on a contiguous gradient, and on the forward pass's `inputs`."""

    def backward(grad: Tensor, x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        for got, wanted in zip((x, weight, eps), inputs, strict=True):
            if not torch.equal(torch.as_tensor(got), torch.as_tensor(wanted)):
                raise Fault("wrong-backward-arguments")
        if not grad.is_contiguous():
            raise Fault("grad-not-contiguous")
        return rmsnorm_gradients(grad, x, weight, eps)

    return backward


def differentiate(
    build: Callable[..., Any], x: Tensor, weight: Tensor, eps: float, grad: Tensor
) -> Results:
    """Run both passes of the function that `build(forward, backward)` returns."""
    try:
        function = build(forward_launcher, backward_launcher(x, weight, eps))
        leaves = [tensor.clone().requires_grad_() for tensor in (x, weight)]
        out = function(*leaves, eps)
        if not isinstance(out, Tensor) or out.grad_fn is None:
            raise Fault("not-in-graph")
        dx, dw = torch.autograd.grad(out, leaves, grad, retain_graph=True, allow_unused=True)
    except (RuntimeError, TypeError) as error:
        if cause := next((c for words, c in _MESSAGES.items() if words in str(error)), None):
            raise Fault(cause) from error
        raise
    if dx is None or dw is None:
        raise Fault("gradient-dropped")
    torch.autograd.grad(out.sum(), leaves, retain_graph=True)  # its gradient has strides of 0
    torch.autograd.grad(out, leaves, grad.mT.contiguous().mT, retain_graph=True)
    _freeze_each_in_turn(function, leaves, eps, grad)
    function(*(2 * leaf for leaf in leaves), 2 * eps + 1)
    try:
        torch.autograd.grad(out, leaves, grad, retain_graph=True)
    except Fault as fault:
        raise Fault("kept-outside-ctx") from fault
    for changed in range(2):
        _change_an_input_between_passes(function, [x, weight], changed, eps, grad)
    return out, dx, dw


def _freeze_each_in_turn(
    function: Callable[..., Tensor], leaves: list[Tensor], eps: float, grad: Tensor
) -> None:
    for learning in leaves:
        out = function(*(leaf if leaf is learning else leaf.detach() for leaf in leaves), eps)
        if out.grad_fn is None:
            raise Fault("not-in-graph")
        if torch.autograd.grad(out, learning, grad, allow_unused=True)[0] is None:
            raise Fault("gradient-dropped")


def _change_an_input_between_passes(
    function: Callable[..., Tensor], inputs: list[Tensor], changed: int, eps: float, grad: Tensor
) -> None:
    """Autograd should refuse, unless the learner kept a copy."""
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    out = function(*leaves, eps)
    with torch.no_grad():
        leaves[changed] += 1
    try:
        torch.autograd.grad(out, leaves, grad)
    except Fault as fault:
        raise Fault("not-saved-for-backward") from fault
    except RuntimeError as error:
        if "modified by an inplace operation" not in str(error):
            raise
