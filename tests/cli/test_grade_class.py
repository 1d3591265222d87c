"""A class's download goes in, and a gradebook and pages of feedback come out."""

import contextlib
import csv
import html
import inspect
import os
import re
import subprocess
import sys

import pytest
from handed_in import notebook, read_gradebook, zipped, zipped_with_raw_names

from ffn_tutorial._cli import grade, main
from ffn_tutorial._cli.grade.feedback import page_names
from ffn_tutorial._cli.grade.students import Student
from ffn_tutorial._hooks.launches import python_function
from ffn_tutorial.kernels.vector_add import run_vector_add, vector_add_kernel

pytestmark = pytest.mark.xdist_group("grade")

IMPORTS = (
    "import torch, triton, triton.language as tl\nfrom torch import Tensor\nfrom triton import cdiv"
)
RIGHT = """
@triton.jit
def kernel(x_ptr, y_ptr, out_ptr, n):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out_ptr + i, tl.load(x_ptr + i, i < n) + tl.load(y_ptr + i, i < n), i < n)

def vector_add(x, y):
    out = torch.empty_like(x)
    kernel[(cdiv(x.numel(), 1024),)](x, y, out, x.numel())
    return out
"""
WRONG = RIGHT.replace("), i < n)", "), i <= n)").replace(
    "    out =", "    print('<script>')\n    out ="
)
COPY = [inspect.getsource(python_function(f)) for f in (vector_add_kernel, run_vector_add)]
SCRIPT = f'"""# 01 \\underbrace\n"""\n\n!pip install nothing\n{IMPORTS}\n1 / 0\nx = (\n{RIGHT}'
BLANK = notebook("def vector_add(x, y):\n    raise NotImplementedError")
OTHER = notebook("def row_rms(x): ...\ndef rmsnorm(x): ...", "def vector_add(x, y): ...")
# What is handed in, its points, and words of its row.
KINDS = [
    ({"01.ipynb": notebook(IMPORTS, RIGHT)}, 1, "01.ipynb"),
    ({"01.ipynb": notebook(IMPORTS, WRONG)}, 0, "01.ipynb"),
    ({"01.ipynb": BLANK}, 0, "01.ipynb"),
    ({"01.ipynb": notebook(IMPORTS, *COPY, "vector_add = run_vector_add")}, 1, "vector_add_kernel"),
    ({"01_vector_add.ipynb": OTHER}, 0, "it is lesson 05, and not lesson 01"),
    ({"01.py": SCRIPT.encode()}, 1, "01.py"),
    ({"w.zip": zipped_with_raw_names({"é/01.ipynb": notebook(IMPORTS, RIGHT)})}, 1, "zip/é/01"),
    ({"01.ipynb": BLANK[:30]}, 0, "corrupt"),
    ({"w.zip": zipped({"../01.ipynb": BLANK})}, 0, "points outside"),
    ({"01.ipynb": notebook(IMPORTS, RIGHT), "01-1.ipynb": BLANK, "a.pdf": b"%"}, 1, "best file"),
]
NAMES = ["Zoë Núñez", "=SUM(1,2)", "<b>Bold", "李 明", "Jo Doe", "-Dash", "@At"]
CLASS = [(NAMES[n % len(NAMES)], str(100 + n), *KINDS[n % len(KINDS)]) for n in range(30)]


def canvas(name, number, file):
    return f"{name}_{'LATE_' * number.endswith('3')}{number}_9{number}_{file}"


def moodle(name, number, file):
    return f"{name}_{number}_assignsubmission_file{('_/', '/', '_')[int(number) % 3]}{file}"


@pytest.fixture(scope="module")
def grading_equal_files_once():
    real, known = grade.grade_file, {}

    def grade_file(file, *rest):
        key = (file.problem, *file.cells.values())
        return known[key] if key in known else known.setdefault(key, real(file, *rest))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grade, "grade_file", grade_file)
        yield


@pytest.fixture(scope="module", params=[canvas, moodle])
def graded(request, tmp_path_factory, grading_equal_files_once):
    folder = tmp_path_factory.mktemp("class")
    files = {
        request.param(name, number, file): content
        for name, number, handed_in, *_ in CLASS
        for file, content in handed_in.items()
    }
    (folder / "class.zip").write_bytes(zipped(files))
    options = "--lesson 1 --gradebook book.csv --feedback pages --timeout 120 -j 2"
    with contextlib.chdir(folder):
        assert main(["grade", "class.zip", *options.split()]) == 0
    rows = sorted(read_gradebook(folder / "book.csv"), key=lambda row: row["id"])
    return folder, rows, list(files), request.param


