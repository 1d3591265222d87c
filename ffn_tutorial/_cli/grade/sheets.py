"""The two CSV files: the grades, a row an exercise, and the gradebook, a row a student."""

import collections
import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence

from .marks import Marks, Result
from .submissions import Submission

_MOST_LISTED = 10
_COLUMNS = [
    "student",
    "id",
    "points",
    "out_of",
    "lesson",
    "late",
    "pasted",
    "notes",
    "file",
    "page",
]


def printable(text: str) -> str:
    """One line, with no control characters or undecodable bytes."""
    return "".join(c if c.isprintable() or c == "\xa0" else ascii(c)[1:-1] for c in text)


def _as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from reading the cell as a formula."""
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _sheet(rows: Iterable[Iterable[object]]) -> str:
    sheet = io.StringIO()
    csv.writer(sheet).writerows([_as_text(str(cell)) for cell in row] for row in rows)
    return sheet.getvalue()


def grades_sheet(results: Mapping[Submission, Result]) -> str:
    rows = [
        [file.path, grade.exercise, grade.status, grade.reason[:500]]
        for file, result in results.items()
        for grade in result.grades
    ]
    return _sheet([["file", "exercise", "status", "reason"], *rows])


def _notes(marks: Marks) -> Iterator[str]:
    if not marks.results:
        yield "No notebook was handed in."
    for file, result in marks.counted.items():
        if "solutions" in file.parts:  # as it would be, in a zip of the whole course
            yield f"{file.path.name}: It is from a folder called solutions."
        yield from (f"{file.path.name}: {g.reason}" for g in result.grades if not g.exercise)
        yield from (f"{g.exercise} is undecided: {g.reason}" for g in result.grades if g.undecided)
    for file, result in marks.results.items():
        if result.lesson is None:
            yield f"{file.path.name}: {result.grades[0].reason}"
        elif file not in marks.counted:
            yield f"{file.path.name}: It scores {result.points}, and only the best file counts."


def _row(marks: Marks, shares_a_name: bool, page: str) -> list[object]:
    student, counted = marks.student, marks.counted.values()
    notes = ["Another row has this name."] * shares_a_name + [n[:500] for n in _notes(marks)]
    if len(notes) > _MOST_LISTED:
        notes[_MOST_LISTED:] = [f"And {len(notes) - _MOST_LISTED} more: see the grades."]
    pasted = [
        f"{answer} is the package's {kernel}, pasted"
        for result in counted
        for answer, kernel in result.pasted.items()
    ]
    files = list(marks.counted or marks.results or student.files)[:_MOST_LISTED]
    return [
        student.name,
        student.id,
        marks.points,
        len(marks.passed),
        " ".join(result.lesson for result in counted if result.lesson),
        "LATE" * student.late,
        "; ".join(pasted),
        " ".join(notes),
        "; ".join(str(file.path) for file in files),
        page,
    ]


def gradebook(everyone: Sequence[Marks], pages: Sequence[str]) -> bytes:
    """With a byte order mark, without which Excel garbles accents."""
    names = collections.Counter((marks.student.name, marks.student.id) for marks in everyone)
    exercises = list(dict.fromkeys(name for marks in everyone for name in marks.passed))
    rows = [
        _row(marks, names[marks.student.name, marks.student.id] > 1, page)
        + [int(marks.passed[name]) if name in marks.passed else "" for name in exercises]
        for marks, page in zip(everyone, pages, strict=True)
    ]
    return _sheet([[*_COLUMNS, *exercises], *rows]).encode("utf-8-sig")
