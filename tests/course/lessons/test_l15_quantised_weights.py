"""Quantising, unpacking and multiplying, right and wrong, and what the checker says of each."""

import functools

import pytest
import torch
import triton
import triton.language as tl

import ffn_tutorial as ft
from ffn_tutorial.course._lessons.l15_quantised_weights import formulas, inputs, kernel_mistakes


def assert_cause(function, bug, cause):
    answer = functools.partial(function, bug=bug)
    report = ft.course.check(function.__name__, answer, demonstration=True)
    assert (report.cause, report.passed) == (cause, cause is None), str(report)


def test_the_lessons_formats_are_the_packages():
    torch.manual_seed(0)
    (weight,) = inputs.rows_to_quantize(5, 64)
    eight = ft.quantize(weight.T, 8)
    torch.testing.assert_close((eight.values, eight.scales), formulas.quantize_int8(weight))

    weight, size = inputs.groups_to_quantize(5, 64, 32)
    four = ft.quantize(weight.T, 4, group_size=size)
    buffers = four.values, four.scales, four.zeros
    torch.testing.assert_close(buffers, formulas.quantize_int4(weight, size))

    ragged = ft.quantize(torch.randn(74, 5), 4, group_size=32)
    unpacked = formulas.Unpacking()(ragged.values, ragged.scales, ragged.zeros, 32)
    torch.testing.assert_close(unpacked, ragged.dequantize().T)


def quantize_int8(weight, bug=None):
    largest = (weight if bug == "no abs" else weight.abs()).max(1).values[:, None]
    if bug == "one scale":
        largest = largest.max().expand_as(largest)
    inverse = (128 if bug == "128" else 127) / largest
    steps = (weight.abs() if bug == "magnitudes" else weight) * inverse
    if bug not in ("truncated", "fractions"):
        steps = (steps + (0 if bug == "floor" else 0.5)).floor()
    if bug not in ("float", "fractions"):
        steps = steps.int().to(torch.uint8 if bug == "unsigned" else torch.int8)
    return steps, inverse if bug == "inverse" else 1 / inverse


@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        (None, None),
        ("no abs", "largest-not-magnitude"),
        ("one scale", "one-scale-for-all"),
        ("128", "wrong-step-count"),
        ("inverse", "scale-inverted"),
        ("magnitudes", "sign-lost"),
        ("unsigned", "sign-lost"),
        ("truncated", "truncated"),
        ("floor", "truncated"),
        ("fractions", "not-rounded"),
        ("float", "values-dtype"),
    ],
)
def test_quantising_to_8_bits(bug, cause):
    assert_cause(quantize_int8, bug, cause)


def quantize_int4(weight, size, bug=None):
    n = len(weight)
    groups = weight.view(n, size, -1).mT if bug == "strided" else weight.view(n, -1, size)
    low, high = groups.aminmax(dim=2, keepdim=True)
    scales = (high - (0 if bug == "no range" else low)) / (16 if bug == "16" else 15)
    steps = groups / scales - (0 if bug == "no zero" else low / scales)
    codes = (steps if bug == "truncated" else steps.round()).clamp(0, 15).long().reshape(n, -1)
    even, odd = codes.chunk(2, 1) if bug == "halves" else codes.view(n, -1, 2).unbind(2)
    if bug == "exchanged":
        even, odd = odd, even
    values = even + odd << 4 if bug == "precedence" else even + 16 * odd
    return values if bug == "long" else values.byte(), scales[..., 0], low[..., 0]


@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        (None, None),
        ("strided", "groups-not-neighbours"),
        ("16", "wrong-step-count"),
        ("no range", "scale-not-from-range"),
        ("no zero", "zero-missing"),
        ("truncated", "truncated"),
        ("exchanged", "nibbles-exchanged"),
        ("halves", "halves-not-neighbours"),
        ("precedence", "sum-shifted"),
        ("long", "values-dtype"),
    ],
)
def test_quantising_to_4_bits(bug, cause):
    assert_cause(quantize_int4, bug, cause)


@triton.jit
def int8_kernel(x_ptr, values_ptr, scales_ptr, out_ptr, K, BUG: tl.constexpr):
    """A row a program, scaled inside the loop."""
    row = tl.program_id(0)
    scale = tl.load(scales_ptr + (0 if BUG == "first row" else row)).to(tl.float32)
    if BUG == "divided":
        scale = 1 / scale
    total = 0.0
    for start in range(0, K, 1024):
        ks = start + tl.arange(0, 1024)
        x, values = tl.load(x_ptr + ks, ks < K, 0.0), tl.load(values_ptr + row * K + ks, ks < K, 0)
        if BUG == "unsigned":
            values = values.to(tl.uint8)
        if BUG == "integer x":
            x = x.to(tl.int32)
        part = tl.sum((values * (x if BUG == "half" else x.to(tl.float32))).to(tl.float32))
        if BUG == "each turn":
            total = (total + part) * scale
        else:
            total += part * (1.0 if BUG == "no scale" else scale)
    tl.store(out_ptr + row, total)


def int8_matvec(x, values, scales, bug=None):
    out = x.new_empty(len(values))
    int8_kernel[(len(values),)](x, values, scales, out, len(x), bug)
    return out


@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        (None, None),
        ("no scale", "scale-missing"),
        ("divided", "scale-inverted"),
        ("unsigned", "sign-lost"),
        ("integer x", "token-truncated"),
        ("each turn", "scaled-on-each-turn"),
        ("half", "half-precision-arithmetic"),
        ("first row", "wrong-rows-scale"),
    ],
)
def test_the_8_bit_product(bug, cause):
    assert_cause(int8_matvec, bug, cause)


