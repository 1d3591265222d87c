"""PyTorch's operators: naming one, and reading a custom one so that it can be defined again."""

import contextlib
import sys
import types
from collections.abc import Callable, Collection
from typing import Any, NamedTuple
from unittest import mock

from .guard import private_api


class CustomOp(NamedTuple):
    name: str  # "namespace::op"
    function: Callable[..., Any]  # what it runs on a GPU
    schema: str
    mutates: list[str]
    fake: Callable[..., Any] | None
    backward: Callable[..., Any] | None
    setup_context: Callable[..., Any] | None


def path_in_torch_ops(value: Any) -> list[str] | None:
    """["aten", "add"] for `torch.ops.aten.add`. None for what does not lie under `torch.ops`."""
    if type(value).__module__ != "torch._ops":
        return None
    if isinstance(value, types.ModuleType):
        return value.__name__.split(".")[2:]
    return str(value).split(".")


def is_custom_op(value: Any) -> bool:
    """Whether `torch.library.custom_op` or `triton_op` returned it."""
    return type(value).__name__ == "CustomOpDef"


def custom_ops_among(names: Collection[str]) -> list[Any]:
    """The custom ops whose namespace and name are both among these."""
    known = getattr(sys.modules.get("torch._library.custom_ops"), "OPDEFS", {})
    return [op for name, op in known.items() if all(part in names for part in name.split("::"))]


def is_custom_operator(function: Any) -> bool:
    """Whether it lies under `torch.ops`, and is not PyTorch's own."""
    return (path_in_torch_ops(function) or ["aten"])[0] not in ("aten", "prims")


def body_under(operator: Any, mode: Any) -> contextlib.AbstractContextManager[Any]:
    """A TorchFunctionMode is off while it passes a call on. This turns it on in the op's body."""

    def under_the_mode(body: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with mode:
                return body(*args, **kwargs)

        return call

    ops = custom_ops_among((path_in_torch_ops(operator) or [])[:2])
    bodies = getattr(ops[0], "_backend_fns", {}) if ops else {}
    return mock.patch.dict(
        bodies, {device: under_the_mode(body) for device, body in bodies.items()}
    )


def let_ops_launch_interpreted_kernels() -> None:
    """PyTorch 2.11's `wrap_triton` refuses them. It is needed only for tracing."""
    for name in ("torch.library", "torch._library.triton"):
        if hasattr(module := sys.modules.get(name), "wrap_triton"):
            module.wrap_triton = lambda kernel: kernel  # type: ignore[union-attr]


def read_custom_op(op: Any) -> CustomOp:
    with private_api("PyTorch", "read a custom op"):
        function = op._init_fn
        arguments = op._opoverload._schema.arguments
        mutates = [x.name for x in arguments if x.alias_info and x.alias_info.is_write]
        for_cuda = op._backend_fns.get("cuda")
        if for_cuda is not None:
            function = _closure(getattr(for_cuda, "__wrapped__", for_cuda))["fn"]
        gradient = op._backward_fn, op._setup_context_fn
        return CustomOp(op._qualname, function, op._schema, mutates, op._abstract_fn, *gradient)


def _closure(function: Any) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}
