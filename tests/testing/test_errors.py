"""Natural slips are named, and a failure of the interpreter is not taken for one."""

import runpy

import pytest

from ffn_tutorial.course._check import run_check

TEMPLATE = """\
import torch, triton, triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def helper(a, b):
    return a + b

@triton.jit
def kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n
    x = tl.load(x_ptr + offs, mask=mask)
    y = tl.load(y_ptr + offs, mask=mask)
    {in_kernel}
    tl.store(out_ptr + offs, x + y, mask=mask)

def vector_add(x, y):
    n, out = len(x), torch.empty_like(x)
    grid = (triton.cdiv(n, 1024),)
    {in_launcher}
    kernel[grid](x, y, out, n, BLOCK=1024)
    return out
"""


@pytest.fixture
def check_with(tmp_path):
    def check(in_kernel="pass", in_launcher="pass"):
        path = tmp_path / "answer.py"
        path.write_text(TEMPLATE.format(in_kernel=in_kernel, in_launcher=in_launcher))
        return run_check("vector_add", runpy.run_path(str(path))["vector_add"], seconds=60)

    return check


IN_A_KERNEL = {
    "max-for-maximum": ["z = tl.max(x, y)", "z = tl.min(tl.min(x), 0.0)", "z = tl.max(0, x)"],
    "maximum-for-max": ["z = tl.maximum(x)", "z = tl.minimum(x, axis=0)"],
    "axis-not-constant": ["z = tl.sum(x, y)", "axis = 0; z = tl.max(x, axis)"],
    "no-such-axis": ["z = tl.sum(x, axis=1)", "z = x.sum(-2)", "z = x[:, :, None]"],
    "axis-missing": ["z = tl.program_id()"],
    "wrong-keyword": ["z = x.sum(dim=0)", "z = tl.max(x, 0, keepdim=True)"],
    "wrong-arguments": ["z = helper(x)", "z = tl.where(mask, x, y, 0)"],
    "arange-arguments": ["z = tl.arange(BLOCK)", "z = tl.arange(0, BLOCK, 2)"],
    "dtype-called": ["z = tl.float32(1.0)"],
    "not-a-dtype": ["z = x.to('float16')", "z = x.to(y.dtype.element_ty)"],
    "pointer-dtype": ["z = x.to(out_ptr.dtype)"],
    "no-such-function": ["z = tl.mean(x)", "z = tl.math.tanh(x)", "z = libdevice.silu(x)"],
    "no-such-method": ["z = x.float()", "z = x.unsqueeze(0)"],
    "pointer-has-no-size": ["z = x_ptr.stride(0)", "z = x_ptr.shape[0]"],
    "constant-has-no-to": ["z = BLOCK.to(tl.float32)"],
    "function-not-called": ["z = x.sum + 1"],
    "none-in-kernel": ["tl.store(out_ptr + offs, None, mask)"],
    "not-a-number": ["z = tl.load(x_ptr + offs, mask, other='-inf')"],
    "shape-not-tuple": ["z = tl.zeros(BLOCK, tl.float32)"],
    "size-not-constexpr": [
        "size = 16; z = tl.arange(0, size)",
        "for i in tl.static_range(n): pass",
    ],
    "loop-over-block": ["for i in offs: pass"],
    "loop-bounds": ["for i in range(n / 2): pass", "for i in range(offs): pass"],
    "python-in-kernel": ["z = sum(x)", "z = abs(x)", "z = float(n)"],
    "wrong-unpacking": ["top, place = tl.max(x, 0)"],
    "libdevice-dtype": ["z = libdevice.tanh(x.to(tl.float16))"],
    "needs-integers": ["z = x // 2", "z = x & mask"],
    "pointer-as-value": ["z = x_ptr + y_ptr", "tl.store(out_ptr + offs, x_ptr + offs, mask)"],
    "reshape-size": ["z = x.reshape(2, 4)"],
    "transpose-needs-2d": ["z = x.T"],
    "dot-shapes": ["z = tl.dot(x, y)"],
    "launch-in-kernel": ["helper[(1,)](x, y)"],
    "used-before-set": ["z += 1"],
    "undefined-name": ["z = np.float32"],  # the interpreter's own imports are not the kernel's
    "branch-on-block": ["if mask: y = -y"],
}
IN_THE_LAUNCHER = {
    "wrong-unpacking": ["rows, cols = x.shape", "down, across = x.stride(0)"],
    "no-such-dimension": ["step = x.stride(1)", "cols = x.shape[1]"],
    "wrong-brackets": ["step = x.stride[0]", "n = x.shape(0)"],
    "function-not-called": ["n = x.numel"],
    "not-a-number": ["n = x.shape"],
    "none-in-kernel": ["y = None"],
    "grid-not-integer": ["grid = (n / 1024,)"],
    "grid-not-tuple": ["grid = lambda meta: 1"],
    "grid-too-many-axes": ["grid = (1, 1, 1, 1)"],
    "grid-unknown-name": ["grid = lambda meta: (n // meta['BLOCK_SIZE'],)"],
    "not-launched": ["kernel(x, y, out, n, 1024)", "grid = (tl.cdiv(n, 1024),)"],
    "wrong-arguments": ["kernel[grid](x, y, out, n, BLOCK_SIZE=1024)"],
    "triton-dtype-in-launcher": ["out = torch.empty(n, dtype=tl.float32)"],
}


