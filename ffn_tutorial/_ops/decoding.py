"""`llama`'s own steps. Its weights never change, so for one token they load before it is ready."""

from typing import Any

import torch
from torch import Tensor

from .._hooks.interpreter import as_on_a_gpu
from .._quantized import as_packed
from ..kernels.common.activations import activation_function
from ..kernels.qkv import run_qkv
from ..kernels.quantized.one_token import launch_one_token_block, launch_packed_gemv
from .ffn import ffn
from .matmul import matmul
from .rmsnorm import rmsnorm


@as_on_a_gpu
def qkv(
    x: Tensor, w_qkv: Any, tables: tuple[Tensor, Tensor, Tensor], k_cache: Tensor, v_cache: Tensor,
    *norm: Any,
) -> Tensor:  # fmt: skip
    """norm: its weight and eps, if x has not been normalised yet."""
    if len(x) == 1:
        return run_qkv(x.contiguous(), as_packed(w_qkv), tables, k_cache, v_cache, *norm)
    return run_qkv(matmul(rmsnorm(x, *norm) if norm else x, w_qkv), None, tables, k_cache, v_cache)


@as_on_a_gpu
def project(x: Tensor, weight: Any, residual: Tensor | None) -> Tensor:
    if len(x) > 1:
        return matmul(x, weight, residual=residual)
    out = x.new_empty((1, weight.shape[1]))
    with torch.cuda.device_of(x):
        residual = None if residual is None else residual.contiguous()
        launch_packed_gemv(
            x.contiguous(), as_packed(weight), None, None, None, residual, out, is_settled=True
        )
    return out


@as_on_a_gpu
def feed_forward(x: Tensor, w_norm: Tensor, gate: Any, up: Any, down: Any, eps: float) -> Tensor:
    if len(x) > 1:
        return ffn(x, w_norm, gate, up, down, eps)
    hidden, out = x.new_empty((1, gate.shape[1])), x.new_empty(x.shape)
    matrices = as_packed(gate), as_packed(up), as_packed(down)
    with torch.cuda.device_of(x):
        launch_one_token_block(
            x.contiguous(), w_norm, *matrices, eps, activation_function("silu"), hidden, out, True
        )
    return out
