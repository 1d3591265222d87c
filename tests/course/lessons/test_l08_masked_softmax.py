"""Softmax kernels, right and wrong, and what the checker says of each."""

import functools

import pytest
import torch
import triton
import triton.language as tl

import ffn_tutorial as ft


def verdict(name, function):
    return ft.course.check(name, function, demonstration=True)


@triton.jit
def row_kernel(
    x_ptr, mask_ptr, out_ptr, n, stride_x, stride_mask,
    CAUSAL: tl.constexpr, BUG: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    inside = cols < n
    if BUG == "other is 0":
        x = tl.load(x_ptr + row * stride_x + cols, mask=inside, other=0.0).to(tl.float32)
    else:
        x = tl.load(x_ptr + row * stride_x + cols, mask=inside, other=float("-inf")).to(tl.float32)

    mask = tl.zeros((BLOCK,), tl.float32)
    if CAUSAL:
        keep = cols <= row % n
        if BUG == "strictly before":
            keep = cols < row % n
        if BUG == "one ahead":
            keep = cols <= row % n + 1
        if BUG == "transposed":
            keep = cols >= row % n
        if BUG == "flat row":
            keep = cols <= row
        mask = tl.where(keep, 0.0, float("-inf"))
    if mask_ptr is not None:
        mask_row = 0 if BUG == "first mask row" else row
        mask += tl.load(mask_ptr + mask_row * stride_mask + cols, mask=inside, other=0.0)

    scores = x + mask
    if BUG == "no mask" or BUG == "mask last":
        scores = x
    if BUG == "multiply":
        scores = tl.where(inside, x * mask, float("-inf"))
    if BUG == "dropped are 0":
        scores = tl.where(inside & (mask < 0), 0.0, x)
    if BUG == "added in half":
        scores = scores.to(x_ptr.dtype.element_ty).to(tl.float32)
    if BUG == "padded with -1e4":
        scores = tl.where(inside, scores, -1e4)
    if BUG == "padded with -1e9":
        scores = tl.where(inside, scores, -1e9)
    if BUG == "dropped are -1e4":
        scores = tl.where(inside & (mask < 0), -1e4, x)
    if BUG == "flags":
        scores = tl.where(mask == float("-inf"), float("-inf"), x)

    maximum = tl.max(x if BUG == "max first" else scores, axis=0)
    if BUG == "max with zeros":
        maximum = tl.max(tl.where(inside, scores, 0.0), axis=0)
    weights = tl.exp(scores if BUG == "no max" else scores - maximum)
    total = tl.sum(weights.to(tl.float16) if BUG == "fp16 sum" else weights, axis=0)
    out = weights if BUG == "no division" else weights / total
    if BUG == "mask last":
        out = tl.where(mask == 0, out, 0.0)
    if BUG == "stores the kept":
        inside &= mask == 0
    tl.store(out_ptr + row * n + cols, out, mask=inside)


def by_rows(x, mask=None, *, bug=None):
    out, n = x.new_empty(x.shape), x.shape[-1]
    stride_mask = n if mask is None or bug == "mask is dense" else mask.stride(0)
    block = 1024 if bug == "fixed block" else triton.next_power_of_2(n)
    row_kernel[(x.numel() // n,)](
        x, mask, out, n, x.stride(-2), stride_mask, CAUSAL=x.ndim == 3, BUG=bug, BLOCK=block
    )
    return out


@triton.jit
def online_kernel(
    x_ptr, mask_ptr, out_ptr, n, stride_x, stride_mask, BUG: tl.constexpr, BLOCK: tl.constexpr
):
    row = tl.program_id(0)
    x_ptr, mask_ptr = x_ptr + row * stride_x, mask_ptr + row * stride_mask
    maximum = tl.full((), float("-inf"), tl.float32)
    if BUG == "starts at 0":
        maximum = tl.zeros((), tl.float32)
    shift, total = tl.zeros((), tl.float32), tl.zeros((), tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        scores = tl.load(x_ptr + cols, mask=cols < n, other=float("-inf")).to(tl.float32)
        scores += tl.load(mask_ptr + cols, mask=cols < n, other=0.0)
        raised = tl.max(scores, axis=0)
        if BUG != "chunk's own max":
            raised = tl.maximum(maximum, raised)
        shift = raised if BUG == "no guard" else tl.where(raised == float("-inf"), 0.0, raised)
        if BUG == "rescale backwards":
            total *= tl.exp(tl.where(total > 0, shift - maximum, 0.0))
        elif BUG == "half a guard":
            total *= tl.exp(maximum - raised)
        elif BUG == "two guards":
            total *= tl.exp(tl.where(maximum == float("-inf"), 0.0, maximum) - shift)
        elif BUG != "no rescale":
            total *= tl.exp(maximum - shift)
        total += tl.sum(tl.exp(scores - shift), axis=0)
        if BUG == "total in x's dtype":
            total = total.to(x_ptr.dtype.element_ty).to(tl.float32)
        maximum = shift if BUG == "carries the shift" else raised
    if BUG == "half a guard":
        total = tl.where(total > 0, total, float("inf"))
    if BUG != "divide by 0":
        total = tl.where(total == 0, 1.0, total)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        scores = tl.load(x_ptr + cols, mask=cols < n).to(tl.float32)
        scores += tl.load(mask_ptr + cols, mask=cols < n)
        tl.store(out_ptr + row * n + cols, tl.exp(scores - shift) / total, mask=cols < n)


def online(x, mask, block=256, *, bug=None):
    out = x.new_empty(x.shape)
    online_kernel[(len(x),)](
        x, mask, out, x.shape[1], x.stride(0), mask.stride(0), BUG=bug, BLOCK=block
    )
    return out


@triton.jit
def exp2_kernel(x_ptr, mask_ptr, out_ptr, m, n, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * 2 + tl.arange(0, 2)[:, None]
    cols = tl.arange(0, BLOCK)[None, :]
    offs, inside = rows * n + cols, (rows < m) & (cols < n)
    scores = tl.load(x_ptr + offs, mask=inside).to(tl.float32)
    scores += tl.load(mask_ptr + offs, mask=inside)
    scores = tl.where(inside, scores * 1.4426950408889634, -1e30)
    weights = tl.exp2(scores - tl.max(scores, axis=1)[:, None])
    tl.store(out_ptr + offs, weights * (1 / tl.sum(weights, axis=1))[:, None], mask=inside)


def in_base_2(x, mask):
    x, mask = x.contiguous(), mask.contiguous()
    out, (m, n) = torch.empty_like(x), x.shape
    exp2_kernel[(triton.cdiv(m, 2),)](x, mask, out, m, n, BLOCK=triton.next_power_of_2(n))
    return out


RIGHT = [
    ("stable_softmax", by_rows),
    ("masked_softmax", by_rows),
    ("masked_softmax", online),
    ("masked_softmax", in_base_2),
    ("causal_softmax", by_rows),
    ("chunked_softmax", online),
]


@pytest.mark.parametrize(("name", "function"), RIGHT)
def test_a_right_kernel_passes(name, function):
    report = verdict(name, function)
    assert report.passed, str(report)


def test_a_row_with_nothing_kept_is_not_asked_of_masked_softmax():
    assert verdict("masked_softmax", functools.partial(online, bug="divide by 0")).passed


@pytest.mark.parametrize(
    ("name", "function", "bug", "cause"),
    [
        ("stable_softmax", by_rows, "no max", "max-not-subtracted"),
        ("stable_softmax", by_rows, "other is 0", "wrong-other"),
        ("stable_softmax", by_rows, "max with zeros", "wrong-other"),
        ("stable_softmax", by_rows, "no division", "not-normalised"),
        ("stable_softmax", by_rows, "fp16 sum", "half-precision-accumulator"),
        ("stable_softmax", by_rows, "padded with -1e4", "wrong-other"),
        ("masked_softmax", by_rows, "padded with -1e9", "wrong-other"),
        ("masked_softmax", by_rows, "added in half", "mask-added-in-half"),
        ("causal_softmax", by_rows, "dropped are -1e4", "dropped-score-finite"),
        ("chunked_softmax", online, "starts at 0", "wrong-start"),
        ("masked_softmax", by_rows, "no max", "max-not-subtracted"),
        ("masked_softmax", by_rows, "max first", "max-before-mask"),
        ("masked_softmax", by_rows, "other is 0", "wrong-other"),
        ("masked_softmax", by_rows, "max with zeros", "wrong-other"),
        ("masked_softmax", by_rows, "fp16 sum", "half-precision-accumulator"),
        ("masked_softmax", by_rows, "first mask row", "wrong-mask-row"),
        ("masked_softmax", by_rows, "no mask", "mask-ignored"),
        ("masked_softmax", by_rows, "multiply", "mask-multiplied"),
        ("masked_softmax", by_rows, "dropped are 0", "mask-multiplied"),
        ("masked_softmax", by_rows, "mask last", "mask-after-softmax"),
        ("masked_softmax", by_rows, "flags", "mask-not-added"),
        ("masked_softmax", by_rows, "mask is dense", "stride-ignored"),
        ("masked_softmax", by_rows, "fixed block", "output-not-written"),
        ("masked_softmax", online, "no rescale", "total-not-rescaled"),
        ("masked_softmax", online, "no guard", "nothing-kept-in-chunk"),
        ("causal_softmax", by_rows, "strictly before", "causal-off-by-one"),
        ("causal_softmax", by_rows, "one ahead", "causal-off-by-one"),
        ("causal_softmax", by_rows, "transposed", "causal-transposed"),
        ("causal_softmax", by_rows, "flat row", "wrong-mask-row"),
        ("causal_softmax", by_rows, "max first", "max-before-mask"),
        ("causal_softmax", by_rows, "no max", "max-not-subtracted"),
        ("causal_softmax", by_rows, "dropped are 0", "mask-multiplied"),
        ("causal_softmax", by_rows, "stores the kept", "dropped-not-written"),
        ("chunked_softmax", online, "half a guard", "nothing-kept-in-chunk"),
        ("chunked_softmax", online, "two guards", "first-rescaling-overflows"),
        ("chunked_softmax", online, "carries the shift", "max-stuck-at-zero"),
        ("chunked_softmax", online, "no rescale", "total-not-rescaled"),
        ("chunked_softmax", online, "rescale backwards", "total-not-rescaled"),
        ("chunked_softmax", online, "chunk's own max", "max-not-carried"),
        ("chunked_softmax", online, "no guard", "nothing-kept-in-chunk"),
        ("chunked_softmax", online, "divide by 0", "nothing-kept-in-row"),
        ("chunked_softmax", online, "total in x's dtype", "half-precision-accumulator"),
    ],
)
def test_a_wrong_kernel_is_told_why(name, function, bug, cause):
    report = verdict(name, functools.partial(function, bug=bug))
    assert report.cause == cause, str(report)
