"""A report claims no more than was seen."""

import pytest
import torch
import triton
import triton.language as tl

from ffn_tutorial.testing._checker.judge import judge
from ffn_tutorial.testing._checker.spec import Case, Exercise, Growth, Mistake

pytestmark = pytest.mark.interpreter


@triton.jit
def load(ptr, offsets, n):
    return tl.load(ptr + offsets, mask=offsets < n, other=0.0)


@triton.jit
def add_kernel(x_ptr, y_ptr, out_ptr, n, n_y, FACTOR: tl.constexpr):
    for start in range(0, n, 16):
        offsets = start + tl.arange(0, 16)
        total = load(x_ptr, offsets, n) + load(y_ptr, offsets, n_y)
        tl.store(out_ptr + offsets, total * FACTOR, mask=offsets < n)


def add(x, y, spare=0, factor=1):
    out = torch.empty_like(x)
    add_kernel[(1,)](x, y, out, len(x), len(y) + spare, factor)
    return out


def pair(n, dtype=torch.float32):
    return torch.randn(n).to(dtype), torch.randn(n).to(dtype)


def verdict(function, *makers, **options):
    cases = [Case("a case", make) for make in makers]
    exercise = Exercise("add", ("x", "y"), torch.add, cases, **options)
    return judge(torch.device("cpu"), lambda: exercise, function).report


@pytest.mark.parametrize(("n", "turn"), [(5, ""), (21, ", on turn 2 of its loop,")])
def test_a_second_call_of_a_helper_is_no_second_turn(n, turn):
    report = verdict(lambda x, y: add(x, y, spare=1), lambda: pair(n))
    assert f"Program 0{turn} has 1 unmasked" in str(report), str(report)


def test_half_precision_is_not_blamed_for_other_constants():
    def by_dtype(x, y):
        return add(x, y, factor=1 if x.dtype == torch.float32 else 3)

    report = verdict(by_dtype, lambda: pair(5, torch.float16))
    assert not report.passed and "half precision" not in str(report), str(report)


def test_a_huge_imitation_matches_nothing():
    def looks_huge(attempt):
        return attempt.looks_like(lambda x, y: torch.full_like(x, 1e308))

    mistakes = [Mistake("huge", "Huge.", "", looks_huge)]
    report = verdict(lambda x, y: add(x, y, factor=3), lambda: pair(5), mistakes=mistakes)
    assert not report.passed and report.cause != "huge", str(report)


def test_an_input_that_was_cut_down_says_so():
    def wrong_unless_a_case(x, y):
        return add(x, y, factor=3 if x.dtype == torch.float16 and len(x) != 7 else 1)

    cases = (lambda: pair(7), lambda: pair(7, torch.float16))
    report = verdict(wrong_unless_a_case, *cases, grows=Growth(pair, {"n": 5}))
    assert "cut down from more than one block each way (x: fp16 (5,)" in str(report), str(report)


def test_an_input_that_hides_a_mistake_is_not_said_to_hold_it():
    exercise = Exercise(
        "f",
        ("x", "y"),
        lambda x, y: x + (x * y / 4).sin(),
        [Case("a case", lambda: pair(40))],
        needs_kernel=False,
    )
    report = judge(torch.device("cpu"), lambda: exercise, lambda x, y: x + (x * y).sin()).report
    assert "when `y` is 0, so look at each step" in str(report), str(report)
