"""A decoder's q, k and v: the product, RoPE, and the write into the KV cache."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .common.shapes import cdiv
from .quantized.one_token import before_the_token, gemv_options, token_sums
from .quantized.unpacking import Packed, rows_of


@triton.jit
def load_angles(pairs, token, tables, capacity, HEADS):
    """The token's position, and the cosine and sine for each of `pairs`. v is not turned."""
    H, KV_HEADS, HALF = HEADS
    cos_ptr, sin_ptr, start_ptr = tables
    position = tl.load(start_ptr) + token
    is_turned = (pairs // HALF < H + KV_HEADS) & (position >= 0) & (position < capacity)
    cos = tl.load(cos_ptr + position * HALF + pairs % HALF, mask=is_turned, other=1.0)
    sin = tl.load(sin_ptr + position * HALF + pairs % HALF, mask=is_turned, other=0.0)
    return position, cos, sin


@triton.jit
def rotate_and_store(first, second, pairs, token, n_tokens, angles, outputs, capacity, HEADS):
    """RoPE turns element i of a head together with element i + D / 2. `pairs` counts all of those."""
    H, KV_HEADS, HALF = HEADS
    position, cos, sin = angles
    q_ptr, k_ptr, v_ptr = outputs
    head, i = (pairs // HALF).to(tl.int64), pairs % HALF
    inside = (head < H + 2 * KV_HEADS) & (position >= 0) & (position < capacity)
    is_q, is_v = head < H, head >= H + KV_HEADS

    in_q = (head * n_tokens + token) * 2 * HALF + i
    in_cache = ((head - H) % KV_HEADS * capacity + position) * 2 * HALF + i
    for side in tl.static_range(2):
        turned = second * cos + first * sin if side else first * cos - second * sin
        tl.store(q_ptr + in_q + side * HALF, turned, mask=inside & is_q)
        tl.store(k_ptr + in_cache + side * HALF, turned, mask=inside & ~is_q & ~is_v)
        tl.store(v_ptr + in_cache + side * HALF, turned, mask=inside & is_v)


@triton.jit(do_not_specialize=["capacity"])
def qkv_kernel(
    x_ptr, norm_ptr, w, tables, outputs, N, capacity, eps, HEADS,
    SIZES, BLOCK_N: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One token's norm, product, RoPE and cache write. A program makes BLOCK_N / 2 whole pairs."""
    HALF: tl.constexpr = HEADS[2]
    pairs = tl.program_id(0) * (BLOCK_N // 2) + tl.arange(0, BLOCK_N // 2)
    places = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)  # each pair's two halves, by turns
    cols = places // (2 * HALF) * 2 * HALF + places // 2 % HALF + places % 2 * HALF
    rows = rows_of(w, cols, N, SIZES.k, SIZES.group)
    early = before_the_token(rows, norm_ptr, SIZES, PDL)
    angles = load_angles(pairs, 0, tables, capacity, HEADS)
    sums = token_sums(x_ptr, norm_ptr, eps, rows, early, N, SIZES)
    first, second = sums.reshape(BLOCK_N // 2, 2).split()
    rotate_and_store(first, second, pairs, 0, 1, angles, outputs, capacity, HEADS)


@triton.jit(do_not_specialize=["capacity"])
def rope_and_cache_kernel(qkv_ptr, tables, outputs, N, capacity, HEADS, BLOCK_N: tl.constexpr):
    """For a prompt, whose product (tokens, N) is already made. A program takes part of one row."""
    HALF: tl.constexpr = HEADS[2]
    token, pairs = tl.program_id(0), tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    ptrs = qkv_ptr + token.to(tl.int64) * N + pairs // HALF * 2 * HALF + pairs % HALF
    first = tl.load(ptrs, mask=2 * pairs < N, other=0.0).to(tl.float32)
    second = tl.load(ptrs + HALF, mask=2 * pairs < N, other=0.0).to(tl.float32)
    n_tokens, angles = tl.num_programs(0), load_angles(pairs, token, tables, capacity, HEADS)
    rotate_and_store(first, second, pairs, token, n_tokens, angles, outputs, capacity, HEADS)


def run_qkv(
    x: Tensor, w: Packed | None, tables: tuple[Tensor, Tensor, Tensor], k_cache: Tensor,
    v_cache: Tensor, w_norm: Tensor | None = None, eps: float = 0.0,
) -> Tensor:  # fmt: skip
    """x is one token or, with no `w`, the finished product. Every tensor is contiguous.

    tables: cos and sin, (positions, D / 2), and the position of x's first row, (1,).
    """
    _, kv_heads, capacity, D = k_cache.shape
    n_tokens, N = len(x), x.shape[1] if w is None else len(w.values)
    q = x.new_empty((1, N // D - 2 * kv_heads, n_tokens, D))
    heads = tuple(map(tl.constexpr, (q.shape[1], kv_heads, D // 2)))
    outputs = (q, k_cache, v_cache)
    with torch.cuda.device_of(x):
        if w is None:
            grid = (n_tokens, cdiv(N // 2, 512))
            rope_and_cache_kernel[grid](x, tables, outputs, N, capacity, heads, 512)
        else:
            is_settled = w_norm is not None  # only `llama` itself passes a norm
            (weight,), options = gemv_options(x, N, is_settled, w, sides=2)
            qkv_kernel[(cdiv(N, options["BLOCK_N"]),)](
                x, w_norm, weight, tables, outputs, N, capacity, float(eps), heads, **options
            )
    return q
