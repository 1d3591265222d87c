"""The matrix product on any GPU, with a fused epilogue."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..common.device import has_tensor_cores
from ..common.shapes import cdiv
from ..common.tiles import dot, dot_precision, grouped_tile, tile_for_product


@triton.jit(do_not_specialize=["M"])  # a new token count needs no new compilation
def matmul_kernel(
    a_ptr, b_ptr, c_ptr, bias_ptr, residual_ptr, M, N, K,
    stride_am, stride_ak, stride_bk, stride_bn, stride_bias, stride_rm, stride_rn,
    ACTIVATION: tl.constexpr, PRECISION: tl.constexpr, M_MULTIPLE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
    WIDEN: tl.constexpr = False,
):  # fmt: skip
    """a is (M, K), b is (K, N), bias is (N,), and c and residual are (M, N).

    A program makes one BLOCK_M × BLOCK_N tile of c.
    """
    M = M // M_MULTIPLE * M_MULTIPLE  # no change, but the compiler can now vectorise loads along M

    # Find this program's tile.
    tiles_m, tiles_n = tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N)
    tile_m, tile_n = grouped_tile(tl.program_id(0), tiles_m, tiles_n, GROUP_M)
    offs_m = tile_m.to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_n = tile_n.to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)
    offs_k = tl.arange(0, BLOCK_K)
    in_m, in_n = offs_m[:, None] < M, offs_n[None, :] < N

    # Walk along K, adding one small product to the fp32 accumulator each step.
    stride_ak = tl.cast(stride_ak, tl.int64)
    stride_bk = tl.cast(stride_bk, tl.int64)
    a_ptrs = a_ptr + offs_m[:, None] * stride_am + offs_k[None, :] * stride_ak
    b_ptrs = b_ptr + offs_k[:, None] * stride_bk + offs_n[None, :] * stride_bn
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, K, BLOCK_K):
        a = tl.load(a_ptrs, mask=in_m & (offs_k[None, :] < K - k), other=0.0)
        b = tl.load(b_ptrs, mask=in_n & (offs_k[:, None] < K - k), other=0.0)
        acc = dot(a, b, acc, PRECISION, WIDEN)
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


def launch_portable_matmul(
    a: Tensor, b: Tensor, bias: Tensor | None, activation: Any, residual: Tensor | None, out: Tensor
) -> None:
    """All but `bias` are matrices, and `out` is contiguous."""
    (M, K), N = a.shape, b.shape[1]
    others = (b, out) if residual is None else (b, out, residual)
    tile = tile_for_product(a, N, others, epilogue=residual is not None or activation is not None)
    bias_stride = 0 if bias is None else bias.stride(0)
    residual_strides = (0, 0) if residual is None else residual.stride()
    m_multiple = 16 if a.stride(0) == 1 and M % 16 == 0 else 1  # only a transposed a gains by it
    if out.numel() > 0:
        matmul_kernel[(cdiv(M, tile.m) * cdiv(N, tile.n),)](
            a, b, out, bias, residual, M, N, K,
            *a.stride(), *b.stride(), bias_stride, *residual_strides,
            ACTIVATION=activation, PRECISION=dot_precision(a.dtype), M_MULTIPLE=m_multiple,
            BLOCK_M=tile.m, BLOCK_N=tile.n, BLOCK_K=tile.k, GROUP_M=8,
            WIDEN=not has_tensor_cores(a), num_warps=tile.warps, num_stages=tile.stages,
        )  # fmt: skip
