"""The process that runs one submission's cells and then checks its exercises.

It is forked from a process that has loaded this module, and so torch, which would otherwise take
longer than the grading.
"""

import ast
import base64
import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import MagicMock

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from ..._display.style import style, to_png
from ...course._card import card_of
from ...course._lessons import find_exercise
from ...testing._checker.picture import draw_maps
from ...testing._checker.report import FAILED, NOT_ATTEMPTED, NOT_CHECKED, PASSED
from ...testing._checker.shipping import unpack
from ...testing._checker.spec import Exercise
from ...testing._cost.verdict import Answer, assess
from .child import Job, log, prepare
from .homework import Homework, import_file
from .marks import Grade
from .recognition import defines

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


def _with_whole_report(grade: Grade, answer: Answer) -> Grade:
    """Only a budget gets its card, since any other's would take seconds more to work out."""
    report, picture = answer.report, b""
    details = report._details(usual_gaps=True)
    if answer.exercise.budget and answer.has_a_card:
        details = [*details, ("Cost", card_of(answer).text)]
    if report._finding and report._finding.maps:
        with style():
            picture = to_png(draw_maps(report._finding.maps))
    return grade._replace(details=details, picture=base64.b64encode(picture).decode())


def _grade(name: str, find: Callable[[], Exercise], function: Any, job: Job, clue: str) -> None:
    """clue: why a name might be undefined."""
    try:
        answer = assess(find, function, job["seconds"])
    except (RuntimeError, TypeError) as error:
        reason = f"It could not be checked: {str(error).splitlines()[-1]}"
        return log(job, "verdict", name, FAILED, reason, "error")
    report, finding = answer.report, answer.report._finding
    if report.passed and find().forbids_the_package and not report._own_kernel:
        reason = "It only calls the package's finished kernel."
        return log(job, "verdict", name, FAILED, reason, "used-the-package")
    if report.passed:
        grade = Grade(name, PASSED, "", "")
    elif report.status == NOT_ATTEMPTED or finding is None:
        grade = Grade(name, NOT_ATTEMPTED, "It is still blank.", "")
    else:
        reason = finding.sentence + clue * (finding.cause == "undefined-name")
        grade = Grade(name, FAILED, reason, finding.cause, report.status == NOT_CHECKED)
    log(job, "verdict", *grade)
    if job["whole_reports"]:  # logged second, so that no mark depends on drawing a picture
        with contextlib.suppress(Exception):
            log(job, "verdict", *_with_whole_report(grade, answer))


def run(job: Job) -> None:
    prepare(job)
    shell, errors, homework = _quiet_shell(), {}, job["homework"]
    # `from homework import *` may bring in something of an exercise's name, which is no answer.
    given = dict(vars(import_file(homework.file))) if homework else {}

    clue = ""
    for number, cell in enumerate(job["cells"]):
        log(job, "cell", number)
        result = shell.run_cell(_definitions_only(shell, cell) if number in job["unsafe"] else cell)
        if error := result.error_before_exec or result.error_in_exec:
            errors[number] = f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and job["script_places"]:
            clue += f" {job['script_places'][number]} is not Python: {error.msg}."

    for name in job["exercises"]:
        log(job, "exercise", name)
        find, function = _finder(name, homework)
        homes = [number for number, cell in enumerate(job["cells"]) if defines(cell, function)]
        answer = shell.user_ns.get(function, _ABSENT)
        if answer is not _ABSENT and answer is not given.get(function, _ABSENT):
            _grade(name, find, answer, job, clue)
        elif homes:
            why = errors.get(homes[-1], "it is not defined at the top level")
            why += f".{clue}" if clue and why.startswith("NameError") else ""
            log(job, "verdict", name, FAILED, f"Its cell did not define it: {why}", "cell-error")
        else:
            log(job, "verdict", name, NOT_ATTEMPTED, "The notebook does not define it.", "")
    log(job, "done")
