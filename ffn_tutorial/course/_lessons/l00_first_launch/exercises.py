"""Lesson 00's exercises. Masks come later, so every length is a multiple of 1024."""

import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Case, Exercise, Growth, Mistake, Workload, placeholder

_WHOLE_BLOCKS = [
    Case("a short vector", lambda: (torch.randn(1024),)),
    Case("a longer vector", lambda: (torch.randn(3 * 1024),)),
]
# Here n counts runs of 1024. The far one is more than Triton allows in one block.
_ANY_MULTIPLE = Growth(lambda n: (torch.randn(1024 * n),), {"n": 1}, far={"n": 1025})
_REALISTIC = Workload(lambda: (placeholder(2**24, dtype=torch.float32),))


def _reversed_within_blocks(attempt: Attempt) -> bool:
    return any(
        attempt.looks_like(lambda x, block=2**power: x.view(-1, block).flip(1).flatten())
        for power in range(1, 11)
    )


def _mirrored_one_too_far(attempt: Attempt) -> bool:
    """Lane 0 points just past the end, and no other lane strays."""
    n = attempt.args[0].numel()
    return [a.offsets[a.outside].tolist() for a in attempt.strays] == [[n]]


_UNCHANGED = Mistake(
    "input-copied",
    "The output is a plain copy of the input.",
    "Compare what you store, and where you store it, with the formula.",
    lambda attempt: attempt.looks_like(Tensor.clone),
)

# The general hint for a stray address asks for a mask, which this lesson neither has nor needs.
_STRAYS = Mistake(
    "offsets-out-of-bounds",
    "Some offsets are out of bounds: they point outside the tensor.",
    "Write down the offsets of the first program and of the last. Do they run from 0 to n - 1?",
    lambda attempt: bool(attempt.strays),
)

SQUARE_BLOCKS = Exercise(
    "square_blocks",
    ("x",),
    torch.square,
    _WHOLE_BLOCKS,
    [_UNCHANGED, _STRAYS],
    grows=_ANY_MULTIPLE,
    realistic=_REALISTIC,
)

REVERSE_VECTOR = Exercise(
    "reverse_vector",
    ("x",),
    lambda x: x.flip(0),
    _WHOLE_BLOCKS,
    mistakes=[
        _UNCHANGED,
        Mistake(
            "reversed-within-blocks",
            "Each block is reversed, but the blocks themselves are still in their old order.",
            "The first block of the output comes from the last block of the input. What does a "
            "program need to know to find that?",
            _reversed_within_blocks,
        ),
        Mistake(
            "off-by-one",
            "The mirrored offsets are off by one, so one lane is out of bounds.",
            "What is the offset of the last element of a vector of n?",
            _mirrored_one_too_far,
        ),
        _STRAYS,
    ],
    grows=_ANY_MULTIPLE,
    realistic=_REALISTIC,
)

NEGATE_BLOCKS = Exercise(
    "negate_blocks",
    ("x",),
    torch.neg,
    _WHOLE_BLOCKS,
    [_UNCHANGED, _STRAYS],
    grows=_ANY_MULTIPLE,
    realistic=_REALISTIC,
)

CHAIN_BYTES = Exercise(
    "chain_bytes",
    ("n", "itemsize"),
    lambda n, itemsize: (7 * n * itemsize, 2 * n * itemsize),
    cases=[
        Case("ten fp32 values", lambda: (10, 4)),
        Case("a thousand fp16 values", lambda: (1000, 2)),
    ],
    mistakes=[
        Mistake(
            "elements-not-bytes",
            "These are counts of elements, and the question asks for bytes.",
            "One of the two arguments is not used yet.",
            lambda attempt: attempt.looks_like(lambda n, itemsize: (7 * n, 2 * n)),
        ),
        Mistake(
            "writes-not-counted",
            "Only the reads are counted, but writing a result moves bytes too.",
            "Where does each kernel leave its result?",
            lambda attempt: attempt.looks_like(lambda n, size: (4 * n * size, n * size)),
        ),
        Mistake(
            "second-input-not-counted",
            "One read is missing from the three separate kernels.",
            "How many tensors does the last of them read?",
            lambda attempt: attempt.looks_like(lambda n, size: (6 * n * size, 2 * n * size)),
        ),
        Mistake(
            "input-read-twice",
            "The fused kernel is charged for reading x twice.",
            "Once a block has been loaded, what does it cost to use it again?",
            lambda attempt: attempt.looks_like(lambda n, size: (7 * n * size, 3 * n * size)),
        ),
    ],
    needs_kernel=False,
)

EXERCISES = [SQUARE_BLOCKS, REVERSE_VECTOR, NEGATE_BLOCKS, CHAIN_BYTES]
