"""The usual slips in a decoding step."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Mistake
from .formulas import NO_ROPE, RIGHT_ROPE, Append, Attend, Qkv, Rope, rotate, rotated_heads
from .host_reads import NOT_REPLAYABLE

_Formula = Callable[..., Any]
# For each cause: its sentence, its hint, and the formulas that have it.
_Slips = dict[str, tuple[str, str, list[Any]]]
_BLOCKS = (8, 16, 32, 64, 128, 256, 512, 1024)


def _gives(formulas: list[_Formula], attempt: Attempt) -> bool:
    """Zeros and infinities are left out, since many formulas give those."""
    is_ordinary = all(x.isfinite().all() and x.any() for x in attempt.outputs)
    return is_ordinary and any(map(attempt.looks_like, formulas))


def _named(
    slips: _Slips, wholes: Callable[[Any], Iterable[_Formula]] = lambda formula: [formula]
) -> list[Mistake]:
    """wholes: the ways in which a faulty part may turn up in the exercise's formula."""
    return [
        Mistake(cause, sentence, hint, partial(_gives, [f for x in parts for f in wholes(x)]))
        for cause, (sentence, hint, parts) in slips.items()
    ]


# The end of a step


def _is_untouched(position: int, attempt: Attempt) -> bool:
    return torch.equal(attempt.given[position].cpu(), attempt.args[position])


def _writes_at(
    offset: int, logits: Tensor, token: Tensor, start: Tensor, text: Tensor, old: bool = False
) -> None:
    best = logits.argmax(-1)
    text[start + offset] = token if old else best
    token.copy_(best)
    start += 1


END_MISTAKES = [
    *NOT_REPLAYABLE,
    Mistake(
        "token-not-updated",
        "The caller's `token` still holds the old token, so the next replay would read that again.",
        "`token = ...` makes a name point at a new tensor. What writes into the one that is there?",
        partial(_is_untouched, 1),
    ),
    Mistake(
        "position-not-updated",
        "The caller's `start` has not moved, so the next replay would be at the same position.",
        "`start = start + 1` makes a new tensor, and the graph holds the address of the old one.",
        partial(_is_untouched, 2),
    ),
    *_named(
        {
            "text-off-by-one": (
                "The new token is written one place away from its own in `text`.",
                "The token that was just read is at the old `start`. Has `start` moved yet, on the "
                "line that writes to `text`?",
                [partial(_writes_at, 0), partial(_writes_at, 2)],
            ),
            "old-token-written": (
                "`text` gets the token that was just read, and not the new one.",
                "Has `token` changed yet, on the line that writes to `text`?",
                [partial(_writes_at, 1, old=True)],
            ),
        }
    ),
]


# Writing to the cache

_IN_THE_CACHE: _Slips = {
    "cache-row-off-by-one": (
        "The key and the value are written one row away from their own.",
        "Positions count from 0. With 3 tokens in the cache, what is `start`, and which row is free?",
        [Append(shift=lambda at: at + 1), Append(shift=lambda at: at - 1)],
    ),
    "cache-row-zero": (
        "The key and the value are written to row 0, whatever the position.",
        "Does the value that `start` points at reach the address of the store?",
        [Append(shift=lambda at: 0)],
    ),
    "cache-strides": (
        "The step from head to head, or from row to row, is not that of the cache.",
        "A cache is (1, H_kv, capacity, D). How many elements are in a row, and how many in a head?",
        [
            Append(strides=lambda heads, rows, D: (D, heads * D)),
            Append(strides=lambda heads, rows, D: (D, D)),
            Append(strides=lambda heads, rows, D: (rows, D)),
            Append(strides=lambda heads, rows, D: (rows * D, 1)),
        ],
    ),
    "caches-swapped": (
        "The keys are in `v_cache`, and the values are in `k_cache`.",
        "Follow each from where it is made to its store. In a weight, q's heads come first, then "
        "k's, then v's.",
        [Append(swapped=True)],
    ),
}


def _from_head_0(keys: bool, values: bool, k: Tensor, v: Tensor, *rest: Tensor) -> None:
    Append()(k[:1] if keys else k, v[:1] if values else v, *rest)


APPEND_MISTAKES = [
    *NOT_REPLAYABLE,
    *_named(_IN_THE_CACHE),
    *_named(
        {
            "first-head-copied": (
                "Every head of a cache gets the row that belongs to head 0.",
                "`k` and `v` have a row for each head. Does `head` reach the address of each load?",
                [partial(_from_head_0, *x) for x in ((True, True), (True, False), (False, True))],
            )
        }
    ),
]


# RoPE


