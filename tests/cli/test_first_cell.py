"""What a notebook's first cell installs, on a pretended Colab. pip itself is not run."""

import importlib.util
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import ffn_tutorial as ft
from ffn_tutorial._cli.first_cell import installer


def package(folder, version):
    (folder / "ffn_tutorial").mkdir(parents=True, exist_ok=True)
    (folder / "ffn_tutorial" / "py.typed").touch()
    (folder / "ffn_tutorial" / "__init__.py").write_text(f'__version__ = "{version}"\n')
    return folder


def wheel(version):
    path = Path(f"ffn_tutorial-{version}-py3-none-any.whl").resolve()
    path.touch()
    return path


def course_folder(version):
    return package(Path("my course").resolve(), version)


@pytest.fixture
def run_cell(tmp_path, monkeypatch):
    (tmp_path / "content").mkdir()
    monkeypatch.chdir(tmp_path / "content")

    def run(absent=(), repository="", installed="0.9.0", home="site-packages", imported=None):
        commands, folder = [], package(tmp_path / home, installed)

        def pip(command, check):
            commands.append(command[5:])
            package(folder, "0.10.0")

        with monkeypatch.context() as patch:
            found = SimpleNamespace(origin=str(folder / "ffn_tutorial" / "__init__.py"))
            patch.setattr(
                importlib.util, "find_spec", lambda name: None if name in absent else found
            )
            patch.setattr(subprocess, "run", pip)
            patch.delitem(sys.modules, "ffn_tutorial")
            if imported:
                patch.setitem(sys.modules, "ffn_tutorial", SimpleNamespace(__version__=imported))
            exec(installer(repository), {})
        return commands

    return run


@pytest.mark.parametrize("beside", ["0.8.0", "0.9.0"])
def test_nothing_is_installed_twice_or_downgraded(run_cell, beside):
    assert run_cell() == []
    wheel(beside)
    course_folder(beside)
    assert run_cell(imported="0.9.0") == []


def test_from_a_repository_with_triton_missing(run_cell):
    commands = run_cell(["ffn_tutorial", "triton"], "file:///course")
    assert commands == [["--no-deps", "git+file:///course"], ["triton"]]


@pytest.mark.parametrize("absent", [["ffn_tutorial"], []], ids=["first", "upgrade"])
@pytest.mark.parametrize("upload", [wheel, course_folder])
def test_the_newest_upload_is_installed(run_cell, upload, absent):
    wheel("0.9.1")
    wheel("0.10.0rc1")
    newest = upload("0.10.0")
    assert run_cell(absent) == [["--no-deps", str(newest)]]


@pytest.mark.parametrize("on_disk", ["0.9.0", "0.10.0"], ids=["first run", "run again"])
def test_an_old_import_needs_a_restart(run_cell, on_disk):
    wheel("0.10.0")
    with pytest.raises(SystemExit, match="Restart the kernel"):
        run_cell(installed=on_disk, imported="0.9.0")


def test_an_editable_install_is_never_replaced(run_cell):
    wheel("0.10.0")
    assert run_cell(home="clone") == []


def test_with_no_address_it_says_what_to_upload(run_cell):
    with pytest.raises(SystemExit, match="Upload the course's wheel"):
        run_cell(["ffn_tutorial"])


def test_an_exercise_from_a_later_release_says_how_to_upgrade():
    with pytest.raises(ValueError, match=r"no exercise called.*%pip install.*restart"):
        ft.course.check("from_a_later_lesson", print)
