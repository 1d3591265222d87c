"""A lesson as a learner meets it: in JupyterLab, in a browser."""

from browser import PATIENCE, lab, page, pytestmark, run_all_cells, sync_api  # noqa: F401
from lessons import SOURCES

LESSON = SOURCES["00"]


def test_a_fresh_lesson_runs_and_its_slider_redraws_the_picture(tmp_path, lab, page):
    import nbformat

    from ffn_tutorial._cli.build import BLANK, render
    from ffn_tutorial.course._lessons import exercises_by_lesson

    nbformat.write(render(LESSON, BLANK), tmp_path / "lesson.ipynb")
    page.goto(lab("lesson.ipynb"))
    run_all_cells(page)
    outputs = "\n".join(page.locator(".jp-OutputArea-output").all_text_contents())
    assert "Traceback" not in outputs
    for exercise in exercises_by_lesson()["00"]:
        assert f"NOT ATTEMPTED {exercise.name}" in outputs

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
    sync_api.expect(image).not_to_have_attribute("src", source, timeout=1000 * PATIENCE)
    assert readout.text_content() == "0"
    assert image.screenshot() != before
