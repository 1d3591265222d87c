"""What a command does when it is told to stop, or when nobody reads what it prints."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO

# Windows has no SIGHUP, and `doctor` has to run there to say what to do.
_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


class Stopped(KeyboardInterrupt):
    """SIGTERM or SIGHUP, raised so that it cleans up as Ctrl-C does."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


def _stop(number: int, frame: object) -> None:
    raise Stopped(number)


@contextlib.contextmanager
def stopping_cleanly() -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) == signal.SIG_DFL:  # nohup must keep working
                restore.callback(signal.signal, number, signal.signal(number, _stop))
        yield


class _Unbreakable:
    """A stream that goes quiet once its reader has gone."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._try(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def _try(self, action: Callable[..., object], *args: str) -> None:
        try:
            action(*args)
        except BrokenPipeError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def outliving_the_reader() -> Iterator[None]:
    """`command | head -1` still does all of its work."""
    out, err = _Unbreakable(sys.stdout), _Unbreakable(sys.stderr)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            yield
        finally:
            out.flush()
