"""Seeing an interpreted kernel's matrix products, and its arithmetic in half precision."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .guard import Hook, replaced

PRODUCT, HALF_SUM, HALF_ARITHMETIC = "product", "half sum", "half arithmetic"
TO_FP16 = "a cast to fp16"

_OPERATORS = {"fadd": np.add, "fsub": np.subtract, "fmul": np.multiply, "fdiv": np.divide}


@contextlib.contextmanager
def watch_arithmetic(note: Callable[[str], None], count: Callable[[int], None]) -> Iterator[bool]:
    """Call `note` with one of the names above, and `count` with each operation's lanes.

    Yields whether that is possible.
    """
    try:
        from triton.runtime import interpreter

        hooks = [*_hooks(interpreter, note), _counting(interpreter, count)]
    except (ImportError, AttributeError):
        hooks = []
    with replaced(hooks):
        yield bool(hooks)


def _counting(interpreter: Any, count: Callable[[int], None]) -> Hook:
    operate = interpreter.InterpreterBuilder.binary_op

    def counted(self: Any, left: Any, *rest: Any) -> Any:
        count(left.data.size)
        return operate(self, left, *rest)

    return interpreter.InterpreterBuilder, "binary_op", counted


def _is_half(block: Any) -> bool:
    return str(block.dtype.scalar) in ("fp16", "bf16")


def _widened(block: Any) -> np.ndarray:
    if block.data.dtype == np.uint16:  # bf16 is the upper half of an fp32
        return (block.data.astype(np.uint32) << 16).view(np.float32)
    return block.data.astype(np.float32)


def _hooks(interpreter: Any, note: Callable[[str], None]) -> list[Hook]:
    builder, reductions = interpreter.InterpreterBuilder, interpreter.ReduceOps
    dot, update, add_up = builder.create_dot, builder.create_atomic_rmw, reductions.sum
    cast = builder.cast_impl

    def watched(name: str) -> Hook:
        operate = getattr(builder, f"create_{name}")

        def on_operator(self: Any, left: Any, right: Any) -> Any:
            result = operate(self, left, right)
            if not _is_half(result):
                return result
            exact = _OPERATORS[name](_widened(left), _widened(right))
            if not np.array_equal(exact, _widened(result), equal_nan=True):
                adds_to_a_sum = name == "fadd" and (left.attr.get("sum") or right.attr.get("sum"))
                note(HALF_SUM if adds_to_a_sum else HALF_ARITHMETIC)
            result.attr["sum"] = name == "fadd"
            return result

        return builder, f"create_{name}", on_operator

    def on_dot(self: Any, left: Any, right: Any, total: Any, *rest: Any) -> Any:
        note(PRODUCT)
        if _is_half(total):
            note(HALF_SUM)
        return dot(self, left, right, total, *rest)

    def on_cast(self: Any, source: Any, target: Any) -> Any:
        if str(target.scalar) == "fp16" and source.dtype.is_floating():
            note(TO_FP16)
        return cast(self, source, target)

    def on_update(self: Any, operation: Any, pointers: Any, value: Any, *rest: Any) -> Any:
        if _is_half(value) and "ADD" in str(operation):
            note(HALF_SUM)
        return update(self, operation, pointers, value, *rest)

    def on_sum(self: Any, block: Any) -> Any:
        # Picking one lane out by adding zeros to it rounds nothing.
        if _is_half(block) and np.max(np.count_nonzero(block.handle.data, axis=self.axis)) > 1:
            note(HALF_SUM)
        return add_up(self, block)

    return [
        *map(watched, _OPERATORS),
        (builder, "cast_impl", on_cast),
        (builder, "create_dot", on_dot),
        (builder, "create_atomic_rmw", on_update),
        (reductions, "sum", on_sum),
    ]
