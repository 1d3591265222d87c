"""Carrying a call's tensors to a worker, at any size."""

import mmap
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._checker.arguments import map_leaves
from .._checker.sandbox import memory_of

_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE, which Python names only from 3.13 on
_ALIGNMENT = 128  # elements. Where a tensor starts matters only up to this


@dataclass(frozen=True)
class Layout:
    """A tensor's shape and place in memory, and its values if they are wanted."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    offset: int
    requires_grad: bool
    memory: Tensor | None  # as bytes

    @classmethod
    def of(cls, x: Tensor, with_values: bool = False) -> "Layout":
        memory = None
        if with_values and not x.is_meta:
            memory = memory_of(x).to("cpu", copy=True).view(torch.uint8)
        offset = int(x.storage_offset()) % _ALIGNMENT
        return cls(tuple(x.shape), x.stride(), x.dtype, offset, x.requires_grad, memory)

    def allocate(self) -> Tensor:
        """Its values, or zeros. Pages that nothing touches cost no memory."""
        span = 1 + sum(max(n - 1, 0) * s for n, s in zip(self.shape, self.strides, strict=True))
        start, size = self.offset * self.dtype.itemsize, span * self.dtype.itemsize
        pages = mmap.mmap(-1, start + size, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
        memory = torch.frombuffer(pages, dtype=torch.uint8)
        if self.memory is not None:
            memory[start : start + len(self.memory)] = self.memory
        x = torch.empty(0, dtype=self.dtype, device="cpu")
        x.set_(memory.untyped_storage(), self.offset, self.shape, self.strides)
        return x.requires_grad_(self.requires_grad)


def to_layouts(args: Any, floats: bool) -> Any:
    """Integers keep their values, since a launcher may read them. Floats do if `floats`."""

    def convert(x: Any) -> Any:
        return Layout.of(x, floats or not x.is_floating_point()) if isinstance(x, Tensor) else x

    return map_leaves(convert, args)


def to_tensors(args: Any) -> Any:
    return map_leaves(lambda x: x.allocate() if isinstance(x, Layout) else x, args)


def distinct_bytes(x: Tensor) -> int:
    """A broadcast dimension holds its elements once."""
    repeats = [n for n, stride in zip(x.shape, x.stride(), strict=True) if stride == 0 and n > 0]
    return x.numel() * x.element_size() // torch.Size(repeats).numel()
