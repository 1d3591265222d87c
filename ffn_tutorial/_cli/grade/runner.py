"""The process that runs one submission's cells and then checks its exercises.

It is forked from a process that has loaded this module, and so torch, which would otherwise take
longer than the grading.
"""

import ast
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import MagicMock

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from ...course._lessons import find_exercise
from ...testing._checker.report import FAILED, NOT_ATTEMPTED, PASSED
from ...testing._checker.shipping import unpack
from ...testing._checker.spec import Exercise
from ...testing._cost.verdict import assess
from .child import Job, log, prepare
from .homework import Homework, import_file
from .submissions import defines

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_ABSENT = object()


def _quiet_shell() -> Any:
    """IPython, so that magics parse. `!commands` and `%pip` do nothing."""
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.system = shell.getoutput = shell.showtraceback = MagicMock()
    for magic in ("pip", "conda", "mamba", "uv", "matplotlib"):
        shell.register_magic_function(lambda line: None, "line", magic)
    return shell


def _definitions_only(shell: Any, cell: str) -> str:
    text = shell.transform_cell(cell)
    return "\n".join(ast.unparse(n) for n in ast.parse(text).body if isinstance(n, _DEFINITIONS))


def _finder(name: str, homework: Homework | None) -> tuple[Callable[[], Exercise], str]:
    """What gives the exercise, and the name of the function that answers it."""
    if homework and name in homework.exercises:
        return partial(unpack, homework.exercises[name]), name
    return partial(find_exercise, name), find_exercise(name).function


def _verdict(find: Callable[[], Exercise], function: Any, seconds: float) -> tuple[str, str, str]:
    """The status, the reason, and the mistake to count it under."""
    try:
        report = assess(find, function, seconds).report
    except (RuntimeError, TypeError) as error:
        return FAILED, f"It could not be checked: {str(error).splitlines()[-1]}", "error"
    if report.passed:
        if find().forbids_the_package and not report._own_kernel:
            return FAILED, "It only calls the package's finished kernel.", "used-the-package"
        return PASSED, "", ""
    if report.status == NOT_ATTEMPTED or report._finding is None:
        return NOT_ATTEMPTED, "It is still blank.", ""
    return FAILED, report._finding.sentence, report._finding.cause


def run(job: Job) -> None:
    prepare(job)
    shell, errors, homework = _quiet_shell(), {}, job["homework"]
    # `from homework import *` may bring in something of an exercise's name, which is no answer.
    given = dict(vars(import_file(homework.file))) if homework else {}

    for number, cell in enumerate(job["cells"]):
        log(job, "cell", number)
        result = shell.run_cell(_definitions_only(shell, cell) if number in job["unsafe"] else cell)
        if error := result.error_before_exec or result.error_in_exec:
            errors[number] = f"{type(error).__name__}: {error}"

    for name in job["exercises"]:
        log(job, "exercise", name)
        find, function = _finder(name, homework)
        homes = [number for number, cell in enumerate(job["cells"]) if defines(cell, function)]
        answer = shell.user_ns.get(function, _ABSENT)
        if answer is not _ABSENT and answer is not given.get(function, _ABSENT):
            verdict = _verdict(find, answer, job["seconds"])
        elif homes:
            why = errors.get(homes[-1], "it is not defined at the top level")
            verdict = FAILED, f"Its cell did not define it: {why}", "cell-error"
        else:
            verdict = NOT_ATTEMPTED, "The notebook does not define it.", ""
        log(job, "verdict", name, *verdict)
    log(job, "done")
