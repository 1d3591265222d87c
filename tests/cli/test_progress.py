"""`ffn-tutorial progress`, on notebooks as learners save them."""

import json
import shutil

import nbformat
import pytest
from lessons import ROOT, SOURCES, blank

import ffn_tutorial as ft
from ffn_tutorial._cli import main
from ffn_tutorial._cli.progress import read_progress
from ffn_tutorial.course._lessons import exercises_by_lesson


def names(number):
    return [exercise.name for exercise in exercises_by_lesson()[number]]


def save(folder, number, *verdicts, name=None):
    """A lesson whose first checks have printed these."""
    notebook = blank(number)
    for exercise, verdict in zip(names(number), verdicts, strict=False):
        (cell,) = (
            cell for cell in notebook.cells
            if f'check("{exercise}"' in cell.source and "demonstration" not in cell.source
        )  # fmt: skip
        cell.outputs.append(nbformat.v4.new_output("stream", text=f"{verdict} {exercise}\n"))
    nbformat.write(notebook, file := folder / (name or f"{SOURCES[number].stem}.ipynb"))
    return file


@pytest.mark.parametrize("folder", ["solutions", "tests/released/f704b33/solved"])
def test_solved_notebooks_are_done(folder):
    found = read_progress(ROOT / folder)
    present = [lesson for lesson in found.lessons.values() if lesson.file]
    assert [lesson.file for lesson in present] == sorted((ROOT / folder).glob("*.ipynb"))
    assert all(lesson.passed == len(names(lesson.number)) for lesson in present)
    assert found.next is None and not found.problems


def test_it_says_where_to_go_on(tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "notebooks").mkdir()
    save(folder, "00", *["PASSED"] * 4)
    save(folder, "01", "PASSED", "FAILED", "PASSED", "NOT ATTEMPTED")
    save(folder, "02")
    monkeypatch.chdir(tmp_path)
    assert main(["progress"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[1:5] == [
        "00 Your first launch 4 of 4 done", f"01 Vector add 2 of 4 next: {names('01')[1]}",
        "02 Tiled matmul 0 of 4", "03 Grouped order no notebook",
    ]  # fmt: skip
    assert lines[-2:] == [
        "6 of 12 exercises passed.",
        f"Go on with 01 Vector add, at {names('01')[1]}: notebooks/01_vector_add.ipynb",
    ]


def test_a_skipped_exercise_waits_until_the_end(tmp_path):
    save(tmp_path, "00", "PASSED")
    save(tmp_path, "01", *["PASSED"] * 4)
    last = save(tmp_path, "02")
    assert read_progress(tmp_path).next.number == "02"
    last.unlink()
    assert read_progress(tmp_path).next.number == "00"


def test_the_best_copy_counts_whatever_its_name_or_encoding(tmp_path):
    save(tmp_path, "01", "PASSED")
    mine = save(tmp_path, "01", "PASSED", "PASSED", name="05 déjà vu.ipynb")
    mine.write_text(mine.read_text(), encoding="utf-8-sig", newline="\r\n")
    shutil.copy(ROOT / "solutions/01_vector_add.ipynb", tmp_path / "._01.ipynb")
    lessons = read_progress(tmp_path).lessons
    assert (lessons["01"].file, lessons["01"].passed, lessons["05"].file) == (mine, 2, None)


def test_only_a_check_of_the_learners_own_counts(tmp_path):
    notebook, name = blank("01"), names("01")[0]
    for source in (f'ft.course.check("{name}", f, demonstration=True)', f'print("PASSED {name}")'):
        output = nbformat.v4.new_output("stream", text=f"PASSED {name}\n")
        notebook.cells.append(nbformat.v4.new_code_cell(source, outputs=[output]))
    nbformat.write(notebook, tmp_path / "01.ipynb")
    assert read_progress(tmp_path).total == "0 of 4 exercises passed."


def test_bad_input_is_named(tmp_path, capsys):
    assert main(["progress", str(tmp_path / "absent")]) == main(["progress", str(tmp_path)]) == 1
    assert "no lesson's notebook" in capsys.readouterr().err
    save(tmp_path, "00", "PASSED")
    (tmp_path / "cut.ipynb").write_text('{"cells": [')
    (tmp_path / "odd.ipynb").write_text(json.dumps({"cells": [7]}))
    assert main(["progress", str(tmp_path)]) == 0
    out = capsys.readouterr().out
    assert "cut.ipynb was left out" in out and "odd.ipynb was left out" in out
    with pytest.raises(ValueError, match="one of '00'"):
        ft.course.tally(3)