def _from_neighbours(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return rotate(torch.cat([x[:, 0::2], x[:, 1::2]], -1), cos, sin)


def _among_neighbours(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return torch.stack(_from_neighbours(x, cos, sin).chunk(2, -1), -1).flatten(1)


def _with_signs(first: int, second: int, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos + first * b * sin, b * cos + second * a * sin], -1)


def _one_after_the_other(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    a = a * cos - b * sin
    return torch.cat([a, b * cos + a * sin], -1)


def _first_block(block: int, at: int, pairs: Tensor, half: int) -> Tensor:
    return at * half + pairs % block


_IN_THE_ROTATION: _Slips = {
    "neighbours-paired": (
        "Element 2i is paired with element 2i + 1, and this model pairs i with i + D / 2.",
        "Both conventions exist, and a model's weights fit only one. Which columns make `b`?",
        [Rope(_among_neighbours), Rope(_from_neighbours)],
    ),
    "sine-sign": (
        "A sine has the wrong sign.",
        "A quarter turn has cos = 0 and sin = 1. It must take (1, 0) to (0, 1), and that to (-1, 0).",
        [Rope(partial(_with_signs, *signs)) for signs in ((1, -1), (1, 1), (-1, -1))],
    ),
    "cos-and-sin-swapped": (
        "The cosine is used where the sine belongs, and the sine where the cosine does.",
        "At position 0, cos is 1 and sin is 0, and nothing may change.",
        [Rope(lambda x, cos, sin: rotate(x, sin, cos))],
    ),
    "turned-half-reused": (
        "The second half is made from a first half that has already been turned.",
        "Both lines of the formula need the old `a`. Does your first line replace it?",
        [Rope(_one_after_the_other)],
    ),
    "not-rotated": (
        "The queries or the keys are not turned at all, as if the position were 0.",
        "Both need RoPE, and a key gets it before it is cached. Does the position reach the "
        "tables' addresses, and do the turned values reach the store?",
        [NO_ROPE],
    ),
    "angle-off-by-one": (
        "The angles are those of a neighbouring position.",
        "`start` is this token's own position, and the tables count from 0 as it does.",
        [
            Rope(angles=lambda at, pairs, half: (at + 1) * half + pairs),
            Rope(angles=lambda at, pairs, half: (at - 1) * half + pairs),
        ],
    ),
    "table-stride": (
        "The angles come from the wrong place: the position is not multiplied by a row's length.",
        "The tables have a column for each pair, and not for each element.",
        [
            Rope(angles=lambda at, pairs, half: at * 2 * half + pairs),
            Rope(angles=lambda at, pairs, half: at + pairs),
        ],
    ),
    "first-pairs-angles": (
        "Later pairs of a head are turned by the angles of its first ones.",
        "Each pair has its own column of the tables. Which pairs are this program's?",
        [Rope(angles=partial(_first_block, block)) for block in (1, 4, 8, 16, 32)],
    ),
}

ROPE_MISTAKES = [
    *NOT_REPLAYABLE,
    *_named(_IN_THE_ROTATION, lambda rope: [partial(rotated_heads, rope)]),
]


# The whole projection


def _heads_keep_their_numbers(attempt: Attempt) -> bool:
    """Whether a cache's stores go to a run of heads that begins where another kind's would end."""
    _, key_heads, capacity, width = attempt.args[-1].shape
    heads = attempt.args[1].shape[1] // width - 2 * key_heads
    for cache in ("k_cache", "v_cache"):
        written = {
            int(head)
            for access in attempt.accesses
            if access.kind == "store" and attempt.parameter_of(access.region) == cache
            for head in access.offsets[access.active] // (capacity * width)
        }
        firsts = (heads, key_heads, heads + key_heads)
        if any(written == set(range(first, first + key_heads)) for first in firsts):
            return True
    return False


QKV_MISTAKES = [
    *NOT_REPLAYABLE,
    Mistake(
        "head-not-renumbered",
        "A cache is written past its last head: the head's number still counts heads of other kinds.",
        "Each cache numbers its heads from 0. How many of the weight's heads come before the first "
        "key head, and how many before the first value head?",
        _heads_keep_their_numbers,
    ),
    *_named(
        {
            "values-rotated": (
                "The values are turned too, and only the queries and the keys should be.",
                "RoPE is there to change the scores. Which of the three has no part in a score?",
                [Qkv(v=RIGHT_ROPE), Qkv(k=NO_ROPE, v=RIGHT_ROPE)],
            )
        }
    ),
    *_named(_IN_THE_ROTATION, lambda rope: [Qkv(rope, rope), Qkv(q=rope), Qkv(k=rope)]),
    *_named(_IN_THE_CACHE, lambda append: [Qkv(append=append)]),
]


# Attention


def _spare_lanes(block: int, length: int, capacity: int) -> int:
    return -length % block


def _whole_blocks(block: int, length: int, capacity: int) -> int:
    return length + -length % block


def _not_rescaled(block: int, in_acc: bool, in_total: bool, scores: Tensor) -> Tensor:
    """The weights, if a sum keeps each tile's terms as they were under the maximum so far."""
    tiles = scores.split(block, -1)
    so_far = torch.stack([tile.amax(-1) for tile in tiles], -1).cummax(-1).values
    stale = (scores - so_far.repeat_interleave(block, -1)[..., : scores.shape[-1]]).exp()
    right = (scores - so_far[..., -1:]).exp()
    return (stale if in_acc else right) / (stale if in_total else right).sum(-1, keepdim=True)


def _unfilled_rows_leak(attempt: Attempt) -> bool:
    q, k_cache, v_cache, lengths = attempt.args
    if not (k_cache.isnan().any() and attempt.output.isnan().any()):
        return False
    return attempt.retry(q, k_cache.nan_to_num(), v_cache.nan_to_num(), lengths).is_clean


def _fails_only_below_zero(attempt: Attempt) -> bool:
    """Where every key begins with 1, a query's first element shifts all of its scores alike."""
    q, k_cache, *rest = attempt.args
    if attempt.values_are_right or not (k_cache[..., 0] == 1).all():
        return False
    raised = torch.cat([q[..., :1].abs(), q[..., 1:]], -1)
    return attempt.retry(raised, k_cache, *rest).is_clean


_IN_ATTENTION: _Slips = {
    "length-off-by-one": (
        "The query attends to one row too few, or one too many.",
        "`lengths` counts the filled rows, and the query's own is the last of them. What is the "
        "number of that row?",
        [Attend(rows=lambda n, _: n - 1), Attend(rows=lambda n, _: n + 1)],
    ),
    "unfilled-rows-counted": (
        "Rows of the cache that are not filled yet get a share of the weight.",
        "The cache's shape gives its capacity. Which argument says how much of it is real?",
        [
            Attend(rows=lambda _, capacity: capacity),
            *(Attend(rows=partial(_whole_blocks, block)) for block in _BLOCKS),
        ],
    ),
    "padded-keys-counted": (
        "A lane past the last filled row is counted, as a key with a score of 0.",
        "A masked load gives zeros, and exp(0 - maximum) is not 0. Which score gets no weight, and "
        "which lanes need it?",
        [
            Attend(zeros=lambda n, capacity: 1),
            Attend(zeros=lambda n, capacity: capacity - n),
            *(Attend(zeros=partial(_spare_lanes, block)) for block in _BLOCKS),
        ],
    ),
    "heads-a-length-apart": (
        "The key heads are taken to be `length` rows apart, and they are `capacity` rows apart.",
        "The unfilled rows of one head lie between its filled rows and those of the next.",
        [Attend(heads_are_packed=True)],
    ),
    "wrong-key-head": (
        "Some heads read the wrong key head.",
        "A group is H / H_kv neighbouring heads. With 6 and 2, which key head does head 2 use?",
        [
            Attend(key_head=lambda head, H, H_kv: head % H_kv),
            Attend(key_head=lambda head, H, H_kv: head // H_kv),
            Attend(key_head=lambda head, H, H_kv: head * 0),
        ],
    ),
    "wrong-scale": (
        "The scores are not multiplied by 1 / sqrt(D) exactly once.",
        "No argument brings the scale, so the launcher has to work it out.",
        [Attend(scale=lambda D: 1), Attend(scale=lambda D: 1 / D), Attend(scale=lambda D: D**0.5)],
    ),
    "sums-not-rescaled": (
        "A running sum is not rescaled when a tile raises the maximum.",
        "Both `total` and `acc` are sums over exp(score - old maximum).",
        [
            Attend(weigh=partial(_not_rescaled, block, *stale))
            for block in _BLOCKS
            for stale in ((True, False), (False, True), (True, True))
        ],
    ),
}

ATTENTION_MISTAKES = [
    *NOT_REPLAYABLE,
    Mistake(
        "unfilled-rows-loaded",
        "A NaN in an unfilled row of the cache reaches the output.",
        "A weight of 0 does not hide it: 0 times NaN is NaN. What do the masks of your loads "
        "compare with?",
        _unfilled_rows_leak,
    ),
    *_named(_IN_ATTENTION),
    Mistake(
        "wrong-for-low-scores",
        "The result is wrong when a query's scores are all far below 0, and right when they are "
        "as far above it.",
        "exp(-100) is almost nothing in fp32, so the maximum must be a real score. What does it "
        "start from, and what do the spare lanes hold when they reach tl.max?",
        _fails_only_below_zero,
    ),
]
