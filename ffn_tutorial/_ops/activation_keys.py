"""A custom op takes strings but not functions, so a user's activation travels under a key."""

from typing import Any

import torch

from ..kernels.common.activations import Activation, activation_function

_USERS: dict[str, Activation] = {}
_TRACED: list[Any] = []


def _register(activation: Activation) -> str:
    function = activation_function(activation)
    if isinstance(activation, str):
        return activation
    functions = activation if isinstance(activation, tuple) else (activation,)
    key = "-".join([function.fn.__name__, *(f"{id(f):x}" for f in functions)])
    _USERS[key] = activation
    return key


# torch.compile will not treat a @triton.jit function as a constant. So, while it traces, the first
# of these takes the real function from the tracer, and the second turns it into a constant key.
def _note_traced(context: Any) -> None:
    variable = context.get_local("function")._i_will_not_complain_if_bc_breaks_VariableTracker()
    variable = variable.realize()
    _TRACED.append(variable.kernel if hasattr(variable, "kernel") else variable.value)


def _register_traced() -> str:
    functions, _TRACED[:] = tuple(_TRACED), []
    return _register(functions[0] if len(functions) == 1 else functions)


# As torch.compiler.assume_constant_result, which would load all of torch._dynamo to set this.
_register_traced._dynamo_marked_constant = True  # type: ignore[attr-defined]


def activation_key(activation: Activation) -> str:
    if isinstance(activation, str) or not torch.compiler.is_dynamo_compiling():
        return _register(activation)
    from torch._dynamo.comptime import comptime

    for function in activation if isinstance(activation, tuple) else (activation,):  # noqa: B007
        comptime(_note_traced)
    return _register_traced()


def activation_for(key: str | None) -> Activation:
    return _USERS.get(key or "", key)
