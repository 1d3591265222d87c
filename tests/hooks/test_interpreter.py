"""A kernel means the same in the checker's interpreter as it does compiled.

Each kernel runs in the interpreting worker and, where there is a GPU, compiled too. The expected
values are PyTorch's.
"""

import functools
import math
import operator
import runpy
import textwrap

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from ffn_tutorial._hooks import interpreter
from ffn_tutorial.testing._checker.worker import GPU, INTERPRETER

TEMPLATE = """\
import triton, triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.language.extra.libdevice import tanh
from triton.language.math import rsqrt

@triton.jit
def last_nonzero(a, b):
    return tl.where(b != 0, b, a)

@triton.jit
def larger(a, b):
    if a > b:
        c = a
    else:
        c = b
    return c

@triton.jit
def recurrence(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2

@triton.jit
def kernel(x_ptr, y_ptr, out_ptr, scale, flag, n, N: tl.constexpr):
    i = tl.arange(0, N)
    x = tl.load(x_ptr + i)
    y = tl.load(y_ptr + i)
{body}
    tl.store(out_ptr + i, z)

def launch(x, y, out):
    kernel[(1,)](x, y, out, 0.1, True, 5, len(x))
    return out
"""
BF16, E4M3, E5M2 = torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2
LANES = torch.arange(256)


def _call(device, launcher, *args):
    result = launcher(*(x.to(device) for x in args))
    return result.cpu().double().tolist()


@pytest.fixture(params=["interpreted", pytest.param("compiled", marks=pytest.mark.hopper)])
def run(request):
    worker = INTERPRETER if request.param == "interpreted" else GPU
    return lambda *args: torch.tensor(worker.call(_call, *args, seconds=120), dtype=torch.float64)


@pytest.fixture
def evaluate(run, tmp_path):
    """The `z` that some statements make of the blocks `x` and `y`."""

    def evaluate(body, x, y=None):
        path = tmp_path / "kernel.py"
        path.write_text(TEMPLATE.format(body=textwrap.indent(body, "    ")))
        out = torch.zeros(len(x), dtype=torch.float64)
        return run(runpy.run_path(str(path))["launch"], x, x if y is None else y, out)

    return evaluate


def assert_same(got, want, rtol=0.0, atol=0.0):
    want = torch.as_tensor(want).double().expand_as(got)
    torch.testing.assert_close(got, want, rtol=rtol, atol=atol, equal_nan=True)


SYNTAX = {
    "z = x > 0 and y > 0": lambda x, y: (x > 0) & (y > 0),
    "z = x > 0 or y > 0 or i < 9": lambda x, y: (x > 0) | (y > 0) | (LANES < 9),
    "z = not x > 0": lambda x, y: x <= 0,
    "z = x > 0 and N > 1": lambda x, y: x > 0,
    "z = n > 9 and x > 0": lambda x, y: 0,
    "z = N > 1 or undefined": lambda x, y: 1,
    "z = flag and (x > 0 or not y > 0)": lambda x, y: (x > 0) | (y <= 0),
    "z = max(x, y) + min(x, 0.0)": lambda x, y: x.maximum(y) + x.clamp(max=0),
    "z = min(3, n).to(tl.float32)": lambda x, y: 3,
    "z = scale.to(tl.float64)": lambda x, y: torch.tensor(0.1),
    "z = x.to(tl.float16) * scale": lambda x, y: x.half().float() * 0.1,
    "z = flag.to(tl.int32) + n": lambda x, y: 6,
    "z = N.value": lambda x, y: 256,
    "a, b = 1.5, 2\nz = a.to(tl.int32) + b.to(tl.int32)": lambda x, y: 3,
    "a: tl.int32 = 2\nz = a.to(tl.float32)": lambda x, y: 2,
    "M: tl.constexpr = N // 2\nz = tl.sum(tl.arange(0, M))": lambda x, y: 127 * 64,
    "z = 0\nfor k in range(n): z += (k.to(tl.int64) << 32 >> 32).to(tl.int32)": lambda x, y: 10,
    "z = 0.0\nfor k in tl.range(n, 0, -2, num_stages=2): z += k.to(tl.float32)": lambda x, y: 9,
    "z = 0\nfor k in range(-3, 0): z += k // 2": lambda x, y: -2,  # as in C, towards zero
    "z = 0\nfor k in tl.static_range(1, 3): z += tl.sum(tl.arange(0, 2 * k))": lambda x, y: 7,
    "z = (n > 1) & (i < 7)": lambda x, y: LANES < 7,
    "z = tl.maximum(x, float('nan'))": lambda x, y: x,
    "gdc_wait()\nz = x\ngdc_launch_dependents()\ntl.extra.cuda.gdc_wait()": lambda x, y: x,
}


