"""What an exported file has in place of the package's lighter routes and private hooks."""

import re
from typing import Any

import torch
from torch import Tensor

from ..._ops.act_and_mul import act_and_mul_op

NAMESPACE = "triton_" + re.sub(r"\W", "_", __name__)  # so that two such files do not clash


def for_inference(*tensors: Any) -> list[Any]:
    """The tensors, with any negated view copied: its memory holds the other sign."""
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors):
        raise NotImplementedError("No gradients here. Use torch.no_grad(), or export --backward.")
    return [None if x is None else x.resolve_neg() for x in tensors]


def needs_gradient(*tensors: Any) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def act_and_mul_into(out: Tensor, input: Tensor, key: str, enable_pdl: bool | None) -> Tensor:
    return out.copy_(act_and_mul_op(input, key, enable_pdl))
