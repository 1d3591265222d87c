"""What a notebook is sent while something slow runs, when it ends, and when it is stopped."""

import io
import subprocess
import sys
import time

import nbformat
import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from ffn_tutorial._display.stopping import stoppable
from ffn_tutorial._display.waiting import working

STOPPED = "Stopped. Run the cell again when you are ready."
PRELUDE = """\
import time, torch, ffn_tutorial as ft
from ffn_tutorial._display.waiting import working
from ffn_tutorial._display.pictures import show_picture
import ffn_tutorial.course._drawing.timings, ffn_tutorial.course._measure
x = torch.ones(4)
def endless(*args):
    time.sleep(1000)
def ready_then_endless(*args):
    print("ready", flush=True)
    time.sleep(1000)
def blank(x, y):
    raise NotImplementedError
ft.course.pictures.trace, ft.course.pictures.compiled
"""


@pytest.fixture(scope="module")
def run():
    """Runs a cell, and presses Stop once `stop_at` is shown. Returns its messages."""
    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("FFN_TUTORIAL_REQUIRE_PASS", raising=False)
        manager.start_kernel()
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(240)

    def run(code, stop_at=None):
        messages = []

        def note(message):
            nonlocal stop_at
            if message["msg_type"] in ("stream", "display_data", "update_display_data", "error"):
                messages.append({"type": message["msg_type"], **message["content"]})
                if stop_at and stop_at in str(messages[-1]):
                    stop_at = None
                    manager.interrupt_kernel()

        reply = client.execute_interactive(code, output_hook=note, timeout=240)["content"]
        assert (reply["status"] == "error") == any(m["type"] == "error" for m in messages)
        return messages

    assert not errors(run(PRELUDE))
    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def errors(messages):
    return [(m["ename"], m["traceback"]) for m in messages if m["type"] == "error"]


def signs(messages):
    return [m["data"].get("text/plain") for m in messages if m["type"] == "update_display_data"]


def test_quick_work_shows_nothing(run):
    assert run("with working('adding'): time.sleep(0.1)") == []


def test_slow_work_says_what_it_is_doing_and_then_nothing(run):
    messages = run("with working('a <b>'):\n    with working('step'): time.sleep(1.6)")
    assert signs(messages) == ["A <b>: step…", None]
    assert "A &lt;b&gt;: step" in messages[1]["data"]["text/html"]
    assert messages[0]["data"] == messages[-1]["data"] == {}
    assert len({m["transient"]["display_id"] for m in messages}) == 1


@pytest.mark.parametrize(
    ("code", "sign"),
    [
        ("ft.course.check('vector_add', endless)", "Checking vector_add: running in Triton"),
        ("ft.testing.check(endless, torch.neg, (x,))", "Checking endless"),
        ("ft.testing.cost(endless, x)", "Working out the cost"),
        ("ft.course.pictures.trace(endless, x)", "…"),
        ("ft.course.pictures.compiled(endless, x)", "…"),
    ],
)
def test_stop_gives_one_line_and_clears_the_sign(run, code, sign):
    messages = run(code, stop_at=sign)
    assert errors(messages) == [("KeyboardInterrupt", [STOPPED])]
    assert signs(messages)[-1] is None


def test_stop_while_drawing_or_measuring(run):
    drawing = run("show_picture('one', ready_then_endless)", stop_at="ready")
    code = """\
from unittest.mock import patch
with patch("ffn_tutorial.course._measure.choose_device", lambda: torch.device("cuda")):
    ft.course.measure("key", lambda dtype: {"a": endless}, title="", dtype=torch.float16)
"""
    measuring = run(code, stop_at="Measuring")
    assert errors(drawing) == errors(measuring) == [("KeyboardInterrupt", [STOPPED])]


def test_the_check_after_a_stop_shows_its_verdict_and_then_prints_its_line(run):
    run("ft.course.check('vector_add', endless)", stop_at="Checking")
    messages = run("print('mine')\nft.course.check('vector_add', blank, demonstration=True)")
    verdict, line = messages[-2:]
    assert messages[0]["text"].startswith("mine")
    assert "A demonstration" in verdict["data"]["text/html"] and len(verdict["data"]) == 1
    assert line["text"] == (
        "NOT ATTEMPTED vector_add: Replace raise NotImplementedError with your code.\n"
    )


@pytest.mark.parametrize(
    "body",
    ["wait()", "try: wait()\nexcept KeyboardInterrupt as e: raise ImportError('broken') from e"],
)
def test_stop_in_an_import_says_to_restart(run, tmp_path, body):
    (tmp_path / "heavy.py").write_text(f"from __main__ import ready_then_endless as wait\n{body}")
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r})\nwith working('a'): import heavy"
    ((name, (line,)),) = errors(run(code, stop_at="ready"))
    assert name == "KeyboardInterrupt" and "Restart the kernel" in line


def test_stop_in_setup_says_to_restart(run):
    code = """\
from unittest.mock import patch
with patch("ffn_tutorial.course._setup.run_tiny_kernel", ready_then_endless):
    ft.course.setup()
"""
    ((_, (line,)),) = errors(run(code, stop_at="ready"))
    assert "Restart the kernel" in line


def test_another_error_keeps_its_traceback(run):
    ((name, lines),) = errors(run("with working('dividing'): 1 / 0"))
    assert name == "ZeroDivisionError" and len(lines) > 1


def test_nbval_passes_whether_or_not_the_sign_appeared(tmp_path):
    def cell(seconds, *between):
        code = "from ffn_tutorial._display.waiting import working\nimport time\nprint('one')\n"
        code += f"with working('sleeping'): time.sleep({seconds})\nprint('two')"
        one, two = (nbformat.v4.new_output("stream", text=t) for t in ("one\n", "two\n"))
        return nbformat.v4.new_code_cell(code, execution_count=1, outputs=[one, *between, two])

    cells = [cell(1.5), cell(0, nbformat.v4.new_output("display_data"))]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "slow.ipynb")
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in result.stdout, result.stdout


@pytest.mark.parametrize("is_a_terminal", [True, False])
def test_outside_a_notebook_only_a_terminal_gets_the_sign(monkeypatch, is_a_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_a_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("ffn_tutorial._display.waiting._SECONDS_BEFORE", 0.01)
    with working("adding"):
        time.sleep(0.5)
    assert stream.getvalue() == "Adding…\r       \r" * is_a_terminal


def test_outside_a_notebook_an_interrupt_is_left_alone():
    with pytest.raises(KeyboardInterrupt) as caught, stoppable(restart=True):
        raise KeyboardInterrupt
    assert caught.type is KeyboardInterrupt and not vars(caught.value)


def test_stoppable_loads_nothing_heavy():
    code = "import sys, ffn_tutorial._display.stopping; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
