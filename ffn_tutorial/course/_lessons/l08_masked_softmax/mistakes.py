"""The mistakes that softmax kernels make.

An attempt's arguments are the scores, then the mask if the exercise has one, then any others.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from .... import reference
from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Mistake


def _arithmetic(cause: str, sentence: str, hint: str, test: Callable[[Attempt], bool]) -> Mistake:
    """A mistake that is suspected only if every address was right: NaN has many other causes."""

    def shows_in(attempt: Attempt) -> bool:
        if attempt.values_are_right or attempt.strays or attempt.collision is not None:
            return False
        return not attempt.unwritten.any() and test(attempt)

    return Mistake(cause, sentence, hint, shows_in)


def _gives(*formulas: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Attempt], bool]:
    """Whether the output is one of these functions of the scores and the additive mask."""

    def test(attempt: Attempt) -> bool:
        x, mask = attempt.args[0].double(), _mask(attempt).double()
        return any(attempt.looks_like(lambda *_, f=f: f(x, mask)) for f in formulas)

    return test


def _mask(attempt: Attempt) -> Tensor:
    x = attempt.args[0]
    if x.ndim == 3:  # causal
        return torch.full_like(x, -torch.inf).triu(1)
    return attempt.args[1] if len(attempt.args) > 1 else torch.zeros_like(x)


def _passes_with(attempt: Attempt, *first: Tensor) -> bool:
    """Whether the function is right once its first arguments are replaced by these."""
    return attempt.retry(*first, *attempt.args[len(first) :]).values_are_right


def _normalise(exponents: Tensor) -> Tensor:
    """exp(x) / sum(exp(x)), overflowing and underflowing as fp32 does."""
    weights = exponents.float().exp().double()
    return weights / weights.sum(-1, keepdim=True)


def _is_scaled(attempt: Attempt) -> bool:
    """Whether each row is the right row times some factor, which means that its total is off."""
    factors = attempt.output.double().sum(-1, keepdim=True)
    return bool(factors.isfinite().all()) and attempt.looks_like(
        lambda *_: attempt.expected[0] * factors
    )


def _overflows(attempt: Attempt) -> bool:
    x = attempt.args[0]
    return _gives(lambda x, mask: _normalise(x + mask))(attempt) and _passes_with(
        attempt, x - x.amax(-1, keepdim=True)
    )


def _passes_when_lifted(attempt: Attempt) -> bool:
    """A finite stand-in for -inf stops mattering once the real scores are far above it."""
    x = attempt.args[0]
    return _passes_with(attempt, (x - x.amin(-1, keepdim=True)) + 32)


def _spare_lanes_count(attempt: Attempt) -> bool:
    """Rows that add up to too little, and are right once they fill their blocks."""
    x = attempt.args[0]
    too_little = attempt.output.double().sum(-1).nan_to_num(0.0) < 1
    if not too_little[attempt.wrong.any(-1)].all():
        return False
    is_low = bool(x.amax(-1).min() < -100)
    if attempt.output.isnan().any() and not is_low:  # a right -inf, wrongly used, does that too
        return False
    blocks = [access.active.shape[-1] for access in attempt.accesses if access.active.ndim]
    if x.ndim == 3 or not blocks:  # there is no way to fill them, or no telling how wide they are
        return (is_low or _is_scaled(attempt)) and _passes_when_lifted(attempt)
    width = x.shape[-1]
    columns = torch.arange(width + -width % max(blocks)) % width
    return _passes_with(attempt, *(t[:, columns] for t in attempt.args if isinstance(t, Tensor)))


def _dropped_keep_weight(attempt: Attempt) -> bool:
    has_weight = attempt.output[_mask(attempt).isneginf()] > 0
    return bool(has_weight.any()) and _passes_when_lifted(attempt)


def _dropped_are_only_lowered(attempt: Attempt) -> bool:
    """A dropped score wins, and stops winning once all the scores are level."""
    dropped, x = _mask(attempt).isneginf(), attempt.args[0]
    if not (attempt.output[dropped] > 0).any() or x.max() - x.min() < 1000:
        return False
    level_mask = [] if x.ndim == 3 else [attempt.args[1].where(dropped, 0)]
    return _passes_with(attempt, torch.zeros_like(x), *level_mask)


def _adds_mask_in_half(attempt: Attempt) -> bool:
    def formula(x: Tensor, mask: Tensor) -> Tensor:
        return (x + mask).to(attempt.args[0].dtype).double().softmax(-1)

    return attempt.dtype != torch.float32 and _gives(formula)(attempt)


def _sums_in_half(attempt: Attempt) -> bool:
    if attempt.dtype != torch.float32:
        wider = [x.float() for x in attempt.args if isinstance(x, Tensor)]
        return _passes_with(attempt, *wider)
    # The largest weight is exp(0), so the largest output is 1 / total.
    totals = 1 / attempt.output.double().amax(-1)
    is_half = torch.allclose(totals, totals.half().double(), rtol=1e-6, atol=0)
    return is_half and torch.allclose(attempt.output.double(), attempt.expected[0], rtol=0.01)


def _another_rows_mask(attempt: Attempt) -> bool:
    x, mask = attempt.args[0].double(), _mask(attempt).double()
    rows = torch.arange(len(x))
    if len(x) > 16:
        return False
    pairs = reference.softmax(x[:, None] + mask[None])  # [i, j]: row i under row j's mask
    nearest = (pairs - attempt.output[:, None]).abs().sum(-1).argmin(-1)
    return attempt.looks_like(lambda *_: pairs[rows, nearest])


def _total_is_stale(attempt: Attempt) -> bool:
    """Too large a total, which comes right when the row's maximum is in its first place."""
    x, mask = attempt.args[:2]
    order = (x + mask).argsort(-1, descending=True)
    sums = attempt.output.double().sum(-1)[attempt.wrong.any(-1)]
    return (
        _is_scaled(attempt)
        and bool(((sums > 0) & (sums < 1)).all())
        and _passes_with(attempt, x.gather(-1, order), mask.gather(-1, order))
    )


