"""h = rmsnorm(x);  out = x + (activation(h @ w_gate) * (h @ w_up)) @ w_down

Three launches: the norm, the gated product, and the down product with x as its residual.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common.activations import Activation, activation_function
from ..common.blocks import portable_tile
from ..common.checks import check_input, check_like, check_number, in_memory
from ..common.device import describe_gpu
from ..common.shapes import as_rows, cdiv
from ..common.tiles import dot, dot_precision, grouped_tile
from ..matmul import launch_matmul
from ..rmsnorm import launch_rmsnorm
from .hopper import launch_hopper_block, suits_hopper_block
from .hopper_gated import launch_hopper_gated, suits_hopper_gated
from .one_token import launch_one_token, suits_one_token


@triton.jit(do_not_specialize=["M"])
def gated_kernel(
    h_ptr, wg_ptr, wu_ptr, out_ptr, gate_ptr, up_ptr, M, N, K,
    stride_gk, stride_gn, stride_uk, stride_un,
    ACTIVATION: tl.constexpr, PRECISION: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
):  # fmt: skip
    tiles_m, tiles_n = tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N)
    tile_m, tile_n = grouped_tile(tl.program_id(0), tiles_m, tiles_n, GROUP_M)
    offs_m = tile_m.to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_n = tile_n.to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)
    offs_k = tl.arange(0, BLOCK_K)
    in_m, in_n = offs_m[:, None] < M, offs_n[None, :] < N

    # Two accumulators share each block of h.
    stride_gk, stride_uk = tl.cast(stride_gk, tl.int64), tl.cast(stride_uk, tl.int64)
    h_ptrs = h_ptr + offs_m[:, None] * K + offs_k[None, :]
    wg_ptrs = wg_ptr + offs_k[:, None] * stride_gk + offs_n[None, :] * stride_gn
    wu_ptrs = wu_ptr + offs_k[:, None] * stride_uk + offs_n[None, :] * stride_un
    gate = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    up = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, K, BLOCK_K):
        h = tl.load(h_ptrs, mask=in_m & (offs_k[None, :] < K - k), other=0.0)
        in_w = in_n & (offs_k[:, None] < K - k)
        w_gate = tl.load(wg_ptrs, mask=in_w, other=0.0)
        w_up = tl.load(wu_ptrs, mask=in_w, other=0.0)
        gate = dot(h, w_gate, gate, PRECISION)
        up = dot(h, w_up, up, PRECISION)
        h_ptrs += BLOCK_K
        wg_ptrs += BLOCK_K * stride_gk
        wu_ptrs += BLOCK_K * stride_uk

    offs_out = offs_m[:, None] * N + offs_n[None, :]
    tl.store(out_ptr + offs_out, ACTIVATION(gate) * up, mask=in_m & in_n)
    if gate_ptr is not None:  # only training keeps the two products, for the backward pass
        tl.store(gate_ptr + offs_out, gate, mask=in_m & in_n)
        tl.store(up_ptr + offs_out, up, mask=in_m & in_n)


def launch_gated(
    h: Tensor,
    w_gate: Tensor,
    w_up: Tensor,
    activation: Any,
    keep: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """activation(h @ w_gate) * (h @ w_up), for a contiguous h. `keep` gets the two products."""
    (M, K), N = h.shape, w_gate.shape[1]
    out = h.new_empty((M, N))
    if M == 0 or N == 0:
        return out
    gpu = describe_gpu(h.device)
    if suits_hopper_gated(gpu, h, w_gate, w_up):
        return launch_hopper_gated(gpu, h, w_gate, w_up, activation, out, keep)
    tile = portable_tile(gpu, h.element_size(), M, 2 * N, K)  # half of the tile for each weight
    gated_kernel[(cdiv(M, tile.m) * cdiv(N, tile.n // 2),)](
        h, w_gate, w_up, out, *((None, None) if keep is None else keep), M, N, K,
        *w_gate.stride(), *w_up.stride(),
        ACTIVATION=activation, PRECISION=dot_precision(h.dtype),
        BLOCK_M=tile.m, BLOCK_N=tile.n // 2, BLOCK_K=tile.k, GROUP_M=8,
        num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip
    return out


def run_ffn(
    x: Tensor,
    w_norm: Tensor,
    w_gate: Tensor,
    w_up: Tensor,
    w_down: Tensor,
    eps: float,
    activation: Activation,
    keep: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    function = activation_function(activation)
    with torch.cuda.device_of(x):
        if keep is None and suits_one_token(gpu := describe_gpu(x.device), x, w_gate, w_up, w_down):
            return launch_one_token(gpu, x, w_norm, w_gate, w_up, w_down, eps, function)
        if suits_hopper_block(gpu := describe_gpu(x.device), x, w_norm, w_gate, w_up, w_down):
            return launch_hopper_block(gpu, x, w_norm, w_gate, w_up, w_down, eps, function, keep)
        rows = as_rows(x)
        h = launch_rmsnorm(rows, w_norm, eps, w_gate.new_empty(rows.shape))
        hidden = launch_gated(h, w_gate, w_up, function, keep)
        del h  # so that the output can take its memory
        out = x.new_empty(x.shape)
        launch_matmul(hidden, w_down, residual=rows, out=as_rows(out))
        return out


def check_ffn(
    x: Tensor,
    w_norm: Tensor,
    w_gate: Tensor,
    w_up: Tensor,
    w_down: Tensor,
    eps: float,
    autocast: bool = False,
) -> None:
    check_input("x", x, min_dims=1)
    width = x.shape[-1]
    check_like("w_norm", w_norm, x, (width,))
    dtypes = (torch.float32, torch.float16, torch.bfloat16) if autocast else None
    check_like("w_gate", w_gate, x, (width, "I"), dtypes)
    check_like("w_up", w_up, w_gate, w_gate.shape)
    check_like("w_down", w_down, w_gate, (w_gate.shape[1], width))
    check_number("eps", eps)


def ffn(
    x: Tensor,
    w_norm: Tensor,
    w_gate: Tensor,
    w_up: Tensor,
    w_down: Tensor,
    eps: float = 1e-6,
    activation: Activation = "silu",
) -> Tensor:
    """A pre-norm gated feed-forward block. w_gate and w_up are (H, I), and w_down is (I, H)."""
    check_ffn(x, w_norm, w_gate, w_up, w_down, eps)
    x, w_norm, w_gate, w_up, w_down = in_memory(x, w_norm, w_gate, w_up, w_down)
    return run_ffn(x, w_norm, w_gate, w_up, w_down, eps, activation)