@pytest.mark.parametrize("body", SYNTAX)
def test_python_means_what_it_does_to_the_compiler(evaluate, body):
    x, y = torch.randn(2, 256)
    assert_same(evaluate(body, x, y), SYNTAX[body](x, y))


@pytest.mark.skipif(triton.__version__ < "3.9", reason="earlier compilers refuse them")
def test_chained_comparisons(evaluate):
    assert_same(evaluate("z = 3 <= i < n", torch.zeros(256)), (LANES >= 3) & (LANES < 5))


NARROW = {
    "z = x + y": lambda x, y: x + y,
    "z = x * y": lambda x, y: x * y,
    "z = -x": lambda x, y: -x,
    "z = x - 0.5": lambda x, y: x - 0.5,
    "z = x < y": lambda x, y: x < y,
    "z = (x > 0).to(x.dtype)": lambda x, y: x > 0,
    "z = tl.where(x > y, x, 2.0)": lambda x, y: torch.where(x > y, x, 2.0),
    "z = tl.maximum(x, y)": torch.maximum,
    "z = tl.abs(x)": lambda x, y: x.abs(),
    "z = tl.clamp(x, -0.5, 0.5)": lambda x, y: x.clamp(-0.5, 0.5),
    "z = tl.full((N,), 0.3, x.dtype)": lambda x, y: torch.tensor(0.3, dtype=x.dtype),
    "z = (x * 8).to(tl.int32)": lambda x, y: (x * 8).int(),
    "z = (i * 9).to(x.dtype)": lambda x, y: (LANES * 9).to(x.dtype),
    "z = x.to(tl.float16).to(tl.bfloat16)": lambda x, y: x.half().bfloat16(),
    "z = tl.min(x)": lambda x, y: x.min(),
    "z = tl.argmax(x, 0)": lambda x, y: x.argmax(),
    "z = tl.sort(x)": lambda x, y: x.sort().values,
    "z = tl.load(x_ptr + i, i < n, other=-1.5)": lambda x, y: torch.where(LANES < 5, x, -1.5),
}


@pytest.mark.parametrize("dtype", [BF16, torch.float16])
@pytest.mark.parametrize("body", NARROW)
def test_half_precision_is_exact(evaluate, body, dtype):
    x, y = torch.randn(2, 256).to(dtype)
    assert_same(evaluate(body, x, y), NARROW[body](x, y))


@pytest.mark.parametrize("dtype", [BF16, torch.float16])
def test_half_precision_sums(evaluate, dtype):
    x = torch.rand(256).to(dtype)
    rtol = 4 * torch.finfo(dtype).eps
    assert_same(evaluate("z = tl.sum(x)", x), x.double().sum(), rtol)
    assert_same(evaluate("z = tl.cumsum(x, 0)", x), x.double().cumsum(0), rtol)


def test_a_sum_down_columns_is_a_tree(evaluate):
    """Added one after another, fp16's ones stop counting at 2048."""
    assert_same(evaluate("z = tl.max(tl.sum(tl.full((4096, 2), 1, tl.float16), 0))", LANES), 4096)


@pytest.mark.parametrize("dtype", [BF16, E4M3, E5M2])
def test_narrow_products(evaluate, dtype):
    x, y = torch.randn(2, 1024).to(dtype)
    got = evaluate("z = tl.dot(x.reshape(32, 32), y.reshape(32, 32)).reshape(N)", x, y)
    want = x.double().view(32, 32) @ y.double().view(32, 32)
    assert_same(got, want.flatten(), atol=0.02)


