"""A picture of a mistake marks the right cells, at a size that can be seen."""

import io

import numpy as np
import pytest
import torch
from faulty_kernels import add, copy_flat, copy_heads, copy_rows, multiply
from matplotlib.colors import to_rgb
from matplotlib.image import imread

import ffn_tutorial as ft
from ffn_tutorial._display.style import READ, WRONG, YELLOW, style, to_png
from ffn_tutorial.course._drawing.trace_drawing import draw_step
from ffn_tutorial.course._drawing.trace_model import LaunchView
from ffn_tutorial.testing._checker.maps import Cell, Map
from ffn_tutorial.testing._checker.picture import draw_maps
from ffn_tutorial.testing._checker.record import record
from ffn_tutorial.testing._checker.statements import statement_at
from ffn_tutorial.testing._checker.worker import INTERPRETER

VECTORS, MATRICES = [(2500,), (2500,)], [(100, 80), (80, 150)]


class Picture:
    """A figure and its pixels."""

    def __init__(self, draw, *args):
        with style():
            self.figure = draw(*args)
            self.pixels = imread(io.BytesIO(to_png(self.figure)))[::-1, :, :3]
        self.axes = {axes.get_label(): axes for axes in self.figure.axes}

    def cell_size(self, name):
        corners = self.axes[name].transData.transform([(0, 0), (1, 1)])
        return tuple(np.abs(corners[1] - corners[0])[::-1])

    def extent(self, name, colour):
        """That colour's height and width in pixels, and its first and last column of cells."""
        axes = self.axes[name]
        ys, xs = np.nonzero(np.abs(self.pixels - to_rgb(colour)).max(2) < 0.08)
        within = [axes.bbox.contains(x + 0.5, y + 0.5) for x, y in zip(xs, ys, strict=True)]
        ys, xs = ys[within], xs[within]
        first, last = axes.transData.inverted().transform([(xs.min(), 0), (xs.max() + 1, 0)])[:, 0]
        return np.ptp(ys) + 1, np.ptp(xs) + 1, first + 0.5, last - 0.5

    def texts(self):
        return " ".join(" ".join(text.get_text() for text in self.figure.texts).split())


def view_of(launcher, *args):
    args = [torch.randn(x) if isinstance(x, tuple) else x for x in args]
    (launch,) = INTERPRETER.call(record, launcher, args, seconds=60)
    return LaunchView(launch)


def opening(view, argument=0):
    """The picture that a trace opens on, and one of its maps."""
    at = view.most_telling()
    return Picture(draw_step, view, *at), view.panel(view.launch.regions[argument], *at)


def marked(m, cell):
    return {tuple(at) for at in (np.argwhere(m.cells == cell) + m.origin).tolist()}


def box(rows, cols):
    return {(row, col) for row in rows for col in cols}


def finding_of(name, answer):
    return ft.course.check(name, answer, demonstration=True)._finding


@pytest.mark.parametrize("how", ["no mask", "one long"])
def test_a_report_keeps_the_good_lanes_of_a_large_block_inside(how):
    found = finding_of("vector_add", add(how))
    (lanes,) = found.maps
    (n,) = lanes.shape
    assert marked(lanes, Cell.READ) == box([0], range(n))
    picture = Picture(draw_maps, found.maps)
    _, width, first, last = picture.extent(lanes.name, READ)
    assert width > 100 and (round(first), round(last)) == (0, n - 1)
    _, width, first, last = picture.extent(lanes.name, WRONG)
    assert width > 20 and round(first) == n
    if how == "one long":
        assert (
            round(last) == n
            and f"1 unmasked lane outside `x_ptr`, at offset {n}." in found.evidence
        )
    else:
        assert f"{1024 - n} unmasked lanes outside" in found.evidence


@pytest.mark.parametrize(
    ("how", "argument", "col"),
    [("one long", 0, 2500), ("store one long", 2, 2500), ("before", 0, -1)],
)
def test_one_stray_among_thousands_has_a_least_size_and_a_close_up(how, argument, col):
    picture, m = opening(view_of(add(how), *VECTORS), argument)
    assert marked(m, Cell.OUTSIDE) == {(0, col)}
    _, width, first, last = picture.extent(m.name, WRONG)
    assert width >= 8 and (last < 0 if col < 0 else first > 2499)
    _, width, first, last = picture.extent(f"{m.name}, close up", WRONG)
    assert width > 20 and round(first) == round(last) == col


