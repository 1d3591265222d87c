"""The two steps that only `llama` has. One token takes one launch in each."""

from typing import Any

import torch
from torch import Tensor

from .._hooks.interpreter import as_on_a_gpu
from .._quantized import as_packed
from ..kernels.qkv import run_qkv
from ..kernels.quantized.one_token import launch_packed_gemv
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
        launch_packed_gemv(x.contiguous(), as_packed(weight), None, None, None, residual, out)
    return out
