"""Symptoms that show in the output itself, when it is laid beside the right one."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .._compare import finite_part
from .attempt import Attempt
from .report import Finding
from .variants import sizes_in

_FEWEST = 3  # values that must agree before a fitted number says anything


def _pair(attempt: Attempt) -> tuple[Tensor, Tensor]:
    return attempt.output.double(), attempt.expected[attempt.which].double()


def _equals(attempt: Attempt, values: Tensor) -> bool:
    """Whether the wrong output is these values, to within rounding."""
    outputs = [values if i == attempt.which else x for i, x in enumerate(attempt.outputs)]
    return attempt.is_near([x.double() for x in outputs])


def relative_error(attempt: Attempt) -> float:
    """The largest error, over the largest right value."""
    got, want = _pair(attempt)
    error = (got - want)[attempt.wrong].abs().nan_to_num(math.inf, math.inf).max()
    return float(error / finite_part(want).abs().max())


def is_close(attempt: Attempt) -> bool:
    return attempt.output.is_floating_point() and relative_error(attempt) < 0.01


def _named_inputs(attempt: Attempt) -> list[tuple[int, str, Tensor]]:
    named = enumerate(zip(attempt.exercise.parameters, attempt.args, strict=False))
    return [(place, name, x) for place, (name, x) in named if isinstance(x, Tensor)]


# Something else was computed


def all_zeros(attempt: Attempt) -> Finding | None:
    if attempt.output.double().any():
        return None
    return Finding(
        "all-zeros",
        "The result is all zeros.",
        "Does your result reach the store, and the store the tensor that you return? Is a mask never "
        "true, or does a loop never turn?",
    )


def input_copied(attempt: Attempt) -> Finding | None:
    for _, name, x in _named_inputs(attempt):
        if x.shape == attempt.output.shape and _equals(attempt, x):
            sentence = f"The result is a plain copy of `{name}`."
            return Finding(
                "input-copied", sentence, "Is what you store the value that you computed?"
            )
    return None


def results_swapped(attempt: Attempt) -> Finding | None:
    for other, values in enumerate(attempt.expected):
        if other != attempt.which and _equals(attempt, values):
            return Finding(
                "results-swapped",
                f"Result {attempt.which + 1} holds what result {other + 1} should.",
                "Follow each value to its store, and each pointer back to the launcher's return.",
            )
    return None


def _reference_gives(attempt: Attempt, change: Any) -> bool:
    """Whether the output is the right one for the arguments that `change` makes of these."""
    try:
        return attempt.looks_like(lambda *args: attempt.exercise.reference(*change(list(args))))
    except Exception:  # the reference refuses them
        return False


def inputs_swapped(attempt: Attempt) -> Finding | None:
    for (i, a, x), (j, b, y) in itertools.combinations(_named_inputs(attempt), 2):
        order = [{i: j, j: i}.get(place, place) for place in range(len(attempt.args))]
        if x.shape == y.shape and _reference_gives(attempt, lambda v, o=order: [v[k] for k in o]):
            return Finding(
                "inputs-swapped",
                f"`{a}` and `{b}` are swapped: each is used where the other belongs.",
                "Follow each of them from the launcher's parameters to the line that uses it.",
            )
    return None


def _blocks(attempt: Attempt) -> list[int]:
    """The sides of the blocks that were loaded or stored, or else all the usual ones."""
    sides = {side for access in attempt.accesses for side in access.active.shape}
    return sorted(sides - {1}) or [2**power for power in range(2, 14)]


def one_chunk_counts(attempt: Attempt) -> Finding | None:
    """The output is the right one for inputs that are cut short along a summed dimension."""

    def cut(x: Any, size: int, part: slice) -> Any:
        if not isinstance(x, Tensor):
            return x
        return x[tuple(part if side == size else slice(None) for side in x.shape)]

    for size, block in itertools.product(sizes_in(attempt.args), [*_blocks(attempt), 1]):
        last = (size - 1) // block * block
        parts = {
            "only-first-chunk": (slice(block), "What moves the loads on to the next chunk?"),
            "only-last-chunk": (
                slice(last, size),
                "Does each turn add to the result, or replace it?",
            ),
            "last-chunk-dropped": (slice(last), "How many turns does the loop need, and make?"),
        }
        for cause, (part, hint) in parts.items() if block < size else ():
            if _reference_gives(attempt, lambda v, s=size, p=part: [cut(x, s, p) for x in v]):
                start, stop, _ = part.indices(size)
                sentence = f"Of the {size} terms of each result, only {start} to {stop - 1} count."
                return Finding(cause, sentence, hint)
    return None


# The right values, in other places


def _rearrangements(want: Tensor) -> Iterator[tuple[str, str, Tensor]]:
    if want.ndim >= 2:
        rows, columns = want.shape[-2:]
        sentence = "Rows and columns are exchanged: the right values are there, but transposed."
        yield "transposed", sentence, want.mT.reshape(want.shape)
        yield "transposed", sentence, want.reshape(*want.shape[:-2], columns, rows).mT
    for axis, size in enumerate(want.shape):
        yield (
            "reversed",
            f"The right values are in reverse order along axis {axis}.",
            want.flip(axis),
        )
        for shift in (1, -1, 2, -2) if size > _FEWEST else ():
            sentence = f"The right values are shifted by {shift} along axis {axis}."
            yield "shifted", sentence, want.roll(shift, axis)


def misplaced(attempt: Attempt) -> Finding | None:
    got, want = _pair(attempt)
    hint = "Compare the offsets of your loads with those of your store, and each index with its stride."
    for cause, sentence, values in _rearrangements(want):
        if _equals(attempt, values):
            return Finding(cause, sentence, hint)
    ranks = got.flatten().argsort().argsort()
    if _equals(attempt, want.flatten().sort().values[ranks].view(want.shape)):
        return Finding("permuted", "The right values are all there, but in other places.", hint)
    return None


def all_alike(attempt: Attempt) -> Finding | None:
    got, want = _pair(attempt)
    for axis, name in ((-2, "row"), (-1, "column")) if got.ndim >= 2 else ((0, "element"),):
        if got.ndim == 0 or (want == want.narrow(axis, 0, 1)).all():
            continue
        if (got == got.narrow(axis, 0, 1)).all():
            return Finding(
                f"{name}s-alike",
                f"Every {name} of the result is the same.",
                f"What in the offsets of your loads changes from one {name} to the next?",
            )
    return None


# The right values, scaled or offset


def _factor(got: Tensor, want: Tensor, axes: tuple[int, ...]) -> Tensor:
    return (got * want).sum(axes, keepdim=True) / want.square().sum(axes, keepdim=True)


def _in_words(factor: float) -> str:
    if abs(factor - 1) < 0.01:
        return f"{factor:.7g} times"
    return f"{factor:.4g} times" if abs(factor) > 1 else f"1/{1 / factor:.4g} of"


def scaled(attempt: Attempt) -> Finding | None:
    got, want = _pair(attempt)
    if _equals(attempt, -want):
        hint = "Look at the order of each subtraction, and at each minus sign."
        return Finding("wrong-sign", "Every value has the right size, and the wrong sign.", hint)
    factor = float((got * want).sum() / want.square().sum())
    if not math.isfinite(factor) or factor == 0 or not _equals(attempt, factor * want):
        return None
    ratio = max(abs(factor), 1 / abs(factor))
    is_whole = ratio > 1.5 and abs(ratio - round(ratio)) < 1e-6
    if want.count_nonzero() < _FEWEST and not is_whole:
        return None
    return Finding(
        "constant-factor",
        f"The result is off by a constant factor: each value is {_in_words(factor)} the right one.",
        "Where could that number come from? Compare it with the sizes, the blocks and the constants.",
    )


def offset(attempt: Attempt) -> Finding | None:
    got, want = _pair(attempt)
    amount = float((got - want).mean())
    if want.numel() < _FEWEST or not math.isfinite(amount) or not _equals(attempt, want + amount):
        return None
    return Finding(
        "constant-offset",
        f"The result is off by a constant: {amount:.4g} is added to every value.",
        "Is a term missing, or added twice? What does a sum start from, and what do masked lanes add?",
    )


def off_by_line(attempt: Attempt) -> Finding | None:
    """Each row, or each column, has a factor or an offset of its own."""
    got, want = _pair(attempt)
    for axis, name in ((-1, "row"), (-2, "column")) if got.ndim >= 2 else ():
        if got.shape[axis] < _FEWEST or not got.isfinite().all():
            continue
        factors = _factor(got, want, (axis,)).nan_to_num(1.0)
        hint = f"Which value does a whole {name} share? Print it, and work it out by hand."
        if factors.all() and _equals(attempt, want * factors):
            sentence = (
                f"Each {name} is the right one times a factor of its own, so the mistake is in "
                f"what the whole {name} is multiplied or divided by."
            )
            return Finding(f"factor-per-{name}", sentence, hint)
        if _equals(attempt, want + (got - want).mean(axis, keepdim=True)):
            sentence = f"Each {name} is the right one plus an amount of its own."
            return Finding(f"offset-per-{name}", sentence, hint)
    return None


# Only a part is wrong


def _wrong_along(attempt: Attempt) -> Iterator[tuple[str, Tensor]]:
    """For each axis, the name of its steps, and whether each step holds a wrong value."""
    wrong = attempt.wrong
    names = {1: ["element"], 2: ["row", "column"]}.get(wrong.ndim)
    for axis, size in enumerate(wrong.shape):
        name = names[axis] if names else f"axis-{axis} slice"
        yield name, wrong.movedim(axis, 0).reshape(size, -1).any(1)


def part_wrong(attempt: Attempt) -> Finding | None:
    for name, wrong in _wrong_along(attempt):
        first, size = int(wrong.int().argmax()), len(wrong)
        if first == 0 or wrong[first:].double().mean() < 0.9:
            continue
        where = f"{name}s from {first} on are wrong, and those before are right"
        if first in _blocks(attempt):
            hint = (
                "What changes from the first program, or the first turn of a loop, to the second?"
            )
            return Finding(
                "only-first-block-right", f"Only the first block is right: {where}.", hint
            )
        is_mostly_wrong = attempt.wrong.double().mean() > 0.4
        if first == 1 and size > 2 and attempt.wrong.ndim > 1 and is_mostly_wrong:
            hint = f"Index 0 hides a wrong stride. Where does {name} 1 of each tensor start?"
            return Finding("only-first-row-right", f"Only the first {name} is right.", hint)
        if any(first == size // block * block for block in _blocks(attempt)):
            hint = "Work out each mask, and what the masked lanes hold, for the last block."
            return Finding("tail-wrong", f"Only the last, partial block is wrong: {where}.", hint)
    return None


# When nothing more can be said


def not_finite(attempt: Attempt) -> Finding | None:
    lost = attempt.output[attempt.wrong].double()
    if lost.isnan().any():
        return Finding(
            "nan",
            "The result holds NaN where it should hold a number.",
            "NaN comes from 0 / 0, inf - inf, 0 * inf, the root or log of a negative number, or memory "
            'that was never set. Masked lanes count too. Find the first with print("x", x).',
        )
    if lost.isinf().any():
        return Finding(
            "infinity",
            "The result holds an infinity where it should not.",
            "It comes from a division by 0, an overflow, log(0), or a masked lane's `other=`. "
            'Find the first with print("x", x).',
        )
    return None


def nearly_right(attempt: Attempt) -> Finding | None:
    if not is_close(attempt):
        return None
    got = attempt.output
    for dtype in (torch.bfloat16, torch.float16) if got.element_size() >= 4 else ():
        if got.numel() >= _FEWEST and torch.equal(got, got.to(dtype).to(got.dtype)):
            return Finding(
                "rounded-to-half",
                "The result is rounded to half precision on the way, though its dtype is wider.",
                "Look for a hard-coded dtype. tl.store converts to the output's dtype by itself.",
            )
    return Finding(
        "nearly-right",
        f"The values are close, but not close enough: off by up to {relative_error(attempt):.1g} "
        "of the largest.",
        "That suggests a step in half precision, a rounded constant, an approximation, or a small "
        "term that is out of place.",
    )
