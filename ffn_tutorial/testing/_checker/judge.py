"""Running all of an exercise's cases. This happens in a worker process."""

from collections.abc import Callable
from typing import Any

import torch

from ..._machine.environment import half_dtype
from .attempt import Attempt
from .diagnose import diagnose
from .errors import API_MOVED, INTERPRETER_LIMIT, NOT_WRITTEN
from .evidence import describe_input
from .report import FAILED, NOT_ATTEMPTED, NOT_CHECKED, PASSED, Report
from .spec import Exercise
from .trace import tensors_in

_STATUS = {NOT_WRITTEN: NOT_ATTEMPTED, INTERPRETER_LIMIT: NOT_CHECKED, API_MOVED: NOT_CHECKED}


def judge(device: torch.device, find: Callable[[], Exercise], function: Any) -> Report:
    exercise = find()
    report = Report(exercise.name, PASSED)
    has_bf16 = half_dtype(device) == torch.bfloat16
    for number, case in enumerate(exercise.cases):
        if case.compiled_only and device.type == "cpu":
            continue
        torch.manual_seed(number)
        args = case.make()
        if not has_bf16 and any(x.dtype == torch.bfloat16 for x in tensors_in(args)):
            continue
        attempt = Attempt(exercise, function, args, device)
        report._own_kernel |= any(not launch.from_package for launch in attempt.launches)
        if device.type == "cpu" and attempt.launches and not attempt.sees_addresses:
            report._unchecked = [
                "addresses. This Triton release hides them from the checker, so a stray load or "
                "two programs writing one element would go unseen. The values were checked."
            ]
        if finding := diagnose(attempt):
            report.status, report._finding = _STATUS.get(finding.cause, FAILED), finding
            if report.status == FAILED:
                finding.input = describe_input(exercise, args, case.label)
                cut = " ..." * (len(attempt.printed) > 1500)
                finding.printed = attempt.printed[:1500].rstrip() + cut
            break
    return report
