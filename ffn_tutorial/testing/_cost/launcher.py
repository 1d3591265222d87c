"""Running a launcher that was written for a GPU on CPU tensors, and seeing what PyTorch moves."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..._hooks.custom_ops import body_under, is_custom_operator
from .._checker.absent_gpu import for_the_cpu, pretended
from .._checker.sandbox import FRESH, UNINITIALISED, storage_of, with_memory, works_in_place
from .inputs import Layout

_ZEROS = {"zeros", "zeros_like", "new_zeros"}

Note = Callable[[str, list[Tensor], list[Tensor]], None]  # a name, what it read, and what it wrote


class OnTheCpu(TorchFunctionMode):
    """While active, a new tensor holds zeros, and costs no memory until it is touched."""

    def __init__(self, says_cuda: bool, note: Note = lambda *_: None) -> None:
        super().__init__()
        self.says_cuda, self.note = says_cuda, note

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if is_custom_operator(func):
            with body_under(func, self):
                return func(*args, **kwargs or {})
        if answer := pretended(func, self.says_cuda):
            return answer
        func, args, kwargs = for_the_cpu(func, args, kwargs or {})
        name = getattr(func, "__name__", "")
        if name in UNINITIALISED | _ZEROS:
            result = Layout.of(func(*args, **kwargs | {"device": "meta"})).allocate()
            self.note(name, [], with_memory(result) if name in _ZEROS else [])
            return result
        result = func(*args, **kwargs)
        sources = with_memory([args, kwargs])
        written = with_memory(args[0] if name == "__setitem__" else result)
        if name == "requires_grad_" or not works_in_place(name, kwargs):  # a view moves nothing
            written = [x for x in written if storage_of(x) not in map(storage_of, sources)]
        if name in ("copy_", "__setitem__"):
            sources = sources[1:]
        if written or name in ("item", "tolist", "__int__", "__index__", "__bool__"):
            self.note(name, [] if name in FRESH else sources, written)
        return result


def either_way(run: Callable[[bool], Any]) -> Any:
    """`run(says_cuda)`. Some launchers need `x.device` to be a GPU, and others compare it."""
    try:
        return run(False)
    except Exception as error:
        try:
            return run(True)
        except Exception:
            raise error from error.__cause__


def seeded(make: Callable[[], tuple[Any, ...]]) -> tuple[Any, ...]:
    """The same arguments on every machine. The caller's own random numbers are left as they were."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(0)
        return make()
