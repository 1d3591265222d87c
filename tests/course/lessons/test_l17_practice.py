"""The practice problems: their references, and answers that are wrong, different or slow.

Most answers here are the lesson's own solution with a few edits.
"""

import functools
import re
from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl
from lessons import blank, solved
from small_kernels import build

from ffn_tutorial.course._check import run_check
from ffn_tutorial.course._lessons import exercises_by_lesson, find_exercise
from ffn_tutorial.course._lessons.l17_practice.dropout import uniform
from ffn_tutorial.testing._cost.verdict import assess

PROBLEMS = {e.name: e for e in exercises_by_lesson()["17"] if e.first_level is None}


@functools.cache
def solved_cells():
    return [cell.source for cell in solved("17").cells]


def cell_defining(name):
    (source,) = (source for source in solved_cells() if f"def {name}(" in source)
    return source


def answer(folder, name, edits=(), source=None):
    source = f"from torch import Tensor\n{source or cell_defining(name)}"
    return build(folder, source, *edits)[name]


def judge(name, function):
    return run_check(name, function, 120)


def without_growth(name):
    return replace(find_exercise(name), grows=None)


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_reference_in_the_lesson_is_the_checkers(name, tmp_path):
    shown, exercise = answer(tmp_path, f"{name}_reference"), PROBLEMS[name]
    for case in (case for case in exercise.cases if not case.compiled_only):
        args = [
            x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in case.make()
        ]
        got, expected = shown(*args), exercise.reference(*args)
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4, check_dtype=False)


def test_a_blank_shows_each_launchers_signature_and_nothing_else():
    code = [cell.source for cell in blank("17").cells if cell.cell_type == "code"]
    assert not any("@triton.jit" in source for source in code)
    for name, exercise in PROBLEMS.items():
        (source,) = (source for source in code if f"def {name}(" in source)
        comment, signature, body = filter(None, source.splitlines())
        assert comment.startswith("#") and body.startswith("    raise NotImplementedError")
        assert tuple(re.findall(r"(\w+): ", signature)) == exercise.parameters


@triton.jit
def draw_kernel(out_ptr, seed, BLOCK: tl.constexpr):
    """out: (BLOCK,)."""
    lanes = tl.arange(0, BLOCK)
    tl.store(out_ptr + lanes, tl.rand(seed, lanes))


@pytest.mark.parametrize("seed", [0, 1, 2**31 - 1])
def test_both_generators_give_tritons_bits(seed, device, tmp_path):
    drawn = torch.empty(2048, device=device)
    draw_kernel[(1,)](drawn, seed, BLOCK=2048)
    assert torch.equal(uniform(seed, 2048), drawn.cpu())
    assert torch.equal(answer(tmp_path, "rand")(seed, torch.arange(2048)), drawn.cpu())


