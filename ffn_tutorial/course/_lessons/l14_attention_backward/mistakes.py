"""The usual slips in attention's log-sum-exp and in its gradients."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Mistake
from .formulas import Backward, is_past, log_sum_exp, scores_of

Result = Callable[..., Any]  # an exercise's, from a backward pass and the exercise's arguments
_Test = Callable[[Attempt], bool]
_BLOCKS = (16, 32, 64, 128)
_LOG2_E = math.log2(math.e)


def _gives(*formulas: Callable[..., Any]) -> _Test:
    """Zeros and infinities are left out, since many formulas give those."""

    def test(attempt: Attempt) -> bool:
        is_ordinary = all(x.isfinite().all() and x.any() for x in attempt.outputs)
        return is_ordinary and any(attempt.looks_like(formula) for formula in formulas)

    return test


def _is_right_in_whole_blocks(attempt: Attempt) -> bool:
    """Whether it passes once the tokens are repeated until no lane is spare."""
    n_tokens = attempt.args[0].shape[1]
    tokens = torch.arange(n_tokens + -n_tokens % max(_BLOCKS)) % n_tokens
    args = (x[:, tokens] if isinstance(x, Tensor) else x for x in attempt.args)
    return not attempt.strays and not attempt.unwritten.any() and attempt.retry(*args).is_clean


def _only_first_head_is_right(attempt: Attempt) -> bool:
    if attempt.strays or attempt.collision or attempt.unwritten.any():
        return False
    is_wrong = attempt.wrong.flatten(1).any(1)
    if len(is_wrong) < 2 or is_wrong[0] or not is_wrong[1:].all():
        return False
    return attempt.retry(*(x[1:2] if isinstance(x, Tensor) else x for x in attempt.args)).is_clean


def _visits(block: int, step: int, n_tokens: int) -> Tensor:
    """Whether each turn of a loop, down the rows, loads each token."""
    ahead = torch.arange(n_tokens) - torch.arange(0, n_tokens, step)[:, None]
    return (ahead >= 0) & (ahead < block)


_MISMATCHES = list(itertools.permutations(_BLOCKS, 2))  # of a block and a step
_WRONG_STEP = (
    "The loop's step is not the size of the block that it loads, so tokens are skipped or counted "
    "more than once.",
    "Which of BLOCK_M and BLOCK_N is in the `range`, and which one sizes the block inside it?",
)
_LATER_HEADS = Mistake(
    "later-heads-wrong",
    "Only the first head is right, though the second is right too when it is given alone.",
    "A token's place in its head and its row among all H * T are equal only in the first head. "
    "Which of them does each mask need, and each address?",
    _only_first_head_is_right,
)


# The log-sum-exp


def _from_statistics(formula: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def lse(q: Tensor, k: Tensor, scale: float) -> Tensor:
        maximum = scores_of(q, k, scale).amax(-1)
        return formula(maximum, (log_sum_exp(q, k, scale) - maximum).exp())

    return lse


def _with_zero_keys(block: int, q: Tensor, k: Tensor, scale: float) -> Tensor:
    return log_sum_exp(q, torch.nn.functional.pad(k, (0, 0, 0, -k.shape[1] % block)), scale)


def _never_rescaled(block: int, q: Tensor, k: Tensor, scale: float) -> Tensor:
    maximum, total = q.new_full(q.shape[:2], -torch.inf), q.new_zeros(q.shape[:2])
    for scores in scores_of(q, k, scale).split(block, -1):
        maximum = maximum.maximum(scores.amax(-1))
        total += (scores - maximum[..., None]).exp().sum(-1)
    return maximum + total.log()


def _with_step(block: int, step: int, q: Tensor, k: Tensor, scale: float) -> Tensor:
    counts = _visits(block, step, k.shape[1]).sum(0)
    return log_sum_exp(q, k.repeat_interleave(counts, dim=1), scale)


def _overflows(attempt: Attempt) -> bool:
    """Infinite in just the rows in which exp(score) is."""
    q, k, scale = attempt.args
    is_too_large = scores_of(q.float(), k.float(), scale).exp().isinf().any(-1)
    return bool(is_too_large.any()) and torch.equal(attempt.output.isposinf(), is_too_large)


LSE_MISTAKES = [
    Mistake(
        "maximum-missing",
        "lse is log(total) alone: the maximum that was taken from every score is not added back.",
        "`total` is a sum of exp(score - maximum). How far is its log from the log of the sum of "
        "exp(score)?",
        _gives(_from_statistics(lambda maximum, total: total.log())),
    ),
    Mistake(
        "log-missing",
        "The total is added to the maximum as it is, and not its logarithm.",
        "With a single key, lse must equal the score. What is `total` then?",
        _gives(_from_statistics(lambda maximum, total: maximum + total)),
    ),
    Mistake(
        "lse-in-base-2",
        "lse, or a part of it, is in base 2. The backward kernels expect the natural logarithm.",
        "Working with exp2 is fine. What turns a logarithm in base 2 into a natural one?",
        _gives(
            _from_statistics(lambda maximum, total: maximum * _LOG2_E + total.log2()),
            _from_statistics(lambda maximum, total: maximum * _LOG2_E + total.log()),
            _from_statistics(lambda maximum, total: maximum + total.log2()),
        ),
    ),
    Mistake(
        "scale-in-scores",
        "The scores do not have `scale` as a factor exactly once.",
        "lse must describe the very scores that the softmax saw.",
        _gives(lambda q, k, s: log_sum_exp(q, k, 1), lambda q, k, s: log_sum_exp(q, k, s * s)),
    ),
    Mistake(
        "padded-keys-counted",
        "The keys past the last token are counted, each with a score of 0.",
        "A key of zeros still adds exp(0 - maximum) to the total. Which score adds nothing?",
        _gives(*(partial(_with_zero_keys, block) for block in _BLOCKS)),
    ),
    Mistake(
        "total-not-rescaled",
        "The running total is not rescaled when a tile raises the maximum.",
        "The total so far is a sum of exp(score - old maximum).",
        _gives(*(partial(_never_rescaled, block) for block in _BLOCKS)),
    ),
    Mistake(
        "max-not-subtracted",
        "The exponential of a large score, or of lse itself, is taken, and it overflows.",
        "exp(89) is too large for fp32. Keep the maximum outside both the exp and the log.",
        _overflows,
    ),
    Mistake(
        "step-not-block", *_WRONG_STEP, _gives(*(partial(_with_step, *x) for x in _MISMATCHES))
    ),
    _LATER_HEADS,
]


# The gradients


def _per_tile(step: Callable[..., Tensor], block: int, *tiles: Tensor) -> Tensor:
    """`step`, on each block of keys by itself."""
    parts = zip(*(tile.split(block, -1) for tile in tiles), strict=True)
    return torch.cat([step(*part) for part in parts], -1)


def _own_softmax(block: int, scores: Tensor, lse: Tensor) -> Tensor:
    return _per_tile(lambda tile: tile.softmax(-1), block, scores)


def _own_delta(block: int, p: Tensor, dp: Tensor, delta: Tensor) -> Tensor:
    return _per_tile(lambda p, dp: p * (dp - (p * dp).sum(-1, keepdim=True)), block, p, dp)


def _in_last_block(block: int, n_tokens: int) -> Tensor:
    return torch.arange(n_tokens) >= (n_tokens - 1) // block * block


def _last_keys(block: int, n_tokens: int) -> Tensor:
    return _in_last_block(block, n_tokens)[None, :]


def _last_queries(block: int, n_tokens: int) -> Tensor:
    return _in_last_block(block, n_tokens)[:, None]


def _wrapped_queries(block: int, n_tokens: int) -> Tensor:
    return (torch.arange(n_tokens + -n_tokens % block) % n_tokens).bincount()[:, None]


def _clamped_queries(block: int, n_tokens: int) -> Tensor:
    return torch.arange(n_tokens + -n_tokens % block).clamp(max=n_tokens - 1).bincount()[:, None]


def _stepped_keys(block: int, step: int, n_tokens: int) -> Tensor:
    return _visits(block, step, n_tokens).sum(0)[None, :]


def _stepped_queries(block: int, step: int, n_tokens: int) -> Tensor:
    return _stepped_keys(block, step, n_tokens).T


def _stepped_from_the_diagonal(block: int, step: int, n_tokens: int) -> Tensor:
    """The step is the size of the program's block of keys, and the loop starts at that block."""
    from_each_turn = _visits(block, step, n_tokens).flip(0).cumsum(0).flip(0)
    return from_each_turn[torch.arange(n_tokens) // step].T * is_past(n_tokens)


def _steps_are(rule: Callable[[int, int, int], Tensor]) -> list[dict[str, Any]]:
    return [{"counts": partial(rule, *sizes)} for sizes in _MISMATCHES]


def _weights_are(*formulas: Callable[[Tensor, Tensor], Tensor]) -> list[dict[str, Any]]:
    return [{"weights": formula} for formula in formulas]


def _ds_is(*formulas: Callable[[Tensor, Tensor, Tensor], Tensor]) -> list[dict[str, Any]]:
    return [{"ds": formula} for formula in formulas]


def _counts_are(*rules: Callable[[int, int], Tensor]) -> list[dict[str, Any]]:
    return [{"counts": partial(rule, block)} for rule in rules for block in _BLOCKS]


_LSE_BY_KEY = _weights_are(lambda scores, lse: (scores - lse[..., None, :]).exp())
_DELTA_BY_KEY = _ds_is(lambda p, dp, delta: p * (dp - delta[..., None, :]))
_FIRST_LSE = _weights_are(lambda scores, lse: (scores - lse[:1, :, None]).exp())
_FIRST_DELTA = _ds_is(lambda p, dp, delta: p * (dp - delta[:1, :, None]))

# For each cause: its sentence, its hint, and the changes to a `Backward` that make it.
_Slips = dict[str, tuple[str, str, list[dict[str, Any]]]]

_IN_THE_WEIGHTS: _Slips = {
    "scale-in-scores": (
        "The recomputed scores do not have `scale` as a factor exactly once.",
        "lse fits only the very scores that the forward pass had.",
        [{"scales_in_scores": 0}, {"scales_in_scores": 2}],
    ),
    "lse-not-subtracted": (
        "lse is not subtracted from the scores, so the weights of a row do not add up to 1.",
        "Dividing by the sum of exp(score) is subtracting what, in the exponent?",
        _weights_are(
            lambda scores, lse: scores.exp(),
            lambda scores, lse: (scores + lse[..., None]).exp(),
            lambda scores, lse: scores.exp() / lse[..., None],
        ),
    ),
    "bases-mixed": (
        "exp2 is given an exponent that is wholly or partly in base e.",
        "lse is a natural logarithm. Both it and the scores need the factor log2(e).",
        _weights_are(
            lambda scores, lse: (scores - lse[..., None]).exp2(),
            lambda scores, lse: (scores * _LOG2_E - lse[..., None]).exp2(),
        ),
    ),
    "softmax-of-tile": (
        "The weights are the softmax of one tile, as if the other keys did not exist.",
        "A tile holds only part of each row, so its weights add up to less than 1. Which argument "
        "knows about the rest?",
        _weights_are(*(partial(_own_softmax, block) for block in _BLOCKS)),
    ),
    "wrong-axis": (
        "lse or delta is spread along the wrong axis: a query gets the value of another token.",
        "Each has one value for each query. Are the queries the rows of your tile, or its columns?",
        [*_LSE_BY_KEY, *_DELTA_BY_KEY, _LSE_BY_KEY[0] | _DELTA_BY_KEY[0]],
    ),
    "transpose-lost": (
        "A tile enters one of the last products the wrong way round.",
        "dk and dv add over the queries, and dq over the keys. A square tile hides this from the "
        "shapes: write them out with BLOCK_M and BLOCK_N.",
        [{"turned": names} for names in (("dq",), ("dk",), ("dv",), ("dk", "dv"))],
    ),
    "scale-in-dv": (
        "dv is multiplied by `scale`, and should not be.",
        "Follow v to the output. Does it pass through the scores?",
        [{"scales": (1, 1, 1)}],
    ),
}

_IN_THE_SCORES: _Slips = {
    "scale-lost": (
        "dq or dk lacks the factor `scale`.",
        "The scores are scale * q @ k.T, so the way back passes through that factor too.",
        [{"scales": (dq, dk, 0)} for dq, dk in ((0, 0), (0, 1), (1, 0))],
    ),
    "scale-twice": (
        "dq or dk has the factor `scale` twice.",
        "Is it already in dS, or in a q or k that you scaled for the scores?",
        [{"scales": (dq, dk, 0)} for dq, dk in ((2, 2), (2, 1), (1, 2))],
    ),
    "delta-missing": (
        "delta is left out of dS, as if raising one score took no weight from the other keys.",
        "Each whole row of dS must add up to 0.",
        _ds_is(lambda p, dp, delta: p * dp),
    ),
    "delta-sign": (
        "dP and delta are combined with a wrong sign.",
        "A key's dS is positive when its dP is above the row's average.",
        _ds_is(
            lambda p, dp, delta: p * (dp + delta[..., None]),
            lambda p, dp, delta: p * (delta[..., None] - dp),
        ),
    ),
    "weights-missing": (
        "P does not multiply both terms of dS.",
        "A key with a weight of 0 has no effect on the output. What must its dS be?",
        _ds_is(
            lambda p, dp, delta: dp - delta[..., None],
            lambda p, dp, delta: p * dp - delta[..., None],
        ),
    ),
    "delta-of-tile": (
        "delta is summed over the keys of one tile, and it should cover every key.",
        "The sum of P * dP over all the keys has a second form, which needs no keys at all.",
        _ds_is(*(partial(_own_delta, block) for block in _BLOCKS)),
    ),
    "q-and-k-swapped": (
        "dS is multiplied by the wrong one of q and k.",
        "A score is a product of q and k, and the derivative by one factor is the other factor.",
        [{"swaps_q_and_k": True}],
    ),
}

_IN_A_KERNEL: _Slips = {
    "first-heads-rows": (
        "Every head uses the first head's lse or delta.",
        "Both have shape (H, T). What moves their pointers to this program's head?",
        [*_FIRST_LSE, *_FIRST_DELTA, _FIRST_LSE[0] | _FIRST_DELTA[0]],
    ),
}

_ALONG_THE_QUERIES: _Slips = {
    "shares-not-added": (
        "dk and dv hold only the last tile's share.",
        "Every block of queries has a share in them. What does each turn do to the accumulators?",
        _counts_are(_last_queries),
    ),
    "padded-queries-counted": (
        "The lanes past the last query repeat real queries, and so those count more than once.",
        "The loop adds over the queries. What must a spare lane's dout and delta be, to add nothing?",
        _counts_are(_wrapped_queries, _clamped_queries),
    ),
    "step-not-block": (*_WRONG_STEP, _steps_are(_stepped_queries)),
}

_ALONG_THE_KEYS: _Slips = {
    "shares-not-added": (
        "dq holds only the last tile's share.",
        "Every block of keys has a share in it. What becomes of the earlier ones?",
        _counts_are(_last_keys),
    ),
    "step-not-block": (*_WRONG_STEP, _steps_are(_stepped_keys)),
}

_IN_THE_MASK: _Slips = {
    "causal-missing": (
        "The causal mask is not applied, so a query gives weight to later keys.",
        "Skipping tiles is not enough. Which tiles are partly kept?",
        _counts_are(lambda block, n: torch.arange(n) // block <= torch.arange(n)[:, None] // block),
    ),
    "causal-off-by-one": (
        "The causal mask is off by one: its edge is next to the diagonal, and not on it.",
        "Which keys may query 0 see?",
        [{"counts": lambda n, edge=edge: torch.ones(n, n).tril(edge)} for edge in (-1, 1)],
    ),
    "causal-transposed": (
        "The causal mask keeps the wrong triangle: each query sees the future, and not the past.",
        "Are the queries the rows of your tile, or its columns?",
        [{"counts": lambda n, edge=edge: torch.ones(n, n).triu(edge)} for edge in (0, 1)],
    ),
    "step-not-block": (*_WRONG_STEP, _steps_are(_stepped_from_the_diagonal)),
}

RIGHT, CAUSAL = Backward(), Backward(counts=is_past)


def _named(result: Result, tables: Iterable[_Slips], right: Backward = RIGHT) -> list[Mistake]:
    return [
        Mistake(
            cause,
            sentence,
            hint,
            _gives(*(partial(result, replace(right, **change)) for change in changes)),
        )
        for table in tables
        for cause, (sentence, hint, changes) in table.items()
    ]


def _is_not_finite(x: Tensor) -> bool:
    return not x.isfinite().all()


def _padded_keys_overflow(attempt: Attempt) -> bool:
    """NaN in dq alone, and only for queries to which a score of 0 is far above the real ones."""
    (dq, *others), lse = attempt.outputs, attempt.args[4]
    spoiled = ~dq.isfinite().all(-1)
    if not spoiled.any() or (lse[spoiled] > -5).any() or any(map(_is_not_finite, others)):
        return False
    return _is_right_in_whole_blocks(attempt)


def _padded_queries_overflow(attempt: Attempt) -> bool:
    return _is_not_finite(attempt.outputs[-1]) and _is_right_in_whole_blocks(attempt)


def _stores_dq(attempt: Attempt) -> bool:
    """Programs with different keys store to one place, and dk and dv have no such trouble."""
    if attempt.collision is None or attempt.strays or not attempt.has_right_shapes:
        return False
    first, second = attempt.collision[:2]
    are_right = not any(attempt.tolerance.differs(i, attempt.outputs[i]).any() for i in (1, 2))
    one_head = (x[:1] if isinstance(x, Tensor) else x for x in attempt.args)
    return (
        are_right
        and first.program != second.program
        and attempt.retry(*one_head).collision is not None
    )


def _has_atomics(attempt: Attempt) -> bool:
    return any(access.kind == "atomic" for access in attempt.accesses)


def _adds_to_stale_memory(attempt: Attempt) -> bool:
    """Zeros cure it, and it is not dk or dv that they cure."""
    is_dq = not attempt.values_are_right and attempt.which == 0
    return is_dq and _has_atomics(attempt) and attempt.again(fresh_value=0).is_clean


_PADDED_KEYS = Mistake(
    "padded-keys-counted",
    "The keys past the last token get a weight, and it overflows when the real scores are low.",
    "A key of zeros has a score of 0. What is exp(0 - lse) when lse is -100, and what is that "
    "times 0?",
    _padded_keys_overflow,
)
_PADDED_QUERIES = Mistake(
    "padded-queries-counted",
    "The lanes past the last query make the sums infinite or NaN: whole blocks of queries work.",
    "Their dout is 0, but 0 times infinity is NaN. Which `other=` for lse keeps their P finite?",
    _padded_queries_overflow,
)
_DQ_STORED = Mistake(
    "dq-stored",
    "Several programs store to the same rows of dq, so on a GPU some of their shares are lost.",
    "Every block of keys has a share in those rows. Which operation adds to memory in one step?",
    _stores_dq,
)
_DQ_NOT_ZEROED = Mistake(
    "dq-not-zeroed",
    "The shares are added to memory that was never set to zero.",
    "What does torch.empty hold?",
    _adds_to_stale_memory,
)
USES_ATOMICS = Mistake(
    "uses-atomics",
    "The values are right, but an atomic leaves the order of the additions to the GPU.",
    "Which tiles have a share in one block of dq? Can one program visit all of them?",
    _has_atomics,
)


def tile_mistakes(result: Result) -> list[Mistake]:
    def sums_over_queries(*args: Any) -> Any:
        q, k, v, dout, out, lse, scale = args
        return RIGHT(q, k, v, dout, lse, (dout * out).sum(0), scale)

    wrong_sum = Mistake(
        "delta-wrong-sum",
        "dout * out is summed over the queries, and delta is a sum over the head's width.",
        "delta has one value for each query.",
        _gives(sums_over_queries),
    )
    return [*_named(result, [_IN_THE_WEIGHTS, _IN_THE_SCORES]), wrong_sum]


def dkdv_mistakes(result: Result) -> list[Mistake]:
    tables = [_IN_THE_WEIGHTS, _IN_THE_SCORES, _IN_A_KERNEL, _ALONG_THE_QUERIES]
    return [*_named(result, tables), _PADDED_QUERIES, _LATER_HEADS]


def atomic_mistakes(result: Result) -> list[Mistake]:
    return [_DQ_STORED, _DQ_NOT_ZEROED, _PADDED_KEYS, *dkdv_mistakes(result)]


def dq_mistakes(result: Result) -> list[Mistake]:
    tables = [_IN_THE_WEIGHTS, _IN_THE_SCORES, _IN_A_KERNEL, _ALONG_THE_KEYS]
    return [_PADDED_KEYS, *_named(result, tables), _LATER_HEADS]


def causal_mistakes(result: Result) -> list[Mistake]:
    tables = [_IN_THE_MASK, _IN_THE_WEIGHTS, _IN_A_KERNEL]
    return [*_named(result, tables, CAUSAL), _PADDED_QUERIES, _LATER_HEADS]
