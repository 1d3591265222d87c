"""What a notebook shows when Stop is pressed. This loads nothing heavy, so it can guard an import."""

import contextlib
import sys
import traceback
from collections.abc import Iterator

from .notebook import in_notebook

_STOPPED = "Stopped. Run the cell again when you are ready."
_RESTART = "Stopped while loading. Restart the kernel, then run the notebook from its first cell."


@contextlib.contextmanager
def stoppable(restart: bool = False) -> Iterator[None]:
    """In a notebook, a KeyboardInterrupt in here shows as one line. It is raised all the same.

    The line says to restart the kernel if `restart`, or if a module was left half imported.
    """
    being_handled = sys.exception()
    try:
        yield
    except BaseException as error:
        stop = _interrupt_behind(error)
        if stop is None or stop is being_handled or not in_notebook():
            raise
        if restart or _was_importing(stop) or _was_importing(error):
            vars(stop)["_render_traceback_"] = lambda: [_RESTART]  # IPython shows what this gives
        vars(stop).setdefault("_render_traceback_", lambda: [_STOPPED])
        raise stop from None


def _interrupt_behind(error: BaseException | None) -> KeyboardInterrupt | None:
    """A library that is interrupted may raise an error of its own, such as ImportError."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error


def _was_importing(error: BaseException) -> bool:
    return any(
        frame.f_code.co_name == "<module>" and frame.f_globals.get("__spec__") is not None
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )
