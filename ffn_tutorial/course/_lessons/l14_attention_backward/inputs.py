"""What the checker hands to a backward kernel: random tensors, with their true lse and delta."""

import torch
from torch import Tensor

from .formulas import is_past, scores_of

Inputs = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, float]


def backward_inputs(
    heads: int,
    tokens: int,
    width: int = 16,
    dtype: torch.dtype = torch.float16,
    *,
    scale: float | None = None,
    shift: float = 0,
    causal: bool = False,
) -> Inputs:
    """q, k, v, dout, lse, delta and scale. `shift` raises or lowers each query's scores, in turn."""
    q, k, v, dout = (torch.randn(heads, tokens, width).to(dtype) for _ in range(4))
    scale = scale or width**-0.5
    if shift:
        k[..., 0] = 1
        q[:, 0::2, 0], q[:, 1::2, 0] = -shift / scale, shift / scale
    scores = scores_of(q.float(), k.float(), scale)
    if causal:
        scores.masked_fill_(~is_past(tokens), -torch.inf)
    out = scores.softmax(-1) @ v.float()
    return q, k, v, dout, scores.logsumexp(-1), (dout * out).sum(-1), scale


def one_tile(queries: int, keys: int, width: int, other_keys: int) -> Inputs:
    """q, k, v, dout, out, lse and scale. `out` and `lse` come from the other keys too."""
    q, dout = torch.randn(2, queries, width)
    k, v = torch.randn(2, keys + other_keys, width)
    scores = scores_of(q, k, scale := 0.4)
    return q, k[:keys], v[:keys], dout, scores.softmax(-1) @ v, scores.logsumexp(-1), scale
