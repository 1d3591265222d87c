"""Running an interpreted kernel from other source text than its own."""

import ast
import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .guard import private_api, replaced

_PURPOSE = "run an edited kernel"

Function = Callable[..., Any]  # the Python function under `@triton.jit`


def _interpreted_function() -> tuple[Any, Any]:
    with private_api("Triton", _PURPOSE):
        from triton.runtime.interpreter import InterpretedFunction

        return InterpretedFunction, InterpretedFunction.rewrite


def rebuilt(function: Function, source: str) -> Function:
    """What to interpret in its place, given the text of a `def` with no decorator."""
    definition: Any = ast.parse(source).body[0]
    with private_api("Triton", _PURPOSE):
        from .interpreter.rewriting import rewritten

        return rewritten(function, definition)


@contextlib.contextmanager
def functions_run() -> Iterator[list[Function]]:
    """Collect each kernel and `@triton.jit` helper that is interpreted, in order."""
    owner, rewrite = _interpreted_function()
    found: list[Function] = []

    def noting(kernel: Any) -> Function:
        if kernel.fn not in found:
            found.append(kernel.fn)
        return rewrite(kernel)

    with replaced([(owner, "rewrite", noting)]):
        yield found


@contextlib.contextmanager
def running_instead(others: Mapping[Function, Function]) -> Iterator[None]:
    """Wherever one of the keys would be launched or called, its value is."""
    owner, rewrite = _interpreted_function()
    with replaced([(owner, "rewrite", lambda kernel: others.get(kernel.fn) or rewrite(kernel))]):
        yield
