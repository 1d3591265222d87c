"""The little of an exported file that is not lifted from the package: its entry point and self-test."""

from typing import NamedTuple


class Recipe(NamedTuple):
    launcher: str  # the function in kernels/ that does the work, and the name of its file
    forward: str  # the launcher's arguments
    function: str  # the autograd.Function, and its arguments
    tensors: str  # the arguments that can have a gradient
    examples: tuple[str, ...]  # the self-test's arguments
    activation: str | None = None


def _act_and_mul(activation: str) -> Recipe:
    return Recipe(
        "act_and_mul",
        f'input, "{activation}", out, enable_pdl',
        f'ActAndMulFunction.apply(input, "{activation}", enable_pdl)',
        "input, out",
        ("(rand(3, 5, 2 * 37),)", "(rand(2 * 1100, 4).T,)"),
        activation,
    )


RECIPES = {
    "vector_add": Recipe(
        "vector_add",
        "x, y",
        "VectorAddFunction.apply(x, y)",
        "x, y",
        ("(rand(5), rand(5))", "(rand(70, 33).T, rand(33, 70))"),
    ),
    "matmul": Recipe(
        "matmul",
        "a, b, bias, activation, residual",
        "MatmulFunction.apply(a, b, bias, activation, residual)",
        "a, b, bias, residual",
        (
            "(rand(2, 9, 37), rand(37, 45))",
            '(rand(72, 96), rand(80, 96).T / 10, rand(80), "gelu", rand(72, 80))',
        ),
    ),
    "rmsnorm": Recipe(
        "rmsnorm",
        "x, weight, eps",
        "RMSNormFunction.apply(x, weight, eps)",
        "x, weight",
        ("(rand(2, 3, 77), rand(77))", "(rand(40000, 2).T, rand(40000), 0.1)"),
    ),
    "silu_and_mul": _act_and_mul("silu"),
    "gelu_and_mul": _act_and_mul("gelu"),
    "gelu_tanh_and_mul": _act_and_mul("gelu_tanh"),
    "softmax": Recipe(
        "softmax",
        "input, mask, dim, scale=scale, causal=causal",
        "SoftmaxFunction.apply(input, mask, dim, scale, causal)",
        "input, mask",
        ("(rand(2, 9, 37), rand(9, 37))", "(rand(20, 6), rand(20, 1) > 0, 0)", "(rand(2, 40000),)"),
    ),
    "ffn": Recipe(
        "ffn",
        "x, w_norm, w_gate, w_up, w_down, eps, activation",
        "FFNFunction.apply(x, w_norm, w_gate, w_up, w_down, eps, activation)",
        "x, w_norm, w_gate, w_up, w_down",
        (
            "(rand(2, 5, 37), rand(37), rand(37, 50) / 6, rand(37, 50) / 6, rand(50, 37) / 7)",
            "(rand(1, 64), rand(64), rand(96, 64).T / 8, rand(96, 64).T / 8, rand(64, 96).T / 9)",
            "(rand(72, 64), rand(64), rand(96, 64).T / 8, rand(96, 64).T / 8, rand(64, 96).T / 9)",
        ),
    ),
}

HEADER = '''\
# SPDX-License-Identifier: MIT. Copyright (c) 2026 The ffn_tutorial authors.
"""{op} in Triton. Needs torch and triton; run this file to test it.

{formula}

Made by `{command}` (version {version}).
"""

{standard_imports}

{torch_imports}

if __name__ == "__main__" and not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # runs kernels on the CPU; it must come before the import

{triton_imports}
'''

ENTRY = """\
{signature}
    tensors = ({tensors})
    if torch.is_grad_enabled() and any(getattr(t, "requires_grad", False) for t in tensors):
{with_gradient}
    return {launcher}_forward({forward})"""

REFUSAL = """\
        raise NotImplementedError(
            "This file has no gradients. Use torch.no_grad(), or export it with --backward."
        )"""

NO_OUT = """\
        if out is not None:
            raise ValueError("out must be None when a gradient is needed")
"""

SELF_TEST = '''\
def assert_matches(got: Tensor, expected: Tensor) -> None:
    """A few roundings to the dtype, and fp32 sums of up to 2**16 terms."""
    limit = 4 * torch.finfo(got.dtype).eps + 2**8 * torch.finfo(torch.float32).eps
    error = (got.double() - expected).norm() / expected.norm()
    assert got.shape == expected.shape and error <= limit, f"relative error {{error:.2g}}"


def self_test(device: str, dtype: torch.dtype) -> None:
    def rand(*shape: int) -> Tensor:
        return torch.randn(shape, device=device).to(dtype)

    for args in (
{examples}
    ):
        floats = [a for a in args if isinstance(a, Tensor) and a.dtype == dtype]
        wide = {{id(a): a.double(){track} for a in floats}}
        expected = reference_{op}(*(wide.get(id(a), a) for a in args))
{compare}


if __name__ == "__main__":
    if INTERPRETED.value and triton.__version__.startswith("3.6."):
        from triton.runtime import interpreter

        _index_with_item(interpreter)
    torch.manual_seed(0)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        self_test("cpu" if INTERPRETED.value else "cuda", dtype)
    where = "in the interpreter" if INTERPRETED.value else f"on {{torch.cuda.get_device_name()}}"
    print(f"{op}: self-test passed {{where}}")'''

COMPARE = "        assert_matches({op}(*args), expected)"

COMPARE_GRADIENTS = """\
        for a in floats:
            a.requires_grad_()
        got, dy = {op}(*args), rand(*expected.shape)
        assert_matches(got, expected)
        gradients = torch.autograd.grad(got, floats, dy)
        exact = torch.autograd.grad(expected, list(wide.values()), dy.double())
        for pair in zip(gradients, exact, strict=True):
            assert_matches(*pair)"""
