"""Attention's backward pass, right and wrong, and what the checker says of each."""

import functools

import pytest
import torch
import triton
import triton.language as tl

import ffn_tutorial as ft
from ffn_tutorial.course._lessons.l14_attention_backward import formulas, inputs, mistakes

LOG2_E = tl.constexpr(1.4426950408889634)


def assert_cause(name, function, cause, **options):
    report = ft.course.check(name, functools.partial(function, **options), demonstration=True)
    assert (report.cause, report.passed) == (cause, cause is None), str(report)


@pytest.mark.parametrize("causal", [False, True])
def test_the_formulas_and_the_inputs_agree_with_autograd(causal):
    *args, scale = inputs.backward_inputs(2, 9, dtype=torch.float32, causal=causal)
    leaves = [x.clone().requires_grad_() for x in args[:3]]
    out = torch.nn.functional.scaled_dot_product_attention(*leaves, is_causal=causal)
    backward = mistakes.CAUSAL if causal else formulas.Backward()
    torch.testing.assert_close(backward(*args, scale), torch.autograd.grad(out, leaves, args[3]))


@triton.jit
def block(ptr, tokens, n, D: tl.constexpr):
    """The pointers to those tokens of this program's head, and their mask."""
    rows = tl.program_id(1) * n + tokens[:, None]
    return ptr + rows * D + tl.arange(0, D)[None, :], tokens[:, None] < n


@triton.jit
def load(ptr, tokens, n, D: tl.constexpr):
    pointers, mask = block(ptr, tokens, n, D)
    return tl.load(pointers, mask, 0.0)


@triton.jit
def store(ptr, tokens, n, values, D: tl.constexpr):
    pointers, mask = block(ptr, tokens, n, D)
    tl.store(pointers, values, mask)


@triton.jit
def lse_kernel(q_ptr, k_ptr, lse_ptr, n, scale, D: tl.constexpr, BUG: tl.constexpr):
    """In base 2."""
    queries = tl.program_id(0) * 32 + tl.arange(0, 32)
    q = load(q_ptr, queries, n, D)
    maximum, total = tl.full((32,), float("-inf"), tl.float32), tl.zeros((32,), tl.float32)
    for start in range(0, n, 64 if BUG == "long step" else 16 if BUG == "short step" else 32):
        keys = start + tl.arange(0, 32)
        scores = tl.dot(q, load(k_ptr, keys, n, D).T) * LOG2_E
        if BUG != "no scale":
            scores *= scale
        if BUG == "rows for tokens":
            keys += tl.program_id(1) * n
        if BUG != "padding":
            scores = tl.where(keys[None, :] < n, scores, float("-inf"))
        raised = tl.maximum(maximum, tl.max(scores, 1))
        if BUG == "no shift":
            raised = tl.zeros((32,), tl.float32)
        if BUG != "no rescaling":
            total *= tl.exp2(maximum - raised)
        total += tl.sum(tl.exp2(scores - raised[:, None]), 1)
        maximum = raised
    lse = (maximum + tl.log2(total)) / (1.0 if BUG == "base 2" else LOG2_E)
    if BUG == "no maximum":
        lse = tl.log(total)
    if BUG == "no log":
        lse = maximum / LOG2_E + total
    tl.store(lse_ptr + tl.program_id(1) * n + queries, lse, queries < n)


def attention_lse(q, k, scale, bug=None):
    heads, n, width = q.shape
    lse = q.new_empty((heads, n), dtype=torch.float32)
    lse_kernel[(triton.cdiv(n, 32), heads)](q, k, lse, n, scale, width, bug)
    return lse


@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        (None, None),
        ("no maximum", "maximum-missing"),
        ("no log", "log-missing"),
        ("base 2", "lse-in-base-2"),
        ("no scale", "scale-in-scores"),
        ("padding", "padded-keys-counted"),
        ("no rescaling", "total-not-rescaled"),
        ("no shift", "max-not-subtracted"),
        ("short step", "step-not-block"),
        ("rows for tokens", "later-heads-wrong"),
    ],
)
def test_the_log_sum_exp(bug, cause):
    assert_cause("attention_lse", attention_lse, cause, bug=bug)


