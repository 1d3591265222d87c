"""What a pass covered, what it did not, and whether that is enough to call it one."""

import collections
from collections.abc import Iterator

import torch

from .dimensions import ExampleFamily
from .examiner import Examiner
from .growth import single_turns
from .report import Finding
from .reproduce import describe_input
from .trials import Trial


def why_it_is_no_pass(examiner: Examiner) -> Finding | None:
    """Nothing failed, but nothing much was shown either."""
    if not examiner.passed:
        return Finding(
            "too-large",
            "No input was small enough to check.",
            'Give a smaller example, or leave "sizes" in vary= so that the checker can shrink it.',
        )
    if _most_were_refused(examiner):
        return Finding(
            "inputs-refused",
            "The launcher refused most of the inputs that the checker made.",
            "Say which it takes: sizes={64: [128, 256]} tries those in place of the example's 64, "
            "and cases=[...] gives whole inputs.",
        )
    if examiner.exercise.example and len(_unproven(examiner)) == len(examiner.passed[0][1].outputs):
        return Finding(
            "proves-nothing",
            "This check proves nothing: an output of zeros would have passed it too.",
            "The reference's values are zero, NaN, or lost in its own rounding. Give an example on "
            "which they are not.",
        )
    return None


def _most_were_refused(examiner: Examiner) -> bool:
    """By topic, so that one rule, such as no views, counts once however many inputs it meets."""
    if not examiner.may_refuse:
        return False
    balance = collections.Counter(trial.topic for trial, _ in examiner.refused)
    balance.subtract(trial.topic for trial, _ in examiner.passed)
    refused = {topic: count > 0 for topic, count in balance.items() if topic}
    dimensions = [is_refused for topic, is_refused in refused.items() if "shape" in topic]
    return 2 * sum(refused.values()) > len(refused) or (bool(dimensions) and all(dimensions))


def _unproven(examiner: Examiner) -> list[str]:
    """The outputs for which zeros would have passed every time."""
    names = max((attempt.output_names for _, attempt in examiner.passed), key=len)

    def is_proven(position: int) -> bool:
        for _, attempt in examiner.passed:
            if position < len(attempt.outputs):
                zeros, want = (
                    torch.zeros_like(attempt.outputs[position]),
                    attempt.expected[position],
                )
                if (attempt.tolerance.differs(position, zeros) & ~want.double().isnan()).any():
                    return True
        return False

    return [name for position, name in enumerate(names) if not is_proven(position)]


def limits_of_the_grid(examiner: Examiner) -> Iterator[str]:
    """Only a grid's first axis is unlimited, which matters if each row has a program of its own."""
    sized = [(trial.sizes, attempt.launches) for trial, attempt in examiner.passed if trial.sizes]
    most = examiner.exercise.grows.most if examiner.exercise.grows else {}
    for dimension in sized[0][0] if sized else ():
        varies = len({sizes[dimension] for sizes, _ in sized}) > 2
        if (
            varies
            and most.get(dimension, 2**16) >= 2**16
            and all(
                any(sizes[dimension] in launch.grid[1:] for launch in launches)
                for sizes, launches in sized
            )
        ):
            yield (
                f"{dimension} above 65,535. It lies along the grid's second or third axis, where a "
                "GPU refuses more programs than that. The first axis has room."
            )


def describe_coverage(examiner: Examiner) -> str:
    count = len(examiner.passed)
    configs = len({trial.setting.config for trial, _ in examiner.passed})
    tuned = f", under {configs} autotune configs" if configs > 1 else ""
    return f"{count} input{'s' * (count > 1)}{tuned}."


def list_gaps(examiner: Examiner, family: ExampleFamily | None) -> Iterator[str]:
    exercise, attempts = examiner.exercise, [attempt for _, attempt in examiner.passed]
    yield from describe_refusals(examiner)
    if left_out := [trial for trial in examiner.too_large if trial.case is None]:
        labels = dict.fromkeys(trial.label for trial in left_out)
        yield f"what would take too long to interpret: {'; '.join(list(labels)[:4])}."
    configs = max((launch.config_count for a in attempts for launch in a.launches), default=1)
    if untried := configs - len({attempt.setting.config for attempt in attempts}):
        yield f"{untried} of the {configs} autotune configs."
    for access in single_turns(attempts)[:1]:
        yield f"a second turn of the loop round {access.line}"
    yield f"{_larger_than_tried(examiner)}, where an int32 offset may overflow, and speed."
    if family is None or exercise.example is None:
        return
    yield from (f"{name}, since zeros would have passed for it." for name in _unproven(examiner))
    if exercise.mutates and not attempts[0].compares_mutated:
        names = ", ".join(f"`{exercise.parameters[i]}`" for i in exercise.mutates)
        yield f"what is left in {names}, since the reference does not write there."
    if overwritten := next(filter(None, (a.find_changed_input() for a in attempts)), None):
        yield f"whether it matters that the backward pass overwrites `{overwritten}`."
    if not exercise.gradients:
        yield "gradients." + " Pass gradients=True to compare them." * examiner.may_refuse
    if unvaried := list(_unvaried(examiner, family)):
        yield f"other {', other '.join(unvaried)}."


def _larger_than_tried(examiner: Examiner) -> str:
    sized = [trial.sizes for trial, _ in examiner.passed if trial.sizes]
    limits = [f"{name} = {max(s[name] for s in sized):,}" for name in (sized[0] if sized else ())]
    return f"sizes above {' and '.join(limits)}" if limits else "larger inputs"


def _unvaried(examiner: Examiner, family: ExampleFamily) -> Iterator[str]:
    topics = {trial.topic for trial, _ in (*examiner.passed, *examiner.refused)}
    fixed = family.fixed + [name for name, sizes in family.given.items() if not sizes]
    fixed += [name for name in family.steps if name not in topics]
    if fixed:
        yield f"sizes of {' and '.join(fixed)}"
    if any(1 in x.shape and x.numel() > 1 for x in family.tensors.values()):
        yield "sizes where the example has 1"
    if any(x.shape.count(n) > 1 for x in family.tensors.values() for n in x.shape if n > 1):
        yield "shapes where the example's sizes are equal, which were kept equal"
    yield from (topic for topic in ("strides", "values", "dtypes") if topic not in topics)
    parameters = enumerate(examiner.exercise.parameters)
    varied = {*family.tensors, *(i for trial, _ in examiner.passed for i in trial.style.values)}
    if numbers := [f"`{name}`" for i, name in parameters if i not in varied]:
        yield f"settings of {', '.join(numbers)}"


def describe_refusals(examiner: Examiner) -> Iterator[str]:
    by_topic: dict[str, list[tuple[Trial, str]]] = collections.defaultdict(list)
    for trial, error in examiner.refused:
        by_topic[trial.topic].append((trial, error))
    for (trial, error), *others in by_topic.values():
        shown = describe_input(examiner.exercise, trial.arguments(examiner.exercise), trial.label)
        more = f", and {len(others)} more like it" if others else ""
        yield f"{shown}{more}. It raised {error}"
