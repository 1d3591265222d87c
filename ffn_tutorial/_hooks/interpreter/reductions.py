"""Reductions and scans in a tree, as on a GPU.

Half-precision values are then rounded at each level. And a kernel's own combining function runs once
a level, where the interpreter would run it once an element.
"""

import contextlib
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl

from ..guard import Hook
from .semantics import BranchOnBlock

Arrays = list[np.ndarray]
Combine = Callable[[Arrays, Arrays], Arrays]


def _reduce(arrays: Arrays, combine: Combine, operation: Any) -> Arrays:
    axis, shape = operation.axis, arrays[0].shape
    arrays = [x.ravel() if axis is None else np.moveaxis(x, axis, 0) for x in arrays]
    while len(arrays[0]) > 1:  # a block's sides are powers of two
        arrays = combine([x[::2] for x in arrays], [x[1::2] for x in arrays])
    if not operation.keep_dims:
        return [x[0] for x in arrays]
    return [
        x.reshape([1] * len(shape)) if axis is None else np.moveaxis(x, 0, axis) for x in arrays
    ]


def _scan(arrays: Arrays, combine: Combine, operation: Any) -> Arrays:
    """The interpreter has already turned a reversed scan round."""
    arrays = [np.moveaxis(x, operation.axis, 0) for x in arrays]
    reach = 1
    while reach < len(arrays[0]):
        combined = combine([np.roll(x, reach, axis=0) for x in arrays], arrays)
        pairs = zip(arrays, combined, strict=True)
        arrays = [np.concatenate([done[:reach], new[reach:]]) for done, new in pairs]
        reach *= 2
    return [np.moveaxis(x, 0, operation.axis) for x in arrays]


def _in_a_tree(tree: Callable[..., Arrays], by_element: Callable[..., Any]) -> Callable[..., Any]:
    def apply(operation: Any, blocks: Sequence[Any]) -> list[Any]:
        function = operation.combine_fn

        def as_tensors(arrays: Arrays) -> list[Any]:
            pairs = zip(arrays, blocks, strict=True)
            return [operation.to_tensor(x, block.dtype) for x, block in pairs]

        def combine(left: Arrays, right: Arrays) -> Arrays:
            results = function(*as_tensors(left), *as_tensors(right))
            results = [results] if isinstance(results, tl.tensor) else results
            return [np.broadcast_to(x.handle.data, left[0].shape) for x in results]

        # On a GPU the function is given scalars, so it may branch on them or return a constant.
        with contextlib.suppress(BranchOnBlock, AttributeError):
            return as_tensors(tree([block.handle.data for block in blocks], combine, operation))
        operation.combine_fn = types.SimpleNamespace(fn=function)
        return by_element(operation, blocks)

    return apply


def _check_axis(operation: Any, shape: Sequence[int], axis: Any) -> None:
    """The interpreter would take a run-time value too, such as the `b` of `tl.max(a, b)`."""
    axis = axis.value if isinstance(axis, tl.constexpr) else axis
    if axis is None:
        return
    if not isinstance(axis, int):
        raise TypeError(f"axis must be one constant integer, got a {type(axis).__name__}")
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"invalid axis {axis} for a {len(shape)}-D block")


def _is_narrow(block: Any) -> bool:
    return block.dtype.is_floating() and block.dtype.primitive_bitwidth < 32


def repair(interpreter: Any) -> list[Hook]:
    reduction, scan = interpreter.ReduceOps, interpreter.ScanOps
    reduce_any = _in_a_tree(_reduce, reduction.generic_reduce)
    scan_any = _in_a_tree(_scan, scan.generic_scan)
    reduce_in_numpy, sum_in_numpy = reduction.apply_impl, reduction.sum
    add = tl.standard._sum_combine

    def reduce(operation: Any, blocks: Sequence[Any]) -> Any:
        if _is_narrow(blocks[0]) and operation.combine_fn is not add:
            return reduce_any(operation, blocks)
        return reduce_in_numpy(operation, blocks)

    def add_up(operation: Any, x: Any) -> Any:
        return reduce_any(operation, [x])[0] if _is_narrow(x) else sum_in_numpy(operation, x)

    def unless_narrow(in_numpy: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, x: scan_any(self, [x]) if _is_narrow(x) else in_numpy(self, x)

    return [
        (interpreter.ReduceScanOpInterface, "check_axis", _check_axis),
        (reduction, "apply_impl", reduce),
        (reduction, "sum", add_up),
        (reduction, "generic_reduce", reduce_any),
        (scan, "generic_scan", scan_any),
        (scan, "cumsum", unless_narrow(scan.cumsum)),
        (scan, "cumprod", unless_narrow(scan.cumprod)),
    ]
