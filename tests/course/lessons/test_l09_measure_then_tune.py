"""Timers, limits and tuned kernels, right and wrong, and what the checker says of each."""

import functools
import statistics

import pytest
import triton
import triton.language as tl

import ffn_tutorial as ft

check = functools.partial(ft.course.check, demonstration=True)


def batch_timer(call, synchronize, clock, skip=""):
    if skip != "warm-up":
        call()
    if skip != "first wait":
        synchronize()
    start = clock()
    for _ in range(10):
        call()
    if skip != "last wait":
        synchronize()
    return (clock() - start) / (1 if skip == "division" else 10)


def median_timer(call, synchronize, clock):
    times = []
    for _ in range(5):
        start = clock()
        call()
        synchronize()
        times.append(clock() - start)
    return statistics.median(times)


@pytest.mark.parametrize(
    ("timer", "cause"),
    [
        (batch_timer, None),
        (median_timer, None),
        (functools.partial(batch_timer, skip="last wait"), "clock-stopped-early"),
        (functools.partial(batch_timer, skip="first wait"), "clock-started-early"),
        (functools.partial(batch_timer, skip="warm-up"), "compilation-timed"),
        (functools.partial(batch_timer, skip="division"), "total-not-divided"),
    ],
)
def test_timers(timer, cause):
    assert check("seconds_per_call", timer).cause == cause


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (lambda M, N, K, s, b, f: max(s / b * (K * (M + N) + M * N), M / f * N * K * 2), None),
        (lambda M, N, K, s, b, f: max(s * K * (M + N) / b, 2 * M * N * K / f), "bytes-miscounted"),
        (
            lambda M, N, K, s, b, f: max((K * (M + N) + M * N) / b, 2 * M * N * K / f),
            "bytes-miscounted",
        ),
        (
            lambda M, N, K, s, b, f: max(s * (K * (M + N) + M * N) / b, M * N * K / f),
            "flops-halved",
        ),
        (
            lambda M, N, K, s, b, f: max(s * (K * (M + N) + M * N) / b, s * M * N * K / f),
            "flops-follow-itemsize",
        ),
        (
            lambda M, N, K, s, b, f: s * (K * (M + N) + M * N) / b + 2 * M * N * K / f,
            "limits-not-overlapped",
        ),
    ],
)
def test_least_times(formula, cause):
    assert check("least_time", formula).cause == cause


@triton.jit
def one_tile(a_ptr, b_ptr, c_ptr, M, N, K, index, TALL: tl.constexpr, WIDE: tl.constexpr):
    rows = index // tl.cdiv(N, WIDE) * TALL + tl.arange(0, TALL)[:, None]
    cols = index % tl.cdiv(N, WIDE) * WIDE + tl.arange(0, WIDE)[None, :]
    acc = tl.zeros((TALL, WIDE), tl.float32)
    for k in range(0, K, 32):
        across, down = k + tl.arange(0, 32)[None, :], k + tl.arange(0, 32)[:, None]
        a = tl.load(a_ptr + rows * K + across, mask=(rows < M) & (across < K), other=0.0)
        b = tl.load(b_ptr + down * N + cols, mask=(down < K) & (cols < N), other=0.0)
        acc = tl.dot(a, b, acc)
    tl.store(c_ptr + rows * N + cols, acc, mask=(rows < M) & (cols < N))


@triton.jit
def persistent_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, HOW: tl.constexpr,
):  # fmt: skip
    tiles = tl.cdiv(M, BLOCK_M) * tl.cdiv(N, BLOCK_N)
    start, stop, step = tl.program_id(0), tiles, tl.num_programs(0)
    if HOW == "in runs":
        share = tl.cdiv(tiles, step)
        start, stop, step = start * share, tl.minimum((start + 1) * share, tiles), 1
    if HOW == "in runs, rounded down":
        start, stop, step = start * (tiles // step), (start + 1) * (tiles // step), 1
    if HOW == "no step":
        step = 1
    if HOW == "no loop":
        stop = start + 1
    for index in range(start, stop, step):
        one_tile(a_ptr, b_ptr, c_ptr, M, N, K, index, BLOCK_M, BLOCK_N)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("dealt like cards", None),
        ("in runs", None),
        ("in runs, rounded down", "output-not-written"),
        ("no step", "tiles-skipped-or-repeated"),
        ("no loop", "one-tile-each"),
    ],
)
def test_persistent_kernels(how, cause):
    kernel = triton.heuristics({"HOW": lambda arguments: how})(persistent_kernel)
    assert check("persistent_kernel", kernel).cause == cause


@triton.jit
def row_kernel(x_ptr, w_ptr, out_ptr, K, HOW: tl.constexpr, BLOCK: tl.constexpr):
    row, total = tl.program_id(0), 0.0
    for k in range(0, BLOCK if HOW == "no loop" else K, BLOCK):
        offs = k + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offs, mask=offs < K, other=0.0)
        w = tl.load(w_ptr + row * K + offs, mask=offs < K, other=0.0)
        if HOW == "widened late":
            terms = (x * w).to(tl.float32)
        else:
            terms = x.to(tl.float32) * w.to(tl.float32)
        if HOW == "assigns":
            total = tl.sum(terms)
        else:
            total += tl.sum(terms)
    tl.store(out_ptr + row, total)


@pytest.mark.parametrize(
    ("how", "block", "cause"),
    [
        ("", 16, None),
        ("no loop", None, None),
        ("no loop", 2048, "row-cut-short"),
        ("assigns", 1024, "accumulator-overwritten"),
        ("widened late", 256, "half-precision-accumulator"),
    ],
)
def test_matvecs(how, block, cause):
    def matvec(x, weight):
        N, K = weight.shape
        out = x.new_empty(N)
        row_kernel[(N,)](x, weight, out, K, how, block or triton.next_power_of_2(K))
        return out

    assert check("matvec", matvec).cause == cause
