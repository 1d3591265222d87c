"""Running a submission, or a file of exercises, in a process of its own, whatever it does there."""

import json
import multiprocessing
import pickle
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple

from ..._machine.environment import choose_device
from ...testing._checker.report import FAILED, NOT_ATTEMPTED
from ...testing._checker.stages import SECONDS_TO_COMPILE
from ...testing._checker.worker import SECONDS_TO_START
from . import runner
from .child import Job
from .homework import Homework, save_homework
from .marks import Grade, Result
from .pasted import find_pasted
from .recognition import OtherLesson, recognise
from .submissions import Submission

_MOST_RUNS = 4
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([runner.__name__])
_REAPING = threading.Lock()  # starting a process also collects the exit codes of finished ones


class Marking(NamedTuple):
    """How the whole class is marked."""

    seconds: int
    lesson: str | None  # the one that was set
    whole_reports: bool
    homework: Homework | None = None

    @property
    def assigned(self) -> list[str]:
        return list(self.homework.exercises) if self.homework else []


def _events(log: Path) -> list[Any]:
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []


def _run(
    target: Callable[[Job], None], job: Job, stop: threading.Event
) -> tuple[list[Any], str, str]:
    """The child's log and, if it did not finish, what happened and the mistake to count."""
    with tempfile.TemporaryDirectory(prefix="ffn-grade-", ignore_cleanup_errors=True) as scratch:
        log, folder = Path(scratch, "log"), Path(scratch, "work")
        folder.mkdir()
        job = job | {"log": str(log), "folder": str(folder), "gpu": choose_device().type == "cuda"}
        process = _FORKS.Process(target=target, args=(job,))
        with _REAPING:
            process.start()
        try:
            in_time = _watch(process, log, job["seconds"], stop)
        finally:
            with _REAPING:
                process.terminate()  # it is the runner's keeper, and ends all that was started
                process.join()
                code = process.exitcode or 0
        if not in_time:
            late = f"did not finish in the time limit of {job['seconds']} seconds: an endless loop?"
            return _events(log), late, "timeout"
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return _events(log), f"crashed Python ({how}).", "crash"


def _watch(process: BaseProcess, log: Path, seconds: int, stop: threading.Event) -> bool:
    """Wait until the process ends or has graded everything. False if one step takes too long."""
    seen, deadline = 0, time.monotonic() + SECONDS_TO_START
    while not wait([process.sentinel], timeout=0.1) and not stop.is_set():
        if len(events := _events(log)) > seen:
            if events[-1] == ["done"]:
                break
            # The checker keeps an exercise's time itself, so this is only a backstop for it.
            grace = 0 if events[-1][0] == "cell" else SECONDS_TO_START + SECONDS_TO_COMPILE
            seen, deadline = len(events), time.monotonic() + seconds + grace
        if time.monotonic() > deadline:
            return False
    return True


def read_homework(file: Path, seconds: int, stop: threading.Event) -> Homework:
    """Raises ValueError, with the cause, if the class cannot be graded against this file."""
    with tempfile.TemporaryDirectory(prefix="ffn-grade-") as scratch:
        result = Path(scratch, "homework")
        job = {"file": file.absolute(), "result": result, "seconds": seconds}
        events, happened, _ = _run(save_homework, job, stop)
        if refusals := [event[1] for event in events if event[0] == "refused"]:
            raise ValueError(f"{file}: {refusals[0]}")
        if ["done"] not in events:
            raise ValueError(f"{file}: it {happened}")
        return pickle.loads(result.read_bytes())


def _run_and_check(
    file: Submission, exercises: list[str], marking: Marking, stop: threading.Event
) -> list[Grade]:
    """A row for each cell that hung or crashed, and one for each exercise."""
    places, cells = list(file.cells), list(file.cells.values())
    accidents: list[Grade] = []
    grades: dict[str, Grade] = {}
    unsafe: list[int] = []  # cells of which only the definitions are run, the next time
    for _ in range(_MOST_RUNS):
        waiting = [name for name in exercises if name not in grades]
        if not waiting or stop.is_set():
            break
        job: Job = {"cells": cells, "unsafe": unsafe, "exercises": waiting}
        job |= {"script_places": places * file.is_script, **marking._asdict()}
        events, happened, mistake = _run(runner.run, job, stop)
        grades |= {event[1]: Grade(*event[1:]) for event in events if event[0] == "verdict"}
        last: list[Any] = events[-1] if events else ["start"]
        kind, where = last[0], last[-1]
        if kind == "cell" and where in unsafe:
            cells[where] = ""
        elif kind == "cell":
            unsafe.append(where)
            accidents.append(Grade("", FAILED, f"{places[where]} {happened}", mistake))
        elif kind == "exercise":
            grades[where] = Grade(where, FAILED, f"Checking it {happened}", mistake)
    reason = "It was not reached: the notebook hung or crashed too often."
    return accidents + [
        grades.get(name, Grade(name, FAILED, reason, "crash")) for name in exercises
    ]


def _not_graded(why: str, mistake: str, marking: Marking) -> Result:
    rows = [Grade(name, NOT_ATTEMPTED, "The file was not graded.", "") for name in marking.assigned]
    return Result([Grade("", FAILED, f"The file was not graded: {why}.", mistake), *rows])


def grade_file(file: Submission, marking: Marking, stop: threading.Event) -> Result:
    if file.problem:
        return _not_graded(file.problem, "unreadable-file", marking)
    try:
        lesson, exercises = recognise(file.cells.values(), marking.assigned, marking.lesson)
    except ValueError as error:
        mistake = "other-lesson" if isinstance(error, OtherLesson) else "unreadable-file"
        return _not_graded(str(error), mistake, marking)
    grades = _run_and_check(file, exercises, marking, stop)
    return Result(grades, lesson, find_pasted(file.cells.values(), exercises))
