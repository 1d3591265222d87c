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
    with private_api("Triton", "read a kernel's decorators"):
        inner = value.fn
        if _is_constexpr_function(value):
            return Decoration("constexpr_function", inner, {})
        if inspect.isfunction(inner):
            given = getattr(value, "kwargs", None) or vars(value)
            options = {name: given[name] for name in _JIT_OPTIONS if given.get(name)}
            return Decoration("jit", inner, options)
        if hasattr(value, "configs"):
            return Decoration("autotune", inner, _tuner_options(value))
        return Decoration("heuristics", inner, {"values": value.values})


def _tuner_options(tuner: Any) -> dict[str, Any]:
    return {
        "configs": tuner.configs,
        "key": tuner.keys,
        "reset_to_zero": tuner.reset_to_zero,
        "restore_value": tuner.restore_value,
        "pre_hook": tuner.pre_hook if tuner.user_defined_pre_hook else None,
        "post_hook": tuner.post_hook if tuner.user_defined_post_hook else None,
        "prune_configs_by": {
            "early_config_prune": tuner.early_config_prune,
            "perf_model": tuner.perf_model,
            "top_k": tuner.configs_top_k,
        },
    }