def tile_shares(q, k, v, dout, out, lse, scale, bug=None):
    scores = (q * scale) @ k.T
    p = scores.exp() / (1 if bug == "no lse" else lse.exp()[:, None])
    if bug == "softmax":
        p = scores.softmax(-1)
    dp = dout @ v.T
    delta = (dout * out).sum(0 if bug == "sum down" else 1)
    if bug == "own keys":
        delta = (p * dp).sum(1)
    if bug != "no column":
        delta = delta[:, None]
    ds = (dp if bug == "no p" else p * dp) - (delta if bug == "no p" else p * delta)
    if bug == "swapped":
        q, k = k, q
    dv = (p if bug == "no transpose" else p.T) @ dout
    return ds @ k * scale, ds.T @ q * scale, dv * (scale if bug == "scaled dv" else 1)


@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        (None, None),
        ("softmax", "softmax-of-tile"),
        ("no lse", "lse-not-subtracted"),
        ("own keys", "delta-of-tile"),
        ("sum down", "delta-wrong-sum"),
        ("no column", "wrong-axis"),
        ("no p", "weights-missing"),
        ("swapped", "q-and-k-swapped"),
        ("no transpose", "transpose-lost"),
        ("scaled dv", "scale-in-dv"),
    ],
)
def test_one_tile(bug, cause):
    assert_cause("tile_shares", tile_shares, cause, bug=bug)


@triton.jit
def tile(q, k, v, dout, lse_ptr, delta_ptr, queries, keys, n, scale, BUG: tl.constexpr):
    """P and the scaled dS, transposed: a row is a key. In base 2."""
    rows = queries if BUG == "first head" else tl.program_id(1) * n + queries
    lse = tl.load(lse_ptr + rows, queries < n, float("-inf") if BUG == "-inf" else float("inf"))
    delta = tl.load(delta_ptr + rows, queries < n, 0.0)
    scores = tl.dot(k, q.T) * (1.0 if BUG == "raw scores" else scale)
    if BUG != "padded keys":
        scores = tl.where(keys[:, None] < n, scores, float("-inf"))
    p = tl.exp2(scores * LOG2_E - lse[None, :] * (1.0 if BUG == "lse in base e" else LOG2_E))
    dp = tl.dot(v, dout.T)
    if BUG == "plus delta":
        dp += delta[None, :]
    elif BUG == "delta by key":
        dp -= delta[:, None]
    elif BUG == "delta halved":
        dp -= delta[None, :] / 2
    elif BUG != "no delta":
        dp -= delta[None, :]
    ds = p * dp * (1.0 if BUG == "no scale" else scale)
    return p.to(q.dtype), (ds * scale if BUG == "two scales" else ds).to(q.dtype)


@triton.jit
def by_keys_kernel(
    q_ptr, k_ptr, v_ptr, dout_ptr, lse_ptr, delta_ptr, dq_ptr, dk_ptr, dv_ptr, n, scale,
    D: tl.constexpr, BUG: tl.constexpr,
):  # fmt: skip
    keys = tl.program_id(0) * 32 + tl.arange(0, 32)
    k, v = load(k_ptr, keys, n, D), load(v_ptr, keys, n, D)
    dk, dv = tl.zeros((32, D), tl.float32), tl.zeros((32, D), tl.float32)
    for start in range(0, n, 64 if BUG == "long step" else 16 if BUG == "short step" else 32):
        queries = start + tl.arange(0, 32)
        if BUG == "wrapped":
            queries %= n
        q, dout = load(q_ptr, queries, n, D), load(dout_ptr, queries, n, D)
        p, ds = tile(q, k, v, dout, lse_ptr, delta_ptr, queries, keys, n, scale, BUG)
        if BUG == "overwritten":
            dk, dv = tl.zeros((32, D), tl.float32), tl.zeros((32, D), tl.float32)
        dv = tl.dot(p, dout, dv)
        dk = tl.dot(ds.T if BUG == "turned" else ds, q, dk)
        if dq_ptr is not None:
            pointers, mask = block(dq_ptr, queries, n, D)
            share = tl.dot(ds.T, k)
            if BUG == "stored":
                tl.store(pointers, share, mask)
            elif BUG == "loaded and stored":
                tl.store(pointers, tl.load(pointers, mask, 0.0) + share, mask)
            else:
                tl.atomic_add(pointers, share, mask)
    store(dk_ptr, keys, n, dk, D)
    store(dv_ptr, keys, n, dv, D)


