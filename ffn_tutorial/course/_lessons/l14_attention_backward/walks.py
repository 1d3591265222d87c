"""Whether a causal kernel walks the right queries: all that see its keys, and no tile of the rest."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Mistake


class _Walk(NamedTuple):
    """One program's."""

    first_key: int  # of those whose dv it writes
    tiles: list[range]  # the queries of each load of dout


def _walks(attempt: Attempt) -> Iterator[_Walk]:
    _, n_tokens, width = attempt.args[0].shape
    if len(attempt.launches) != 1 or attempt.strays or attempt.collision:
        return
    keys: dict[tuple[int, ...], list[int]] = defaultdict(list)
    tiles: dict[tuple[int, ...], list[range]] = defaultdict(list)
    for access in (access for access in attempt.accesses if access.active.any()):
        tokens = access.index[access.active] // width % n_tokens
        if access.kind == "store":
            keys[access.program].append(int(tokens.min()))
        elif attempt.parameter_of(access.region) == "dout":
            tiles[access.program].append(range(tokens.min(), tokens.max() + 1))
    yield from (_Walk(min(firsts), tiles[program]) for program, firsts in keys.items())


def _reads(walk: _Walk, query: int) -> bool:
    return any(query in tile for tile in walk.tiles)


def _stops_early(attempt: Attempt) -> bool:
    last = attempt.args[0].shape[1] - 1
    return any(_reads(walk, walk.first_key) and not _reads(walk, last) for walk in _walks(attempt))


def _misses_the_diagonal(attempt: Attempt) -> bool:
    return any(not _reads(walk, walk.first_key) for walk in _walks(attempt))


def _visits_empty_tiles(attempt: Attempt) -> bool:
    return any(tile.stop <= walk.first_key for walk in _walks(attempt) for tile in walk.tiles)


WALK_MISTAKES = [
    Mistake(
        "diagonal-missed",
        "A program's loop leaves out the first queries that look at its keys.",
        "A token looks at itself. Which query is the first to see this program's first key?",
        _misses_the_diagonal,
    ),
    Mistake(
        "loop-stops-early",
        "A program's loop does not reach the last query, and the last query looks at every key.",
        "In the forward pass a program walks along a row of tiles. Which way does this one walk?",
        _stops_early,
    ),
]

NOT_SKIPPED = Mistake(
    "tiles-not-skipped",
    "The values are right, but the loop visits tiles in which the mask keeps nothing.",
    "No query before this program's first key can see any of its keys. Where can the loop start?",
    _visits_empty_tiles,
)
