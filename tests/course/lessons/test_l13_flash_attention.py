"""Attention kernels, right and wrong, and what the checker says of each."""

import functools

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import ffn_tutorial as ft
from ffn_tutorial.course._lessons.l13_flash_attention.exercises import EXERCISES
from ffn_tutorial.course._lessons.l13_flash_attention.problem import attention

UNFUSED, FLASH, CAUSAL, WINDOW, GROUPED = (exercise.name for exercise in EXERCISES)


def verdict(name, function):
    return ft.course.check(name, function, demonstration=True)


def unfused(q, k, v, *, bug=None):
    if bug == "the finished op":
        return ft.attention(q[None, None], k[None, None], v[None, None])[0, 0]
    scales = {"no scale": 1.0, "no root": 1 / q.shape[1], "root of M": len(q) ** -0.5}
    scale = scales.get(bug, q.shape[1] ** -0.5)
    scores = ft.matmul(q, k.T)
    weights = ft.softmax(scores, dim=0 if bug == "dim 0" else -1, scale=scale)
    return ft.matmul(scores if bug == "weights unused" else weights, v)


@triton.jit
def kept(i, j, N, window, CAUSAL: tl.constexpr, BUG: tl.constexpr):
    back = i[:, None] - j[None, :]
    if BUG == "transposed":
        back = -back
    keep = (back == back) if CAUSAL or BUG == "spare keys count" else (j[None, :] < N)
    if BUG == "one spare key":
        keep = j[None, :] <= N
    if CAUSAL and BUG != "no mask":
        keep &= back >= (1 if BUG == "strictly before" else -1 if BUG == "one ahead" else 0)
    if window is not None and BUG != "no window":
        keep &= back < window + (1 if BUG == "long window" else -1 if BUG == "short window" else 0)
    return keep


