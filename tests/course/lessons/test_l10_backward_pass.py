"""Backward passes, right and wrong, and what the checker says of each."""

import functools

import pytest
import torch
import triton
import triton.language as tl
from torch import Tensor

import ffn_tutorial as ft


@triton.jit
def swiglu_kernel(grad_ptr, gate_ptr, up_ptr, dgate_ptr, dup_ptr, n, BUG: tl.constexpr):
    offs = tl.program_id(0) * 256 + tl.arange(0, 256)
    grad = tl.load(grad_ptr + offs, mask=offs < n).to(tl.float32)
    gate = tl.load(gate_ptr + offs, mask=offs < n).to(tl.float32)
    up = tl.load(up_ptr + offs, mask=offs < n).to(tl.float32)
    s = 1 / (1 + tl.exp(-gate))
    if BUG == "exp over exp":
        s = tl.exp(gate) / (1 + tl.exp(gate))
    slope = s + gate * s * (1 - s)
    if BUG == "sigmoid's slope":
        slope = s * (1 - s)
    if BUG == "half the product rule":
        slope = s
    dgate, dup = slope if BUG == "no up" else slope * up, s if BUG == "sigmoid" else gate * s
    if BUG != "no grad":
        dgate, dup = dgate * grad, dup * grad
    if BUG == "no fp32":
        dgate = (grad * up).to(up_ptr.dtype.element_ty) * slope
    tl.store(dgate_ptr + offs, dgate, mask=offs < n)
    tl.store(dup_ptr + offs, dup, mask=offs < n)


def swiglu_backward(grad, gate, up, bug=None):
    dgate, dup, n = torch.empty_like(gate), torch.empty_like(up), gate.numel()
    swiglu_kernel[(triton.cdiv(n, 256),)](grad, gate, up, dgate, dup, n, BUG=bug)
    return (dup, dgate) if bug == "swapped" else (dgate, dup)


@triton.jit
def dx_kernel(grad_ptr, x_ptr, w_ptr, dx_ptr, n, eps, BUG: tl.constexpr, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    offs = tl.program_id(0) * n + cols
    grad = tl.load(grad_ptr + offs, mask=cols < n, other=0.0).to(tl.float32)
    w = tl.load(w_ptr + cols, mask=cols < n, other=0.0).to(tl.float32)
    x = tl.load(x_ptr + offs, mask=cols < n, other=0.0)
    if BUG == "u in half":
        grad, w = (grad * w).to(x.dtype).to(tl.float32), tl.full((BLOCK,), 1.0, tl.float32)
    if BUG != "no fp32":
        x = x.to(tl.float32)
    r = 1 / tl.sqrt(tl.sum(x * x).to(tl.float32) / n + (0.0 if BUG == "no eps" else eps))
    c = tl.sum((grad if BUG == "no weight" else grad * w) * x)
    if BUG != "sum":
        c /= BLOCK if BUG == "over block" else n
    second = x * c * (r if BUG == "one r" else r * r * r)
    dx = grad * w * r
    if BUG == "plus":
        dx += second
    elif BUG != "constant r":
        dx -= second
    tl.store(dx_ptr + offs, dx, mask=cols < n)


def rmsnorm_dx(grad, x, weight, eps, bug=None):
    dx, (m, n) = torch.empty_like(x), x.shape
    dx_kernel[(m,)](grad, x, weight, dx, n, eps, BUG=bug, BLOCK=triton.next_power_of_2(n))
    return dx


@triton.jit
def dw_kernel(grad_ptr, x_ptr, rstd_ptr, dw_ptr, m, n, BUG: tl.constexpr, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    share = tl.load(grad_ptr + row * n + cols, mask=cols < n).to(tl.float32)
    share *= tl.load(x_ptr + row * n + cols, mask=cols < n)
    if BUG != "no rstd":
        share *= tl.load(rstd_ptr if BUG == "first rstd" else rstd_ptr + row)
    if BUG == "mean":
        share /= m
    if BUG == "load and store":
        tl.store(dw_ptr + cols, tl.load(dw_ptr + cols, mask=cols < n) + share, mask=cols < n)
    elif BUG == "store":
        tl.store(dw_ptr + cols, share, mask=cols < n)
    else:
        tl.atomic_add(dw_ptr + cols, share, mask=cols < n)


def rmsnorm_dw(grad, x, rstd, bug=None):
    m, n = x.shape
    allocate = torch.empty if bug == "empty" else torch.zeros
    dw = allocate(n, device=x.device, dtype=x.dtype if bug == "no fp32" else torch.float32)
    dw_kernel[(m,)](grad, x, rstd, dw, m, n, BUG=bug, BLOCK=triton.next_power_of_2(n))
    return dw.to(x.dtype)


@triton.jit
def dw_by_blocks_kernel(grad_ptr, x_ptr, rstd_ptr, dw_ptr, m, n, BLOCK: tl.constexpr):
    rows, cols = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None], tl.arange(0, BLOCK)
    offs, inside = rows * n + cols[None, :], (rows < m) & (cols[None, :] < n)
    shares = tl.load(grad_ptr + offs, inside, 0.0).to(tl.float32)
    shares *= tl.load(x_ptr + offs, inside, 0.0) * tl.load(rstd_ptr + rows, rows < m, 0.0)
    tl.atomic_add(dw_ptr + cols, tl.sum(shares, axis=0), mask=cols < n)


@pytest.mark.parametrize(
    ("dtype", "cause"), [(torch.float32, None), (None, "half-precision-accumulator")]
)
def test_the_sums_of_blocks_must_meet_in_fp32(dtype, cause):
    def by_blocks(grad, x, rstd):
        (m, n), dw = x.shape, x.new_zeros(x.shape[1], dtype=dtype)
        block = triton.next_power_of_2(n)
        dw_by_blocks_kernel[(triton.cdiv(m, 64),)](grad, x, rstd, dw, m, n, BLOCK=block)
        return dw.to(x.dtype)

    report = ft.course.check("rmsnorm_dw", by_blocks, demonstration=True)
    assert report.cause == cause, str(report)


@triton.jit
def add_rows_kernel(partial_ptr, dw_ptr, m, n, BLOCK: tl.constexpr):
    cols, total = tl.arange(0, BLOCK), tl.zeros((BLOCK,), tl.float32)
    for row in range(m):
        total += tl.load(partial_ptr + row * n + cols, mask=cols < n, other=0.0)
    tl.store(dw_ptr + cols, total, mask=cols < n)


@triton.jit
def partial_dw_kernel(grad_ptr, x_ptr, rstd_ptr, partial_ptr, m, n, BLOCK: tl.constexpr):
    rows, cols = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None], tl.arange(0, BLOCK)
    offs, inside = rows * n + cols[None, :], (rows < m) & (cols[None, :] < n)
    shares = tl.load(grad_ptr + offs, inside, 0.0).to(tl.float32)
    shares *= tl.load(x_ptr + offs, inside, 0.0) * tl.load(rstd_ptr + rows, rows < m, 0.0)
    tl.store(partial_ptr + tl.program_id(0) * n + cols, tl.sum(shares, axis=0), mask=cols < n)