def _maximum_falls(attempt: Attempt) -> bool:
    """Overflow that goes away when the row is sorted, so that each chunk's maximum is the best."""
    x, mask = attempt.args[:2]
    if mask.any() or attempt.output.isfinite().all():
        return False
    return _passes_with(attempt, x.sort(-1).values)


def _nan_in_empty_rows(attempt: Attempt) -> bool:
    empty = _mask(attempt).isneginf().all(-1)
    return torch.equal(attempt.wrong.any(-1), empty) and bool(attempt.output[empty].isnan().all())


def _lost_after_padding(attempt: Attempt) -> bool:
    """Rows of NaN, or of the zeros that a guard makes of it, which a finite mask would cure."""
    x, mask = attempt.args[:2]
    wrong_rows = attempt.wrong.any(-1)
    return (
        not attempt.output[wrong_rows].nan_to_num(0.0, 0.0).any()
        and bool(mask[wrong_rows].isneginf().any(-1).all())
        and _passes_with(attempt, x, mask.clamp(min=-1e4))
    )


def _maximum_sticks_at_zero(attempt: Attempt) -> bool:
    x = attempt.args[0]
    return (
        bool(x.max() < -100) and _lost_after_padding(attempt) and _passes_with(attempt, x - x.max())
    )


def _first_rescaling_overflows(attempt: Attempt) -> bool:
    """In fp32, exp(95) is infinite, while exp(-95) is not yet 0."""
    zeros = torch.zeros_like(attempt.args[0])
    if not attempt.output.isnan().any() or not _passes_with(attempt, zeros, zeros):
        return False
    low = attempt.retry(zeros - 95, zeros, *attempt.args[2:])
    return low.has_right_shapes and bool(low.output.isnan().all())


def _dropped_are_unwritten(attempt: Attempt) -> bool:
    dropped = _mask(attempt).isneginf()
    return bool(dropped.any()) and torch.equal(attempt.unwritten, dropped)


def _keeps(*rules: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Attempt], bool]:
    """Whether a causal kernel keeps just the places where one of the `rules(row, column)` holds."""

    def test(attempt: Attempt) -> bool:
        x = attempt.args[0].double()
        places = torch.arange(x.shape[-1])
        scores = [x.masked_fill(~rule(places[:, None], places), -torch.inf) for rule in rules]
        # A row with nothing kept may have become NaN or zeros.
        outcomes = [f(s, dim=-1) for s in scores for f in (torch.softmax, reference.softmax)]
        return any(attempt.looks_like(lambda _, out=out: out) for out in outcomes)

    return test


