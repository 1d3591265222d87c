"""Swapping the kernels into a Hugging Face model.

Only the classes of its decoder layers and norms change, each to a subclass of the same name with a
new `forward`. No parameter is touched, so checkpoints, optimisers and `.to()` see the same model.
"""

import functools
import importlib
import inspect
import re
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module, Parameter

from . import _ops
from .kernels.checks import FLOAT_DTYPES

_CLASS_NAME = re.compile(r"(Llama|Mistral|Qwen2|Qwen3)(DecoderLayer|RMSNorm)")
_ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}


@dataclass(frozen=True)
class PatchReport:
    """changed: the names of the modules swapped. reason: why there are none, if so."""

    changed: tuple[str, ...] = ()
    reason: str | None = None

    def __bool__(self) -> bool:
        return bool(self.changed)

    def __str__(self) -> str:
        if not self.changed:
            return f"Nothing was changed: {self.reason}."
        norms = sum(name.endswith("norm") for name in self.changed)
        return (
            f"Changed {len(self.changed) - norms} decoder layers (norm, MLP and residual are now one "
            f"ffn call) and {norms} other norms."
        )


class _Patched:
    """Marks the swapped classes."""


def _norm_forward(norm: Any, hidden_states: Tensor) -> Tensor:
    dtype = torch.promote_types(hidden_states.dtype, norm.weight.dtype)
    out = _ops.rmsnorm(hidden_states.to(dtype), norm.weight.to(dtype), norm.variance_epsilon)
    return out.to(dtype)


def _layer_forward(layer: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if reason := _why_not_fused(layer):
        warnings.warn(f"A patched layer is running unfused, because its {reason}.", stacklevel=2)
        return layer._unfused_forward(hidden_states, *args, **kwargs)
    kwargs = layer._defaults | dict(zip(layer._defaults, args, strict=False)) | kwargs
    attended = layer.self_attn(hidden_states=layer.input_layernorm(hidden_states), **kwargs)[0]
    return _ops.ffn(hidden_states + attended, *block_arguments(layer))


def block_arguments(layer: Any) -> tuple[Any, ...]:
    """What `ffn` takes after x, from a decoder layer."""
    norm, mlp = layer.post_attention_layernorm, layer.mlp
    weights = (mlp.gate_proj.weight.T, mlp.up_proj.weight.T, mlp.down_proj.weight.T)
    return norm.weight, *weights, norm.variance_epsilon, _ACTIVATIONS[mlp.config.hidden_act]


@functools.cache
def _patched_class(name: str) -> type:
    family = re.sub("DecoderLayer|RMSNorm", "", name).lower()
    original = getattr(
        importlib.import_module(f"transformers.models.{family}.modeling_{family}"), name
    )
    members: dict[str, Any] = {"__module__": __name__, "forward": _norm_forward}
    if name.endswith("DecoderLayer"):
        # The layer hands its other arguments to attention, under names that vary by release.
        others = list(inspect.signature(original.forward).parameters.values())[2:]
        defaults = {p.name: p.default for p in others if p.default is not p.empty}
        members |= {"forward": _layer_forward, "_unfused_forward": original.forward}
        members |= {"_defaults": defaults}
    return type(name, (original, _Patched), members)


def __getattr__(name: str) -> type:
    """So that a pickled model finds its classes again."""
    if _CLASS_NAME.fullmatch(name):
        return _patched_class(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _is_known(module: Module, kind: str) -> bool:
    cls = type(module)
    from_transformers = cls.__module__.startswith("transformers.models.")
    return from_transformers and bool(_CLASS_NAME.fullmatch(cls.__name__)) and kind in cls.__name__


def _why_not_plain(name: str, module: Any) -> str | None:
    if type(module) is not Linear or type(module.weight) not in (Parameter, Tensor):
        kind = type(module) if type(module) is not Linear else type(module.weight)
        return f"{name} is a {kind.__module__}.{kind.__name__}: quantised, sharded or LoRA-wrapped"
    return None


def _why_not_fused(layer: Any) -> str | None:
    """What one `ffn` call would leave out. Asked at every call too: adapters can come later."""
    norm, mlp = layer.post_attention_layernorm, layer.mlp
    if not hasattr(mlp, "gate_proj") or not hasattr(norm, "variance_epsilon"):
        return "mlp or post_attention_layernorm has been replaced"
    linears = {"mlp.gate_proj": mlp.gate_proj, "mlp.up_proj": mlp.up_proj}
    linears["mlp.down_proj"] = mlp.down_proj
    for name, linear in linears.items():
        if reason := _why_not_plain(name, linear):
            return reason
        if linear.bias is not None:
            return f"{name} has a bias"
        if linear.weight.dtype != norm.weight.dtype or linear.weight.dtype not in FLOAT_DTYPES:
            return f"{name} is {linear.weight.dtype} and its norm {norm.weight.dtype}"
    for name, module in (linears | {"mlp": mlp, "post_attention_layernorm": norm}).items():
        if module._forward_hooks or module._forward_pre_hooks or "forward" in module.__dict__:
            return f"{name} has a hook, which a fused call would skip"
    return None


def _why_not_this_layer(layer: Any) -> str | None:
    for name, module in layer.self_attn.named_children():
        if name.endswith("_proj") and (reason := _why_not_plain(f"self_attn.{name}", module)):
            return reason
    if "forward" in vars(layer):
        return "forward has been replaced, by offloading or by another patch"
    if reason := _why_not_fused(layer):
        return reason
    if (activation := layer.mlp.config.hidden_act) not in _ACTIVATIONS:
        return f"activation {activation!r} is not one of {', '.join(_ACTIVATIONS)}"
    return None


def why_not_patchable(model: Module) -> str | None:
    layers = {name: m for name, m in model.named_modules() if _is_known(m, "DecoderLayer")}
    if not layers and any(isinstance(module, _Patched) for module in model.modules()):
        return "it is already patched"
    if not layers:
        return f"{type(model).__name__} has no Llama, Mistral, Qwen2 or Qwen3 decoder layers"
    for name, layer in layers.items():
        if reason := _why_not_this_layer(layer):
            return f"in {name or 'the layer'}, {reason}"
    return None


def patch(model: Module) -> PatchReport:
    """Make a Llama, Mistral, Qwen2 or Qwen3 use these kernels, in place, and say what changed.

    It changes every decoder layer or none: a model that it cannot handle is left as it was.
    """
    if not isinstance(model, Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    if reason := why_not_patchable(model):
        return PatchReport(reason=reason)
    changed = []
    for name, module in model.named_modules():
        is_norm = _is_known(module, "RMSNorm") and not name.endswith("post_attention_layernorm")
        if is_norm or _is_known(module, "DecoderLayer"):
            module.__class__ = _patched_class(type(module).__name__)
            changed.append(name)
    return PatchReport(tuple(changed))