# For each problem: a cause, then pairs of old and new text.
WRONG = {
    "transpose": [
        ("result-not-contiguous", "x.new_empty(N, M)", "torch.empty_like(x.t())"),
        ("reshaped", "cols[None, :] * M + rows[:, None]", "rows[:, None] * N + cols[None, :]"),
        (
            "tile-not-transposed",
            "cols[None, :] * M + rows[:, None], tile, mask=mask",
            "cols[:, None] * M + rows[None, :], tile, mask=tl.trans(mask)",
        ),
    ],
    "layer_norm": [
        ("masked-lanes-in-variance", "tl.where(cols < N, x - chunk_mean, 0.0)", "x - chunk_mean"),
        ("unbiased-variance", "/ N + eps", "/ (N - 1) + eps"),
        (
            "variance-cancels",
            *("tl.sum(centred * centred, axis=0) + gap * gap * start * share", "tl.sum(x * x)"),
            *("/ N + eps", "/ N - mean * mean + eps"),
        ),
        ("variance-within-blocks", " + gap * gap * start * share", ""),
        (
            "measured-from-an-outlier",
            *("mean, squares = 0.0, 0.0", "mean, squares, first = 0.0, 0.0, tl.load(x_ptr)"),
            *("tl.where(cols < N, x - chunk_mean, 0.0)", "tl.where(cols < N, x - first, 0.0)"),
            *(" + gap * gap * start * share", ""),
            *("/ N + eps", "/ N - (mean - first) * (mean - first) + eps"),
        ),
    ],
    "rope": [
        (
            "pairs-interleaved",
            *("HALF + pairs\n        mask", "HALF + 2 * pairs\n        mask"),
            *("x_ptr + offsets + HALF", "x_ptr + offsets + 1"),
            *("out_ptr + offsets + HALF", "out_ptr + offsets + 1"),
        ),
        ("positions-ignored", "tl.load(positions_ptr + token)", "token"),
        ("rotated-backwards", "sin = tl.load", "sin = -tl.load"),
        ("half-overwritten", "+ a * sin", "+ (a * cos - b * sin) * sin"),
    ],
    "seeded_dropout": [
        ("not-rescaled", "x * (1 / (1 - p))", "x"),
        ("keeps-the-dropped", ">= p", "< p"),
        ("same-numbers-in-every-block", "rand(seed, offsets)", "rand(seed, offsets % BLOCK)"),
        ("other-random-numbers", "rand(seed,", "rand(seed + tl.program_id(0),"),
    ],
    "cumulative_sum": [
        ("exclusive-scan", "tl.cumsum(x, axis=0)", "tl.cumsum(x, axis=0) - x"),
        ("carry-missing", "tl.sum(before, axis=0) + ", ""),
        ("carry-overwritten", "mask=earlier < chunk", "mask=earlier == chunk - 1"),
        ("carry-is-the-maximum", "tl.sum(x, axis=0)", "tl.max(tl.cumsum(x, 0))"),
        ("half-precision-arithmetic", "cumsum(x,", "cumsum(x.to(x_ptr.dtype.element_ty),"),
    ],
    "cross_entropy": [
        ("wrong-other", 'other=float("-inf")', "other=0.0"),
        ("ignored-target-used", ", mask=is_real, other=0.0", ""),
        ("exp-overflows", "tl.maximum(largest, tl.max(logits, axis=0))", "0.0"),
        ("sum-not-rescaled", " * tl.exp(largest - new_largest)", ""),
        (
            "masked-lanes-give-nan",
            *('largest = float("-inf")', 'largest = tl.full((BLOCK,), float("-inf"), tl.float32)'),
            *("tl.max(logits, axis=0))", "logits)"),
            *("(largest - chosen)", "(tl.max(largest) - chosen)"),
            *("tl.sum(totals, axis=0)", "tl.sum(totals * tl.exp(largest - tl.max(largest)))"),
        ),
    ],
    "embedding_gradient": [
        ("not-zeroed", "new_zeros", "new_empty"),
        ("repeats-collide", "tl.atomic_add", "tl.store", ', sem="relaxed"', ""),
        (
            "repeats-collide",
            *("tl.atomic_add", "grad += tl.load(table_ptr + word * D + cols, mask)\n    tl.store"),
            *(', sem="relaxed"', ""),
        ),
    ],
    "causal_conv": [
        ("weights-reversed", "(W - 1 - ago)", "ago"),
        (
            "window-misplaced",
            "- ago * C, mask=mask & (tokens >= ago)",
            "+ (W - 1 - ago) * C, mask=mask & (tokens + W - 1 - ago < T)",
        ),
        ("sequences-leak", "(tokens >= ago)", "(offsets >= ago * C)"),
        ("history-lost", "(tokens >= ago)", "(tokens % TOKENS >= ago)"),
    ],
    "top_k_router": [
        (
            "softmax-over-all",
            *("    top_experts = tl.zeros", "    every = logits\n    top_experts = tl.zeros"),
            *("tl.sum(shares, axis=1)", "tl.sum(tl.exp(every - tl.max(every, 1)[:, None]), 1)"),
        ),
        ("zero-wins", 'other=float("-inf")', "other=0.0"),
        ("exp-overflows", " - tl.max(top_logits, axis=1)[:, None]", ""),
        ("ties-mishandled", "experts == winner[:, None]", "logits == largest[:, None]"),
        (
            "ties-mishandled",
            "indices=True)",
            "indices=True)\n        winner = tl.max((logits == largest[:, None]) * experts, 1)",
        ),
    ],
    "expert_matmul": [
        ("one-expert-for-all", " + expert * stride_we", ""),
        ("too-few-tiles", "T // side + min(E, T)", "triton.cdiv(T, side)"),
        (
            "empty-group",
            "tl.sum(is_before.to(tl.int32), axis=0)",
            "tl.sum((is_before & (tiles > 0)).to(tl.int32), axis=0)",
        ),
        ("tile-crosses-groups", "tl.load(offsets_ptr + expert + 1)", "tl.load(offsets_ptr + E)"),
    ],
}
WRONG_ROWS = [(name, cause, edits) for name, rows in WRONG.items() for cause, *edits in rows]


