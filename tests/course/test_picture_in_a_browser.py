"""A wrong answer's pictures, as JupyterLab displays them."""

import io

import nbformat
import numpy as np
from browser import lab, page, pytestmark, run_all_cells  # noqa: F401
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from ffn_tutorial._display.style import MASKED, READ, WRONG

ANSWER = """
import torch
import triton
import triton.language as tl


@triton.jit
def add_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs <= n
    x = tl.load(
        x_ptr + offs,
        mask=mask
    )
    y = tl.load(y_ptr + offs, mask=mask)
    tl.store(out_ptr + offs, x + y, mask=mask)


def vector_add(x, y):
    out = torch.empty_like(x)
    add_kernel[(triton.cdiv(len(x), 1024),)](x, y, out, len(x), BLOCK=1024)
    return out
"""
CELLS = [
    "import ffn_tutorial as ft\nft.course.setup();",
    ANSWER,
    'ft.course.check("vector_add", vector_add)',
    "ft.course.pictures.trace(vector_add, torch.randn(2500), torch.randn(2500))",
]


def strips_of(image):
    """For each strip of cells with a stray, the pixel columns that are read, stray and masked."""
    pixels = imread(io.BytesIO(image.screenshot()))[..., :3]
    found = [np.abs(pixels - to_rgb(colour)).max(2) < 0.03 for colour in (READ, WRONG, MASKED)]
    rows = np.flatnonzero(found[0].any(1) & found[1].any(1))
    strips = np.split(rows, np.flatnonzero(np.diff(rows) > 5) + 1)
    cells = [strip for strip in strips if len(strip) > 15]  # the legend's keys are lower
    return [[np.flatnonzero(x[strip].sum(0) > 8) for x in found] for strip in cells]


def test_one_lane_too_many_can_be_seen(tmp_path, lab, page):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(source.strip()) for source in CELLS]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / "add.ipynb")
    page.set_viewport_size({"width": 1000, "height": 1000})  # the pictures are scaled down
    page.goto(lab("add.ipynb"))
    run_all_cells(page)
    report, trace = (page.locator(".jp-Cell-outputArea").nth(cell) for cell in (2, 3))
    assert "x = tl.load(x_ptr + offs, mask=mask)" in report.text_content()

    ((read, stray, masked),) = strips_of(report.locator("img:visible"))
    assert read.max() < stray.min() and stray.max() < np.median(masked)
    assert 15 < np.ptp(stray) < np.ptp(read) / 2

    trace.locator(".widget-readout").first.wait_for()
    strips = strips_of(trace.locator("img:visible"))
    assert len(strips) == 4  # x and y, whole and close up
    for (read, stray, _), least in zip(strips, (4, 4, 15, 15), strict=True):
        assert read.max() < stray.min() and least <= np.ptp(stray) + 1 < 40
