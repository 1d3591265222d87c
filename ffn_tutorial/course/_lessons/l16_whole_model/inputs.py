"""What the checker hands to a decoding step. A cache's unfilled rows are never zeros."""

import torch
from torch import Tensor

Inputs = tuple[Tensor, ...]
_BASE = 20.0  # far less than a model's, so that every pair turns visibly at a small position


def position(at: int) -> Tensor:
    return torch.tensor([at], dtype=torch.int32)


def end_inputs(vocabulary: int, at: int, capacity: int) -> Inputs:
    """logits, token, start and text. The best token is the only one of its kind among them."""
    logits, best = torch.randn(1, vocabulary), vocabulary // 2
    logits[0, best] = logits.max() + 1
    text = torch.randint(1, best, (capacity,))
    return logits, text[at : at + 1].clone(), position(at), text


def _caches(key_heads: int, capacity: int, width: int, dtype: torch.dtype) -> list[Tensor]:
    return [torch.randn(1, key_heads, capacity, width).to(dtype) for _ in range(2)]


def append_inputs(
    key_heads: int, width: int, at: int, capacity: int, dtype: torch.dtype = torch.float32
) -> Inputs:
    k, v = (torch.randn(key_heads, width).to(dtype) for _ in range(2))
    return k, v, position(at), *_caches(key_heads, capacity, width, dtype)


def projection_inputs(
    hidden: int, heads: int, width: int, at: int, dtype: torch.dtype = torch.float32
) -> Inputs:
    """h, w, cos, sin and start."""
    h, weight = torch.randn(1, hidden), torch.randn(heads * width, hidden) * hidden**-0.5
    angles = torch.arange(2 * at + 5)[:, None] * _BASE ** -(torch.arange(0, width, 2) / width)
    return h.to(dtype), weight.to(dtype).T, angles.cos(), angles.sin(), position(at)


def qkv_inputs(
    hidden: int,
    heads: int,
    key_heads: int,
    width: int,
    at: int,
    capacity: int,
    dtype: torch.dtype = torch.float32,
) -> Inputs:
    projection = projection_inputs(hidden, heads + 2 * key_heads, width, at, dtype)
    return *projection, *_caches(key_heads, capacity, width, dtype)


def attention_inputs(
    heads: int,
    key_heads: int,
    width: int,
    length: int,
    capacity: int,
    dtype: torch.dtype = torch.float32,
    *,
    unfilled: float | None = None,
    shift: float = 0,
) -> Inputs:
    """q, the caches and lengths. `shift` lowers or raises each head's scores, in turn."""
    q = torch.randn(1, heads, 1, width).to(dtype)
    k_cache, v_cache = _caches(key_heads, capacity, width, dtype)
    if unfilled is not None:
        k_cache[:, :, length:] = v_cache[:, :, length:] = unfilled
    if shift:
        k_cache[..., 0] = 1
        q[:, 0::2, :, 0], q[:, 1::2, :, 0] = -shift * width**0.5, shift * width**0.5
    return q, k_cache, v_cache, position(length)
