"""Running all of an exercise's trials, and reporting on them. This happens in a worker process."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from ..._hooks.arithmetic import PRODUCT
from . import coverage, plans
from .attempt import Attempt
from .diagnose import diagnose
from .dimensions import ExampleFamily
from .errors import API_MOVED, INTERPRETER_LIMIT, NOT_WRITTEN
from .examiner import BadReference, Examiner, Failure
from .front_end import has_large_tiles
from .refusals import describe_error, is_a_kernels_own
from .report import FAILED, NOT_ATTEMPTED, NOT_CHECKED, PASSED, Finding, Report
from .reproduce import describe_trial
from .shrinking import shrink
from .spec import Exercise
from .state import excerpt
from .trials import Family, LessonFamily, Trial

_STATUS = {NOT_WRITTEN: NOT_ATTEMPTED, INTERPRETER_LIMIT: NOT_CHECKED, API_MOVED: NOT_CHECKED}
_MOST_LANES_TO_COMPILE = 2**14  # a larger block can take the assembler minutes
_HIDDEN_ADDRESSES = (
    "addresses. This Triton release hides them from the checker, so a stray load or two programs "
    "writing one element would go unseen. The values were checked."
)


class Plan(NamedTuple):
    """For the compiler and the GPU to try: what the interpreter passed, or could not run."""

    trials: list[Trial]
    with_large_tiles: list[Trial]
    has_products: bool


class Verdict(NamedTuple):
    report: Report
    plan: Plan | None = None
    left_out: Sequence[str] = ()  # the caller's own inputs that were too large


def judge(device: torch.device, find: Callable[[], Exercise], function: Any) -> Verdict:
    exercise = find()
    family: Family | None = LessonFamily(exercise.grows) if exercise.grows else None
    made = ExampleFamily(exercise, exercise.example) if exercise.example else None
    if made:
        family, exercise = made, replace(exercise, has_products=made.reference.multiplies)
    examiner = Examiner(device, exercise, function)
    try:
        plans.try_the_cases(examiner)
        if made and exercise.example:
            plans.try_variants(examiner, made, exercise.example)
        elif isinstance(family, LessonFamily):
            plans.try_a_lessons_sizes(examiner, family)
        else:
            plans.try_configs(examiner, None)
        plans.try_other_garbage(examiner)
    except BadReference as error:
        return Verdict(Report(exercise.name, NOT_CHECKED, Finding("reference-failed", str(error))))
    except Failure as failure:
        failure = shrink(examiner, family, failure) if family and failure.can_shrink else failure
        report = _failed(failure)
        in_doubt = report.cause == "error" and is_a_kernels_own(failure.attempt.error)
        return Verdict(report, Plan([failure.trial], [], False) if in_doubt else None)
    report = _passed(examiner, made)
    plan = _plan(examiner, family) if report.passed else None
    return Verdict(report, plan, _cases_left_out(examiner))


def judge_again(
    device: torch.device, find: Callable[[], Exercise], function: Any, plan: Plan
) -> Verdict:
    """The interpreter's trials on the GPU, and the cases that only a GPU can run."""
    examiner = Examiner(device, replace(find(), has_products=plan.has_products), function)
    cases = enumerate(examiner.exercise.cases)
    try:
        for trial in plan.trials + [Trial(c.label, i) for i, c in cases if c.compiled_only]:
            examiner.run(trial)
    except BadReference as error:
        finding = Finding("reference-failed", str(error))
        return Verdict(Report(examiner.exercise.name, NOT_CHECKED, finding))
    except Failure as failure:
        return Verdict(_failed(failure))
    gaps = list(coverage.describe_refusals(examiner))
    report = Report(examiner.exercise.name, PASSED, _usual_gaps=gaps)
    return Verdict(report, plan, _cases_left_out(examiner))


def _cases_left_out(examiner: Examiner) -> list[str]:
    labels = dict.fromkeys(trial.label for trial in examiner.too_large if trial.case is not None)
    return [f"{label} itself, which is too large." for label in labels]


