"""The parts of a decoding step, as they should be and with one thing gone wrong."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


def end_step(logits: Tensor, token: Tensor, start: Tensor, text: Tensor) -> None:
    token.copy_(logits.argmax(-1))
    start += 1
    text[start] = token


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


@dataclass(frozen=True)
class Rope:
    """Turning one token's heads, `(H, D)`. A mistake replaces one of the fields."""

    turn: Callable[[Tensor, Tensor, Tensor], Tensor] = rotate
    # Each pair's offset in a table, from the position, the pairs and D / 2.
    angles: Callable[[int, Tensor, int], Tensor] = lambda at, pairs, half: at * half + pairs

    def __call__(self, x: Tensor, cos: Tensor, sin: Tensor, start: Tensor) -> Tensor:
        half = cos.shape[1]
        offsets = self.angles(int(start), torch.arange(half), half)
        return self.turn(x, cos.flatten()[offsets], sin.flatten()[offsets])


RIGHT_ROPE, NO_ROPE = Rope(), Rope(turn=lambda x, cos, sin: x)


def rotated_heads(
    rope: Rope, h: Tensor, w: Tensor, cos: Tensor, sin: Tensor, start: Tensor
) -> Tensor:
    return rope((h @ w).view(-1, 2 * cos.shape[1]), cos, sin, start)[None, :, None]


@dataclass(frozen=True)
class Append:
    """Writing one token's keys and values, `(H_kv, D)` each, into the caches."""

    shift: Callable[[int], int] = lambda at: at  # the row, from the position
    # The distance between heads and that between rows, from H_kv, the capacity and D.
    strides: Callable[[int, int, int], tuple[int, int]] = lambda _, rows, D: (rows * D, D)
    swapped: bool = False

    def __call__(
        self, k: Tensor, v: Tensor, start: Tensor, k_cache: Tensor, v_cache: Tensor
    ) -> None:
        _, heads, capacity, width = k_cache.shape
        to_head, to_row = self.strides(heads, capacity, width)
        offsets = torch.arange(heads)[:, None] * to_head + torch.arange(width)
        offsets += self.shift(int(start)) * to_row
        if self.swapped:
            k, v = v, k
        k_cache.view(-1)[offsets], v_cache.view(-1)[offsets] = k, v


@dataclass(frozen=True)
class Qkv:
    q: Rope = RIGHT_ROPE
    k: Rope = RIGHT_ROPE
    v: Rope = NO_ROPE
    append: Append = Append()

    def __call__(
        self,
        h: Tensor,
        w_qkv: Tensor,
        cos: Tensor,
        sin: Tensor,
        start: Tensor,
        k_cache: Tensor,
        v_cache: Tensor,
    ) -> Tensor:
        _, key_heads, _, width = k_cache.shape
        heads = (h @ w_qkv).view(-1, width)
        parts = heads.split([len(heads) - 2 * key_heads, key_heads, key_heads])
        ropes = zip((self.q, self.k, self.v), parts, strict=True)
        q, k, v = (rope(x, cos, sin, start) for rope, x in ropes)
        self.append(k, v, start, k_cache, v_cache)
        return q[None, :, None]


@dataclass(frozen=True)
class Attend:
    """One query's attention over the filled part of a cache."""

    rows: Callable[[int, int], int] = lambda length, capacity: length  # that are read
    zeros: Callable[[int, int], int] = lambda length, capacity: 0  # keys of zeros that count too
    key_head: Callable[[Tensor, int, int], Tensor] = lambda head, H, H_kv: head // (H // H_kv)
    scale: Callable[[int], float] = lambda D: D**-0.5
    heads_are_packed: bool = False  # as if the capacity were the length
    weigh: Callable[[Tensor], Tensor] = lambda scores: scores.softmax(-1)

    def __call__(self, q: Tensor, k_cache: Tensor, v_cache: Tensor, lengths: Tensor) -> Tensor:
        (_, key_heads, capacity, width), heads, length = k_cache.shape, q.shape[1], int(lengths)

        def filled(cache: Tensor) -> Tensor:
            if self.heads_are_packed:
                cache = cache.view(-1, width)[: key_heads * length].view(1, -1, length, width)
            rows = cache[:, :, : self.rows(length, capacity)]
            rows = rows[:, self.key_head(torch.arange(heads), heads, key_heads)]
            return torch.nn.functional.pad(rows, (0, 0, 0, self.zeros(length, capacity)))

        return self.weigh(q @ filled(k_cache).mT * self.scale(width)) @ filled(v_cache)
