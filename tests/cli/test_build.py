"""`ffn-tutorial build`, on a tiny course of its own."""

import nbformat
import pytest

from ffn_tutorial._cli import main
from ffn_tutorial._cli.build import BLANK, SOLVED, is_stale, render

LESSON = """\
# %% [markdown]
# # A lesson

# %%
def double(x):
    ### BEGIN SOLUTION
    return 2 * x
    ### END SOLUTION


# %%
print(double(21))
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    path = tmp_path / "solutions" / "source" / "00_tiny.py"
    path.parent.mkdir(parents=True)
    path.write_text(LESSON)
    monkeypatch.chdir(tmp_path)
    return path


def test_build_then_keep_a_learners_work(source, tmp_path, capsys):
    learners, solution = (tmp_path / kind / "00_tiny.ipynb" for kind in ("notebooks", "solutions"))
    assert main(["build"]) == 0
    notebook = nbformat.read(learners, as_version=4)
    assert "2 * x" not in notebook.cells[1].source and not notebook.cells[2].outputs
    assert "    raise NotImplementedError" in notebook.cells[1].source
    assert nbformat.read(solution, as_version=4).cells[2].outputs[0].text == "42\n"

    notebook.cells[1].source += "\n# my idea"
    nbformat.write(notebook, learners)
    work = learners.read_bytes()
    assert not is_stale(learners, source, BLANK)
    source.write_text(LESSON.replace("21", "4"))
    assert is_stale(solution, source, "solutions")
    assert main(["build"]) == 1
    assert learners.read_bytes() == work
    assert "notebooks/00_tiny.ipynb: refused" in capsys.readouterr().out
    assert nbformat.read(solution, as_version=4).cells[2].outputs[0].text == "8\n"

    learners.write_text("{half a notebook")
    assert main(["build"]) == 1 and learners.read_text() == "{half a notebook"


def test_a_notebook_from_before_asks_colab_for_a_gpu_unless_it_was_changed(source, tmp_path):
    learners, solution = (tmp_path / kind / "00_tiny.ipynb" for kind in (BLANK, SOLVED))
    assert main(["build"]) == 0
    built = solution.read_bytes()
    for path, idea in ((learners, "# my idea"), (solution, "")):
        notebook = nbformat.read(path, as_version=4)
        assert notebook.metadata.pop("accelerator") == "GPU"
        assert notebook.metadata.pop("colab") == {"gpuType": "T4"}
        notebook.cells[1].source += idea
        nbformat.write(notebook, path)
    work = learners.read_bytes()
    assert is_stale(solution, source, SOLVED)
    assert main(["build"]) == 1
    assert learners.read_bytes() == work and solution.read_bytes() == built


def test_a_forks_address_goes_into_the_first_cell_and_the_badge(source):
    notebook = render(source, BLANK, "https://github.com/school/course.git@spring")
    assert "github/school/course/blob/spring/notebooks/00_tiny.ipynb)" in notebook.cells[0].source
    assert 'REPOSITORY = "https://github.com/school/course.git@spring"' in notebook.cells[1].source
    assert "http" not in "".join(cell.source for cell in render(source, BLANK).cells)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--repo", 'https://x.org/"; import os'], "--repo must be a git address"),
        (["--repo", "https://me:secret@x.org/course"], "--repo must be a git address"),
        (["7"], "no lesson starts with '7'"),
    ],
)
def test_bad_arguments(source, capsys, arguments, message):
    assert main(["build", *arguments]) == 1 and message in capsys.readouterr().err


def test_an_unindented_answer_leaves_a_comment_and_no_signature(source):
    helper = "def helper(secret):\n    return secret\n"
    marked = f"### BEGIN SOLUTION\n{helper}\n\n### END SOLUTION\ndef double"
    source.write_text(LESSON.replace("def double", marked))
    solved, blank = (render(source, kind).cells[1].source for kind in (SOLVED, BLANK))
    assert solved.endswith(f"{helper}\n\ndef double(x):\n    return 2 * x")
    assert blank.endswith(
        "# Your kernels go here.\n\n\ndef double(x):\n"
        "    raise NotImplementedError  # replace this line with your code"
    )
    assert "secret" not in blank


def test_a_marker_with_no_partner(source):
    source.write_text(LESSON.replace("    ### END SOLUTION\n", ""))
    with pytest.raises(ValueError, match="has no partner"):
        render(source, BLANK)
