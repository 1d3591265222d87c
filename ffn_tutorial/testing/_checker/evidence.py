"""What a report shows of a failed attempt: the input, the facts, the line and the picture."""

import numpy as np

from .attempt import Attempt
from .maps import Cell, Map
from .places import drawn_shape, places_of
from .races import Conflict
from .trace import Access, Launch

_MASKED = 4  # cells


def _launch_of(attempt: Attempt, access: Access) -> Launch:
    return next(x for x in attempt.launches if any(a is access for a in x.accesses))


def program_of(attempt: Attempt, access: Access) -> str:
    """A program's id, without the last axes if its grid does not use them."""
    grid = _launch_of(attempt, access).grid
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
        lanes, first_lane = ("lane", "") if offsets.size == 1 else ("lanes", "the first ")
        facts.append(
            f"Program {program_of(attempt, stray)}{turn} has {offsets.size} unmasked {lanes} "
            f"outside `{region.name}`, {first_lane}at offset {offsets[0]}. That tensor has shape "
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
            count = int(wrong.sum())
            are, first_value = ("is", "It") if count == 1 else ("are", "The first")
            facts.append(
                f"{count} of {wrong.numel()} value{'s' * (wrong.numel() > 1)}{result} {are} wrong"
                f"{never}. {first_value} is at {list(place)}: got {got}, expected {expected}."
            )
    return "\n".join(facts)


def suspect_line(attempt: Attempt) -> str:
    """The line of a faulty access. Wrong arithmetic has no one line that can be known."""
    if attempt.strays:
        return attempt.strays[0].source
    return attempt.collision.second.source if attempt.collision else ""


def maps_of(attempt: Attempt) -> list[Map]:
    maps = []
    if attempt.strays:
        maps.append(_map_of_a_stray(attempt, attempt.strays[0]))
    if attempt.collision is not None:
        maps.append(_map_of_a_collision(attempt.collision))
    if not attempt.values_are_right and attempt.wrong.ndim > 0:
        maps.append(_map_of_the_output(attempt))
    return maps


def _map_of_a_stray(attempt: Attempt, stray: Access) -> Map:
    (places,) = places_of([stray], _launch_of(attempt, stray).accesses)
    used = stray.active.ravel()
    # Masked lanes are no fault, and get only a little room beyond the others.
    rows, cols = (
        np.clip(at, min(at[used].min(), 0) - _MASKED, max(at[used].max(), size - 1) + _MASKED)
        for at, size in zip(places[:2], drawn_shape(stray.region.shape), strict=True)
    )
    lanes = Map.blank(stray.region, [places._replace(rows=rows, cols=cols)])
    lanes.name = f"That {stray.kind} of program {program_of(attempt, stray)}, on {lanes.name}"
    lanes.add(stray, places)
    return lanes


def _map_of_a_collision(collision: Conflict) -> Map:
    region = collision.first.region
    elements = Map.blank(region)
    elements.name = f"The stores that meet, on {region.name}"
    index = region.locate(collision.addresses)
    elements.cells.flat[index[index >= 0]] = Cell.WRITTEN_TWICE
    return elements


def _map_of_the_output(attempt: Attempt) -> Map:
    shape = tuple(attempt.wrong.shape)
    cells = np.full(shape, Cell.RIGHT, dtype=np.uint8)
    cells[attempt.wrong.numpy()] = Cell.WRONG
    cells[attempt.unwritten.numpy()] = Cell.UNWRITTEN
    name = "Your output"
    if len(attempt.outputs) > 1:
        name += ": " + attempt.output_names[attempt.which].replace("`", "")
    return Map(name, str(shape), shape, cells.reshape(drawn_shape(shape)))