def test_the_gradebook(graded):
    folder, rows, _, export = graded
    assert (folder / "book.csv").read_bytes().startswith(b"\xef\xbb\xbfstudent,id,points,out_of,")
    for row, (name, number, _, points, words) in zip(rows, CLASS, strict=True):
        text = f"'{name}" if name[0] in "=-@" else name
        assert list(row.values())[:4] == [text, number, str(points), "4"]
        assert words in " ".join(row.values())
        assert bool(row["pasted"]) == (words == "vector_add_kernel")
        assert row["late"] == "LATE" * (export is canvas and number.endswith("3"))
        assert (row["vector_add"], row["add_constant"]) == (str(points), "0")


def test_every_file_has_rows_in_the_grades(graded):
    folder, _, files, _ = graded
    header, *rows = csv.reader((folder / "grades.csv").read_text("utf-8").splitlines())
    assert header == ["file", "exercise", "status", "reason"]
    found = {row[0].removeprefix("class.zip/").removesuffix("/é/01.ipynb") for row in rows}
    assert found == set(files)


def test_the_pages(graded):
    folder, rows, *_ = graded
    assert sorted(row["page"] for row in rows) == sorted(p.name for p in folder.glob("pages/*"))
    pages = [(folder / "pages" / row["page"]).read_text("utf-8") for row in rows]
    for page, (name, number, _, points, _) in zip(pages, CLASS, strict=True):
        assert f"<h1>{html.escape(name)} ({number})</h1>" in page and f"{points} out of 4" in page
        assert not re.search(r'<script|<b>|href=|src="(?!data:)', page)
    for words in ("FAILED", "i &lt;= n", "&lt;script&gt;", "Hint", "data:image/png;base64,iVBOR"):
        assert words in pages[1]
    assert "PASSED" in pages[0] and "it is lesson 05" in pages[4]


def test_several_lessons_add_up_and_an_unread_file_is_out_of_the_usual_one(tmp_path, monkeypatch):
    files = {
        "ann/a.ipynb": BLANK, "ann/b.ipynb": notebook("def flash_attention(): ..."),
        "bob/solutions/a.ipynb": BLANK, "cy/a.ipynb": b"{", "dee/": b"",
    }  # fmt: skip
    monkeypatch.chdir(tmp_path)
    (tmp_path / "class.zip").write_bytes(zipped(files))
    for force in [], ["--force"]:  # the second run finds the first one's outputs among the files
        assert main(["grade", ".", "--gradebook", "book.csv", "--feedback", "pages", *force]) == 0
        rows = read_gradebook(tmp_path / "book.csv")
        assert [(row["student"], row["out_of"], row["lesson"]) for row in rows] == [
            ("ann", "9", "01 13"), ("bob", "4", "01"), ("cy", "4", ""), ("dee", "4", ""),
        ]  # fmt: skip
    assert "from a folder called solutions" in rows[1]["notes"]
    assert rows[-1]["notes"] == "No notebook was handed in."


def test_a_broken_statement_is_named_in_any_locale(tmp_path):
    (tmp_path / "a.py").write_text(f"import\xa0torch\n{IMPORTS.replace('torch, ', '')}{RIGHT}")
    command = [
        sys.executable,
        "-m",
        "ffn_tutorial",
        "grade",
        tmp_path,
        "-o",
        tmp_path / "grades.csv",
    ]
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run(command, env=os.environ | ascii_only, check=True)
    reason = read_gradebook(tmp_path / "grades.csv")[1]["reason"]
    assert "The statement at line 1 is not Python" in reason and "U+00A0" in reason


def test_page_names_are_safe_and_distinct():
    names = ["../..", "", "Jo", "jo", "Jo", "a/b\\c:\n", "é" * 300, "\udcff"]
    pages = page_names([Student(name, "") for name in names])
    assert len({page.casefold() for page in pages}) == len(names)
    assert all(re.fullmatch(r"\w+\.html", page) and len(page.encode()) < 255 for page in pages)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--lesson 18", "no lesson '18'"),
        ("--gradebook old.csv", "old.csv exists"),
        ("--feedback pages", "ann_feedback.html exists"),
        ("--feedback old.csv --force", "cannot write"),
        ("--gradebook grades.csv", "their own name"),
        ("--gradebook class/ann.txt --force", "could be a submission"),
        ("--feedback class --force", "holds submissions"),
        ("--gradebook pages --force", "is a folder"),
    ],
)
def test_outputs_are_checked_before_grading(tmp_path, monkeypatch, capsys, options, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(grade, "grade_file", lambda *_: pytest.fail("graded"))
    before = [tmp_path / name for name in ("class/ann.txt", "old.csv", "pages/ann_feedback.html")]
    for path in before:
        path.parent.mkdir(exist_ok=True)
        path.write_text("kept")
    assert main(["grade", "class", *options.split()]) == 1
    assert words in capsys.readouterr().err
    after = {path: path.read_text() for path in tmp_path.rglob("*") if path.is_file()}
    assert after == dict.fromkeys(before, "kept")
