"""All use of Triton's private interpreter API.

Each hook is optional. If a Triton release moves what it leans on, the hook is left out, and
`watch_memory` reports that it could not watch.
"""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import numpy as np
import triton.language as tl

from ..kernels.common.checks import INTERPRETED

Hook = tuple[Any, str, Any]  # an owner, the name of its attribute, and what replaces that
_MOVED = (ImportError, AttributeError)
# A pointer's top bits say which argument it came from, so a stray address is never mistaken for
# a good one into the tensor next door.
_TAG_SHIFT = 52


def _module() -> Any:
    from triton.runtime import interpreter

    return interpreter


@contextlib.contextmanager
def _replaced(hooks: Iterable[Hook]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for owner, name, hook in hooks:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, hook)
        yield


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
        with _replaced(() if stand_in_for_gpu.cache_info().currsize else _repairs()):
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
    for fix in (_first_autotune_config, _libdevice_in_numpy):
        with contextlib.suppress(*_MOVED):
            fix(_module())


def _first_autotune_config(interpreter: Any) -> None:
    from triton.runtime.autotuner import Autotuner

    run = Autotuner.run

    def run_first(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        configs, tuner.configs = tuner.configs, tuner.configs[:1]
        try:
            return run(tuner, *args, **kwargs)
        finally:
            tuner.configs = configs

    Autotuner.run = run_first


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


class MemoryWatcher(Protocol):
    def tag(self, tensor: Any) -> int:
        """A small positive number for this kernel argument."""

    def access(
        self,
        kind: str,
        program: tuple[int, ...],
        grid: tuple[int, ...],
        tags: np.ndarray,
        addresses: np.ndarray,
        active: np.ndarray,
    ) -> np.ndarray:
        """See a load, store or atomic, and return the lanes that may go ahead."""


@contextlib.contextmanager
def watch_memory(watcher: MemoryWatcher) -> Iterator[bool]:
    """Show `watcher` every address before it is touched. Yields whether that is possible."""
    try:
        hooks = _memory_hooks(_module(), watcher)
    except _MOVED:
        yield False
        return
    with _replaced(hooks):
        yield True


def _memory_hooks(interpreter: Any, watcher: MemoryWatcher) -> list[Hook]:
    convert, handle = interpreter._implicit_cvt, interpreter.TensorHandle
    builder = interpreter.InterpreterBuilder
    load, store = builder.create_masked_load, builder.create_masked_store
    update, swap = builder.create_atomic_rmw, builder.create_atomic_cas
    _ = interpreter.interpreter_builder.set_grid_idx

    def tagged(argument: Any) -> Any:
        value = convert(argument)
        if hasattr(argument, "data_ptr"):
            value.handle.data += np.uint64(watcher.tag(argument) << _TAG_SHIFT)
        return value

    def screen(self: Any, kind: str, pointers: Any, active: Any) -> tuple[Any, Any]:
        raw = pointers.data.astype(np.int64)
        tags = (raw + (1 << (_TAG_SHIFT - 1))) >> _TAG_SHIFT
        addresses = raw - (tags << _TAG_SHIFT)
        active = np.broadcast_to(active, raw.shape).astype(bool)
        allowed = watcher.access(kind, self.grid_idx, self.grid_dim, tags, addresses, active)
        return handle(addresses.astype(np.uint64), pointers.dtype), handle(allowed, tl.int1)

    def on_load(self: Any, pointers: Any, mask: Any, *rest: Any, **options: Any) -> Any:
        return load(self, *screen(self, "load", pointers, mask.data), *rest, **options)

    def on_store(self: Any, pointers: Any, value: Any, mask: Any, *rest: Any, **opts: Any) -> Any:
        pointers, mask = screen(self, "store", pointers, mask.data)
        return store(self, pointers, value, mask, *rest, **opts)

    def on_update(self: Any, op: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        pointers, mask = screen(self, "atomic", pointers, mask.data)
        return update(self, op, pointers, value, mask, *rest)

    def on_swap(self: Any, pointers: Any, expected: Any, *rest: Any) -> Any:
        pointers, allowed = screen(self, "atomic", pointers, True)
        return swap(self, pointers, expected, *rest) if allowed.data.all() else expected

    return [
        (interpreter, "_implicit_cvt", tagged),
        (builder, "create_masked_load", on_load),
        (builder, "create_masked_store", on_store),
        (builder, "create_atomic_rmw", on_update),
        (builder, "create_atomic_cas", on_swap),
    ]
