"""Budgets: right answers that cost too much, and ways round a budget that must not work."""

import csv

import nbformat
import pytest
import torch
import triton
import triton.language as tl

from ffn_tutorial._cli import main
from ffn_tutorial.course import check
from ffn_tutorial.course._card import level_of


@triton.jit
def scale_kernel(x_ptr, scale_ptr, out_ptr, M, N, HOW: tl.constexpr, BLOCK: tl.constexpr):
    cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    first, last = tl.program_id(1), tl.program_id(1) + 1
    if HOW == "the first row of programs does it all":
        last = tl.where(first == 0, M, 0)
    for row in range(first, last):
        by_row = row + 0 * cols
        factor = tl.load(scale_ptr + (by_row if HOW == "by row" else cols), mask=cols < N)
        x = tl.load(x_ptr + row * N + cols, mask=cols < N)
        tl.store(out_ptr + row * N + cols, x * factor, mask=cols < N)


def scale(how="", block=1024):
    def launcher(x, factors):
        x = x.clone() if how == "after a copy" else x
        out = torch.empty_like(x)
        scale_kernel[(triton.cdiv(x.shape[1], block), len(x))](
            x, factors, out, *x.shape, how, block
        )
        return out

    return launcher


@pytest.mark.parametrize(
    ("launcher", "cause"),
    [
        (scale(), None),
        (scale(block=128), "narrow-loads"),
        (scale("after a copy"), "by-torch"),
        (scale("the first row of programs does it all"), "few-programs"),
        (scale("by row"), "scale-by-row"),
    ],
)
def test_fast_scale(launcher, cause):
    assert check("fast_scale", launcher).cause == cause


@pytest.mark.cards
def test_the_card_shows_the_budget_and_the_verdict_holds_no_figure(capsys):
    report = check("fast_scale", scale("after a copy"), demonstration=True)
    verdict, *card = capsys.readouterr().out.splitlines()
    assert verdict == repr(report) and not any(c.isdigit() for c in verdict)
    assert "2.00 × the least  (budget: ≤ 1.25 ×)" in card[2] and "`clone`" in str(report)
    assert "budget" not in str(check("fast_scale", scale("by row"))), "a wrong answer has no card"


@triton.jit
def range_kernel(x_ptr, out_ptr, N, OTHER: tl.constexpr):
    high, low = float("-inf"), float("inf")
    for start in range(0, N, 2048):
        cols = start + tl.arange(0, 2048)
        ptrs = x_ptr + tl.program_id(0) * N + cols
        if OTHER == "the row's first":
            x = tl.load(ptrs, mask=cols < N, other=tl.load(x_ptr + tl.program_id(0) * N))
        else:
            x = tl.load(ptrs, mask=cols < N, other=OTHER)
        high, low = tl.maximum(high, tl.max(x)), tl.minimum(low, tl.min(x))
    tl.store(out_ptr + tl.program_id(0), high - low)


@pytest.mark.parametrize(
    ("other", "cause"),
    [("the row's first", None), (0.0, "padding-not-neutral"), (-torch.inf, "one-other-for-both")],
)
def test_fast_range(other, cause):
    def launcher(x):
        out = x.new_empty(len(x))
        range_kernel[(len(x),)](x, out, x.shape[1], other)
        return out

    assert check("fast_range", launcher).cause == cause


@pytest.mark.parametrize(
    ("left_out", "cause"),
    [
        (None, None),
        (0, "programs-forgotten"),
        (1, "warps-forgotten"),
        (2, "registers-forgotten"),
        (3, "shared-memory-forgotten"),
    ],
)
def test_programs_per_sm(left_out, cause):
    def answer(warps, registers, shared):
        limits = [32, 64 // warps, 2048 // (warps * registers), 233472 // max(shared, 1)]
        return min(limit for i, limit in enumerate(limits) if i != left_out)

    assert check("programs_per_sm", answer).cause == cause


@triton.jit
def pointer_linear_kernel(x_ptr, w_ptr, out_ptr, M, N, K):
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    cols = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    acc = tl.zeros((128, 64), tl.float32)
    for start in range(0, K, 32):
        k = start + tl.arange(0, 32)
        x = tl.load(x_ptr + rows * K + k[None, :], mask=(rows < M) & (k[None, :] < K), other=0.0)
        w = tl.load(w_ptr + cols * K + k[:, None], mask=(cols < N) & (k[:, None] < K), other=0.0)
        acc = tl.dot(x, w, acc)
    tl.store(out_ptr + rows * N + cols, acc, mask=(rows < M) & (cols < N))


def test_tma_linear_needs_descriptors():
    def launcher(x, weight):
        (M, K), N = x.shape, len(weight)
        out = x.new_empty((M, N))
        pointer_linear_kernel[(triton.cdiv(M, 128), triton.cdiv(N, 64))](x, weight, out, M, N, K)
        return out

    assert check("tma_linear", launcher).cause == "no-tma"


def test_grade_marks_a_budget(tmp_path):
    from lessons import blank

    notebook = blank("12")
    answers = "fast_scale = slow_scale\ndef fast_centre(x):\n"
    answers += "    out, block = torch.empty_like(x), triton.next_power_of_2(x.shape[1])\n"
    answers += (
        "    centre_kernel[(len(x),)](x, out, *x.shape, 1, block, num_warps=8)\n    return out"
    )
    notebook.cells.append(nbformat.v4.new_code_cell(answers))
    nbformat.write(notebook, tmp_path / "student.ipynb")
    main(["grade", str(tmp_path / "student.ipynb"), "-o", str(tmp_path / "grades.csv")])
    with (tmp_path / "grades.csv").open() as file:
        rows = {row["exercise"]: row for row in csv.DictReader(file)}
    statuses = [row["status"] for row in rows.values()]
    assert statuses == ["failed", *["not attempted"] * 4, "passed", "not attempted"]
    assert "over budget: its accesses are not coalesced" in rows["fast_scale"]["reason"]


@pytest.mark.parametrize(
    ("share", "text"),
    [
        (0.3, "none yet. Next is bronze, at 50% of the roof."),
        (0.7, "silver. Next is gold, at 85% of the roof."),
        (1.02, "gold."),
    ],
)
def test_levels(share, text):
    assert level_of(share) == text