def _failed(failure: Failure) -> Report:
    from ..._hooks.interpreter import repairs_left_out

    trial, attempt = failure.trial, failure.attempt
    try:
        finding = diagnose(attempt)
    except Exception as error:  # an instructor's formula, say. The verdict stands without a cause
        sentence = "The result is wrong, and the search for a cause broke down."
        finding = Finding("undiagnosed", sentence, evidence=describe_error(error))
    status = _STATUS.get(finding.cause, FAILED)
    if status == FAILED:
        describe_trial(finding, attempt.exercise, trial, attempt.args)
        finding.printed = excerpt(attempt.printed, is_endless=finding.cause == "timeout")
        finding.in_package = finding.line in _lines_of_the_package(attempt)
    report = Report(attempt.exercise.name, status, finding)
    if status == FAILED and attempt.sees_addresses and (unrepaired := repairs_left_out()):
        report._note = (
            f"This Triton release's interpreter may differ from a GPU in its {', '.join(unrepaired)}"
            ", so the fault may not be yours."
        )
    return report


def _lines_of_the_package(attempt: Attempt) -> set[str]:
    lines = {access.line for access in attempt.accesses}
    lines |= {line for launch in attempt.launches for line in launch.arithmetic.values()}
    return {str(line) for line in lines if line and line.in_package}


def _passed(examiner: Examiner, family: ExampleFamily | None) -> Report:
    exercise, attempts = examiner.exercise, [attempt for _, attempt in examiner.passed]
    if finding := coverage.why_it_is_no_pass(examiner):
        refusals = list(coverage.describe_refusals(examiner))
        return Report(exercise.name, NOT_CHECKED, finding, refusals)
    launches = [launch for attempt in attempts for launch in attempt.launches]
    report = Report(exercise.name, PASSED)
    report._own_kernel = any(not launch.from_package for launch in launches)
    if exercise.forbids_the_package and not report._own_kernel:
        report._note = (
            "This only calls the package's finished kernel. The values are right, but "
            "`ffn-tutorial grade` will fail it: the exercise asks for a kernel of your own."
        )
    report._unchecked += coverage.limits_of_the_grid(examiner)
    if examiner.device.type == "cpu" and launches and not attempts[0].sees_addresses:
        report._unchecked.append(_HIDDEN_ADDRESSES)
    if exercise.needs_kernel:
        report._usual_gaps = list(coverage.list_gaps(examiner, family))
    if examiner.may_refuse:
        report._checked = coverage.describe_coverage(examiner)
    return report


def _plan(examiner: Examiner, family: Family | None) -> Plan:
    trials, large, has_products = [], [], examiner.exercise.has_products
    for trial, attempt in examiner.passed:
        lanes = max((access.offsets.size for access in attempt.accesses), default=0)
        is_a_repeat = trial.setting.while_tuning or trial.setting.garbage_phase
        if is_a_repeat or (trial.is_extreme and lanes > _MOST_LANES_TO_COMPILE):
            continue
        trials.append(trial)
        may_be_refused = trial.is_extreme or trial.style.dtype or trial.setting.config
        if not may_be_refused and has_large_tiles(attempt):
            large.append(_aligned(trial, family))
        if examiner.exercise.example:
            has_products |= any(PRODUCT in launch.arithmetic for launch in attempt.launches)
    trials += [trial for trial in examiner.too_large if trial.case is not None]
    return Plan(trials, large, has_products)


def _aligned(trial: Trial, family: Family | None) -> Trial:
    """Only loads that the compiler knows to be aligned get a buffer for each stage."""
    if family is None or trial.case is not None:
        return trial
    odd = {name: 16 * step for name, step in family.steps.items() if trial.sizes[name] % 16}
    aligned = family.trial("round sizes", {**trial.sizes, **odd}, trial.style)
    return replace(aligned, setting=trial.setting)
