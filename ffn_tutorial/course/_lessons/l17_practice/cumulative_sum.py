"""Problem 5: a cumulative sum along rows."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Budget, Case, Exercise, Growth, Mistake, Workload, placeholder
from .common import TOO_WIDE, gives, gives_in_blocks, values


def _carrying(carry: Callable[[Tensor], Tensor]) -> Callable[[Attempt], bool]:
    """carry: from the blocks' own scans, (M, blocks, block), what each hands to the next."""

    def formula(block: int, x: Tensor) -> Tensor:
        width = x.shape[-1]
        scans = F.pad(x, (0, -width % block)).unflatten(-1, (-1, block)).cumsum(-1)
        handed_on = F.pad(carry(scans), (1, -1))
        return (scans + handed_on[..., None]).flatten(-2)[:, :width]

    return gives_in_blocks(formula)


def _ones_after_a_large_value() -> tuple[Tensor]:
    """In fp16, 2048 + 1 is 2048."""
    x = torch.ones(2, 60, dtype=torch.float16)
    x[:, 0] = 2048
    return (x,)


CUMULATIVE_SUM = Exercise(
    "cumulative_sum",
    ("x",),
    lambda x: x.cumsum(-1),
    cases=[
        Case("rows that do not fill a block", lambda: (values(3, 13),)),
        Case("the first columns of a wider matrix", lambda: (values(3, 29)[:, :13],)),
        Case("in fp16, ones after a large value", _ones_after_a_large_value),
        Case("bf16", lambda: (values(2, 50, dtype=torch.bfloat16),)),
        Case("long rows", lambda: (values(2, 9000),)),
        Case("thousands of blocks", lambda: (values(2, 5_000_011),), compiled_only=True),
    ],
    mistakes=[
        Mistake(
            "exclusive-scan",
            "Each sum stops just short of its own element.",
            "The first value of a row's result is the row's first value, and not 0.",
            gives(lambda x: x.cumsum(-1) - x),
        ),
        Mistake(
            "carry-missing",
            "The sum starts again from zero in every block.",
            "tl.cumsum sees one block. Which one number does a block need from all those before it?",
            _carrying(lambda scans: 0 * scans[..., -1]),
        ),
        Mistake(
            "carry-overwritten",
            "Each block gets the total of the one block before it, and not of all of them.",
            "What should be added to the third block of a row? What do you add?",
            _carrying(lambda scans: scans[..., -1]),
        ),
        Mistake(
            "carry-is-the-maximum",
            "A block hands on its largest running sum, which is its last only if nothing is negative.",
            "A block cannot be indexed. Which reduction of its inputs equals its last running sum?",
            _carrying(lambda scans: scans.amax(-1).cumsum(-1)),
        ),
    ],
    grows=Growth(lambda M, N: (values(M, N),), {"M": 3, "N": 5}, far={"N": TOO_WIDE}),
    fp32="all",
    realistic=Workload(lambda: (placeholder(4, 2**22, dtype=torch.float32),), rereads=True),
)

LEVELS = [CUMULATIVE_SUM, CUMULATIVE_SUM.with_budget(Budget(traffic=1.75))]
