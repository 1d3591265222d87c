"""`ffn-tutorial grade --exercises`, on an instructor's own file."""

import contextlib
import csv

import nbformat
import pytest

from ffn_tutorial._cli import main
from ffn_tutorial.course._lessons import exercises_by_lesson

pytestmark = pytest.mark.xdist_group("grade")

START = "import torch\nfrom ffn_tutorial.testing import Exercise\nx = torch.randn(20)\n"
# `vector_add` is also an exercise of lesson 01, and `triple` is also the name of its reference.
HOMEWORK = f"""{START}
from pathlib import Path
from neighbour import add

FACTOR = int(Path("factor.txt").read_text())

def triple(x):
    return FACTOR * x

exercise = Exercise("triple", triple, (x,), vary=(), mistakes=[("two", "Doubled.", lambda x: 2 * x)])
weeks = {{1: [exercise], 2: (Exercise("vector_add", add, (x, x + 1), vary=()),)}}
"""
NAMES = ["triple", "vector_add"]
LESSON = [exercise.name for exercise in exercises_by_lesson()["01"] if exercise.name not in NAMES]
IMPORTS = "import ffn_tutorial as ft, torch, triton, triton.language as tl, homework"


def answer(factor):
    return f"""
from homework import exercise

@triton.jit
def kernel(x_ptr, out_ptr, n):
    i = tl.arange(0, 32)
    tl.store(out_ptr + i, {factor} * tl.load(x_ptr + i, mask=i < n), mask=i < n)

def triple(x):
    out = torch.empty_like(x)
    kernel[(1,)](x, out, x.numel())
    return out

ft.course.check(exercise, triple)
"""


SUBMISSIONS = {
    "right": [
        "%%writefile homework.py\nraise ImportError",
        IMPORTS,
        "ft.testing.assert_correct(torch.neg, torch.abs, (torch.ones(3),))" + answer(3),
        "vector_add = ft.vector_add",
    ],
    "meddling": [
        IMPORTS,
        answer(2),
        "homework.FACTOR = 2\nhomework.x.zero_()\nexercise.name = 'other'",
        "homework.exercise = ft.testing.Exercise('triple', lambda x: 2 * x, (torch.ones(3),))",
        "vars(exercise).update(vars(homework.exercise))",
        "def vector_add(x, y):\n    raise NotImplementedError",
    ],
    "lesson": ["from homework import *", f"def {LESSON[0]}(*args):\n    raise NotImplementedError"],
}


def write_notebook(path, sources):
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("homework")
    (folder / "class").mkdir()
    for name, sources in SUBMISSIONS.items():
        write_notebook(folder / "class" / f"{name}.ipynb", sources)
    (folder / "class" / "corrupt.ipynb").write_text("{")
    (folder / "homework.py").write_bytes(HOMEWORK.replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / "neighbour.py").write_text("def add(x, y):\n    return x + y")
    (folder / "factor.txt").write_text("3")
    with contextlib.chdir(folder):
        assert main(["grade", "class", "homework.py", "--exercises", "homework.py"]) == 0
    header, *rows = csv.reader((folder / "grades.csv").read_text().splitlines())
    assert header == ["file", "exercise", "status", "reason"]
    by_file = {}
    for file, *row in rows:
        by_file.setdefault(file.removeprefix("class/").removesuffix(".ipynb"), []).append(row)
    return by_file


def test_every_submission_gets_every_exercise_in_order(graded):
    assert {file: [row[0] for row in rows] for file, rows in graded.items()} == {
        "corrupt": ["", *NAMES],
        "lesson": [*LESSON, *NAMES],
        "meddling": NAMES,
        "right": NAMES,
    }


def test_only_a_kernel_of_ones_own_passes(graded):
    assert graded["right"] == [
        ["triple", "passed", ""],
        ["vector_add", "failed", "It only calls the package's finished kernel."],
    ]


def test_a_notebook_cannot_change_the_exercise(graded):
    assert graded["meddling"] == [
        ["triple", "failed", "Doubled."],
        ["vector_add", "not attempted", "It is still blank."],
    ]


def test_what_is_imported_from_the_file_is_no_answer(graded):
    assert ["triple", "not attempted", "The notebook does not define it."] in graded["lesson"]


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    """The one line that the command ends with, having graded and written nothing."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ffn_tutorial._cli.grade.grade_file", lambda *_: pytest.fail("graded"))
    write_notebook(tmp_path / "a.ipynb", [])

    def refusal(*options):
        assert main(["grade", "a.ipynb", "--exercises", *options]) == 1
        assert not (tmp_path / "grades.csv").exists()
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return refusal


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def f(:", "does not run: line 4: SyntaxError"),
        ("\nraise SystemExit('no\\nmore')", "does not run: line 5: SystemExit: no more"),
        ("import os; os.abort()", "crashed Python"),
        ("Exercise('f', abs, (x,))", "no exercise"),
        ("both = [Exercise('f', abs, (x,)) for _ in 'ab']", "two exercises called f"),
        ("e = Exercise('f', lambda x: x[5], (x,), cases=[(x[:2],)])", "cases[0]: line 4: Index"),
        ("e = Exercise('f', lambda x: None, (x,))", "returns nothing"),
        ("g = (i for i in 'ab')\ne = Exercise('f', lambda x: g and x, (x,))", "uses `g`"),
    ],
)
def test_a_broken_file_is_refused(refusal, tmp_path, text, words):
    (tmp_path / "homework.py").write_text(START + text)
    line = refusal("homework.py")
    assert line.startswith("ffn-tutorial: homework.py: ") and words in line


def test_an_endless_file_is_refused(refusal, tmp_path):
    (tmp_path / "homework.py").write_text("while True: pass")
    assert "endless loop" in refusal("homework.py", "--timeout", "1")


def test_a_wrong_path_is_refused(refusal, tmp_path):
    for name in ("homework.py", "torch.py"):
        (tmp_path / name).write_text(HOMEWORK)
    (tmp_path / "link.csv").symlink_to("homework.py")
    assert "does not exist" in refusal("absent.py")
    assert "takes a .py file" in refusal("a.ipynb")
    assert "another name" in refusal("torch.py")
    for output in ("homework.py", "link.csv"):
        assert "is the file of exercises" in refusal("homework.py", "-o", output, "--force")
    assert (tmp_path / "homework.py").read_text() == HOMEWORK
