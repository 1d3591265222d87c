"""Matmuls as learners write them, and what the checker says about each."""

import pytest
import torch
import triton
import triton.language as tl

from ffn_tutorial.course import check


@triton.jit
def tiled_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K, stride_am, stride_ak, stride_bk, stride_bn,
    BUG: tl.constexpr, SIDE: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * SIDE + tl.arange(0, SIDE)[:, None]
    cols = tl.program_id(1) * SIDE + tl.arange(0, SIDE)[None, :]
    ks = tl.arange(0, BLOCK_K)
    a_ptrs = a_ptr + rows * stride_am + ks[None, :] * stride_ak
    b_ptrs = b_ptr + ks[:, None] * stride_bk + cols * stride_bn
    if BUG == "fp16 sum" or BUG == "fp16 out_dtype":
        acc = tl.zeros((SIDE, SIDE), tl.float16)
    elif BUG == "bf16 sum":
        acc = tl.zeros((SIDE, SIDE), tl.bfloat16)
    elif BUG == "sum in the output's dtype" or BUG == "narrow sum given to dot":
        acc = tl.zeros((SIDE, SIDE), c_ptr.dtype.element_ty)
    else:
        acc = tl.zeros((SIDE, SIDE), tl.float32)
    for turn in range(K // BLOCK_K if BUG == "whole blocks only" else tl.cdiv(K, BLOCK_K)):
        if BUG == "no K mask":
            in_k = ks >= 0
        elif BUG == "K mask stands still":
            in_k = ks < K
        else:
            in_k = turn * BLOCK_K + ks < K
        in_a = in_k[None, :] if BUG == "no M mask" else in_k[None, :] & (rows < M)
        in_b = cols < N if BUG == "K mask on a only" else in_k[:, None] & (cols < N)
        if BUG == "other is 1":
            a, b = tl.load(a_ptrs, in_a, other=1.0), tl.load(b_ptrs, in_b, other=1.0)
        elif BUG == "other is -inf":
            a, b = tl.load(a_ptrs, in_a, other=-float("inf")), tl.load(b_ptrs, in_b, other=0.0)
        else:
            a, b = tl.load(a_ptrs, in_a, other=0.0), tl.load(b_ptrs, in_b, other=0.0)
        if BUG == "overwrite":
            acc = tl.dot(a, b)
        elif BUG == "fp16 out_dtype":
            acc = tl.dot(a, b, acc, out_dtype=tl.float16)
        elif BUG == "narrow sum given to dot":
            acc = tl.dot(a, b, acc)
        elif BUG == "star":
            acc += a * b
        else:
            acc += tl.dot(a, b).to(acc.dtype)
        if BUG != "a stands still":
            a_ptrs += BLOCK_K * stride_ak
        b_ptrs += BLOCK_K * (stride_bn if BUG == "b steps along N" else stride_bk)
    result = acc.to(tl.float16) if BUG == "stored as fp16" else acc
    if BUG == "no store mask":
        tl.store(c_ptr + rows * N + cols, result)
    else:
        tl.store(c_ptr + rows * N + cols, result, mask=(rows < M) & (cols < N))


def launcher(bug="", side=64, block_k=32):
    def launch(a, b):
        (M, K), N = a.shape, b.shape[1]
        assert bug != "refuses views" or a.is_contiguous()
        c = a.new_empty((M, N))
        strides = {
            "assumes contiguous": (K, 1, N, 1),
            "assumes unit columns": (a.stride(0), 1, *b.stride()),
            "a's strides swapped": (*a.stride()[::-1], *b.stride()),
            "b's strides swapped": (*a.stride(), *b.stride()[::-1]),
        }.get(bug, (*a.stride(), *b.stride()))
        grid = (triton.cdiv(M, side), triton.cdiv(N, side))
        grid = grid[::-1] if bug == "grid axes swapped" else grid
        tiled_kernel[grid](a, b, c, M, N, K, *strides, bug, side, block_k)
        return c

    return launch


@triton.jit
def wrapping_kernel(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr):
    """One grid axis, dense inputs, and % in place of the loads' row and column masks."""
    across = tl.cdiv(N, BLOCK)
    rows = tl.program_id(0) // across * BLOCK + tl.arange(0, BLOCK)[:, None]
    cols = tl.program_id(0) % across * BLOCK + tl.arange(0, BLOCK)[None, :]
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, BLOCK):
        ks = start + tl.arange(0, BLOCK)
        a = tl.load(a_ptr + rows % M * K + ks[None, :], mask=ks[None, :] < K, other=0.0)
        b = tl.load(b_ptr + ks[:, None] * N + cols % N, mask=ks[:, None] < K, other=0.0)
        acc = tl.dot(a, b, acc, input_precision="ieee")
    tl.store(c_ptr + rows * N + cols, acc, mask=(rows < M) & (cols < N))


