"""The numbers behind the FlashAttention picture: a small head, and one column of its values."""

from dataclasses import dataclass

import torch
from torch import Tensor

TOKENS, BLOCK, WINDOW = 16, 4, 6
MASKS = ("none", "causal", "window")
FOLLOWED = 13  # the query whose scores are chosen to show a maximum that rises, rests and rises

SCORES = torch.randint(-1, 5, (TOKENS, TOKENS), generator=torch.Generator().manual_seed(0)).double()
SCORES[FOLLOWED] = torch.tensor([1, 2, 0, 1, 2, 1, 3, 2, 1, 2, 2, 0, 3, 4, 2, 3])
VALUES = torch.tensor([8, 9, 7, 8, 2, 5, 1, 3, 6, 4, 9, 5, 2, 7, 4, 6]).double()


@dataclass(frozen=True)
class Turn:
    """One query's running numbers, after the tile of keys that begins at `start`."""

    start: int
    maximum: float
    rescale: float
    weights: Tensor  # of every key so far, with this maximum. The others' are 0
    total: float
    acc: float


def kept_by(mask: str) -> Tensor:
    back = torch.arange(TOKENS)[:, None] - torch.arange(TOKENS)
    nearest = -TOKENS if mask == "none" else 0
    return (back >= nearest) & (back < (WINDOW if mask == "window" else TOKENS))


def starts_for(program: int, mask: str) -> list[int]:
    """The first key of each tile that it visits."""
    needed = kept_by(mask)[program * BLOCK : (program + 1) * BLOCK].any(0)
    return [start for start in range(0, TOKENS, BLOCK) if needed[start : start + BLOCK].any()]


def follow(query: int, mask: str) -> list[Turn]:
    scores = SCORES[query].masked_fill(~kept_by(mask)[query], -torch.inf)
    maximum, weights = scores.new_tensor(-torch.inf), torch.zeros_like(scores)
    total, acc, turns = 0.0, 0.0, []
    for start in starts_for(query // BLOCK, mask):
        tile = slice(start, start + BLOCK)
        raised = torch.maximum(maximum, scores[tile].max())
        shift = raised.nan_to_num(neginf=0.0)
        rescale = float((maximum - shift).exp())
        weights = weights * rescale
        weights[tile] = (scores[tile] - shift).exp()
        total = total * rescale + float(weights[tile].sum())
        acc = acc * rescale + float(weights[tile] @ VALUES[tile])
        turns.append(Turn(start, float(raised), rescale, weights, total, acc))
        maximum = raised
    return turns


def exact_output(query: int, mask: str) -> float:
    return float(SCORES[query].masked_fill(~kept_by(mask)[query], -torch.inf).softmax(0) @ VALUES)
