"""What any of this lesson's exercises asks for, worked out from its arguments."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Rule = Callable[[Tensor, Tensor], Tensor]  # whether the query at position i keeps the key at j


def everything(i: Tensor, j: Tensor) -> Tensor:
    return torch.ones_like(i - j, dtype=torch.bool)


def looking_back(nearest: float, furthest: float) -> Rule:
    """Keeps the keys that are from `nearest` to `furthest` places before the query."""
    return lambda i, j: (i - j >= nearest) & (i - j <= furthest)


@dataclass(frozen=True)
class Problem:
    """The batch and the heads are one dimension here."""

    q: Tensor  # (heads, M, D)
    k: Tensor  # (key heads, N, D)
    v: Tensor
    key_head: Tensor  # for each head
    scale: float
    keeps: Rule
    reach: float  # how many places back a query may look
    past: int  # the position of the first query

    @classmethod
    def of(cls, q: Tensor, k: Tensor, v: Tensor, window: int | None = None) -> "Problem":
        """A single head has no mask. With a batch and heads, the mask is causal."""
        reach = torch.inf if window is None else window - 1
        keeps = everything if q.ndim == 2 else looking_back(0, reach)
        q, k, v = (x.reshape(-1, *x.shape[-2:]) for x in (q, k, v))
        key_head = torch.arange(len(q)) // (len(q) // len(k))
        return cls(q, k, v, key_head, q.shape[-1] ** -0.5, keeps, reach, k.shape[1] - q.shape[1])

    def scores(self) -> Tensor:
        """(heads, M, N), with no mask."""
        return self.q @ self.k[self.key_head].mT * self.scale

    def solve(self) -> Tensor:
        queries, keys = torch.arange(self.q.shape[1]), torch.arange(self.k.shape[1])
        kept = self.keeps(self.past + queries[:, None], keys)
        return self.scores().masked_fill(~kept, -torch.inf).softmax(-1) @ self.v[self.key_head]


def attention(q: Tensor, k: Tensor, v: Tensor, window: int | None = None) -> Tensor:
    return Problem.of(q, k, v, window).solve().view(q.shape)
