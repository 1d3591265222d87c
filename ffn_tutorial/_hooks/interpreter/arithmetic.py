"""Arithmetic as a GPU does it. Left alone, the interpreter adds bf16's and fp8's bits as integers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl

from ..guard import Hook
from .formats import decode, encode, encode_towards_zero, is_held_as_bits


def _widened(x: Any) -> Any:
    """A handle of bf16 or fp8 as one of fp32. Any other is returned as it is."""
    return type(x)(decode(x.data, x.dtype), tl.float32) if is_held_as_bits(x.dtype) else x


def _in_fp32(operation: Callable[..., Any], operands: int) -> Callable[..., Any]:
    """The builder's operation, done on values and rounded once. Its last operand sets the dtype."""

    def operate(builder: Any, *args: Any) -> Any:
        dtype = args[operands - 1].dtype
        result = operation(builder, *map(_widened, args[:operands]), *args[operands:])
        if result.data.dtype == np.bool_:  # the interpreter gives a comparison its operands' dtype
            result.dtype = tl.int1
        elif is_held_as_bits(dtype):
            return type(result)(encode(result.data, dtype), dtype)
        return result

    return operate


def repair_operators(interpreter: Any) -> list[Hook]:
    builder = interpreter.InterpreterBuilder
    arities = {"unary_op": 1, "binary_op": 2, "create_clampf": 3, "create_fma": 3, "create_dot": 3}
    hooks: dict[str, Any] = {
        name: _in_fp32(getattr(builder, name), operands) for name, operands in arities.items()
    }
    # By default tl.maximum and tl.minimum ignore a NaN. Triton 3.6's interpreter returns it.
    hooks["create_maxnumf"] = lambda self, a, b: self.binary_op(a, b, np.fmax)
    hooks["create_minnumf"] = lambda self, a, b: self.binary_op(a, b, np.fmin)
    return [(builder, name, hook) for name, hook in hooks.items()]


def repair_casts(interpreter: Any) -> list[Hook]:
    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle
    original, towards_zero = builder.cast_impl, interpreter._ir.ROUNDING_MODE.RTZ

    def cast(self: Any, source: Any, target: Any) -> Any:
        source, dtype = _widened(source), target.scalar
        if is_held_as_bits(dtype):
            return handle(encode(source.data, dtype), dtype)
        return original(self, source, target)

    def cast_and_round(self: Any, source: Any, target: Any, mode: Any) -> Any:
        if mode is None or mode != towards_zero:
            return self.cast_impl(source, target)
        return handle(encode_towards_zero(_widened(source).data, target.scalar), target.scalar)

    def bf16_constant(self: Any, value: float) -> Any:
        return handle(encode(np.array([value]), tl.bfloat16), tl.bfloat16)

    return [
        (builder, "cast_impl", cast),
        (builder, "create_fp_to_fp", cast_and_round),
        (builder, "get_bf16", bf16_constant),
    ]


def repair_atomics(interpreter: Any) -> list[Hook]:
    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle
    original, float_add = builder.create_atomic_rmw, interpreter._ir.ATOMIC_OP.FADD
    load, store = interpreter._interpreter.load, interpreter._interpreter.store

    def update(self: Any, op: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        dtype = value.dtype
        if op != float_add or not is_held_as_bits(dtype):
            return original(self, op, pointers, value, mask, *rest)
        addresses, old = pointers.data, np.zeros_like(value.data)
        waiting = np.broadcast_to(mask.data, addresses.shape).astype(bool)
        while waiting.any():
            now = _one_lane_an_address(addresses, waiting)
            old = load(addresses, now, old, old.dtype)
            store(addresses, encode(decode(old, dtype) + decode(value.data, dtype), dtype), now)
            waiting &= ~now
        return handle(old, dtype)

    return [(builder, "create_atomic_rmw", update)]


def _one_lane_an_address(addresses: np.ndarray, active: np.ndarray) -> np.ndarray:
    lanes = np.flatnonzero(active)
    _, firsts = np.unique(addresses.flat[lanes], return_index=True)
    chosen = np.zeros(addresses.shape, dtype=bool)
    chosen.flat[lanes[firsts]] = True
    return chosen
