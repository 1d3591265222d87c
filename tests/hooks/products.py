"""Products as learners write them. Run on a T4 or its imitation, it checks each in both lowerings."""

from functools import partial

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

SIZE = 64


@triton.jit
def product_kernel(
    a_ptr, b_ptr, out_ptr, size, HOW: tl.constexpr, M: tl.constexpr, N: tl.constexpr
):
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    cols = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    acc = tl.zeros((M, N), tl.int32 if HOW == "integers" else tl.float32)
    for start in tl.range(0, size, 32, num_stages=4 if HOW == "staged loop" else None):
        ks = start + tl.arange(0, 32)
        a = tl.load(a_ptr + rows * size + ks[None, :])
        b = tl.load(b_ptr + ks[:, None] * size + cols)
        if HOW == "converted":
            acc += tl.dot(a.to(tl.float16), b.to(tl.float16))
        elif HOW == "fp16 sums":
            acc += tl.dot(a, b, out_dtype=tl.float16)
        elif HOW == "mixed":
            acc += (tl.dot(a, b) + tl.dot(a.to(tl.float32), b.to(tl.float32))) / 2
        elif HOW == "chained":
            identity = (ks[:, None] == ks[None, :]).to(tl.float16)
            acc += tl.dot(tl.dot(a, identity).to(tl.float16), b)
        elif HOW == "transposed":
            acc += tl.dot(b.T, a.T).T
        elif HOW == "batched":
            halves = a.reshape(M, 2, 16).permute(1, 0, 2), b.reshape(2, 16, N)
            acc += tl.sum(tl.dot(halves[0], halves[1]), 0)
        else:
            acc += tl.dot(a, b)
    tl.store(out_ptr + rows * size + cols, acc)


def product(a, b, how="", m=32, n=32, **options):
    out = a.new_empty(a.shape, dtype=torch.float32)
    product_kernel[(SIZE // m, SIZE // n)](a, b, out, SIZE, how, m, n, **options)
    return out


@triton.jit
def described_kernel(a, b, out, size):
    acc = tl.zeros((64, 64), tl.float32)
    for k in range(0, size, 16):
        acc = tl.dot(a.load([0, k]), b.load([k, 0]), acc)
    out.store([0, 0], acc)


def described(a, b):
    out = a.new_empty(a.shape, dtype=torch.float32)
    blocks = zip((a, b, out), ([64, 16], [16, 64], [64, 64]), strict=True)
    described_kernel[(1,)](*(TensorDescriptor.from_tensor(*block) for block in blocks), SIZE)
    return out


# A launcher, its inputs' dtype, and whether it should get the tensor cores.
PRODUCTS = {
    "five stages": (partial(product, num_stages=5), torch.float16, True),
    "a loop with its own stages": (partial(product, how="staged loop"), torch.float16, True),
    "descriptors": (described, torch.float16, True),
    "chained": (partial(product, how="chained"), torch.float16, True),
    "transposed": (partial(product, how="transposed"), torch.float16, True),
    "batched": (partial(product, how="batched"), torch.float16, True),
    "fp16 sums": (partial(product, how="fp16 sums"), torch.float16, True),
    "a small tile": (partial(product, m=16, n=16, num_warps=8), torch.float16, True),
    "a tile under one instruction": (partial(product, m=2, n=4), torch.float16, True),
    "int8 made fp16": (partial(product, how="converted"), torch.int8, True),
    "fp32 made fp16": (partial(product, how="converted"), torch.float32, True),
    "fp32, as TF32 by default": (product, torch.float32, False),
    "bf16": (product, torch.bfloat16, False),
    "fp16 beside fp32": (partial(product, how="mixed"), torch.float16, False),
}


if __name__ == "__main__":
    import ffn_tutorial as ft

    a, b = torch.randint(-4, 5, (2, SIZE, SIZE), device="cuda").float()
    ft.vector_add(a, b)  # an imitation starts with the first op
    for is_on in (False, True):
        assert not is_on or ft.enable_turing_tensor_cores()
        for name, (launcher, dtype, _) in PRODUCTS.items():
            assert torch.equal(launcher(a.to(dtype), b.to(dtype)), a @ b), (name, is_on)
        kernel = product_kernel[(1, 1)](a.half(), b.half(), a.clone(), SIZE, "", 32, 32)
        assert ("mma.sync" in kernel.asm["ptx"]) == is_on
        assert ".target sm_75" in kernel.asm["ptx"]
