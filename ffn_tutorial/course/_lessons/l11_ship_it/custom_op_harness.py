"""Registering a learner's custom op, and comparing its fake implementation with the real one."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .... import reference
from ..faults import Fault
from ..l10_backward_pass.autograd_harness import Results, differentiate, forward_launcher

FAKE_FAULTS = {
    "fake-needs-data": (
        "The fake implementation reads values or launches the kernel, and a fake tensor has no data.",
        "Which line of a launcher can run when only shapes, dtypes and devices are known?",
    ),
    "fake-returns-nothing": (
        "The fake implementation does not return a tensor.",
        "It describes the output with a tensor that looks like it, and not with a shape.",
    ),
    "fake-wrong-shape": (
        "The fake output has another shape than the real one.",
        "Work out the real output's shape for this input. Are all the leading dimensions kept?",
    ),
    "fake-wrong-dtype": (
        "The fake output has another dtype than the real one.",
        "torch.empty makes fp32 unless it is told otherwise.",
    ),
    "fake-wrong-device": (
        "The fake output is not on the input's device.",
        "Which way of making a tensor takes its dtype and its device from another tensor?",
    ),
    "fake-aliases-input": (
        "The fake output is the input, or a view of it, and the real output is a new tensor.",
        "The compiler would believe that the two share memory. Allocate, as the launcher does.",
    ),
    "fake-wrong-strides": (
        "The fake output has other strides than the real one, which is contiguous.",
        "The checker also tried a transposed input, and empty_like copies such a layout.",
    ),
}

OP_FAULTS = {
    "op-not-registered": (
        "The function does not return a custom op with the name that it was given.",
        "The checker passes a new name each time. Where does `name` go, and what do you return?",
    ),
    "op-not-annotated": (
        "The op's function lacks a type annotation, and PyTorch builds its schema from them.",
        "Every parameter needs one, and so does the result.",
    ),
    "op-declares-mutation": (
        "The op declares that it changes an input, and it changes none.",
        "mutates_args names the inputs that the op writes to. A new output is not one of them.",
    ),
    "output-not-contiguous": (
        "The op's real output is not contiguous, though its fake says that it is.",
        "The launcher's result is contiguous already. What happens to it afterwards?",
    ),
    "fake-missing": (
        "The op has no fake implementation, so torch.compile cannot trace it.",
        "An op needs three things: its function, and two that are registered on it afterwards.",
    ),
    "autograd-missing": (
        "The op has no backward pass registered.",
        "An op needs three things: its function, and two that are registered on it afterwards.",
    ),
}

_MESSAGES = {
    "infer_schema": "op-not-annotated",
    "non-functional operator": "op-declares-mutation",
    "no fake impl registered": "fake-missing",
    "no autograd formula": "autograd-missing",
    "meta tensor": "fake-needs-data",
}
_NAMESPACE, _serial = "ffn_tutorial_check", itertools.count()


def _recognising_messages(run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def wrapped(*args: Any) -> Any:
        try:
            return run(*args)
        except (RuntimeError, ValueError) as error:
            if cause := next((c for words, c in _MESSAGES.items() if words in str(error)), None):
                raise Fault(cause) from error
            raise

    return wrapped


def _compare_in_two_layouts(fake: Callable[[Tensor], Any], x: Tensor, real: Tensor) -> None:
    """Give `fake` a tensor with no data that is laid out like `x`, then a transposed one."""
    like_x = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
    transposed = torch.empty(x.shape[::-1], dtype=x.dtype, device="meta")
    for fake_input in (like_x, transposed.permute(*reversed(range(x.ndim)))):
        _compare(fake(fake_input), real, fake_input)


def _compare(fake: Any, real: Tensor, fake_input: Tensor) -> None:
    if not isinstance(fake, Tensor):
        raise Fault("fake-returns-nothing")
    differences = {
        "fake-wrong-shape": fake.shape != real.shape,
        "fake-wrong-device": fake.device != fake_input.device,
        "fake-wrong-dtype": fake.dtype != real.dtype,
        "fake-aliases-input": fake.untyped_storage() is fake_input.untyped_storage(),
        "fake-wrong-strides": not fake.is_contiguous(),
    }
    if cause := next((cause for cause, differs in differences.items() if differs), None):
        raise Fault(cause)


@_recognising_messages
def try_swiglu_fake(fake: Callable[[Tensor], Tensor], input: Tensor) -> Tensor:
    """The real output, if `fake` describes it truly."""
    real = reference.silu_and_mul(input)
    _compare_in_two_layouts(fake, input, real)
    _compare(fake(input), real, input)  # the compiler's fake tensors do not say "meta"
    return real


def _with_x(op: Callable[..., Any], weight: Tensor, eps: float, x: Tensor) -> Any:
    return op(x, weight, eps)


@_recognising_messages
def try_rmsnorm_op(
    register: Callable[..., Any], x: Tensor, weight: Tensor, eps: float, grad: Tensor
) -> Results:
    """Register the op under a name that is new to this process, then try all three of its parts."""
    name = f"rmsnorm_{next(_serial)}"

    def build(forward: Any, backward: Any) -> Any:
        op = register(f"{_NAMESPACE}::{name}", forward, backward)
        if not callable(op) or not hasattr(getattr(torch.ops, _NAMESPACE), name):
            raise Fault("op-not-registered")
        for dtype in (torch.float32, torch.float16):
            real = forward_launcher(x, weight, eps).to(dtype)
            call = functools.partial(_with_x, op, weight.to("meta", dtype), eps)
            _compare_in_two_layouts(call, x.to(dtype), real)
        return op

    out, dx, dw = differentiate(build, x, weight, eps, grad)
    if not out.is_contiguous():
        raise Fault("output-not-contiguous")
    return out, dx, dw
