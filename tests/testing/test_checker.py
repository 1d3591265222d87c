"""The checker itself. The causes that it names for each exercise are tested by lesson."""

import os
import runpy
import shutil
import subprocess
import sys
import types
from pathlib import Path

import cloudpickle
import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.libdevice import exp as libdevice_exp

from ffn_tutorial.course import check, pictures
from ffn_tutorial.course._check import REQUIRE_PASS, has_passed, run_check
from ffn_tutorial.testing._checker.worker import INTERPRETER

TEMPLATE = """\
import math, torch, triton, triton.language as tl
from triton.language.extra import libdevice

SCALE = 1.0

@triton.jit
def kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n
    x = tl.load(x_ptr + offs, mask=mask)
    y = tl.load(y_ptr + offs, mask=mask)
    {in_kernel}
    tl.store(out_ptr + offs, x + y, mask=mask)

def vector_add(x, y):
    n, out = len(x), torch.empty_like(x)
    grid = (triton.cdiv(n, 1024),)
    {in_launcher}
    kernel[grid](x, y, out, n, BLOCK=1024)
    return out
"""


@pytest.fixture(autouse=True)
def failures_do_not_raise(monkeypatch):
    monkeypatch.delenv(REQUIRE_PASS, raising=False)


@pytest.fixture
def vector_add_with(tmp_path):
    """A right vector add, with one more statement in its kernel or its launcher."""

    def make(in_kernel="pass", in_launcher="pass"):
        path = tmp_path / f"answer_{len(list(tmp_path.iterdir()))}.py"
        path.write_text(TEMPLATE.format(in_kernel=in_kernel, in_launcher=in_launcher))
        return runpy.run_path(str(path))["vector_add"]

    return make


@pytest.mark.parametrize(
    "allocation",
    ["torch.empty_like(x)", "x.new_empty(n)", "torch.empty(n, dtype=x.dtype, device=x.device)"],
)
def test_stale_memory_never_passes(vector_add_with, allocation):
    # The right answer is freed just before the output is allocated, and the tail is skipped.
    launcher = f"x + y; out = {allocation}; n -= n > 1000"
    for _ in range(3):
        report = check("vector_add", vector_add_with(in_launcher=launcher))
        assert report.status == "failed"
        assert "never written" in str(report)


@pytest.mark.parametrize("place", ["in_kernel", "in_launcher"])
def test_a_blank_is_not_attempted(vector_add_with, place):
    report = check("vector_add", vector_add_with(**{place: "raise NotImplementedError"}))
    assert report.status == "not attempted"
    assert not report and not has_passed("vector_add")


def test_an_empty_function_fails():
    assert check("vector_add", lambda x, y: None).cause == "no-result"


def test_an_endless_loop_is_stopped_and_the_next_check_works(vector_add_with):
    report = run_check("vector_add", vector_add_with("while n > 0: n += 0"), seconds=2)
    assert (report.status, report.cause) == ("failed", "timeout")
    assert check("vector_add", vector_add_with()).passed


def test_an_endless_loop_of_loads_is_stopped_before_it_fills_the_memory(vector_add_with):
    def limit_lanes(device, most):
        from ffn_tutorial.testing._checker import trace

        before, trace._MOST_LANES = trace._MOST_LANES, most
        return before

    usual = INTERPRETER.call(limit_lanes, 10**5, seconds=60)
    report = check("vector_add", vector_add_with("while n > 0: tl.load(x_ptr + offs, mask)"))
    INTERPRETER.call(limit_lanes, usual, seconds=60)
    assert report.cause == "timeout"
    assert "goes on loading" in str(report)


def test_a_crash_is_reported_and_the_next_check_works(vector_add_with):
    assert check("vector_add", lambda x, y: os._exit(3)).cause == "crash"
    assert check("vector_add", vector_add_with()).passed


def test_a_wild_store_is_stopped_before_it_happens(vector_add_with):
    report = check("vector_add", vector_add_with("tl.store(out_ptr + 2**40, 1.0)"))
    assert report.cause == "store-out-of-bounds"


