"""The parts of a decoding step, right and wrong, and what the checker says of each."""

import functools

import pytest
import torch
import triton
import triton.language as tl

import ffn_tutorial as ft
from ffn_tutorial.course._lessons.l16_whole_model import formulas, inputs, mistakes


def assert_cause(function, cause, **options):
    answer = functools.partial(function, **options)
    report = ft.course.check(function.__name__, answer, demonstration=True)
    assert (report.cause, report.passed) == (cause, cause is None), str(report)


def test_the_attention_formula_agrees_with_pytorch():
    q, k, v, lengths = inputs.attention_inputs(6, 2, 16, 5, 11, unfilled=torch.nan)
    attention = torch.nn.functional.scaled_dot_product_attention
    expected = attention(q, k[:, :, :5], v[:, :, :5], enable_gqa=True)
    torch.testing.assert_close(formulas.Attend()(q, k, v, lengths), expected)


def test_the_projection_formula_agrees_with_complex_numbers():
    h, w, cos, sin, start, k_cache, v_cache = inputs.qkv_inputs(24, 4, 2, 16, 3, 7)
    heads = (h @ w).view(8, 16)
    points = torch.complex(*heads.chunk(2, -1)) * torch.complex(cos[3], sin[3])
    turned = torch.cat([points.real, points.imag], -1)
    q = formulas.Qkv()(h, w, cos, sin, start, k_cache, v_cache)
    got = torch.cat([q[0, :, 0], k_cache[0, :, 3], v_cache[0, :, 3]])
    torch.testing.assert_close(got, torch.cat([turned[:6], heads[6:]]))


def end_step(logits, token, start, text, bug=None):
    best = logits.argmax(-1)
    place = start.long() + (bug != "old place")
    if bug == "item":
        place = place.item()
    if bug == "scalar index":
        place = place[0]
    if bug == "slice":
        place = slice(place, place + 1)
    if bug == "cpu":
        place = place.cpu()
    if bug == "list":
        place = torch.tensor([place[0]])
    if bug in ("mask", "number under a mask"):
        is_new = torch.arange(len(text), device=text.device) == place
        text[is_new] = best if bug == "mask" else 0
    if bug == "assert":
        assert place < len(text)
    if bug == "scatter":
        text.scatter_(0, place + torch.tensor(0).item(), best)  # the host may read its own tensors
    else:
        text[place] = token if bug == "old token" else best
    if bug == "data":
        token.data = best
    elif bug == "set":
        token.set_(best)
    elif bug != "new token tensor":
        token[:] = best
    if bug != "new start tensor":
        start.add_(1)


@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        (None, None),
        ("scatter", None),
        ("item", "read-on-host"),
        ("scalar index", "read-on-host"),
        ("slice", "read-on-host"),
        ("assert", "read-on-host"),
        ("cpu", "read-on-host"),
        ("list", "read-on-host"),
        ("mask", "read-on-host"),
        ("number under a mask", None),
        ("data", "argument-moved"),
        ("set", "argument-moved"),
        ("new token tensor", "token-not-updated"),
        ("new start tensor", "position-not-updated"),
        ("old place", "text-off-by-one"),
        ("old token", "old-token-written"),
    ],
)
def test_the_end_of_a_step(bug, cause):
    assert_cause(end_step, cause, bug=bug)


@triton.jit
def row_of(head, at, key_heads, capacity, D: tl.constexpr, BUG: tl.constexpr):
    if BUG == "next row":
        at += 1
    if BUG == "last row":
        at -= 1
    if BUG == "row 0":
        at *= 0
    return (at * key_heads + head if BUG == "tokens outermost" else head * capacity + at) * D


@triton.jit
def append_kernel(k, v, start, k_cache, v_cache, capacity, D: tl.constexpr, BUG: tl.constexpr):
    head, elements = tl.program_id(0), tl.arange(0, D)
    at = start if BUG == "item" or BUG == "not loaded" else tl.load(start)
    row = row_of(head, at, tl.num_programs(0), capacity, D, BUG) + elements
    tl.store(k_cache + row, tl.load(k + head * D + elements))
    tl.store(v_cache + row, tl.load(v + (0 if BUG == "head 0" else head * D) + elements))


