"""A product with a quantised weight, beside the same weight in 16 bits."""

import torch

import ffn_tutorial as ft

from .._hooks.peers import int4pack_product
from ._contenders import OURS, Contest, random_tensor, reading
from ._peers import EAGER, INT4PACK, UNQUANTISED


def quantized_matmul(dtype: torch.dtype, bits: int, tokens: int, K: int, N: int) -> Contest:
    x = random_tensor(dtype, tokens, K)
    weight = ft.quantize(random_tensor(dtype, N, K).mul_(K**-0.5).T, bits)
    plain = weight.dequantize()
    calls = {
        OURS: lambda: ft.matmul(x, weight),
        EAGER: lambda: x @ plain,
        UNQUANTISED: lambda: ft.matmul(x, plain),
    }
    if tokens > 16:
        return Contest(calls, {})
    if weight.zeros is not None and dtype == torch.bfloat16 and K % weight.group_size == 0:
        calls[INT4PACK] = int4pack_product(x, weight.values, weight.scales, weight.zeros)
    size = sum(buffer.nbytes for buffer in weight.buffers())
    return Contest(calls, reading(dtype, size // dtype.itemsize, "the weights"))
