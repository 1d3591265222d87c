"""A custom op takes strings but not functions, so a user's activation travels under a key."""

from typing import Any

from ..kernels.activations import Activation, activation_function

_USERS: dict[str, Activation] = {}


def key_for(*functions: Any) -> str:
    """The key of a name, a function, or a function and its derivative."""
    activation = functions[0] if len(functions) == 1 else functions
    function = activation_function(activation)
    if isinstance(activation, str):
        return activation
    key = "-".join([function.fn.__name__, *(f"{id(f):x}" for f in functions)])
    _USERS[key] = activation
    return key


# As torch.compiler.assume_constant_result, which would load all of torch._dynamo to set this.
key_for._dynamo_marked_constant = True  # type: ignore[attr-defined]


def activation_key(activation: Activation) -> str:
    return key_for(*activation) if isinstance(activation, tuple) else key_for(activation)


def activation_for(key: str | None) -> Activation:
    return _USERS.get(key or "", key)
