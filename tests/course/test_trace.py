"""The trace picture: where lanes are drawn, how a program is cut into steps, and its messages."""

import io

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from matplotlib.image import imread

import ffn_tutorial as ft
from ffn_tutorial._display.style import to_png
from ffn_tutorial.course._drawing import trace as _trace
from ffn_tutorial.course._drawing.trace_drawing import draw_step
from ffn_tutorial.course._drawing.trace_model import LaunchView
from ffn_tutorial.testing._checker.maps import Cell
from ffn_tutorial.testing._checker.record import record
from ffn_tutorial.testing._checker.worker import INTERPRETER


@triton.jit
def row_sums_kernel(x_ptr, out_ptr, M, N, stride_m, stride_n, MASK_ROWS: tl.constexpr):
    rows = tl.program_id(0) * 4 + tl.arange(0, 4)
    total = tl.zeros((4,), tl.float32)
    for start in range(0, N, 4):
        cols = start + tl.arange(0, 4)[None, :]
        mask = (rows[:, None] < M) & (cols < N) if MASK_ROWS else cols < N
        total += tl.sum(tl.load(x_ptr + rows[:, None] * stride_m + cols * stride_n, mask), 1)
    tl.store(out_ptr + rows, total, mask=rows < M)


def row_sums(x, mask_rows=True, strides=None):
    out = x.new_empty(len(x))
    grid = (triton.cdiv(len(x), 4),)
    row_sums_kernel[grid](x, out, *x.shape, *(strides or x.stride()), mask_rows)
    return out


def views_of(launcher, *args):
    return [LaunchView(launch) for launch in INTERPRETER.call(record, launcher, args, seconds=60)]


@pytest.mark.parametrize("layout", ["dense", "transposed", "sliced"])
def test_masked_lanes_lie_beyond_the_edges_in_any_layout(layout, device):
    base = torch.randn(6, 14, device=device)
    x = {"dense": base[:, :7].clone(), "transposed": base.view(14, 6)[:7].T, "sliced": base[:, ::2]}
    (view,) = views_of(row_sums, x[layout])
    assert view.launch.regions[0].strides == x[layout].stride()
    expected = np.zeros((8, 8), dtype=int)
    expected[4:6, :4] = Cell.OTHER_STEP
    expected[4:, 4:] = Cell.MASKED
    expected[4:6, 4:7] = Cell.READ
    assert np.array_equal(view.panel(view.launch.regions[0], 1, 1).cells, expected)


def test_each_turn_of_a_loop_is_a_step_and_so_is_what_follows():
    (view,) = views_of(row_sums, torch.randn(6, 7))
    assert [[access.kind for access in step] for step in view.steps[1]] == [
        ["load"], ["load"], ["store"],
    ]  # fmt: skip
    assert view.steps[1][2][0].line.text == "tl.store(out_ptr + rows, total, mask=rows < M)"
    written = [Cell.WRITTEN_EARLIER] * 4 + [Cell.WRITTEN] * 2 + [Cell.MASKED] * 2
    assert view.panel(view.launch.regions[1], 1, 2).cells.tolist() == [written]


def test_it_opens_on_the_first_stray_access_drawn_beyond_the_edge():
    (view,) = views_of(row_sums, torch.randn(6, 8), False)
    assert view.most_telling() == (1, 0)
    cells = view.panel(view.launch.regions[0], 1, 0).cells
    assert (cells[6:, :4] == Cell.OUTSIDE).all() and (cells == Cell.OUTSIDE).sum() == 8


def test_a_far_stray_is_drawn_on_the_rim():
    (view,) = views_of(row_sums, torch.randn(4, 4), True, (10**6, 1))
    cells = view.panel(view.launch.regions[0], 0, 0).cells
    assert len(cells) < 40 and (cells[-1] == Cell.OUTSIDE).all()


def test_a_stray_between_the_elements_of_a_view_is_marked_there():
    (view,) = views_of(row_sums, torch.randn(1, 8)[:, ::2], True, (8, 1))
    assert view.panel(view.launch.regions[0], 0, 0).gaps == [(0, 0.5), (0, 1.5)]


def test_five_tensors_are_drawn_and_steps_differ():
    a, b, bias, residual = (torch.randn(shape) for shape in [(9, 70), (70, 20), (20,), (9, 20)])
    (view,) = views_of(ft.matmul, a, b, bias, None, residual)
    assert len(view.launch.regions) == 5
    first, last = (imread(io.BytesIO(to_png(draw_step(view, 0, step)))) for step in (0, -1))
    assert first.shape == last.shape and not np.array_equal(first, last)


def test_the_sliders_follow_the_launch():
    views = views_of(lambda x: (row_sums(x), row_sums(x[:2, :3])), torch.randn(10, 7))
    controls = _trace._controls(views, first=0)
    assert (controls["program"].max, controls["step"].max) == (2, 3)
    controls["launch"].value = 1
    assert (controls["program"].max, controls["step"].max) == (0, 1)


def blank(x):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("launcher", "shape", "words", "lines"),
    [
        (row_sums, (6, 7), "[Picture: what row_sums reads and writes", 1),
        (lambda x: row_sums(x, False), (6, 7), "It goes out of bounds", 1),
        (blank, (6, 7), "Nothing to trace yet", 1),
        (lambda x: x + 1, (6, 7), "No Triton kernel was launched", 1),
        (row_sums, (1000, 7), "shape (1000, 7) is too large to draw", 2),
        (lambda x: row_sums_kernel(x), (6, 7), "called like ordinary Python", 4),
    ],
)
def test_what_it_says(launcher, shape, words, lines, device, capsys):
    ft.course.pictures.trace(launcher, torch.randn(shape, device=device))
    printed = capsys.readouterr().out
    assert words in printed and len(printed.splitlines()) == lines


def test_a_result_in_place_of_the_launcher_is_refused():
    with pytest.raises(TypeError, match="launcher must be the function itself"):
        ft.course.pictures.trace(torch.zeros(3))
