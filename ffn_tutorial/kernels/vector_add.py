"""out = x + y"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .common.checks import check_input, check_like
from .common.shapes import cdiv


@triton.jit
def vector_add_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    """x, y and out each hold n contiguous elements. A program adds BLOCK of them."""
    # 64-bit offsets: 32 bits would wrap around past 2**31 elements.
    offs = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n
    x = tl.load(x_ptr + offs, mask=mask).to(tl.float32)
    y = tl.load(y_ptr + offs, mask=mask).to(tl.float32)
    tl.store(out_ptr + offs, x + y, mask=mask)


def check_vector_add(x: Tensor, y: Tensor) -> None:
    check_input("x", x)
    check_like("y", y, x, x.shape)


def run_vector_add(x: Tensor, y: Tensor) -> Tensor:
    x, y = x.contiguous(), y.contiguous()
    out = x.new_empty(x.shape)
    n = out.numel()
    if n > 0:
        with torch.cuda.device_of(x):
            vector_add_kernel[(cdiv(n, 1024),)](x, y, out, n, BLOCK=1024, num_warps=8)
    return out


def vector_add(x: Tensor, y: Tensor) -> Tensor:
    """x + y, with no gradient. Learners' notebooks look for it here."""
    check_vector_add(x, y)
    return run_vector_add(x.resolve_neg(), y.resolve_neg())
