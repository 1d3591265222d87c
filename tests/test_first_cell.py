"""What a notebook's first cell installs, on a pretended Colab. pip itself is not run."""

import importlib.util
import subprocess
from types import SimpleNamespace

import pytest

from ffn_tutorial.course._first_cell import installer


@pytest.fixture
def run_cell(tmp_path, monkeypatch):
    (tmp_path / "content").mkdir()
    monkeypatch.chdir(tmp_path / "content")

    def run(absent, repository=""):
        commands = []
        with monkeypatch.context() as patch:
            found = SimpleNamespace(origin="somewhere")
            patch.setattr(
                importlib.util, "find_spec", lambda name: None if name in absent else found
            )
            patch.setattr(subprocess, "run", lambda command, check: commands.append(command[5:]))
            exec(installer(repository), {})
        return commands

    return run


def test_nothing_is_installed_twice(run_cell):
    assert run_cell(absent=[]) == []


def test_from_a_repository_with_triton_missing(run_cell):
    commands = run_cell(["ffn_tutorial", "triton"], "file:///course")
    assert commands == [["--no-deps", "git+file:///course"], ["triton"]]


@pytest.mark.parametrize("upload", ["ffn_tutorial-0.1.0-py3-none-any.whl", "my course"])
def test_from_an_upload(run_cell, tmp_path, upload):
    path = tmp_path / "content" / upload
    marker = path if upload.endswith(".whl") else path / "ffn_tutorial" / "py.typed"
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()
    assert run_cell(["ffn_tutorial"]) == [["--no-deps", str(path)]]


def test_with_no_address_it_says_what_to_upload(run_cell):
    with pytest.raises(SystemExit, match="Upload the course's wheel"):
        run_cell(["ffn_tutorial"])
