"""Preparing a process to run other people's code: a submission, or the instructor's exercises.

It appends what it is doing and what it found to a log, one JSON line each, so that its supervisor
knows where it was if it hangs or dies.
"""

import json
import multiprocessing
import os
import sys
from typing import Any
from unittest.mock import MagicMock

from ... import course, testing
from ..._machine.environment import choose_device
from ..._machine.keeper import fork_kept
from ...testing._checker.worker import COMPILER, GPU, INTERPRETER

Job = dict[str, Any]


def _move_in(folder: str) -> None:
    """A session of its own, a scratch folder, and nowhere to print."""
    os.setsid()
    os.chdir(folder)
    os.environ.update(IPYTHONDIR=folder, MPLBACKEND="agg")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nowhere, descriptor)
    # Whatever the locale, no character that is printed may raise an error.
    sys.stdout = os.fdopen(nowhere, "w", encoding="utf-8", errors="replace")


def _skip_checks_and_displays() -> None:
    for name in ("check", "measure", "pictures", "show_source"):
        setattr(course, name, MagicMock())
    for name in ("check", "assert_correct", "cost"):
        setattr(testing, name, MagicMock())
    sys.modules[f"{course.__name__}.pictures"] = course.pictures


def prepare(job: Job) -> None:
    _move_in(job["folder"])
    grader: Any = multiprocessing.parent_process()
    fork_kept(grader.is_alive)
    for worker in (INTERPRETER, GPU if job["gpu"] else COMPILER):
        worker.fork()
    if choose_device().type == "cpu":
        from ..._hooks.interpreter import stand_in_for_gpu

        stand_in_for_gpu()
    _skip_checks_and_displays()


def log(job: Job, *event: Any) -> None:
    with open(job["log"], "a", encoding="utf-8") as file:
        print(json.dumps(event), file=file)
