"""Confirming that a module computes what its library wrote, so that a kernel may stand in for it.

A `why_not` function returns None if so, and otherwise a reason. They are asked at every call, since
adapters and hooks can come at any time, so they must be quick and torch.compile must trace them.
"""

import functools
import warnings
from collections.abc import Container
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from .._hooks.modules import (
    TRACING_TENSORS,
    child,
    parameter,
    run_while_tracing,
    why_not_a_bare_call,
)

PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
_LINEAR = ("torch.nn.modules.linear.Linear",)
_PLAIN_TENSORS = (Parameter, Tensor, *TRACING_TENSORS)


@run_while_tracing
def full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


@functools.lru_cache(maxsize=256)
def _name_if_written_in(cls: type, forward: Any) -> str:
    """Goes by the code's own origin, because functools.wraps copies a function's names."""
    while isinstance(inner := getattr(forward, "__wrapped__", None), FunctionType):
        if not forward.__globals__.get("__name__", "").startswith("transformers."):
            return ""
        forward = inner
    code, home = forward.__code__, forward.__globals__
    is_own = f"{home.get('__name__')}.{code.co_qualname}" == f"{full_name(cls)}.forward"
    return full_name(cls) if is_own and code.co_filename == home.get("__file__") else ""


@run_while_tracing
def stock_name(cls: type, forward: Any) -> str:
    """The full name of a class whose `forward` is the one in its source, and otherwise "".

    The caller looks up `cls.forward`, so that torch.compile notices when it changes.
    """
    members = cls.__dict__
    if type(forward) is not FunctionType or "forward" not in members or "__call__" in members:
        return ""
    return _name_if_written_in(cls, forward)


def has_own_forward(module: Module) -> bool:
    """Tools that wrap `forward` for a while leave the class's method behind, which is harmless."""
    if "forward" not in module.__dict__:
        return False
    forward: Any = module.forward
    if not isinstance(forward, MethodType):
        return True
    return forward.__func__ is not type(module).forward or forward.__self__ is not module


def why_not_stock(module: Any, classes: Container[str]) -> str | None:
    """`classes` holds the full names of those that would do."""
    cls = type(module)
    if not isinstance(module, Module):
        return "is missing, or is not a module"
    if stock_name(cls, cls.forward) not in classes:
        if full_name(cls) in classes:
            return f"is a {full_name(cls)}, whose forward has been replaced"
        return f"is a {full_name(cls)}: replaced, quantised, sharded or LoRA-wrapped"
    if has_own_forward(module):
        return "has had its forward replaced"
    return why_not_a_bare_call(module)


def why_not_plain(tensor: Any) -> str | None:
    if type(tensor) not in _PLAIN_TENSORS:
        is_tensor = isinstance(tensor, Tensor)
        return f"is a {full_name(type(tensor))}" if is_tensor else "is not a plain parameter"
    return None if tensor.layout == torch.strided else "is sparse"


def why_not_stock_norm(name: str, norm: Any, classes: Container[str]) -> str | None:
    if reason := why_not_stock(norm, classes):
        return f"{name} {reason}"
    if reason := why_not_plain(parameter(norm, "weight")):
        return f"{name}.weight {reason}"
    return None


def why_not_stock_projections(owner: Module) -> str | None:
    for name in PROJECTIONS:
        linear = child(owner, name)
        if reason := why_not_stock(linear, _LINEAR):
            return f"{name} {reason}"
        if reason := why_not_plain(parameter(linear, "weight")):
            return f"{name}.weight {reason}"
        if parameter(linear, "bias") is not None:
            return f"{name} has a bias"
    return None


def weight_of(owner: Module, name: str) -> Tensor:
    return parameter(child(owner, name), "weight")


def projection_weights(owner: Module) -> tuple[Tensor, Tensor, Tensor]:
    """As `ffn` takes them."""
    gate, up = weight_of(owner, "gate_proj"), weight_of(owner, "up_proj")
    return gate.T, up.T, weight_of(owner, "down_proj").T


@run_while_tracing  # a traced warning would break the graph
def warn_unfused(what: str, reason: str) -> None:
    warnings.warn(f"{what} is running unfused, because its {reason}.", stacklevel=2)
