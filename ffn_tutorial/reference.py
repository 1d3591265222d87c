"""Every op in plain PyTorch: the specification.

Each function computes in the dtype it is given. Pass float64 tensors to get the value that the
kernels are tested against.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

_Activation = str | Callable[[Tensor], Tensor] | None

_ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "relu": F.relu,
}


def _activate(x: Tensor, activation: _Activation) -> Tensor:
    return activation(x) if callable(activation) else _ACTIVATIONS[activation](x)


def vector_add(x: Tensor, y: Tensor) -> Tensor:
    return x + y


def matmul(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    activation: _Activation = None,
    residual: Tensor | None = None,
) -> Tensor:
    out = _activate(a @ b if bias is None else a @ b + bias, activation)
    return out if residual is None else out + residual


def rmsnorm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    return x * torch.rsqrt(x.square().mean(dim=-1, keepdim=True) + eps) * weight


def act_and_mul(input: Tensor, activation: _Activation) -> Tensor:
    d = input.shape[-1] // 2
    return _activate(input[..., :d], activation) * input[..., d:]


def silu_and_mul(input: Tensor) -> Tensor:
    return act_and_mul(input, "silu")


def gelu_and_mul(input: Tensor) -> Tensor:
    return act_and_mul(input, "gelu")


def gelu_tanh_and_mul(input: Tensor) -> Tensor:
    return act_and_mul(input, "gelu_tanh")


def ffn(
    x: Tensor,
    w_norm: Tensor,
    w_gate: Tensor,
    w_up: Tensor,
    w_down: Tensor,
    eps: float = 1e-6,
    activation: _Activation = "silu",
) -> Tensor:
    h = rmsnorm(x, w_norm, eps)
    return x + (_activate(h @ w_gate, activation) * (h @ w_up)) @ w_down


def softmax(
    input: Tensor,
    mask: Tensor | None = None,
    dim: int = -1,
    *,
    scale: float = 1.0,
    causal: bool = False,
) -> Tensor:
    scores = input * scale
    if mask is not None:
        is_bool = mask.dtype == torch.bool
        scores = scores.masked_fill(~mask, -torch.inf) if is_bool else scores + mask
    if causal:
        keep = torch.ones(input.shape[-2:], dtype=torch.bool, device=input.device).tril()
        scores = scores.masked_fill(~keep, -torch.inf)
    nothing_kept = (scores == -torch.inf).all(dim, keepdim=True)
    return scores.masked_fill(nothing_kept, 0.0).softmax(dim).masked_fill(nothing_kept, 0.0)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    lengths: Tensor | None = None,
) -> Tensor:
    (B, H, n_queries, D), (_, kv_heads, n_keys, _) = q.shape, k.shape
    i, j = torch.arange(n_queries, device=q.device)[:, None], torch.arange(n_keys, device=q.device)
    keep = j >= 0
    if lengths is not None:
        real = lengths.long().clamp(0, n_keys).view(B, 1, 1, 1)
        keep, i = j < real, i + real - n_queries
        k, v = k.where(keep.mT, 0.0), v.where(keep.mT, 0.0)  # the rest may hold anything
    if causal:
        keep = keep & (j <= i)
    k, v = (x.repeat_interleave(H // max(kv_heads, 1), dim=1) for x in (k, v))
    scores = q @ k.mT * (D**-0.5 if scale is None else scale)
    return softmax(scores.masked_fill(~keep, -torch.inf), mask).to(v.dtype) @ v
