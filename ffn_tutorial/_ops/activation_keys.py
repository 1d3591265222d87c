"""A custom op takes strings but not functions, so a user's activation travels under a key."""

import functools
import inspect
from typing import Any

import torch

from .._hooks.launches import python_function
from .._hooks.modules import run_while_tracing
from .._hooks.tracing import note_while_tracing, take_noted
from ..kernels.common.activations import ACTIVATIONS, Activation, activation_function

USERS_ACTIVATIONS: dict[str, Activation] = {}


@functools.cache
def check_has_source(function: Any) -> None:
    try:
        inspect.getsource(function)
    except OSError:
        raise ValueError(
            f"Triton compiles from source text, and activation {function.__name__!r} has "
            "none: it was defined through exec() or at a plain prompt. Define it in a file or a "
            "notebook cell, or give its source text to make_act_and_mul."
        ) from None


def register_activation(activation: Activation) -> str:
    if isinstance(activation, str) and activation in ACTIVATIONS:
        return activation
    function = activation_function(activation)
    functions = activation if isinstance(activation, tuple) else (activation,)
    key = "-".join([function.__name__, *(f"{id(f):x}" for f in functions)])
    USERS_ACTIVATIONS[key] = activation
    return key


@run_while_tracing
def register_noted() -> str:
    functions = take_noted()
    return register_activation(functions[0] if len(functions) == 1 else functions)


def activation_key(activation: Activation) -> str:
    if isinstance(activation, str):
        return register_activation(activation)
    functions = activation if isinstance(activation, tuple) else (activation,)
    if torch.compiler.is_dynamo_compiling():
        for function in functions:
            note_while_tracing(function)
        return register_noted()
    key = register_activation(activation)
    for function in functions:
        check_has_source(python_function(function))
    return key


def activation_for(key: str | None) -> Activation:
    return USERS_ACTIVATIONS.get(key or "", key)
