"""Kernels with one mistake each, for the tests of the pictures that must show it."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_kernel(x_ptr, y_ptr, out_ptr, n, HOW: tl.constexpr, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n + {"no mask": BLOCK, "one long": 1, "one short": -1}.get(HOW, 0)
    x = tl.load(x_ptr + offs + {"before": -1, "far": 10**6}.get(HOW, 0), mask=mask)
    total = x + tl.load(y_ptr + offs, mask=mask)
    if HOW == "one wrong":
        total = tl.where(offs == 3000, total + 1, total)
    if HOW == "odd wrong":
        total = tl.where(offs % 2 == 1, total + 1, total)
    if HOW == "one shared":
        offs = tl.where(offs == BLOCK, 0, offs)
    tl.store(out_ptr + offs, total, mask=offs <= n if HOW == "store one long" else mask)


def add(how):
    def vector_add(x, y):
        out = torch.empty_like(x)
        add_kernel[(triton.cdiv(len(x), 1024),)](x, y, out, len(x), how, 1024)
        return out

    return vector_add


@triton.jit
def matmul_kernel(a_ptr, b_ptr, c_ptr, M, N, K, am, ak, bk, bn, HOW: tl.constexpr):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    cols = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 32):
        k = start + tl.arange(0, 32)
        in_k = k < (K + 32 if HOW == "no K mask" else K)
        a = tl.load(
            a_ptr + rows * am + k[None, :] * ak,  # a strip of rows
            mask=(rows < M) & in_k[None, :],
            other=0.0,
        )
        b = tl.load(b_ptr + k[:, None] * bk + cols * bn, in_k[:, None] & (cols < N), other=0.0)
        acc += tl.dot(a, b)
    if HOW == "one wrong":
        acc = tl.where((rows == 70) & (cols == 101), acc + 9, acc)
    last = M if HOW == "one row long" else M - 1
    tl.store(c_ptr + rows * N + cols, acc, mask=(rows <= last) & (cols < N))


def multiply(how):
    def matmul(a, b):
        (M, K), N = a.shape, b.shape[1]
        c = a.new_empty((M, N))
        grid = (triton.cdiv(M, 64), triton.cdiv(N, 64))
        matmul_kernel[grid](a, b, c, M, N, K, *a.stride(), *b.stride(), how)
        return c

    return matmul


@triton.jit
def fetch(pointer, offsets):
    return tl.load(pointer + offsets)


@triton.jit
def copy_kernel(x_ptr, out_ptr, n, step, shift, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    x = fetch(x_ptr, tl.program_id(0) * step + lanes + shift)
    tl.store(out_ptr + tl.program_id(0) * step + lanes, x, mask=lanes < n)


def copy_rows(x, shift=0):
    """A program a row, and no mask on the load."""
    out, (rows, n) = x.new_empty(x.shape), x.shape
    copy_kernel[(rows,)](x, out, n, n, shift, triton.next_power_of_2(n))
    return out


def copy_flat(x):
    """Blocks that take no notice of the rows, and no masks."""
    out = x.new_empty(x.shape)
    copy_kernel[(triton.cdiv(x.numel(), 16),)](x, out, 16, 16, 0, 16)
    return out


@triton.jit
def heads_kernel(x_ptr, out_ptr, S, stride):
    rows, cols = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    x = tl.load(x_ptr + tl.program_id(0) * stride + rows * 16 + cols)
    tl.store(out_ptr + (tl.program_id(0) * S + rows) * 16 + cols, x, mask=rows < S)


def copy_heads(x):
    """x is (B, H, S, 16), and the load has no mask along S."""
    out = x.new_empty(x.shape)
    heads_kernel[(x.shape[0] * x.shape[1],)](x, out, x.shape[2], x.stride(1))
    return out
