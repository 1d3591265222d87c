"""One slip in a kernel that no lesson knows is traced to its line."""

import runpy
import textwrap

import pytest
import torch

from ffn_tutorial.testing._checker.judge import judge
from ffn_tutorial.testing._checker.spec import Case, Exercise
from ffn_tutorial.testing._checker.worker import INTERPRETER

# Each row's largest value over its weighted RMS, from a tile of rows that walks along the columns.
RIGHT = """\
import torch, triton, triton.language as tl

@triton.jit
def squared(v):
    return v * v

@triton.jit
def kernel(x_ptr, w_ptr, out_ptr, M, N, stride, shift, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    w_ptrs = w_ptr + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    top = tl.full((BLOCK,), float("-inf"), tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)  # a comment, which shifts nothing
        inside = (rows[:, None] < M) & (cols[None, :] < N)
        x = tl.load(
            x_ptr + rows[:, None] * stride + cols[None, :],
            mask=inside,
            other=0.0,
        )
        w = tl.load(w_ptrs, mask=cols < N, other=0.0)
        total += tl.sum(squared(x * w[None, :]), axis=1)
        raised = tl.maximum(top, tl.max(tl.where(inside, x, float("-inf")), axis=1))
        top = raised
        w_ptrs += BLOCK
    tl.store(out_ptr + rows, (top - shift) * tl.rsqrt(total / N), mask=rows < M)

def launcher(x, w, shift):
    (M, N), out = x.shape, x.new_empty(len(x))
    kernel[(triton.cdiv(M, 8),)](x, w, out, M, N, x.stride(0), shift, BLOCK=8)
    return out
"""


def exercise():
    return Exercise(
        "peak",
        ("x", "w", "shift"),
        lambda x, w, shift: (x.amax(1) - shift) / (x * w).square().mean(1).sqrt(),
        [
            Case("small", lambda: (torch.randn(3, 5) - 3, torch.randn(5), 0.5)),
            Case("large", lambda: (torch.randn(11, 21), torch.randn(21), 0.5)),
        ],
    )


@pytest.fixture
def verdict(tmp_path):
    def judge_with(*replacements):
        source = RIGHT
        for old, new in replacements:
            assert source.count(old) == 1
            source = source.replace(old, new)
        path = tmp_path / f"answer_{len(list(tmp_path.iterdir()))}.py"
        path.write_text(source)
        launcher = runpy.run_path(str(path))["launcher"]
        return INTERPRETER.call(judge, exercise, launcher, seconds=60).report

    return judge_with


@pytest.mark.parametrize(
    ("old", "new", "cause", "line"),
    [
        ("total +=", "total =", "accumulator-overwritten", "total = tl.sum"),
        ("total +=", "total += total +", "accumulator-counted-twice", "total += total"),
        ("top - shift", "top + shift", "wrong-operator", "tl.store"),
        ("top - shift", "shift - top", "operands-swapped", "tl.store"),
        ("(top - shift)", "top - shift", "wrong-brackets", "tl.store"),
        ("(top - shift)", "(top - 0.25)", "hard-coded", "tl.store"),
        ("(top - shift)", "top", "value-unused", ""),
        ("tl.rsqrt", "tl.sqrt", "root-inverted", "tl.store"),
        ("tl.maximum", "tl.minimum", "wrong-function", "raised ="),
        ("v * v", "v + v", "wrong-operator", "line 5, in squared: return v + v"),
        ("]), axis=1)", "]), axis=0)", "wrong-axis", "total +="),
        ("w[None, :]", "w[:, None]", "wrong-broadcast", "total +="),
        ("total / N", "total / M", "wrong-variable", "tl.store"),
        ("* stride", "* M", "wrong-variable", "line 16, in kernel: x = tl.load(x_ptr + rows"),
        ("* stride", "* BLOCK", "wrong-variable", "x_ptr + rows"),
        ("[:, None] * stride", "[:, None]", "stride-missing", "x_ptr + rows"),
        ('x, float("-inf")', "x, 0.0", "wrong-fill", "raised ="),
        ('(BLOCK,), float("-inf")', "(BLOCK,), 0.0", "wrong-start", "top = tl.full"),
        ('tl.where(inside, x, float("-inf"))', "x", "padding-counted", "raised ="),
        ("        top = raised\n", "", "never-updated", "raised ="),
        ("        w_ptrs += BLOCK\n", "", "not-advanced", "w = tl.load"),
        ("        w_ptrs += BLOCK", "    w_ptrs += BLOCK", "belongs-in-loop", "w_ptrs += BLOCK"),
        ("out, M, N,", "out, N, M,", "arguments-swapped", "def kernel"),
        ("x.stride(0)", "x.stride(1)", "wrong-argument", "def kernel"),
    ],
)
def test_a_slip_is_named_with_its_line(verdict, old, new, cause, line):
    report = verdict((old, new))
    assert report.cause == cause, str(report)
    assert line in report._finding.line


