"""The tensors that a learner's launcher sees, and what PyTorch does with them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .trace import SourceLine, current_line, tensors_in

_GUARD = 4096  # elements on each side of a tensor
_UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
# Functions that take a tensor only for its shape, dtype or device.
_FRESH = _UNINITIALISED | {
    "zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "zero_", "fill_",
}  # fmt: skip
# Functions that move values about and compute nothing. Views need no entry.
_MOVES = {
    "contiguous", "clone", "copy_", "to", "type", "type_as", "float", "half", "bfloat16", "double",
    "cpu", "cuda", "reshape", "reshape_as", "flatten", "ravel", "cat", "concat", "stack", "pad",
    "repeat", "tile", "__getitem__", "__setitem__", "requires_grad_", "squeeze_", "unsqueeze_",
}  # fmt: skip


def poison(dtype: torch.dtype) -> float | int:
    """A value that no right answer holds."""
    if dtype.is_floating_point:
        return torch.nan
    return 1 if dtype == torch.bool else torch.iinfo(dtype).max - 6


def is_poison(x: Tensor) -> Tensor:
    return x.isnan() if x.is_floating_point() else x == poison(x.dtype)


def storage_of(x: Tensor) -> int:
    return x.untyped_storage().data_ptr()


def memory_of(x: Tensor) -> Tensor:
    """The run of memory from the first element of `x` to its last, gaps included."""
    extent = zip(x.shape, x.stride(), strict=True)
    span = 1 + sum((size - 1) * step for size, step in extent) if x.numel() else 0
    return x.detach().as_strided((span,), (1,))


class Sandbox(TorchFunctionMode):
    """While active: `torch.empty` holds poison, and arithmetic on the inputs is noticed."""

    def __init__(self, device: torch.device, fresh_value: int | None = None) -> None:
        super().__init__()
        self.device = device
        self.fresh_value = fresh_value  # what `torch.empty` holds in place of poison
        self.computed: dict[int, tuple[str, SourceLine | None]] = {}  # by storage
        self.derived: set[int] = set()  # storages whose values come from the inputs
        self.copied_from: dict[int, set[int]] = {}
        self._buffers: list[Tensor] = []
        self._alive: list[Tensor] = []

    def place(self, x: Tensor, keep_values: bool) -> Tensor:
        """A tensor laid out like `x` on the device, with poison on both sides of it."""
        memory = memory_of(x)
        span = memory.numel()
        start = _GUARD + x.storage_offset() % 16  # as well or as badly aligned as x
        buffer = torch.full((start + span + _GUARD,), poison(x.dtype), dtype=x.dtype)
        if keep_values:
            buffer[start : start + span] = memory
        elif self.fresh_value is not None:
            buffer[start : start + span] = self.fresh_value
        buffer = buffer.to(self.device)
        self._buffers.append(buffer)
        if keep_values:
            self.derived.add(storage_of(buffer))
        placed = buffer.new_empty(0).set_(buffer.untyped_storage(), start, x.shape, x.stride())
        return placed.requires_grad_(x.requires_grad)

    def guards_are_intact(self) -> bool:
        edges = [edge for b in self._buffers for edge in (b[:_GUARD], b[-_GUARD:])]
        return all(bool(is_poison(edge).all()) for edge in edges)

    def note_launch(self, function: Any, arguments: dict[str, Any]) -> AbstractContextManager[None]:
        """What a kernel may have written comes from the inputs too."""
        self.derived.update(storage_of(x) for x in tensors_in(arguments))
        return nullcontext()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if self.device.type == "cpu":  # code written for a GPU runs here unchanged
            if name == "__get__" and getattr(func, "__self__", None) is Tensor.is_cuda:
                return True
            if name == "cuda":
                return args[0]
            args = [self.device if _names_gpu(arg) else arg for arg in args]
            kwargs = {k: self.device if _names_gpu(v) else v for k, v in kwargs.items()}
        result = func(*args, **kwargs)
        if name in _UNINITIALISED and result.numel() > 0:
            return self.place(result, keep_values=False)
        if name not in _FRESH:
            self._follow(name, args, kwargs, result)
        return result

    def _follow(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        sources = {storage_of(x) for x in tensors_in([args, kwargs]) if x.numel() > 0}
        in_place = name.startswith(("__i", "__set")) or "out" in kwargs
        in_place |= name.endswith("_") and not name.endswith("__")
        for x in tensors_in(args[0] if name == "__setitem__" else result):
            target = storage_of(x)
            if target in sources and not in_place:
                continue  # a view
            self._alive.append(x)
            self.copied_from.setdefault(target, set()).update(sources)
            if sources & self.derived:
                self.derived.add(target)
            if earlier := sources & self.computed.keys():
                self.computed[target] = self.computed[min(earlier)]
            elif name not in _MOVES and sources & self.derived:
                self.computed[target] = (name.strip("_"), current_line()[0])

    def ancestors(self, x: Tensor) -> set[int]:
        """The storage of `x`, and every storage that PyTorch carried into it."""
        found, frontier = set(), {storage_of(x)}
        while frontier:
            found |= frontier
            frontier = {s for t in frontier for s in self.copied_from.get(t, ())} - found
        return found


def _names_gpu(value: Any) -> bool:
    return isinstance(value, (str, torch.device)) and str(value).partition(":")[0] == "cuda"
