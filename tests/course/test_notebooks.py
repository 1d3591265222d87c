"""The built notebooks match their sources, and the blank ones run and pass nothing."""

import itertools
import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from lessons import ROOT, SOURCES, blank, printed

from ffn_tutorial._cli.build import BLANK, SOLVED, execute, is_stale, was_changed
from ffn_tutorial.bench._results import recorded
from ffn_tutorial.course._lessons import exercises_by_lesson
from ffn_tutorial.course._syllabus import LESSONS

every_lesson = pytest.mark.parametrize("number", SOURCES)


def names(number):
    return [exercise.name for exercise in exercises_by_lesson()[number]]


def stored(number, kind=SOLVED):
    return ROOT / kind / f"{SOURCES[number].stem}.ipynb"


@every_lesson
def test_built_notebooks_are_current(number):
    advice = f"run: ffn-tutorial build {number}"
    assert not is_stale(stored(number), SOURCES[number], SOLVED), advice
    learners = stored(number, BLANK)  # theirs to change, rename or delete
    if learners.exists() and not was_changed(learners):
        assert not is_stale(learners, SOURCES[number], BLANK), advice


@every_lesson
def test_every_verdict_is_stored_and_compared(number):
    notebook = nbformat.read(stored(number), as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in code), "nbval compares nothing without one"
    for cell in code:
        if re.search(r"\bcheck\(", cell.source):
            assert not cell.metadata.get("tags") and "NBVAL" not in cell.source
    assert re.findall(r"^PASSED (\w+)", printed(notebook), re.M) == names(number)
    assert (count := len(names(number))) >= 3
    tally = code[-1].outputs[0].data["text/plain"]
    assert tally == f"Lesson {number}: {count} of {count} exercises passed."


@every_lesson
def test_hints_lie_under_the_check_and_plumbing_is_folded(number):
    cells = blank(number).cells
    for before, cell in itertools.pairwise(cells):
        if "<summary>Hint" in cell.source:
            assert cell.source.startswith("<details><summary>Hint 1") and "check(" in before.source
            assert "<summary>Hint" not in cell.source.partition("\n#")[2]
    code = [cell for cell in cells if cell.cell_type == "code"]
    folded = [cell for cell in code if cell.metadata.get("jupyter", {}).get("source_hidden")]
    assert folded == [code[0], *(cell for cell in code if ".measure(" in cell.source)]
    for cell in folded:
        assert cell.source.startswith("# @title ") and cell.metadata.cellView == "form"
        assert "@triton.jit" not in cell.source, (
            "a kernel is there to be read: give it its own cell"
        )
    assert cells[-1].source == f'ft.course.tally("{number}")'


@every_lesson
def test_a_blank_runs_to_the_end_and_passes_nothing(number, tmp_path, monkeypatch):
    monkeypatch.delenv("FFN_TUTORIAL_REQUIRE_PASS", raising=False)
    notebook = execute(blank(number), tmp_path)
    output, tally = printed(notebook), notebook.cells[-1].outputs[0].data["text/plain"]
    assert f"0 of {len(names(number))} exercises" in tally and ", ".join(names(number)) in tally
    assert re.findall(r"^NOT ATTEMPTED (\w+)", output, re.M) == names(number)
    assert not re.search(rf"^PASSED ({'|'.join(names(number))})$", output, re.M)


@every_lesson
def test_measurements_are_recorded(number):
    """A new key may wait for a GPU. A released one may not: test_promises.py fails without it."""
    keys = re.findall(rf'"({number}/[\w-]+)"', SOURCES[number].read_text())
    assert keys, f'every lesson measures something, under a key such as "{number}/name"'
    if waiting := [key for key in keys if f"lesson/{key}" not in recorded()]:
        pytest.skip(f"Not yet recorded: {', '.join(waiting)}")


@every_lesson
def test_links_lead_somewhere(number):
    for target in re.findall(r"\]\((?!http)([\w./-]+\.\w+)[#)]", SOURCES[number].read_text()):
        assert (ROOT / SOLVED / target).exists(), target


@every_lesson
def test_a_lesson_is_a_source_a_folder_and_a_test_file(number):
    stem = SOURCES[number].stem
    assert LESSONS[number].stem == stem
    assert blank(number).cells[0].source.startswith(f"# {number} · {LESSONS[number].title}\n")
    assert (ROOT / "ffn_tutorial/course/_lessons" / f"l{stem}" / "exercises.py").exists()
    assert (ROOT / "tests/course/lessons" / f"test_l{stem}.py").exists()
    assert f"({BLANK}/{stem}.ipynb)" in (ROOT / "README.md").read_text(), "add it to the README"


def test_every_exercise_has_a_lesson_and_a_name_of_its_own():
    assert list(exercises_by_lesson()) == list(SOURCES) == list(LESSONS)
    everything = [name for number in SOURCES for name in names(number)]
    assert len(set(everything)) == len(everything)


@pytest.mark.parametrize(
    ("file", "selection", "complaint"),
    [
        ("ffn_tutorial/kernels/vector_add.py", "test_vector_add", "times the tolerance"),
        ("solutions/01_vector_add.ipynb", "01_vector_add", "Cell outputs differ"),
    ],
    ids=["a packaged kernel", "a solution"],
)
def test_breaking_something_fails_pytest_nbval(tmp_path, file, selection, complaint):
    shutil.copytree(ROOT / "ffn_tutorial", tmp_path / "ffn_tutorial")
    kept = ["conftest.py", "pyproject.toml", "tests/support.py", "tests/kernels/test_properties.py"]
    for name in [*kept, "solutions/01_vector_add.ipynb"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    text = (tmp_path / file).read_text()
    assert ", x + y, mask" in text
    (tmp_path / file).write_text(text.replace(", x + y, mask", ", x - y, mask"))
    command = [sys.executable, "-m", "pytest", "--nbval", "-x", "-k", selection]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 1 and complaint in run.stdout, run.stdout[-2000:]
