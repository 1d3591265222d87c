"""Compile every op, with the tiles that the package would choose, for one GPU. Prints JSON."""

import json
import sys

import torch

import ffn_tutorial as ft
from ffn_tutorial._hooks.offline import compile_only


def empty(*shape, dtype, grad=False):
    return torch.empty(shape, dtype=dtype, requires_grad=grad)


def block(tokens, width, inner, dtype, as_linear=True, grad=False):
    sizes = [(width, inner), (width, inner), (inner, width)]
    weights = [
        empty(N, K, dtype=dtype).T if as_linear else empty(K, N, dtype=dtype) for K, N in sizes
    ]
    return ft.ffn(empty(tokens, width, dtype=dtype, grad=grad), empty(width, dtype=dtype), *weights)


def backward(out, *inputs):
    if inputs:
        torch.autograd.grad(out, inputs, torch.empty_like(out))
    else:
        out.backward(torch.empty_like(out))


def launch_everything(half):
    for tokens in (1, 16, 128, 4096):
        block(tokens, 4096, 14336, half)
    block(777, 3584, 18944, half)
    block(512, 512, 2048, half, as_linear=False)
    block(16, 2048, 2048, torch.float32)
    backward(block(2048, 2048, 2048, half, grad=True))
    for dtype in (half, torch.float32):
        a, b = empty(8192, 768, dtype=dtype), empty(768, 3072, dtype=dtype)
        ft.matmul(a, b, b[0], "gelu_tanh", empty(8192, 3072, dtype=dtype))
    square = empty(4096, 4096, dtype=half)
    ft.matmul(square, square, square[0], "silu")  # the largest tile, and a bias beside it
    for width in (1024, 32768, 131072):
        x, w = (empty(*shape, dtype=half, grad=True) for shape in ((300, width), (width,)))
        backward(ft.rmsnorm(x, w), x, w)
        backward(ft.softmax(x, w, causal=width == 1024), x, w)
    ft.softmax(x[:2].detach())
    ft.softmax(x.detach(), w > 0, dim=0)
    ft.vector_add(x, x)
    backward(ft.gelu_and_mul(x), x)


if __name__ == "__main__":
    with compile_only(sys.argv[1]) as kernels:
        launch_everything(torch.float16 if sys.argv[1] == "sm_75" else torch.bfloat16)
    facts = {(k.name, k.metadata.shared, k.metadata.num_warps) for k in kernels}
    print(json.dumps(sorted(facts)))