def by_keys(q, k, v, dout, lse, delta, scale, dq, bug):
    (heads, n, width), dk, dv = q.shape, torch.empty_like(k), torch.empty_like(v)
    grid = (triton.cdiv(n, 32), heads)
    by_keys_kernel[grid](q, k, v, dout, lse, delta, dq, dk, dv, n, scale, width, bug)
    return dk, dv


def attention_dkdv(*args, bug=None):
    return by_keys(*args, None, bug)


def atomic_backward(q, *args, bug=None):
    allocate = torch.empty_like if bug == "empty" else torch.zeros_like
    dq = allocate(q, dtype=q.dtype if bug == "half" else torch.float32)
    dk, dv = by_keys(q, *args, dq, bug)
    return dq if bug == "not converted" else dq.to(q.dtype), dk, dv


@triton.jit
def by_queries_kernel(
    q_ptr, k_ptr, v_ptr, dout_ptr, lse_ptr, delta_ptr, dq_ptr, n, scale,
    D: tl.constexpr, BUG: tl.constexpr,
):  # fmt: skip
    queries = tl.program_id(0) * 64 + tl.arange(0, 64)
    q, dout = load(q_ptr, queries, n, D), load(dout_ptr, queries, n, D)
    dq = tl.zeros((64, D), tl.float32)
    for start in range(0, n, 64 if BUG == "long step" else 16 if BUG == "short step" else 32):
        keys = start + tl.arange(0, 32)
        k, v = load(k_ptr, keys, n, D), load(v_ptr, keys, n, D)
        _, ds = tile(q, k, v, dout, lse_ptr, delta_ptr, queries, keys, n, scale, BUG)
        dq = tl.dot(ds.T, k, None if BUG == "overwritten" else dq)
    store(dq_ptr, queries, n, dq, D)


def attention_dq(q, k, v, dout, lse, delta, scale, bug=None):
    (heads, n, width), dq = q.shape, torch.empty_like(q)
    grid = (triton.cdiv(n, 64), heads)
    by_queries_kernel[grid](q, k, v, dout, lse, delta, dq, n, scale, width, bug)
    return dq


@pytest.mark.parametrize(
    ("function", "bug", "cause"),
    [
        (attention_dkdv, "padded keys", None),  # they reach only rows that are not stored
        (attention_dkdv, "raw scores", "scale-in-scores"),
        (attention_dkdv, "no scale", "scale-lost"),
        (attention_dkdv, "lse in base e", "bases-mixed"),
        (attention_dkdv, "no delta", "delta-missing"),
        (attention_dkdv, "delta by key", "wrong-axis"),
        (attention_dkdv, "turned", "transpose-lost"),
        (attention_dkdv, "first head", "first-heads-rows"),
        (attention_dkdv, "overwritten", "shares-not-added"),
        (attention_dkdv, "wrapped", "padded-queries-counted"),
        (attention_dkdv, "-inf", "padded-queries-counted"),
        (attention_dkdv, "long step", "step-not-block"),
        (atomic_backward, None, None),
        (atomic_backward, "short step", "step-not-block"),
        (atomic_backward, "stored", "dq-stored"),
        (atomic_backward, "loaded and stored", "dq-stored"),
        (atomic_backward, "empty", "dq-not-zeroed"),
        (atomic_backward, "half", "half-precision-accumulator"),
        (atomic_backward, "padded keys", "padded-keys-counted"),
        (atomic_backward, "-inf", "padded-queries-counted"),
        (atomic_backward, "plus delta", "delta-sign"),
        (attention_dq, None, None),
        (attention_dq, "short step", "step-not-block"),
        (attention_dq, "two scales", "scale-twice"),
        (attention_dq, "padded keys", "padded-keys-counted"),
        (attention_dq, "overwritten", "shares-not-added"),
    ],
)
def test_the_gradients(function, bug, cause):
    assert_cause(function.__name__, function, cause, bug=bug)


