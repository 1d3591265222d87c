"""However a command is stopped, its old outputs are intact and nothing that it started runs on."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest

import ffn_tutorial

COMMAND = [sys.executable, "-m", "ffn_tutorial"]
SEARCH_PATH = [str(Path(ffn_tutorial.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
ENVIRONMENT = {"PYTHONPATH": os.pathsep.join(filter(None, SEARCH_PATH))}
# Starts a process outside its own group, then loops in C code, where no Python thread can run.
ENDLESS = """\
def endless(*args):
    import itertools, os, subprocess
    stray = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with open({pids!r}, "w") as file:
        print(os.getpid(), stray.pid, file=file)
    sum(itertools.repeat(0))
"""


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.fixture
def endless(tmp_path):
    return ENDLESS.format(pids=str(tmp_path / "pids"))


@pytest.fixture
def interrupt(tmp_path):
    """Signal a command once `endless` runs. Returns its status, its stderr and what survived."""

    def run(command, number):
        note, errors, pids = tmp_path / "pids", tmp_path / "stderr", []
        with errors.open("w") as file:
            process = subprocess.Popen(
                command, cwd=tmp_path, env=os.environ | ENVIRONMENT, stderr=file,
                start_new_session=True, preexec_fn=hear_signals,
            )  # fmt: skip
        try:

            def has_started():
                return note.exists() and note.read_text().endswith("\n")

            wait_until(lambda: has_started() or process.poll() is not None, 200)
            assert has_started(), errors.read_text()
            pids = [int(pid) for pid in note.read_text().split()]
            assert all(map(is_running, pids))
            from_terminal = number in (signal.SIGINT, signal.SIGHUP)
            (os.killpg if from_terminal else os.kill)(process.pid, number)
            status = process.wait(60)
            wait_until(lambda: not any(map(is_running, pids)), 10)
            return status, errors.read_text().splitlines(), list(filter(is_running, pids))
        finally:
            process.kill()
            for pid in filter(is_running, pids):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    return run


def hear_signals():
    """A test run in the background, or under nohup, inherits them ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def assert_stopped(outcome, number):
    status, errors, survivors = outcome
    assert survivors == []
    if number != signal.SIGKILL:
        errors = [line for line in errors if "without encryption" not in line]  # ipykernel's notice
        assert errors == ["ffn-tutorial: interrupted. No file was left half-written."]
        assert status == 128 + number


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_stopping_grade(tmp_path, endless, interrupt, name):
    cell = nbformat.v4.new_code_cell(f"{endless}\nvector_add = endless\nendless()")
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "a.ipynb")
    (tmp_path / "grades.csv").write_text("last week's")
    command = [*COMMAND, "grade", "a.ipynb", "--force", "--timeout", "500"]
    outcome = interrupt(command, signal.Signals[name])
    assert (tmp_path / "grades.csv").read_text() == "last week's"
    assert_stopped(outcome, signal.Signals[name])


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_stopping_build(tmp_path, endless, interrupt, name):
    source = tmp_path / "solutions" / "source" / "00_tiny.py"
    source.parent.mkdir(parents=True)
    source.write_text(f"# %%\n{endless}\nendless()\n")
    assert_stopped(interrupt([*COMMAND, "build"], signal.Signals[name]), signal.Signals[name])
    assert os.listdir(tmp_path / "solutions") == ["source"]


def test_the_checkers_worker_ends_with_its_notebook(endless, interrupt):
    code = f"import ffn_tutorial as ft\n{endless}\nft.course.check('vector_add', endless)"
    assert_stopped(interrupt([sys.executable, "-c", code], signal.SIGKILL), signal.SIGKILL)


@pytest.mark.parametrize(
    ("arguments", "last_file"),
    [
        (["bench", "--load", "recorded.json", "-o", "out"], "out/sweep.png"),
        (["build"], "solutions/00_tiny.ipynb"),
        (["export", "vector_add"], "triton_vector_add.py"),
    ],
    ids=["bench", "build", "export"],
)
def test_a_closed_pipe_loses_no_file(tmp_path, arguments, last_file):
    recorded = Path(ffn_tutorial.__file__).parent / "bench" / "recorded.json"
    (tmp_path / "recorded.json").symlink_to(recorded)
    (tmp_path / "solutions" / "source").mkdir(parents=True)
    (tmp_path / "solutions" / "source" / "00_tiny.py").write_text("# %%\nprint(42)\n")
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run(
        [*COMMAND, *arguments], cwd=tmp_path, env=os.environ | ENVIRONMENT, stdout=writer,
        stderr=subprocess.PIPE, text=True,
    )  # fmt: skip
    os.close(writer)
    assert (tmp_path / last_file).stat().st_size > 0
    assert run.returncode == 0 and "Broken" not in run.stderr and "Traceback" not in run.stderr
