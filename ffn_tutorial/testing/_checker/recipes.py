"""How to make again, in another process, the objects that pickle refuses or gets wrong."""

import functools
import importlib
import inspect
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import torch

from ..._hooks.custom_ops import (
    CustomOp,
    custom_ops_among,
    is_custom_op,
    path_in_torch_ops,
    read_custom_op,
)
from ..._hooks.decorators import is_decorated, outermost_decoration
from .absent_gpu import ANSWERS, from_cuda
from .origins import is_installed, is_users_module
from .sandbox import memory_of

Recipe = tuple[Any, ...]  # as `__reduce__` returns

_NEW_DTYPES = ("torch.float8", "torch.float4", "torch.uint16", "torch.uint32", "torch.uint64")
_CACHED = type(functools.cache(print))
_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}


def _by_name(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _imported(value: Any, function: Any) -> Recipe | None:
    """If `value` is what a decorator made of an installed function, it is imported on arrival."""
    if inspect.isfunction(function) and is_installed(function):
        module, name = function.__module__, function.__name__
        if vars(sys.modules[module]).get(name) is value:
            return _by_name, (module, name)
    return None


def _decorate(decorator: str, inner: Any, options: dict[str, Any]) -> Any:
    import triton

    if decorator == "constexpr_function":
        return triton.constexpr_function(inner)
    return getattr(triton, decorator)(**options)(inner)


def _kernel(value: Any) -> Recipe | None:
    if not is_decorated(value):
        return None
    decoration = outermost_decoration(value)
    return _imported(value, decoration.inner) or (_decorate, tuple(decoration))


def _class_of_the_language(value: Any) -> Recipe | None:
    """The interpreter leaves stand-ins in tl.core, where pickle would look for `static_range`."""
    language = sys.modules.get("triton.language")
    if not isinstance(value, type) or language is None:
        return None
    name = value.__name__
    return (_by_name, (language.__name__, name)) if vars(language).get(name) is value else None


def _cache(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _cached_function(value: Any) -> Recipe | None:
    """It arrives with an empty cache: what it remembers may be true only of this process."""
    if not isinstance(value, _CACHED):
        return None
    function = value.__wrapped__
    return _imported(value, function) or (_cache, (function, value.cache_parameters()))


def _tensor_here(
    memory: torch.Tensor, shape: torch.Size, strides: tuple[int, ...], requires_grad: bool
) -> torch.Tensor:
    memory = memory.cuda() if torch.cuda.is_available() else memory
    return memory.as_strided(shape, strides).requires_grad_(requires_grad)


def _gpu_tensor(value: Any) -> Recipe | None:
    if not (isinstance(value, torch.Tensor) and value.is_cuda):
        return None
    memory = memory_of(value).cpu()  # .cpu() on the view itself would close its gaps
    return _tensor_here, (memory, value.shape, value.stride(), value.requires_grad)


def _tensor_of_new_dtype(value: Any) -> Recipe | None:
    """PyTorch pickles these, but cannot load them again."""
    if not isinstance(value, torch.Tensor) or not str(value.dtype).startswith(_NEW_DTYPES):
        return None
    bits = value.detach().view(getattr(torch, f"int{8 * value.element_size()}"))
    return _viewed_as, (bits, value.dtype)


def _viewed_as(bits: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return bits.view(dtype)


def _new(module: str, name: str) -> Any:
    return _by_name(module, name)()


def _thread_state(value: Any) -> Recipe | None:
    if type(value) is threading.local:
        return threading.local, (), (None, dict(vars(value)))
    return (_new, ("threading", _LOCKS[type(value)])) if type(value) in _LOCKS else None


def _new_from_cuda(name: str) -> Any:
    return from_cuda(name)()


def _part_of_cuda(value: Any) -> Recipe | None:
    for name in ("Stream", "Event"):
        if type(value) is getattr(torch.cuda, name):
            return _new_from_cuda, (name,)
    name = (
        getattr(value, "__name__", "") if inspect.isfunction(value) or type(value) is type else ""
    )
    return (from_cuda, (name,)) if name in ANSWERS and getattr(torch.cuda, name) is value else None


def _in_torch_ops(path: list[str], definitions: list[Any]) -> Any:
    return functools.reduce(getattr, path, torch.ops)


def _define(op: CustomOp) -> Any:
    defined = torch.library.custom_op(
        op.name, op.function, mutates_args=op.mutates, schema=op.schema
    )
    if op.fake is not None:
        defined.register_fake(op.fake)
    return defined


def _add_gradient(defined: Any, op: CustomOp) -> None:
    if op.backward is not None:
        defined.register_autograd(op.backward, setup_context=op.setup_context)


def _operator(value: Any) -> Recipe | None:
    if (path := path_in_torch_ops(value)) is not None:
        return _in_torch_ops, (path, custom_ops_among(path))  # so that it is defined first
    if not is_custom_op(value):
        return None
    op = read_custom_op(value)
    # The gradient is added afterwards, since it may call the op itself.
    forward = op._replace(backward=None, setup_context=None)
    return _imported(value, op.function) or (_define, (forward,), op, None, None, _add_gradient)


def _users_module(value: Any) -> Recipe | None:
    """Importing it would run it again, and would miss what has been changed in it since."""
    if not isinstance(value, types.ModuleType):
        return None
    if sys.modules.get(value.__name__) is value and not is_users_module(value.__name__):
        return None
    if value.__name__.partition(".")[0] in ("triton", "torch"):  # some stand outside sys.modules
        return None
    contents = {name: x for name, x in vars(value).items() if not name.startswith("__")}
    return _new_module, (value.__name__,), contents


def _new_module(name: str) -> types.ModuleType:
    return types.ModuleType(name)


def _special_module(value: Any) -> Recipe | None:
    """cloudpickle refuses a module of a class of its own, such as torch.backends."""
    if isinstance(value, types.ModuleType) and type(value) is not types.ModuleType:
        return importlib.import_module, (value.__name__,)
    return None


_KINDS = (
    _gpu_tensor,
    _tensor_of_new_dtype,
    _kernel,
    _class_of_the_language,
    _cached_function,
    _thread_state,
    _part_of_cuda,
    _operator,
    _users_module,
    _special_module,
)


def recipe_for(value: Any) -> Recipe | None:
    return next(filter(None, (kind(value) for kind in _KINDS)), None)
