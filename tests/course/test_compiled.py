"""Compiling for GPUs that are not here, and reading the result."""

import pickle

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from ffn_tutorial.course import pictures
from ffn_tutorial.course._drawing.compiled import draw_compiled
from ffn_tutorial.testing._cost.assembly import WHOLE_TILE, Instruction
from ffn_tutorial.testing._cost.compiled import Kernel
from ffn_tutorial.testing._cost.figures import compile_for
from ffn_tutorial.testing._cost.inputs import to_layouts

TILE = torch.empty(64, 64, dtype=torch.float16, device="meta")


@triton.jit
def square_kernel(x_ptr, out_ptr, stride, BLOCK: tl.constexpr):
    offs = tl.arange(0, BLOCK)[:, None] * stride + tl.arange(0, BLOCK)[None, :]
    x = tl.load(x_ptr + offs)
    tl.store(out_ptr + offs, tl.dot(x, x))


def square(x, block=64):
    square_kernel[(1,)](x, torch.empty_like(x), x.stride(0), block)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("sm_80", "mma "), ("sm_90", "wgmma "), ("sm_100", "tcgen05"), ("gfx942", "v_mfma")],
)
def test_a_product_gets_wide_loads_and_tensor_cores(target, instruction):
    (kernel,) = compile_for(target, square, (TILE,))
    assert kernel.name == "square_kernel" and kernel.shared_memory >= TILE.nbytes
    assert set(kernel.widths(of_loads=True)) == {16} and kernel.widths(of_loads=False)
    assert [name.startswith(instruction) for name in kernel.tensor_core] == [True]


@pytest.mark.parametrize("view", [TILE.new_empty(64, 65), TILE.new_empty(64, 80)[:, 1:]])
def test_an_odd_stride_or_start_narrows_the_loads(view):
    (kernel,) = compile_for("sm_90", square, (view,))
    assert set(kernel.widths(of_loads=True)) == {2}


@triton.jit
def copy_kernel(source, target):
    target.store([0, 0], source.load([0, 0]))


def test_descriptors_move_whole_tiles_and_a_repeated_launch_counts_once():
    def copy_twice(x):
        for _ in range(2):
            copy_kernel[(1,)](*(TensorDescriptor.from_tensor(t, [64, 64]) for t in (x, x.clone())))

    kernel, _ = kernels = compile_for("sm_90", copy_twice, (TILE,))
    assert set(kernel.widths(of_loads=True)) == set(kernel.widths(of_loads=False)) == {WHOLE_TILE}
    assert len(draw_compiled(kernels, "sm_90").subfigs) == 1
    assert not kernel.tensor_core


def blank_launcher(x):
    raise NotImplementedError


@triton.jit
def blank_kernel(x_ptr):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("launcher", "words"),
    [
        (blank_launcher, "not written yet"),
        (lambda x: blank_kernel[(1,)](x), "not written yet"),
        (lambda x: square(x, block=48), "power of 2"),
        (lambda x: x + 1, "no Triton kernel"),
    ],
)
def test_a_launcher_with_nothing_to_show_gets_a_note(launcher, words):
    note = compile_for("sm_90", launcher, (TILE,))
    assert words in " ".join(text.get_text() for text in draw_compiled(note, "sm_90").texts)


def test_no_data_is_sent():
    assert (
        len(pickle.dumps(to_layouts((torch.empty(2**20), [torch.empty(2**20)], 3), False))) < 1000
    )


@pytest.mark.parametrize(("target", "too_much"), [("sm_75", True), ("sm_90", False)])
def test_shared_memory_is_set_against_the_targets_limit(target, too_much):
    figure = draw_compiled([Kernel("kernel", 100_000, 4, [Instruction(True, 16, 1)], {})], target)
    assert ("TOO MUCH" in figure.axes[0].texts[0].get_text()) == too_much
    assert f"compiled for {target}" in figure.subfigs[0].get_suptitle()


def test_the_picture_takes_a_launcher_and_not_a_kernel(capsys):
    pictures.compiled(square, TILE)
    assert "compiled code" in capsys.readouterr().out
    with pytest.raises(TypeError, match="launcher must be"):
        pictures.compiled(square_kernel, TILE)
