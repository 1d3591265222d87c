"""The block for a single token, in two launches of GEMVs: matrix-vector products.

With one token each weight is used once, so the time is that of reading the weights. Tensor cores
would not help: what counts is many small programs, each streaming a few contiguous columns.
"""

import functools
from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.blocks import RowBlock
from ..common.device import describe_gpu, has_pdl
from ..common.shapes import cdiv, next_power_of_2
from ..tuning.launch_cache import relaunch
from .portable import Kept, Weights


@triton.jit
def load_columns(w_ptr, offs_n, offs_k, N, K, stride_wn):
    """A block of a (K, N) weight whose columns are contiguous, in fp32, one column to a row."""
    ptrs = w_ptr + offs_n[:, None].to(tl.int64) * stride_wn + offs_k
    mask = (offs_n[:, None] < N) & (offs_k < K)
    return tl.load(ptrs, mask=mask, other=0.0, eviction_policy="evict_first").to(tl.float32)


@triton.jit
def one_token_gated_kernel(
    x_ptr, wn_ptr, wg_ptr, wu_ptr, out_ptr, N, K, stride_gn, stride_un, eps,
    ACTIVATION: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """x and w_norm are (K,), and each weight is (K, N). A program makes BLOCK_N of out's N values."""
    if PDL:  # programmatic dependent launch: wait for the kernel before, and let the next one start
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
    """out = x + hidden @ w, where hidden is (K,) and w is (K, N). A program makes BLOCK_N values."""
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


# How many of a weight's columns one program streams, and how much of each at a time.
GATED_BLOCK = RowBlock(4, 512, warps=4)


@functools.lru_cache(maxsize=1024)
def down_block(K: int) -> RowBlock:
    """Its first block loads while the gated product still runs, so take a whole column if it fits."""
    cols = max(next_power_of_2(K), 2048)
    if cols == 2048 or (cols <= 16384 and K / cols > 0.75):
        return RowBlock(max(4096 // cols, 1), cols, warps=8)
    return RowBlock(2, 4096, warps=4)


def suits_one_token(
    x: Tensor, w: Weights, eps: float, activation: Any, out: Tensor, keep: Kept
) -> bool:
    """Inference on an NVIDIA GPU, with weights stored as nn.Linear's."""
    if x.numel() != x.shape[-1] or keep is not None or describe_gpu(x.device).arch == 0:
        return False
    return w.gate.numel() > 0 and w.gate.stride(0) == w.up.stride(0) == w.down.stride(0) == 1


def launch_one_token(
    x: Tensor, w: Weights, eps: float, activation: Any, out: Tensor, keep: Kept
) -> None:
    width, inner = w.gate.shape
    device = x.device
    pdl = has_pdl(describe_gpu(device))
    x, w_norm = x.contiguous(), w.norm.contiguous()
    hidden = w.gate.new_empty(inner)
    strides = (w.gate.stride(1), w.up.stride(1), w.down.stride(1))
    aligned = tuple([tensor.data_ptr() % 16 == 0 for tensor in (x, w_norm, w.gate, w.up, w.down)])
    variant = (device, pdl, x.dtype, w.gate.dtype, width, inner, strides, aligned)
    block = GATED_BLOCK
    relaunch(
        one_token_gated_kernel, cdiv(inner, block.rows), (variant, activation),
        x, w_norm, w.gate, w.up, hidden, inner, width, *strides[:2], float(eps),
        activation, block.rows, block.cols, pdl, num_warps=block.warps, launch_pdl=pdl,
    )  # fmt: skip
    block = down_block(inner)
    relaunch(
        one_token_down_kernel, cdiv(width, block.rows), variant,
        hidden, w.down, x, out, width, inner, strides[2], block.rows, block.cols, pdl,
        num_warps=block.warps, launch_pdl=pdl,
    )  # fmt: skip
