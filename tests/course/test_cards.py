"""The card under a PASSED, second levels, and whose results a picture says it shows."""

import re
from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl
from matplotlib.figure import Figure

import ffn_tutorial as ft
from ffn_tutorial.bench._results import recorded
from ffn_tutorial.course._card import card_of
from ffn_tutorial.course._lessons import exercises_by_lesson, find_exercise
from ffn_tutorial.testing._checker.spec import Budget
from ffn_tutorial.testing._cost import verdict
from ffn_tutorial.testing._cost.launcher import seeded

pytestmark = pytest.mark.cards


@triton.jit
def matvec_kernel(x_ptr, w_ptr, out_ptr, N, K):
    for n in range(tl.program_id(0), N, tl.num_programs(0)):
        acc = tl.zeros((1024,), tl.float32)
        for start in range(0, K, 1024):
            k = start + tl.arange(0, 1024)
            w = tl.load(w_ptr + n * K + k, mask=k < K, other=0.0)  # <b>$x$</b>
            acc += w.to(tl.float32) * tl.load(x_ptr + k, mask=k < K, other=0.0).to(tl.float32)
        tl.store(out_ptr + n, tl.sum(acc))


def matvec(most_programs, warps=4):
    def launcher(x, weight):
        out = x.new_empty(len(weight))
        grid = (min(len(weight), most_programs),)
        matvec_kernel[grid](x, weight, out, *weight.shape, num_warps=warps)
        return out

    return launcher


def test_one_program_passes_and_is_told(capsys, device):
    report = ft.course.check("matvec", matvec(1))
    shown = capsys.readouterr().out
    assert shown.startswith("PASSED matvec\n") and "One program does all the work" in shown
    assert "One program does all the work" in str(report)
    assert ("µs on your" in shown) == ("of the roof" in shown) == (device.type == "cuda")


def test_the_learners_line_stays_text():
    page = ft.course.check("matvec", matvec(4096, warps=32))._card.html
    assert "too little for 1024 threads" in page and "&lt;b&gt;$x$" in page and "<b>$" not in page


def test_only_a_figure_that_misses_its_budget_is_marked():
    def with_budget():
        return find_exercise("matvec").with_budget(Budget())

    answers = (verdict.assess(with_budget, matvec(n), 60) for n in (1, 4096))
    slow, fast = (card_of(answer).html for answer in answers)
    assert re.findall(r">([^<]*) ✗<", slow) == ["1"] and "Budget" in fast and "✗" not in fast


@triton.jit
def two_loops_kernel(h_ptr, wg_ptr, wu_ptr, out_ptr, M, N, K):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    cols = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    gate = product(h_ptr, wg_ptr, rows, cols, M, N, K)
    up = tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 16):
        k = start + tl.arange(0, 16)
        h = tl.load(h_ptr + rows * K + k[None, :], mask=(rows < M) & (k[None, :] < K), other=0.0)
        w = tl.load(wu_ptr + k[:, None] * N + cols, mask=(k[:, None] < K) & (cols < N), other=0.0)
        up = tl.dot(h, w, up)
    tl.store(out_ptr + rows * N + cols, gate * tl.sigmoid(gate) * up, mask=(rows < M) & (cols < N))


@triton.jit
def product(h_ptr, w_ptr, rows, cols, M, N, K):
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 32):
        k = start + tl.arange(0, 32)
        h = tl.load(h_ptr + rows * K + k[None, :], mask=(rows < M) & (k[None, :] < K), other=0.0)
        w = tl.load(w_ptr + k[:, None] * N + cols, mask=(k[:, None] < K) & (cols < N), other=0.0)
        acc = tl.dot(h, w, acc)
    return acc


def test_a_second_pass_is_found_whatever_its_blocks():
    def launcher(h, w_gate, w_up):
        (M, K), N = h.shape, w_gate.shape[1]
        out = h.new_empty((M, N))
        two_loops_kernel[(triton.cdiv(M, 64), triton.cdiv(N, 64))](h, w_gate, w_up, out, M, N, K)
        return out

    report = ft.course.check("gated_product", launcher)
    assert report.passed and "Each program loads `h` twice" in str(report)


def test_a_second_level_reuses_only_the_same_functions_check(monkeypatch):
    checks, run_stages = [], verdict.run_stages
    monkeypatch.setattr(verdict, "run_stages", lambda *a: checks.append(1) or run_stages(*a))

    def first():
        return find_exercise("matvec")

    def second():
        return find_exercise("matvec").with_budget(Budget())

    fast, slow = matvec(4096), matvec(1)
    assert verdict.assess(first, fast, 60).report.passed
    report = verdict.assess(second, fast, 60).report
    assert (repr(report), len(checks)) == ("PASSED matvec_budget", 1)
    assert verdict.assess(first, slow, 60).report.passed
    assert verdict.assess(second, lambda x, weight: weight @ x, 60).report.cause == "no-kernel"
    assert verdict.assess(second, slow, 60).report.cause == "few-programs"


def test_a_card_that_cannot_be_made_changes_no_verdict():
    def only_small(x, y):
        assert len(x) != 2**20, "not at this size"
        return ft.vector_add(x, y)

    def find():
        exercise = find_exercise("vector_add")
        large = replace(exercise.realistic, make=lambda: (torch.zeros(2**20),) * 2)
        return replace(exercise, realistic=large)

    answer = verdict.assess(find, only_small, 60)
    assert answer.report.passed and "not at this size" in ft.course._card.card_of(answer).text
    report = verdict.assess(lambda: find().with_budget(Budget()), only_small, 60).report
    assert (report.status, report.cause) == ("not checked", "no-cost")


def test_every_realistic_input_is_modest_and_leaves_the_generator_alone():
    state = torch.get_rng_state()
    for exercise in (e for lesson in exercises_by_lesson().values() for e in lesson if e.realistic):
        tensors = [x for x in seeded(exercise.realistic.make) if torch.is_tensor(x)]
        assert sum(x.nbytes for x in tensors) <= 2**28, exercise.name
    assert torch.equal(state, torch.get_rng_state())


def test_nothing_recorded_is_called_the_learners(monkeypatch, capsys):
    texts = []

    def read(figure, *args, **kwargs):
        texts.extend(x.get_text() for x in figure.findobj(lambda x: hasattr(x, "get_text")))

    monkeypatch.setattr(Figure, "savefig", read)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (8, 0))  # so, recorded
    keys = [key.removeprefix("lesson/") for key in recorded() if key.startswith("lesson/")]
    shown = {key: ft.course.measure(key, dict, title=key, needs_hopper=True) for key in keys}
    ft.course.pictures.roofline(*(shown[f"09/{key}"] for key in ("ceilings", "one-token")))
    everything = "\n".join([*texts, capsys.readouterr().out])
    assert "the solution's matvec: " in everything and not re.search(
        r"\byours?\b", everything, re.I
    )
    assert "your matvec" in shown["09/one-token"].microseconds, "notebooks index by this name"
