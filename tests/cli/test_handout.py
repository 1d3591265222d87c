"""`ffn-tutorial handout`, run in a copy of the checkout."""

import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import nbformat
import pytest
from homework_answers import telling_lines
from lessons import ROOT, SOURCES, blank, solved

import ffn_tutorial as ft
from ffn_tutorial._cli import handout, main
from ffn_tutorial._cli.build import SOLVED, render, was_changed
from ffn_tutorial._cli.links import relink

pytest.importorskip("hatchling", reason="needs hatchling")

WHEEL = f"ffn_tutorial-{ft.__version__}-py3-none-any.whl"


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    root = tmp_path / "checkout"
    for name in ("ffn_tutorial", "solutions/source"):
        shutil.copytree(ROOT / name, root / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, root)
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def out(tmp_path):
    return tmp_path / "week één"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def cells(notebook, kind):
    return [cell.source for cell in notebook.cells if cell.cell_type == kind]


def test_every_lesson_is_blank_whatever_the_checkout_holds(checkout, out):
    (checkout / "notebooks").mkdir()
    worked = render(SOURCES["01"], SOLVED, "https://github.com/a/private-fork")
    nbformat.write(worked, checkout / "notebooks" / "01_vector_add.ipynb")
    assert main(["handout", str(out)]) == 0
    assert names(out) == [*(f"{s.stem}.ipynb" for s in SOURCES.values()), "README.md", WHEEL]
    for number, source in SOURCES.items():
        path = out / f"{source.stem}.ipynb"
        notebook = nbformat.read(path, 4)
        assert cells(notebook, "code") == cells(blank(number), "code")
        assert cells(notebook, "code") != cells(solved(number), "code")
        assert not any(cell.get("outputs") for cell in notebook.cells)
        assert not re.search(r"private-fork|`solutions|solutions/", path.read_text())
        assert not was_changed(path)
    with zipfile.ZipFile(out / WHEEL) as wheel:
        tops = {name.partition("/")[0] for name in wheel.namelist()}
        packed = "".join(wheel.read(name).decode() for name in wheel.namelist())
    assert tops == {"ffn_tutorial", f"ffn_tutorial-{ft.__version__}.dist-info"}
    assert [line for line in telling_lines() if line in packed] == []


def test_links_lead_only_to_what_is_handed_out(checkout, out):
    with (checkout / "solutions/source/08_masked_softmax.py").open("a") as file:
        file.write("\n# %% [markdown]\n# See [the crib](../docs/crib.md#masks).\n")
    out.mkdir(mode=0o750)
    assert main(["handout", str(out), "08", "5", "05_rmsnorm"]) == 0
    assert names(out) == ["05_rmsnorm.ipynb", "08_masked_softmax.ipynb", "README.md", WHEEL]
    assert out.stat().st_mode & 0o777 == 0o750
    prose = "".join(cells(nbformat.read(out / "08_masked_softmax.ipynb", 4), "markdown"))
    assert set(re.findall(r"\]\((\S+\.(?:ipynb|md))", prose)) == {"05_rmsnorm.ipynb"}
    assert "09 · Measure, then tune" in prose and "See the crib." in prose
    assert f"{WHEEL}[course]" in (out / "README.md").read_text()


def test_only_links_to_files_are_moved():
    kept = "`k[grid](x)` [a](https://example.org) [b](#top) ![c](c.png)\n```\nk[grid](x)\n```\n"
    assert relink(kept + "[`d[0]`\ne](f.md)", lambda target: None) == kept + "`d[0]`\ne"
    assert relink("[a](b.md#c)", str.upper) == "[a](B.MD#C)"


def test_the_first_cell_installs_the_wheel_beside_it(checkout, out, tmp_path):
    pytest.importorskip("pip", reason="needs pip")
    assert main(["handout", str(out), "00"]) == 0
    venv.create(tmp_path / "student", symlinks=True)
    (packages,) = tmp_path.glob("student/lib/python*/site-packages")
    for folder in filter(lambda folder: folder.endswith("-packages"), sys.path):
        for path in Path(folder).glob("*"):  # all that is installed here, but for the course
            if "ffn_tutorial" not in path.name and not (packages / path.name).exists():
                (packages / path.name).symlink_to(path)
    first = cells(nbformat.read(out / "00_first_launch.ipynb", 4), "code")[0]
    code = f"{first}\nimport ffn_tutorial; print(ffn_tutorial.__file__)"
    command = [tmp_path / "student/bin/python", "-I", "-c", code]
    ran = subprocess.run(command, cwd=out, capture_output=True, text=True)
    assert ran.stdout.strip().endswith(str(packages / "ffn_tutorial/__init__.py")), ran.stderr


@pytest.mark.parametrize("lesson", ["18", "", "002", "../01", "01_"])
def test_a_bad_lesson_is_named(checkout, out, lesson, capsys):
    assert main(["handout", str(out), "01", lesson]) == 1
    assert f"no lesson {lesson!r}: give a number from 00 to" in capsys.readouterr().err
    assert not out.exists()


@pytest.mark.parametrize("name", ["", "work.txt"], ids=["folder", "file"])
def test_nothing_is_overwritten(checkout, out, name, capsys):
    out.mkdir()
    (out / "work.txt").write_text("mine")
    assert main(["handout", str(out / name)]) == 1
    assert "not an empty folder" in capsys.readouterr().err
    assert names(out) == ["work.txt"] and (out / "work.txt").read_text() == "mine"


def test_work_saved_meanwhile_is_kept(checkout, out, monkeypatch, capsys):
    def save(wheel):
        out.mkdir()
        (out / "README.md").write_text("mine")

    monkeypatch.setattr(handout, "_check_has_no_answers", save)
    assert main(["handout", str(out), "00"]) == 1
    assert f"cannot write {out}" in capsys.readouterr().err
    assert names(out) == ["README.md"] and (out / "README.md").read_text() == "mine"
    assert names(out.parent) == ["checkout", out.name]


def test_a_failed_wheel_leaves_nothing(checkout, out, capsys):
    (checkout / "README.md").unlink()
    assert main(["handout", str(out), "00"]) == 1
    assert re.fullmatch(r".*could not build the wheel.*README\.md\n", capsys.readouterr().err)
    assert names(out.parent) == ["checkout"]


@pytest.mark.parametrize("stray", [SOURCES["17"], ROOT / "solutions/17_practice.ipynb"])
def test_answers_left_in_the_package_are_refused(checkout, out, stray, capsys):
    shutil.copy(stray, checkout / "ffn_tutorial")
    assert main(["handout", str(out), "00"]) == 1
    assert f"ffn_tutorial/{stray.name} may hold answers" in capsys.readouterr().err
    assert not out.exists()
