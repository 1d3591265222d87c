"""Running trials until one fails, and keeping the record of the others."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..._machine.environment import half_dtype
from .attempt import Attempt
from .call import Setting
from .diagnose import symptom
from .errors import INTERPRETER_LIMIT, explain_error
from .expected import as_given
from .gpu_faults import impossible_launch
from .outcome import on_the_cpu
from .refusals import broke_the_gpu, describe_error, is_refusal, is_too_large_for_a_gpu
from .spec import Exercise
from .trace import TooMuchWork, tensors_in
from .trials import Trial

MOST_ELEMENTS = {"cpu": 2**22, "cuda": 2**24}  # in all of a trial's inputs, when it may be left out
_WORK_OF_A_TRIAL, _WORK_OF_AN_ELEMENT = 0.005, 2e-8
_MOST_WORK_OF_AN_EXAMPLE = 3.0


class Failure(Exception):
    def __init__(self, trial: Trial, attempt: Attempt, can_shrink: bool = True) -> None:
        self.trial, self.attempt, self.can_shrink = trial, attempt, can_shrink


class BadReference(Exception):
    """The reference raised on an input that the caller gave."""


class Examiner:
    def __init__(self, device: torch.device, exercise: Exercise, function: Any) -> None:
        self.device, self.exercise, self.function = device, exercise, function
        self.may_refuse = exercise.example is not None and exercise.example.may_refuse
        self.budget = 9.0 if self.may_refuse else 1.8  # work left for inputs that the checker makes
        self.most_work = self.budget / 3  # for any one of them
        self.passed: list[tuple[Trial, Attempt]] = []
        self.refused: list[tuple[Trial, str]] = []
        self.too_large: list[Trial] = []
        self._says_cuda = exercise.example is not None  # as it would on a GPU

    def run(self, trial: Trial) -> Attempt | None:
        """None if the trial was left out or refused. Raises `Failure` if it failed."""
        attempt = self.attempt(trial)
        if attempt is None:
            return None
        if attempt.error is not None and self._excuses(trial, attempt.error):
            self.refused.append((trial, describe_error(attempt.error)))
            return None
        attempt.setting = replace(attempt.setting, most_work=math.inf)
        trial = replace(trial, setting=attempt.setting)
        if symptom(attempt):
            raise Failure(trial, attempt)
        self.passed.append((trial, attempt))
        return attempt

    def attempt(self, trial: Trial) -> Attempt | None:
        """None if the input is invalid, or too large."""
        is_made, is_general = trial.case is None, self.exercise.example is not None
        most_work = min(self.most_work, self.budget, trial.setting.most_work)
        if not is_made:
            most_work = _MOST_WORK_OF_AN_EXAMPLE if is_general else math.inf
        if most_work <= 0:
            self.too_large.append(trial)
            return None
        if (args := self._arguments(trial)) is None:
            return None
        elements = sum(x.numel() for x in tensors_in(args))
        if elements > MOST_ELEMENTS[self.device.type] and (is_made or is_general):
            self.too_large.append(trial)
            return None
        if is_general and is_made and not self._is_valid(args):
            return None
        setting = replace(trial.setting, most_work=most_work, says_cuda=self._says_cuda)
        attempt = self._wherever_it_runs(
            Attempt(self.exercise, self.function, args, self.device, setting)
        )
        if (is_made or is_general) and self.device.type == "cpu":
            self.budget -= attempt.work + _WORK_OF_A_TRIAL + elements * _WORK_OF_AN_ELEMENT
        if _ran_out_of_work(attempt.error) and not impossible_launch(attempt):
            self.too_large.append(trial)
            return None
        if is_general and not is_made:
            self._require_reference(trial, attempt)
        return attempt

    def start(self, trial: Trial) -> Attempt | None:
        """An attempt that is stopped at its first access, to see how a large input is launched."""
        if (args := self._arguments(trial)) is None or self.device.type != "cpu":
            return None
        if not self.passed[0][1].sees_addresses:  # nothing would stop it
            return None
        setting = Setting(most_work=0, says_cuda=self._says_cuda)
        return Attempt(self.exercise, self.function, args, self.device, setting)

    def require_a_launch(self, trial: Trial) -> None:
        attempt = self.start(trial)
        if attempt is None or (_ran_out_of_work(attempt.error) and not impossible_launch(attempt)):
            return
        if symptom(attempt):
            raise Failure(trial, attempt, can_shrink=False)

    def run_again(self, trial: Trial, first: Attempt) -> None:
        """What a launcher keeps from one call must not show in the next."""
        second = first.again()
        second.earlier = first
        if symptom(second):
            raise Failure(trial, second, can_shrink=False)

    def _arguments(self, trial: Trial) -> tuple[Any, ...] | None:
        try:
            args = trial.arguments(self.exercise)
        except RuntimeError:  # more distinct indices than there are places, say
            if not trial.source:
                raise
            return None
        lacks_bf16 = self.device.type == "cuda" and half_dtype(self.device) != torch.bfloat16
        needs_bf16 = any(x.dtype == torch.bfloat16 for x in tensors_in(args))
        return None if lacks_bf16 and needs_bf16 else args

    def _is_valid(self, args: tuple[Any, ...]) -> bool:
        """Whether PyTorch takes the input, and gets through it with no overflow or NaN."""
        try:
            results = on_the_cpu(as_given(self.exercise, args).parts(["returned", "mutated"]))
        except Exception:
            return False
        allows_infinity = any(_has_infinity(a.expected) for _, a in self.passed[:1])
        has_nan = any(bool(x.double().isnan().any()) for x in results)
        return not has_nan and (allows_infinity or not _has_infinity(results))

    def _require_reference(self, trial: Trial, attempt: Attempt) -> None:
        try:
            _ = attempt.expected
        except Exception as error:
            raise BadReference(
                f"The reference raised on {trial.label}: {describe_error(error)}"
            ) from None
        if not attempt.expected:
            raise BadReference(
                "The reference returns nothing. If it works in place, say where, as in mutates=[0]."
            )
        dtypes, count = self.exercise.dtypes, attempt.tolerance.first_gradient
        if dtypes and len(dtypes) != count:
            raise BadReference(
                f"dtypes has {len(dtypes)} entries, and there must be {count}: one an output."
            )

    def _wherever_it_runs(self, attempt: Attempt) -> Attempt:
        """Some launchers need `x.device` to be a GPU, and others compare it with the CPU."""
        if self.passed or self.device.type != "cpu" or attempt.error is None or attempt.work > 0:
            return attempt
        again = attempt.again(says_cuda=not self._says_cuda)
        if again.error is not None and len(again.launches) <= len(attempt.launches):
            return attempt
        self._says_cuda = again.setting.says_cuda
        return again

    def _excuses(self, trial: Trial, error: BaseException) -> bool:
        if trial.case is not None or broke_the_gpu(error):
            return False
        if trial.is_extreme and is_too_large_for_a_gpu(error):
            return True
        if self.passed and explain_error(error).cause == INTERPRETER_LIMIT:
            return True
        return self.may_refuse and (trial.style.dtype is not None or is_refusal(error))


def _ran_out_of_work(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, TooMuchWork) or _ran_out_of_work(error.__cause__)
    )


def _has_infinity(tensors: list[Tensor]) -> bool:
    return any(bool(x.double().isinf().any()) for x in tensors)
