"""One input to try, as plain data, so that each worker can make the same tensors from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor

from .call import Setting
from .spec import Exercise, Growth

Sizes = Mapping[str, int]
_FAR = 70_000  # more than a grid's second axis takes, and than any tile can hold


@dataclass(frozen=True)
class Style:
    """How made inputs differ from ordinary ones. The mappings' keys are positions."""

    dtype: torch.dtype | None = None
    layouts: Mapping[int, str] = field(default_factory=dict)
    values: Mapping[int, str] = field(default_factory=dict)
    like: int | None = None  # a case whose dtypes and strides they take


ORDINARY = Style()


@dataclass(frozen=True)
class Trial:
    label: str
    case: int | None = None  # one of the exercise's own. Without it, the input is made
    sizes: Sizes = field(default_factory=dict)
    style: Style = ORDINARY
    source: str = ""  # Python that makes the inputs, if they come from an example
    setting: Setting = field(default_factory=Setting)
    topic: str = ""  # what is varied: a dimension, "strides", "values" or "dtypes"
    is_extreme: bool = False  # whether a block that follows its size may outgrow any GPU

    def arguments(self, exercise: Exercise) -> tuple[Any, ...]:
        torch.manual_seed(self.case or 0)
        if self.case is not None:
            return exercise.cases[self.case].make()
        if exercise.grows is None:
            made = dict(zip(exercise.parameters, exercise.cases[0].make(), strict=True))
            made |= {"torch": torch, "device": "cpu"}
            exec(self.source, made)
            return tuple(made[name] for name in exercise.parameters)
        args = exercise.grows.make(**self.sizes)
        if self.style.like is None:
            return args
        return tuple(map(_like, args, exercise.cases[self.style.like].make()))


class Family(Protocol):
    """Inputs of any size."""

    small: Sizes  # where growing starts, for every dimension
    steps: Sizes  # the dimensions that may grow, and what their sizes must be multiples of
    most: Sizes

    def trial(self, label: str, sizes: Sizes, style: Style) -> Trial: ...


class LessonFamily:
    def __init__(self, growth: Growth) -> None:
        self.small: Sizes = growth.small
        self.steps: Sizes = dict.fromkeys(growth.small, 1)
        self.most: Sizes = growth.most
        self.far: Sizes = {**dict.fromkeys(growth.small, _FAR), **growth.most, **growth.far}
        self.least: Sizes = {name: growth.least.get(name, 1) for name in growth.small}

    def trial(self, label: str, sizes: Sizes, style: Style) -> Trial:
        return Trial(label, sizes=sizes, style=style)


def layout_of(x: Any) -> tuple[Any, ...] | None:
    """The dtype, the dimensions from outermost to innermost, and whether each leaves gaps."""
    if not isinstance(x, Tensor):
        return None
    if x.is_contiguous() or 0 in x.stride():
        return x.dtype, (), ()
    order = sorted(range(x.ndim), key=x.stride().__getitem__, reverse=True)
    packed = [*(x.stride(d) * x.shape[d] for d in order[1:]), 1]
    gaps = [x.stride(d) > step for d, step in zip(order, packed, strict=True)]
    return x.dtype, tuple(order), tuple(gaps)


def _like(x: Any, pattern: Any) -> Any:
    if not isinstance(x, Tensor) or not (layout := layout_of(pattern)):
        return x
    dtype, order, gaps = layout
    if len(order) != x.ndim:
        return x.to(dtype)
    strides, span = [0] * x.ndim, 1
    for d, has_gaps in zip(reversed(order), reversed(gaps), strict=True):
        strides[d] = span + has_gaps * (3 if span > 1 else 1)
        span = strides[d] * x.shape[d]
    return torch.randn(span).to(dtype).as_strided(x.shape, strides).copy_(x)
