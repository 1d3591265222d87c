"""A lesson as a learner meets it: in JupyterLab, in a browser."""

import re

import nbformat
from browser import (  # noqa: F401
    PATIENCE,
    page,
    pytestmark,
    run_all_cells,
    save,
    serving,
    sync_api,
)
from lessons import SOURCES, blank, solved

from ffn_tutorial.course._lessons import exercises_by_lesson

expect = sync_api.expect
WAIT = {"timeout": 1000 * PATIENCE}


def assert_a_slider_redraws_its_picture(page):
    widget = page.locator(".widget-vbox").first
    image, readout = widget.locator("img"), widget.locator(".widget-readout").first
    before = image.screenshot()
    source = image.get_attribute("src")
    assert readout.text_content() == "2"
    handle = widget.locator(".noUi-handle, .ui-slider-handle").first  # ipywidgets 8, and 7
    track = widget.locator(".slider-container").first.bounding_box()
    handle.hover()
    page.mouse.down()
    page.mouse.move(track["x"], track["y"] + track["height"] / 2, steps=5)
    page.mouse.up()
    expect(image).not_to_have_attribute("src", source, **WAIT)
    assert readout.text_content() == "0"
    assert image.screenshot() != before


def home_of(address):
    return address("").replace("/lab/tree/", "/")


def test_two_days_with_a_lesson(tmp_path, page):
    """From the contents page into lesson 00, with one exercise done. Then back, on a new server."""
    names = [exercise.name for exercise in exercises_by_lesson()["00"]]
    notebook, file = blank("00"), tmp_path / "notebooks" / "00_first_launch.ipynb"
    for mine, theirs in zip(notebook.cells, solved("00").cells, strict=True):
        if f"def {names[0]}(" in mine.source:
            mine.source = theirs.source
    file.parent.mkdir()
    nbformat.write(notebook, file)
    nbformat.write(blank("01"), file.with_name("<i>mine & #1.ipynb"))
    pictures = page.locator(".jp-OutputArea-output img:visible")

    with serving(tmp_path) as address:
        page.goto(home_of(address))
        expect(page.locator(".next")).to_have_text("Start with 00 Your first launch")
        page.locator(".next a").click()
        run_all_cells(page)
        shown = page.locator(".jp-Notebook").inner_text()
        assert "Traceback" not in shown and f"1 of {len(names)} exercises passed" in shown
        assert "Set-up: run this cell first" in shown and "pip_install" not in shown
        assert "A measurement" in shown and "bytes_moved" not in shown
        outputs = "\n".join(page.locator(".jp-OutputArea-output").all_text_contents())
        assert all(f"NOT ATTEMPTED {name}" in outputs for name in names[1:])
        assert_a_slider_redraws_its_picture(page)
        save(page, file)
        cells = nbformat.read(file, as_version=4).cells
        stills = sum("image/png" in o.get("data", {}) for c in cells for o in c.get("outputs", []))
        expect(pictures).to_have_count(stills)  # a live picture is not shown twice
        page.goto("about:blank")

    with serving(tmp_path) as address:
        page.goto(home_of(address))
        expect(page.locator(".next")).to_have_text(
            f"Go on with 00 Your first launch, at {names[1]}"
        )
        expect(page.locator("tr").first).to_contain_text(f"1 of {len(names)}")
        page.locator(".next a").click()
        page.get_by_text("| Idle").wait_for()
        dead = page.get_by_text("Error displaying widget")
        dead.first.wait_for(state="attached")  # JupyterLab has given up on the old widgets
        assert "widget" not in page.locator(".jp-Notebook").inner_text()
        expect(pictures).to_have_count(stills)
        assert all(picture.bounding_box()["height"] > 100 for picture in pictures.all())

        page.goto(home_of(address))
        page.get_by_role("link", name="01 Vector add").click()
        expect(page.locator(".jp-Notebook h1:visible")).to_contain_text("01 · Vector add", **WAIT)


def test_the_contents_page_needs_the_token(tmp_path, page):
    with serving(tmp_path) as address:
        page.goto(home_of(address).partition("?")[0] + "course")
        assert "/login" in page.url and "Part I" not in page.content()


def test_every_formula_and_table_fits_a_narrow_window(tmp_path, page):
    prose = [
        "\n\n".join(cell.source for cell in blank(number).cells if cell.cell_type == "markdown")
        for number in SOURCES
    ]
    notebook = blank("00")
    notebook.cells = [
        nbformat.v4.new_markdown_cell(text.replace("<details>", "<details open>"))
        for text in (*prose, "$$1$$")  # formulas are typeset in order, so this one is the last
    ]
    nbformat.write(notebook, tmp_path / "prose.ipynb")
    page.set_viewport_size({"width": 1000, "height": 900})
    with serving(tmp_path, dark=True) as address:
        page.goto(address("prose.ipynb"))
        cells = page.locator(".jp-MarkdownOutput")
        cells.nth(len(prose)).locator("mjx-math").wait_for(state="attached")
        expect(cells.filter(has_text=re.compile(r"[$`]"))).to_have_count(0, **WAIT)
        column = cells.first.bounding_box()["width"] - 20  # less its padding
        widths = page.locator(".jp-MarkdownOutput :is(mjx-math, table)").evaluate_all(
            "all => all.map(e => [e.getBoundingClientRect().width, e.parentNode.textContent])"
        )
        assert len(widths) > 200 and [text[:99] for width, text in widths if width > column] == []
        expect(page.locator("mjx-merror")).to_have_count(0)
