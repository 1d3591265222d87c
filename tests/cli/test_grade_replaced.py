"""A notebook is marked on the exercises that it was given, though some have since been replaced.

`test_promises.py` grades the released notebooks as they were solved.
"""

import csv
import re
from pathlib import Path

import nbformat
import pytest
from lessons import blank

from ffn_tutorial._cli import main
from ffn_tutorial._cli.grade.recognition import recognise
from ffn_tutorial.course._lessons import exercises_by_lesson

RELEASE = Path(__file__).parents[1] / "released" / "f704b33"
RELEASED = {path.name[:2]: path for path in sorted(RELEASE.glob("solved/*.ipynb"))}
CHANGED = [n for n in RELEASED if any(e.replaces for e in exercises_by_lesson()[n])]
every_changed_lesson = pytest.mark.parametrize("number", CHANGED)


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as sheet:
        return list(csv.reader(sheet))[1:]


def released_names(number):
    return [row[1] for row in rows_of(RELEASE / "grades.csv") if RELEASED[number].name in row[0]]


def current_names(number):
    return [exercise.name for exercise in exercises_by_lesson()[number]]


def code_of(notebook):
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


def released_code(number):
    return code_of(nbformat.read(RELEASED[number], as_version=4))


def released_blank(number):
    """The released notebook, with a blank in place of each answer's body."""
    notebook = nbformat.read(RELEASED[number], as_version=4)
    answer = rf"^(def (?:{'|'.join(released_names(number))})\(.*?:\n)(?:    [^\n]*\n?|\n(?= ))+"
    for cell in notebook.cells:
        cell.source = re.sub(
            answer, r"\1    raise NotImplementedError\n", cell.source, flags=re.M | re.S
        )
    return notebook


@every_changed_lesson
def test_each_edition_of_a_notebook_has_its_own_exercises(number):
    assert released_names(number) != current_names(number)
    assert recognise(released_code(number))[1] == released_names(number)
    assert recognise(code_of(blank(number)))[1] == current_names(number)


@every_changed_lesson
def test_either_the_answer_or_its_check_shows_the_edition(number):
    cells = released_code(number)
    replaced = set(released_names(number)) - set(current_names(number))
    for marks in ([f"def {name}(" for name in replaced], [f'check("{name}"' for name in replaced]):
        kept = [cell for cell in cells if not any(mark in cell for mark in marks)]
        assert len(kept) < len(cells)
        assert recognise(kept)[1] == released_names(number)


@every_changed_lesson
def test_an_old_answer_pasted_into_a_new_notebook_does_not_bring_back_its_exercise(number):
    cells = code_of(blank(number)) + released_code(number)
    assert recognise(cells)[1] == current_names(number)


def test_a_blank_of_either_edition_is_not_attempted(tmp_path):
    nbformat.write(blank("07"), tmp_path / "new.ipynb")
    nbformat.write(released_blank("07"), tmp_path / "old.ipynb")
    assert main(["grade", str(tmp_path), "-o", str(tmp_path / "grades.csv")]) == 0
    assert [(Path(row[0]).stem, *row[1:]) for row in rows_of(tmp_path / "grades.csv")] == [
        (edition, name, "not attempted", "It is still blank.")
        for edition, names in (("new", current_names("07")), ("old", released_names("07")))
        for name in names
    ]
