"""What Triton's decorators keep: the function beneath, and the options that they were given.

Triton is not imported here, because its interpreter may not have been turned on yet.
"""

import inspect
import sys
from typing import Any, NamedTuple

from .guard import private_api

_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment")


class Decoration(NamedTuple):
    """`getattr(triton, decorator)(**options)` was applied to `inner`."""

    decorator: str
    inner: Any
    options: dict[str, Any]


def is_decorated(value: Any) -> bool:
    """Whether it is a kernel, or a `@triton.constexpr_function` such as `triton.cdiv`."""
    triton = sys.modules.get("triton")
    if triton is None:
        return False
    return isinstance(value, triton.KernelInterface) or _is_constexpr_function(value)


def _is_constexpr_function(value: Any) -> bool:
    return type(value).__name__ == "ConstexprFunction"


def outermost_decoration(value: Any) -> Decoration:
    """An autotuner is described with its first config alone, so that nothing need be timed."""
    with private_api("Triton", "read a kernel's decorators"):
        inner = value.fn
        if _is_constexpr_function(value):
            return Decoration("constexpr_function", inner, {})
        if inspect.isfunction(inner):
            given = getattr(value, "kwargs", None) or vars(value)
            options = {name: given[name] for name in _JIT_OPTIONS if given.get(name)}
            return Decoration("jit", inner, options)
        if hasattr(value, "configs"):
            zeroed = value.reset_to_zero or None
            options = {"configs": value.configs[:1], "key": [], "reset_to_zero": zeroed}
            return Decoration("autotune", inner, options)
        return Decoration("heuristics", inner, {"values": value.values})
