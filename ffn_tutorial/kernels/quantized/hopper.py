"""Unpacking on sm_90, two weights at a time in 16-bit arithmetic, and the tiles that go with it."""

import functools
import itertools

import triton
import triton.language as tl
from torch import Tensor

from ..common.device import Gpu, describe_gpu
from ..common.shapes import cdiv
from ..common.tiles import Tile
from ..tuning.tma import can_describe
from .unpacking import Packed, groups_of

# A height that is not a power of two is two blocks of tokens, which share each unpacked block. With
# more weights to a thread, Triton would send them through shared memory.
HOPPER_PACKED_TILES = (
    *(Tile(m, 64, 128, warps=4, stages=4 if m == 32 else 3) for m in (16, 32, 48, 64, 96, 128)),
    *(Tile(m, 64, 64, warps=4, stages=3) for m in (160, 192, 256)),
)


@triton.constexpr_function
def pair_program(bits: int, dtype: tl.dtype) -> str:
    """PTX that makes two weights, $0 and $1, from their codes in $2, a scale $3 and a zero $4.

    `big` is the float whose last bit is worth 1, twice. 0xea is lop3's name for (a & b) | c.
    """
    pair, big = ("bf16x2", "0x43004300") if dtype.is_bf16() else ("f16x2", "0x64006400")
    if bits == 8:  # bf16 holds only seven bits, so the sign bit's 128 is taken off apart
        steps = f"""prmt.b32 a, $2, 0, 0x4140;
            lop3.b32 b, a, 0x00800080, {big}, 0xea;
            lop3.b32 a, a, 0x007f007f, {big}, 0xea;
            sub.rn.{pair} a, a, b;"""
    else:
        steps = f"""mul.lo.u32 a, $2, 0x1001;
            lop3.b32 a, a, 0x000f000f, {big}, 0xea;
            mov.b32 b, {big};
            sub.rn.{pair} a, a, b;
            mov.b32 b, {{$3, $3}};
            mov.b32 c, {{$4, $4}};
            fma.rn.{pair} a, a, b, c;"""
    return f"{{.reg .b32 a, b, c; {steps} mov.b32 {{$0, $1}}, a;}}"


@triton.jit
def unpack_pairs(pairs, rows, step, K, GROUP: tl.constexpr, like):
    """As `unpack_block`, in `like`'s dtype, from words that each hold two weights."""
    BLOCK_N: tl.constexpr = pairs.shape[0]
    BLOCK_K: tl.constexpr = 2 * pairs.shape[1]
    if len(rows) == 2:
        even, odd = tl.inline_asm_elementwise(
            pair_program(8, like.dtype), "=h,=h,r", [pairs.to(tl.int32)],
            (like.dtype, like.dtype), is_pure=True, pack=1,
        )  # fmt: skip
    else:
        RUN: tl.constexpr = min(GROUP & -GROUP, BLOCK_K)
        groups = groups_of(step, K, GROUP, BLOCK_K, RUN)[:, :, None]
        scales, zeros = tl.load(rows[1][:, :, None] + groups), tl.load(rows[2][:, :, None] + groups)
        runs = pairs.reshape(BLOCK_N, BLOCK_K // RUN, RUN // 2).to(tl.int32)
        even, odd = tl.inline_asm_elementwise(
            pair_program(4, like.dtype), "=h,=h,r,h,h", [runs, scales, zeros],
            (like.dtype, like.dtype), is_pure=True, pack=1,
        )  # fmt: skip
    return tl.join(even, odd).reshape(BLOCK_N, BLOCK_K)


def suits_hopper_packed(a: Tensor, *weights: Packed) -> bool:
    if describe_gpu(a.device).arch != 90 or a.element_size() != 2:
        return False
    w = weights[0]
    has_our_groups = w.zeros is None or (w.zeros.dtype == a.dtype and w.group % 32 == 0)
    are_dense = all(each.rows_start_on(16) and can_describe(each.values) for each in weights)
    return has_our_groups and are_dense and can_describe(a)


def estimate_packed(gpu: Gpu, bits: int, M: int, N: int, K: int, height: int, parts: int) -> float:
    """A product's µs, less its launch, from times on an H200. A step is 128 terms of one tile."""
    rows = height if height.bit_count() == 1 else height + 16  # a second block costs extra
    rows += 4 * max(height - M - 16, 0)  # TMA is slow to fill in rows that are not there
    turns = cdiv(cdiv(M, height) * cdiv(N, 64) * parts, gpu.sms)
    busy = turns * (0.23 + 0.0023 * rows)
    waiting = cdiv(turns, 4 if height <= 64 else 2) * (0.39 + 0.0032 * rows)
    product = max(cdiv(K, 128 * parts) * max(busy, waiting), N * K * bits / 25e6)
    return product + (parts > 1) * (2.2 + 1.7e-6 * parts * M * N)


@functools.lru_cache(maxsize=1024)
def hopper_packed_plan(
    gpu: Gpu, bits: int, M: int, N: int, K: int, is_gated: bool
) -> tuple[Tile, int]:
    """A tile, and the parts into which K is split. A gated product holds two sums, and is not split."""
    tiles = [tile for tile in HOPPER_PACKED_TILES if tile.m in (16, 32, 64, 128) or not is_gated]
    splits = [n for n in (1, 2, 4, 8, 16) if n == 1 or (256 * n <= K and not is_gated)]
    plans = itertools.product(tiles, splits)
    return min(plans, key=lambda plan: estimate_packed(gpu, bits, M, N, K, plan[0].m, plan[1]))
