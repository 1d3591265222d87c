"""Finding submitted notebooks, and reading their code. Stored outputs are never looked at."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ...course._lessons import exercises_by_lesson
from ...testing._checker.spec import Exercise

MOST_BYTES = 25 * 2**20
_CLUTTER = (".ipynb_checkpoints", "__MACOSX", "Thumbs.db", "desktop.ini")
_NEVER_SUBMITTED = (".csv", ".whl", ".pyc")
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")


def _could_be_a_submission(file: Path, folder: Path) -> bool:
    parts = file.relative_to(folder).parts
    if any(part in _CLUTTER or part.startswith("._") for part in parts):
        return False
    if file.is_dir():  # only one that the search cannot enter
        could_be = file.is_symlink() or not os.access(file, os.R_OK)
    else:
        could_be = file.suffix.lower() not in _NEVER_SUBMITTED
    hidden = any(part.startswith(".") for part in parts)
    return could_be and (not hidden or file.suffix.lower() == ".ipynb")


def find_submissions(paths: Sequence[Path], exercises: Path | None) -> list[Path]:
    """Notebooks, and any other file that a student may have meant as one.

    exercises: the instructor's file, which may lie among them.
    """
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise ValueError(f"{path} does not exist")
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file == path or _could_be_a_submission(file, path):
                found.setdefault(file.resolve(), file)
    if exercises:
        found.pop(exercises.resolve(), None)
    if not found:
        raise ValueError(f"there is no .ipynb file in {', '.join(map(str, paths))}")
    return list(found.values())


def _why_not_a_notebook(file: Path, detail: str) -> str:
    suffix = file.suffix.lower()
    if suffix == ".ipynb":
        return f"it is corrupt, or not a notebook: {detail}"
    what = "a script, not a notebook" if suffix == ".py" else "not a notebook"
    return f"it is {what}. Ask for the .ipynb file (in Colab: File > Download > Download .ipynb)"


def read_code(file: Path) -> list[str]:
    """The text of each code cell. Raises ValueError, with the cause, if there is none to be had."""
    try:
        if file.is_dir():
            raise ValueError("it is a linked or unreadable folder. Name it on the command line")
        if file.suffix.lower() in _ARCHIVES:
            raise ValueError("it is an archive. Unpack it, and grade the notebooks inside")
        if not file.is_file():
            raise ValueError("it is a broken link, or not an ordinary file")
        if (size := file.stat().st_size) > MOST_BYTES:
            raise ValueError(
                f"it is too large: {size >> 20} MiB, and the limit is {MOST_BYTES >> 20}"
            )
        cells = json.loads(file.read_bytes())["cells"]  # json itself deals with a BOM or UTF-16
        code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    except OSError as error:
        raise ValueError(f"it cannot be read: {error.strerror}") from None
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(_why_not_a_notebook(file, f"invalid JSON ({error})")) from None
    except (KeyError, TypeError):
        raise ValueError(_why_not_a_notebook(file, "it has no list of cells")) from None
    return [re.sub(r"\r\n?", "\n", text) for text in code]


def defines(cell: str, name: str) -> bool:
    """Found in the text, so that a cell with a syntax error still shows what it was for."""
    return re.search(rf"^\s*(def|class)\s+{name}\b|^{name}\s*=", cell, re.M) is not None


def _as_set(lesson: Sequence[Exercise], code: str) -> list[Exercise]:
    """A notebook from before an exercise was replaced is marked on the one that it was given."""

    def mentions(exercise: Exercise) -> bool:
        return defines(code, exercise.name) or f'check("{exercise.name}"' in code

    return [
        e.replaces if e.replaces and mentions(e.replaces) and not mentions(e) else e for e in lesson
    ]


def recognise_exercises(cells: Sequence[str], assigned: Sequence[str]) -> list[str]:
    """The exercises of the lesson that most of the notebook's functions belong to, then `assigned`.

    An assigned exercise takes the place of a lesson's of the same name.
    """
    code = "\n".join(cells)
    lessons = [
        [e for e in _as_set(lesson, code) if e.name not in assigned and e.function not in assigned]
        for lesson in exercises_by_lesson().values()
    ]

    def defined(lesson: list[Exercise]) -> int:
        return sum(defines(code, exercise.name) for exercise in lesson)

    if defined(best := max(lessons, key=defined)):
        return [*(exercise.name for exercise in best), *assigned]
    if not assigned:
        raise ValueError("it defines no exercise function of any lesson")
    return list(assigned)
