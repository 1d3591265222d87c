"""Making the interpreter run only some of a grid's programs, and some of a loop's turns."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from .guard import private_api, replaced
from .interpreter import semantics
from .launches import observe_launches

Grid = tuple[int, int, int]


class EndOfLaunch(BaseException):
    """Ends the launch that is running, and no more. The interpreter would wrap an Exception."""


@contextlib.contextmanager
def running_only(
    programs: Callable[[Grid], Iterator[Grid]], turns: Callable[[range], Iterator[int]]
) -> Iterator[None]:
    """Each launch runs the ids that `programs(grid)` yields, and each `for` loop its `turns`.

    Both are resumed once what they yielded has run, and neither may yield more than there is.
    """
    with private_api("Triton", "interpret a sample of a kernel's programs"):
        from triton.runtime.interpreter import InterpreterBuilder

        start = InterpreterBuilder.set_grid_idx
    chosen: list[Iterator[Grid]] = []

    def start_the_next(builder: Any, *ids: int) -> None:
        if not chosen:
            chosen.append(programs(tuple(builder.grid_dim)))
        if (program := next(chosen[0], None)) is None:
            raise EndOfLaunch
        start(builder, *program)

    @contextlib.contextmanager
    def launch(*_: Any) -> Iterator[None]:
        chosen.clear()
        with contextlib.suppress(EndOfLaunch):
            yield
            for rest in chosen:
                next(rest, None)

    hooks = [(InterpreterBuilder, "set_grid_idx", start_the_next), (semantics, "turns_of", turns)]
    with replaced(hooks), observe_launches(launch):
        yield
