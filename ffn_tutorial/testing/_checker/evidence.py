"""What a report shows of a failed attempt: the input, the facts, the line and the picture."""

import numpy as np

from .attempt import Attempt
from .maps import Map
from .trace import Access


def program_of(attempt: Attempt, access: Access) -> str:
    """A program's id, without the last axes if its grid does not use them."""
    grid = next(x.grid for x in attempt.launches if any(a is access for a in x.accesses))
    last = max((axis for axis, size in enumerate(grid) if size > 1), default=0)
    return str(access.program[: last + 1] if last else access.program[0])


def _tell_apart(*values: float) -> list[str]:
    """The values to four digits, or to as many more as it takes for them to differ."""
    for digits in range(4, 10):
        texts = [
            str(int(x)) if x.is_integer() and abs(x) < 1e15 else f"{x:.{digits}g}" for x in values
        ]
        if len(set(texts)) == len(texts):
            break
    return texts


def describe_evidence(attempt: Attempt) -> str:
    facts = []
    if attempt.strays:
        stray = attempt.strays[0]
        offsets, region = stray.offsets[stray.outside], stray.region
        turn = f", on turn {stray.turn + 1} of its loop," if stray.turn else ""
        facts.append(
            f"Program {program_of(attempt, stray)}{turn} has {offsets.size} unmasked lane(s) "
            f"outside `{region.name}`, the first at offset {offsets[0]}. That tensor has shape "
            f"{region.shape} and strides {region.strides}."
        )
    if attempt.collision is not None:
        first, second, _ = attempt.collision
        who = f"Programs {program_of(attempt, first)} and {program_of(attempt, second)}"
        if first is second:
            who = f"Two lanes of program {program_of(attempt, first)}"
        facts.append(f"{who} both store to the same place in `{first.region.name}`.")
    if not attempt.values_are_right:
        wrong, missing = attempt.wrong, attempt.unwritten
        place = tuple(wrong.nonzero()[0].tolist())
        right = attempt.expected[attempt.which]
        got, expected = _tell_apart(float(attempt.output[place]), float(right[place]))
        got = "nothing" if missing[place] else got
        result = f" of {attempt.output_names[attempt.which]}" if len(attempt.outputs) > 1 else ""
        if wrong.ndim == 0:
            facts.append(f"Got {got}, expected {expected}.")
        else:
            never = f" ({int(missing.sum())} never written)" if missing.any() else ""
            facts.append(
                f"{int(wrong.sum())} of {wrong.numel()} values{result} are wrong{never}. "
                f"The first is at {list(place)}: got {got}, expected {expected}."
            )
    return "\n".join(facts)


def suspect_line(attempt: Attempt) -> str:
    """The line of a faulty access. Wrong arithmetic has no one line that can be known."""
    if attempt.strays:
        return str(attempt.strays[0].line or "")
    return str(attempt.collision[1].line or "") if attempt.collision else ""


def draw_maps(attempt: Attempt) -> list[Map]:
    maps = []
    if attempt.strays:
        stray = attempt.strays[0]
        codes = np.where(stray.outside, 2, np.where(stray.active, 0, 1))
        title = f"The lanes of that {stray.kind}, in program {program_of(attempt, stray)}"
        maps.append(Map(title, codes, ("inside the tensor", "masked", "outside the tensor")))
    if attempt.collision is not None:
        first, _, addresses = attempt.collision
        twice = np.zeros(first.region.size + 1, dtype=int)
        twice[first.region.locate(addresses)] = 2
        codes = twice[:-1].reshape(first.region.shape)
        legend = ("one writer at most", "", "written by several programs")
        maps.append(Map(f"The elements of {first.region.name}", codes, legend))
    if not attempt.values_are_right and attempt.wrong.ndim > 0:
        codes = np.where(attempt.unwritten.numpy(), 1, 2 * attempt.wrong.numpy())
        maps.append(Map("Your output", codes, ("right", "never written", "wrong")))
    return maps
