"""Seeing Triton launches as they happen, compiled or interpreted."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from triton import KernelInterface

from ..kernels.tuning import launch_cache as relaunch
from .decorators import outermost_decoration

# Given the kernel's Python function and its arguments by name; wraps the launch.
Observer = Callable[[Any, dict[str, Any]], contextlib.AbstractContextManager[Any]]
Launch = Callable[..., Any]

_wrappers: list[Launch] = []


def python_function(kernel: Any) -> Any:
    """The function under `@triton.jit` and any `@triton.autotune` or `@triton.heuristics`."""
    while isinstance(kernel, KernelInterface):
        kernel = outermost_decoration(kernel).inner
    return kernel


@functools.cache
def _route_launches() -> None:
    """Once and for good: Python 3.13 goes on calling a `__getitem__` that is replaced too often."""
    original = KernelInterface.__getitem__

    def routed(kernel: Any, grid: Any) -> Launch:
        launch = original(kernel, grid)
        for wrap in _wrappers:
            launch = functools.partial(wrap, kernel, launch)
        return launch

    KernelInterface.__getitem__ = routed


@contextlib.contextmanager
def _wrapping_launches(wrap: Launch) -> Iterator[None]:
    """`wrap(kernel, launch, *args, **kwargs)` runs in each launch's place. The latest is outermost."""
    _route_launches()
    shortcut, relaunch.SHORTCUT = relaunch.SHORTCUT, False
    _wrappers.append(wrap)
    try:
        yield
    finally:
        _wrappers.remove(wrap)
        relaunch.SHORTCUT = shortcut


def observe_launches(observer: Observer) -> contextlib.AbstractContextManager[None]:
    def observed(kernel: Any, launch: Launch, /, *args: Any, **kwargs: Any) -> Any:
        function = python_function(kernel)
        named = dict(zip(inspect.signature(function).parameters, args, strict=False)) | kwargs
        with observer(function, named):
            return launch(*args, **kwargs)

    return _wrapping_launches(observed)


@contextlib.contextmanager
def launched_kernels() -> Iterator[list[str]]:
    """Collect the name of each kernel launched."""
    names: list[str] = []

    def note(function: Any, arguments: dict[str, Any]) -> contextlib.nullcontext[None]:
        names.append(function.__name__)
        return contextlib.nullcontext()

    with observe_launches(note):
        yield names


def leaving_out(is_left_out: Callable[[], bool]) -> contextlib.AbstractContextManager[None]:
    """A launch does nothing if `is_left_out()`. Observers that are entered later still see it."""

    def unless_left_out(kernel: Any, launch: Launch, /, *args: Any, **kwargs: Any) -> Any:
        return None if is_left_out() else launch(*args, **kwargs)

    return _wrapping_launches(unless_left_out)
