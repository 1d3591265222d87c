"""Starting an interpreted kernel with the arguments and the grid that a compiled one would get."""

import functools
import inspect
import operator
import sys
import types
from typing import Any

import numpy as np
import triton.language as tl

from ..guard import Hook
from .formats import decode, encode
from .semantics import loop

# The interpreter sets up only those modules of the language that a kernel's own module imports.
_IMPORTS_ALL = types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core})
_LAUNCH = types.SimpleNamespace(under_way=False)


def _scalar_dtype(value: float, annotation: Any) -> Any:
    if isinstance(annotation, str):
        annotation = getattr(tl, annotation.rpartition(".")[2], None)
    if isinstance(annotation, tl.dtype) and not annotation.is_ptr():
        return annotation
    if isinstance(value, bool):
        return tl.int1
    if isinstance(value, float):
        return tl.float32
    if -(2**31) <= value < 2**31:
        return tl.int32
    return tl.int64 if value < 2**63 else tl.uint64


def _whole_numbers(grid: Any) -> tuple[int, ...]:
    if not hasattr(grid, "__len__"):
        raise TypeError(f"the grid must be a tuple, got {grid!r}")
    if len(grid) > 3:
        raise ValueError(f"the grid must have at most 3 dimensions, got {grid!r}")
    try:
        return tuple(map(operator.index, grid))
    except TypeError:
        raise TypeError(f"the grid must hold integers, got {grid!r}") from None


def repair_launches(interpreter: Any) -> list[Hook]:
    executor_type, handle = interpreter.GridExecutor, interpreter.TensorHandle
    original, numpy_dtype = executor_type.__call__, interpreter._get_np_dtype
    _ = operator.attrgetter("fn", "grid", "constexprs")(executor_type(_whole_numbers, [], ()))

    def as_compiled(value: Any, annotation: Any = None) -> Any:
        if isinstance(value, tuple):
            items = [as_compiled(item) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        if not isinstance(value, (int, float)):
            return value
        dtype, data = _scalar_dtype(value, annotation), np.array([value])
        data = encode(data, dtype) if dtype.is_floating() else data.astype(numpy_dtype(dtype))
        return tl.tensor(handle(data, dtype), dtype)

    @np.errstate(all="ignore")  # a GPU overflows in silence
    def launch(executor: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _LAUNCH.under_way:
            raise RuntimeError("a kernel cannot launch another kernel")
        signature = inspect.signature(executor.fn)
        named = {name: value for name, value in kwargs.items() if name in signature.parameters}
        bound = signature.bind(*args, **named)  # the others are options, such as num_warps
        bound.apply_defaults()
        grid, values = executor.grid, bound.arguments
        executor.grid = _whole_numbers(grid(dict(values)) if callable(grid) else grid)
        for name in values.keys() - executor.constexprs:
            values[name] = as_compiled(values[name], signature.parameters[name].annotation)
        return original(executor, *bound.args, **bound.kwargs)

    return [(executor_type, "__call__", launch)]


def _values(x: Any) -> np.ndarray:
    return decode(x.handle.data, x.dtype)


def _truth(x: Any) -> bool:
    """Triton's own `if other` asks whether one was given, and would take `other=0` for none."""
    is_tritons_own = sys._getframe(1).f_globals.get("__name__") == "triton.language.semantic"
    return is_tritons_own or x.handle.data.size != 1 or bool(_values(x).item())


def _identities() -> tuple[int, ...]:
    return tuple(map(id, (*vars(tl).values(), *vars(tl.core).values())))


def repair_language(interpreter: Any) -> list[Hook]:
    """All of `triton.language` is set up once a launch, and not again for each helper it calls."""
    original, new_scope = interpreter._patch_lang, interpreter._LangPatchScope
    _ = new_scope()._changes, new_scope.set_attr, interpreter.InterpretedFunction.rewrite
    run_time_range = functools.partial(loop, interpreter)

    @functools.lru_cache(maxsize=1)
    def usual_changes(language: tuple[int, ...]) -> list[Hook]:
        """The interpreter takes a millisecond to find these. They last while tl is unchanged."""
        scope = original(_IMPORTS_ALL)
        changes = [(owner, name, getattr(owner, name)) for owner, name, _ in scope._changes]
        scope.restore()
        return changes

    def set_up(function: Any) -> Any:
        scope = new_scope()
        for change in usual_changes(_identities()):
            scope.set_attr(*change)
        scope.set_attr(_LAUNCH, "under_way", True)
        scope.set_attr(tl, "range", run_time_range)
        scope.set_attr(tl.core, "range", run_time_range)
        # Triton 3.6 calls int() on a one-element array, which NumPy 2.4 refuses.
        scope.set_attr(tl.tensor, "__index__", lambda x: int(_values(x).item()))
        scope.set_attr(tl.tensor, "__bool__", _truth)
        scope.set_attr(tl.tensor, "__str__", lambda x: str(_values(x)))
        scope.set_attr(tl.tensor, "__repr__", lambda x: repr(_values(x)))
        return scope

    def call_helper(helper: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not _LAUNCH.under_way:
            raise RuntimeError("Cannot call @triton.jit'd outside of the scope of a kernel")
        return helper.rewrite()(*args, **kwargs)

    return [
        (interpreter, "_patch_lang", set_up),
        (interpreter.InterpretedFunction, "__call__", call_helper),
    ]
