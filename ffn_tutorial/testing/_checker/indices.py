"""Integer tensors that stay valid when the dimensions that they point into change."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Indices:
    """Whole numbers from `low` to `high`."""

    pattern: str  # "any", "sorted", "distinct", "distinct rows", "range", "offsets" or "counts"
    low: int
    high: int
    marker: int | None  # a negative value that stands for none, such as -100

    def source(self, shape: tuple[int, ...]) -> str:
        count, end = math.prod(shape), self.high + 1
        drawn = f"torch.randint({self.low}, {end}, {shape})"
        uneven = f"(torch.linspace(0, 1, {count + (self.pattern == 'counts')}) ** 2 * {self.high})"
        text = {
            "any": drawn,
            "sorted": f"{drawn}.sort().values",
            "distinct": f"torch.randperm({end})[:{count}].view({shape})",
            "distinct rows": f"torch.rand({(*shape[:-1], end)}).argsort()[..., :{[1, *shape][-1]}]"
            ".contiguous()",
            "range": f"torch.arange({count}).view({shape})",
            "offsets": f"{uneven}.long()",
            "counts": f"{uneven}.long().diff()",
        }[self.pattern]
        if self.marker is None:
            return text
        return f"{text}.masked_fill(torch.rand({shape}) < 0.2, {self.marker})"


def is_index_like(x: Tensor) -> bool:
    """Several negative values, or a narrow dtype, mean data and not places."""
    is_wide = x.dtype in (torch.int32, torch.int64) and x.numel() > 0
    return is_wide and bool(x.max() >= 0) and x[x < 0].unique().numel() <= 1


def resized_indices(
    example: Tensor, resized: Mapping[int, int], indexes: int | None, scatters: bool
) -> Indices:
    """resized: each of the example's sizes, and what it becomes.

    indexes: the size that these are known to index, if one is.
    scatters: whether the reference writes through indices, so that repeats would be ambiguous.
    """
    valid = example[example >= 0]
    low, high = int(valid.min()), int(valid.max())
    marker = int(example.min()) if valid.numel() < example.numel() else None
    pattern = _pattern(example, valid, resized, scatters)
    if pattern in ("offsets", "counts"):
        total = high if pattern == "offsets" else int(valid.sum())
        return Indices(pattern, 0, resized[total], None)
    if indexes is None and pattern.startswith("distinct") and high + 1 in resized:
        indexes = high + 1
    if indexes is not None:
        return Indices(pattern, 0, resized[indexes] - 1, marker)
    # They may be places in, or lengths of, any dimension that is long enough.
    limits = [new - (high < old) for old, new in resized.items() if high <= old and new < old]
    is_constant, high = low == high, min([high, *limits])
    return Indices(pattern, high if is_constant else min(low, high, 1), high, marker)


def _pattern(example: Tensor, valid: Tensor, sizes: Collection[int], scatters: bool) -> str:
    count, flat = example.numel(), example.flatten()
    if count < 2:
        return "any"
    if torch.equal(flat.long(), torch.arange(count)):
        return "range"
    is_sorted = example.ndim == 1 and bool((flat.diff() >= 0).all()) and bool(flat[0] < flat[-1])
    if is_sorted and flat[0] == 0 and int(flat[-1]) in sizes:
        return "offsets"
    if example.ndim == 1 and len(valid) == count and int(flat.sum()) in sizes and not scatters:
        return "counts"
    if valid.unique().numel() == len(valid) and (scatters or int(valid.max()) == count - 1):
        return "distinct"
    rows_are_distinct = example.ndim > 1 and bool(example.sort().values.diff().all())
    if rows_are_distinct and (scatters or int(valid.max()) == example.shape[-1] - 1):
        return "distinct rows"
    return "sorted" if is_sorted and count > 3 else "any"
