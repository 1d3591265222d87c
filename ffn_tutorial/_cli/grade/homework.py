"""The instructor's file of exercises. It runs only in a child process.

Its exercises are packed once, before any student's code runs, and each is unpacked afresh to be
checked. So the whole class gets the same inputs, whatever a notebook does to the objects it imports.
"""

import contextlib
import importlib.util
import pickle
import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ...testing import Exercise
from ...testing._checker.expected import as_given, exactly
from ...testing._checker.shipping import Parcel, Unshippable, pack, unpack
from .child import Job, log, prepare


class Homework(NamedTuple):
    file: Path
    exercises: dict[str, Parcel]  # by name, in the file's order


class _Refused(Exception):
    """Why the file cannot be used."""


def import_file(file: Path) -> ModuleType:
    """Run it in its own folder. From then on, importing its name gives this module."""
    spec = importlib.util.spec_from_file_location(file.stem, file)
    assert spec is not None
    module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.parent))  # last, since students' files may lie there too
    sys.dont_write_bytecode = True
    with contextlib.chdir(file.parent):
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def _describe(error: BaseException, file: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(file)]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename == str(file):
        lines, message = [error.lineno], error.msg
    place = f"line {lines[-1]}: " if lines and lines[-1] else ""
    return f"{place}{type(error).__name__}: {' '.join(message.split())[:300]}".removesuffix(": ")


def _exercises_in(values: Iterable[Any], seen: set[int]) -> Iterator[Exercise]:
    """Each one once, though it may be both a variable and in a list."""
    for value in values:
        if isinstance(value, (Exercise, list, tuple, dict)) and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, Exercise):
                yield value
            else:
                yield from _exercises_in(value.values() if isinstance(value, dict) else value, seen)


def _packed(exercise: Exercise, file: Path) -> Parcel:
    """Its reference is tried here, since a broken one would fail every student."""
    try:
        parcel = pack(exercise._find())
        spec = unpack(parcel)
    except Unshippable as error:
        raise _Refused(f"{exercise.name} cannot be used. {error}") from None
    for case in spec.cases:
        try:
            outcome = as_given(spec, case.make())
            if spec.gradients:
                exactly(spec, case.make(), range(len(outcome.returned or outcome.mutated)))
        except (Exception, SystemExit) as error:
            why = _describe(error, file)
            raise _Refused(
                f"the reference of {exercise.name} fails on {case.label}: {why}"
            ) from None
        if not outcome.returned and not outcome.wrote:
            raise _Refused(
                f"the reference of {exercise.name} returns nothing. If it works in place, say "
                "where, as in mutates=[0]"
            )
    return parcel


def _read(file: Path) -> Homework:
    if file.stem in sys.modules:
        raise _Refused(f"it would hide the module {file.stem}. Give it another name")
    try:
        module = import_file(file)
    except (Exception, SystemExit) as error:
        raise _Refused(f"it does not run: {_describe(error, file)}") from None
    variables = [value for name, value in vars(module).items() if name != "__builtins__"]
    exercises: dict[str, Parcel] = {}
    for exercise in _exercises_in(variables, set()):
        if exercise.name in exercises:
            raise _Refused(f"it has two exercises called {exercise.name}")
        exercises[exercise.name] = _packed(exercise, file)
    if not exercises:
        raise _Refused(
            "it has no exercise. Assign an ft.testing.Exercise(...) to a variable at its top level"
        )
    return Homework(file, exercises)


def save_homework(job: Job) -> None:
    """Pickle the file's `Homework` to job["result"], or log why there is none."""
    prepare(job)
    log(job, "cell", 0)  # it has the time of one
    try:
        job["result"].write_bytes(pickle.dumps(_read(job["file"])))
    except _Refused as refusal:
        log(job, "refused", str(refusal))
    log(job, "done")
