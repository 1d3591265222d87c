"""The block for a single token, in two launches.

With one token each weight is used once, so the time is that of reading the weights. Tensor cores
would not help: what counts is many small programs, each streaming a few contiguous columns.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.blocks import one_token_block, one_token_down_block
from ..common.device import Gpu
from ..common.shapes import cdiv
from ..tuning.launch_cache import relaunch


@triton.jit
def load_columns(w_ptr, offs_n, offs_k, N, K, stride_wn):
    ptrs = w_ptr + offs_n[:, None].to(tl.int64) * stride_wn + offs_k
    mask = (offs_n[:, None] < N) & (offs_k < K)
    return tl.load(ptrs, mask=mask, other=0.0, eviction_policy="evict_first").to(tl.float32)


@triton.jit
def one_token_gated_kernel(
    x_ptr, wn_ptr, wg_ptr, wu_ptr, out_ptr, N, K, stride_gn, stride_un, eps,
    ACTIVATION: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    if PDL:  # launched early: wait for the kernel before, then let the next one launch early too
        gdc_wait()
        gdc_launch_dependents()
    offs_n = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    gate = tl.zeros((BLOCK_N, BLOCK_K), tl.float32)
    up = tl.zeros((BLOCK_N, BLOCK_K), tl.float32)
    squares = tl.zeros((1, BLOCK_K), tl.float32)
    for k in range(0, K, BLOCK_K):
        offs_k = k + tl.arange(0, BLOCK_K)[None, :]
        x = tl.load(x_ptr + offs_k, mask=offs_k < K, other=0.0).to(tl.float32)
        h = x * tl.load(wn_ptr + offs_k, mask=offs_k < K, other=0.0).to(tl.float32)
        squares += x * x
        gate += h * load_columns(wg_ptr, offs_n, offs_k, N, K, stride_gn)
        up += h * load_columns(wu_ptr, offs_n, offs_k, N, K, stride_un)
    # The norm's factor is one number, so it can be applied after the products.
    rstd = tl.rsqrt(tl.sum(squares) / K + tl.cast(eps, tl.float32))
    hidden = ACTIVATION(tl.sum(gate, axis=1) * rstd) * (tl.sum(up, axis=1) * rstd)
    tl.store(out_ptr + offs_n, hidden, mask=offs_n < N)


@triton.jit
def one_token_down_kernel(
    hidden_ptr, w_ptr, x_ptr, out_ptr, N, K, stride_wn,
    BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    offs_n = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    first = tl.arange(0, BLOCK_K)[None, :]
    # The gated kernel writes no weight, so the first block can be loaded before it has finished.
    acc = load_columns(w_ptr, offs_n, first, N, K, stride_wn)
    if PDL:
        gdc_wait()
    acc *= tl.load(hidden_ptr + first, mask=first < K, other=0.0).to(tl.float32)
    for k in range(BLOCK_K, K, BLOCK_K):
        offs_k = k + first
        hidden = tl.load(hidden_ptr + offs_k, mask=offs_k < K, other=0.0).to(tl.float32)
        acc += hidden * load_columns(w_ptr, offs_n, offs_k, N, K, stride_wn)
    x = tl.load(x_ptr + offs_n, mask=offs_n < N).to(tl.float32)
    tl.store(out_ptr + offs_n, x + tl.sum(acc, axis=1), mask=offs_n < N)


def suits_one_token(gpu: Gpu, x: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor) -> bool:
    """One token on an NVIDIA GPU, and weights stored as nn.Linear's."""
    if x.numel() != x.shape[-1] or gpu.arch == 0 or w_gate.numel() == 0:
        return False
    return w_gate.stride(0) == w_up.stride(0) == w_down.stride(0) == 1


def launch_one_token(
    gpu: Gpu,
    x: Tensor,
    w_norm: Tensor,
    w_gate: Tensor,
    w_up: Tensor,
    w_down: Tensor,
    eps: float,
    activation: Any,
) -> Tensor:
    width, inner = w_gate.shape
    x, w_norm = x.contiguous(), w_norm.contiguous()
    hidden, out = w_gate.new_empty(inner), torch.empty_like(x)
    strides = (w_gate.stride(1), w_up.stride(1), w_down.stride(1))
    aligned = tuple(tensor.data_ptr() % 16 == 0 for tensor in (x, w_norm, w_gate, w_up, w_down))
    variant = (gpu, x.device, x.dtype, w_gate.dtype, width, inner, strides, aligned)
    block = one_token_block(width)
    relaunch(
        one_token_gated_kernel, cdiv(inner, block.rows), (variant, activation),
        x, w_norm, w_gate, w_up, hidden, inner, width, *strides[:2], float(eps),
        activation, block.rows, block.cols, gpu.has_pdl,
        num_warps=block.warps, launch_pdl=gpu.has_pdl,
    )  # fmt: skip
    block = one_token_down_block(inner)
    relaunch(
        one_token_down_kernel, cdiv(width, block.rows), variant,
        hidden, w_down, x, out, width, inner, strides[2], block.rows, block.cols, gpu.has_pdl,
        num_warps=block.warps, launch_pdl=gpu.has_pdl,
    )  # fmt: skip
    return out
