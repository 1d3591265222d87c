"""Where a job had got to when its time ran out. This happens in a worker process."""

import contextlib
import linecache
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

from .report import Finding
from .state import BoundedText, excerpt
from .trace import SourceLine, learners_line


def overran(seconds: float) -> Finding:
    return Finding(
        "timeout", f"It did not finish in {seconds:g} seconds: is there an endless loop?"
    )


@contextlib.contextmanager
def watching_the_time(seconds: float, report: Callable[[Finding], None]) -> Iterator[None]:
    """If this lasts `seconds`, another thread calls `report`, whatever this one is stuck in."""
    watched, callers = threading.get_ident(), set(_frames_from(sys._getframe(1)))

    def expire() -> None:
        frames = _frames_from(sys._current_frames()[watched])
        report(_describe([frame for frame in frames if frame not in callers], seconds))

    timer = threading.Timer(seconds, expire)
    timer.daemon = True
    with contextlib.redirect_stdout(BoundedText()):
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


def _frames_from(innermost: FrameType) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(innermost)]


def _describe(frames: list[FrameType], seconds: float) -> Finding:
    finding = overran(seconds)
    if isinstance(printed := sys.stdout, BoundedText):
        finding.printed = excerpt(printed.getvalue(), is_endless=True)
    stack = [
        (line, _while_round(line, frame.f_code.co_filename))
        for frame in frames
        if (line := learners_line(frame, frame.f_lineno or frame.f_code.co_firstlineno))
        and not line.in_package
        and frame.f_globals.get("__name__", "").partition(".")[0] not in sys.stdlib_module_names
    ]
    if stack:  # a loop that calls a kernel is more telling than wherever that kernel happened to be
        line, loop = next((entry for entry in stack if entry[1]), stack[0])
        finding.line = str(line)
        if loop:
            finding.evidence = f"It was still in the loop on line {loop.number}: `{loop.text}`"
            finding.hint = "What has to change for that loop to end, and does its body change it?"
    return finding


def _while_round(line: SourceLine, file: str) -> SourceLine | None:
    """The innermost `while` of the same function that holds `line`, going by the indentation."""
    depth = sys.maxsize
    for number in range(line.number, 0, -1):
        source = linecache.getline(file, number)
        text, indent = source.strip(), len(source) - len(source.lstrip())
        if text and not text.startswith("#") and indent < depth:
            if text.startswith(("while ", "while(")):
                return SourceLine(line.function, number, text)
            if text.startswith("def "):
                break
            depth = indent
    return None
