"""Making Triton's interpreter behave as a GPU does.

Each repair is optional. If a Triton release moves what it leans on, the repair is left out.
"""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl

from ..kernels.common.checks import INTERPRETED
from .autotuner import tune_without_timing
from .guard import ApiMoved, Hook, replaced

_MOVED = (ImportError, AttributeError)


def _module() -> Any:
    from triton.runtime import interpreter

    return interpreter


@functools.cache
def _repairs() -> list[Hook]:
    """What makes the interpreter behave as a GPU does, where it is known not to."""
    hooks: list[Hook] = []
    for fix in (_index_with_item, _round_bf16, _broadcast_bools, _quiet_and_quick_launches):
        with contextlib.suppress(*_MOVED):
            hooks += fix(_module())
    return hooks


def as_on_a_gpu(launch: Callable[..., Any]) -> Callable[..., Any]:
    """`launch`, with the repairs in place while it runs. The user's own kernels never see them."""
    if not INTERPRETED.value:
        return launch

    def repaired(*args: Any) -> Any:
        with replaced(() if stand_in_for_gpu.cache_info().currsize else _repairs()):
            return launch(*args)

    return repaired


def _index_with_item(interpreter: Any) -> list[Hook]:
    """Triton 3.6 calls int() on a one-element array for a loop bound, which NumPy 2.4 refuses."""
    original = interpreter._patch_lang_tensor

    def patch_tensor(tensor: Any, scope: Any) -> None:
        original(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    takes_a_scope = len(inspect.signature(original).parameters) == 2
    return [(interpreter, "_patch_lang_tensor", patch_tensor)] if takes_a_scope else []


def _round_bf16(interpreter: Any) -> list[Hook]:
    """The interpreter truncates fp32 to bf16, where a GPU rounds to nearest."""
    original = interpreter.InterpreterBuilder.cast_impl
    handle = interpreter.TensorHandle

    def cast(builder: Any, source: Any, target: Any) -> Any:
        if source.dtype.scalar != tl.float32 or target.scalar != tl.bfloat16:
            return original(builder, source, target)
        bits = np.ascontiguousarray(source.data).view(np.uint32)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return handle(
            np.where(np.isnan(source.data), 0x7FC0, rounded).astype(np.uint16), tl.bfloat16
        )

    return [(interpreter.InterpreterBuilder, "cast_impl", cast)]


def _broadcast_bools(interpreter: Any) -> list[Hook]:
    """A comparison of scalars is broadcast in its operands' dtype, which 3.9 refuses as a mask."""
    original = interpreter.InterpreterBuilder.create_splat
    handle = interpreter.TensorHandle

    def splat(builder: Any, block_type: Any, scalar: Any) -> Any:
        if scalar.data.dtype == np.bool_:
            scalar = handle(scalar.data, tl.int1)
        return original(builder, block_type, scalar)

    return [(interpreter.InterpreterBuilder, "create_splat", splat)]


def _quiet_and_quick_launches(interpreter: Any) -> list[Hook]:
    """No warnings for overflow, and `triton.language` set up once a launch, not once a call."""
    launch, patch_language = interpreter.GridExecutor.__call__, interpreter._patch_lang
    patched: set[int] = set()

    def patch_once(function: Any) -> Any:
        if patched and id(function.__globals__) in patched:
            return None
        if patched:
            patched.add(id(function.__globals__))
        return patch_language(function)

    def quiet_launch(executor: Any, *args: Any, **kwargs: Any) -> Any:
        patched.add(0)  # marks that a launch is under way
        try:
            with np.errstate(all="ignore"):
                return launch(executor, *args, **kwargs)
        finally:
            patched.clear()

    return [
        (interpreter, "_patch_lang", patch_once),
        (interpreter.GridExecutor, "__call__", quiet_launch),
    ]


@functools.cache
def stand_in_for_gpu() -> None:
    """Repair the interpreter for good, and let it run `@triton.autotune` and most of `libdevice`."""
    for owner, name, hook in _repairs():
        setattr(owner, name, hook)
    with contextlib.suppress(*_MOVED):
        _libdevice_in_numpy(_module())
    with contextlib.suppress(ApiMoved):
        tune_without_timing()


def _libdevice_in_numpy(interpreter: Any) -> None:
    from triton.language.extra import libdevice
    from triton.language.extra.cuda import libdevice as cuda_libdevice

    handle = interpreter.TensorHandle

    def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(x: Any, *others: Any) -> Any:
            values = [other.handle.data if hasattr(other, "handle") else other for other in others]
            data = function(x.handle.data, *values).astype(x.handle.data.dtype)
            return tl.tensor(handle(data, x.handle.dtype), x.type)

        return call

    functions: dict[str, Callable[..., Any]] = {
        name: getattr(np, name) for name in ("tanh", "exp", "exp2", "expm1", "log", "log1p", "sqrt")
    }
    functions |= {"pow": np.power, "erf": np.vectorize(math.erf), "rsqrt": lambda x: x**-0.5}
    for name, function in functions.items():
        for module in (libdevice, cuda_libdevice):
            setattr(module, name, elementwise(function))
