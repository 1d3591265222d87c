"""A verdict, the sign and the Stop button in JupyterLab."""

import nbformat
from browser import PATIENCE, lab, page, pytestmark, sync_api  # noqa: F401

SHOW = """\
from ffn_tutorial.testing._checker.report import Finding, Report
print("before")
Report("add", "failed", Finding("x", "A long `cause`. " * 20, "A hint."))._show()
print("after")
"""
WAIT = """\
import time
from ffn_tutorial._display.waiting import working
print("earlier")
with working("sleeping"):
    time.sleep(1000)
"""
HEIGHTS = """pre => {
    const text = pre.textContent, range = document.createRange();
    pre.normalize();
    return [0, text.indexOf("after")].map(at => {
        range.setStart(pre.firstChild, at);
        range.setEnd(pre.firstChild, at + 5);
        return range.getBoundingClientRect().height;
    });
}"""


def test_a_verdict_shows_once_and_stop_leaves_one_line(tmp_path, lab, page):
    cells = [nbformat.v4.new_code_cell(code) for code in (SHOW, WAIT, "print('never')")]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / "a.ipynb")
    page.goto(lab("a.ipynb"))
    page.get_by_text("| Idle").wait_for()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
    page.locator(".ffn-working").wait_for()

    before, after = page.locator(".jp-CodeCell").first.locator(".jp-OutputArea pre").all()
    assert before.bounding_box()["height"] == after.bounding_box()["height"] > 0  # a line each
    hidden, shown = after.evaluate(HEIGHTS)
    assert hidden == 0 < shown

    page.locator("[data-command='notebook:interrupt-kernel']").first.click()
    page.locator(".jp-OutputArea").get_by_text("Stopped.").wait_for()
    page.get_by_text("| Idle").wait_for()
    _, stopped, skipped = (x.split("\n") for x in page.locator(".jp-OutputArea").all_inner_texts())
    assert [line[:8] for line in stopped if line] == ["earlier", "Stopped."] and not any(skipped)

    page.keyboard.press("Control+s")
    page.get_by_text("Saving completed").wait_for()
    saved = nbformat.read(tmp_path / "a.ipynb", as_version=4).cells
    assert saved[0].outputs[-1].text.startswith("FAILED add: A long cause.")
    assert "Sleeping" not in str(saved[1].outputs)
