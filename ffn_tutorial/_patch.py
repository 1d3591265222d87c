"""Swapping the kernels into a Hugging Face model.

Only the classes of its decoder layers and norms change, each to a subclass of the same name with a
new `forward`. No parameter is touched, so checkpoints, optimisers and `.to()` see the same model.
"""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from . import _ops
from ._fusing.llama import (
    LAYERS,
    NORMS,
    block_arguments,
    why_not_ffn,
    why_not_fusable,
    why_not_rmsnorm,
    why_not_stock_class,
)
from ._fusing.rehearsal import Rehearsal, has_the_known_steps
from ._fusing.stock import full_name, has_own_forward, warn_unfused
from ._hooks.modules import child, parameter
from ._ops.autocast import autocast_dtype


@dataclass(frozen=True)
class PatchReport:
    """changed: the names of the modules swapped. reason: why there are none, if so."""

    changed: tuple[str, ...] = ()
    reason: str | None = None
    _summary: str = field(default="", repr=False, compare=False)

    def __bool__(self) -> bool:
        return bool(self.changed)

    def __str__(self) -> str:
        return self._summary if self.changed else f"Nothing was changed: {self.reason}."


class _Patched:
    """Marks the swapped classes."""


def _is_patched(module: Module) -> bool:
    return isinstance(module, _Patched)


def _norm_forward(original: Any) -> Callable[..., Tensor]:
    def forward(self: Any, hidden_states: Tensor) -> Tensor:
        if not _is_patched(self):  # a wrapper kept this method past `unpatch`
            return original.forward(self, hidden_states)
        if reason := why_not_stock_class(original) or why_not_rmsnorm(self, hidden_states):
            warn_unfused("A patched norm", reason)
            return original.forward(self, hidden_states)
        weight = parameter(self, "weight")
        if weight.dtype == hidden_states.dtype and not autocast_dtype(weight):
            return _ops.rmsnorm(hidden_states, weight, self.variance_epsilon)
        dtype = torch.promote_types(hidden_states.dtype, weight.dtype)
        out = _ops.rmsnorm(hidden_states.to(dtype), weight.to(dtype), self.variance_epsilon)
        return out.to(dtype)

    return forward


def _layer_forward(original: Any) -> Callable[..., Tensor]:
    stand_in = type(original.__name__, (Rehearsal,), {})  # transformers' warnings name the class

    def forward(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not _is_patched(self):  # a wrapper kept this method past `unpatch`
            return original.forward(self, hidden_states, *args, **kwargs)
        if reason := why_not_stock_class(original):
            warn_unfused("A patched layer", reason)
            return original.forward(self, hidden_states, *args, **kwargs)
        rehearsal = stand_in()
        original.forward(rehearsal, 1, *args, **kwargs)
        normed = self.input_layernorm(hidden_states)
        attended, _ = self.self_attn(hidden_states=normed, **rehearsal.attention_arguments)
        x = hidden_states + attended
        if reason := why_not_ffn(self, x):
            warn_unfused("A patched layer", reason)
            return x + self.mlp(self.post_attention_layernorm(x))
        return _ops.ffn(x, *block_arguments(self))

    return forward


@functools.cache
def _patched_class(original: type) -> type:
    make_forward = _norm_forward if full_name(original) in NORMS else _layer_forward
    members = {"__module__": __name__, "forward": make_forward(original)}
    return type(original.__name__, (original, _Patched), members)


def _unpatched_class(cls: type) -> type:
    """FSDP2 and parametrizations put a subclass of their own on top of ours. Theirs is remade."""
    if not issubclass(cls, _Patched):
        return cls
    if _Patched in cls.__bases__:
        return cls.__bases__[0]
    return type(cls.__name__, tuple(map(_unpatched_class, cls.__bases__)), dict(vars(cls)))


def __getattr__(name: str) -> type:
    """So that a pickled model finds its classes again."""
    for known in LAYERS + NORMS:
        home, _, class_name = known.rpartition(".")
        if class_name == name:
            return _patched_class(getattr(importlib.import_module(home), name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _is_layer(module: Module) -> bool:
    return any(full_name(cls) in LAYERS for cls in type(module).__mro__)


def _is_stock_norm(module: Module) -> bool:
    cls = type(module)
    return full_name(cls) in NORMS and not why_not_stock_class(cls) and not has_own_forward(module)


def _is_sharded(module: Module) -> bool:
    return any(cls.__name__ == "FSDPModule" for cls in type(module).__mro__)


def _why_not_this_layer(layer: Module) -> str | None:
    cls = type(layer)
    if full_name(cls) not in LAYERS:
        return f"the class is {full_name(cls)}, a subclass that may compute something else"
    if has_own_forward(layer) or why_not_stock_class(cls):
        return "forward has been replaced, by offloading or by another patch"
    if not has_the_known_steps(cls):
        return "forward takes other steps in this release of transformers"
    return why_not_fusable(layer)


def why_not_patchable(model: Module) -> str | None:
    layers = {name: module for name, module in model.named_modules() if _is_layer(module)}
    if not layers:
        return f"{type(model).__name__} has no Llama, Mistral, Qwen2 or Qwen3 decoder layers"
    layers = {name: layer for name, layer in layers.items() if not _is_patched(layer)}
    if not layers:
        return "it is already patched"
    if any(map(_is_sharded, model.modules())):
        return "it is sharded by FSDP2: patch first, and then call fully_shard"
    for name, layer in layers.items():
        if reason := _why_not_this_layer(layer):
            return f"in {name or 'the layer'}, {reason}"
    return None


def _check_model(model: Module) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")


def _swap(
    modules: dict[str, Module], new_class: Callable[[Any], type], summary: str
) -> PatchReport:
    for module in modules.values():
        if not has_own_forward(module):
            vars(module).pop("forward", None)  # the old class's method would hide the new one
        module.__class__ = new_class(type(module))
    layers = sum(map(_is_layer, modules.values()))
    return PatchReport(tuple(modules), None, summary.format(layers, len(modules) - layers))


def patch(model: Module) -> PatchReport:
    """Make a Llama, Mistral, Qwen2 or Qwen3 use these kernels, in place, and say what changed.

    It changes every decoder layer or none: a model that it cannot handle is left as it was.
    """
    _check_model(model)
    if reason := why_not_patchable(model):
        return PatchReport(reason=reason)
    inside_ffn = {child(m, "post_attention_layernorm") for m in model.modules() if _is_layer(m)}
    modules = {
        name: module
        for name, module in model.named_modules()
        if full_name(type(module)) in LAYERS
        or (_is_stock_norm(module) and module not in inside_ffn)
    }
    summary = "Changed {} decoder layers (norm, MLP and residual are now one ffn call)"
    return _swap(modules, _patched_class, summary + " and {} other norms.")


def unpatch(model: Module) -> PatchReport:
    """Give back the classes that `patch` swapped, in place, and say what changed."""
    _check_model(model)
    modules = {name: m for name, m in model.named_modules() if _is_patched(m)}
    if not modules:
        return PatchReport(reason="it is not patched")
    return _swap(modules, _unpatched_class, "Restored {} decoder layers and {} other norms.")
