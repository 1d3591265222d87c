"""Problem 4: dropout from a seed."""

import numpy as np
import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Budget, Case, Exercise, Growth, Mistake, Workload, placeholder
from .common import TOO_WIDE, gives, gives_in_blocks, values

# Philox-4x32, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011).
_ROUNDS = 10
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_TO_UNIT = np.float32(2.0**-31 - 2.0**-55)  # the largest that keeps every result below 1


def _multiply(words: np.ndarray, by: np.uint64) -> tuple[np.ndarray, np.ndarray]:
    """The high and low words of each product."""
    product = words.astype(np.uint64) * by
    return (product >> np.uint64(32)).astype(np.uint32), product.astype(np.uint32)


def uniform(seed: int, count: int) -> Tensor:
    """`tl.rand(seed, i)` for each i below `count`, bit for bit. The seed fits in 32 bits."""
    a = np.arange(count, dtype=np.uint32)
    b = c = d = np.zeros_like(a)
    for turn in range(_ROUNDS):
        key_a = np.uint32((seed + turn * _KEY_STEPS[0]) % 2**32)
        key_c = np.uint32(turn * _KEY_STEPS[1] % 2**32)
        high_a, low_a = _multiply(a, _MULTIPLIERS[0])
        high_c, low_c = _multiply(c, _MULTIPLIERS[1])
        a, b, c, d = high_c ^ b ^ key_a, low_c, high_a ^ d ^ key_c, low_a
    magnitude = np.minimum(a, ~a)
    return torch.from_numpy(magnitude.astype(np.float32) * _TO_UNIT)


def _keeping(x: Tensor, p: float, kept: Tensor) -> Tensor:
    return torch.where(kept.view(x.shape), x / (1 - p), 0.0)


def seeded_dropout(x: Tensor, p: float, seed: int) -> Tensor:
    return _keeping(x, p, uniform(seed, x.numel()) >= p)


def _same_in_every_block(block: int, x: Tensor, p: float, seed: int) -> Tensor:
    return _keeping(x, p, uniform(seed, block)[torch.arange(x.numel()) % block] >= p)


def _drops_other_elements(attempt: Attempt) -> bool:
    x, p, _ = attempt.args
    kept = attempt.output != 0
    return bool(kept.any()) and attempt.is_near([_keeping(x.double(), p, kept)])


SEEDED_DROPOUT = Exercise(
    "seeded_dropout",
    ("x", "p", "seed"),
    seeded_dropout,
    cases=[
        Case("less than one block", lambda: (values(29), 0.25, 7)),
        Case("a matrix, and the largest seed", lambda: (values(5, 13), 0.5, 2**31 - 1)),
        Case("nothing to drop", lambda: (values(29), 0.0, 1)),
        Case("three dimensions", lambda: (values(2, 3, 21), 0.9, 0)),
        Case("half precision", lambda: (values(45, dtype=torch.float16), 0.1, 2024)),
        Case("bf16", lambda: (values(45, dtype=torch.bfloat16), 0.3, 1)),
    ],
    mistakes=[
        Mistake(
            "not-rescaled",
            "The right elements are kept, but they are not divided by 1 - p.",
            "Dropout must leave each element's expected value unchanged.",
            gives(
                lambda x, p, seed: seeded_dropout(x, p, seed) * (1 - p),
                lambda x, p, seed: seeded_dropout(x, p, seed) * (1 - p) ** 2,
                lambda x, p, seed: seeded_dropout(x, p, seed) * (1 - p) / (p or 1),
            ),
        ),
        Mistake(
            "keeps-the-dropped",
            "The elements that should be dropped are kept, and the others are dropped.",
            "`p` is the chance of being dropped. What does your comparison keep when it is 0?",
            gives(lambda x, p, seed: _keeping(x, p, uniform(seed, x.numel()) < p)),
        ),
        Mistake(
            "same-numbers-in-every-block",
            "Every block drops the same lanes: each program draws the same random numbers.",
            "tl.rand has no state. What in its arguments differs from one program to the next?",
            gives_in_blocks(_same_in_every_block),
        ),
        Mistake(
            "other-random-numbers",
            "The kept values are right, but they are not the elements that the statement keeps.",
            "Give tl.rand the seed as it came, and each element's index in the whole tensor.",
            _drops_other_elements,
        ),
    ],
    grows=Growth(lambda n: (values(n), 0.25, 12345), {"n": 13}, far={"n": TOO_WIDE}),
    fp32="all",
    realistic=Workload(lambda: (placeholder(8192, 4096), 0.1, 12345)),
)

LEVELS = [SEEDED_DROPOUT, SEEDED_DROPOUT.with_budget(Budget())]