def by_partial_sums(grad, x, rstd):
    (m, n), block = x.shape, triton.next_power_of_2(x.shape[1])
    partial, dw = x.new_empty((triton.cdiv(m, 16), n), dtype=torch.float32), x.new_empty(n)
    partial_dw_kernel[(len(partial),)](grad, x, rstd, partial, m, n, BLOCK=block)
    add_rows_kernel[(1,)](partial, dw, len(partial), n, BLOCK=block)
    return dw


@triton.jit
def racing_kernel(grad_ptr, x_ptr, rstd_ptr, dw_ptr, n, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    share = tl.load(grad_ptr + row * n + cols, mask=cols < n).to(tl.float32)
    share *= tl.load(x_ptr + row * n + cols, mask=cols < n) * tl.load(rstd_ptr + row)
    tl.store(dw_ptr + cols, tl.load(dw_ptr + cols, mask=cols < n) + share, mask=cols < n)


def racing(grad, x, rstd):
    (m, n), dw = x.shape, x.new_zeros(x.shape[1], dtype=torch.float32)
    racing_kernel[(m,)](grad, x, rstd, dw, n, BLOCK=triton.next_power_of_2(n))
    return dw.to(x.dtype)


@triton.jit
def atomic_in_a_helper_kernel(grad_ptr, x_ptr, rstd_ptr, dw_ptr, m, n, BLOCK: tl.constexpr):
    dw_by_blocks_kernel(grad_ptr, x_ptr, rstd_ptr, dw_ptr, m, n, BLOCK)


def with_an_atomic_in_a_helper(grad, x, rstd):
    (m, n), dw = x.shape, x.new_zeros(x.shape[1], dtype=torch.float32)
    block = triton.next_power_of_2(n)
    atomic_in_a_helper_kernel[(triton.cdiv(m, 64),)](grad, x, rstd, dw, m, n, BLOCK=block)
    return dw.to(x.dtype)


@pytest.mark.parametrize(
    ("function", "cause"),
    [(by_partial_sums, None), (racing, "race-on-dw"), (with_an_atomic_in_a_helper, "uses-atomics")],
)
def test_a_repeatable_sum_has_neither_a_race_nor_an_atomic(function, cause):
    report = ft.course.check("rmsnorm_dw_repeatable", function, demonstration=True)
    assert (report.cause, report.passed) == (cause, cause is None), str(report)


def with_gradients(forward, backward, bug=None):
    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, eps):
            out, ctx.eps = forward(x, weight, eps), eps
            saved = {"saves eps": (x, weight, eps), "saves out": (out, weight)}
            if bug == "attributes":
                ctx.kept = x, weight
            elif bug == "one attribute":
                ctx.save_for_backward(x)
                ctx.weight = weight
            else:
                ctx.save_for_backward(*saved.get(bug, (x, weight)))
            return out

        @staticmethod
        def backward(ctx, grad):
            x, *rest = ctx.kept if bug == "attributes" else ctx.saved_tensors
            weight = rest[0] if rest else ctx.weight
            dx, dw = backward(
                grad if bug == "any layout" else grad.contiguous(), x, weight, ctx.eps
            )
            wrong = {"two": (dx, dw), "swapped": (dw, dx, None), "no dw": (dx, None, None)}
            return wrong.get(bug, (dx, dw, None))

    return forward if bug == "no apply" else Norm.apply


