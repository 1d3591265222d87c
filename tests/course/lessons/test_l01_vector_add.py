"""Vector kernels as learners write them, and what the checker says about each."""

import pytest
import torch
import triton
import triton.language as tl

from ffn_tutorial.course import check


@triton.jit
def pair_kernel(x_ptr, y_ptr, out_ptr, n, HOW: tl.constexpr, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    offs = tl.program_id(0) * (BLOCK // 2 if HOW == "blocks overlap" else BLOCK) + lanes
    if HOW == "mask on lanes":
        mask = lanes < n
    elif HOW == "mask one short":
        mask = offs < n - 1
    elif HOW == "mask one long":
        mask = offs <= n
    else:
        mask = offs < n
    x = tl.load(x_ptr + offs, mask=mask)
    if HOW == "load unmasked":
        y = tl.load(y_ptr + offs)
    else:
        y = tl.load(y_ptr + offs, mask=mask)
    result = x * y if HOW == "multiply" else x + y
    if HOW == "store unmasked":
        tl.store(out_ptr + offs, result)
    else:
        tl.store(out_ptr + offs, result, mask=mask)


def launcher(how="add", block=256, programs=triton.cdiv, allocate=torch.empty_like):
    def launch(x, y):
        out = allocate(x)
        pair_kernel[(programs(x.numel(), block),)](x, y, out, x.numel(), how, block)
        return out

    return launch


@triton.jit
def striding_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        offs = start + tl.arange(0, BLOCK)
        total = tl.load(x_ptr + offs, offs < n, 0.0) + tl.load(y_ptr + offs, offs < n, 0.0)
        tl.store(out_ptr + offs, total, offs < n)


def three_programs_in_a_loop(x, y):
    out = torch.zeros(len(x), dtype=x.dtype, device=x.device)
    striding_kernel[(3,)](x, y, out, len(x), BLOCK=512)
    return out


def adds_in_pytorch_first(x, y):
    return launcher()(x + y, torch.zeros_like(y))


STORES_EQUAL_VALUES_TWICE = launcher("blocks overlap", programs=lambda n, b: 2 * n // b + 1)


@pytest.mark.parametrize(
    "answer", [launcher(), launcher(block=16), three_programs_in_a_loop, STORES_EQUAL_VALUES_TWICE]
)
def test_correct_vector_adds_pass(answer):
    report = check("vector_add", answer, demonstration=True)
    assert report.passed, str(report)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (launcher("load unmasked"), "load-out-of-bounds"),
        (launcher("store unmasked"), "store-out-of-bounds"),
        (launcher("mask one long"), "load-out-of-bounds"),
        (launcher("mask one short"), "tail-masked-off"),
        (launcher("mask on lanes"), "mask-ignores-program"),
        (launcher("mask on lanes", block=2048), "mask-ignores-program"),
        (launcher(programs=lambda n, block: n // block), "output-not-written"),
        (launcher(programs=lambda n, block: max(n // block, 1)), "output-not-written"),
        (launcher(block=4096, programs=lambda n, block: 1), "output-not-written"),
        (launcher("blocks overlap"), "write-conflict"),
        (launcher(allocate=lambda x: x), "input-overwritten"),
        (launcher(allocate=lambda x: torch.empty(x.shape, device=x.device)), "wrong-dtype"),
        (launcher("multiply"), "wrong-operator"),
        (lambda x, y: x + y, "no-kernel"),
        (adds_in_pytorch_first, "pytorch-did-the-work"),
    ],
)
def test_wrong_vector_adds_get_their_cause(answer, cause):
    report = check("vector_add", answer, demonstration=True)
    assert (report.status, report.cause) == ("failed", cause), str(report)


def test_a_stray_load_is_reported_with_its_line_though_the_values_are_right():
    text = str(check("vector_add", launcher("load unmasked"), demonstration=True))
    assert "the values came out right" in text
    assert "y = tl.load(y_ptr + offs)" in text
    assert "x: fp32 (5,)" in text


@pytest.mark.parametrize(("how", "passes"), [("multiply", True), ("add", False)])
def test_vector_multiply(how, passes):
    assert check("vector_multiply", launcher(how), demonstration=True).passed == passes


@triton.jit
def constant_kernel(x_ptr, out_ptr, c, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offs, tl.load(x_ptr + offs, mask=offs < n) + c, mask=offs < n)


@pytest.mark.parametrize("fixed", [None, 0.5])
def test_add_constant_must_use_its_constant(fixed):
    def add_constant(x, c):
        out = torch.empty_like(x)
        constant_kernel[(triton.cdiv(len(x), 512),)](x, out, fixed or c, len(x), BLOCK=512)
        return out

    assert check("add_constant", add_constant, demonstration=True).passed == (fixed is None)


@triton.jit
def neighbour_kernel(x_ptr, out_ptr, n, HOW: tl.constexpr, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n
    if HOW == "clamped":
        left = tl.load(x_ptr + tl.maximum(offs - 1, 0), mask=mask)
    elif HOW == "one mask":
        left = tl.load(x_ptr + offs - 1, mask=mask)
    elif HOW == "from 2":
        left = tl.load(x_ptr + offs - 1, mask=mask & (offs > 1), other=float("-inf"))
    elif HOW == "right":
        left = tl.load(x_ptr + offs + 1, mask=offs + 1 < n, other=float("-inf"))
    elif HOW == "no other":
        left = tl.load(x_ptr + offs - 1, mask=mask & (offs > 0))
    else:
        left = tl.load(x_ptr + offs - 1, mask=mask & (offs > 0), other=float(HOW))
    tl.store(out_ptr + offs, tl.maximum(tl.load(x_ptr + offs, mask=mask), left), mask=mask)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("-inf", None),
        ("clamped", None),
        ("0", "wrong-other"),
        ("-1e9", "wrong-other"),
        ("inf", "wrong-other"),
        ("no other", "wrong-other"),
        ("from 2", "wrong-operator"),
        ("right", "wrong-neighbour"),
        ("one mask", "load-before-start"),
    ],
)
def test_neighbour_max(how, cause):
    def neighbour_max(x):
        out = torch.empty_like(x)
        neighbour_kernel[(triton.cdiv(len(x), 512),)](x, out, len(x), how, BLOCK=512)
        return out

    report = check("neighbour_max", neighbour_max, demonstration=True)
    assert (report.cause, report.passed) == (cause, cause is None), str(report)
