"""The one table of ops. It drives the command line, export, and every test that covers all ops.

It is plain data, so that the command line can read it without loading PyTorch.
"""

from typing import NamedTuple


class Op(NamedTuple):
    folder: str  # its name in kernels/ and in _ops/
    # The body of its function in a file that is exported without gradients.
    inference: tuple[str, ...]
    # Arguments, as source text in which rand(*shape) makes a tensor. The first is the plainest.
    examples: tuple[str, ...]
    activation: str | None = None  # if it can reach only one


def _act_and_mul(activation: str) -> Op:
    return Op(
        "act_and_mul",
        (
            "check_act_and_mul(input, out)",
            "input, _ = for_inference(input, out)",
            f"return run_act_and_mul(input, {activation}, enable_pdl, out)",
        ),
        ("(rand(3, 5, 2 * 37),)", "(rand(2 * 1100, 4).T,)"),
        activation,
    )


OPS = {
    "vector_add": Op(
        "vector_add",
        ("check_vector_add(x, y)", "return run_vector_add(*for_inference(x, y))"),
        ("(rand(2, 5, 16), rand(2, 5, 16))", "(rand(70, 33).T, rand(33, 70))"),
    ),
    "matmul": Op(
        "matmul",
        (
            "check_matmul(a, b, bias, residual)",
            "a, b, bias, residual = for_inference(a, b, bias, residual)",
            "return run_matmul(a, b, bias, activation, residual)",
        ),
        (
            '(rand(2, 5, 16), rand(24, 16).T / 4, rand(24), "gelu", rand(2, 5, 24))',
            "(rand(2, 9, 37), rand(37, 45))",
            '(rand(72, 96), rand(80, 96).T / 10, rand(80), "silu", rand(72, 80))',
        ),
    ),
    "rmsnorm": Op(
        "rmsnorm",
        ("check_rmsnorm(x, weight, eps)", "return run_rmsnorm(*for_inference(x, weight), eps)"),
        ("(rand(2, 5, 77), rand(77))", "(rand(4096, 2).T, rand(4096), 0.1)"),
    ),
    "silu_and_mul": _act_and_mul("silu"),
    "gelu_and_mul": _act_and_mul("gelu"),
    "gelu_tanh_and_mul": _act_and_mul("gelu_tanh"),
    "softmax": Op(
        "softmax",
        (
            "check_softmax(input, mask, dim, scale, causal)",
            "return run_softmax(*for_inference(input, mask), dim, scale, causal)",
        ),
        (
            "(rand(2, 5, 37), rand(5, 37))",
            "(rand(20, 6), rand(20, 1) > 0, 0)",
            "(rand(3, 4112), rand(4112))",
            "(rand(2, 40000),)",
        ),
    ),
    "attention": Op(
        "attention",
        (
            "check_attention(q, k, v, mask, lengths, scale, causal)",
            "return run_attention(*for_inference(q, k, v, mask, lengths), scale, causal)[0]",
        ),
        (
            "(rand(2, 4, 5, 16), rand(2, 2, 9, 16), rand(2, 2, 9, 16))",
            "(rand(1, 2, 150, 64), rand(1, 1, 70, 64), rand(1, 1, 70, 64), rand(70) > 0)",
            "(rand(1, 3, 1, 20), rand(1, 1, 300, 20), rand(1, 1, 300, 7))",
        ),
    ),
    "ffn": Op(
        "ffn",
        (
            "check_ffn(x, Weights(w_norm, w_gate, w_up, w_down), eps)",
            "x, *weights = for_inference(x, w_norm, w_gate, w_up, w_down)",
            "return run_ffn(x, Weights(*weights), eps, activation)",
        ),
        (
            "(rand(2, 5, 37), rand(37), rand(37, 50) / 6, rand(37, 50) / 6, rand(50, 37) / 7)",
            "(rand(1, 64), rand(64), rand(96, 64).T / 8, rand(96, 64).T / 8, rand(64, 96).T / 9)",
            "(rand(72, 64), rand(64), rand(96, 64).T / 8, rand(96, 64).T / 8, rand(64, 96).T / 9)",
        ),
    ),
}