@pytest.mark.parametrize(
    ("name", "cause", "edits"), WRONG_ROWS, ids=[f"{name}-{cause}" for name, cause, _ in WRONG_ROWS]
)
def test_a_wrong_answer_is_told_why(name, cause, edits, tmp_path):
    report = judge(name, answer(tmp_path, name, edits))
    assert (report.status, report.cause) == ("failed", cause), str(report)


def test_every_named_mistake_has_a_wrong_answer():
    named = {(name, mistake.cause) for name, e in PROBLEMS.items() for mistake in e.mistakes}
    assert named <= {(name, cause) for name, cause, _ in WRONG_ROWS}


# Right answers, built otherwise than the solutions. Each is a natural first attempt, and slow.
FIRST_ATTEMPTS = {
    "transpose": """
@triton.jit
def kernel(x, out, M, N, stride, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + cols * M + row, tl.load(x + row * stride + cols, cols < N), cols < N)

def transpose(x):
    (M, N), out = x.shape, x.new_empty(x.shape[::-1])
    kernel[(M, triton.cdiv(N, 1024))](x, out, M, N, x.stride(0), 1024)
    return out
""",
    "layer_norm": """
@triton.jit
def kernel(x, weight, bias, out, N, stride, eps, BLOCK: tl.constexpr):
    x, out, lanes = x + tl.program_id(0) * stride, out + tl.program_id(0) * N, tl.arange(0, BLOCK)
    mean, variance = 0.0, 0.0
    for at in range(0, N, BLOCK):
        mean += tl.sum(tl.load(x + at + lanes, at + lanes < N, 0.0).to(tl.float32)) / N
    for at in range(0, N, BLOCK):
        d = tl.where(at + lanes < N, tl.load(x + at + lanes, at + lanes < N) - mean, 0.0)
        variance += tl.sum(d * d) / N
    for at in range(0, N, BLOCK):
        i = at + lanes
        y = (tl.load(x + i, i < N) - mean) / tl.sqrt(variance + eps)
        tl.store(out + i, y * tl.load(weight + i, i < N) + tl.load(bias + i, i < N), i < N)

def layer_norm(x, weight, bias, eps):
    out = x.new_empty(x.shape)
    kernel[(len(x),)](x, weight, bias, out, x.shape[1], x.stride(0), eps, 1024)
    return out
""",
    "rope": """
@triton.jit
def kernel(x, cos, sin, positions, out, H, half, stride, BLOCK: tl.constexpr):
    token, head, i = tl.program_id(0) // H, tl.program_id(0) % H, tl.arange(0, BLOCK)
    x, mask = x + token * stride + head * 2 * half, i < 2 * half
    angle = tl.load(positions + token) * half + i % half
    partner = tl.load(x + (i + half) % (2 * half)) * tl.where(i < half, -1.0, 1.0)
    y = tl.load(x + i, mask) * tl.load(cos + angle) + partner * tl.load(sin + angle)
    tl.store(out + tl.program_id(0) * 2 * half + i, y, mask)

def rope(x, cos, sin, positions):
    (T, H, D), out = x.shape, x.new_empty(x.shape)
    kernel[(T * H,)](x, cos, sin, positions, out, H, D // 2, x.stride(0), triton.next_power_of_2(D))
    return out
""",
    "seeded_dropout": """
@triton.jit
def draw(noise, n, seed):
    i = tl.program_id(0).to(tl.int64) * 2048 + tl.arange(0, 2048)
    tl.store(noise + i, tl.rand(seed, i), i < n)

@triton.jit
def drop(x, noise, out, n, p, scale):
    i = tl.program_id(0) * 2048 + tl.arange(0, 2048)
    kept = tl.load(noise + i, i < n) >= p
    tl.store(out + i, tl.load(x + i, i < n).to(tl.float32) * scale * kept, i < n)

def seeded_dropout(x, p, seed):
    noise, out, n = torch.empty_like(x, dtype=torch.float32), torch.empty_like(x), x.numel()
    draw[(triton.cdiv(n, 2048),)](noise, n, seed)
    drop[(triton.cdiv(n, 2048),)](x, noise, out, n, p, 1 / (1 - p))
    return out
""",
    "cumulative_sum": """
@triton.jit
def kernel(x, out, N, stride, BLOCK: tl.constexpr):
    row, carry = tl.program_id(0), 0.0
    for at in range(0, N, BLOCK):
        i = at + tl.arange(0, BLOCK)
        chunk = tl.load(x + row * stride + i, i < N, 0.0).to(tl.float32)
        tl.store(out + row * N + i, carry + tl.cumsum(chunk, 0), i < N)
        carry += tl.sum(chunk)

def cumulative_sum(x):
    out = x.new_empty(x.shape)
    kernel[(len(x),)](x, out, x.shape[1], x.stride(0), 2048)
    return out
""",
    "cross_entropy": """
@triton.jit
def kernel(logits, targets, loss, V, stride, BLOCK: tl.constexpr):
    row, target = logits + tl.program_id(0) * stride, tl.load(targets + tl.program_id(0))
    largest, total, chosen = -float("inf"), 0.0, 0.0
    for at in range(0, V, BLOCK):
        i = at + tl.arange(0, BLOCK)
        x = tl.load(row + i, i < V, -float("inf")).to(tl.float32)
        largest = tl.maximum(largest, 1.4426950408889634 * tl.max(x))
    for at in range(0, V, BLOCK):
        i = at + tl.arange(0, BLOCK)
        x = tl.load(row + i, i < V, -float("inf")).to(tl.float32)
        total += tl.sum(tl.exp2(1.4426950408889634 * x - largest))
        chosen += tl.sum(tl.where(i == target, x, 0.0))
    result = (largest + tl.log2(total)) * 0.6931471805599453 - chosen
    tl.store(loss + tl.program_id(0), tl.where(target < 0, 0.0, result))

def cross_entropy(logits, targets):
    loss = logits.new_empty(len(logits), dtype=torch.float32)
    kernel[(len(logits),)](logits, targets, loss, logits.shape[1], logits.stride(0), 4096)
    return loss
""",
    "embedding_gradient": """
@triton.jit
def kernel(grad, ids, table, T, D, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for step in range(T):
        token = T - 1 - step
        row = table + tl.load(ids + token) * D
        tl.store(row + i, tl.load(row + i, i < D) + tl.load(grad + token * D + i, i < D), i < D)

def embedding_gradient(grad, ids, V):
    (T, D), table = grad.shape, grad.new_zeros(V, grad.shape[1], dtype=torch.float32)
    kernel[(triton.cdiv(D, 512),)](grad, ids, table, T, D, 512)
    return table
""",
    "causal_conv": """
@triton.jit
def kernel(x, weight, out, T, C, W, BLOCK: tl.constexpr):
    t, c = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1)
    at, total = tl.program_id(2) * T * C + c, tl.zeros((BLOCK,), tl.float32)
    for k in range(W):
        s = t - (W - 1) + k
        value = tl.load(x + at + s * C, (s >= 0) & (s < T), 0.0).to(tl.float32)
        total += value * tl.load(weight + c * W + k)
    tl.store(out + at + t * C, total, t < T)

def causal_conv(x, weight):
    (B, T, C), out = x.shape, torch.empty_like(x)
    kernel[(triton.cdiv(T, 512), C, B)](x, weight, out, T, C, weight.shape[1], 512)
    return out
""",
    "top_k_router": """
@triton.jit
def kernel(logits, weights, experts, E, k, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(logits + row * E + i, i < E, -float("inf")).to(tl.float32)
    p = tl.exp(x - tl.max(x))
    p = tl.where(i < E, p / tl.sum(p), -1.0)
    beats = (p[None, :] > p[:, None]) | ((p[None, :] == p[:, None]) & (i[None, :] < i[:, None]))
    rank = tl.sum(beats.to(tl.int32), 1)
    tl.store(weights + row * k + rank, p / tl.sum(tl.where(rank < k, p, 0.0)), rank < k)
    tl.store(experts + row * k + rank, i, rank < k)

def top_k_router(logits, k):
    T, E = logits.shape
    weights, experts = (logits.new_empty(T, k, dtype=d) for d in (torch.float32, torch.int64))
    kernel[(T,)](logits, weights, experts, E, k, triton.next_power_of_2(E))
    return weights, experts
""",
    "expert_matmul": """
@triton.jit
def kernel(x, weights, offsets, out, K, N, se, sk, sn, SIDE: tl.constexpr):
    e, lanes = tl.program_id(1), tl.arange(0, SIDE)
    cols, end = tl.program_id(0) * SIDE + lanes[None, :], tl.load(offsets + e + 1)
    for first in range(tl.load(offsets + e), end, SIDE):
        rows, total = first + lanes[:, None], tl.zeros((SIDE, SIDE), tl.float32)
        for k in range(0, K, SIDE):
            across, down = k + lanes[None, :], k + lanes[:, None]
            a = tl.load(x + rows * K + across, (rows < end) & (across < K), 0.0)
            b = tl.load(weights + e * se + down * sk + cols * sn, (down < K) & (cols < N), 0.0)
            total += tl.dot(a, b)
        tl.store(out + rows * N + cols, total, (rows < end) & (cols < N))

def expert_matmul(x, weights, offsets):
    (E, K, N), out = weights.shape, x.new_empty(len(x), weights.shape[2])
    kernel[(triton.cdiv(N, 32), E)](x, weights, offsets, out, K, N, *weights.stride(), 32)
    return out
""",
}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("transpose", "uncoalesced"),
        ("layer_norm", "too-many-bytes"),
        ("rope", "too-many-bytes"),
        ("seeded_dropout", "too-many-bytes"),
        ("cumulative_sum", "few-programs"),
        ("cross_entropy", "too-many-bytes"),
        ("embedding_gradient", "few-programs"),
        ("causal_conv", "uncoalesced"),
        ("top_k_router", "narrow-loads"),
        ("expert_matmul", "too-many-bytes"),
    ],
)
def test_a_first_attempt_is_right_and_over_budget(name, cause, tmp_path):
    """On the listed cases alone, since outgrowing such small blocks takes seconds."""
    function = answer(tmp_path, name, source=FIRST_ATTEMPTS[name])
    report = assess(functools.partial(without_growth, f"{name}_budget"), function, 120).report
    assert (report.status, report.cause) == ("failed", cause), str(report)
    assert "The values are right" in str(report)