@triton.jit
def any_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, q_steps, k_steps, v_steps, H, H_kv, M, N, window, scale,
    CAUSAL: tl.constexpr, BUG: tl.constexpr, D: tl.constexpr, BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr, OVERRUNS: tl.constexpr,
):  # fmt: skip
    batch, head = tl.program_id(1) // H, tl.program_id(1) % H
    key_head = head % H_kv if BUG == "modulo" else head // (H // H_kv)
    if BUG == "first key head":
        key_head = 0
    if BUG == "head of the whole batch":
        key_head = tl.program_id(1) // (H // H_kv)
    q_ptr += batch * q_steps[0] + head * q_steps[1]
    k_ptr += batch * k_steps[0] + key_head * k_steps[1]
    v_ptr += (0 if BUG == "first sequence's values" else batch) * v_steps[0] + key_head * v_steps[1]
    first, dims = tl.program_id(0) * BLOCK_M, tl.arange(0, D)[None, :]
    rows = first + tl.arange(0, BLOCK_M)
    q = tl.load(q_ptr + rows[:, None] * q_steps[2] + dims, mask=rows[:, None] < M, other=0.0)
    if BUG == "scale twice":
        q = (q * scale).to(q.dtype)

    past, begin, end = 0 if BUG == "no past" else N - M, 0, N
    if CAUSAL and BUG != "visits the future" and BUG != "masks its loads":
        end = tl.minimum(past + first + (BLOCK_N if BUG == "ends early" else BLOCK_M), N)
        if OVERRUNS:  # so the last tiles may have no key at all
            end += tl.maximum(past + first + BLOCK_M - N, 0)
    if BUG == "one tile more":
        end += 1
    if BUG == "no diagonal tile":
        end = first
    if window is not None and BUG != "visits the past":
        begin = tl.maximum(first - window + (2 if BUG == "starts late" else 1), 0)
    if BUG == "no clamp":
        begin = first - window + 1
    maximum = tl.full((BLOCK_M,), 0.0 if BUG == "starts at 0" else float("-inf"), tl.float32)
    total, acc = tl.zeros((BLOCK_M,), tl.float32), tl.zeros((BLOCK_M, D), tl.float32)
    for start in range(begin, end, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        real = cols[:, None] < (tl.minimum(first + BLOCK_M, N) if BUG == "masks its loads" else N)
        other = float("-inf") if BUG == "other is -inf" else 0.0
        k = tl.load(k_ptr + cols[:, None] * k_steps[2] + dims, mask=real, other=other)
        v = tl.load(v_ptr + cols[:, None] * v_steps[2] + dims, mask=real, other=other)
        raw = tl.dot(q, tl.trans(k))
        if BUG == "divided by scale":
            raw /= scale
        elif BUG != "no scale" and BUG != "scales the output":
            raw *= scale
        i = past + (rows - first if BUG == "query lanes" else rows)
        keep = kept(i, cols - start if BUG == "key lanes" else cols, N, window, CAUSAL, BUG)
        scores = tl.where(keep, raw, 0.0 if BUG == "hidden are 0" else float("-inf"))
        if BUG == "mask last":
            scores = raw

        raised = tl.max(raw if BUG == "max first" else scores, axis=1)
        if BUG == "one max":
            raised = tl.maximum(raised, tl.max(scores))
        if BUG != "tile's own max":
            raised = tl.maximum(maximum, raised)
        if BUG == "no max":
            raised = tl.zeros_like(raised)
        shift = raised if BUG == "no guard" else tl.where(raised == float("-inf"), 0.0, raised)
        if BUG == "max replaced early":
            maximum = raised
        rescale = tl.exp(maximum - (raised if BUG == "half a guard" else shift))
        weights = tl.exp(scores - shift[:, None])
        if BUG == "exp2":
            rescale, weights = tl.exp2(maximum - shift), tl.exp2(scores - shift[:, None])

        total = (total if BUG == "stale total" else total * rescale) + tl.sum(weights, axis=1)
        if BUG == "mask last":
            weights = tl.where(keep, weights, 0.0)
        if BUG == "divides the weights":
            weights /= total[:, None]
        added = tl.dot(weights.to(v.dtype), v)
        if BUG == "rescales late":
            added *= rescale[:, None]
        acc = (acc if BUG == "stale acc" else acc * rescale[:, None]) + added
        if BUG == "fp16 acc":
            acc = acc.to(v.dtype).to(tl.float32)
        if BUG != "max not kept":
            maximum = shift if BUG == "carries the shift" else raised

    if BUG != "no division" and BUG != "divides the weights":
        acc /= total[:, None]
    if BUG == "scales the output":
        acc *= scale
    if BUG == "doubled":
        acc *= 2
    out_ptr += tl.program_id(1) * M * (1 if BUG == "heads a row apart" else D)
    tl.store(out_ptr + rows[:, None] * D + dims, acc, mask=rows[:, None] < M)


def fused(q, k, v, window=None, *, bug=None, tile=(64, 32), overruns=False):
    out, causal = torch.empty_like(q) if bug == "empty_like" else q.new_empty(q.shape), q.ndim == 4
    if not causal:
        q, k, v = (x[None, None] for x in (q, k, v))
    if bug == "repeats the keys":
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    (B, H, M, D), (_, H_kv, N, _) = q.shape, k.shape
    steps = (q.stride(), k.stride(), k.stride() if bug == "k's strides for v" else v.stride())
    any_kernel[(triton.cdiv(M, tile[0]), B * H)](
        q, k, v, out, *steps, H, H_kv, M, N, window, D**-0.5, causal, bug, D, *tile, overruns,
        num_warps=8, num_stages=1,
    )  # fmt: skip
    return out


@triton.jit
def base_2_turn(q, k_ptr, v_ptr, rows, start, S, window, state, MASKED: tl.constexpr):
    """Keys are loaded already transposed, and a finite number stands in for -inf."""
    maximum, total, acc = state
    cols, dims = start + tl.arange(0, 32), tl.arange(0, q.shape[1])
    real = (cols >= 0) & (cols < S)
    k = tl.load(k_ptr + cols[None, :] * q.shape[1] + dims[:, None], real[None, :], 0.0)
    v = tl.load(v_ptr + cols[:, None] * q.shape[1] + dims[None, :], real[:, None], 0.0)
    scores = tl.dot(q, k)
    if MASKED:
        back = rows[:, None] - cols[None, :]
        scores = tl.where(real[None, :] & (back >= 0) & (back < window), scores, -1e30)
    raised = tl.maximum(maximum, tl.max(scores, 1))
    rescale, weights = tl.exp2(maximum - raised), tl.exp2(scores - raised[:, None])
    acc = tl.dot(weights.to(v.dtype), v, acc * rescale[:, None])
    return raised, total * rescale + tl.sum(weights, 1), acc


@triton.jit
def two_loop_kernel(q_ptr, k_ptr, v_ptr, out_ptr, S, window, scale, D: tl.constexpr):
    """The diagonal first, and then the past from a whole number of tiles back."""
    base, first = tl.program_id(0) * S * D, tl.program_id(1) * 64
    rows = first + tl.arange(0, 64)
    offs = base + rows[:, None] * D + tl.arange(0, D)[None, :]
    q = tl.load(q_ptr + offs, rows[:, None] < S, 0.0)
    q = (q * (scale * 1.4426950408889634)).to(q.dtype)
    state = (
        tl.full((64,), -1e30, tl.float32),
        tl.zeros((64,), tl.float32),
        tl.zeros((64, D), tl.float32),
    )
    k_ptr, v_ptr, reach = k_ptr + base, v_ptr + base, S if window is None else window
    for start in range(first, first + 64, 32):
        state = base_2_turn(q, k_ptr, v_ptr, rows, start, S, reach, state, True)
    for start in range(
        0 if window is None else first - tl.cdiv(tl.minimum(window, first + 1), 32) * 32, first, 32
    ):
        state = base_2_turn(q, k_ptr, v_ptr, rows, start, S, reach, state, window is not None)
    tl.store(out_ptr + offs, state[2] * (1 / state[1])[:, None], rows[:, None] < S)


def two_loops(q, k, v, window=None):
    (B, H, S, D), out = q.shape, torch.empty_like(q)
    two_loop_kernel[(B * H, triton.cdiv(S, 64))](q, k, v, out, S, window, D**-0.5, D, num_warps=8)
    return out


RIGHT = {
    "wide tiles": (FLASH, functools.partial(fused, tile=(16, 64))),
    "two loops in base 2": (CAUSAL, two_loops),
    "a start that is negative": (WINDOW, two_loops),
    "tall tiles": (GROUPED, fused),
}


@pytest.mark.parametrize("way", RIGHT)
def test_a_right_kernel_passes(way):
    report = verdict(*RIGHT[way])
    assert report.passed, str(report)


WRONG = [
    (UNFUSED, "no scale", "scale-lost"),
    (UNFUSED, "no root", "scale-twice"),
    (UNFUSED, "root of M", "scale-of-another-size"),
    (UNFUSED, "dim 0", "softmax-along-queries"),
    (UNFUSED, "weights unused", "no-softmax"),
    (UNFUSED, "the finished op", "finished-attention"),
    (FLASH, "no scale", "scale-lost"),
    (FLASH, "scale twice", "scale-twice"),
    (FLASH, "divided by scale", "scale-inverted"),
    (FLASH, "scales the output", "scale-after-softmax"),
    (FLASH, "exp2", "wrong-base"),
    (FLASH, "spare keys count", "padded-keys-counted"),
    (FLASH, "one spare key", "padded-keys-counted"),
    (FLASH, "hidden are 0", "padded-keys-counted"),
    (FLASH, "other is -inf", "spare-lanes-make-nan"),
    (FLASH, "no division", "not-normalised"),
    (FLASH, "stale acc", "acc-not-rescaled"),
    (FLASH, "stale total", "total-not-rescaled"),
    (FLASH, "max replaced early", "nothing-rescaled"),
    (FLASH, "rescales late", "rescaled-after-adding"),
    (FLASH, "max not kept", "only-last-tile"),
    (FLASH, "divides the weights", "divided-in-loop"),
    (FLASH, "no max", "max-not-subtracted"),
    (FLASH, "one max", "one-max-for-all-queries"),
    (FLASH, "tile's own max", "max-not-carried"),
    (FLASH, "starts at 0", "zero-in-maximum"),
    (FLASH, "max first", "zero-in-maximum"),
    (FLASH, "fp16 acc", "half-precision-arithmetic"),
    (CAUSAL, "strictly before", "diagonal-hidden"),
    (CAUSAL, "one ahead", "sees-next-token"),
    (CAUSAL, "transposed", "causal-transposed"),
    (CAUSAL, "no mask", "future-not-masked"),
    (CAUSAL, "key lanes", "mask-by-lane"),
    (CAUSAL, "query lanes", "mask-by-lane"),
    (CAUSAL, "hidden are 0", "hidden-scores-zero"),
    (CAUSAL, "mask last", "mask-after-total"),
    (CAUSAL, "stale acc", "acc-not-rescaled"),
    (CAUSAL, "ends early", "keys-left-out"),
    (CAUSAL, "first key head", "wrong-key-head"),
    (CAUSAL, "max first", "max-before-mask"),
    (CAUSAL, "one max", "one-max-for-all-queries"),
    (CAUSAL, "no diagonal tile", "keys-left-out"),
    (CAUSAL, "visits the future", "hidden-tiles-visited"),
    (CAUSAL, "masks its loads", "hidden-tiles-visited"),
    (CAUSAL, "heads a row apart", "heads-overlap"),
    (WINDOW, "no clamp", "starts-before-key-0"),
    (WINDOW, "long window", "window-off-by-one"),
    (WINDOW, "short window", "window-off-by-one"),
    (WINDOW, "no window", "window-not-masked"),
    (WINDOW, "strictly before", "diagonal-hidden"),
    (WINDOW, "no guard", "nothing-kept-in-tile"),
    (WINDOW, "half a guard", "nothing-kept-in-tile"),
    (WINDOW, "carries the shift", "zero-in-maximum"),
    (WINDOW, "starts late", "keys-left-out"),
    (WINDOW, "visits the past", "hidden-tiles-visited"),
    (GROUPED, "modulo", "key-heads-in-turn"),
    (GROUPED, "first sequence's values", "wrong-key-head"),
    (GROUPED, "head of the whole batch", "no-such-key-head"),
    (GROUPED, "repeats the keys", "input-copied-first"),
    (GROUPED, "no past", "past-ignored"),
    (GROUPED, "k's strides for v", "stride-ignored"),
    (GROUPED, "visits the future", "hidden-tiles-visited"),
]


@pytest.mark.parametrize(("name", "bug", "cause"), WRONG)
def test_a_wrong_kernel_is_told_why(name, bug, cause):
    report = verdict(name, functools.partial(unfused if name == UNFUSED else fused, bug=bug))
    assert report.cause == cause, str(report)


@pytest.mark.parametrize(("name", "bug", "cause"), [x for x in WRONG if x[0] in (CAUSAL, WINDOW)])
def test_a_last_tile_with_no_keys_does_not_change_the_cause(name, bug, cause):
    report = verdict(name, functools.partial(fused, bug=bug, overruns=True))
    assert report.cause == cause, str(report)


@pytest.mark.parametrize(
    ("name", "bug", "words"),
    [
        (GROUPED, "empty_like", ["ignored in a store", "when `q` is", "any_kernel: tl.store("]),
        (GROUPED, "k's strides for v", ["only when `k` and `v` are"]),
        (CAUSAL, "heads a row apart", ["Programs (0, 0) and (0, 1)"]),
    ],
)
def test_the_report_points_to_the_right_place(name, bug, words):
    report = str(verdict(name, functools.partial(fused, bug=bug)))
    assert all(x in report for x in words), report


def test_one_block_to_spare_is_allowed():
    assert verdict(CAUSAL, functools.partial(fused, bug="one tile more")).passed


@pytest.mark.cards
def test_the_card_does_not_call_the_packages_line_the_learners():
    card = ft.course.check(UNFUSED, unfused)._card.text
    assert "In the package: line" in card and "Your line" not in card


def known_causes():
    return {mistake.cause for e in EXERCISES for mistake in (*e.mistakes, *e.wastes)}


def test_every_mistake_has_a_wrong_kernel():
    assert known_causes() <= {cause for *_, cause in WRONG}


@pytest.mark.parametrize(("name", "bug"), [(GROUPED, "doubled"), (CAUSAL, "other is -inf")])
def test_a_mistake_that_is_not_listed_gets_no_other_mistakes_sentence(name, bug):
    report = verdict(name, functools.partial(fused, bug=bug))
    assert report.status == "failed" and report.cause not in known_causes(), str(report)


@pytest.mark.parametrize(("queries", "window"), [(9, None), (9, 3), (4, None)])
def test_the_reference_is_pytorchs_attention(queries, window):
    q, (k, v) = torch.randn(2, 6, queries, 16), torch.randn(2, 2, 2, 9, 16)
    mask = torch.ones(queries, 9, dtype=torch.bool).tril(9 - queries).triu(1 - (window or 9))
    expected = F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
    torch.testing.assert_close(attention(q, k, v, window), expected)
