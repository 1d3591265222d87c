"""An endless loop is reported with the learner's line, and with what it printed."""

import runpy

import pytest
import torch

import ffn_tutorial as ft
from ffn_tutorial.course._check import run_check
from ffn_tutorial.testing._checker.state import excerpt

SOURCE = """\
import itertools, re, time, torch, triton, triton.language as tl

@triton.jit
def kernel(x_ptr, n):
    {in_kernel}

def vector_add(x, y):
    {in_launcher}
    kernel[(1,)](x, len(x))
"""


@pytest.fixture
def answer(tmp_path):
    def make(in_kernel="pass", in_launcher="pass"):
        bodies = {"in_kernel": in_kernel, "in_launcher": in_launcher}
        path = tmp_path / "answer.py"
        path.write_text(SOURCE.format(**{k: v.replace("\n", "\n    ") for k, v in bodies.items()}))
        return runpy.run_path(str(path))["vector_add"]

    return make


def rows_for(function):
    report = run_check("vector_add", function, seconds=1.5)
    assert (report.status, report.cause) == ("failed", "timeout")
    return dict(report._details())


def test_in_a_kernel(answer):
    rows = rows_for(answer("print('before')\nwhile True: pass"))
    assert rows["Your line"] == "line 6, in kernel: while True: pass"
    assert rows["Your code printed"] == "before"


def test_a_launchers_loop_is_named_and_not_the_kernel_that_it_calls(answer):
    loop = "i = 0\nwhile i < 5:\n    # once more\n    if i == 0:\n        print('i is', i)\n"
    rows = rows_for(answer("tl.load(x_ptr)", loop + "    kernel[(1,)](x, 1)"))
    assert ", in vector_add: " in rows["Your line"]
    assert rows["Evidence"] == "It was still in the loop on line 9: `while i < 5:`"
    assert rows["Your code printed"] == "\n".join(["i is 0"] * 10) + " ..."


def test_a_loop_that_ended_is_not_blamed(answer):
    rows = rows_for(answer(in_launcher="while False:\n    pass\ntime.sleep(1000)"))
    assert rows == {"Your line": "line 10, in vector_add: time.sleep(1000)"}


def test_code_that_never_lets_another_thread_run_is_still_stopped(answer):
    assert rows_for(answer(in_launcher="sum(itertools.repeat(0))")) == {}


def test_a_cost_says_where_too(answer, monkeypatch):
    monkeypatch.setattr("ffn_tutorial.testing._cost.figures._SECONDS_TO_COMPILE", 1)
    x = torch.empty(4, device="meta")
    with pytest.raises(RuntimeError, match=r"line 9, .*: while 1: pass\n  Your code printed: hi"):
        ft.testing.cost(answer(in_launcher="print('hi')\nwhile 1: pass"), x, x)


def test_so_does_a_trace(answer, monkeypatch, capsys):
    monkeypatch.setattr("ffn_tutorial.course._drawing.trace.SECONDS_TO_INTERPRET", 1)
    ft.course.pictures.trace(answer(in_launcher="print('hi')\nwhile 1: pass"), *torch.ones(2, 4))
    assert (
        "line 9, in vector_add: while 1: pass\n  Your code printed: hi" in capsys.readouterr().out
    )


def test_what_was_printed_is_cut_only_when_it_is_long():
    assert excerpt("a\nb\n") == "a\nb" and excerpt("") == ""
    assert excerpt("x" * 4000) == "x" * 1500 + " ..."