def test_a_notebooks_kernels_are_sent_whole_wherever_its_main_claims_to_be(
    vector_add_with, monkeypatch
):
    answer = vector_add_with()
    kernel = answer.__globals__["kernel"]
    main = types.ModuleType("__main__")
    vars(main).update(__file__=pytest.__file__, kernel=kernel, vector_add=answer)
    answer.__module__ = kernel.fn.__module__ = "__main__"
    monkeypatch.setitem(sys.modules, "__main__", main)
    assert check("vector_add", answer).passed


def test_an_unknown_name_lists_near_ones():
    with pytest.raises(ValueError, match=r"Did you mean vector_add\b"):
        check("vector_ad", print)


def test_a_result_in_place_of_the_function_is_refused():
    with pytest.raises(TypeError, match="the function itself"):
        check("vector_add", torch.zeros(3))


def test_a_function_that_cannot_be_sent_is_not_checked():
    numbers = (n for n in range(3))
    report = check("vector_add", lambda x, y: numbers)
    assert (report.status, report.cause) == ("not checked", "cannot-send")


@triton.autotune([triton.Config({"BLOCK": 512}), triton.Config({"BLOCK": 1024})], key=["n"])
@triton.heuristics({"WHOLE": lambda args: args["n"] % 1024 == 0})
@triton.jit
def tuned_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr, WHOLE: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = None if WHOLE else offs < n
    tl.store(out_ptr + offs, tl.load(x_ptr + offs, mask) + tl.load(y_ptr + offs, mask), mask)


def tuned(x, y):
    out = torch.empty_like(x)
    tuned_kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, out, len(x))
    return out


@triton.jit
def libdevice_kernel(x_ptr, y_ptr, out_ptr, n):
    offs = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    zero = tl.zeros((1024,), tl.float32)
    x = tl.load(x_ptr + offs % n) * libdevice_exp(zero) + libdevice.tanh(zero)
    tl.store(out_ptr + offs, x + tl.load(y_ptr + offs % n), mask=offs < n)


def with_libdevice_and_wrap_around(x, y):
    out = torch.empty_like(x)
    libdevice_kernel[(triton.cdiv(len(x), 1024),)](x, y, out, len(x))
    return out


@pytest.mark.parametrize("answer", [tuned, with_libdevice_and_wrap_around])
def test_habits_of_real_kernels_pass(answer):
    report = check("vector_add", answer)
    assert report.passed, str(report)


@pytest.mark.parametrize(
    "statement",
    [
        "out = torch.empty(n, dtype=x.dtype, device='cuda')",
        "assert x.is_cuda; x, y = x.cuda(), y.to('cuda:0')",
        "torch.cuda.synchronize()",
    ],
)
def test_launchers_written_for_a_gpu_pass(vector_add_with, statement):
    report = check("vector_add", vector_add_with(in_launcher=statement))
    assert report.passed, str(report)


@pytest.mark.parametrize(
    "statement",
    [
        "x = libdevice.add_rz(x.to(tl.float32), 0.0)",
        "x = tl.inline_asm_elementwise('mov.b32 $0, $1;', '=r,r', [x.to(tl.float32)], "
        "tl.float32, True, 1)",
    ],
)
def test_a_limit_of_the_interpreter_is_not_blamed_on_the_learner(
    vector_add_with, statement, device
):
    report = check("vector_add", vector_add_with(statement))
    if device.type == "cuda":
        assert report.passed and "Not checked: addresses" in str(report)
    else:
        assert report.status == "not checked" and "no mistake of yours" in str(report)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("z = tl.arange(0, 100)", "block-not-power-of-2"),
        ("z = tl.arange(0, n)", "size-not-constexpr"),
        ("z = tl.zeros((n,), tl.float32)", "size-not-constexpr"),
        ("z = tl.exp(x)", "needs-fp32"),
        ("z = x + tl.arange(0, 16)", "block-shapes"),
        ("z = x_ptr[offs]", "not-a-pointer"),
        ("z = x**2", "unsupported-operator"),
        ("z = torch.relu(x)", "python-in-kernel"),
        ("z = len(x_ptr)", "pointer-has-no-size"),
        ("z = tl.load(x_ptr + offs / 2)", "offset-not-integer"),
        ("z = tl.load(x_ptr, other=0.0)", "other-without-mask"),
        ("z = ofs", "undefined-name"),
        # The interpreter runs the rest. Only the compiler objects.
        ("z = x * SCALE", "global-in-kernel"),
        ("if offs < n: x += 0", "branch-on-block"),
        ("for _ in range(n): break", "leaves-loop-early"),
        ("for _ in range(2): x = x.to(tl.float64)", "loop-changes-type"),
        ("z = tl.dot(tl.zeros((8, 8), tl.float16), tl.zeros((8, 8), tl.float16))", "dot-too-small"),
        ("print(offs)", "print-needs-label"),
    ],
)
def test_common_errors_are_explained_with_their_line(vector_add_with, statement, cause):
    report = check("vector_add", vector_add_with(statement))
    assert (report.status, report.cause) == ("failed", cause), str(report)
    assert statement in str(report)


@pytest.mark.skipif(not triton.__version__.startswith("3.6"), reason="Triton 3.9 compiles these")
def test_a_chained_comparison_is_explained(vector_add_with):
    assert check("vector_add", vector_add_with("z = 0 <= offs < n")).cause == "chained-comparison"


def test_a_grid_that_is_no_tuple_is_explained(vector_add_with):
    assert check("vector_add", vector_add_with(in_launcher="grid = 1")).cause == "grid-not-tuple"


@pytest.fixture
def hidden_addresses():
    """A worker in which the interpreter's private names have all moved."""

    def hide(device):
        from ffn_tutorial._hooks import watching

        watching._module = types.SimpleNamespace

    INTERPRETER.call(hide, seconds=60)
    yield
    INTERPRETER.stop()


def test_values_are_still_checked_when_addresses_cannot_be_seen(
    vector_add_with, hidden_addresses, capsys
):
    right = check("vector_add", vector_add_with())
    assert right.passed and "Not checked: addresses" in str(right)
    assert check("vector_add", vector_add_with("y = -y")).status == "failed"
    no_tail = vector_add_with(in_launcher="grid = (n // 1024,)")
    assert check("vector_add", no_tail).cause == "output-not-written"
    stray = vector_add_with("tl.store(out_ptr + n, 1.0)")
    assert check("vector_add", stray).cause == "store-out-of-bounds"
    capsys.readouterr()
    pictures.trace(vector_add_with(), torch.ones(4), torch.ones(4))
    assert "hides a kernel's addresses" in capsys.readouterr().out


def test_what_the_code_prints_is_shown_and_escaped(vector_add_with):
    report = check("vector_add", vector_add_with("y = -y", "print('<b>1 & 2</b>')"))
    assert "Your code printed: <b>1 & 2</b>" in str(report)
    assert "&lt;b&gt;1 &amp; 2&lt;/b&gt;" in report._details_html()
    assert "<b>1" not in report._details_html()


def test_require_pass_turns_any_other_verdict_into_an_error(vector_add_with, monkeypatch):
    monkeypatch.setenv(REQUIRE_PASS, "1")
    assert check("vector_add", vector_add_with()).passed
    wrong = vector_add_with("y = -y")
    assert not check("vector_add", wrong, demonstration=True).passed
    assert has_passed("vector_add")
    for answer in (wrong, vector_add_with("raise NotImplementedError")):
        with pytest.raises(AssertionError, match=REQUIRE_PASS):
            check("vector_add", answer)
    assert not has_passed("vector_add")


def test_the_checkers_own_libraries_may_be_installed_in_any_folder(tmp_path):
    shutil.copytree(Path(cloudpickle.__file__).parent, tmp_path / "cloudpickle")
    (tmp_path / "cloudpickle-3.dist-info").mkdir()
    code = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import ffn_tutorial as ft;"
        "assert ft.course.check('vector_add', lambda x, y: x + y).cause == 'no-kernel'"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
