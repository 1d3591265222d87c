"""Stopping an answer that a CUDA graph could not record, or would replay wrongly."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...._hooks.overrides import without_overrides
from ....testing._checker.sandbox import storage_of, with_memory
from ..faults import Fault, mistakes_for

_READ, _MOVED = "read-on-host", "argument-moved"
_READS = {
    "item", "tolist", "numpy", "__array__", "__int__", "__index__", "__float__", "__bool__",
    "equal", "nonzero", "cpu",
}  # fmt: skip

NOT_REPLAYABLE = mistakes_for(
    {
        _READ: (
            "A tensor's value is read on the host, which a CUDA graph cannot record.",
            "Look for .item(), .cpu(), int(), torch.tensor([x]), an `if` or an `assert` on a tensor, "
            "a slice that ends at one, or an index such as start[0] or a boolean mask. Shapes are "
            "free to read. Values must stay in tensors.",
        ),
        _MOVED: (
            "An argument is pointed at new memory, and a replay would go on using the old.",
            "`x.data = y` and `x.set_(y)` change where `x` lies. What writes to where it is?",
        ),
    }
)


def _numbers_in(index: Any) -> list[Any]:
    """The parts of an index that PyTorch turns into Python numbers."""
    if isinstance(index, tuple):
        return [number for part in index for number in _numbers_in(part)]
    if isinstance(index, slice):
        return [index.start, index.stop, index.step]
    return [index] if isinstance(index, Tensor) and index.ndim == 0 else []


def _masks_in(index: Any) -> list[Tensor]:
    """The parts of an index whose true elements PyTorch must count."""
    parts = index if isinstance(index, tuple) else (index,)
    return [x for x in parts if isinstance(x, Tensor) and x.dtype == torch.bool]


def _read_by(name: str, args: Sequence[Any]) -> Sequence[Any]:
    if name == "__setitem__" and not isinstance(args[2], Tensor):
        return _numbers_in(args[1])  # a number is filled in under a mask, with no count
    if name in ("__getitem__", "__setitem__"):
        return [*_numbers_in(args[1]), *_masks_in(args[1])]
    if name in ("tensor", "as_tensor"):
        return [x for x in args if isinstance(x, list | tuple)]
    if name in ("narrow", "select"):
        return args[1:]
    return args if name in _READS or name == "arange" else ()


def _storages(value: Any) -> dict[int, Tensor]:
    with without_overrides():
        return {storage_of(x): x for x in with_memory(value)}


class _NoHostReads(TorchFunctionMode):
    """Watches the arguments, and whatever is made from them. Other tensors may be the host's own."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.watched = _storages(arguments)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if self._watches(_read_by(getattr(func, "__name__", ""), args)):
            raise Fault(_READ)
        result = func(*args, **kwargs or {})
        if (made := _storages(result)) and self._watches([args, kwargs]):
            self.watched |= made
        return result

    def _watches(self, value: Any) -> bool:
        return not self.watched.keys().isdisjoint(_storages(value))


def as_if_recorded(answer: Callable[..., Any], *args: Any) -> Any:
    """An exercise's `call`."""
    before = _storages(args)
    with _NoHostReads(args):
        result = answer(*args)
    if _storages(args).keys() != before.keys():
        raise Fault(_MOVED)
    return result
