"""Sparing the interpreter work whose result is known. Most of its time goes on types, not values."""

import dataclasses
from typing import Any

import numpy as np
import triton.language as tl

from ..guard import Hook


def skip_overflow_checks(interpreter: Any) -> list[Hook]:
    """Each sum of integers is done again in int64, for an assertion that is switched off."""
    builder = interpreter.interpreter_builder
    options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)
    return [(builder, "options", options)]


def remember_types(interpreter: Any) -> list[Hook]:
    """What is worked out from a type is kept under the type's name."""
    numpy_dtype = interpreter._get_np_dtype
    new_block, new_tensor = tl.block_type.__init__, tl.tensor.__init__
    _ = tl.tensor(None, type=tl.block_type(element_ty=tl.int1, shape=[1])).handle
    dtypes: dict[str, np.dtype] = {}
    blocks: dict[tuple[Any, ...], dict[str, Any]] = {}
    tensors: dict[str, dict[str, Any]] = {}

    def dtype_of(kind: Any) -> np.dtype:
        name = kind.scalar.name
        if name not in dtypes:
            dtypes[name] = numpy_dtype(kind)
        return dtypes[name]

    def make_block(self: Any, element_ty: Any, shape: Any) -> None:
        sizes = [getattr(size, "value", size) for size in shape]
        if not all(type(size) is int for size in sizes):  # Triton will say what is wrong
            return new_block(self, element_ty, shape)
        key = (element_ty.name, *sizes)
        if key not in blocks:
            new_block(self, element_ty, shape)
            blocks[key] = dict(vars(self))
        vars(self).update(blocks[key])

    def make_tensor(self: Any, handle: Any, type: Any) -> None:
        if type.name not in tensors:
            new_tensor(self, None, type)
            tensors[type.name] = dict(vars(self))
        vars(self).update(tensors[type.name], handle=handle)

    return [
        (interpreter, "_get_np_dtype", dtype_of),
        (tl.block_type, "__init__", make_block),
        (tl.tensor, "__init__", make_tensor),
    ]