def test_a_far_stray_is_set_apart_and_labelled_with_its_place():
    picture, m = opening(view_of(add("far"), *VECTORS))
    assert marked(m, Cell.OUTSIDE) == {(0, 2502)} and picture.extent("x_ptr", WRONG)[1] >= 8
    for name in ("x_ptr", "x_ptr, close up"):
        label = picture.axes[name].get_xticklabels()[-1]
        assert label.get_text() == "≥1000000"
        assert label.get_window_extent().x1 <= picture.figure.bbox.x1


def test_a_forgotten_k_mask_overhangs_both_matrices():
    view = view_of(multiply("no K mask"), *MATRICES)
    a, b = (view.panel(region, 3, 2) for region in view.launch.regions[:2])
    assert marked(a, Cell.READ) == box(range(64, 100), range(64, 80))
    assert marked(a, Cell.WRAPPED) == box(range(64, 99), range(80, 96))
    assert marked(a, Cell.OUTSIDE) == box([99], range(80, 96))
    assert marked(b, Cell.OUTSIDE) == box(range(80, 96), range(64))
    picture = Picture(draw_step, view, 3, 2)
    assert min(picture.extent("a_ptr", WRONG)[:2]) >= 8
    assert "a_ptr: 576 read, 896 masked, 560 PAST THE EDGE, 16 OUT OF BOUNDS" in picture.texts()


def test_a_stray_row_is_no_hairline():
    picture, c = opening(view_of(multiply("one row long"), *MATRICES), 2)
    assert marked(c, Cell.OUTSIDE) == box([100], range(64))
    assert picture.extent("c_ptr", WRONG)[0] >= 8


def test_a_dimension_has_one_scale_and_a_right_kernel_no_close_up():
    picture, _ = opening(view_of(multiply("right"), *MATRICES))
    assert list(picture.axes) == ["a_ptr", "b_ptr", "c_ptr"]
    assert np.ptp([picture.cell_size(name) for name in picture.axes]) < 1e-6


def test_vectors_stay_in_line_when_only_one_has_strays():
    picture, _ = opening(view_of(add("before"), (10,), (10,)))
    x, out = (
        picture.axes[name].transData.transform([(0, 0), (9, 0)]) for name in ("x_ptr", "out_ptr")
    )
    assert x[:, 0] == pytest.approx(out[:, 0])


def test_lanes_past_the_end_of_a_row_are_a_fault_only_if_the_block_is_meant_for_one_row():
    view = view_of(copy_rows, (3, 20))
    first, last = (view.panel(view.launch.regions[0], program, 0) for program in (0, 2))
    assert marked(first, Cell.WRAPPED) == box([0], range(20, 32))
    assert marked(last, Cell.OUTSIDE) == box([2], range(20, 32))
    view = view_of(copy_flat, (3, 20))
    flat = view.panel(view.launch.regions[0], 1, 0)
    assert marked(flat, Cell.READ) == box([0], range(16, 20)) | box([1], range(12))


def test_strays_from_a_stack_of_matrices():
    picture, x = opening(view_of(copy_heads, (2, 3, 10, 16)))
    assert marked(x, Cell.OUTSIDE) == box(range(60, 66), range(16))
    assert "1,2,10" in [
        text.get_text() for text in picture.axes["x_ptr, close up"].get_yticklabels()
    ]

    picture, x = opening(view_of(copy_heads, torch.randn(2, 3, 20, 16)[:, :, :10]))
    assert not marked(x, Cell.OUTSIDE) and set(x.gaps) == box([9.5], range(16))
    assert picture.extent("x_ptr, close up", WRONG)[0] >= 8


