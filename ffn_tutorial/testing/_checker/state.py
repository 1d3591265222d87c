"""Keeping what an answer does to its process from outliving the answer."""

import contextlib
import functools
import io
import os
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

_MODULES = ("builtins", "math", "numpy", "torch", "torch.cuda", "torch.nn.functional", "triton")
_LANGUAGE = ("triton.language", "triton.language.math")
_MISSING = object()
_MOST_CHARACTERS, _MOST_LINES_OF_A_LOOP = 1500, 10


class BoundedText(io.StringIO):
    """Keeps the first `limit` characters that are written, and drops the rest."""

    limit = 4000

    def write(self, text: str, /) -> int:
        super().write(text[: max(0, self.limit - self.tell())])
        return len(text)


def excerpt(printed: str, is_endless: bool = False) -> str:
    """As much of what was printed as a report shows."""
    lines = printed[:_MOST_CHARACTERS].splitlines(keepends=True)
    start = "".join(lines[:_MOST_LINES_OF_A_LOOP] if is_endless else lines)
    return start.rstrip() + " ..." * (len(start) < len(printed))


def _settings() -> Iterator[tuple[Callable[[], Any], Callable[[Any], Any]]]:
    """How to read each of the process's settings, and how to write it."""
    yield torch.get_default_dtype, torch.set_default_dtype
    yield torch.get_default_device, _set_default_device
    yield torch.is_grad_enabled, torch.set_grad_enabled
    yield torch.is_anomaly_enabled, torch.set_anomaly_enabled
    yield torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
    yield torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms
    yield torch.get_num_threads, torch.set_num_threads
    yield os.getcwd, os.chdir
    yield os.environ.copy, _set_environment
    for device in ("cpu", "cuda"):
        for read, write in (
            (torch.is_autocast_enabled, torch.set_autocast_enabled),
            (torch.get_autocast_dtype, torch.set_autocast_dtype),
        ):
            yield functools.partial(read, device), functools.partial(write, device)
    for stream in ("stdin", "stdout", "stderr"):
        yield functools.partial(getattr, sys, stream), functools.partial(setattr, sys, stream)


def _set_default_device(device: torch.device) -> None:
    torch.set_default_device(None if device.type == "cpu" else device)


def _set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


def _read(setting: Callable[[], Any]) -> Any:
    try:
        return setting()
    except (RuntimeError, OSError):  # TF32 set through two APIs at once, or a deleted folder
        return _MISSING


def _put_back(read: Callable[[], Any], write: Callable[[Any], Any], value: Any) -> None:
    if value is not _MISSING and _read(read) != value:
        write(value)


def _unpatch(owner: Any, before: dict[str, Any]) -> None:
    """A module keeps its new names, since a lazy import adds some."""
    now = vars(owner)
    for name in [name for name, value in before.items() if now.get(name, _MISSING) is not value]:
        if callable(before[name]):
            setattr(owner, name, before[name])
    if not isinstance(owner, types.ModuleType):
        for name in now.keys() & _inherited(owner) - before.keys():
            delattr(owner, name)


@functools.cache
def _inherited(owner: type) -> set[str]:
    return {name for base in owner.__bases__ for name in dir(base)}


@contextlib.contextmanager
def restoring_state() -> Iterator[None]:
    """Afterwards, PyTorch's settings and functions, and the process's own, are as they were.

    Enter it outside any `TorchFunctionMode`: a default device is a mode too, and they must nest.
    """
    modules = [sys.modules[name] for name in (*_MODULES, *_LANGUAGE) if name in sys.modules]
    with contextlib.ExitStack() as undo:
        for read, write in _settings():
            undo.callback(_put_back, read, write, _read(read))
        for owner in (*modules, torch.Tensor):
            undo.callback(_unpatch, owner, dict(vars(owner)))
        yield
