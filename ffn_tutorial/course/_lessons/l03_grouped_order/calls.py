"""What a kernel's source calls."""

from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from triton import KernelInterface

from ...._hooks.launches import python_function


def functions_reached(kernel: Any) -> list[FunctionType]:
    """A kernel's Python function, and those of the `@triton.jit` helpers that it names."""
    found: list[FunctionType] = []
    waiting = [kernel]
    while waiting:
        function = python_function(waiting.pop())
        if isinstance(function, FunctionType) and function not in found:
            found.append(function)
            waiting += [x for x in _named_in(function) if isinstance(x, KernelInterface)]
    return found


def _named_in(function: FunctionType) -> Iterator[Any]:
    names = function.__code__.co_names
    for value in map(function.__globals__.get, names):
        yield from map(vars(value).get, names) if isinstance(value, ModuleType) else [value]
