"""Tensors that are not simply their memory, and calls that something else is watching."""

import itertools
import subprocess
import sys

import pytest
import torch
from support import DEVICE, assert_close, rand, widen
from test_training import NONLINEAR, arguments, every_op, tracked
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import ffn_tutorial as ft


def as_function(op):
    """The op as a function of its tensors alone, its float64 twin, and those tensors."""
    args = arguments(op)

    def filled(function, tensors):
        rest = iter(tensors)
        return function(*(next(rest) if torch.is_tensor(x) else x for x in args))

    def ours(*tensors):
        return filled(getattr(ft, op), tensors)

    def exact(*tensors):
        return filled(getattr(ft.reference, op), map(widen, tensors))

    return ours, exact, [x for x in args if torch.is_tensor(x)]


def assert_right(got, expected):
    assert_close(got, expected, terms=64, roundings=8)


NEGATIONS = {
    "imag": lambda x: torch.complex(x, -x).conj().imag,
    "contiguous": lambda x: torch._neg_view(-x),
}
every_negation = pytest.mark.parametrize("negated", NEGATIONS.values(), ids=NEGATIONS)


@every_op
@every_negation
def test_a_negated_view_in_any_place(op, negated):
    ours, exact, tensors = as_function(op)
    for place, x in enumerate(tensors):
        view = negated(x)
        assert view.is_neg() and torch.equal(view, x)
        assert_right(ours(*tensors[:place], view, *tensors[place + 1 :]), exact(*tensors))


@every_op
@every_negation
def test_gradients_through_negated_views(op, negated):
    ours, _, tensors = as_function(op)
    dy = torch.randn_like(ours(*tracked(tensors)))
    expected = torch.autograd.grad(ours(*tensors), tensors, dy)
    for out in (ours(*tensors), ours(*map(negated, tensors))):
        torch.testing.assert_close(torch.autograd.grad(out, tensors, negated(dy)), expected)


@every_negation
def test_a_negated_out(negated):
    x, out = rand(3, 8), negated(rand(3, 4))
    assert ft.silu_and_mul(x, out) is out
    assert_right(out, ft.reference.silu_and_mul(widen(x)))


def test_zeros_that_have_no_memory():
    x = rand(3, 8)
    assert torch.equal(ft.vector_add(x, torch._efficientzerotensor(3, 8, device=DEVICE)), x)


def test_out_is_refused_exactly_when_it_overlaps_itself():
    x = rand(3, 8)
    for strides in itertools.product(range(6), repeat=2):
        out = rand(40).as_strided((3, 4), strides)
        if len({i * strides[0] + j * strides[1] for i in range(3) for j in range(4)}) < 12:
            with pytest.raises(ValueError, match="overlap itself"):
                ft.silu_and_mul(x, out)
        else:
            assert_right(ft.silu_and_mul(x, out), ft.reference.silu_and_mul(widen(x)))


def test_out_may_not_alias_the_input_through_dlpack():
    memory = rand(64 * 96)
    x, before = memory[: 64 * 64].view(64, 64), memory.clone()

    def alias(start):
        return torch.from_dlpack(memory[start : start + 64 * 32].view(64, 32))

    for start in (64, 64 * 64 - 1):
        with pytest.raises(ValueError, match="shares memory with input"):
            ft.silu_and_mul(x, alias(start))
    assert torch.equal(memory, before)
    assert_right(ft.silu_and_mul(x, alias(64 * 64)), ft.reference.silu_and_mul(widen(x)))


TRACERS = {
    "jit.trace": lambda f, xs: torch.jit.trace(f, tuple(xs)),
    "make_fx": lambda f, xs: make_fx(f)(*xs),
    "make_fx before dispatch": lambda f, xs: make_fx(f, pre_dispatch=True)(*xs),
    "make_fx on fakes": lambda f, xs: make_fx(f, tracing_mode="fake")(*xs),
    "functionalize": lambda f, xs: torch.func.functionalize(f),
}


