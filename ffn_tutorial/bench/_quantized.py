"""A product with a quantised weight, beside the same weight in 16 bits."""

import torch

import ffn_tutorial as ft

from .._hooks.peers import int4pack_product
from ._contenders import OURS, Contest, random_tensor
from ._peers import EAGER, INT4PACK


def quantized_matmul(dtype: torch.dtype, bits: int, tokens: int, K: int, N: int) -> Contest:
    x = random_tensor(dtype, tokens, K)
    weight = ft.quantize(random_tensor(dtype, N, K).mul_(K**-0.5).T, bits)
    plain = weight.dequantize()
    calls = {OURS: lambda: ft.matmul(x, weight), EAGER: lambda: x @ plain}
    if weight.zeros is not None and dtype == torch.bfloat16 and tokens <= 16:
        calls[INT4PACK] = int4pack_product(x, weight.values, weight.scales, weight.zeros)
    return Contest(calls, {"our 16-bit matmul": lambda: ft.matmul(x, plain)})
