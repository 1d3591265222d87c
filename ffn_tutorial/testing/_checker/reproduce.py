"""Saying which input failed, and how to make it again."""

import ast
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..._machine.environment import dtype_name
from .report import Finding
from .spec import Example, Exercise
from .trials import Trial

_PREAMBLE = 'torch.manual_seed(0)\ndevice = "cuda" if torch.cuda.is_available() else "cpu"'
_ADVICE = {
    "strides": 'refuse views with an assert, or leave "strides" out of vary=',
    "values": 'leave "values" out of vary=',
    "dtypes": 'refuse that dtype with an assert, or leave "dtypes" out of vary=',
}
_SIZES_ADVICE = "refuse it with an assert, or give sizes= of your own"


class _Code(str):
    def __repr__(self) -> str:
        return str(self)


def describe_input(exercise: Exercise, args: Sequence[Any], label: str) -> str:
    parts = []
    for name, x in zip(exercise.parameters, args, strict=False):
        if isinstance(x, Tensor):
            strides = "" if x.is_contiguous() else f" with strides {x.stride()}"
            parts.append(f"{name}: {dtype_name(x.dtype)} {tuple(x.shape)}{strides}")
        else:
            parts.append(f"{name} = {getattr(x, '__name__', None) or repr(x)[:80]}")
    return f"{label} ({'; '.join(parts)})"


def describe_trial(finding: Finding, exercise: Exercise, trial: Trial, args: Sequence[Any]) -> None:
    finding.input = describe_input(exercise, args, trial.label)
    if exercise.example and trial.source:
        finding.snippet = _snippet(exercise.parameters, exercise.example, trial, args)
    if exercise.example and exercise.example.may_refuse and trial.topic:
        advice = _ADVICE.get(trial.topic, _SIZES_ADVICE)
        finding.hint += f"\nIf the kernel is not meant for such an input, {advice}."


def _snippet(names: Sequence[str], example: Example, trial: Trial, args: Sequence[Any]) -> str:
    assigned = {line.partition(" = ")[0] for line in trial.source.splitlines()}
    leaves = [
        _Code(name if name in assigned or not _is_literal(x) else repr(x))
        for name, x in zip(names, args, strict=True)
    ]
    positional, keywords = example.arguments.filled(leaves)
    inputs = f"{positional!r}, kwargs={keywords!r}" if keywords else repr(positional)
    call = ", ".join([*map(repr, positional), *(f"{k}={v!r}" for k, v in keywords.items())])
    last_line = example.last_line.replace("{inputs}", inputs).replace("{call}", call)
    if trial.setting.strided_gradient:
        last_line = last_line.replace("vary=()", 'vary=["strides"]')
    return f"{_PREAMBLE}\n{trial.source}\n{last_line}"


def _is_literal(value: Any) -> bool:
    if isinstance(value, Tensor):
        return False
    try:
        ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        return repr(value).startswith("torch.")
    return True