def wraps_around(a, b):
    (M, K), N = a.shape, b.shape[1]
    c = torch.empty(M, N, dtype=a.dtype, device="cuda")
    grid = (triton.cdiv(M, 32) * triton.cdiv(N, 32),)
    wrapping_kernel[grid](a.contiguous(), b.contiguous(), c, M, N, K, BLOCK=32)
    return c


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("matmul", launcher()),
        ("matmul", launcher(side=16, block_k=16)),
        ("matmul", wraps_around),
        ("one_tile_matmul", launcher(side=16, block_k=16)),
    ],
)
def test_correct_matmuls_pass(name, answer):
    report = check(name, answer, demonstration=True)
    assert report.passed, str(report)


@pytest.mark.parametrize(("side", "block_k"), [(16, 16), (128, 64)])
@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        ("no M mask", "load-out-of-bounds"),
        ("no store mask", "store-out-of-bounds"),
        ("grid axes swapped", "output-not-written"),
        ("assumes contiguous", "stride-ignored"),
        ("assumes unit columns", "stride-ignored"),
        ("refuses views", "stride-ignored"),
        ("a's strides swapped", "strides-swapped"),
        ("b's strides swapped", "strides-swapped"),
        ("no K mask", "k-tail-unmasked"),
        ("K mask stands still", "k-tail-unmasked"),
        ("K mask on a only", "k-tail-unmasked"),
        ("whole blocks only", "k-tail-dropped"),
        ("other is 1", "wrong-other"),
        ("other is -inf", "wrong-other"),
        ("overwrite", "accumulator-overwritten"),
        ("a stands still", "pointers-not-advanced"),
        ("b steps along N", "wrong-k-step"),
        ("fp16 sum", "half-precision-accumulator"),
        ("sum in the output's dtype", "half-precision-accumulator"),
        ("bf16 sum", "half-precision-accumulator"),
        ("fp16 out_dtype", "half-precision-accumulator"),
        ("narrow sum given to dot", "half-precision-accumulator"),
        ("stored as fp16", "rounded-to-half"),
    ],
)
def test_wrong_matmuls_get_their_cause_at_any_tile_size(bug, cause, side, block_k):
    report = check("matmul", launcher(bug, side, block_k), demonstration=True)
    assert (report.status, report.cause) == ("failed", cause), str(report)


@pytest.mark.parametrize(
    ("name", "bug", "cause"),
    [
        ("one_tile_matmul", "star", "elementwise-product"),
        ("one_tile_matmul", "overwrite", "accumulator-overwritten"),
        ("one_tile_matmul", "a stands still", "pointers-not-advanced"),
        ("one_tile_matmul", "b steps along N", "wrong-k-step"),
        ("repaired_matmul", "sum in the output's dtype", "half-precision-accumulator"),
    ],
)
def test_the_smaller_exercises_name_the_same_causes(name, bug, cause):
    report = check(name, launcher(bug, side=16, block_k=16), demonstration=True)
    assert report.cause == cause, str(report)