@pytest.mark.parametrize(("dtype", "name"), [(E4M3, "float8e4nv"), (E5M2, "float8e5")])
def test_fp8_casts(evaluate, dtype, name):
    every = LANES.to(torch.uint8).view(dtype)
    assert_same(evaluate("z = x.to(tl.float32)", every), every.float())
    finite = every.float().nan_to_num(0, 0, 0).sort().values
    ties = (finite + finite.roll(1)) / 2
    x = torch.cat([finite * 1.5, ties, ties * 1.001, ties * 0.999])
    largest = torch.finfo(dtype).max
    got = evaluate(f"z = x.to(tl.{name}).to(tl.float32)", x)
    assert_same(got, x.clamp(-largest, largest).to(dtype))


def test_rounding_towards_zero(evaluate):
    x = torch.randn(256)
    truncated = (x.view(torch.int32) & -65536).view(torch.float32)
    assert_same(evaluate("z = x.to(tl.bfloat16, fp_downcast_rounding='rtz')", x), truncated)


def test_bf16_atomics(evaluate):
    body = "tl.atomic_add(y_ptr + i % 4, x, i < 200)\ntl.debug_barrier()\nz = tl.load(y_ptr + i)"
    x, y = torch.ones(2, 256, dtype=BF16).unbind()
    assert_same(evaluate(body, x, y.clone()), 1 + 50 * (LANES < 4))


def recurrence(x, y):
    sums = [y[0]]
    for factor, term in zip(x[1:], y[1:], strict=True):
        sums.append(sums[-1] * factor + term)
    return torch.stack(sums)


