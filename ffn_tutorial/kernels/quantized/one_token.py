"""One token times a packed weight: a GEMV, whose time is that of reading the weight."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.device import INTERPRETER, describe_gpu, pdl_options
from ..common.shapes import cdiv, next_power_of_2
from .unpacking import Packed, column_scales, unpack_block


@triton.jit
def token_sums(
    x_ptr, norm_ptr, eps, w, cols, other_w, other_cols, N,
    K: tl.constexpr, BLOCK_K: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """x @ w at `cols`, and x @ other_w at `other_cols`. With a norm's weight, x is normalised."""
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
    acc = tl.zeros((cols.shape[0], BLOCK_K), tl.float32)
    other = tl.zeros_like(acc)
    squares = tl.zeros((1, BLOCK_K), tl.float32)
    for start in range(0, K, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)[None, :]
        x = tl.load(x_ptr + k, mask=k < K, other=0.0).to(tl.float32)
        if norm_ptr is not None:
            squares += x * x
            x *= tl.load(norm_ptr + k, mask=k < K, other=0.0).to(tl.float32)
        acc += x * unpack_block(w, cols, start, N, K, BLOCK_K)
        if other_cols is not None:
            other += x * unpack_block(other_w, other_cols, start, N, K, BLOCK_K)

    factor = 1.0  # the norm's is one number, so it too can wait until after the sum
    if norm_ptr is not None:
        factor = tl.rsqrt(tl.sum(squares) / K + tl.cast(eps, tl.float32))
    others = tl.sum(other, axis=1) * factor
    if other_cols is not None:
        others *= column_scales(other_w, other_cols, N)
    return tl.sum(acc, axis=1) * factor * column_scales(w, cols, N), others


@triton.jit
def packed_gemv_kernel(
    x_ptr, norm_ptr, w, w_up, bias_ptr, residual_ptr, out_ptr, N, eps, ACTIVATION: tl.constexpr,
    GATED: tl.constexpr, K: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    PDL: tl.constexpr,
):  # fmt: skip
    """out = ACTIVATION(x @ w + bias) * (x @ w_up) + residual. A program makes BLOCK_N of N values."""
    cols = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    out, up = token_sums(
        x_ptr, norm_ptr, eps, w, cols, w_up, cols if GATED else None, N, K, BLOCK_K, PDL
    )
    if bias_ptr is not None:
        out += tl.load(bias_ptr + cols, mask=cols < N, other=0.0).to(tl.float32)
    if ACTIVATION is not None:
        out = ACTIVATION(out)
    if GATED:
        out *= up
    if residual_ptr is not None:
        out += tl.load(residual_ptr + cols, mask=cols < N, other=0.0).to(tl.float32)
    tl.store(out_ptr + cols, out, mask=cols < N)


def gemv_options(x: Tensor, w: Packed) -> dict[str, Any]:
    """Each thread loads 16 bytes at a time, and unpacks them."""
    K, gpu = x.shape[-1], describe_gpu(x.device)
    if gpu == INTERPRETER:  # its time goes by the step
        return {"K": K, "BLOCK_N": 256, "BLOCK_K": min(next_power_of_2(K + 1), 256), "PDL": False}
    pdl = pdl_options(gpu)
    return {"K": K, "BLOCK_N": 4, "BLOCK_K": 512 if w.zeros is None else 1024, **pdl}


def launch_packed_gemv(
    x: Tensor, w: Packed, w_up: Packed | None, bias: Tensor | None, activation: Any,
    residual: Tensor | None, out: Tensor, w_norm: Tensor | None = None, eps: float = 0.0,
) -> None:  # fmt: skip
    """Every tensor is contiguous."""
    N, options = len(w.values), gemv_options(x, w)
    packed_gemv_kernel[(cdiv(N, options["BLOCK_N"]),)](
        x, w_norm, w.argument(), w_up and w_up.argument(), bias, residual, out, N, float(eps),
        activation, w_up is not None, **options,
    )  # fmt: skip
