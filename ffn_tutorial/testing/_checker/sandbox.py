"""The tensors that a learner's launcher sees, and what PyTorch does with them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..._hooks.custom_ops import body_under, is_custom_operator
from ..._hooks.overrides import without_overrides
from .absent_gpu import for_the_cpu, pretended
from .trace import SourceLine, current_line, tensors_in

_GUARD = 4096  # elements on each side of a tensor
UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
# Functions that take a tensor only for its shape, dtype or device.
FRESH = UNINITIALISED | {
    "zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "zero_", "fill_",
}  # fmt: skip
# Functions that move values about and compute nothing. Views need no entry.
_MOVES = {
    "contiguous", "clone", "copy_", "to", "type", "type_as", "float", "half", "bfloat16", "double",
    "cpu", "cuda", "reshape", "reshape_as", "flatten", "ravel", "cat", "concat", "stack", "pad",
    "repeat", "tile", "__getitem__", "__setitem__", "requires_grad_", "squeeze_", "unsqueeze_",
    "repeat_interleave",
}  # fmt: skip
# With no device= these make a tensor on the CPU, whatever they are given.
_FACTORIES = {
    "empty", "empty_strided", "zeros", "ones", "full", "arange", "linspace", "eye", "rand", "randn",
    "randint", "randperm", "tensor",
}  # fmt: skip
_READS_OUT = {"numpy", "__array__", "tolist", "__dlpack__"}
_READS_IN = {"tensor", "as_tensor", "asarray", "new_tensor"}

Work = tuple[str, SourceLine | None]  # a function's name, and where it was called


def poison(dtype: torch.dtype) -> float | int:
    """A value that no right answer holds."""
    if dtype.is_floating_point or dtype.is_complex:
        return torch.nan
    return 1 if dtype == torch.bool else torch.iinfo(dtype).max - 6


def is_poison(x: Tensor) -> Tensor:
    return x.isnan() if x.is_floating_point() or x.is_complex() else x == poison(x.dtype)


def storage_of(x: Tensor) -> int:
    return x.untyped_storage().data_ptr()


def memory_of(x: Tensor) -> Tensor:
    """The run of memory from the first element of `x` to its last, gaps included."""
    extent = zip(x.shape, x.stride(), strict=True)
    span = 1 + sum((size - 1) * step for size, step in extent) if x.numel() else 0
    return x.detach().as_strided((span,), (1,))


class Sandbox(TorchFunctionMode):
    """While active: `torch.empty` holds poison, and arithmetic on the inputs is noticed."""

    def __init__(
        self, device: torch.device, fresh_value: int | None = None, says_cuda: bool = False
    ) -> None:
        super().__init__()
        self.device = device
        self.says_cuda = says_cuda  # whether a CPU tensor's `.device` claims to be a GPU
        self.fresh_value = fresh_value  # what `torch.empty` holds in place of poison
        self.computed: dict[int, Work] = {}  # by storage
        self.left_on_cpu: dict[int, Work] = {}  # storages that would be there even with a GPU
        self.wholes: list[Tensor] = []  # each storage's tensor, before any view was taken
        self.derived: set[int] = set()  # storages whose values come from the inputs
        self.copied_from: dict[int, set[int]] = {}
        self._buffers: list[Tensor] = []
        self._known: set[int] = set()
        self._read_out: Work | None = None  # where the inputs' values left PyTorch

    def place(self, x: Tensor, keep_values: bool) -> Tensor:
        """A tensor laid out like `x` on the device, with poison on both sides of it."""
        memory = memory_of(x)
        span = memory.numel()
        start = _GUARD + x.storage_offset() % 16  # as well or as badly aligned as x
        buffer = torch.full((start + span + _GUARD,), poison(x.dtype), dtype=x.dtype, device="cpu")
        if keep_values:
            buffer[start : start + span] = memory
        elif self.fresh_value is not None:
            buffer[start : start + span] = self.fresh_value
        buffer = buffer.to(self.device)
        self._buffers.append(buffer)
        if keep_values:
            self.derived.add(storage_of(buffer))
        placed = buffer.new_empty(0).set_(buffer.untyped_storage(), start, x.shape, x.stride())
        self._keep(placed)
        return placed.requires_grad_(x.requires_grad)

    def guards_are_intact(self) -> bool:
        edges = [edge for b in self._buffers for edge in (b[:_GUARD], b[-_GUARD:])]
        return all(bool(is_poison(edge.cpu()).all()) for edge in edges)

    def _keep(self, x: Tensor) -> None:
        if storage_of(x) not in self._known:
            self._known.add(storage_of(x))
            self.wholes.append(x.detach())

    def note_launch(self, function: Any, arguments: dict[str, Any]) -> AbstractContextManager[None]:
        """What a kernel may have written comes from the inputs too."""
        with without_overrides():
            storages = {storage_of(x) for x in tensors_in(arguments)}
        self._note_strangers(storages)
        self.derived |= storages
        return nullcontext()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if is_custom_operator(func):
            with body_under(func, self):
                return func(*args, **kwargs)
        if self.device.type == "cpu":  # code written for a GPU runs here unchanged
            if answer := pretended(func, self.says_cuda):
                return answer
            func, args, kwargs = for_the_cpu(func, args, kwargs)
        name = getattr(func, "__name__", "")
        stays_on_cpu = self._stays_on_cpu(name, args, kwargs)
        result = func(*args, **kwargs)
        if (
            name in ("to", "cuda", "type_as")
            and not stays_on_cpu
            and storage_of(result) in self.left_on_cpu
        ):
            result = result.clone()  # as sending it to a GPU would
        if name in UNINITIALISED and result.numel() > 0:
            result = self.place(result, keep_values=False)
        elif name in _READS_OUT and storage_of(args[0]) in self.derived:
            self._read_out = ("tolist" if name == "tolist" else "numpy", current_line()[0])
        elif name not in FRESH:
            self._follow(name, args, kwargs, result)
        for x in with_memory(result):
            self._keep(x)
            if stays_on_cpu:
                self.left_on_cpu.setdefault(storage_of(x), stays_on_cpu)
            if name in _READS_IN and self._read_out:
                self.computed.setdefault(storage_of(x), self._read_out)
        return result

    def _stays_on_cpu(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Work | None:
        """The call that would leave this one's result on the CPU, on a machine with a GPU."""
        is_sent = name == "to" and any(isinstance(arg, (torch.device, str, int)) for arg in args)
        if is_sent or name == "cuda" or kwargs.get("device") is not None:
            return None
        if name in _FACTORIES:
            return name, current_line()[0]
        if not self.left_on_cpu:
            return None
        sources = [self.left_on_cpu.get(storage_of(x)) for x in with_memory([args, kwargs])]
        return sources[0] if sources and all(sources) else None

    def _note_strangers(self, storages: set[int]) -> None:
        """A tensor that PyTorch did not make, once the inputs were read out, is NumPy's work."""
        if self._read_out:
            self.computed |= dict.fromkeys(storages - self._known, self._read_out)

    def _follow(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        sources = {storage_of(x) for x in with_memory([args, kwargs])}
        self._note_strangers(sources)
        for x in with_memory(args[0] if name == "__setitem__" else result):
            target = storage_of(x)
            if target in sources and not works_in_place(name, kwargs):
                continue  # a view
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


def with_memory(value: Any) -> list[Tensor]:
    return [
        x for x in tensors_in(value) if x.layout == torch.strided and x.numel() and not x.is_meta
    ]


def works_in_place(name: str, kwargs: dict[str, Any]) -> bool:
    is_marked = name.endswith("_") and not name.endswith("__")
    return is_marked or name.startswith(("__i", "__set")) or "out" in kwargs
