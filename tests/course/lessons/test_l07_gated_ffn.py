"""FFN blocks and gated products as learners write them, and what the checker says about each."""

import functools

import pytest
import torch
import triton
import triton.language as tl

import ffn_tutorial as ft
from ffn_tutorial.course import check


@triton.jit
def gating(gate, up, BUG: tl.constexpr):
    if BUG == "swapped":
        out = up * tl.sigmoid(up) * gate
    elif BUG == "sigmoid alone":
        out = tl.sigmoid(gate) * up
    elif BUG == "outside":
        out = gate * up * tl.sigmoid(gate * up)
    elif BUG == "exp over exp":
        out = gate * tl.exp(gate) / (1 + tl.exp(gate)) * up
    elif BUG == "no up":
        out = gate * tl.sigmoid(gate)
    else:
        out = gate * tl.sigmoid(gate) * up
    return out


@triton.jit
def gated_kernel(
    h_ptr, w_gate_ptr, other_ptr, out_ptr, M, N, K, UP_IS_GIVEN: tl.constexpr, BUG: tl.constexpr
):
    rows = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]
    cols = tl.program_id(1) * 32 + tl.arange(0, 32)[None, :]
    inside = (rows < M) & (cols < N)
    gate, up = tl.zeros((32, 32), tl.float32), tl.zeros((32, 32), tl.float32)
    turns = tl.zeros((32, 32), tl.float32)
    for start in range(0, K, 32):
        ks = start + tl.arange(0, 32)
        h = tl.load(h_ptr + rows * K + ks[None, :], mask=(rows < M) & (ks[None, :] < K), other=0.0)
        offs, mask = ks[:, None] * N + cols, (ks[:, None] < K) & (cols < N)
        w_gate = tl.load(w_gate_ptr + offs, mask=mask, other=0.0)
        gate = tl.dot(h, w_gate) if BUG == "no +=" else gate + tl.dot(h, w_gate)
        if BUG == "fp16 sum":
            gate = gate.to(tl.float16).to(tl.float32)
        if not UP_IS_GIVEN:
            w_up = tl.load(other_ptr + offs, mask=mask, other=0.0)
            up += tl.dot(h, w_gate if BUG == "one weight" else w_up)
            if BUG == "every turn":
                turns += gating(tl.dot(h, w_gate), tl.dot(h, w_up), BUG)
    if UP_IS_GIVEN:
        up_rows = rows * 0 if BUG == "one row of up" else rows
        up = tl.load(
            other_ptr + up_rows * N + cols, mask=cols < N if BUG == "half a mask" else inside
        )
    out = turns if BUG == "every turn" else gating(gate, up.to(tl.float32), BUG)
    tl.store(out_ptr + rows * N + cols, out, mask=inside)


def two_products(h, w_gate, other, bug="", up_is_given=False):
    (m, k), n = h.shape, w_gate.shape[1]
    out = h.new_empty((m, n))
    grid = (triton.cdiv(m, 32), triton.cdiv(n, 32))
    gated_kernel[grid](h, w_gate, other, out, m, n, k, UP_IS_GIVEN=up_is_given, BUG=bug)
    return out


def one_product(h, w_gate, up, bug=""):
    return two_products(h, w_gate, up, bug, up_is_given=True)


def block(x, w_norm, w_gate, w_up, w_down, eps, bug=""):
    h = ft.rmsnorm(x, w_norm) if bug == "default eps" else ft.rmsnorm(x, w_norm, eps)
    gated = two_products(x if bug == "products of x" else h, w_gate, w_up, bug)
    if bug == "gate of x":
        gated = one_product(x, w_gate, ft.matmul(h, w_up))
    if bug == "added by PyTorch":
        return x + ft.matmul(gated, w_down)
    residual = {"no residual": None, "adds h": h}.get(bug, x)
    return ft.matmul(gated, w_down, residual=residual)


def in_six_from_the_package(x, w_norm, w_gate, w_up, w_down, eps):
    h = ft.rmsnorm(x, w_norm, eps)
    gated = ft.silu_and_mul(torch.cat([ft.matmul(h, w_gate), ft.matmul(h, w_up)], dim=1))
    return ft.vector_add(ft.matmul(gated, w_down), x)


def up_in_its_own_launch(h, w_gate, w_up):
    return one_product(h, w_gate, ft.matmul(h, w_up))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("ffn_in_seven", block),
        ("ffn_in_seven", in_six_from_the_package),
        ("gate_with_epilogue", one_product),
        ("gated_product", two_products),
    ],
)
def test_a_right_answer_passes(name, function):
    report = check(name, function, demonstration=True)
    assert report.passed, str(report)