def cache_append(k, v, start, k_cache, v_cache, bug=None):
    _, heads, capacity, width = k_cache.shape
    if bug == "swapped":
        k, v = v, k
    start = start.item() if bug == "item" else start
    append_kernel[(heads,)](k, v, start, k_cache, v_cache, capacity, width, bug)


@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        (None, None),
        ("item", "read-on-host"),
        ("not loaded", "offset-not-integer"),
        ("next row", "cache-row-off-by-one"),
        ("row 0", "cache-row-zero"),
        ("tokens outermost", "cache-strides"),
        ("swapped", "caches-swapped"),
        ("head 0", "first-head-copied"),
    ],
)
def test_writing_to_the_cache(bug, cause):
    assert_cause(cache_append, cause, bug=bug)


@triton.jit
def qkv_kernel(
    h_ptr, w_ptr, cos_ptr, sin_ptr, start, q, k_cache, v_cache, K, H, key_heads, capacity,
    D: tl.constexpr, BUG: tl.constexpr,
):  # fmt: skip
    """A whole head a program, as one block. Each element is made a second time as a partner."""
    head, elements, at = tl.program_id(0), tl.arange(0, D), tl.load(start)
    partners, pairs, is_first = (elements + D // 2) % D, elements % (D // 2), elements < D // 2
    if BUG == "neighbours":
        partners, pairs, is_first = elements ^ 1, elements // 2, elements % 2 == 0
    own, other = tl.zeros((D,), tl.float32), tl.zeros((D,), tl.float32)
    for first in range(0, K, 256):
        ks = first + tl.arange(0, 256)[:, None]
        h, columns = tl.load(h_ptr + ks, ks < K, 0.0).to(tl.float32), w_ptr + head * D * K + ks
        own += tl.sum(h * tl.load(columns + elements[None, :] * K, ks < K, 0.0), 0)
        other += tl.sum(h * tl.load(columns + partners[None, :] * K, ks < K, 0.0), 0)

    row = at + 1 if BUG == "next angle" else at * 0 if BUG == "angle 0" else at
    angles = row * (D if BUG == "wide rows" else D // 2)
    angles += pairs % 16 if BUG == "first pairs" else pairs
    cos, sin = tl.load(cos_ptr + angles), tl.load(sin_ptr + angles)
    if BUG == "cos for sin":
        cos, sin = sin, cos
    if BUG == "backwards":
        sin = -sin
    if BUG == "half speed":
        sin = sin / 2
    if BUG == "reused":
        other = tl.where(is_first, other, other * cos - own * sin)
    turned = own * cos + other * (sin if BUG == "no minus" else tl.where(is_first, -sin, sin))
    turns = H if BUG == "plain keys" else H + key_heads * (2 if BUG == "turned values" else 1)
    result = tl.where(head < turns, turned, own)
    if head < H:
        tl.store(q + head * D + elements, result)
    elif head < H + key_heads:
        place = row_of(head if BUG == "k's head" else head - H, at, key_heads, capacity, D, BUG)
        tl.store(k_cache + place + elements, result)
    else:
        number = head - H if BUG == "v's head" else head - H - key_heads
        tl.store(v_cache + row_of(number, at, key_heads, capacity, D, BUG) + elements, result)


def rotated_heads(h, w, cos, sin, start, bug=None):
    (K, N), D = w.shape, 2 * cos.shape[1]
    q = h.new_empty(1, N // D, 1, D)
    qkv_kernel[(N // D,)](h, w, cos, sin, start, q, q, q, K, N // D, 0, 0, D, bug)
    return q


def token_qkv(h, w, cos, sin, start, k_cache, v_cache, bug=None):
    (K, N), (_, key_heads, capacity, D) = w.shape, k_cache.shape
    H = N // D - 2 * key_heads
    if bug == "guard" and start >= capacity:
        raise ValueError("The cache is full.")
    q = h.new_empty(1, H, 1, D)
    qkv_kernel[(N // D,)](
        h, w, cos, sin, start, q, k_cache, v_cache, K, H, key_heads, capacity, D, bug
    )
    return q


@pytest.mark.parametrize(
    ("function", "bug", "cause"),
    [
        (rotated_heads, None, None),
        (rotated_heads, "neighbours", "neighbours-paired"),
        (rotated_heads, "backwards", "sine-sign"),
        (rotated_heads, "no minus", "sine-sign"),
        (rotated_heads, "cos for sin", "cos-and-sin-swapped"),
        (rotated_heads, "reused", "turned-half-reused"),
        (rotated_heads, "angle 0", "not-rotated"),
        (rotated_heads, "next angle", "angle-off-by-one"),
        (rotated_heads, "wide rows", "table-stride"),
        (rotated_heads, "first pairs", "first-pairs-angles"),
        (token_qkv, None, None),
        (token_qkv, "guard", "read-on-host"),
        (token_qkv, "neighbours", "neighbours-paired"),
        (token_qkv, "plain keys", "not-rotated"),
        (token_qkv, "turned values", "values-rotated"),
        (token_qkv, "last row", "cache-row-off-by-one"),
        (token_qkv, "k's head", "head-not-renumbered"),
        (token_qkv, "v's head", "head-not-renumbered"),
    ],
)
def test_the_projections(function, bug, cause):
    assert_cause(function, cause, bug=bug)


def test_a_slip_that_has_no_name_is_not_given_anothers():
    wrong = functools.partial(token_qkv, bug="half speed")
    report = ft.course.check("token_qkv", wrong, demonstration=True)
    named = {mistake.cause for mistake in mistakes.QKV_MISTAKES}
    assert report.status == "failed" and report.cause not in named, str(report)


@triton.jit
def attention_kernel(
    q_ptr, k_ptr, v_ptr, lengths, out, key_heads, capacity, D: tl.constexpr, BUG: tl.constexpr
):
    """With tl.dot, on 16 copies of the query."""
    head, n, elements = tl.program_id(0), tl.load(lengths), tl.arange(0, D)[None, :]
    key_head = head % key_heads if BUG == "modulo" else head // (tl.num_programs(0) // key_heads)
    base = key_head * (n if BUG == "packed" else capacity)
    n = n - 1 if BUG == "short" else n + 1 if BUG == "long" else capacity if BUG == "all" else n
    copies = tl.arange(0, 16)[:, None]
    q = tl.load(q_ptr + head * D + elements + 0 * copies)
    maximum, total = tl.full((16, 1), float("-inf"), tl.float32), tl.zeros((16, 1), tl.float32)
    if BUG == "from 0":
        maximum = tl.zeros((16, 1), tl.float32)
    acc = tl.zeros((16, D), tl.float32)
    for first in range(0, n, 32):
        keys = first + tl.arange(0, 32)
        offsets = (base + keys[:, None]) * D + elements
        mask = keys[:, None] < (capacity if BUG == "loads all" else n)
        k, v = tl.load(k_ptr + offsets, mask, 0.0), tl.load(v_ptr + offsets, mask, 0.0)
        scores = tl.dot(q, k.T) * (1.0 if BUG == "no scale" else D**-0.5)
        if BUG != "padding":
            scores = tl.where(keys[None, :] < n, scores, float("-inf"))
        raised = tl.maximum(maximum, tl.max(scores, 1, keep_dims=True))
        weights, rescale = tl.exp(scores - raised), tl.exp(maximum - raised)
        total = total * rescale + tl.sum(weights, 1, keep_dims=True)
        acc = tl.dot(weights.to(v.dtype), v, acc if BUG == "stale" else acc * rescale)
        maximum = raised
    tl.store(out + head * D + elements + 0 * copies, acc / total, copies == 0)


def token_attention(q, k_cache, v_cache, lengths, bug=None):
    if bug == "sliced":
        k_cache, v_cache = k_cache[:, :, :lengths], v_cache[:, :, :lengths]
    out = torch.empty_like(q)
    attention_kernel[(q.shape[1],)](
        q, k_cache, v_cache, lengths, out, *k_cache.shape[1:], bug, num_stages=1
    )
    return out


@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        (None, None),
        ("sliced", "read-on-host"),
        ("short", "length-off-by-one"),
        ("long", "length-off-by-one"),
        ("all", "unfilled-rows-counted"),
        ("loads all", "unfilled-rows-loaded"),
        ("padding", "padded-keys-counted"),
        ("packed", "heads-a-length-apart"),
        ("modulo", "wrong-key-head"),
        ("no scale", "wrong-scale"),
        ("stale", "sums-not-rescaled"),
        ("from 0", "wrong-for-low-scores"),
    ],
)
def test_attention_for_one_query(bug, cause):
    assert_cause(token_attention, cause, bug=bug)
