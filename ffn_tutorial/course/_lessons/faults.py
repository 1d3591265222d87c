"""For exercises about wiring, where the harness sees a mistake happen and no value shows it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from ..._hooks.overrides import without_overrides
from ...testing._checker.spec import Mistake


class Fault(Exception):
    """Raised by a harness, with the cause of one of its exercise's mistakes."""


def harness(run: Callable[..., Any]) -> Callable[..., Any]:
    """An exercise's `call`, from `run(answer, *arguments)`, which may raise a `Fault`."""

    def call(answer: Any, *args: Any) -> Any:
        # The sandbox replaces torch.empty, which would change what a fake tensor looks like.
        with without_overrides():
            return run(answer, *args)

    return call


def _stopped_by(cause: str, attempt: Any) -> bool:
    return isinstance(attempt.error, Fault) and str(attempt.error) == cause


def mistakes_for(faults: Mapping[str, tuple[str, str]]) -> list[Mistake]:
    """`faults` maps each cause to its sentence and its hint."""
    return [
        Mistake(cause, sentence, hint, functools.partial(_stopped_by, cause), raises=True)
        for cause, (sentence, hint) in faults.items()
    ]
