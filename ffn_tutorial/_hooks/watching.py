"""Seeing each address that an interpreted kernel touches."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import triton.language as tl

from .guard import Hook, replaced
from .interpreter.formats import decode

_MOVED = (ImportError, AttributeError)
_TAG_SHIFT = 52


def _module() -> Any:
    from triton.runtime import interpreter

    return interpreter


class Operation(NamedTuple):
    kind: str  # "load", "store" or "atomic"
    values: np.ndarray | None = None  # what a store writes
    rounding: float = 0.0  # the epsilon of their dtype, or 0 for integers
    # An integer atomic or a volatile load can order programs, as a lock or a counter does.
    acquires: bool = False
    releases: bool = False


class MemoryWatcher(Protocol):
    def tag(self, tensor: Any) -> int:
        """A small positive number for this kernel argument."""

    def access(
        self,
        operation: Operation,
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
    with replaced(hooks):
        yield True


def _store(value: Any) -> Operation:
    rounding = 2.0**-value.dtype.fp_mantissa_width if value.dtype.is_floating() else 0.0
    return Operation("store", decode(value.data, value.dtype), rounding)


def _atomic(value: Any, semantic: Any) -> Operation:
    ordering = str(semantic) if value.dtype.is_int() else ""
    return Operation("atomic", acquires="ACQUIRE" in ordering, releases="RELEASE" in ordering)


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

    def screen(self: Any, operation: Operation, pointers: Any, active: Any) -> tuple[Any, Any]:
        raw = pointers.data.astype(np.int64)
        tags = (raw + (1 << (_TAG_SHIFT - 1))) >> _TAG_SHIFT
        addresses = raw - (tags << _TAG_SHIFT)
        active = np.broadcast_to(active, raw.shape).astype(bool)
        allowed = watcher.access(operation, self.grid_idx, self.grid_dim, tags, addresses, active)
        return handle(addresses.astype(np.uint64), pointers.dtype), handle(allowed, tl.int1)

    def on_load(self: Any, pointers: Any, mask: Any, *rest: Any, **options: Any) -> Any:
        volatile = options["is_volatile"] if "is_volatile" in options else rest[-1]
        operation = Operation("load", acquires=bool(volatile))
        return load(self, *screen(self, operation, pointers, mask.data), *rest, **options)

    def on_store(self: Any, pointers: Any, value: Any, mask: Any, *rest: Any, **opts: Any) -> Any:
        pointers, mask = screen(self, _store(value), pointers, mask.data)
        return store(self, pointers, value, mask, *rest, **opts)

    def on_update(self: Any, op: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        pointers, mask = screen(self, _atomic(value, rest[0]), pointers, mask.data)
        return update(self, op, pointers, value, mask, *rest)

    def on_swap(self: Any, pointers: Any, expected: Any, value: Any, *rest: Any) -> Any:
        pointers, allowed = screen(self, _atomic(value, rest[0]), pointers, True)
        return swap(self, pointers, expected, value, *rest) if allowed.data.all() else expected

    return [
        (interpreter, "_implicit_cvt", tagged),
        (builder, "create_masked_load", on_load),
        (builder, "create_masked_store", on_store),
        (builder, "create_atomic_rmw", on_update),
        (builder, "create_atomic_cas", on_swap),
    ]
