"""A sign that something slow is under way, which is gone when it ends."""

import contextlib
import contextvars
import html
import shutil
import sys
import threading
import uuid
from collections.abc import Iterator, Sequence

from .notebook import in_a_cell
from .stopping import stoppable

_SECONDS_BEFORE, _SECONDS_BETWEEN = 1.0, 0.25
_tasks: contextvars.ContextVar[list[str]] = contextvars.ContextVar("tasks")  # outermost first


class _InCell:
    """An empty display, which is then updated.

    nbval finds nothing to compare in the first and ignores the others. Clearing the cell would take
    its earlier output too, and a widget would be saved with the notebook.
    """

    def __init__(self) -> None:
        self._id = ""

    def show(self, text: str) -> None:
        from IPython.display import display

        if not self._id:
            self._id = uuid.uuid4().hex
            display({}, raw=True, display_id=self._id)
        bar = '<progress style="width:4em;margin-right:0.8em;vertical-align:middle"></progress>'
        page = f'<div class="ffn-working" role="status">{bar}{html.escape(text)}</div>'
        data = {"text/plain": text, "text/html": page} if text else {}
        display(data, raw=True, display_id=self._id, update=True)


class _InTerminal:
    """One line, with the cursor left at its start so that anything printed replaces it."""

    def __init__(self) -> None:
        self._stream, self._width = sys.stderr, 0

    def show(self, text: str) -> None:
        text = text[: shutil.get_terminal_size().columns - 1]
        print(text.ljust(self._width), end="\r", file=self._stream, flush=True)
        self._width = len(text)


def _keep_up(sign: _InCell | _InTerminal, tasks: Sequence[str], done: threading.Event) -> None:
    shown = ""
    while not done.wait(_SECONDS_BETWEEN if shown else _SECONDS_BEFORE):
        text = ": ".join(tasks)
        text = f"{text[:1].upper()}{text[1:]}…"
        if text != shown:
            sign.show(shown := text)
    if shown:
        sign.show("")


@contextlib.contextmanager
def _sign_for(tasks: list[str]) -> Iterator[None]:
    if not in_a_cell() and not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    sign, done = _InCell() if in_a_cell() else _InTerminal(), threading.Event()
    job = (_keep_up, sign, tasks, done)  # the context says which cell a display belongs to
    thread = threading.Thread(target=contextvars.copy_context().run, args=job, daemon=True)
    try:
        thread.start()
        yield
    finally:
        done.set()
        if thread.is_alive():
            thread.join()


@contextlib.contextmanager
def working(task: str) -> Iterator[None]:
    """Say `task`, such as "checking softmax", if this takes over a second. It is `stoppable` too.

    A task inside another adds its words to the same sign.
    """
    with stoppable(), contextlib.ExitStack() as undo:
        if (tasks := _tasks.get(None)) is None:
            undo.callback(_tasks.reset, _tasks.set(tasks := [task]))
            undo.enter_context(_sign_for(tasks))
        else:
            tasks.append(task)
            undo.callback(tasks.pop)
        yield
