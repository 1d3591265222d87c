"""What an exercise asks beyond right values, and how its inputs follow the answer's blocks."""

from functools import partial

import pytest
from small_kernels import MATMUL, SOFTMAX, build

import ffn_tutorial as ft
from ffn_tutorial.course._lessons import find_exercise
from ffn_tutorial.testing._checker.judge import judge, judge_again
from ffn_tutorial.testing._checker.worker import INTERPRETER

BESIDE = """
import numpy as np
import ffn_tutorial as ft

@triton.jit
def idle(x, out):
    pass

@triton.jit
def copy(x, out, n):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + i, tl.load(x + i, i < n), i < n)

def in_numpy(x, weight, eps):
    v, w = (t.float().cpu().numpy() for t in (x, weight))
    return v / np.sqrt((v * v).mean(-1, keepdims=True) + eps) * w

def fn(x, weight, eps):
    out = RESULT
    LAUNCH
    return out
"""
IDLE = "idle[(1,)](x, out)"
COPY = """got, out, n = out, torch.empty_like(out), x.numel()
    copy[(triton.cdiv(n, 1024),)](got, out, n)"""


@pytest.fixture
def check(tmp_path):
    def judged(name, source, *replacements):
        return ft.course.check(
            name, build(tmp_path, source, *replacements)["fn"], demonstration=True
        )

    return judged


@pytest.mark.parametrize("launch", [IDLE, COPY], ids=["idle", "copy"])
@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("ft.rmsnorm(x, weight, eps)", "output-not-from-kernel"),
        (
            "torch.from_numpy(in_numpy(x, weight, eps)).to(x.device, x.dtype)",
            "pytorch-did-the-work",
        ),
        ("x.new_tensor(in_numpy(x, weight, eps).tolist())", "pytorch-did-the-work"),
    ],
    ids=["package", "numpy", "list"],
)
def test_the_learners_kernel_must_do_the_work(check, result, launch, cause):
    report = check("rmsnorm", BESIDE, "RESULT", result, "LAUNCH", launch)
    assert (report.status, report.cause) == ("failed", cause), str(report)


def test_a_wrapper_round_the_package_is_told_what_grade_will_say(check):
    report = check("rmsnorm", BESIDE, "RESULT", "ft.rmsnorm(x, weight, eps)", "LAUNCH", "pass")
    assert report.passed and "`ffn-tutorial grade` will fail it" in report._details_text()


def test_an_answer_that_prints_without_end_or_moves_the_default_device_harms_nothing(check):
    harm = "    torch.set_default_device('meta')\n    for _ in range(10**5): print('x' * 99)\n"
    report = check("matmul", MATMUL, "    c = ", harm + "    1 / 0\n    c = ")
    assert report.status == "failed" and len(str(report)) < 3000
    assert check("matmul", MATMUL).passed


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("(top + place % height)", "(place % height)", "GROUP=4", "GROUP=16"), "write-conflict"),
        (
            ("k[None, :] * ak", "(k[None, :] - start) * ak + start", "T=32", "T=64"),
            "stride-ignored",
        ),
        (("(cols < N), 0.0)", "(cols < N))"), "undefined-lanes"),
        (("GROUP=4", "GROUP=4, num_warps=128"), "bad-num-warps"),
        (("GROUP=4", "GROUP=4, num_wraps=4"), "wrong-arguments"),
        (
            (
                "a.new_empty(M, N)",
                "KEPT.setdefault((M, N, a.dtype), a.new_empty(M, N))",
                "def fn",
                "KEPT = {}\ndef fn",
            ),
            "output-reused",
        ),
    ],
    ids=["group", "stride in a later turn", "other", "warps", "keyword", "reused"],
)
def test_faults_beyond_the_listed_cases(check, change, cause):
    report = check("matmul", MATMUL, *change)
    assert (report.status, report.cause) == ("failed", cause), str(report)


def test_the_largest_sizes_that_a_statement_promises_must_launch(check):
    second_axis = ("program_id(0)", "program_id(1)", "[(m,)]", "[(1, m)]")
    assert check("stable_softmax", SOFTMAX, *second_axis).cause == "grid-too-large"
    too_wide = ("triton.next_power_of_2(n)", "triton.next_power_of_2(n) * (512 if n > 4000 else 1)")
    assert check("stable_softmax", SOFTMAX, *too_wide).cause == "block-too-large"


def test_bf16_may_not_pass_through_fp16(check):
    cast = "total.to(tl.float16) if c.dtype.element_ty != tl.float32 else total,"
    assert check("flat_matmul", MATMUL, "total,", cast).cause == "rounded-to-half"


def test_half_precision_is_refused_where_fp32_was_asked_for(check):
    assert check("stable_softmax", SOFTMAX).passed
    in_half = (
        "e / tl.sum(e, 0)",
        "e.to(x.dtype.element_ty) * (1 / tl.sum(e, 0)).to(x.dtype.element_ty)",
    )
    report = check("stable_softmax", SOFTMAX, *in_half)
    assert report.cause == "half-precision-arithmetic" and "tl.store" in str(report), str(report)


def test_a_pass_says_what_it_left_out_but_a_lesson_displays_the_verdict_alone(check):
    report = check("stable_softmax", SOFTMAX)
    assert "Not checked: sizes above M = " in str(report) and not report._details()


def test_the_trials_that_passed_can_be_run_again_elsewhere(tmp_path):
    """This is how a GPU gets them, and the interpreter stands in for it."""
    find = partial(find_exercise, "stable_softmax")
    right = build(tmp_path, SOFTMAX)["fn"]
    plan = INTERPRETER.call(judge, find, right, seconds=60).plan
    made = plan._replace(trials=[trial for trial in plan.trials if trial.case is None])
    narrow = build(tmp_path, SOFTMAX, "triton.next_power_of_2(n)", "2048")["fn"]
    assert INTERPRETER.call(judge_again, find, right, plan, seconds=60).report.passed
    assert not INTERPRETER.call(judge_again, find, narrow, made, seconds=60).report.passed


def test_a_custom_ops_body_is_watched_too(tmp_path):
    options = 'mutates_args=(), schema="(Tensor x) -> Tensor"'
    wrapped = f'fn = torch.library.custom_op("tests::softmax", fn, {options})\ndef reference'
    made = build(tmp_path, SOFTMAX, "def reference", wrapped, "device=x.device", 'device="cuda"')
    report = ft.testing.check(made["fn"], made["reference"], made["inputs"], vary=())
    assert report.passed, str(report)
