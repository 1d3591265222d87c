"""Attention's contenders: each back end of `F.scaled_dot_product_attention`, and FlexAttention."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import ffn_tutorial as ft

from ._contenders import OURS, Contest, random_tensor, reading, training_steps
from ._peers import COMPILE, CUDNN, EAGER, EFFICIENT, FLASH, FLEX, compiled

Form = Callable[[Tensor, Tensor, Tensor], Tensor]


class Attention(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    width: int
    mask: str = ""  # "causal", or "padding": bools that keep 60% to 100% of a sequence's keys
    backward: bool = False

    @property
    def title(self) -> str:
        words = [f"({self.batch},{self.heads},{self.queries},{self.width})"]
        words += [f"{self.keys} keys"] * (self.keys != self.queries)
        words += [f"{self.kv_heads} key heads"] * (self.kv_heads != self.heads)
        return ", ".join(words + [self.mask] * bool(self.mask))


def _on(backend: SDPBackend, form: Form) -> Form:
    def call(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            return form(q, k, v)

    return call


def _flex(work: Attention) -> Form:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    blocks = None
    if work.mask == "causal":
        blocks = create_block_mask(lambda b, h, i, j: j <= i, None, None, work.queries, work.keys)
    flex = compiled(flex_attention, COMPILE)
    return functools.partial(flex, block_mask=blocks, enable_gqa=work.heads != work.kv_heads)


def attention(dtype: torch.dtype, work: Attention, with_flex: bool) -> Contest:
    B, H, kv_heads, n_queries, n_keys, D = work[:6]
    q = random_tensor(dtype, B, H, n_queries, D)
    k, v = (random_tensor(dtype, B, kv_heads, n_keys, D) for _ in range(2))
    mask, causal = None, work.mask == "causal"
    if work.mask == "padding":
        kept = torch.linspace(0.6 * n_keys, n_keys, B, device="cuda")
        mask = torch.arange(n_keys, device="cuda") < kept.view(B, 1, 1, 1)
    sdpa = functools.partial(
        F.scaled_dot_product_attention, attn_mask=mask, is_causal=causal, enable_gqa=kv_heads != H
    )
    forms: dict[str, Form] = {
        OURS: functools.partial(ft.attention, mask=mask, causal=causal),
        EAGER: sdpa,
        CUDNN: _on(SDPBackend.CUDNN_ATTENTION, sdpa),
    }
    if mask is None:
        forms[FLASH] = _on(SDPBackend.FLASH_ATTENTION, sdpa)
    if kv_heads == H:
        forms[EFFICIENT] = _on(SDPBackend.EFFICIENT_ATTENTION, sdpa)
    if with_flex:
        forms[FLEX] = _flex(work)
    if work.backward:
        return Contest(training_steps(forms, torch.randn_like(q), q, k, v))
    calls = {name: functools.partial(form, q, k, v) for name, form in forms.items()}
    limit = reading(dtype, 2 * k.numel(), "the cache") if n_queries == 1 else {}
    return Contest(dict(calls), limit)
