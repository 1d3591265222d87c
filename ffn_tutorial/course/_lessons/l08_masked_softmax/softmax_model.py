"""The numbers behind the online softmax picture, computed in fp32 as a kernel would."""

from dataclasses import dataclass

import torch
from torch import Tensor

BEFORE_MAXIMUM, AFTER_MAXIMUM, AFTER_SOFTMAX = PLACES = (
    "before the maximum",
    "after the maximum",
    "after the softmax",
)


@dataclass(frozen=True)
class Turn:
    """What one chunk does: total = previous * rescale + added."""

    start: int
    stop: int
    maximum: float
    previous: float
    rescale: float
    added: float

    @property
    def total(self) -> float:
        return self.previous * self.rescale + self.added


def run_online_softmax(
    scores: Tensor, mask: Tensor, chunk: int, place: str
) -> tuple[list[Turn], Tensor]:
    """Each turn of the first pass, and the output, with the mask applied at `place`."""
    in_maximum = scores + mask if place == BEFORE_MAXIMUM else scores
    in_sum = scores if place == AFTER_SOFTMAX else scores + mask
    maximum, shift, total, turns = torch.tensor(-torch.inf), torch.tensor(0.0), 0.0, []
    for start in range(0, len(scores), chunk):
        stop = min(start + chunk, len(scores))
        raised = torch.maximum(maximum, in_maximum[start:stop].max())
        shift = raised.nan_to_num(neginf=0.0)
        rescale, added = (maximum - shift).exp(), (in_sum[start:stop] - shift).exp().sum()
        turns.append(Turn(start, stop, float(raised), total, float(rescale), float(added)))
        maximum, total = raised, turns[-1].total
    if maximum.isneginf():  # nothing is kept
        return turns, torch.zeros_like(scores)
    return turns, (scores + mask - shift).exp() / total
