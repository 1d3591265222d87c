"""One decoding step of `ft.llama`, beside the same model in plain PyTorch. Its weights are random."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._checkpoint import Config, expected_shapes, rope_frequencies
from ..llama import _Cache, _Llama
from ._contenders import OURS, Contest, random_tensor, reading
from ._peers import AUTOTUNE, COMPILE, EAGER, compiled

KEYS = 256


def _llama_1b() -> Config:
    frequencies = rope_frequencies(64, {"rope_theta": 500000.0})
    return Config(16, 2048, 8192, 32, 8, 64, 128256, 8192, 1e-5, frequencies, is_tied=True)


def _plain_layer(
    x: Tensor, weights: list[Tensor], cos: Tensor, sin: Tensor, keys: Tensor, values: Tensor
) -> Tensor:
    """The token takes the caches' last row. The gate and up weights are packed."""
    attention_norm, qkv, output, ffn_norm, gate_and_up, down = weights
    kv_heads, width = keys.shape[1], keys.shape[3]
    heads = (F.rms_norm(x, x.shape[1:], attention_norm, 1e-5) @ qkv).view(1, -1, 1, width)
    first, second = heads[:, :-kv_heads].float().chunk(2, dim=3)
    turned = torch.cat([first * cos - second * sin, second * cos + first * sin], 3).to(x.dtype)
    keys[:, :, -1:], values[:, :, -1:] = turned[:, -kv_heads:], heads[:, -kv_heads:]
    mixed = F.scaled_dot_product_attention(turned[:, :-kv_heads], keys, values, enable_gqa=True)
    x = x + mixed.reshape(1, -1) @ output
    gate, up = (F.rms_norm(x, x.shape[1:], ffn_norm, 1e-5) @ gate_and_up).chunk(2, dim=1)
    return x + (F.silu(gate) * up) @ down


def _in_16_bits(w: Any) -> Tensor:
    return w if isinstance(w, Tensor) else w.dequantize()


def decoding_step(dtype: torch.dtype, bits: int | None, config: Config | None = None) -> Contest:
    config = config or _llama_1b()
    shapes = expected_shapes(config)
    del shapes["lm_head.weight"]

    def read(name: str) -> Tensor | None:
        if (shape := shapes.get(name)) is None:
            return None
        values = random_tensor(dtype, *shape)
        return values.fill_(1) if len(shape) == 1 else values.mul_(shape[1] ** -0.5)

    like = random_tensor(dtype, 1)
    model, cache = _Llama(config, read, bits, dtype, like.device, {}), _Cache(config, KEYS, like)
    cache.keys.normal_(), cache.values.normal_(), cache.start.fill_(KEYS - 1)
    head, layers = _in_16_bits(model._head), []
    for layer in model._layers:
        *first, gate, up, down = map(_in_16_bits, layer)
        layers.append([*first, torch.cat([gate.T, up.T]).T, down])
    caches = [(k.clone(), v.clone()) for k, v in zip(cache.keys, cache.values, strict=True)]

    def plain_step(plain_layer: Any) -> Tensor:
        x = model._embedding[cache.token]
        for weights, (keys, values) in zip(layers, caches, strict=True):
            x = plain_layer(x, weights, cache.cos[-1], cache.sin[-1], keys, values)
        return F.rms_norm(x, x.shape[1:], model._norm, 1e-5) @ head

    forms = {EAGER: _plain_layer} | {n: compiled(_plain_layer, n) for n in (COMPILE, AUTOTUNE)}
    calls: dict[str, Any] = {OURS: lambda: model._forward(cache.token, cache)}
    calls |= {name: functools.partial(plain_step, form) for name, form in forms.items()}
    in_layers = sum(map(math.prod, shapes.values())) - head.numel()
    size = in_layers * (bits or 16) // 16 + head.numel() // (2 if bits else 1)
    return Contest(calls, reading(dtype, size, "the weights"), depth=2 * config.layers)