def _flat_row_as_position(x: Tensor, mask: Tensor) -> Tensor:
    rows = torch.arange(x.shape[0] * x.shape[1]).view(*x.shape[:2], 1)
    return reference.softmax(x, torch.arange(x.shape[-1]) <= rows)


_MAX_NOT_SUBTRACTED = _arithmetic(
    "max-not-subtracted",
    "The row's maximum is not subtracted before tl.exp, so large scores overflow.",
    "exp(89) is already too large for fp32. What can you take from every score in a row without "
    "changing its softmax?",
    _overflows,
)
_WRONG_OTHER = _arithmetic(
    "wrong-other",
    "The lanes past the end of the row count as scores: a load's `other=`, or a later step, "
    "gives them a finite value.",
    "Those lanes take part in tl.max and tl.sum. Which score never wins, and has an exp of 0?",
    _spare_lanes_count,
)
_HALF_PRECISION = _arithmetic(
    "half-precision-accumulator",
    "The sum is accumulated in half precision, where it loses digits or overflows.",
    "Follow the dtype from tl.load to tl.sum. Only the store needs the input's dtype.",
    _sums_in_half,
)
_MASK_IN_HALF = _arithmetic(
    "mask-added-in-half",
    "The mask is added to the scores in half precision, where a large score swallows a small value.",
    "In fp16, 1500 + 0.25 is 1500. Which comes first in your kernel, the + or the conversion?",
    _adds_mask_in_half,
)
_FINITE_FOR_DROPPED = _arithmetic(
    "dropped-score-finite",
    "Dropped scores are set to a finite number, and the kept ones can be as low as that.",
    "Which score has a weight of 0 whatever the others are?",
    _dropped_keep_weight,
)
_FINITE_PENALTY = _arithmetic(
    "dropped-score-finite",
    "A finite number stands in for -inf, so a dropped score far above the kept ones has weight.",
    "What can you add to a score so that its weight is 0 whatever the others are?",
    _dropped_are_only_lowered,
)
_NOT_NORMALISED = _arithmetic(
    "not-normalised",
    "The weights are never divided by their sum.",
    "What should each row of the output add up to?",
    _gives(lambda x, mask: (x + mask - (x + mask).amax(-1, keepdim=True)).exp()),
)
_MAX_BEFORE_MASK = _arithmetic(
    "max-before-mask",
    "The maximum is taken before the mask is applied, so it is not the largest kept score.",
    "If a dropped score is 200 and the kept ones are near 0, what does tl.exp receive?",
    _gives(
        lambda x, mask: _normalise(x - x.amax(-1, keepdim=True) + mask),
        lambda x, mask: _normalise(x - x.amax(-1, keepdim=True) + mask).nan_to_num(0.0),
    ),
)
_MASK_IGNORED = _arithmetic(
    "mask-ignored",
    "The mask is ignored: this is the softmax of the scores alone.",
    "Follow the mask from the kernel's arguments to the scores. `mask=` in tl.load is another thing.",
    _gives(lambda x, mask: x.softmax(-1)),
)
_MASK_MULTIPLIED = _arithmetic(
    "mask-multiplied",
    "The mask is multiplied in, or dropped scores are set to 0, and a score of 0 still has weight.",
    "exp(0) is 1. Which score has a weight of 0, and what does a mask of 0 mean here?",
    _gives(
        lambda x, mask: (x * mask).softmax(-1),
        lambda x, mask: (x * mask.isfinite()).softmax(-1),
    ),
)
_MASK_TOO_LATE = _arithmetic(
    "mask-after-softmax",
    "The mask is applied after the softmax, so dropped scores still count in the sum.",
    "Add up one row of your output. At which step must a dropped score disappear?",
    _gives(lambda x, mask: x.softmax(-1) * mask.exp(), lambda x, mask: x.softmax(-1) + mask),
)
_MASK_AS_FLAGS = _arithmetic(
    "mask-not-added",
    "The mask is used as keep-or-drop flags, but it is additive: its finite values count too.",
    "What should a mask value of -1.5 do to its score?",
    _gives(
        lambda x, mask: reference.softmax(x, mask.isfinite()),
        lambda x, mask: x.masked_fill(mask != 0, -torch.inf).softmax(-1),
    ),
)
_WRONG_MASK_ROW = _arithmetic(
    "wrong-mask-row",
    "The wrong mask row is used: a row of scores gets another row's mask.",
    "Compare the two loads. What moves each pointer to this program's row?",
    _another_rows_mask,
)
_NOT_RESCALED = _arithmetic(
    "total-not-rescaled",
    "The running total is not rescaled correctly when a chunk raises the maximum.",
    "The total so far is a sum of exp(score - old maximum). What turns each term into "
    "exp(score - new maximum)? Check that the old maximum still exists when you need it.",
    _total_is_stale,
)
_MAX_FORGOTTEN = _arithmetic(
    "max-not-carried",
    "The running maximum is replaced by each chunk's own, so it can fall, and tl.exp overflows.",
    "The new maximum has two candidates.",
    _maximum_falls,
)
_EMPTY_CHUNK = _arithmetic(
    "nothing-kept-in-chunk",
    "A chunk with nothing kept makes the total NaN: a maximum that is still -inf is subtracted.",
    "-inf minus -inf is NaN. While nothing has been kept, what else could you subtract? "
    "The update has two subtractions.",
    _lost_after_padding,
)
_STUCK_AT_ZERO = _arithmetic(
    "max-stuck-at-zero",
    "A chunk with nothing kept leaves the running maximum at 0, so very negative scores underflow.",
    "What you subtract and what you carry to the next turn need not be the same number.",
    _maximum_sticks_at_zero,
)
_FIRST_RESCALING = _arithmetic(
    "first-rescaling-overflows",
    "For very negative scores the first rescaling is 0 times infinity: the old maximum counts as 0.",
    "exp(-inf - shift) is 0, which is just what an empty total needs. Which of the two needs a guard?",
    _first_rescaling_overflows,
)
_DROPPED_UNWRITTEN = Mistake(
    "dropped-not-written",
    "The dropped places are never written, and they should hold 0.",
    "A new tensor is not full of zeros. Which lanes does your store's `mask=` leave out?",
    _dropped_are_unwritten,
)
_EMPTY_ROW = _arithmetic(
    "nothing-kept-in-row",
    "A row with nothing kept gives NaN, and it should give zeros.",
    "That row's maximum is -inf and its total is 0. Each of them can make a NaN.",
    _nan_in_empty_rows,
)
_OFF_BY_ONE = _arithmetic(
    "causal-off-by-one",
    "The causal mask is off by one: its edge is next to the diagonal, and not on it.",
    "Which columns may row 0 see?",
    _keeps(lambda i, j: j < i, lambda i, j: j <= i + 1),
)
_TRANSPOSED = _arithmetic(
    "causal-transposed",
    "The causal mask is transposed: each token sees the future, and not the past.",
    "The row is the token that looks, and the column is the token that it looks at.",
    _keeps(lambda i, j: j >= i, lambda i, j: j > i),
)
_FLAT_ROW = _arithmetic(
    "wrong-mask-row",
    "The wrong mask row is used: after the first head, the causal mask drops nothing.",
    "Program 7 of a (3, 5, 5) input: which head is it in, and which token is it?",
    _gives(_flat_row_as_position),
)

