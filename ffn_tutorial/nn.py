"""The ops as modules. Their parameters are named as in Hugging Face's Llama."""

from typing import Any

import torch
from torch import Tensor

from . import _ops

__all__ = ["GatedFFN", "RMSNorm"]


class RMSNorm(torch.nn.Module):
    """`rmsnorm` with a learned `weight`, which starts as ones."""

    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-6,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps = eps
        self.weight = torch.nn.Parameter(torch.ones(hidden_size, device=device, dtype=dtype))

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return _ops.rmsnorm(x, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, eps={self.eps}"


class GatedFFN(torch.nn.Module):
    """The whole block, with its norm and its residual: `ffn` with learned weights."""

    def __init__(
        self,
        hidden_size: int,
        intermediate_size: int,
        eps: float = 1e-6,
        activation: Any = "silu",
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        _ops.activation_key(activation)  # a wrong one fails here, and not at the first call
        self.activation = activation
        where: dict[str, Any] = {"device": device, "dtype": dtype}
        self.norm = RMSNorm(hidden_size, eps, **where)
        self.gate_proj = torch.nn.Linear(hidden_size, intermediate_size, bias=False, **where)
        self.up_proj = torch.nn.Linear(hidden_size, intermediate_size, bias=False, **where)
        self.down_proj = torch.nn.Linear(intermediate_size, hidden_size, bias=False, **where)

    def forward(self, x: Tensor) -> Tensor:
        weights = (self.gate_proj.weight.T, self.up_proj.weight.T, self.down_proj.weight.T)
        return _ops.ffn(x, self.norm.weight, *weights, self.norm.eps, self.activation)

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}"
