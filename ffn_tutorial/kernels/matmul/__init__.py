"""out = activation(a @ b + bias) + residual"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common.activations import Activation, activation_function
from ..common.blocks import portable_tile
from ..common.checks import check_input, check_like, in_memory
from ..common.device import describe_gpu
from ..common.shapes import as_rows, cdiv
from ..common.tiles import dot, dot_precision, grouped_tile
from .hopper import launch_hopper_matmul, suits_hopper_matmul


@triton.jit(do_not_specialize=["M"])  # a new token count needs no new compilation
def matmul_kernel(
    a_ptr, b_ptr, c_ptr, bias_ptr, residual_ptr, M, N, K,
    stride_am, stride_ak, stride_bk, stride_bn, stride_bias, stride_rm, stride_rn,
    ACTIVATION: tl.constexpr, PRECISION: tl.constexpr, M_MULTIPLE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
):  # fmt: skip
    M = M // M_MULTIPLE * M_MULTIPLE  # no change, but the compiler can now widen loads along M
    tiles_m, tiles_n = tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N)
    tile_m, tile_n = grouped_tile(tl.program_id(0), tiles_m, tiles_n, GROUP_M)
    offs_m = tile_m.to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_n = tile_n.to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)
    offs_k = tl.arange(0, BLOCK_K)
    in_m, in_n = offs_m[:, None] < M, offs_n[None, :] < N

    # Walk along K, adding one small product to the fp32 accumulator each step.
    stride_ak, stride_bk = tl.cast(stride_ak, tl.int64), tl.cast(stride_bk, tl.int64)
    a_ptrs = a_ptr + offs_m[:, None] * stride_am + offs_k[None, :] * stride_ak
    b_ptrs = b_ptr + offs_k[:, None] * stride_bk + offs_n[None, :] * stride_bn
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, K, BLOCK_K):
        a = tl.load(a_ptrs, mask=in_m & (offs_k[None, :] < K - k), other=0.0)
        b = tl.load(b_ptrs, mask=in_n & (offs_k[:, None] < K - k), other=0.0)
        acc = dot(a, b, acc, PRECISION)
        a_ptrs += BLOCK_K * stride_ak
        b_ptrs += BLOCK_K * stride_bk

    # The epilogue works on the tile while it is still in registers.
    if bias_ptr is not None:
        acc += tl.load(bias_ptr + offs_n[None, :] * stride_bias, mask=in_n).to(tl.float32)
    if ACTIVATION is not None:
        acc = ACTIVATION(acc)
    if residual_ptr is not None:
        residual_ptrs = residual_ptr + offs_m[:, None] * stride_rm + offs_n[None, :] * stride_rn
        acc += tl.load(residual_ptrs, mask=in_m & in_n).to(tl.float32)
    tl.store(c_ptr + offs_m[:, None] * N + offs_n[None, :], acc, mask=in_m & in_n)


def launch_matmul(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    activation: Any = None,
    residual: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The product of two matrices. `out`, if given, is contiguous."""
    (M, K), N = a.shape, b.shape[1]
    out = a.new_empty((M, N)) if out is None else out
    if M == 0 or N == 0:
        return out
    gpu = describe_gpu(a.device)
    if suits_hopper_matmul(gpu, a, b, residual):
        return launch_hopper_matmul(gpu, a, b, bias, activation, residual, out)
    tile = portable_tile(gpu, a.element_size(), M, N, K)
    matmul_kernel[(cdiv(M, tile.m) * cdiv(N, tile.n),)](
        a, b, out, bias, residual, M, N, K, *a.stride(), *b.stride(),
        0 if bias is None else bias.stride(0),
        *((0, 0) if residual is None else residual.stride()),
        ACTIVATION=activation, PRECISION=dot_precision(a.dtype),
        M_MULTIPLE=16 if a.stride(0) == 1 and M % 16 == 0 else 1,
        BLOCK_M=tile.m, BLOCK_N=tile.n, BLOCK_K=tile.k, GROUP_M=8,
        num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip
    return out


def check_matmul(
    a: Tensor, b: Tensor, bias: Tensor | None, residual: Tensor | None, autocast: bool = False
) -> None:
    check_input("a", a, min_dims=1)
    check_like("b", b, a, (a.shape[-1], "N"))
    if bias is not None:
        check_like("bias", bias, a, b.shape[1:])
    if residual is not None:
        dtypes = (a.dtype, torch.float32) if autocast else None
        check_like("residual", residual, a, (*a.shape[:-1], b.shape[1]), dtypes)


def run_matmul(
    a: Tensor, b: Tensor, bias: Tensor | None, activation: Activation, residual: Tensor | None
) -> Tensor:
    function = None if activation is None else activation_function(activation)
    out = (a if residual is None else residual).new_empty((*a.shape[:-1], b.shape[1]))
    with torch.cuda.device_of(a):
        residual = None if residual is None else as_rows(residual)
        launch_matmul(as_rows(a), b, bias, function, residual, as_rows(out))
    return out


def matmul(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    activation: Activation = None,
    residual: Tensor | None = None,
) -> Tensor:
    """activation(a @ b + bias) + residual in one launch. a is (..., K) and b is (K, N)."""
    check_matmul(a, b, bias, residual)
    a, b, bias, residual = in_memory(a, b, bias, residual)
    return run_matmul(a, b, bias, activation, residual)
