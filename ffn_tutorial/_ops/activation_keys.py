"""A custom op takes strings but not functions, so a user's activation travels under a key."""

import functools
import inspect
from typing import Any

import torch

from .._hooks.modules import run_while_tracing
from .._hooks.tracing import note_while_tracing, take_noted
from ..kernels.common.activations import Activation, activation_function

USERS_ACTIVATIONS: dict[str, Activation] = {}


@functools.cache
def check_has_source(python_function: Any) -> None:
    try:
        inspect.getsource(python_function)
    except OSError:
        raise ValueError(
            f"Triton compiles from source text, and activation {python_function.__name__!r} has "
            "none: it was defined through exec() or at a plain prompt. Define it in a file or a "
            "notebook cell, or give its source text to make_act_and_mul."
        ) from None


def register_activation(activation: Activation) -> str:
    function = activation_function(activation)
    if isinstance(activation, str):
        return activation
    functions = activation if isinstance(activation, tuple) else (activation,)
    for each in functions:
        check_has_source(each.fn)
    key = "-".join([function.fn.__name__, *(f"{id(f):x}" for f in functions)])
    USERS_ACTIVATIONS[key] = activation
    return key


@run_while_tracing
def register_noted() -> str:
    functions = take_noted()
    return register_activation(functions[0] if len(functions) == 1 else functions)


def activation_key(activation: Activation) -> str:
    if isinstance(activation, str) or not torch.compiler.is_dynamo_compiling():
        return register_activation(activation)
    for function in activation if isinstance(activation, tuple) else (activation,):
        note_while_tracing(function)
    return register_noted()


def activation_for(key: str | None) -> Activation:
    return USERS_ACTIVATIONS.get(key or "", key)
