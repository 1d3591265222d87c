"""Running the reference: as it is given, in float64, and in fp32 on inputs that are nudged."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .absent_gpu import names_gpu
from .arguments import map_leaves
from .outcome import Outcome, differentiate, results_in
from .spec import Exercise

_NARROW = (torch.float16, torch.bfloat16, torch.float32)
_CASTS = ("half", "bfloat16", "float")
_PRODUCTS = ("mm", "matmul", "linear", "einsum", "conv", "attention", "dot")
_SCATTERS = ("scatter", "scatter_", "index_copy", "index_copy_", "index_put", "index_put_")


class OnTheCpu(TorchFunctionMode):
    """While active, every tensor is on the CPU and, if `dtype` is given, at least that wide.

    So a reference that casts to half precision, or holds a weight of its own, is exact too.
    """

    def __init__(self, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self.dtype = dtype
        self.multiplies = False  # whether a matrix product was taken
        self.scatters = False  # whether a result would depend on the order of repeated indices

    def _convert(self, value: Any) -> Any:
        if names_gpu(value):
            return "cpu"
        if isinstance(value, Tensor):
            value = value.cpu()
            return value.to(self.dtype) if self.dtype and value.dtype in _NARROW else value
        is_narrow = isinstance(value, torch.dtype) and value in _NARROW
        return self.dtype if self.dtype and is_narrow else value

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "")
        self.multiplies |= any(word in name for word in _PRODUCTS) and "cumm" not in name
        self.scatters |= name in _SCATTERS or name == "__setitem__"
        if name == "cuda":
            return args[0]
        if name in _CASTS and self.dtype:
            return args[0].cpu().to(self.dtype)
        if name == "view" and self.dtype and isinstance(args[-1], torch.dtype):
            raise TypeError("a tensor's bits depend on its dtype")
        args, kwargs = map_leaves(self._convert, [tuple(args), kwargs or {}])
        if isinstance(kwargs.get("device"), int):
            kwargs["device"] = "cpu"
        result = func(*args, **kwargs)
        return self._convert(result) if isinstance(result, Tensor) else result


def evaluate(
    exercise: Exercise,
    formula: Callable[..., Any],
    args: Sequence[Any],
    dtype: torch.dtype | None,
    mode: OnTheCpu | None = None,
    gradients_of: Sequence[int] = (),
) -> Outcome:
    """`formula` on copies of `args`, in `dtype` if one is given.

    gradients_of: the results to differentiate, if any.
    """

    def copy(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        return x.detach().to(dtype if dtype and x.is_floating_point() else x.dtype, copy=True)

    leaves = [copy(x) for x in args]
    wanted = exercise.gradients if gradients_of else ()
    for i in wanted:
        leaves[i].requires_grad_()
    given = [x.clone() if i in wanted or i in exercise.mutates else x for i, x in enumerate(leaves)]
    with mode or contextlib.nullcontext():
        result = formula(*given)
    outcome = Outcome(results_in(result), [given[i] for i in exercise.mutates])
    outcome.wrote = any(not same_bits(given[i], leaves[i]) for i in exercise.mutates)
    if wanted:
        results = outcome.returned or outcome.mutated
        outcome.gradients = differentiate(results, gradients_of, [leaves[i] for i in wanted])
    return outcome


def exactly(exercise: Exercise, args: Sequence[Any], gradients_of: Sequence[int]) -> Outcome:
    """The reference's values, in the widest dtype that it can work in."""
    reference = exercise.reference
    if exercise.example is None:
        return evaluate(exercise, reference, args, torch.float64)
    for dtype in (torch.float64, torch.float32):
        with contextlib.suppress(Exception):
            return evaluate(exercise, reference, args, dtype, OnTheCpu(dtype), gradients_of)
    return evaluate(exercise, reference, args, None, OnTheCpu(), gradients_of)


def as_given(exercise: Exercise, args: Sequence[Any], mode: OnTheCpu | None = None) -> Outcome:
    """The reference on these very dtypes. It raises if it refuses them."""
    mode = mode or OnTheCpu()
    if any(isinstance(x, Tensor) and x.is_floating_point() and x.itemsize == 1 for x in args):
        with contextlib.suppress(RuntimeError):  # PyTorch has little arithmetic in fp8
            return evaluate(exercise, exercise.reference, args, None, mode)
        return evaluate(exercise, exercise.reference, args, torch.float64, mode)
    return evaluate(exercise, exercise.reference, args, None, mode)


def same_bits(a: Tensor, b: Tensor) -> bool:
    def bits(x: Tensor) -> Tensor:
        return (
            torch.empty(x.numel(), dtype=x.dtype, device="cpu")
            .copy_(x.detach().flatten())
            .view(torch.uint8)
        )

    return torch.equal(bits(a), bits(b))
