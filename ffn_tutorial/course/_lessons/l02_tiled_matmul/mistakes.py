"""Mistakes in a matrix product.

An awkward input shows several at once, so most are told apart by probes: inputs that are awkward in
one way only. Probes hold small whole numbers, whose products and sums no dtype rounds.
"""

import functools
import traceback
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Mistake
from ....testing._checker.trace import Access

_BLOCKS = (8, 16, 32, 64, 128, 256)
_SIDE, _WHOLE_K, _RAGGED_K = 16, 256, 251


def cancelling_factors(dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Each sum starts with 128² and ends with −128². Only fp32 keeps the terms between."""
    a = torch.randint(0, 2, (_SIDE, 512)) / 8
    b = torch.randint(1, 3, (512, _SIDE)) / 16
    a[:, 0], b[0], a[:, -1], b[-1] = 128, 128, 128, -128
    return a.to(dtype), b.to(dtype)


@functools.lru_cache(maxsize=3)
def _probe(attempt: Attempt, K: int) -> Attempt:
    a, b = torch.randint(-2, 3, (2, _SIDE, K)).to(attempt.args[0].dtype)
    return attempt.retry(a, b.T.contiguous())


def _strides_swapped(attempt: Attempt) -> bool:
    swaps = (lambda a, b: a.T @ b, lambda a, b: a @ b.T, lambda a, b: a.T @ b.T)
    swaps_and_output = (*swaps, lambda a, b: (a @ b).T, lambda a, b: b @ a)
    return any(_probe(attempt, _SIDE).looks_like(swap) for swap in swaps_and_output)


def _only_the_last_block(attempt: Attempt) -> bool:
    probe = _probe(attempt, _WHOLE_K)
    return any(probe.looks_like(lambda a, b, n=n: a[:, -n:] @ b[-n:]) for n in _BLOCKS)


def _first_steps(attempt: Attempt) -> Iterator[tuple[Access, int]]:
    """Each load of program 0's second turn, and how far it moved, if only the loop goes wrong."""
    probe = _probe(attempt, _WHOLE_K)
    if (probe.values_are_right and not probe.strays) or not _probe(attempt, _SIDE).values_are_right:
        return
    loads = [a for a in probe.accesses if a.kind == "load" and not any(a.program)]
    starts = {(a.region, a.line): a.offsets.flat[0] for a in loads if a.turn == 0}
    for load in loads:
        if load.turn == 1 and (load.region, load.line) in starts:
            yield load, int(load.offsets.flat[0] - starts[load.region, load.line])


def _steps_off_k(attempt: Attempt) -> bool:
    for load, step in _first_steps(attempt):
        region = load.region
        if _WHOLE_K in region.shape:
            stride_k = region.strides[region.shape.index(_WHOLE_K)]
            if step not in [side * stride_k for side in load.offsets.shape]:
                return True
    return False


def _k_tail(attempt: Attempt) -> Attempt | None:
    """The probe with a ragged K, if that alone is enough to go wrong."""
    if not _probe(attempt, _WHOLE_K).is_clean:
        return None
    ragged = _probe(attempt, _RAGGED_K)
    return None if ragged.is_clean or not ragged.has_right_shapes else ragged


def _k_tail_unmasked(attempt: Attempt) -> bool:
    probe = _k_tail(attempt)
    return probe is not None and bool(probe.strays)


def _k_tail_dropped(attempt: Attempt) -> bool:
    probe, ends = _k_tail(attempt), [_RAGGED_K // n * n for n in _BLOCKS]
    return probe is not None and any(
        probe.looks_like(lambda a, b, end=end: a[:, :end] @ b[:end]) for end in ends
    )


def _padding_is_not_zero(attempt: Attempt) -> bool:
    """Padding adds the same amount to every element, or makes them all NaN or infinite."""
    probe = _k_tail(attempt)
    if probe is None or not probe.sees_addresses or not probe.wrong.all():
        return False
    excess = probe.output - probe.expected[0]
    return bool(not excess.isfinite().any() or excess.std() < 0.01 * excess.abs().mean())


def _one_term_factors(dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Each sum has one term that is not zero, so even a bf16 accumulator gets it right."""
    a = torch.eye(512)[torch.linspace(0, 511, _SIDE).long()]
    return a.to(dtype), torch.randint(1, 100, (512, _SIDE)).to(dtype)


def _loses_small_terms(attempt: Attempt) -> bool:
    if attempt.strays or attempt.unwritten.any():
        return False
    # In fp16 too, because tl.dot's out_dtype=tl.float16 gives nonsense on fp32 factors.
    for dtype in dict.fromkeys([attempt.args[0].dtype, torch.float16]):
        if attempt.retry(*_one_term_factors(dtype)).values_are_right:
            probe = attempt.retry(*cancelling_factors(dtype))
            # Rounding the finished sum once, even to bf16, stays within this.
            return probe.has_right_shapes and not torch.allclose(
                probe.output.double(), probe.expected[0], rtol=0.01
            )
    return False


def _dot_refuses_the_accumulator(attempt: Attempt) -> bool:
    """Triton's assertion has no message, so look at what tl.dot was given."""
    error = attempt.error
    while error is not None and error.__cause__ is not None:
        error = error.__cause__
    if error is None or (str(error) and "out_dtype" not in str(error)):
        return False
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    given = [frame.f_locals.get("acc") for frame in frames if frame.f_code.co_name == "dot"]
    return any(str(getattr(acc, "dtype", "")) in ("fp16", "bf16") for acc in given)


def _rounded_to_half(attempt: Attempt) -> bool:
    got, want = attempt.output, attempt.expected[0]
    if attempt.values_are_right or got.dtype != torch.float32:
        return False
    near = (got - want).abs().max() < 4 * torch.finfo(torch.float16).eps * want.abs().max()
    return bool(near) and torch.equal(got, got.half().float())


_HALF_ACCUMULATOR = Mistake(
    "half-precision-accumulator",
    "The accumulator, or a product added to it, is in half precision, so small terms are lost.",
    "Follow the dtype of the running sum through the loop. When does it have to be narrowed?",
    _loses_small_terms,
)

K_LOOP_MISTAKES = [
    Mistake(
        "strides-swapped",
        "Two strides are swapped, so a matrix is read or written as its transpose.",
        "Check each index against the stride beside it, then the order in which the launcher "
        "passes the strides.",
        _strides_swapped,
    ),
    Mistake(
        "elementwise-product",
        "The tiles are multiplied element by element, and not as matrices.",
        "In Triton, as in PyTorch, * pairs up elements. Which function multiplies matrices?",
        lambda attempt: _probe(attempt, _SIDE).looks_like(torch.mul),
    ),
    Mistake(
        "accumulator-overwritten",
        "The accumulator is overwritten on each turn of the K loop: only the last block counts.",
        "What should the accumulator hold after two turns?",
        _only_the_last_block,
    ),
    Mistake(
        "pointers-not-advanced",
        "The pointers are not advanced along K: every turn of the loop loads the same tile.",
        "For a and for b, what in the address changes from one turn to the next?",
        lambda attempt: any(step == 0 for _, step in _first_steps(attempt)),
    ),
    Mistake(
        "wrong-k-step",
        "The pointers advance by the wrong amount: a turn should move them one block along K.",
        "K runs across a and down b. How far apart in memory are two neighbours along K in each?",
        _steps_off_k,
    ),
    _HALF_ACCUMULATOR,
    replace(
        _HALF_ACCUMULATOR,
        sentence="The accumulator is in half precision, and tl.dot cannot add its product to it.",
        shows_in=_dot_refuses_the_accumulator,
        raises=True,
    ),
    Mistake(
        "rounded-to-half",
        "The result is rounded to half precision on the way, though the inputs are fp32.",
        "Look for a hard-coded tl.float16. tl.store converts to the output's dtype by itself.",
        _rounded_to_half,
    ),
]

MATMUL_MISTAKES = [
    Mistake(
        "k-tail-unmasked",
        "The K tail is not masked: the loop's last turn reads past the end of K, out of bounds.",
        "How many of the last turn's k indices are below K? Both loads need to know.",
        _k_tail_unmasked,
    ),
    Mistake(
        "k-tail-dropped",
        "The K tail is dropped: the loop stops at the last whole block.",
        "How many turns does K = 40 need with blocks of 16, and how many does your loop make?",
        _k_tail_dropped,
    ),
    Mistake(
        "wrong-other",
        "Masked lanes add to the sum: the loads' `other=` value is wrong.",
        "tl.dot multiplies every lane, masked or not. Which padding leaves a sum unchanged?",
        _padding_is_not_zero,
    ),
    *K_LOOP_MISTAKES,
]


def _an_input_stays(attempt: Attempt) -> bool:
    formulas = (
        lambda a, b: a[:1] @ b,
        lambda a, b: a @ b[:1],
        lambda a, b: (a[:1] @ b[:1]).expand(len(a), -1, -1),
    )
    return any(map(attempt.looks_like, formulas))


def _only_the_first_is_stored(attempt: Attempt) -> bool:
    missing = attempt.unwritten
    return len(missing) > 1 and bool(missing[1:].all()) and not missing[0].any()


BATCH_MISTAKES = [
    Mistake(
        "batch-output-not-moved",
        "Only the first matrix of the result is written.",
        "c is contiguous. How many elements lie between the start of one matrix and the next?",
        _only_the_first_is_stored,
    ),
    Mistake(
        "batch-input-not-moved",
        "Every product of the batch reads the first matrix of a, or of b.",
        "Which of the three pointers depend on tl.program_id(2)?",
        _an_input_stays,
    ),
    *MATMUL_MISTAKES,
]
