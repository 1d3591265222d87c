"""An op's table of paths: several ways to one result, fastest first.

These are rules, not a tuner. No call times anything, so a new shape never stalls on a search.
"""

from collections.abc import Callable
from typing import NamedTuple


class Path(NamedTuple):
    """Both functions take the same arguments."""

    suits: Callable[..., bool]
    launch: Callable[..., None]


def fastest_of(*paths: Path, otherwise: Callable[..., None]) -> Callable[..., None]:
    """A launcher that takes the first path that suits. `otherwise` suits every input."""

    def launch_first_that_suits(*args: object) -> None:
        for suits, launch in paths:
            if suits(*args):
                return launch(*args)
        return otherwise(*args)

    return launch_first_that_suits if paths else otherwise
