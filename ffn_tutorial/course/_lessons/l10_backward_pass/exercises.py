"""Lesson 10's exercises."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ....testing._checker.spec import Case, Exercise, Growth, Workload, placeholder
from ..faults import Fault, harness, mistakes_for
from .autograd_harness import FAULTS, both_passes, differentiate, rmsnorm_gradients
from .mistakes import DW_MISTAKES, DX_MISTAKES, SWIGLU_MISTAKES, swiglu_gradients, weight_gradient

_Three = tuple[Tensor, Tensor, Tensor]


def _gated(*shape: int, dtype: torch.dtype = torch.float32, scale: float = 2.0) -> _Three:
    grad, gate, up = (torch.randn(shape) for _ in range(3))
    return grad.to(dtype), (scale * gate).to(dtype), up.to(dtype)


def _normed(
    m: int, n: int, dtype: torch.dtype = torch.float32, scale: float = 4.0, eps: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor, float]:
    grad, x, weight = torch.randn(m, n), scale * torch.randn(m, n), torch.randn(n)
    return grad.to(dtype), x.to(dtype), weight.to(dtype), eps


def _with_rstd(m: int, n: int, dtype: torch.dtype = torch.float32) -> _Three:
    grad, x = _normed(m, n, dtype)[:2]
    return grad, x, x.float().square().mean(-1).rsqrt()


def _one_large_share() -> _Three:
    """In fp16, 2048 + 1 is 2048."""
    grad = torch.ones(60, 13, dtype=torch.float16)
    grad[0] = 2048
    return grad, 2 * torch.randn(13).sign().repeat(60, 1).half(), torch.full((60,), 0.5)


def _small_shares_between_large() -> _Three:
    """The first and last rows cancel. In fp16, no block of the others adds enough to count."""
    grad = torch.full((140, 3), 1 / 128, dtype=torch.float16)
    grad[0], grad[-1] = 4096, -4096
    return grad, torch.ones_like(grad), torch.ones(140)


def _hundreds(*shape: int) -> Tensor:
    """The product of two is beyond fp16."""
    return (300 * torch.randn(shape).sign()).half()


def _large_factors_of_a_shut_gate() -> _Three:
    return _hundreds(2, 7), torch.full((2, 7), -6.0).half(), _hundreds(2, 7)


def _gates_in_the_hundreds() -> _Three:
    grad, _, up = _gated(1, 6)
    return grad, torch.tensor([[-900.0, -500, -300, 300, 500, 900]]), up


def _with_a_row_of_zeros() -> tuple[Tensor, Tensor, Tensor, float]:
    grad, x, weight, eps = _normed(2, 13)
    x[1] = 0
    return grad, x, weight, eps


def _wiring(m: int, n: int, eps: float) -> tuple[Tensor, Tensor, float, Tensor]:
    grad, x, weight, _ = _normed(m, n)
    return x, weight, eps, grad


def _real_matrices(count: int) -> list[Tensor]:
    return [placeholder(2048, 4096) for _ in range(count)]


_SMALL, _MOST = {"M": 3, "N": 5}, {"N": 4096}

SWIGLU_BACKWARD = Exercise(
    "swiglu_backward",
    ("grad", "gate", "up"),
    swiglu_gradients,
    cases=[
        Case("less than one block", lambda: _gated(2, 7)),
        Case("gates far from zero", lambda: _gated(3, 50, scale=60.0)),
        Case("half precision", lambda: _gated(3, 50, dtype=torch.float16)),
        Case("fp16 factors whose product is too large for fp16", _large_factors_of_a_shut_gate),
        Case("several blocks and a tail", lambda: _gated(7, 333)),
        Case("gates in the hundreds", _gates_in_the_hundreds),
        Case("vectors", lambda: _gated(7)),
        Case("three dimensions", lambda: _gated(2, 3, 5)),
    ],
    mistakes=SWIGLU_MISTAKES,
    grows=Growth(lambda M, N: _gated(M, N), _SMALL),
    fp32="all",
    realistic=Workload(lambda: tuple(_real_matrices(3))),
)

RMSNORM_DX = Exercise(
    "rmsnorm_dx",
    ("grad", "x", "weight", "eps"),
    lambda *args: rmsnorm_gradients(*args)[0],
    cases=[
        Case("rows that do not fill a block", lambda: _normed(3, 13)),
        Case("rows so small that eps matters", lambda: _normed(3, 13, scale=0.01, eps=3e-4)),
        Case("fp16 values in the hundreds", lambda: _normed(2, 96, torch.float16, scale=300.0)),
        Case(
            "every input in the hundreds, in fp16",
            lambda: (_hundreds(2, 24), _hundreds(2, 24), _hundreds(24), 1e-6),
        ),
        Case("a row of zeros", _with_a_row_of_zeros),
        Case("small rows, and an eps of zero", lambda: _normed(3, 13, scale=1e-4, eps=0.0)),
        Case("wide rows", lambda: _normed(2, 2500)),
        Case("a batch in bf16", lambda: _normed(300, 4096, torch.bfloat16), compiled_only=True),
    ],
    mistakes=DX_MISTAKES,
    grows=Growth(lambda M, N: _normed(M, N), _SMALL, _MOST, least={"N": 2}),
    fp32="all",
    realistic=Workload(lambda: (*_real_matrices(2), placeholder(4096), 1e-6)),
)

RMSNORM_DW = Exercise(
    "rmsnorm_dw",
    ("grad", "x", "rstd"),
    weight_gradient,
    cases=[
        Case("a few rows", lambda: _with_rstd(3, 13)),
        Case("in fp16, one large gradient and many small ones", _one_large_share),
        Case("wide rows", lambda: _with_rstd(2, 300)),
        Case("many rows", lambda: _with_rstd(270, 13)),
        Case("in fp16, small gradients between two large ones", _small_shares_between_large),
        Case("an rstd that x alone does not give", lambda: (*_normed(3, 13)[:2], torch.rand(3))),
        Case("the widest row", lambda: _with_rstd(1, 4096)),
        Case("a batch in bf16", lambda: _with_rstd(4099, 1024, torch.bfloat16), compiled_only=True),
    ],
    mistakes=DW_MISTAKES,
    grows=Growth(lambda M, N: _with_rstd(M, N), _SMALL, _MOST),
    fp32="sums",
    realistic=Workload(lambda: (*_real_matrices(2), placeholder(2048, dtype=torch.float32))),
)

_ATOMIC_FAULTS = {
    "uses-atomics": (
        "The kernel uses an atomic, so the order of the additions is left to the GPU.",
        "Floating-point sums depend on their order. Can each sum be left to one program?",
    )
}


def _without_atomics(launcher: Callable[..., Any], *args: Any) -> Any:
    from ...._hooks.launches import observe_launches
    from ..l03_grouped_order.calls import functions_reached

    names: set[str] = set()

    @contextlib.contextmanager
    def note(kernel: Any, arguments: dict[str, Any]) -> Iterator[None]:
        for start in (kernel, *arguments.values()):  # a helper may be passed as a constexpr
            names.update(*(function.__code__.co_names for function in functions_reached(start)))
        yield

    with observe_launches(note):
        dw = launcher(*args)
    if names & {"atomic_add", "atomic_cas", "atomic_xchg"}:
        raise Fault("uses-atomics")
    return dw


RMSNORM_DW_REPEATABLE = replace(
    RMSNORM_DW,
    name="rmsnorm_dw_repeatable",
    mistakes=[*DW_MISTAKES, *mistakes_for(_ATOMIC_FAULTS)],
    call=_without_atomics,
    replaces=RMSNORM_DW,
)

WIRING_CASES = [
    Case("a small matrix", lambda: _wiring(3, 5, eps=1e-6)),
    Case("another shape, and a large eps", lambda: _wiring(4, 6, eps=0.25)),
]

WITH_GRADIENTS = Exercise(
    "with_gradients",
    ("x", "weight", "eps", "grad"),
    both_passes,
    cases=WIRING_CASES,
    mistakes=mistakes_for(FAULTS),
    call=harness(differentiate),
    needs_kernel=False,
)

EXERCISES = [SWIGLU_BACKWARD, RMSNORM_DX, RMSNORM_DW_REPEATABLE, WITH_GRADIENTS]