def slips(table):
    return [(statement, cause) for cause, statements in table.items() for statement in statements]


@pytest.mark.parametrize(("statement", "cause"), slips(IN_A_KERNEL))
def test_a_slip_in_a_kernel_is_named_with_its_line(check_with, statement, cause):
    report = check_with(in_kernel=statement)
    assert (report.status, report.cause) == ("failed", cause), str(report)
    assert statement in str(report)


@pytest.mark.parametrize(("statement", "cause"), slips(IN_THE_LAUNCHER))
def test_a_slip_in_a_launcher_is_named(check_with, statement, cause):
    report = check_with(in_launcher=statement)
    assert (report.status, report.cause) == ("failed", cause), str(report)


def test_the_sentence_names_what_is_missing(check_with):
    assert "There is no `mean` in triton.language." in repr(check_with("z = tl.mean(x)"))


@pytest.mark.parametrize(
    ("statement", "sentence"),
    [
        ("raise ValueError('only even sizes')", "raised ValueError on line 20: only even sizes."),
        ("assert n < 0", "stopped at an assertion on line 20 that is false for this input."),
        ("raise OSError", "raised OSError on line 20, with no message."),
    ],
)
def test_a_plain_error_gives_its_message_and_line(check_with, statement, sentence):
    report = check_with(in_launcher=statement)
    assert repr(report) == f"FAILED vector_add: Your code {sentence}"
    assert report.cause == "error"


def test_a_kernels_own_assertion_is_its_own(check_with):
    report = check_with("tl.static_assert(BLOCK < 4, 'too large')")
    assert repr(report) == "FAILED vector_add: Your kernel raised AssertionError: too large."


@pytest.mark.interpreter  # a GPU would go on to check these
@pytest.mark.parametrize(
    "change",
    [
        {"in_kernel": "z = tl.extra.cuda.num_warps()"},
        {"in_kernel": "z = tl.map_elementwise(helper, x, y)"},
        {"in_launcher": "torch.cuda.get_device_properties(0).uuid"},
        {"in_launcher": "triton.testing.do_bench(lambda: None)"},
        {"in_launcher": "import numpy; numpy.arange = None"},  # a fault within it
    ],
    ids=str,
)
def test_the_interpreters_limits_are_not_blamed_on_the_learner(check_with, change):
    report = check_with(**change)
    assert (report.status, report.cause) == ("not checked", "interpreter-limit"), str(report)