@pytest.mark.parametrize(
    ("how", "cell", "col"), [("one wrong", Cell.WRONG, 3000), ("one short", Cell.UNWRITTEN, 4999)]
)
def test_one_bad_value_among_thousands(how, cell, col):
    found = ft.testing.check(add(how), torch.add, tuple(torch.randn(2, 5000)), vary=())._finding
    (m,) = found.maps
    assert marked(m, cell) == {(0, col)} and len(marked(m, Cell.RIGHT)) == 4999
    assert "1 of 5000 values is wrong" in found.evidence
    picture = Picture(draw_maps, found.maps)
    _, width, first, last = picture.extent("Your output", YELLOW)
    assert 7 <= width <= 11 and first - 15 <= col <= last + 15
    assert marked(m.close_up(m.focus()), cell) == {(0, col)}
    assert min(picture.cell_size("Your output, close up")) > 20


def test_a_trace_opens_on_the_one_element_that_two_programs_write():
    picture, out = opening(view_of(add("one shared"), *VECTORS), 2)
    assert marked(out, Cell.CONFLICT) == {(0, 0)} and "out_ptr, close up" in picture.axes


@pytest.mark.parametrize(
    "shape", [(1,), (70000,), (70000, 1), (3, 9000), (300, 300), (2, 3, 50, 7)]
)
def test_a_wrong_value_shows_in_an_output_of_any_shape(shape):
    cells = np.full(shape, Cell.RIGHT, dtype=np.uint8).reshape(-1, shape[-1])
    cells[-1, -1] = Cell.WRONG
    picture = Picture(draw_maps, [Map("out", str(shape), shape, cells)])
    *_, name = picture.axes
    assert min(picture.extent(name, WRONG)[:2]) >= 12
    assert all(picture.figure.bbox.contains(*axes.bbox.max) for axes in picture.axes.values())


def test_statements_are_whole_in_the_trace_and_the_report():
    load = (
        "a = tl.load(a_ptr + rows * am + k[None, :] * ak, mask=(rows < M) & in_k[None, :], "
        "other=0.0,)"
    )
    found = finding_of("matmul", multiply("no K mask"))
    assert found.line.endswith(f"in matmul_kernel: {load}")
    view = view_of(multiply("no K mask"), (3, 5), (5, 7))
    captions = view.captions(view.steps[0][0])
    assert load in " ".join(" ".join(caption.source for caption in captions).split())
    boxes = [text.get_window_extent() for text in Picture(draw_step, view, 0, 0).figure.texts]
    boxes = [box for box in boxes if box.width]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_stray_in_a_helper_shows_its_caller():
    call = "x = fetch(x_ptr, tl.program_id(0) * step + lanes + shift)"
    found = ft.testing.check(copy_rows, torch.clone, (torch.randn(3, 20),), vary=())._finding
    own, caller = found.line.splitlines()
    assert own.endswith("in fetch: return tl.load(pointer + offsets)")
    assert caller.startswith("called from line") and caller.endswith(f"in copy_kernel: {call}")
    assert call in opening(view_of(copy_rows, (3, 20)))[0].texts()


def test_a_stray_is_listed_however_many_accesses_its_step_has():
    view = view_of(add("store one long"), (5,), (5,))
    load, _, store = view.steps[0][0]
    *captions, rest = view.captions([load] * 9 + [store])
    assert "1 OUT OF BOUNDS" in "".join(c.counts for c in captions) and rest.source == "and 4 more"


@pytest.mark.parametrize(
    ("source", "number", "whole"),
    [
        ("a = 1  # one\nb = 2\n", 1, (1, "a = 1  # one")),
        ("# c\n\nx = f(  # why\n  1,\n\n  # so\n  '#'\n)\n", 7, (3, "x = f(1, '#')")),
        ("x = a + \\\n    b\n", 2, (1, "x = a + b")),
        ("if a:\n    for i in f(1,\n      2):\n        g()\n", 3, (2, "for i in f(1, 2):")),
        ("é = f('é',  # é\n  2)", 1, (1, "é = f('é', 2)")),
        ("x = f(\n", 1, (1, "x = f(")),
        ("", 3, (3, "")),
    ],
)
def test_the_statement_at_a_line(source, number, whole):
    assert statement_at(source.splitlines(keepends=True), number) == whole
