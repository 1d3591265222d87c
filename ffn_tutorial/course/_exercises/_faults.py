"""For exercises about wiring, where the harness sees a mistake happen and no value shows it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._checker.spec import Mistake


class Fault(Exception):
    """Raised by a harness, with the cause of one of its exercise's mistakes."""


class _NoResult(tuple[Tensor, ...]):
    """Outputs that hold nothing, and the fault that stopped the harness."""

    cause: str


def harness(reference: Callable[..., Any], run: Callable[..., Any]) -> Callable[..., Any]:
    """An exercise's `call`, from `run(answer, *arguments)`, which may raise a `Fault`."""

    def call(answer: Any, *args: Any) -> Any:
        # The sandbox replaces torch.empty, which would change what a fake tensor looks like.
        with torch._C.DisableTorchFunction():
            try:
                return run(answer, *args)
            except Fault as fault:
                cause, expected = str(fault), reference(*args)
        outputs = expected if isinstance(expected, tuple) else (expected,)
        nothing = _NoResult(torch.empty(x.shape) for x in outputs)
        nothing.cause = cause
        return nothing

    return call


def _stopped_by(cause: str, attempt: Any) -> bool:
    return isinstance(attempt.result, _NoResult) and attempt.result.cause == cause


def mistakes_for(faults: Mapping[str, tuple[str, str]]) -> list[Mistake]:
    """`faults` maps each cause to its sentence and its hint."""
    return [
        Mistake(cause, sentence, hint, functools.partial(_stopped_by, cause))
        for cause, (sentence, hint) in faults.items()
    ]