OTHER_DESIGNS = {
    # Sums of the distances from the mean of the row's first block.
    "layer_norm": """
@triton.jit
def kernel(x, weight, bias, out, N, stride, eps, BLOCK: tl.constexpr):
    x, out, lanes = x + tl.program_id(0) * stride, out + tl.program_id(0) * N, tl.arange(0, BLOCK)
    pivot = tl.sum(tl.load(x + lanes, lanes < N, 0.0).to(tl.float32)) / tl.minimum(N, BLOCK)
    s, q = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for at in range(0, N, BLOCK):
        d = tl.where(at + lanes < N, tl.load(x + at + lanes, at + lanes < N) - pivot, 0.0)
        s += d
        q += d * d
    m = tl.sum(s) / N
    variance = tl.sum(q) / N - m * m
    for at in range(0, N, BLOCK):
        i = at + lanes
        y = (tl.load(x + i, i < N) - (pivot + m)) / tl.sqrt(variance + eps)
        tl.store(out + i, y * tl.load(weight + i, i < N) + tl.load(bias + i, i < N), i < N)

def layer_norm(x, weight, bias, eps):
    out = x.new_empty(x.shape)
    kernel[(len(x),)](x, weight, bias, out, x.shape[1], x.stride(0), eps, 2048)
    return out
""",
    # One launch, in which each chunk waits for the one before.
    "cumulative_sum": """
@triton.jit
def kernel(x, out, sums, flags, ticket, N, stride, BLOCK: tl.constexpr):
    me = tl.atomic_add(ticket, 1)
    chunks = tl.cdiv(N, BLOCK)
    row, chunk = me // chunks, me % chunks
    i = chunk * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + row * stride + i, i < N, 0.0).to(tl.float32)
    carry = 0.0
    if chunk > 0:
        while tl.atomic_add(flags + me - 1, 0) == 0:
            pass
        carry = tl.load(sums + me - 1, volatile=True)
    tl.store(sums + me, carry + tl.sum(v))
    tl.debug_barrier()
    tl.atomic_xchg(flags + me, 1)
    tl.store(out + row * N + i, carry + tl.cumsum(v, 0), i < N)

def cumulative_sum(x):
    out, n = x.new_empty(x.shape), len(x) * triton.cdiv(x.shape[1], 4096)
    sums = x.new_empty(n, dtype=torch.float32)
    flags, ticket = (x.new_zeros(size, dtype=torch.int32) for size in (n, 1))
    kernel[(n,)](x, out, sums, flags, ticket, x.shape[1], x.stride(0), 4096)
    return out
""",
    # A window that slides along in registers.
    "causal_conv": """
@triton.jit
def kernel(x, weight, out, T, C, W: tl.constexpr, STEPS: tl.constexpr, BLOCK: tl.constexpr):
    t0, c = tl.program_id(0) * STEPS, tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at = tl.program_id(2) * T * C + c
    w0 = tl.load(weight + c * W + W - 1, c < C, 0.0).to(tl.float32)
    w1 = tl.load(weight + c * W + W - 2, (c < C) & (W > 1), 0.0).to(tl.float32)
    w2 = tl.load(weight + c * W + W - 3, (c < C) & (W > 2), 0.0).to(tl.float32)
    w3 = tl.load(weight + c * W + W - 4, (c < C) & (W > 3), 0.0).to(tl.float32)
    x1 = tl.load(x + at + (t0 - 1) * C, (c < C) & (t0 > 0), 0.0).to(tl.float32)
    x2 = tl.load(x + at + (t0 - 2) * C, (c < C) & (t0 > 1), 0.0).to(tl.float32)
    x3 = tl.load(x + at + (t0 - 3) * C, (c < C) & (t0 > 2), 0.0).to(tl.float32)
    for t in range(t0, tl.minimum(t0 + STEPS, T)):
        x0 = tl.load(x + at + t * C, c < C, 0.0).to(tl.float32)
        tl.store(out + at + t * C, x0 * w0 + x1 * w1 + x2 * w2 + x3 * w3, c < C)
        x1, x2, x3 = x0, x1, x2

def causal_conv(x, weight):
    (B, T, C), out = x.shape, torch.empty_like(x)
    grid = triton.cdiv(T, 32), triton.cdiv(C, 1024), B
    kernel[grid](x, weight, out, T, C, weight.shape[1], 32, 1024)
    return out
""",
    # Enough tiles for any expert to have every token.
    "expert_matmul": """
@triton.jit
def kernel(x, weights, offsets, out, K, N, se, sk, sn, SIDE: tl.constexpr):
    e, lanes = tl.program_id(2), tl.arange(0, SIDE)
    cols, end = tl.program_id(1) * SIDE + lanes[None, :], tl.load(offsets + e + 1)
    first = tl.load(offsets + e) + tl.program_id(0) * SIDE
    if first < end:
        rows, total = first + lanes[:, None], tl.zeros((SIDE, SIDE), tl.float32)
        for k in range(0, K, 32):
            across, down = k + tl.arange(0, 32)[None, :], k + tl.arange(0, 32)[:, None]
            a = tl.load(x + rows * K + across, (rows < end) & (across < K), 0.0)
            b = tl.load(weights + e * se + down * sk + cols * sn, (down < K) & (cols < N), 0.0)
            total += tl.dot(a, b)
        tl.store(out + rows * N + cols, total, (rows < end) & (cols < N))

def expert_matmul(x, weights, offsets):
    (E, K, N), out = weights.shape, x.new_empty(len(x), weights.shape[2])
    grid = triton.cdiv(len(x), 128), triton.cdiv(N, 128), E
    kernel[grid](x, weights, offsets, out, K, N, *weights.stride(), 128)
    return out
""",
}


