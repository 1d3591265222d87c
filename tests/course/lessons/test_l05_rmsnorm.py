"""RMSNorm kernels as learners write them, and what the checker says about each."""

import functools

import pytest
import torch
import triton
import triton.language as tl

from ffn_tutorial.course import check


@triton.jit
def whole_row_kernel(x_ptr, w_ptr, out_ptr, n, stride, eps, BUG: tl.constexpr, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    mask, x_ptrs = cols < n, x_ptr + row * (n if BUG == "x is dense" else stride) + cols
    if BUG == "other is 1":
        raw = tl.load(x_ptrs, mask=mask, other=1.0)
    elif BUG == "other is -inf":
        raw = tl.load(x_ptrs, mask=mask, other=float("-inf"))
    elif BUG == "no mask":
        raw = tl.load(x_ptrs)
    else:
        raw = tl.load(x_ptrs, mask=mask, other=0.0)
    x = raw.to(tl.float32)
    if BUG == "centred":
        x -= tl.sum(x, axis=0) / n
    if BUG == "centred under a mask":
        x = tl.where(mask, x - tl.sum(x, axis=0) / n, 0.0)
    total = tl.sum((raw * raw).to(tl.float32) if BUG == "squared first" else x * x, axis=0)
    mean = total / (BLOCK if BUG == "over the block" else 1 if BUG == "sum" else n)

    if w_ptr is None:
        tl.store(out_ptr + row, tl.sqrt(mean))
    else:
        if BUG == "no eps":
            rms = tl.sqrt(mean)
        elif BUG == "eps is 1e-6":
            rms = tl.sqrt(mean + 1e-6)
        elif BUG == "eps is 1e-5":
            rms = tl.sqrt(mean + 1e-5)
        elif BUG == "eps outside":
            rms = tl.sqrt(mean) + eps
        elif BUG == "eps in the sum":
            rms = tl.sqrt((total + eps) / n)
        elif BUG == "no root":
            rms = mean + eps
        else:
            rms = tl.sqrt(mean + eps)
        y = x / rms
        if BUG != "no weight":
            y *= tl.load(w_ptr + cols, mask=mask)
        tl.store(out_ptr + row * (stride if BUG == "out is like x" else n) + cols, y, mask=mask)


def whole_row(x, weight=None, eps=0.0, bug=""):
    m, n = x.shape
    out = x.new_empty(m if weight is None else (m, n))
    block = {"fixed block": 1024, "capped block": min(triton.next_power_of_2(n), 8192)}.get(
        bug, triton.next_power_of_2(n)
    )
    whole_row_kernel[(m,)](x, weight, out, n, x.stride(0), eps, BUG=bug, BLOCK=block)
    return out


@triton.jit
def looping_kernel(x_ptr, w_ptr, out_ptr, n, stride, eps, BUG: tl.constexpr, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    total = 0.0
    for start in range(0, BLOCK if BUG == "one turn" else n, BLOCK):
        x = tl.load(x_ptr + row * stride + start + lanes, mask=start + lanes < n, other=0.0)
        x = x.to(tl.float32)
        total = tl.sum(x * x) if BUG == "overwritten" else total + tl.sum(x * x)
    count = tl.cdiv(n, BLOCK) * BLOCK if BUG == "over the lanes" else n
    for start in range(0, n, BLOCK):
        cols = start + lanes
        x = tl.load(x_ptr + row * stride + cols, mask=cols < n, other=0.0).to(tl.float32)
        w = tl.load(w_ptr + (lanes if BUG == "same weights" else cols), mask=cols < n)
        if BUG == "one pass":
            total = tl.sum(x * x)
        tl.store(out_ptr + row * n + cols, x * tl.rsqrt(total / count + eps) * w, mask=cols < n)


def looping(x, weight, eps, block=256, bug=""):
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    looping_kernel[(len(x),)](x, weight, out, x.shape[1], x.stride(0), eps, BUG=bug, BLOCK=block)
    return out


@triton.jit
def row_pairs_kernel(x_ptr, w_ptr, out_ptr, m, n, EPS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * 2 + tl.arange(0, 2)[:, None]
    cols = tl.arange(0, BLOCK)[None, :]
    inside = (rows < m) & (cols < n)
    x = tl.load(x_ptr + rows * n + cols, mask=inside, other=0.0)
    wide = x.to(tl.float32)
    normed = wide / tl.sqrt(tl.sum(wide * wide / n, axis=1)[:, None] + EPS)
    y = normed.to(x.dtype) * tl.load(w_ptr + cols, mask=cols < n)
    tl.store(out_ptr + rows * n + cols, y, mask=inside)


def rounds_before_the_weight(x, weight, eps):
    x = x.contiguous()
    out, (m, n) = torch.empty_like(x), x.shape
    row_pairs_kernel[(triton.cdiv(m, 2),)](
        x, weight, out, m, n, EPS=eps, BLOCK=triton.next_power_of_2(n), num_warps=16
    )
    return out


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("row_rms", whole_row),
        ("rmsnorm", whole_row),
        ("rmsnorm", looping),
        ("rmsnorm", rounds_before_the_weight),
        ("rmsnorm_in_chunks", looping),
    ],
)
def test_a_right_kernel_passes(name, function):
    report = check(name, function, demonstration=True)
    assert report.passed, str(report)


@pytest.mark.parametrize(
    ("name", "function", "bug", "cause"),
    [
        ("row_rms", whole_row, "over the block", "mean-over-block"),
        ("row_rms", whole_row, "sum", "sum-not-mean"),
        ("row_rms", whole_row, "other is -inf", "wrong-other"),
        ("row_rms", whole_row, "squared first", "half-precision-accumulator"),
        ("row_rms", whole_row, "fixed block", "only-first-block"),
        ("rmsnorm", whole_row, "over the block", "mean-over-block"),
        ("rmsnorm", whole_row, "sum", "sum-not-mean"),
        ("rmsnorm", whole_row, "other is 1", "wrong-other"),
        ("rmsnorm", whole_row, "other is -inf", "wrong-other"),
        ("rmsnorm", whole_row, "no mask", "load-out-of-bounds"),
        ("rmsnorm", whole_row, "squared first", "half-precision-accumulator"),
        ("rmsnorm", whole_row, "no eps", "eps-missing"),
        ("rmsnorm", whole_row, "eps is 1e-6", "eps-hard-coded"),
        ("rmsnorm", whole_row, "eps is 1e-5", "eps-hard-coded"),
        ("rmsnorm", whole_row, "eps outside", "eps-misplaced"),
        ("rmsnorm", whole_row, "eps in the sum", "eps-misplaced"),
        ("rmsnorm", whole_row, "no root", "root-missing"),
        ("rmsnorm", whole_row, "no weight", "weight-forgotten"),
        ("rmsnorm", whole_row, "centred", "mean-subtracted"),
        ("rmsnorm", whole_row, "centred under a mask", "mean-subtracted"),
        ("rmsnorm", whole_row, "x is dense", "stride-ignored"),
        ("rmsnorm", whole_row, "out is like x", "stride-ignored"),
        ("rmsnorm", whole_row, "fixed block", "only-first-block"),
        ("rmsnorm", whole_row, "capped block", "only-first-block"),
        ("rmsnorm", looping, "over the lanes", "mean-over-block"),
        ("rmsnorm", looping, "one turn", "only-first-block"),
        ("rmsnorm", looping, "overwritten", "only-last-block"),
        ("rmsnorm_repaired", whole_row, "squared first", "half-precision-accumulator"),
        ("rmsnorm_in_chunks", looping, "overwritten", "only-last-block"),
        ("rmsnorm_in_chunks", looping, "one pass", "each-block-alone"),
        ("rmsnorm_in_chunks", looping, "same weights", "weight-not-advanced"),
    ],
)
def test_a_wrong_kernel_is_told_why(name, function, bug, cause):
    report = check(name, functools.partial(function, bug=bug), demonstration=True)
    assert report.cause == cause, str(report)


def test_one_block_a_row_cannot_pass_for_chunks():
    report = check(
        "rmsnorm_in_chunks", lambda x, w, eps, block: whole_row(x, w, eps), demonstration=True
    )
    assert report.cause == "block-too-large", str(report)


@triton.jit
def layernorm_kernel(
    x_ptr, w_ptr, b_ptr, out_ptr, n, stride, eps, BUG: tl.constexpr, BLOCK: tl.constexpr
):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    mask = cols < n
    raw = tl.load(x_ptr + row * stride + cols, mask=mask, other=0.0)
    w, b = tl.load(w_ptr + cols, mask=mask), tl.load(b_ptr + cols, mask=mask)
    x = raw.to(tl.float32)
    if BUG == "summed first":
        mean = tl.sum(raw, axis=0).to(tl.float32) / n
    elif BUG == "divided first":
        mean = tl.sum(x * (1 / n), axis=0)
    else:
        mean = tl.sum(x, axis=0) / (BLOCK if BUG == "over the block" else n)
    centred = x if BUG == "not centred" else x - mean
    if BUG != "lanes centred":
        centred *= mask
    if BUG == "one pass":
        variance = tl.sum(x * x, axis=0) / n - mean * mean
    else:
        variance = tl.sum(centred * centred, axis=0) / (n - 1 if BUG == "n - 1" else n)
    normed = centred / tl.sqrt(variance if BUG == "no eps" else variance + eps)
    if BUG == "rounded early":
        normed = normed.to(raw.dtype)
    out = normed * w if BUG == "no bias" else normed * w + b
    tl.store(out_ptr + row * n + cols, out, mask=mask)


def layernorm(x, weight, bias, eps, bug=""):
    out, (m, n) = x.new_empty(x.shape), x.shape
    block = triton.next_power_of_2(n)
    layernorm_kernel[(m,)](x, weight, bias, out, n, x.stride(0), eps, BUG=bug, BLOCK=block)
    return out


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ("divided first", None),
        ("rounded early", None),
        ("lanes centred", "masked-lanes-centred"),
        ("summed first", "half-precision-accumulator"),
        ("over the block", "mean-over-block"),
        ("n - 1", "sample-variance"),
        ("not centred", "mean-not-subtracted"),
        ("no bias", "bias-forgotten"),
        ("no eps", "eps-missing"),
        ("one pass", "variance-cancels"),
    ],
)
def test_layernorm(variant, cause):
    answer = functools.partial(layernorm, bug=variant)
    report = check("layernorm_repaired", answer, demonstration=True)
    assert (report.cause, report.passed) == (cause, cause is None), str(report)
