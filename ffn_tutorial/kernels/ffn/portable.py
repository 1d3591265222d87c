"""The block on any GPU, in three launches: the norm, the gated product, and the down product."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ..common.shapes import as_rows, cdiv
from ..common.tiles import dot, dot_precision, grouped_tile, tile_for_product
from ..matmul.portable import launch_portable_matmul
from ..rmsnorm.portable import launch_portable_rmsnorm


@triton.jit(do_not_specialize=["M"])
def gated_kernel(
    h_ptr, wg_ptr, wu_ptr, out_ptr, gate_ptr, up_ptr, M, N, K,
    stride_gk, stride_gn, stride_uk, stride_un,
    ACTIVATION: tl.constexpr, PRECISION: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
):  # fmt: skip
    """out = ACTIVATION(h @ w_gate) * (h @ w_up). h is (M, K), each weight (K, N), and out (M, N).

    A program makes one BLOCK_M × BLOCK_N tile of out.
    """
    # Find this program's tile.
    tiles_m, tiles_n = tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N)
    tile_m, tile_n = grouped_tile(tl.program_id(0), tiles_m, tiles_n, GROUP_M)
    offs_m = tile_m.to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_n = tile_n.to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)
    offs_k = tl.arange(0, BLOCK_K)
    in_m, in_n = offs_m[:, None] < M, offs_n[None, :] < N

    # Walk along K. Two accumulators share each block of h.
    stride_gk = tl.cast(stride_gk, tl.int64)
    stride_uk = tl.cast(stride_uk, tl.int64)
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

    # The epilogue gates the tile while it is still in registers.
    offs_out = offs_m[:, None] * N + offs_n[None, :]
    tl.store(out_ptr + offs_out, ACTIVATION(gate) * up, mask=in_m & in_n)
    if gate_ptr is not None:  # only training keeps the two products, for the backward pass
        tl.store(gate_ptr + offs_out, gate, mask=in_m & in_n)
        tl.store(up_ptr + offs_out, up, mask=in_m & in_n)


class Weights(NamedTuple):
    norm: Tensor  # (H,)
    gate: Tensor  # (H, I)
    up: Tensor  # (H, I)
    down: Tensor  # (I, H)


# Where training keeps h @ w_gate and h @ w_up, for the backward pass.
Kept = tuple[Tensor, Tensor] | None


def launch_portable_gated(h: Tensor, w: Weights, activation: Any, out: Tensor, keep: Kept) -> None:
    (M, K), N = h.shape, out.shape[1]
    tile = tile_for_product(h, 2 * N, (w.gate, w.up, out), epilogue=True)
    block_n = tile.n // 2  # half of the tile for each weight
    if out.numel() > 0:
        gated_kernel[(cdiv(M, tile.m) * cdiv(N, block_n),)](
            h, w.gate, w.up, out, *(keep or (None, None)), M, N, K,
            *w.gate.stride(), *w.up.stride(),
            ACTIVATION=activation, PRECISION=dot_precision(h.dtype),
            BLOCK_M=tile.m, BLOCK_N=block_n, BLOCK_K=tile.k, GROUP_M=8,
            num_warps=tile.warps, num_stages=tile.stages,
        )  # fmt: skip


def new_intermediates(w: Weights, out: Tensor) -> tuple[Tensor, Tensor]:
    """h and the hidden layer. h can borrow `out`, which is written only after h has been read."""
    h = out if out.dtype == w.gate.dtype else w.gate.new_empty(out.shape)
    return h, w.gate.new_empty((out.shape[0], w.gate.shape[1]))


def launch_portable_ffn(
    x: Tensor, w: Weights, eps: float, activation: Any, out: Tensor, keep: Kept
) -> None:
    x, out = as_rows(x), as_rows(out)
    h, hidden = new_intermediates(w, out)
    launch_portable_rmsnorm(x, w.norm, eps, h)
    launch_portable_gated(h, w, activation, hidden, keep)
    launch_portable_matmul(hidden, w.down, None, None, x, out)
