"""A user's own activation, as a @triton.jit function or as source text."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_close, ffn_inputs, rand, widen

import ffn_tutorial as ft
from ffn_tutorial._ops.activation_source import function_from_source

SOURCE = """
    def cube(x):
        return x * x * x
"""


@triton.jit
def relu_squared(x):
    return tl.maximum(x, 0.0) * x


@triton.jit
def relu_squared_derivative(x):
    return 2 * tl.maximum(x, 0.0)


def in_pytorch(x):
    return x.relu() * x


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    function_from_source.cache_clear()
    return tmp_path


def test_in_every_op_that_takes_one():
    x, _, gate, *_ = inputs = ffn_inputs((5, 16), 24)
    function = ft.make_act_and_mul(relu_squared)
    assert function is ft.make_act_and_mul(relu_squared)
    assert_close(function(x), ft.reference.act_and_mul(widen(x), in_pytorch))
    expected = in_pytorch(widen(x) @ widen(gate))
    assert_close(ft.matmul(x, gate, activation=relu_squared), expected, terms=16)
    expected = ft.reference.ffn(*map(widen, inputs), activation=in_pytorch)
    assert_close(ft.ffn(*inputs, activation=relu_squared), expected, terms=40, roundings=4)


@pytest.mark.parametrize("source", [SOURCE, SOURCE.replace("def", "@triton.jit\n    def")])
def test_source_text_is_cached_and_rewritten_only_when_it_changes(cache, source):
    x = rand(3, 10)
    function = ft.make_act_and_mul(source)
    assert function is ft.make_act_and_mul(source)
    assert_close(function(x), ft.reference.act_and_mul(widen(x), lambda x: x**3))
    (path,) = cache.rglob("*.py")
    written = path.stat()
    function_from_source.cache_clear()  # as in a new process
    ft.make_act_and_mul(source)
    assert (path.stat().st_mtime_ns, path.stat().st_ino) == (written.st_mtime_ns, written.st_ino)
    changed = ft.make_act_and_mul(source.replace("x * x * x", "-x"))
    assert_close(changed(x), ft.reference.act_and_mul(widen(x), torch.neg))
    assert_close(function(x), ft.reference.act_and_mul(widen(x), lambda x: x**3))


@pytest.mark.parametrize("source", ["def f(x:", "x * 2"])
def test_bad_source_text(source):
    with pytest.raises(ValueError, match="fn"):
        ft.make_act_and_mul(source)


@pytest.mark.interpreter  # with it off, triton.jit itself refuses such a function
def test_a_function_from_exec_is_explained():
    namespace = {"triton": triton, "tl": tl}
    exec("@triton.jit\ndef twice(x):\n    return 2 * x", namespace)
    with pytest.raises(ValueError, match=r"exec\(\).*source text to make_act_and_mul"):
        ft.make_act_and_mul(namespace["twice"])


def test_the_gradient_needs_a_derivative():
    x = rand(3, 10).requires_grad_()
    with pytest.raises(NotImplementedError, match="'relu_squared' came with no derivative"):
        ft.make_act_and_mul(relu_squared)(x).sum().backward()
    ft.make_act_and_mul(relu_squared, relu_squared_derivative)(x).sum().backward()
    wide = widen(x).requires_grad_()
    ft.reference.act_and_mul(wide, in_pytorch).sum().backward()
    assert_close(x.grad, wide.grad)


def test_under_torch_compile():
    x, _, gate, *_ = ffn_inputs((5, 16), 24)
    own = ft.make_act_and_mul(relu_squared, relu_squared_derivative)

    def both(x):
        return own(ft.matmul(x, gate, activation=(relu_squared, relu_squared_derivative))).sum()

    x.requires_grad_()
    compiled = torch.compile(both, fullgraph=True, backend="aot_eager")
    assert torch.equal(*(torch.autograd.grad(f(x), x)[0] for f in (compiled, both)))
