"""An exercise may forbid work that leaves the values right."""

import torch
import triton
import triton.language as tl

from ffn_tutorial.testing._checker.spec import Case, Exercise, Mistake
from ffn_tutorial.testing._checker.stages import run_stages

EXERCISE = Exercise(
    "double",
    ("x",),
    lambda x: 2 * x,
    [Case("one block", lambda: (torch.randn(16),))],
    wastes=[
        Mistake(
            "loaded-twice",
            "The values are right, but x is loaded twice.",
            "Keep it.",
            lambda attempt: sum(access.kind == "load" for access in attempt.accesses) > 1,
        )
    ],
)


@triton.jit
def double_kernel(x_ptr, out_ptr, LOADS: tl.constexpr, FACTOR: tl.constexpr):
    offs = tl.arange(0, 16)
    total = tl.zeros((16,), tl.float32)
    for _ in range(LOADS):
        total += tl.load(x_ptr + offs)
    tl.store(out_ptr + offs, total * FACTOR)


def cause_of(loads, factor):
    def double(x):
        out = torch.empty_like(x)
        double_kernel[(1,)](x, out, loads, factor)
        return out

    return run_stages(lambda: EXERCISE, double, 60).cause


def test_a_right_answer_fails_only_if_it_has_the_waste():
    assert cause_of(loads=1, factor=2) is None
    assert cause_of(loads=2, factor=1) == "loaded-twice"


def test_wrong_values_come_first():
    assert cause_of(loads=2, factor=2) not in (None, "loaded-twice")
