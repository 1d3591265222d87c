"""Grading one submission in a process and a scratch folder of its own, whatever it does there."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from .._checker.check import SECONDS_TO_COMPILE
from .._checker.report import FAILED
from .submissions import read_code, recognise_exercises

_SECONDS_TO_START = 300
_MOST_RUNS = 4


class Grade(NamedTuple):
    exercise: str
    status: str
    reason: str
    mistake: str


def _events(log: Path) -> list[Any]:
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []


def _run(job: dict[str, Any], stop: threading.Event) -> tuple[list[Any], str, str]:
    """The runner's log and, if it did not finish, what happened and the mistake to count."""
    with tempfile.TemporaryDirectory(prefix="ffn-grade-", ignore_cleanup_errors=True) as scratch:
        log, folder, order = Path(scratch, "log"), Path(scratch, "work"), Path(scratch, "job")
        folder.mkdir()
        order.write_text(json.dumps(job | {"log": str(log)}))
        search_path = [
            str(Path(__file__).parents[3]),
            *filter(None, [os.environ.get("PYTHONPATH")]),
        ]
        variables = {"PYTHONPATH": os.pathsep.join(search_path), "IPYTHONDIR": scratch}
        variables |= {"OMP_NUM_THREADS": "1", "MPLBACKEND": "agg"}
        with order.open() as stdin:
            process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.runner"], cwd=folder,
                env=os.environ | variables, stdin=stdin, stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL, start_new_session=True,
            )  # fmt: skip
        try:
            in_time = _watch(process, log, job["seconds"], stop)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # and whatever it started
            code = process.wait()
        if not in_time:
            late = f"did not finish in the time limit of {job['seconds']} seconds: an endless loop?"
            return _events(log), late, "timeout"
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return _events(log), f"crashed Python ({how}).", "crash"


def _watch(
    process: "subprocess.Popen[bytes]", log: Path, seconds: int, stop: threading.Event
) -> bool:
    """Wait until the process ends or has graded everything. False if one step takes too long."""
    seen, deadline = 0, time.monotonic() + _SECONDS_TO_START
    while process.poll() is None and not stop.wait(0.1):
        if len(events := _events(log)) > seen:
            if events[-1] == ["done"]:
                break
            # The checker keeps an exercise's time itself, so this is only a backstop for it.
            grace = 0 if events[-1][0] == "cell" else _SECONDS_TO_START + SECONDS_TO_COMPILE
            seen, deadline = len(events), time.monotonic() + seconds + grace
        if time.monotonic() > deadline:
            return False
    return True


def grade_file(file: Path, seconds: int, stop: threading.Event) -> list[Grade]:
    """A row for each exercise of its lesson, after a row for each cell that hung or crashed."""
    try:
        cells = read_code(file)
        exercises = recognise_exercises(cells)
    except ValueError as error:
        return [Grade("", FAILED, f"The file was not graded: {error}.", "unreadable-file")]

    accidents: list[Grade] = []
    grades: dict[str, Grade] = {}
    unsafe: list[int] = []  # cells of which only the definitions are run, the next time
    for _ in range(_MOST_RUNS):
        waiting = [name for name in exercises if name not in grades]
        if not waiting or stop.is_set():
            break
        job = {"cells": cells, "unsafe": unsafe, "exercises": waiting, "seconds": seconds}
        events, happened, mistake = _run(job, stop)
        grades |= {event[1]: Grade(*event[1:]) for event in events if event[0] == "verdict"}
        last: list[Any] = events[-1] if events else ["start"]
        kind, where = last[0], last[-1]
        if kind == "cell" and where in unsafe:
            cells[where] = ""
        elif kind == "cell":
            unsafe.append(where)
            accidents.append(Grade("", FAILED, f"Code cell {where + 1} {happened}", mistake))
        elif kind == "exercise":
            grades[where] = Grade(where, FAILED, f"Checking it {happened}", mistake)
    reason = "It was not reached: the notebook hung or crashed too often."
    return accidents + [
        grades.get(name, Grade(name, FAILED, reason, "crash")) for name in exercises
    ]