@pytest.mark.parametrize("mask", ["(rows[:, None] < M)", "insides"], ids=["a slip", "an error"])
def test_a_statement_of_several_lines_is_quoted_whole(verdict, mask):
    line = verdict(("mask=inside,", f"mask={mask},"))._finding.line
    assert "x = tl.load(x_ptr + rows[:, None] * stride" in line and f"mask={mask}, other" in line


def test_the_kernel_is_right_before_and_after_a_search(verdict):
    assert verdict().passed
    assert not verdict(("tl.rsqrt", "tl.sqrt")).passed
    assert verdict().passed


def test_a_kernel_with_a_closure_and_another_name_for_tl(tmp_path):
    definitions = RIGHT.partition("\n")[2].replace("tl.", "lang.").replace("total +=", "total =")
    definitions = textwrap.indent(definitions, "    ")
    path = tmp_path / "nested.py"
    path.write_text(
        f"import triton, triton.language as lang\ndef make():{definitions}    return launcher"
    )
    launcher = runpy.run_path(str(path))["make"]()
    report = INTERPRETER.call(judge, exercise, launcher, seconds=60).report
    assert report.cause == "accumulator-overwritten", str(report)


def test_two_slips_are_not_passed_off_as_one(verdict):
    report = verdict(("tl.rsqrt", "tl.sqrt"), ("top - shift", "top + shift"))
    assert (report.cause, report._finding.line) == ("wrong-values", "")


def test_an_edit_that_never_ends_is_abandoned(verdict):
    # No one edit mends it, so all are tried, and `start -= BLOCK` is among them.
    report = verdict(
        ("    for start in range(0, N, BLOCK):", "    start = 0\n    while start < N:"),
        ("        w_ptrs += BLOCK\n", "        w_ptrs += BLOCK\n        start += BLOCK\n"),
        ("(top - shift)", "3 * (top - shift) * 7"),
    )
    assert report.cause == "constant-factor" and "21 times" in str(report)


def test_an_edit_that_is_right_only_at_this_size_is_not_believed(verdict):
    # The first case has five columns and three rows, so `M + 2` would mend it.
    report = verdict(("total / N", "total / (M + 1)"))
    assert report.cause == "constant-factor", str(report)


def test_adding_into_an_empty_tensor(verdict):
    report = verdict(("tl.store", "tl.atomic_add"))
    assert report.cause == "uninitialised-memory"
    assert "tl.atomic_add" in report._finding.line


def test_the_symptom_is_told_if_triton_cannot_run_an_edit(verdict):
    def move(device):
        from ffn_tutorial._hooks import editing
        from ffn_tutorial._hooks.guard import ApiMoved

        def moved():
            raise ApiMoved("moved")

        editing._interpreted_function = moved

    INTERPRETER.call(move, seconds=60)
    try:
        assert verdict(("top - shift", "shift - top")).cause == "wrong-sign"
    finally:
        INTERPRETER.stop()
