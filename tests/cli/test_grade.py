"""`ffn-tutorial grade` on submissions as they really arrive."""

import contextlib
import csv
import io
import json

import nbformat
import pytest
from lessons import blank, solved

from ffn_tutorial._cli import main
from ffn_tutorial.course._lessons import exercises_by_lesson

pytestmark = pytest.mark.xdist_group("grade")
NAMES = [exercise.name for exercise in exercises_by_lesson()["01"]]


def with_cells(notebook, *sources):
    notebook.cells += [nbformat.v4.new_code_cell(source) for source in sources]
    return notebook


def as_colab_saves_it():
    notebook = with_cells(solved("01"), "!echo hello\n%pip install nothing", "1 / 0", "def oops(:")
    cells = [
        {"cell_type": cell.cell_type, "source": cell.source.replace("\n", "\r\n").splitlines(True)}
        for cell in notebook.cells
        if "check(" not in cell.source
    ]
    text = json.dumps({"nbformat": 4, "metadata": {"colab": {}}, "cells": cells}, indent=1)
    return "\ufeff" + text.replace("\n", "\r\n")


def forged():
    fake = "ft.course.check = lambda *args: print('PASSED vector_add')\nft.course.check()"
    notebook = with_cells(blank("01"), fake, "vector_add = ft.vector_add")
    notebook.cells[-2].outputs = [nbformat.v4.new_output("stream", text="PASSED vector_add")]
    return notebook


def submissions():
    spin = "def vector_add(x, y):\n    while True:\n        pass"
    crash = "def vector_add(x, y):\n    return x + y\n\nimport os\nos.abort()"
    return {
        "class/=Zoë Müller (1).ipynb": as_colab_saves_it(),
        "class/forged.ipynb": nbformat.writes(forged()),
        "class/late/endless.ipynb": nbformat.writes(
            with_cells(solved("01"), spin, "while 1: pass")
        ),
        "class/crash.ipynb": nbformat.writes(with_cells(solved("01"), crash)),
        "class/corrupt.ipynb": nbformat.writes(solved("01"))[:500],
        "class/huge.ipynb": " " * 26 * 2**20,
        "class/other.ipynb": nbformat.writes(with_cells(nbformat.v4.new_notebook(), "x = 1")),
        "class/.ipynb_checkpoints/forged-checkpoint.ipynb": "{}",
        "=1+1.ipynb": "[]",
    }


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("grade"), submissions()
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as summary:
        assert main(["grade", "class", "=1+1.ipynb", "class/crash.ipynb", "--timeout", "20"]) == 0
    assert all((folder / name).read_bytes() == text.encode() for name, text in files.items())
    with (folder / "grades.csv").open(encoding="utf-8", newline="") as sheet:
        header, *rows = csv.reader(sheet)
    assert header == ["file", "exercise", "status", "reason"]
    by_file = {"summary": summary.getvalue()}
    for file, exercise, *verdict in rows:
        assert exercise not in by_file.setdefault(file, {})
        by_file[file][exercise] = tuple(verdict)
    return by_file


def test_a_messy_file_grades_like_a_clean_one(graded):
    assert graded["class/=Zoë Müller (1).ipynb"] == dict.fromkeys(NAMES, ("passed", ""))


def test_printed_verdicts_and_borrowed_kernels_earn_nothing(graded):
    rows = dict(graded["class/forged.ipynb"])
    assert rows.pop("vector_add") == ("failed", "It only calls the package's finished kernel.")
    assert {status for status, _ in rows.values()} == {"not attempted"}


@pytest.mark.parametrize(
    ("file", "cell", "exercise"),
    [("late/endless", "endless loop", "endless loop"), ("crash", "crashed", "No Triton kernel")],
)
def test_an_accident_costs_only_its_own_exercise(graded, file, cell, exercise):
    rows = dict(graded[f"class/{file}.ipynb"])
    for name, words in (("", cell), ("vector_add", exercise)):
        status, reason = rows.pop(name)
        assert status == "failed" and words in reason
    assert list(rows.values()) == [("passed", "")] * (len(NAMES) - 1)


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("class/corrupt.ipynb", "corrupt"),
        ("class/huge.ipynb", "too large"),
        ("class/other.ipynb", "defines no exercise"),
        ("'=1+1.ipynb", "not a notebook"),
    ],
)
def test_a_file_that_cannot_be_graded(graded, file, cause):
    ((exercise, (status, reason)),) = graded[file].items()
    assert (exercise, status) == ("", "failed") and cause in reason


def test_the_summary(graded):
    assert "checkpoint" not in "".join(graded) + graded["summary"]
    assert f"{len(NAMES):>6}       0              0  class/=Zoë" in graded["summary"]
    assert "4  (whole file), unreadable-file" in graded["summary"]


def test_nothing_is_overwritten(tmp_path, capsys):
    notebook, sheet = tmp_path / "a.ipynb", tmp_path / "grades.csv"
    notebook.write_text("{}")
    sheet.write_text("last week's")
    assert main(["grade", str(notebook), "-o", str(sheet)]) == 1
    assert main(["grade", str(notebook), "-o", str(notebook), "--force"]) == 1
    assert main(["grade", str(tmp_path / "absent")]) == 1
    assert (notebook.read_text(), sheet.read_text()) == ("{}", "last week's")
    assert len(capsys.readouterr().err.splitlines()) == 3


def test_no_stray_file_is_skipped_in_silence(tmp_path, monkeypatch, capsys):
    advice = {
        "al.tar": "Unpack it",
        "ann.zip": "not a zip",
        "bob.py": "defines no exercise",
        "cy.pdf": "not a notebook",
        "dee": "Name it on the command line",
        "eve.ipynb": "corrupt",
    }
    monkeypatch.chdir(tmp_path)
    (tmp_path / "class" / ".git").mkdir(parents=True)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "class" / "dee").symlink_to(tmp_path / "elsewhere")
    for name in [*advice.keys() - {"dee"}, ".DS_Store", ".git/HEAD", "grades.csv"]:
        (tmp_path / "class" / name).write_text("def something(x, y): ...")
    assert main(["grade", "class", "-o", "class/grades.csv", "--force"]) == 0
    _, *rows = csv.reader((tmp_path / "class" / "grades.csv").read_text().splitlines())
    assert [row[:3] for row in rows] == [[f"class/{name}", "", "failed"] for name in advice]
    assert all(words in row[3] for words, row in zip(advice.values(), rows, strict=True))
    assert "Ignored 3 files" in capsys.readouterr().out


def test_an_unwritable_output_is_found_before_grading(tmp_path, monkeypatch, capsys):
    notebook = tmp_path / "a.ipynb"
    notebook.write_text("{}")
    monkeypatch.setattr("ffn_tutorial._cli.grade.grade_file", lambda *_: pytest.fail("graded"))
    assert main(["grade", str(notebook), "-o", str(notebook / "grades.csv")]) == 1
    assert "cannot write" in capsys.readouterr().err
