"""The limit for a few tokens: a kernel that reads memory once and does nothing else of note."""

import triton
import triton.language as tl
from torch import Tensor

BLOCK = 8192


@triton.jit
def _read_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):  # noqa: ANN001, ANN202
    offs = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, mask=offs < n, other=0.0, eviction_policy="evict_first")
    tl.store(out_ptr + tl.program_id(0), tl.sum(x.to(tl.float32)))


def block_sums(x: Tensor) -> Tensor:
    out = x.new_empty(triton.cdiv(x.numel(), BLOCK))
    _read_kernel[(out.numel(),)](x, out, x.numel(), BLOCK, num_warps=8)
    return out