def test_a_function_that_keeps_copies_and_has_annotations_passes():
    def with_copies(forward, backward):
        class Norm(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x: Tensor, weight: Tensor, eps: float) -> Tensor:
                ctx.kept = x.clone(), weight.clone(), eps
                return forward(x, weight, eps)

            @staticmethod
            def backward(ctx, grad: Tensor) -> tuple:
                return *backward(grad.contiguous(), *ctx.kept), None

        return lambda *inputs: Norm.apply(*inputs)

    report = ft.course.check("with_gradients", with_copies, demonstration=True)
    assert report.passed, str(report)


@pytest.mark.parametrize("function", [swiglu_backward, rmsnorm_dx, rmsnorm_dw, with_gradients])
def test_a_right_answer_passes(function):
    report = ft.course.check(function.__name__, function, demonstration=True)
    assert report.passed, str(report)


@pytest.mark.parametrize(
    ("function", "bug", "cause"),
    [
        (swiglu_backward, "sigmoid's slope", "wrong-derivative"),
        (swiglu_backward, "half the product rule", "wrong-derivative"),
        (swiglu_backward, "no up", "up-missing"),
        (swiglu_backward, "no grad", "incoming-gradient-missing"),
        (swiglu_backward, "sigmoid", "wrong-dup"),
        (swiglu_backward, "swapped", "gradients-swapped"),
        (swiglu_backward, "exp over exp", "exp-overflow"),
        (swiglu_backward, "no fp32", "half-precision-accumulator"),
        (rmsnorm_dx, "u in half", "half-precision-accumulator"),
        (rmsnorm_dx, "constant r", "term-missing"),
        (rmsnorm_dx, "plus", "wrong-sign"),
        (rmsnorm_dx, "sum", "sum-not-mean"),
        (rmsnorm_dx, "over block", "mean-over-block"),
        (rmsnorm_dx, "no weight", "weight-misplaced"),
        (rmsnorm_dx, "one r", "factor-r-missing"),
        (rmsnorm_dx, "no eps", "eps-missing"),
        (rmsnorm_dx, "no fp32", "half-precision-accumulator"),
        (rmsnorm_dw, "load and store", "race-on-dw"),
        (rmsnorm_dw, "store", "dw-not-summed"),
        (rmsnorm_dw, "mean", "dw-averaged"),
        (rmsnorm_dw, "no rstd", "factor-r-missing"),
        (rmsnorm_dw, "first rstd", "wrong-rstd-row"),
        (rmsnorm_dw, "empty", "dw-not-zeroed"),
        (rmsnorm_dw, "no fp32", "half-precision-accumulator"),
        (with_gradients, "no apply", "not-in-graph"),
        (with_gradients, "two", "wrong-gradient-count"),
        (with_gradients, "swapped", "gradients-out-of-order"),
        (with_gradients, "no dw", "gradient-dropped"),
        (with_gradients, "saves eps", "saved-a-number"),
        (with_gradients, "saves out", "wrong-backward-arguments"),
        (with_gradients, "attributes", "not-saved-for-backward"),
        (with_gradients, "one attribute", "not-saved-for-backward"),
        (with_gradients, "any layout", "grad-not-contiguous"),
    ],
)
def test_a_wrong_answer_is_told_why(function, bug, cause):
    wrong = functools.partial(function, bug=bug)
    report = ft.course.check(function.__name__, wrong, demonstration=True)
    assert report.cause == cause, str(report)