@pytest.mark.parametrize("name", OTHER_DESIGNS)
def test_another_design_is_right_and_within_budget(name, tmp_path):
    report = judge(f"{name}_budget", answer(tmp_path, name, source=OTHER_DESIGNS[name]))
    assert report.passed, str(report)


@triton.jit
def run_of_tokens_kernel(x_ptr, w_ptr, out_ptr, T, C, W: tl.constexpr, RUN: tl.constexpr):
    """It never looks back past the start of its run. Its steps are small, so each is costly."""
    cols = tl.program_id(1) * 1024 + tl.arange(0, 1024)
    offs, first = tl.program_id(2) * T * C + cols, tl.program_id(0) * RUN
    for t in range(first, tl.minimum(first + RUN, T)):
        total = tl.zeros((1024,), tl.float32)
        for back in tl.static_range(W):
            x = tl.load(x_ptr + offs + (t - back) * C, (cols < C) & (t - back >= first), 0.0)
            total += x.to(tl.float32) * tl.load(w_ptr + cols * W + W - 1 - back, cols < C, 0.0)
        tl.store(out_ptr + offs + t * C, total, cols < C)


def test_a_loop_of_small_steps_is_taken_past_its_block():
    def launcher(x, weight):
        (B, T, C), out = x.shape, torch.empty_like(x)
        grid = (triton.cdiv(T, 64), triton.cdiv(C, 1024), B)
        run_of_tokens_kernel[grid](x, weight, out, T, C, weight.shape[1], 64)
        return out

    assert judge("causal_conv", launcher).cause == "history-lost"
