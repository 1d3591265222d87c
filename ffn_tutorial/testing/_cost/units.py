"""Sizes, as people read them."""

from typing import Any

from torch import Tensor

from ..._machine.environment import dtype_name


def in_bytes(size: float) -> str:
    """A KB is 1,024 bytes, as in a GPU's data sheet."""
    for unit, name in ((2**30, "GB"), (2**20, "MB"), (2**10, "KB")):
        if size >= unit:
            return f"{size / unit:,.{1 if size < 10 * unit else 0}f} {name}"
    return "1 byte" if size == 1 else f"{size:.0f} bytes"


def describe_tensors(names: Any, values: Any) -> str:
    def describe(name: str, x: Tensor) -> str:
        return f"{name}: {dtype_name(x.dtype)} {tuple(x.shape)}"

    pairs = zip(names, values, strict=False)
    return ", ".join(describe(name, x) for name, x in pairs if isinstance(x, Tensor))
