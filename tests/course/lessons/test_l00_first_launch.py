"""First kernels as learners write them, and what the checker says about each."""

import pytest
import torch
import triton
import triton.language as tl

from ffn_tutorial.course import check


@triton.jit
def blocks_kernel(x_ptr, out_ptr, n, HOW: tl.constexpr, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    start = tl.program_id(0) * (1 if HOW == "id as offset" else BLOCK)
    offs = start + lanes
    if HOW == "reverse":
        x = tl.load(x_ptr + n - 1 - offs)
    elif HOW == "reverse from n":
        x = tl.load(x_ptr + n - offs)
    elif HOW == "reverse each block":
        x = tl.load(x_ptr + start + BLOCK - 1 - lanes)
    else:
        x = tl.load(x_ptr + offs)
    if HOW == "square":
        x = x * x
    if HOW == "negate" or HOW == "id as offset":
        x = -x
    if HOW != "no store":
        tl.store(out_ptr + offs, x)


def launcher(how, block=128, extra_programs=0):
    def launch(x):
        out = torch.empty_like(x)
        blocks_kernel[(x.numel() // block + extra_programs,)](x, out, x.numel(), how, block)
        return out

    return launch


@pytest.mark.parametrize(
    ("name", "answer", "cause"),
    [
        ("square_blocks", launcher("square"), None),
        ("square_blocks", launcher("copy"), "input-copied"),
        ("square_blocks", launcher("no store"), "output-not-written"),
        ("square_blocks", launcher("square", block=100), "block-not-power-of-2"),
        ("square_blocks", launcher("square", extra_programs=-1), "output-not-written"),
        ("square_blocks", launcher("square", extra_programs=1), "offsets-out-of-bounds"),
        ("reverse_vector", launcher("reverse", block=16), None),
        ("reverse_vector", launcher("reverse from n"), "off-by-one"),
        ("reverse_vector", launcher("reverse each block"), "reversed-within-blocks"),
        ("reverse_vector", launcher("reverse each block", block=1024), "reversed-within-blocks"),
        ("reverse_vector", lambda x: x.flip(0), "no-kernel"),
        ("negate_blocks", launcher("negate"), None),
        ("negate_blocks", launcher("id as offset"), "write-conflict"),
        ("chain_bytes", lambda n, size: (7 * n * size, 2 * n * size), None),
        ("chain_bytes", lambda n, size: (7 * n, 2 * n), "elements-not-bytes"),
        ("chain_bytes", lambda n, size: (4 * n * size, n * size), "writes-not-counted"),
        ("chain_bytes", lambda n, size: (6 * n * size, 2 * n * size), "second-input-not-counted"),
        ("chain_bytes", lambda n, size: (7 * n * size, 3 * n * size), "input-read-twice"),
    ],
)
def test_verdict(name, answer, cause):
    report = check(name, answer, demonstration=True)
    assert (report.cause, report.passed) == (cause, cause is None), str(report)