def test_a_buffer_of_sums_is_to_be_converted_and_not_narrowed():
    wrong = functools.partial(atomic_backward, bug="not converted")
    report = ft.course.check("atomic_backward", wrong, demonstration=True)
    assert report.cause == "wrong-dtype" and "convert at the end" in str(report), str(report)


def test_dq_by_atomics_is_no_answer_to_the_second_way():
    assert_cause("attention_dq", lambda *args: atomic_backward(*args)[0], "uses-atomics")


def test_two_kernels_are_no_answer_to_the_first_way():
    def two_kernels(*args):
        return attention_dq(*args), *attention_dkdv(*args)

    assert_cause("atomic_backward", two_kernels, "too-many-launches")


def test_a_slip_that_has_no_name_is_not_given_anothers():
    wrong = functools.partial(attention_dq, bug="delta halved")
    report = ft.course.check("attention_dq", wrong, demonstration=True)
    named = {mistake.cause for mistake in mistakes.dq_mistakes(formulas.only_dv)}
    assert report.status == "failed" and report.cause not in named, str(report)


@triton.jit
def causal_kernel(
    q_ptr, k_ptr, dout_ptr, lse_ptr, dv_ptr, n, scale, D: tl.constexpr, BUG: tl.constexpr
):
    """Its blocks of queries are larger than its blocks of keys, and begin at round places."""
    first = tl.program_id(0) * 32
    keys, begin, end = first + tl.arange(0, 32), first // 64 * 64, n
    if BUG == "from zero":
        begin = 0
    if BUG == "from the next block":
        begin = first + 32
    if BUG == "by the other block size":
        begin = tl.program_id(0) * 64
    if BUG == "to the diagonal":
        begin, end = 0, first + 32
    k, dv = load(k_ptr, keys, n, D), tl.zeros((32, D), tl.float32)
    for start in range(first if BUG == "step" else begin, end, 32 if BUG == "step" else 64):
        queries = start + tl.arange(0, 64)
        lse = tl.load(lse_ptr + tl.program_id(1) * n + queries, queries < n, 0.0)
        p = tl.exp(tl.dot(k, load(q_ptr, queries, n, D).T) * scale - lse[None, :])
        ahead = keys[:, None] - queries[None, :]
        if BUG == "wrong triangle":
            ahead = -ahead
        if BUG != "no mask":
            p = tl.where(ahead < (0 if BUG == "strict" else 1), p, 0.0)
        dv = tl.dot(p.to(k.dtype), load(dout_ptr, queries, n, D), dv)
    store(dv_ptr, keys, n, dv, D)


def causal_dv(q, k, dout, lse, scale, bug=None):
    (heads, n, width), dv = q.shape, torch.empty_like(k)
    causal_kernel[(triton.cdiv(n, 32), heads)](q, k, dout, lse, dv, n, scale, width, bug)
    return dv


@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        (None, None),
        ("from zero", "tiles-not-skipped"),
        ("from the next block", "diagonal-missed"),
        ("by the other block size", "diagonal-missed"),
        ("to the diagonal", "loop-stops-early"),
        ("step", "step-not-block"),
        ("no mask", "causal-missing"),
        ("strict", "causal-off-by-one"),
        ("wrong triangle", "causal-transposed"),
    ],
)
def test_a_causal_mask(bug, cause):
    assert_cause("causal_dv", causal_dv, cause, bug=bug)
