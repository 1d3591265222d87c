"""Seeing Triton launches as they happen, compiled or interpreted."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from triton import KernelInterface

from ..kernels.tuning import launch_cache as relaunch
from .decorators import outermost_decoration
from .guard import replaced

# Given the kernel's Python function and its arguments by name; wraps the launch.
Observer = Callable[[Any, dict[str, Any]], contextlib.AbstractContextManager[Any]]


def python_function(kernel: Any) -> Any:
    """The function under `@triton.jit` and any `@triton.autotune` or `@triton.heuristics`."""
    while isinstance(kernel, KernelInterface):
        kernel = outermost_decoration(kernel).inner
    return kernel


@contextlib.contextmanager
def observe_launches(observer: Observer) -> Iterator[None]:
    original = KernelInterface.__getitem__

    def observed(kernel: Any, grid: Any) -> Callable[..., Any]:
        def launch(*args: Any, **kwargs: Any) -> Any:
            function = python_function(kernel)
            named = dict(zip(inspect.signature(function).parameters, args, strict=False)) | kwargs
            with observer(function, named):
                return original(kernel, grid)(*args, **kwargs)

        return launch

    shortcut, relaunch.SHORTCUT = relaunch.SHORTCUT, False
    KernelInterface.__getitem__ = observed
    try:
        yield
    finally:
        KernelInterface.__getitem__, relaunch.SHORTCUT = original, shortcut


@contextlib.contextmanager
def launched_kernels() -> Iterator[list[str]]:
    """Collect the name of each kernel launched."""
    names: list[str] = []

    def note(function: Any, arguments: dict[str, Any]) -> contextlib.nullcontext[None]:
        names.append(function.__name__)
        return contextlib.nullcontext()

    with observe_launches(note):
        yield names


@contextlib.contextmanager
def leaving_out(is_left_out: Callable[[], bool]) -> Iterator[None]:
    """A launch does nothing if `is_left_out()`. Observers that are entered later still see it."""
    original = KernelInterface.__getitem__

    def unless_left_out(kernel: Any, grid: Any) -> Callable[..., Any]:
        return (lambda *args, **kwargs: None) if is_left_out() else original(kernel, grid)

    with replaced([(KernelInterface, "__getitem__", unless_left_out)]):
        yield
