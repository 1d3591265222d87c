"""Attention's gradients from `lse` and `delta`, as they should be and with one step gone wrong.

Tokens run along the last dimension but one, and any dimensions before that are heads.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Gradients = tuple[Tensor, Tensor, Tensor]  # dq, dk, dv


def scores_of(q: Tensor, k: Tensor, scale: float) -> Tensor:
    return scale * q @ k.mT


def log_sum_exp(q: Tensor, k: Tensor, scale: float) -> Tensor:
    return scores_of(q, k, scale).logsumexp(-1)


def is_past(n_tokens: int) -> Tensor:
    """The causal mask: True where a query may look at a key."""
    return torch.ones(n_tokens, n_tokens, dtype=torch.bool).tril()


def _weights(scores: Tensor, lse: Tensor) -> Tensor:
    return (scores - lse[..., None]).exp()


def _through_softmax(p: Tensor, dp: Tensor, delta: Tensor) -> Tensor:
    return p * (dp - delta[..., None])


@dataclass(frozen=True)
class Backward:
    """The right backward pass. A mistake replaces one of its steps."""

    weights: Callable[[Tensor, Tensor], Tensor] = _weights  # P, from the scores and lse
    ds: Callable[[Tensor, Tensor, Tensor], Tensor] = _through_softmax  # from P, dP and delta
    scales_in_scores: int = 1  # how often `scale` is a factor
    scales: tuple[int, int, int] = (1, 1, 0)  # and how often in dq, dk and dv
    turned: tuple[str, ...] = ()  # the gradients whose tile is the wrong way round
    swaps_q_and_k: bool = False  # in the last products
    # How often each pair of a query and a key counts, given the number of tokens.
    counts: Callable[[int], Tensor] | None = None

    def __call__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        dout: Tensor,
        lse: Tensor,
        delta: Tensor,
        scale: float,
    ) -> Gradients:
        p = self.weights(scores_of(q, k, scale**self.scales_in_scores), lse)
        if self.counts:
            counts = self.counts(q.shape[-2])
            p = torch.where(counts != 0, p * counts, 0)
        ds = self.ds(p, dout @ v.mT, delta)
        if self.swaps_q_and_k:
            q, k = k, q
        products = {"dq": (ds, k), "dk": (ds.mT, q), "dv": (p.mT, dout)}
        dq, dk, dv = (
            scale**power * (tile.mT if name in self.turned else tile) @ rows
            for power, (name, (tile, rows)) in zip(self.scales, products.items(), strict=True)
        )
        return dq, dk, dv


# Each exercise's result, from a backward pass and that exercise's arguments.


def tile_shares(
    backward: Backward,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dout: Tensor,
    out: Tensor,
    lse: Tensor,
    scale: float,
) -> Gradients:
    return backward(q, k, v, dout, lse, (dout * out).sum(-1), scale)


def only_dv(
    backward: Backward, q: Tensor, k: Tensor, dout: Tensor, lse: Tensor, scale: float
) -> Tensor:
    """dv needs neither v nor delta."""
    return backward(q, k, torch.zeros_like(k), dout, lse, torch.zeros_like(lse), scale)[2]
