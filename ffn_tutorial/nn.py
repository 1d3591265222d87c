"""The ops as modules. Their parameters are named as in Hugging Face's Llama."""

from typing import Any

import torch
from torch import Tensor

from . import _ops
from ._fusing import stock as _stock
from ._hooks.modules import child, parameter
from ._ops.act_and_mul import act_and_mul
from ._ops.activation_keys import activation_key

__all__ = ["GatedFFN", "RMSNorm"]

_NORMS = (f"{__name__}.RMSNorm",)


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
    """The whole block, with its norm and its residual: `ffn` with learned weights.

    If a part is replaced, wrapped or hooked, the block warns and calls its parts one by one.
    """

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
        activation_key(activation)  # a wrong one fails here, and not at the first call
        self.activation = activation
        where: dict[str, Any] = {"device": device, "dtype": dtype}
        self.norm = RMSNorm(hidden_size, eps, **where)
        self.gate_proj = torch.nn.Linear(hidden_size, intermediate_size, bias=False, **where)
        self.up_proj = torch.nn.Linear(hidden_size, intermediate_size, bias=False, **where)
        self.down_proj = torch.nn.Linear(intermediate_size, hidden_size, bias=False, **where)

    def forward(self, x: Tensor) -> Tensor:
        norm = child(self, "norm")
        reason = _stock.why_not_stock_norm("norm", norm, _NORMS)
        if reason := reason or _stock.why_not_stock_projections(self):
            _stock.warn_unfused("A GatedFFN", reason)
            return self._unfused(x)
        weights = _stock.projection_weights(self)
        return _ops.ffn(x, parameter(norm, "weight"), *weights, norm.eps, self.activation)

    def _unfused(self, x: Tensor) -> Tensor:
        h = self.norm(x)
        gate_and_up = torch.cat(torch.broadcast_tensors(self.gate_proj(h), self.up_proj(h)), dim=-1)
        # A kernel still, because a user's @triton.jit activation has no form in PyTorch.
        return x + self.down_proj(act_and_mul(gate_and_up, self.activation, None, None))

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}"
