"""Problem 8: a causal depthwise convolution."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ....testing._checker.spec import Budget, Case, Exercise, Growth, Mistake, Workload, placeholder
from .common import gives, gives_in_blocks, values

Inputs = tuple[Tensor, Tensor]


def causal_conv(x: Tensor, weight: Tensor, ahead: int = 0) -> Tensor:
    """A faulty kernel's window reaches so many steps `ahead`."""
    width = weight.shape[-1]
    windows = F.pad(x, (0, 0, width - 1 - ahead, ahead)).unfold(1, width, 1)
    return (windows * weight).sum(-1)


def _each_block_alone(block: int, x: Tensor, weight: Tensor) -> Tensor:
    return torch.cat([causal_conv(part, weight) for part in x.split(block, dim=1)], dim=1)


def _as_one_sequence(x: Tensor, weight: Tensor) -> Tensor:
    return causal_conv(x.flatten(0, 1)[None], weight).view(x.shape)


def _inputs(B: int, T: int, C: int, W: int = 4, dtype: torch.dtype = torch.float32) -> Inputs:
    return values(B, T, C, dtype=dtype), values(C, W, dtype=dtype)


CAUSAL_CONV = Exercise(
    "causal_conv",
    ("x", "weight"),
    causal_conv,
    cases=[
        Case("one short sequence", lambda: _inputs(1, 7, 5)),
        Case("a batch, and a window of 3", lambda: _inputs(3, 6, 5, W=3)),
        Case("sequences shorter than the window", lambda: _inputs(3, 2, 9)),
        Case("a window of 1", lambda: _inputs(2, 3, 5, W=1)),
        Case("half precision, and a window of 2", lambda: _inputs(2, 5, 9, 2, torch.float16)),
        Case("bf16", lambda: _inputs(2, 5, 9, dtype=torch.bfloat16)),
    ],
    mistakes=[
        Mistake(
            "weights-reversed",
            "The weights are applied in reverse order.",
            "Which column of `weight` multiplies the current token, the first or the last?",
            gives(lambda x, weight: causal_conv(x, weight.flip(-1))),
        ),
        Mistake(
            "window-misplaced",
            "The window is shifted in time: it does not end at the current token.",
            "Write out the steps that output t reads. The latest of them must be t itself.",
            gives(*(lambda x, w, ahead=ahead: causal_conv(x, w, ahead) for ahead in (-1, 1, 2, 3))),
        ),
        Mistake(
            "sequences-leak",
            "A sequence's first outputs read the end of the sequence before it.",
            "Such an address is inside the tensor, and still wrong. Which index must not be negative?",
            gives(_as_one_sequence),
        ),
        Mistake(
            "history-lost",
            "The window is empty at the start of every block, as if a new sequence began there.",
            "A block's first outputs need tokens from the block before. Does anything load them?",
            gives_in_blocks(_each_block_alone),
        ),
    ],
    grows=Growth(_inputs, {"B": 2, "T": 5, "C": 3}, most={"B": 1024, "C": 8192}),
    fp32="all",
    realistic=Workload(lambda: (placeholder(4, 2048, 4096), placeholder(4096, 4))),
)

LEVELS = [CAUSAL_CONV, CAUSAL_CONV.with_budget(Budget(traffic=2.75))]