@every_op
@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.*deprecated")
def test_a_traced_call_follows_new_inputs(op, trace):
    ours, exact, tensors = as_function(op)
    traced, others = trace(ours, tensors), [torch.randn_like(x) / 4 for x in tensors]
    assert_right(traced(*others), exact(*others))


@every_op
def test_vmap_and_its_gradient(op):
    ours, exact, (x, *rest) = as_function(op)
    batch = torch.stack([x, 2 * x]).requires_grad_()
    got = torch.vmap(lambda x: ours(x, *rest))(batch)
    assert_right(got, torch.stack([exact(x, *rest) for x in batch]))
    dy, looped = torch.randn_like(got), torch.stack([ours(x, *rest) for x in batch])
    torch.testing.assert_close(*(torch.autograd.grad(y, batch, dy) for y in (got, looped)))


@every_op
@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.jacrev, torch.func.jacfwd])
def test_functional_derivatives_are_refused(op, transform):
    ours, _, (x, *rest) = as_function(op)
    with pytest.raises(NotImplementedError, match=r"no rule for torch\.func"):
        transform(lambda x: ours(x, *rest).sum())(x)


@pytest.mark.parametrize("op", NONLINEAR)
def test_batched_gradients_are_refused(op):
    ours, _, tensors = as_function(op)
    out = ours(*tracked(tensors))
    with pytest.raises(NotImplementedError, match="one gradient at a time"):
        torch.autograd.grad(out, tensors, torch.stack([out, out]).detach(), is_grads_batched=True)


@every_op
def test_a_training_step_under_a_dispatch_mode(op):
    ours, _, tensors = as_function(op)
    expected = torch.autograd.grad(ours(*tracked(tensors)).square().sum(), tensors)
    with FlopCounterMode(display=False):
        got = torch.autograd.grad(ours(*tensors).square().sum(), tensors)
    torch.testing.assert_close(got, expected)


@every_op
def test_a_tangent_is_never_dropped_on_the_way_through_the_dispatcher(op):
    ours, _, (x, *rest) = as_function(op)
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        ours(forward_ad.make_dual(NEGATIONS["imag"](x), x), *rest)


class Labelled(torch.Tensor):
    """A subclass that holds its own values."""


@every_op
def test_a_plain_subclass(op):
    ours, exact, tensors = as_function(op)
    got = ours(*(x.as_subclass(Labelled) for x in tensors))
    assert type(got) is Labelled
    assert_right(got.as_subclass(torch.Tensor), exact(*tensors))


DTENSORS = """
import os, sys, pytest, torch.distributed as dist
from torch.distributed.tensor import DTensor, init_device_mesh
from test_tensor_kinds import DEVICE, as_function
from ffn_tutorial._catalogue import OPS
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", "file://" + sys.argv[1], rank=0, world_size=1)
mesh = init_device_mesh(DEVICE.type, (1,))
for op in OPS:
    ours, _, xs = as_function(op)
    for i, x in enumerate(xs):
        with pytest.raises(TypeError, match="is a DTensor.*to_local"):
            ours(*xs[:i], DTensor.from_local(x, mesh), *xs[i + 1 :])
dist.destroy_process_group()
"""


def test_a_dtensor_is_refused_in_any_place(request, tmp_path):
    command = [sys.executable, "-c", DTENSORS, tmp_path / "store"]
    run = subprocess.run(command, cwd=request.path.parent, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-2000:]


def test_the_custom_ops_check_their_inputs_too():
    x, w_norm, gate, up, down, *options = arguments("ffn")
    assert ft.ffn
    with pytest.raises(ValueError, match="w_down must have shape"):
        torch.ops.ffn_tutorial.ffn(x, w_norm, gate, up, down[1:], *options, False)
    with pytest.raises(ValueError, match="b must have shape"):
        torch.ops.ffn_tutorial.matmul(x, down, None, None, None)
