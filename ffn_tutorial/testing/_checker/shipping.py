"""Carrying a notebook's functions and kernels to another process.

A kernel travels as its Python function and its source text, and is decorated again on arrival, so
it becomes an interpreted or a compiled kernel as that process requires.
"""

import contextlib
import dis
import functools
import importlib
import inspect
import io
import linecache
import marshal
import pickle
import sys
import sysconfig
import types
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import torch

from ..._hooks.decorators import is_decorated, outermost_decoration
from .sandbox import memory_of

_LIBDEVICE = ("triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice")
_LIBRARIES = ("ffn_tutorial", "triton", "torch", "numpy")  # these may be built from source
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Parcel(NamedTuple):
    sources: dict[str, list[str]]
    pickled: bytes
    search_path: list[str]


def _decorate(decorator: str, inner: Any, options: dict[str, Any]) -> Any:
    import triton
    import triton.language as tl

    if decorator == "constexpr_function":
        return triton.constexpr_function(inner)
    if decorator == "jit":
        # Only the globals that a function uses travel with it, and the interpreter needs this one.
        inner.__globals__.setdefault("tl", tl)
    return getattr(triton, decorator)(**options)(inner)


def _is_installed(function: Any) -> bool:
    """Whether the worker can safely import the function's module for itself."""
    name = getattr(function, "__module__", None) or ""
    if name == "__main__":  # a notebook's may claim the file of the program that runs it
        return False
    path = getattr(sys.modules.get(name), "__file__", None) or ""
    is_library = name.partition(".")[0] in _LIBRARIES
    return is_library or path.startswith(_INSTALLED) or "-packages" in path or _pip_put_it(path)


@functools.cache
def _pip_put_it(path: str) -> bool:
    """`pip install --target` fills a folder of any name, but leaves its records there."""
    folders = [folder for folder in Path(path).parents if str(folder) in sys.path]
    return any(any(folder.glob("*.dist-info")) for folder in folders[:1])


def _by_name(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _reduce_decorated(decorated: Any) -> Any:
    """One from an installed module is imported on arrival. Any other is decorated again."""
    decoration = outermost_decoration(decorated)
    inner = decoration.inner
    if inspect.isfunction(inner) and _is_installed(inner):
        module, name = inner.__module__, inner.__name__
        if vars(sys.modules[module]).get(name) is decorated:
            return _by_name, (module, name)
    return _decorate, tuple(decoration)


def _libdevice_name(function: Any) -> tuple[str, str] | None:
    """The interpreter's stand-in for a libdevice function must arrive as the real one."""
    for module in _LIBDEVICE:
        for name, candidate in getattr(sys.modules.get(module), "__dict__", {}).items():
            if candidate is function:
                return module, name
    return None


def _names_in_class_bodies(code: types.CodeType) -> set[str]:
    names = {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_NAME"}
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return names.union(*map(_names_in_class_bodies, inner))


def _add_class_body_globals(function: Any, recipe: Any) -> None:
    """cloudpickle leaves behind a global that only a class body reads, as an annotation does."""
    for name in _names_in_class_bodies(function.__code__) & function.__globals__.keys():
        recipe[2][1]["__globals__"][name] = function.__globals__[name]


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, undo: contextlib.ExitStack) -> None:
        super().__init__(file)
        self.sources: dict[str, list[str]] = {}
        self.undo = undo

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.is_cuda:
            memory = memory_of(value).cpu()  # .cpu() on the view itself would close its gaps
            return _tensor_here, (memory, value.shape, value.stride(), value.requires_grad)
        if isinstance(value, types.CodeType):
            self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)  # cloudpickle would drop the file's name
        if isinstance(value, types.FunctionType) and (home := _libdevice_name(value)):
            return _by_name, home
        if isinstance(value, (types.FunctionType, type)) and not _is_installed(value):
            self._send_by_value(sys.modules.get(value.__module__))
        elif is_decorated(value):
            return _reduce_decorated(value)
        recipe = super().reducer_override(value)
        if isinstance(value, types.FunctionType) and recipe is not NotImplemented:
            _add_class_body_globals(value, recipe)
        return recipe

    def _send_by_value(self, module: types.ModuleType | None) -> None:
        """Importing a learner's module again would run it again, so send its functions whole."""
        if module is None or not hasattr(module, "__file__"):
            return
        if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self.undo.callback(cloudpickle.unregister_pickle_by_value, module)


def _tensor_here(
    memory: torch.Tensor, shape: torch.Size, strides: tuple[int, ...], requires_grad: bool
) -> torch.Tensor:
    memory = memory.cuda() if torch.cuda.is_available() else memory
    return memory.as_strided(shape, strides).requires_grad_(requires_grad)


def require_function(parameter: str, value: Any) -> None:
    if not callable(value) and not is_decorated(value):
        kind = type(value).__name__
        raise TypeError(f"{parameter} must be the function itself, not its result: got {kind}")


def pack(value: Any) -> Parcel:
    file = io.BytesIO()
    with contextlib.ExitStack() as undo:
        packer = _Packer(file, undo)
        packer.dump(value)
    return Parcel(packer.sources, file.getvalue(), list(sys.path))


def unpack(parcel: Parcel) -> Any:
    sys.path += [entry for entry in parcel.search_path if entry not in sys.path]
    for name, lines in parcel.sources.items():
        if lines:  # an entry with no modification time is never checked against the disk
            linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    return pickle.loads(parcel.pickled)
