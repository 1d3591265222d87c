"""The process that runs one submission's cells and then checks its exercises.

It appends what it is doing and what it found to a log, one JSON line each, so that its supervisor
knows where it was if it hangs or dies. It is forked from a process that has loaded this module, and
so torch, which would otherwise take longer than the grading.
"""

import ast
import json
import multiprocessing
import os
import sys
from typing import Any
from unittest.mock import MagicMock

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from ... import course
from ..._machine.environment import choose_device
from ..._machine.keeper import fork_kept
from ...course._check import run_check
from ...course._lessons import find_exercise
from ...testing._checker.report import FAILED, NOT_ATTEMPTED, PASSED
from ...testing._checker.worker import COMPILER, GPU, INTERPRETER
from .submissions import defines

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


def _quiet_shell() -> Any:
    """IPython, so that magics parse. The course's displays, `!commands` and `%pip` do nothing."""
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.system = shell.getoutput = shell.showtraceback = MagicMock()
    for magic in ("pip", "conda", "mamba", "uv", "matplotlib"):
        shell.register_magic_function(lambda line: None, "line", magic)
    for name in ("check", "measure", "pictures", "show_source"):
        setattr(course, name, MagicMock())
    sys.modules[f"{course.__name__}.pictures"] = course.pictures
    return shell


def _definitions_only(shell: Any, cell: str) -> str:
    text = shell.transform_cell(cell)
    return "\n".join(ast.unparse(n) for n in ast.parse(text).body if isinstance(n, _DEFINITIONS))


def _verdict(name: str, function: Any, seconds: float) -> tuple[str, str, str]:
    """The status, the reason, and the mistake to count it under."""
    try:
        report = run_check(name, function, seconds)
    except (RuntimeError, TypeError) as error:
        return FAILED, f"It could not be checked: {str(error).splitlines()[-1]}", "error"
    exercise = find_exercise(name)
    if report.passed:
        if exercise.needs_kernel and not exercise.builds_on_package and not report._own_kernel:
            return FAILED, "It only calls the package's finished kernel.", "used-the-package"
        return PASSED, "", ""
    if report.status == NOT_ATTEMPTED or report._finding is None:
        return NOT_ATTEMPTED, "It is still blank.", ""
    return FAILED, report._finding.sentence, report._finding.cause


def _move_in(folder: str) -> None:
    """A session of its own, a scratch folder, and nowhere to print."""
    os.setsid()
    os.chdir(folder)
    os.environ.update(IPYTHONDIR=folder, MPLBACKEND="agg")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nowhere, descriptor)


def run(job: dict[str, Any]) -> None:
    _move_in(job["folder"])
    grader: Any = multiprocessing.parent_process()
    fork_kept(grader.is_alive)
    for worker in (INTERPRETER, GPU if job["gpu"] else COMPILER):
        worker.fork()
    if choose_device().type == "cpu":
        from ..._hooks.interpreter import stand_in_for_gpu

        stand_in_for_gpu()
    shell, errors = _quiet_shell(), {}

    def log(*event: Any) -> None:
        with open(job["log"], "a", encoding="utf-8") as file:
            print(json.dumps(event), file=file)

    for number, cell in enumerate(job["cells"]):
        log("cell", number)
        result = shell.run_cell(_definitions_only(shell, cell) if number in job["unsafe"] else cell)
        if error := result.error_before_exec or result.error_in_exec:
            errors[number] = f"{type(error).__name__}: {error}"

    for name in job["exercises"]:
        log("exercise", name)
        homes = [number for number, cell in enumerate(job["cells"]) if defines(cell, name)]
        if name in shell.user_ns:
            verdict = _verdict(name, shell.user_ns[name], job["seconds"])
        elif homes:
            why = errors.get(homes[-1], "it is not defined at the top level")
            verdict = FAILED, f"Its cell did not define it: {why}", "cell-error"
        else:
            verdict = NOT_ATTEMPTED, "The notebook does not define it.", ""
        log("verdict", name, *verdict)
    log("done")