@triton.jit
def load_pairs(values_ptr, scales_ptr, zeros_ptr, js, K, size, BUG: tl.constexpr):
    """A lane a byte: its two codes, its scale and its zero."""
    row, real = tl.program_id(0), js < K // 2
    byte = tl.load(values_ptr + row * (K if BUG == "stride" else K // 2) + js, real, 0)
    if BUG == "signed":
        byte = byte.to(tl.int8)
    even = byte if BUG == "no mask" else byte & (7 if BUG == "three bits" else 15)
    odd = byte & 240 if BUG == "no shift" else even if BUG == "twice" else byte >> 4
    if BUG == "exchanged":
        even, odd = odd, even
    group = (js if BUG == "bytes" else 2 * (js % 512 if BUG == "in the block" else js)) // size
    if BUG != "first row":
        group += row * (K // size if BUG == "whole groups" else tl.cdiv(K, size))
    scale, zero = tl.load(scales_ptr + group, real, 0.0), tl.load(zeros_ptr + group, real, 0.0)
    if BUG != "half":
        scale, zero = scale.to(tl.float32), zero.to(tl.float32)
    if BUG == "swapped":
        scale, zero = zero, scale
    if BUG == "no zero":
        zero *= 0
    if BUG == "zero in steps":
        zero *= -scale
    if BUG == "centred":
        zero -= 8 * scale
    return even, odd, scale, zero


@triton.jit
def unpack_kernel(values_ptr, scales_ptr, zeros_ptr, out_ptr, K, size, BUG: tl.constexpr):
    js = tl.program_id(1) * 512 + tl.arange(0, 512)
    even, odd, scale, zero = load_pairs(values_ptr, scales_ptr, zeros_ptr, js, K, size, BUG)
    pointers = out_ptr + tl.program_id(0) * K + 2 * js
    tl.store(pointers, even * scale + zero, 2 * js < K)
    tl.store(pointers + 1, odd * scale + zero, 2 * js < K)


def unpack_int4(values, scales, zeros, size, bug=None):
    n, pairs = values.shape
    out = scales.new_empty(n, 2 * pairs)
    unpack_kernel[(n, triton.cdiv(pairs, 512))](values, scales, zeros, out, 2 * pairs, size, bug)
    return out


@triton.jit
def int4_kernel(x_ptr, values_ptr, scales_ptr, zeros_ptr, out_ptr, K, size, BUG: tl.constexpr):
    """The scale and the zero are taken out of each pair's sum."""
    acc = tl.zeros((512,), tl.float32)
    for start in range(0, K // 2, 512):
        js = start + tl.arange(0, 512)
        if BUG == "no short group":
            js = tl.where(2 * js < K // size * size, js, K)
        even, odd, scale, zero = load_pairs(values_ptr, scales_ptr, zeros_ptr, js, K, size, BUG)
        pointers = x_ptr + (js if BUG == "x by bytes" else 2 * js)
        if BUG == "x stays":
            pointers -= 2 * start
        first = tl.load(pointers, 2 * js < K, 0.0).to(tl.float32)
        second = tl.load(pointers + 1, 2 * js < K, 0.0).to(tl.float32)
        acc += scale * (even * first + odd * second)
        if BUG == "zero once":
            acc += tl.where(2 * js % size == 0, zero, 0.0)
        else:
            acc += zero * (first + second)
    tl.store(out_ptr + tl.program_id(0), tl.sum(acc))


def int4_matvec(x, values, scales, zeros, size, bug=None):
    out = (values if bug == "bytes out" else x).new_empty(len(values))
    int4_kernel[(len(values),)](x, values, scales, zeros, out, len(x), size, bug)
    return out


@pytest.mark.parametrize("function", [unpack_int4, int4_matvec])
@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        (None, None),
        ("exchanged", "nibbles-exchanged"),
        ("no mask", "low-nibble-not-masked"),
        ("no shift", "high-nibble-not-shifted"),
        ("twice", "one-nibble-twice"),
        ("signed", "sign-extended"),
        ("no zero", "zero-missing"),
        ("zero in steps", "zero-misapplied"),
        ("centred", "codes-centred"),
        ("swapped", "scales-and-zeros-swapped"),
        ("stride", "later-rows-out-of-bounds"),
        ("bytes", "wrong-groups-scale"),
        ("first row", "wrong-rows-scale"),
        ("whole groups", "wrong-place-in-scales"),
    ],
)
def test_reading_4_bits(function, bug, cause):
    assert_cause(function, bug, cause)


@pytest.mark.parametrize(
    ("function", "bug", "cause"),
    [
        (unpack_int4, "half", "half-precision-arithmetic"),
        (int4_matvec, "in the block", "wrong-groups-scale"),
        (int4_matvec, "x by bytes", "token-misaligned"),
        (int4_matvec, "x stays", "token-not-advanced"),
        (int4_matvec, "zero once", "zero-not-weighted"),
        (int4_matvec, "no short group", "short-group"),
        (int4_matvec, "bytes out", "integer-result"),
    ],
)
def test_one_kernels_own_slips(function, bug, cause):
    assert_cause(function, bug, cause)


def test_unpacking_first_is_no_answer():
    def two_steps(x, *weight):
        return ft.matmul(x[None], unpack_int4(*weight).T)[0]

    report = ft.course.check("int4_matvec", two_steps, demonstration=True)
    assert report.cause == "too-many-launches", str(report)


def test_a_slip_that_has_no_name_is_not_given_anothers():
    wrong = functools.partial(int4_matvec, bug="three bits")
    report = ft.course.check("int4_matvec", wrong, demonstration=True)
    named = {mistake.cause for mistake in kernel_mistakes.MATVEC_MISTAKES}
    assert report.status == "failed" and report.cause not in named, str(report)
