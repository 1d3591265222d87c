"""From an input that fails to a small one that fails in the same way."""

from dataclasses import replace

from .diagnose import symptom
from .dimensions import ExampleFamily
from .examiner import Examiner, Failure
from .growth import blocks_of
from .trials import Family, Sizes


def shrink(examiner: Examiner, family: Family, failure: Failure) -> Failure:
    """No size goes below the family's small one, where mistakes begin to look alike."""
    examiner.budget = examiner.most_work * 2

    def fails_at(sizes: Sizes) -> Failure | None:
        like = failure.trial
        trial = replace(family.trial(like.label, sizes, like.style), setting=like.setting)
        attempt = examiner.attempt(trial)
        if attempt is None or symptom(attempt) != symptom(failure.attempt):
            return None
        return (
            Failure(trial, attempt) if type(attempt.error) is type(failure.attempt.error) else None
        )

    if failure.trial.case is not None:
        is_the_example = isinstance(family, ExampleFamily) and failure.trial.case == 0
        if not is_the_example or not family.steps or failure.attempt.error is not None:
            return failure
        assert isinstance(family, ExampleFamily)
        made = fails_at(family.original)
        if made is None:
            return failure
        failure = Failure(replace(made.trial, label="like your example"), made.attempt)

    original = failure
    for dimension, step in family.steps.items():
        sizes, least = failure.trial.sizes, family.small[dimension]
        edges = {n * block + 1 for block in blocks_of(failure.attempt) for n in (1, 2, 4, 8, 16)}
        smaller = sorted({least, *(step * edge for edge in edges)})
        found = (
            fails_at({**sizes, dimension: n}) for n in smaller if least <= n < sizes[dimension]
        )
        failure = next(filter(None, found), failure)
    if failure is original or "block" not in failure.trial.label:
        return failure
    label = f"cut down from {failure.trial.label}"  # it may fit in one block by now
    return Failure(replace(failure.trial, label=label), failure.attempt)
