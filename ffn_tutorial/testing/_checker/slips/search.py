"""Trying edits, likeliest first, until one makes the result right."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._hooks.guard import ApiMoved
from ..attempt import Attempt
from ..report import Finding
from ..variants import grown, mild, sizes_in
from .edit import Edit, with_habits
from .expressions import expression_edits
from .loops import loop_edits
from .names import name_edits
from .source import Source
from .survey import Survey, survey
from .trials import Program, Trials, measures_of, work_of
from .wording import WORDING

_BUDGET = 22_000  # of work, as `trials` counts it: two or three seconds
_FEWEST_TRIES = 8

# The slips that say more than "out of bounds" or "never written" does.
_BEHIND_MEMORY_FAULTS = {
    "wrong-variable", "arguments-swapped", "wrong-argument", "wrong-grid-axis", "wrong-broadcast",
    "wrong-step", "wrong-loop-range", "updated-too-early", "stride-missing", "offset-missing",
    "extra-offset", "wrong-operator", "operands-swapped", "division-rounds-wrongly",
}  # fmt: skip


class _Focus(NamedTuple):
    """One program that goes wrong. Running it alone is a quick way to rule an edit out."""

    program: Program
    place: int | None  # of a wrong value that it stored, in the flattened output

    def is_mended_in(self, trial: Attempt | None) -> bool:
        if trial is None or [x.shape for x in trial.outputs] != [x.shape for x in trial.expected]:
            return False
        if any(access.outside.any() for access in trial.accesses):
            return False
        return self.place is None or not trial.wrong.flatten()[self.place]


def _focus(attempt: Attempt) -> _Focus | None:
    """None unless the programs are several, and independent of each other."""
    if len(attempt.launches) != 1 or math.prod(attempt.launches[0].grid) == 1:
        return None
    stores = [access for access in attempt.accesses if access.kind != "load"]
    if len(attempt.outputs) != 1 or any(store.kind != "store" for store in stores):
        return None
    if stray := next((access for access in attempt.accesses if access.outside.any()), None):
        return _Focus(stray.program, None)
    for place in attempt.wrong.flatten().nonzero()[:1, 0].tolist():
        for store in stores:
            if store.region.shape == attempt.output.shape and place in store.index[store.active]:
                return _Focus(store.program, place)
    return None


def _addresses_look_wrong(attempt: Attempt) -> bool:
    """Whether an access strays, or a part of some tensor is never touched."""
    for launch in attempt.launches:
        for region in launch.regions:
            hits = [a.index[a.active] for a in launch.accesses if a.region == region]
            touched = np.unique(np.concatenate([np.empty(0, int), *hits]))
            if len(touched) != region.size or -1 in touched:
                return True
    return False


def _edits(attempt: Attempt, surveys: Sequence[Survey]) -> Iterator[tuple[Source, Edit]]:
    for one in surveys:
        names = name_edits(one, measures_of(attempt.args))
        proposed = [*loop_edits(one), *expression_edits(one), *names]
        yield from ((one.source, edit) for edit in with_habits(proposed))


def _in_order(attempt: Attempt, edits: Iterator[tuple[Source, Edit]]) -> list[tuple[Source, Edit]]:
    in_addresses = _addresses_look_wrong(attempt)
    return sorted(edits, key=lambda e: e[1].rank + 1.5 * (e[1].of_addresses != in_addresses))


def _repairs(trials: Trials, edits: Sequence[tuple[Source, Edit]]) -> Iterator[tuple[Source, Edit]]:
    """The edits that make the result right, on the attempt's values and on others."""
    attempt = trials.attempt
    focus, others = _focus(attempt), mild(attempt.args)
    tried = {source.text for source, _ in edits}
    for source, edit in edits:
        if trials.left <= 0:
            return
        if (text := source.edited(edit.changes)) in tried:
            continue
        tried.add(text)
        if focus and not focus.is_mended_in(trials.run(source, text, attempt.args, focus.program)):
            continue
        if all(_is_clean(trials.run(source, text, args)) for args in (attempt.args, others)):
            yield source, edit


def _is_clean(trial: Attempt | None) -> bool:
    return trial is not None and trial.is_clean


def _refutes(trial: Attempt | None, edit: Edit) -> bool:
    if trial is None or trial.is_clean:  # an input that the reference refuses proves nothing
        return False
    # A kernel may be meant for some sizes only, and no edit of its arithmetic is to blame for that.
    is_beyond_the_kernel = not trial.outputs or _addresses_look_wrong(trial)
    return edit.of_addresses or not is_beyond_the_kernel


def _finding(source: Source, edit: Edit) -> Finding:
    sentence, hint = WORDING[edit.cause]
    return Finding(edit.cause, sentence.format(edit.what), hint, str(source.line_of(edit.site)))


def _block_round(attempt: Attempt, size: int) -> int:
    """The side of a block that holds a whole dimension of this size, or 0."""
    for active in (access.active for access in attempt.accesses):
        for axis, side in enumerate(active.shape):
            if np.moveaxis(active, axis, 0).reshape(side, -1).any(1).sum() == size:
                return side
    return 0


def _other_sizes(attempt: Attempt, surveys: Sequence[Survey]) -> list[list[Any]]:
    """Each dimension grown in turn: beyond its block, if there is a loop to be turned by that."""
    has_loop = any(one.has_loop for one in surveys)
    return [
        grown(attempt.args, size, 2 + has_loop * _block_round(attempt, size) // size)
        for size in sizes_in(attempt.args)
    ]


def _search(attempt: Attempt, memory_fault: bool) -> Finding | None:
    surveys = survey(attempt)
    edits = _in_order(attempt, _edits(attempt, surveys))
    if memory_fault:
        edits = [(s, e) for s, e in edits if e.of_addresses and e.cause in _BEHIND_MEMORY_FAULTS]
    trials = Trials(attempt, surveys, _BUDGET // 2 if memory_fault else _BUDGET)
    larger = _other_sizes(attempt, surveys)
    for source, edit in _repairs(trials, edits):
        # Small sizes agree by chance, and a loop that turns once hides much, so try larger ones.
        text = source.edited(edit.changes)
        if not any(_refutes(trials.run(source, text, args), edit) for args in larger):
            return _finding(source, edit)
    return None


def find_slip(attempt: Attempt, memory_fault: bool = False) -> Finding | None:
    """The one small mistake in the user's kernels that explains the attempt, if one is found.

    memory_fault: one has been found, so look only for what would say more than it does.
    """
    # An edit may point anywhere, so it is run only where each address is seen, and can be stopped.
    if attempt.device.type != "cpu" or not attempt.accesses:
        return None
    if work_of(attempt) > _BUDGET // _FEWEST_TRIES:
        return None
    try:
        return _search(attempt, memory_fault)
    except ApiMoved:
        return None