@triton.jit
def half_sum_kernel(a_ptr, b_ptr, c_ptr, K):
    down, across = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    acc = tl.zeros((16, 16), tl.float16)
    for k in range(0, K, 16):
        acc += tl.dot(
            tl.load(a_ptr + down * K + k + across), tl.load(b_ptr + (k + down) * 16 + across)
        )
    tl.store(c_ptr + down * 16 + across, acc)


def test_a_half_accumulator_that_only_the_compiler_objects_to():
    def launch(a, b):
        c = a.new_empty((16, 16))
        half_sum_kernel[(1,)](a, b, c, a.shape[1])
        return c

    report = check("one_tile_matmul", launch, demonstration=True)
    assert report.cause == "half-precision-accumulator", str(report)


@triton.jit
def copy_kernel(x_ptr, out_ptr, M, N, stride_m, stride_n, BUG: tl.constexpr):
    rows = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]
    cols = tl.program_id(1) * 32 + tl.arange(0, 32)[None, :]
    mask = rows * N + cols < M * N if BUG == "offsets masked" else (rows < M) & (cols < N)
    x = tl.load(x_ptr + rows * stride_m + cols * stride_n, mask=mask)
    if BUG == "x's strides for out":
        tl.store(out_ptr + rows * stride_m + cols * stride_n, x, mask=mask)
    else:
        tl.store(out_ptr + rows * N + cols, x, mask=mask)


@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        ("", None),
        ("swapped", "strides-swapped"),
        ("x's strides for out", "stride-ignored"),
        ("offsets masked", "column-mask-missing"),
    ],
)
def test_tiled_copy(bug, cause):
    def tiled_copy(x):
        out = x.new_empty(x.shape)
        strides = x.stride()[::-1] if bug == "swapped" else x.stride()
        grid = tuple(triton.cdiv(size, 32) for size in x.shape)
        copy_kernel[grid](x, out, *x.shape, *strides, bug)
        return out

    report = check("tiled_copy", tiled_copy, demonstration=True)
    assert (report.cause, report.passed) == (cause, cause is None), str(report)


@triton.jit
def batched_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K, stride_ab, stride_am, stride_ak, stride_bb, stride_bk, stride_bn,
    stride_cb, BUG: tl.constexpr,
):  # fmt: skip
    batch = tl.program_id(2)
    a_ptr, b_ptr = a_ptr + batch * stride_ab, b_ptr + batch * stride_bb
    tiled_kernel(
        a_ptr, b_ptr, c_ptr + batch * stride_cb, M, N, K,
        stride_am, stride_ak, stride_bk, stride_bn, BUG, 64, 32,
    )  # fmt: skip


def batched(a, b, bug=""):
    (B, M, K), N = a.shape, b.shape[2]
    c = a.new_empty((B, M, N))
    if bug == "a launch each":
        for i in range(B):
            grid = (triton.cdiv(M, 64), triton.cdiv(N, 64))
            tiled_kernel[grid](
                a[i], b[i], c[i], M, N, K, *a[i].stride(), *b[i].stride(), "", 64, 32
            )
        return c
    step_a = 0 if bug == "a stays" else a.stride(0)
    step_b = {"b stays": 0, "b is dense": K * N}.get(bug, b.stride(0))
    step_c = 0 if bug == "c stays" else M * N
    batched_kernel[(triton.cdiv(M, 64), triton.cdiv(N, 64), B)](
        a, b, c, M, N, K, step_a, *a.stride()[1:], step_b, *b.stride()[1:], step_c, bug
    )
    return c


@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        ("", None),
        ("a stays", "batch-input-not-moved"),
        ("b stays", "batch-input-not-moved"),
        ("c stays", "batch-output-not-moved"),
        ("b is dense", "stride-ignored"),
        ("a launch each", "too-many-launches"),
        ("sum in the output's dtype", "half-precision-accumulator"),
        ("no K mask", "k-tail-unmasked"),
    ],
)
def test_batched_matmul(bug, cause):
    report = check("batched_matmul", lambda a, b: batched(a, b, bug), demonstration=True)
    assert (report.cause, report.passed) == (cause, cause is None), str(report)
