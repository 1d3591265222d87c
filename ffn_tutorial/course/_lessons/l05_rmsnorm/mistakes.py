"""What goes wrong in kernels that walk along rows, and in RMSNorm's sum of squares."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .... import reference
from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Mistake

# Maps x to the mean square that a faulty kernel would find for each row, or for each element.
Statistic = Callable[..., Tensor]

_BLOCKS = [2**power for power in range(3, 21)]
_COMMON_EPS = [10.0**-power for power in range(2, 13)]


def _width(attempt: Attempt) -> int:
    return attempt.args[0].shape[-1]


def lane_counts(width: int) -> list[int]:
    """How many lanes, masked ones included, may have covered a row."""
    return sorted({-(-width // block) * block for block in _BLOCKS})


def _narrower_blocks(width: int) -> list[int]:
    return [block for block in _BLOCKS if block < width]


def _squares(x: Tensor) -> Tensor:
    return x.square().sum(-1, keepdim=True)


def _finish(mean_square: Tensor, x: Tensor, *rest: Any) -> Tensor:
    """An exercise's result from its statistic: RMSNorm, or the root alone if there is no weight."""
    if not rest:
        return mean_square.sqrt().squeeze(-1)
    weight, eps = rest[:2]
    return x * torch.rsqrt(mean_square + eps) * weight


def _computes(statistics: Callable[[int], Iterator[Statistic]]) -> Callable[[Attempt], bool]:
    """Whether the output follows from any of the statistics that are possible at its width."""
    return lambda attempt: any(
        attempt.looks_like(lambda x, *rest, found=found: _finish(found(x), x, *rest))
        for found in statistics(_width(attempt))
    )


def _gives(*formulas: Callable[..., Tensor]) -> Callable[[Attempt], bool]:
    return lambda attempt: any(
        attempt.looks_like(lambda x, weight, eps, *_, formula=formula: formula(x, weight, eps))
        for formula in formulas
    )


def _over_the_block(width: int) -> Iterator[Statistic]:
    for count in {*_BLOCKS, *lane_counts(width)} - {width}:
        yield lambda x, count=count: _squares(x) / count


def _not_divided(width: int) -> Iterator[Statistic]:
    yield _squares


def _ones_in_masked_lanes(width: int) -> Iterator[Statistic]:
    for count in lane_counts(width):
        yield lambda x, spare=count - width: (_squares(x) + spare) / width