STABLE_MISTAKES = [_NOT_NORMALISED, _MAX_NOT_SUBTRACTED, _WRONG_OTHER, _HALF_PRECISION]
_ANY_MASK = [_FINITE_PENALTY, _MASK_IGNORED, _MASK_MULTIPLIED, _MASK_TOO_LATE, _MAX_BEFORE_MASK]
# Padding can turn a row into zeros, which several wrong formulas give too. So it is tried first.
MASKED_MISTAKES = [
    _WRONG_OTHER, _MASK_IN_HALF, *_ANY_MASK, _MASK_AS_FLAGS, _WRONG_MASK_ROW,
    _NOT_NORMALISED, _MAX_NOT_SUBTRACTED, _HALF_PRECISION,
    _NOT_RESCALED, _MAX_FORGOTTEN, _EMPTY_CHUNK,
]  # fmt: skip
CAUSAL_MISTAKES = [
    _DROPPED_UNWRITTEN, _OFF_BY_ONE, _TRANSPOSED, _FLAT_ROW, *_ANY_MASK,
    _FINITE_FOR_DROPPED, *STABLE_MISTAKES,
]  # fmt: skip
CHUNKED_MISTAKES = [_EMPTY_ROW, _STUCK_AT_ZERO, *MASKED_MISTAKES, _FIRST_RESCALING]