@pytest.mark.parametrize(
    ("name", "function", "bug", "cause"),
    [
        ("ffn_in_seven", block, "no residual", "residual-forgotten"),
        ("ffn_in_seven", block, "adds h", "residual-from-h"),
        ("ffn_in_seven", block, "products of x", "norm-skipped"),
        ("ffn_in_seven", block, "gate of x", "norm-skipped"),
        ("ffn_in_seven", block, "default eps", "eps-hard-coded"),
        ("ffn_in_seven", block, "swapped", "gate-up-swapped"),
        ("ffn_in_seven", block, "sigmoid alone", "wrong-activation"),
        ("ffn_in_seven", block, "added by PyTorch", "pytorch-did-the-work"),
        ("gate_with_epilogue", one_product, "swapped", "gate-up-swapped"),
        ("gate_with_epilogue", one_product, "sigmoid alone", "wrong-activation"),
        ("gate_with_epilogue", one_product, "no up", "up-forgotten"),
        ("gate_with_epilogue", one_product, "half a mask", "load-out-of-bounds"),
        ("gate_with_epilogue", one_product, "one row of up", "up-loaded-as-bias"),
        ("gated_product", two_products, "no +=", "accumulator-overwritten"),
        ("gated_product", two_products, "swapped", "gate-up-swapped"),
        ("gated_product", two_products, "outside", "activation-after-multiply"),
        ("gated_product", two_products, "one weight", "gate-used-twice"),
        ("gated_product", two_products, "sigmoid alone", "wrong-activation"),
        ("gated_product", two_products, "every turn", "activation-inside-loop"),
        ("gate_with_epilogue", one_product, "exp over exp", "exp-overflow"),
        ("gated_product", two_products, "exp over exp", "exp-overflow"),
        ("gated_product", two_products, "fp16 sum", "half-precision-accumulator"),
        ("ffn_repaired", block, "adds h", "residual-from-h"),
    ],
)
def test_a_wrong_answer_is_told_why(name, function, bug, cause):
    report = check(name, functools.partial(function, bug=bug), demonstration=True)
    assert report.cause == cause, str(report)


@pytest.mark.parametrize(
    ("name", "function"),
    [("gated_product", up_in_its_own_launch), ("ffn_repaired", in_six_from_the_package)],
)
def test_right_values_from_too_many_launches_fail(name, function):
    report = check(name, function, demonstration=True)
    assert report.cause == "too-many-launches", str(report)


@triton.jit
def elementwise_kernel(a_ptr, b_ptr, out_ptr, n):
    """silu(a), or a * b."""
    offs = tl.program_id(0) * 4096 + tl.arange(0, 4096)
    a = tl.load(a_ptr + offs, mask=offs < n).to(tl.float32)
    if b_ptr is None:
        b = tl.sigmoid(a)
    else:
        b = tl.load(b_ptr + offs, mask=offs < n)
    tl.store(out_ptr + offs, a * b, mask=offs < n)


def elementwise(a, b=None):
    out = torch.empty_like(a)
    elementwise_kernel[(triton.cdiv(a.numel(), 4096),)](a, b, out, a.numel())
    return out


def steps(x, w_norm, w_gate, w_up, w_down, eps, bug=""):
    h = ft.rmsnorm(x, w_norm) if bug == "default eps" else ft.rmsnorm(x, w_norm, eps)
    gate, up = ft.matmul(h, w_gate), ft.matmul(x if bug == "up of x" else h, w_up)
    activated = elementwise(up if bug == "up activated" else gate)
    factors = {"gate times up": (gate, up), "gate twice": (activated, gate)}
    gated = elementwise(*factors.get(bug, (activated, up)))
    down = ft.matmul(gated, w_down)
    out = down if bug == "no residual" else ft.vector_add(h if bug == "adds h" else x, down)
    if bug == "up first":
        gate, up = up, gate
    return out if bug == "out alone" else (h, gate, up, activated, gated, down, out)


@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        ("default eps", "eps-hard-coded"),
        ("up of x", "norm-skipped"),
        ("up activated", "gate-up-swapped"),
        ("up first", "gate-up-swapped"),
        ("gate times up", "activation-unused"),
        ("no residual", "residual-forgotten"),
        ("adds h", "residual-from-h"),
        ("out alone", "wrong-shape"),
    ],
)
def test_ffn_steps(bug, cause):
    report = check("ffn_steps", functools.partial(steps, bug=bug), demonstration=True)
    assert report.cause == cause, str(report)


def test_any_other_slip_is_traced_to_its_step():
    report = check("ffn_steps", functools.partial(steps, bug="gate twice"), demonstration=True)
    assert report.cause == "wrong-step" and "number 5, `gated`" in str(report), str(report)


def post_norm(x, w_norm, w_gate, w_up, w_down, eps, bug=""):
    residual = x if bug in ("fused", "added twice") else None
    down = ft.matmul(two_products(x, w_gate, w_up, bug), w_down, residual=residual)
    normed = ft.rmsnorm(down, w_norm, 1e-6 if bug == "default eps" else eps)
    return normed if bug in ("fused", "no residual") else ft.vector_add(x, normed)


@pytest.mark.parametrize(
    ("function", "bug", "cause"),
    [
        (post_norm, "", None),
        (post_norm, "fused", "residual-before-norm"),
        (post_norm, "added twice", "residual-before-norm"),
        (post_norm, "no residual", "residual-forgotten"),
        (post_norm, "default eps", "eps-hard-coded"),
        (post_norm, "swapped", "gate-up-swapped"),
        (post_norm, "sigmoid alone", "wrong-activation"),
        (block, "", "norm-comes-first"),
    ],
)
def test_post_norm_ffn(function, bug, cause):
    report = check("post_norm_ffn", functools.partial(function, bug=bug), demonstration=True)
    assert (report.cause, report.passed) == (cause, cause is None), str(report)
