"""Lesson 06's exercises."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .... import reference
from ....testing._checker.spec import Case, Exercise, Growth, Mistake, Workload, placeholder
from .mistakes import (
    ACTIVATIONS,
    EXP_OVERFLOW,
    EXTRA_GATE_FACTOR,
    PACKED_MISTAKES,
    WRONG_GELU,
    Combine,
    packed,
    uses_another_activation,
    wiring_mistakes,
    wrong_activation,
)


def _input(m: int, d: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Each row has an open gate. A row of shut ones would be judged on its rounding errors alone."""
    values = 2 * torch.randn(m, 2 * d)
    values[:, [0, d]] = 2 + torch.rand(m, 2)
    return values.to(dtype)


def _view() -> Tensor:
    return torch.cat([_input(4, 6), torch.randn(4, 18)], dim=1)[:, :12]


def _large_gates() -> Tensor:
    gate = torch.tensor([[-200.0, -100, -30, 30, 100, 200]])
    return torch.cat([gate, torch.randn(1, 6)], dim=1)


def _every_gate() -> Tensor:
    """A guard against overflow may begin too late."""
    return torch.cat([torch.linspace(-200, 200, 101), torch.randn(101)])[None]


def _shut_on_large_values() -> Tensor:
    """gate * up is beyond fp16, and the result is not."""
    return torch.tensor([[-200.0, -100, 2, 3, 400, -900, 1, -2]]).half()


def _apart(input: Tensor) -> tuple[Tensor, ...]:
    return tuple(half.contiguous() for half in input.chunk(2, dim=-1))


def _separate(combine: Combine, gate: Tensor, up: Tensor) -> Tensor:
    return combine(gate, up)


def _pass_the_activation(launcher: Callable[..., Any], input: Tensor, name: str) -> Any:
    from ....kernels.common.activations import activation_function

    return launcher(input, activation_function(name))


def _plug_into_the_package(activation: Any, input: Tensor) -> Tensor:
    from ....kernels.act_and_mul import run_act_and_mul
    from ....kernels.common.activations import activation_function

    return run_act_and_mul(input, activation_function(activation), None)


_NARROW = Case("rows that do not fill a block", lambda: (_input(3, 6),))
_LARGE_GATES = Case("gates far from zero", lambda: (_large_gates(),))
_VIEW = Case("the first columns of a wider matrix", lambda: (_view(),))
_HALF = Case("half precision", lambda: (_input(19, 48, torch.float16),))
_SHUT = Case("fp16, with shut gates on large values", lambda: (_shut_on_large_values(),))
_LONG_ROWS = Case("rows of more than a thousand columns", lambda: (_input(2, 1100),))
_EVERY_GATE = Case("gates from -200 to 200", lambda: (_every_gate(),))
_WIDEST = Case("the widest row", lambda: (_input(1, 16384),))
_BF16 = Case("a batch in bf16", lambda: (_input(300, 1536, torch.bfloat16),), compiled_only=True)
_SMALL = {"M": 3, "d": 5}
_ANY_INPUT = Growth(lambda M, d: (_input(M, d),), _SMALL, {"d": 16384})
_REAL_INPUT = Workload(lambda: (placeholder(2048, 2 * 8192),))

SILU_TIMES_UP = Exercise(
    "silu_times_up",
    ("gate", "up"),
    lambda gate, up: F.silu(gate) * up,
    cases=[
        Case("less than one block", lambda: _apart(_input(3, 6))),
        Case(_LARGE_GATES.label, lambda: _apart(_large_gates())),
        Case(_HALF.label, lambda: _apart(_input(19, 48, torch.float16))),
        Case(_SHUT.label, lambda: _apart(_shut_on_large_values())),
        Case("several blocks and a tail", lambda: _apart(_input(3, 1100))),
        Case(_EVERY_GATE.label, lambda: _apart(_every_gate())),
        Case("vectors", lambda: _apart(_input(1, 6)[0])),
        Case("three dimensions", lambda: _apart(_input(6, 5).view(2, 3, 10))),
    ],
    mistakes=[*wiring_mistakes(_separate), wrong_activation(_separate, "SiLU"), EXP_OVERFLOW],
    grows=Growth(lambda M, d: _apart(_input(M, d)), _SMALL),
    realistic=Workload(lambda: (placeholder(2048, 8192), placeholder(2048, 8192))),
)

SILU_AND_MUL = Exercise(
    "silu_and_mul",
    ("input",),
    reference.silu_and_mul,
    cases=[
        _NARROW,
        Case("one gate and one up in each row", lambda: (_input(2, 1),)),
        _LARGE_GATES,
        _VIEW,
        _HALF,
        _SHUT,
        _LONG_ROWS,
        _EVERY_GATE,
        _WIDEST,
        _BF16,
    ],
    mistakes=[wrong_activation(packed, "SiLU"), *PACKED_MISTAKES],
    grows=_ANY_INPUT,
    realistic=_REAL_INPUT,
)

GEGLU_REPAIRED = Exercise(
    "geglu_repaired",
    ("input",),
    reference.gelu_and_mul,
    cases=SILU_AND_MUL.cases,
    mistakes=[WRONG_GELU, wrong_activation(packed, "GELU"), *PACKED_MISTAKES],
    grows=_ANY_INPUT,
    realistic=_REAL_INPUT,
)

ANY_ACT_AND_MUL = Exercise(
    "any_act_and_mul",
    ("input", "activation"),
    lambda input, name: reference.act_and_mul(input, ACTIVATIONS[name]),
    cases=[
        _NARROW.plus("relu"),
        _VIEW.plus("gelu"),
        _HALF.plus("silu"),
        _LONG_ROWS.plus("gelu"),
        _EVERY_GATE.plus("silu"),
        _WIDEST.plus("relu"),
        _BF16.plus("silu"),
    ],
    mistakes=[
        Mistake(
            "activation-ignored",
            "The activation that is passed in is not the one that the kernel applies.",
            "Follow `activation` from the launcher into the kernel. Which line calls it?",
            uses_another_activation(packed),
        ),
        EXTRA_GATE_FACTOR,
        *PACKED_MISTAKES,
    ],
    call=_pass_the_activation,
    grows=replace(_ANY_INPUT, make=lambda M, d: (_input(M, d), "silu")),
    realistic=Workload(lambda: (*_REAL_INPUT.make(), "silu")),
)

MISH = Exercise(
    "mish",
    ("input",),
    lambda input: reference.act_and_mul(input, F.mish),
    cases=[_NARROW, _LARGE_GATES, _HALF, _EVERY_GATE],
    mistakes=[wrong_activation(packed, "Mish"), EXP_OVERFLOW],
    call=_plug_into_the_package,
    builds_on_package=True,
    roundings=8,  # 1 + exp(x) and a tanh made from a sigmoid each lose a few bits
    realistic=_REAL_INPUT,
)

EXERCISES = [SILU_TIMES_UP, SILU_AND_MUL, GEGLU_REPAIRED, ANY_ACT_AND_MUL, MISH]
