"""Inputs, the float64 comparison and the memory watch that the kernel tests share."""

import contextlib
import os
import subprocess
import sys

import pytest
import torch

import ffn_tutorial as ft
from ffn_tutorial._machine.environment import choose_device, half_dtype
from ffn_tutorial.testing._checker.trace import Tracer
from ffn_tutorial.testing._compare import excess

DEVICE = choose_device()
HAS_BF16 = DEVICE.type == "cpu" or half_dtype(DEVICE) == torch.bfloat16
DTYPES = [torch.float32, torch.float16] + [torch.bfloat16] * HAS_BF16
SMOLLM = os.environ.get("FFN_TUTORIAL_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M")
LAYOUTS = ["contiguous", "transposed", "padded", "unaligned", "stepped", "expanded"]


def run_imitating(gpu, *arguments, **variables):
    """Run Python as that GPU. Skips if the card cannot stand in for it."""
    variables |= {"FFN_TUTORIAL_IMITATE": gpu, "FFN_TUTORIAL_NO_TURING": ""}
    command = [sys.executable, *arguments]
    run = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if "needs an NVIDIA GPU that is no older" in run.stderr:
        pytest.skip(f"this card cannot imitate the {gpu}")
    return run


def rand(*shape, dtype=torch.float32, layout="contiguous", scale=1.0):
    """Random values. Whatever a view leaves out of its storage is NaN, so reading it shows."""
    values = (torch.randn(shape) * scale).to(DEVICE, dtype)
    if layout == "contiguous" or not shape:
        return values
    if layout == "expanded":
        return values[:1].expand(shape)
    if layout == "transposed":
        order = list(reversed(range(len(shape))))
        return values.permute(order).contiguous().permute(order)
    n = shape[-1]
    width, cut = {
        "padded": (n + 16, slice(0, n)),
        "unaligned": (n + 1, slice(1, None)),
        "stepped": (2 * n, slice(0, None, 2)),
    }[layout]
    return values.new_full((*shape[:-1], width), torch.nan)[..., cut].copy_(values)


def ffn_inputs(shape, inner, dtype=torch.float32, layout="contiguous", weights="transposed"):
    width = shape[-1]
    sizes = [(width, inner), (width, inner), (inner, width)]
    matrices = [rand(*s, dtype=dtype, layout=weights, scale=max(s[0], 1) ** -0.5) for s in sizes]
    return (
        rand(*shape, dtype=dtype, layout=layout),
        rand(width, dtype=dtype, layout=layout),
        *matrices,
    )


def widen(value):
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value.detach().double() if is_float else value


def assert_close(got, expected, terms=1, roundings=1, scale=None):
    """`roundings` roundings to got's dtype, after an fp32 sum of `terms` terms.

    A sum's error follows the size of its terms and not of its result, so both are measured against
    the value plus `scale`: by default the root mean square of all the expected values.
    """
    assert got.shape == expected.shape
    assert got.isfinite().all() and expected.isfinite().all(), "a value is NaN or infinite"
    over = excess(got, expected, roundings=roundings, terms=terms, scale=scale)
    assert bool((over <= 1).all()), f"the worst error is {over.max():.3g} times the tolerance"


@contextlib.contextmanager
def watched(*inputs):
    """Yields the launches. Fails if an input changes or, in the interpreter, an access strays."""
    tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
    before = [x.detach().clone() for x in tensors]
    with Tracer(tensors).recording() as tracer:
        yield tracer.launches
    assert tracer.sees_addresses == (DEVICE.type == "cpu")
    for launch in tracer.launches:
        assert launch.accesses or not tracer.sees_addresses
        for access in launch.accesses:
            assert not access.outside.any(), (
                f"{access.kind} outside {access.region.name}: {access.line}"
            )
    for old, new in zip(before, tensors, strict=True):
        assert torch.equal(old, new), "an input was changed"


def check_op(name, *args, terms=1, roundings=1, **kwargs):
    """Compare an op with its float64 reference, and return the names of the kernels launched."""
    with watched(*args) as launches:
        got = getattr(ft, name)(*args, **kwargs)
    assert got.dtype == args[0].dtype and got.device == args[0].device
    assert_close(got, getattr(ft.reference, name)(*map(widen, args), **kwargs), terms, roundings)
    return [launch.kernel for launch in launches]


def check_gradients(name, *args, terms=1, roundings=1, dy_layout="contiguous", op=None, **kwargs):
    """Compare every floating-point argument's gradient with float64 PyTorch's."""
    floats = [i for i, x in enumerate(args) if torch.is_tensor(x) and x.is_floating_point()]
    narrow = [x.detach().requires_grad_() if i in floats else x for i, x in enumerate(args)]
    wide = [widen(x).requires_grad_() if i in floats else x for i, x in enumerate(args)]
    expected = getattr(ft.reference, name)(*wide, **kwargs)
    dy = rand(*expected.shape, dtype=args[0].dtype, layout=dy_layout)
    with watched(*narrow, dy) if op is None else contextlib.nullcontext([]) as launches:
        out = (op or getattr(ft, name))(*narrow, **kwargs)
        got = torch.autograd.grad(out, [narrow[i] for i in floats], dy)
    assert_close(out, expected, terms, roundings)
    exact = torch.autograd.grad(expected, [wide[i] for i in floats], dy.double())
    for i, gradient, right in zip(floats, got, exact, strict=True):
        assert gradient.dtype == args[i].dtype
        assert_close(gradient, right, terms, roundings)
    return [launch.kernel for launch in launches]
