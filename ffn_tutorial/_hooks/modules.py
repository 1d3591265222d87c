"""What PyTorch keeps private about a module: its hooks, and quick ways to its members.

If a release moves any of this, `why_not_a_bare_call` always has a reason, so nothing is fused.
"""

import importlib
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.nn import Module
from torch.nn.modules import module as _source

Function = TypeVar("Function", bound=Callable[..., Any])

MISSING = "missing"
_HOOKS = {"_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"}


def _is_as_expected() -> bool:
    """Whether calling a module consults the hooks that we know, and no others."""
    try:
        consulted = {
            name for name in Module._call_impl.__code__.co_names if name.endswith("_hooks")
        }
    except AttributeError:
        return False
    global_hooks = {f"_global{name}" for name in _HOOKS}
    return (
        consulted == _HOOKS | global_hooks
        and global_hooks <= vars(_source).keys()
        and _HOOKS | {"_modules", "_parameters"} <= vars(Module()).keys()
        and hasattr(Module, "_compiled_call_impl")
    )


def _private_class(home: str, name: str) -> tuple[type, ...]:
    try:
        return (getattr(importlib.import_module(home), name),)
    except (ImportError, AttributeError):
        return ()


AS_EXPECTED = _is_as_expected()
# What stands in for a plain tensor while torch.export traces.
TRACING_TENSORS = (
    *_private_class("torch._subclasses.fake_tensor", "FakeTensor"),
    *_private_class("torch._subclasses.functional_tensor", "FunctionalTensor"),
)


def why_not_a_bare_call(module: Module) -> str | None:
    """What calling `module` would run besides its `forward`."""
    if not AS_EXPECTED:
        return f"may have hooks, which this package cannot see in torch {torch.__version__}"
    if module._forward_hooks or module._forward_pre_hooks:
        return "has a hook, which a fused call would skip"
    if module._backward_hooks or module._backward_pre_hooks:
        return "has a hook on its backward pass, which a fused call would skip"
    if _source._global_forward_hooks or _source._global_forward_pre_hooks:
        return "is under a global module hook, which a fused call would skip"
    if _source._global_backward_hooks or _source._global_backward_pre_hooks:
        return "is under a global backward hook, which a fused call would skip"
    if module._compiled_call_impl is not None:
        return "is compiled on its own"
    return None


def child(module: Module, name: str) -> Any:
    """A submodule, or MISSING. Several times as quick as `Module.__getattr__`."""
    if name in module.__dict__ or not AS_EXPECTED:
        return getattr(module, name, MISSING)
    return module._modules.get(name, MISSING)


def parameter(module: Module, name: str) -> Any:
    """As `child`, for a parameter or for the plain attribute that DataParallel leaves in its place."""
    if name in module.__dict__ or not AS_EXPECTED:
        return getattr(module, name, MISSING)
    return module._parameters.get(name, MISSING)


def run_while_tracing(function: Function) -> Function:
    """As `torch.compiler.assume_constant_result`, which would load all of torch._dynamo.

    If the mark loses its meaning, the graph breaks at `function`.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function