def _first_block(width: int) -> Iterator[Statistic]:
    for block in _narrower_blocks(width):
        for count in (block, width):
            yield lambda x, b=block, n=count: _squares(x[:, :b]) / n
        turns = -(-width // block)  # a loop that loads the same block on every turn
        yield lambda x, b=block, n=turns: n * _squares(x[:, :b]) / width


def _last_block(width: int) -> Iterator[Statistic]:
    for block in _narrower_blocks(width):
        start = (width - 1) // block * block
        yield lambda x, start=start: _squares(x[:, start:]) / width


def _each_block_alone(width: int) -> Iterator[Statistic]:
    for block in _narrower_blocks(width):

        def statistic(x: Tensor, block: int = block) -> Tensor:
            sums = F.pad(x, (0, -width % block)).unflatten(-1, (-1, block)).square().sum(-1)
            return sums.repeat_interleave(block, -1)[:, :width] / width

        yield statistic


def _huge_value_in_masked_lanes(attempt: Attempt) -> bool:
    """The mean square is enormous, unless the row fills its blocks."""
    if attempt.dtype != torch.float32 or attempt.strays:
        return False
    ratio = (attempt.output / attempt.expected[0]).abs()
    if not bool(((ratio < 1e-2) | (ratio > 1e2)).all()):
        return False
    x, *rest = attempt.args
    full = [torch.ones(4096) if isinstance(value, Tensor) else value for value in rest]
    return attempt.retry(x.new_ones(1, 4096), *full).is_clean


def _right_in_fp32(attempt: Attempt) -> bool:
    if attempt.dtype == torch.float32 or attempt.values_are_right:
        return False
    wide = [x.float() if isinstance(x, Tensor) else x for x in attempt.args]
    return attempt.retry(*wide).is_clean


def _subtracts_the_mean(attempt: Attempt) -> bool:
    width = _width(attempt)

    def layer_norm(spare: int, centred: bool) -> Callable[..., Tensor]:
        def formula(x: Tensor, weight: Tensor, eps: float) -> Tensor:
            mean = x.mean(-1, keepdim=True)
            variance = (_squares(x - mean) + spare * mean**2) / width
            return _finish(variance, x - mean if centred else x, weight, eps)

        return formula

    spares = {0, *(count - width for count in lane_counts(width))}
    return _gives(*(layer_norm(n, centred) for n in spares for centred in (True, False)))(attempt)


def _repeats_the_first_weights(attempt: Attempt) -> bool:
    columns = torch.arange(_width(attempt))
    return any(
        _gives(lambda x, w, eps, at=columns % block: reference.rmsnorm(x, w[at], eps))(attempt)
        for block in _narrower_blocks(len(columns))
    )


def writes_one_block_a_row(attempt: Attempt) -> bool:
    """Whether each row's first block was stored, and nothing after it."""
    if attempt.values_are_right or attempt.strays or attempt.output.ndim != 2:
        return False
    columns = torch.arange(attempt.output.shape[-1])
    return any(
        bool((attempt.unwritten == (columns >= block)).all())
        for block in _narrower_blocks(len(columns))
    )


def first_block_only(shows_in: Callable[[Attempt], bool]) -> Mistake:
    return Mistake(
        "only-first-block",
        "Only the first block of a wide row is used: the row is longer than your block.",
        "Which columns does a program reach when the row is wider than BLOCK, and who does the rest?",
        shows_in,
    )


def _mean_square(x: Tensor) -> Tensor:
    return _squares(x) / x.shape[-1]


HALF_PRECISION = Mistake(
    "half-precision-accumulator",
    "A square, a product or a sum is in half precision: the same values work in fp32.",
    "The largest fp16 number is 65,504. What is the dtype of each value, from load to sum?",
    _right_in_fp32,
)

MEAN_SQUARE_MISTAKES = [
    Mistake(
        "mean-over-block",
        "The mean is taken over the block, and not over the row: masked lanes are being counted.",
        "How many of a block's lanes hold a value from the row? What do you divide the sum by?",
        _computes(_over_the_block),
    ),
    Mistake(
        "sum-not-mean",
        "The sum of the squares is used where their mean belongs.",
        "A row of ones has an RMS of 1, however long it is. What does your kernel find for it?",
        _computes(_not_divided),
    ),
    Mistake(
        "wrong-other",
        "Masked lanes add to the sum of squares: the load's `other=` value is wrong.",
        "A masked lane still takes part in tl.sum. Which value would change nothing there?",
        lambda a: _computes(_ones_in_masked_lanes)(a) or _huge_value_in_masked_lanes(a),
    ),
    first_block_only(lambda a: writes_one_block_a_row(a) or _computes(_first_block)(a)),
    HALF_PRECISION,
]

EPS_ADDED = Mistake(
    "eps-added",
    "A small number is added under the root, and this exercise has no `eps`.",
    "Nothing is divided by the RMS here. What should a row of zeros give?",
    lambda attempt: any(
        attempt.looks_like(lambda x, eps=eps: (_mean_square(x) + eps).sqrt()[:, 0])
        for eps in _COMMON_EPS
    ),
)

RMSNORM_MISTAKES = [
    HALF_PRECISION,  # first, because an eps that is rounded to zero looks like a missing one
    Mistake(
        "eps-missing",
        "`eps` is missing: a row of zeros is divided by zero, and a tiny row is blown up.",
        "Follow `eps` from the launcher into the kernel. Does any line use it?",
        _gives(lambda x, w, eps: reference.rmsnorm(x, w, 0.0)),
    ),
    Mistake(
        "eps-hard-coded",
        "`eps` is hard-coded: a fixed number is used, and not the value that was passed in.",
        "Models differ in their eps. Follow the argument from the launcher to the line that adds it.",
        _gives(*(lambda x, w, _, eps=eps: reference.rmsnorm(x, w, eps) for eps in _COMMON_EPS)),
    ),
    Mistake(
        "eps-misplaced",
        "`eps` is misplaced: it is added outside the square root.",
        "Compare your brackets with the formula. Which terms stand under the root?",
        _gives(
            lambda x, w, eps: x / (_mean_square(x).sqrt() + eps) * w,
            lambda x, w, eps: x * (_mean_square(x).rsqrt() + eps) * w,
        ),
    ),
    Mistake(
        "eps-misplaced",
        "`eps` is misplaced: it is added to the sum of squares, and so divided by the row's length.",
        "Compare your brackets with the formula. Which comes first, the division or the addition?",
        _gives(lambda x, w, eps: reference.rmsnorm(x, w, eps / x.shape[-1])),
    ),
    Mistake(
        "weight-forgotten",
        "The rows are normalised, but the weight is never applied.",
        "The formula has one more factor, which is the same for every row.",
        _gives(lambda x, w, eps: reference.rmsnorm(x, torch.ones_like(w), eps)),
    ),
    Mistake(
        "root-missing",
        "The row is divided by its mean square: the square root is missing.",
        "Doubling a row should leave its result unchanged. What does it do to yours?",
        _gives(lambda x, w, eps: x / (_mean_square(x) + eps) * w),
    ),
    Mistake(
        "mean-subtracted",
        "The row's mean is subtracted, as in LayerNorm. RMSNorm does not centre the row.",
        "The formula needs only one reduction. Which of yours is it?",
        _subtracts_the_mean,
    ),
    Mistake(
        "only-last-block",
        "Only the last block of the row reaches the sum: each turn of the loop overwrites it.",
        "What does the accumulator hold after the first turn, and after the second?",
        _computes(_last_block),
    ),
    Mistake(
        "each-block-alone",
        "Each block is scaled by its own sum of squares, and not by the whole row's.",
        "Can the first output of a row be known before the row's last input has been read?",
        _computes(_each_block_alone),
    ),
    Mistake(
        "weight-not-advanced",
        "Every block of the row is multiplied by the first block of the weight.",
        "The offsets into x move on with each turn of the loop. Which others must?",
        _repeats_the_first_weights,
    ),
    *MEAN_SQUARE_MISTAKES,
]