FUNCTIONS = {
    "tanh(x) + rsqrt(y)": lambda x, y: x.tanh() + y.rsqrt(),
    "cuda_libdevice.pow(y, x) + libdevice.pow(x, 3)": lambda x, y: y**x + x**3,
    "tl.extra.cuda.libdevice.fast_expf(x)": lambda x, y: x.exp(),
    "libdevice.erf(x) + libdevice.erfc(y)": lambda x, y: x.erf() + y.erfc(),
    "libdevice.erfinv(y / 2)": lambda x, y: (y / 2).erfinv(),
    "libdevice.normcdf(x) * x": lambda x, y: F.gelu(x),
    "libdevice.lgamma(y) + libdevice.log1p(y)": lambda x, y: y.lgamma() + y.log1p(),
    "libdevice.atan2(x, y) + libdevice.asinh(x)": lambda x, y: x.atan2(y) + x.asinh(),
    "libdevice.rint(i * 0.5)": lambda x, y: (LANES / 2).round(),
    "libdevice.round(i * -0.5)": lambda x, y: -((LANES + 1) // 2),
    "libdevice.llrint(x * 9) + libdevice.float2int_rd(x)": lambda x, y: (x * 9).round() + x.floor(),
    "libdevice.isnan(tl.sqrt(x))": lambda x, y: x < 0,
    "libdevice.div_rn(x, y) + libdevice.fma_rn(x, x, y)": lambda x, y: x / y + x * x + y,
    "libdevice.fast_dividef(x, 2.0)": lambda x, y: x / 2,
    "libdevice.float_as_int(x) & 255": lambda x, y: x.view(torch.int32) & 255,
    "libdevice.popc(i)": lambda x, y: [bin(i).count("1") for i in range(256)],
    "libdevice.clz(i)": lambda x, y: [32 - i.bit_length() for i in range(256)],
    "libdevice.exp(scale)": lambda x, y: math.exp(0.1),
    "tl.inline_asm_elementwise('ex2.approx.ftz.f32 $0, $1;', '=f,f', [x], tl.float32, True, 1)": (
        lambda x, y: x.exp2()
    ),
    "tl.associative_scan(tl.where(i % 3 == 0, x, 0), 0, last_nonzero)": lambda x, y: x[
        LANES // 3 * 3
    ],
    "tl.associative_scan((y / 2, x), 0, recurrence)[1]": lambda x, y: recurrence(y / 2, x),
    "tl.cumsum((i > 250).to(tl.float16), 0, reverse=True)": (
        lambda x, y: (256 - LANES).clamp(max=5)
    ),
    "tl.reduce(x, 0, larger)": lambda x, y: x.max(),
    "tl.xor_sum((i * i).reshape(16, 16), 1, keep_dims=True).broadcast_to(16, 16).reshape(N)": (
        lambda x, y: [xor_of(j * j for j in range(i & -16, (i & -16) + 16)) for i in range(256)]
    ),
}


def xor_of(numbers):
    return functools.reduce(operator.xor, numbers)


@pytest.mark.parametrize("expression", FUNCTIONS)
def test_library_functions(evaluate, expression):
    x, y = torch.randn(256), torch.rand(256) + 0.5
    assert_same(evaluate(f"z = {expression}", x, y), FUNCTIONS[expression](x, y), 1e-5, 1e-5)


def test_a_module_need_not_import_tl(run, tmp_path, monkeypatch):
    monkeypatch.setattr(tl.core, "static_range", range)  # as an earlier tl.sum here would leave it
    path = tmp_path / "kernel.py"
    path.write_text(
        "from __future__ import annotations\n"
        "from triton import jit, language as lang\n"
        "from triton.language import arange, load, static_range, store\n"
        "@jit\n"
        "def kernel(x, N: lang.constexpr):\n"
        "    for _ in static_range(2):\n"
        "        store(x + arange(0, N), load(x + arange(0, N)) * 3)\n"
        "def launch(x):\n"
        "    kernel[(1,)](x, 4)\n"
        "    return x\n"
    )
    assert_same(run(runpy.run_path(str(path))["launch"], torch.ones(4)), 9)


def test_a_kernel_keeps_its_closure(run):
    factor = tl.constexpr(3)

    @triton.jit
    def helper(x):
        return x * factor

    @triton.jit
    def kernel(x_ptr):
        tl.store(x_ptr, helper(tl.load(x_ptr)))

    assert_same(run(lambda x: (kernel[(1,)](x), x)[1], torch.ones(1)), 3)


@triton.jit
def scalars_kernel(out_ptr, wide: tl.float64, count: tl.int64, large, pair, default=0.25):
    tl.store(out_ptr, wide)
    tl.store(out_ptr + 1, count << 40)
    tl.store(out_ptr + 2, large - 2**32)
    tl.store(out_ptr + 3, pair[1].to(tl.int32))
    tl.store(out_ptr + 4, default.to(tl.float16))


def test_scalar_arguments_have_their_compiled_types(run):
    def launch(out):
        scalars_kernel[(1,)](out, 0.1, 3, 2**31, (2, 2.5))
        return out

    got = run(launch, torch.zeros(5, dtype=torch.float64))
    assert got.tolist() == [0.1, 3 * 2**40, -(2**31), 2, 0.25]


@triton.jit
def count_kernel(out_ptr, n):
    tl.store(out_ptr + tl.program_id(0), n)


@pytest.mark.parametrize(
    "grid",
    [[3], lambda meta: (math.ceil(meta["n"] / 2),), lambda meta: (meta["out_ptr"].numel() - 1,)],
    ids=["list", "python number", "torch tensor"],
)
def test_grids(run, grid):
    assert run(lambda x: (count_kernel[grid](x, 5), x)[1], torch.zeros(4)).tolist() == [5, 5, 5, 0]


@triton.jit
def descriptor_kernel(x_ptr, rows):
    tile = tl.make_tensor_descriptor(x_ptr, [rows, 16], [16, 1], [16, 16])
    tile.store([0, 0], tile.load([0, 0]) * 2)


def test_a_descriptor_made_in_the_kernel(run):
    def launch(x):
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=x.device))
        descriptor_kernel[(1,)](x, 9)
        return x

    x = torch.randn(16, 16).bfloat16()
    assert_same(run(launch, x), torch.cat([x[:9] * 2, x[9:]]))


def test_a_kernels_module_gains_no_names():
    def new_names(device, kernel):
        before = set(kernel.fn.__globals__)
        kernel[(1,)](torch.zeros(1), 5)
        return set(kernel.fn.__globals__) - before

    assert INTERPRETER.call(new_names, count_kernel, seconds=60) == set()


@pytest.mark.interpreter
def test_a_repair_is_left_out_only_if_its_api_has_moved(monkeypatch):
    monkeypatch.setattr(interpreter, "_repairs", interpreter._repairs.__wrapped__)
    assert interpreter.repairs_left_out() == []
    monkeypatch.delattr("triton.runtime.interpreter.ScanOps")
    assert interpreter.repairs_left_out() == ["reductions"]
