"""What is stock in a Hugging Face Llama and its kin, and so what a kernel may replace there."""

import functools
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module

from .._hooks.modules import child, parameter
from .._ops.autocast import autocast_dtype
from ..kernels.common.checks import CPU_CAN_LAUNCH, FLOAT_DTYPES
from .stock import (
    PROJECTIONS,
    projection_weights,
    stock_name,
    weight_of,
    why_not_plain,
    why_not_stock,
    why_not_stock_norm,
    why_not_stock_projections,
)


def _in_every_family(kind: str) -> tuple[str, ...]:
    return tuple(
        f"transformers.models.{family.lower()}.modeling_{family.lower()}.{family}{kind}"
        for family in ("Llama", "Mistral", "Qwen2", "Qwen3")
    )


LAYERS, NORMS, _MLPS = map(_in_every_family, ("DecoderLayer", "RMSNorm", "MLP"))

# `ffn`'s name for each value of config.hidden_act, and for each class of act_fn.
_CONFIGURED = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}
_COMPUTED = {
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.SiLU": "silu",
    "transformers.activations.GELUActivation": "gelu",
    "transformers.activations.GELUTanh": "gelu_tanh",
    "transformers.activations.NewGELUActivation": "gelu_tanh",
    "transformers.activations.PytorchGELUTanh": "gelu_tanh",
    "transformers.activations.SiLUActivation": "silu",
}


def _activation_of(act_fn: Any) -> str | None:
    """Two of the GELU classes only call their `act` attribute, so that decides."""
    name = stock_name(type(act_fn), type(act_fn).forward)
    if not name.endswith((".GELUActivation", ".GELUTanh")):
        return _COMPUTED[name]
    act = act_fn.act
    if isinstance(act, functools.partial) and act.func is F.gelu and not act.args:
        return "gelu_tanh" if act.keywords == {"approximate": "tanh"} else None
    return "gelu" if act is F.gelu else None


def _why_not_stock_activation(mlp: Any) -> str | None:
    configured, act_fn = mlp.config.hidden_act, child(mlp, "act_fn")
    if not isinstance(configured, str) or configured not in _CONFIGURED:
        return f"activation {configured!r} is not one of {', '.join(_CONFIGURED)}"
    if reason := why_not_stock(act_fn, _COMPUTED):
        return f"mlp.act_fn {reason}"
    if _activation_of(act_fn) != _CONFIGURED[configured]:
        return f"mlp.act_fn is not the {configured!r} that the config names"
    return None


def _why_not_for_a_kernel(name: str, tensor: Any) -> str | None:
    if reason := why_not_plain(tensor):
        return f"{name} {reason}"
    return None if tensor.dtype in FLOAT_DTYPES else f"{name} is {tensor.dtype}"


def _why_not_this_input(x: Any, weight: Tensor) -> str | None:
    if reason := _why_not_for_a_kernel("input", x):
        return reason
    if not (x.is_cuda or (x.is_cpu and CPU_CAN_LAUNCH)):
        return f"input is on {x.device.type}, where no kernel can run"
    if weight.ndim != 1 or weight.shape[0] != x.shape[-1]:
        return "norm weight is not one value for each feature"
    return None


def why_not_stock_class(cls: Any) -> str | None:
    if stock_name(cls, cls.forward):
        return None
    return "class's forward has been replaced by another patch"


def why_not_rmsnorm(norm: Any, x: Tensor) -> str | None:
    """Why `rmsnorm` cannot do the work of a stock norm's `forward`."""
    weight = parameter(norm, "weight")
    if not isinstance(norm.variance_epsilon, (float, int)):
        return "variance_epsilon is not a Python number"
    return _why_not_for_a_kernel("weight", weight) or _why_not_this_input(x, weight)


def why_not_fusable(layer: Module) -> str | None:
    """What one `ffn` call would leave out of a layer's second half, whatever the input."""
    norm, mlp = child(layer, "post_attention_layernorm"), child(layer, "mlp")
    if reason := why_not_stock(mlp, _MLPS):
        return f"mlp {reason}"
    if reason := why_not_stock_projections(mlp):
        return f"mlp.{reason}"
    if reason := why_not_stock_norm("post_attention_layernorm", norm, NORMS):
        return reason
    if not isinstance(norm.variance_epsilon, (float, int)):
        return "post_attention_layernorm.variance_epsilon is not a Python number"
    norm_dtype = parameter(norm, "weight").dtype
    for name in PROJECTIONS:
        dtype = weight_of(mlp, name).dtype
        if dtype != norm_dtype or dtype not in FLOAT_DTYPES:
            return f"mlp.{name} is {dtype} and its norm {norm_dtype}"
    return _why_not_stock_activation(mlp)


def why_not_ffn(layer: Module, x: Tensor) -> str | None:
    """As `why_not_fusable`, for this input to the second half."""
    if reason := why_not_fusable(layer):
        return reason
    weight = weight_of(layer, "post_attention_layernorm")
    if reason := _why_not_this_input(x, weight):
        return reason
    if x.dtype != weight.dtype and not autocast_dtype(x):
        return f"input is {x.dtype} and its weights {weight.dtype}"
    return None


def block_arguments(layer: Module) -> tuple[Any, ...]:
    """What `ffn` takes after x, from a fusable decoder layer."""
    norm, mlp = child(layer, "post_attention_layernorm"), child(layer, "mlp")
    activation = _activation_of(child(mlp, "act_fn"))
    return parameter(norm, "weight"), *projection_weights(mlp), norm.variance_epsilon, activation
