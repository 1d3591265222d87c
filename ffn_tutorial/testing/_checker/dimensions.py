"""An example's dimensions: equal sizes are one, and the reference says how each may change."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .expected import OnTheCpu, as_given
from .indices import is_index_like, resized_indices
from .spec import Example, Exercise
from .tensor_source import corner_of, other_number, tensor_source, view_source
from .trials import ORDINARY, Sizes, Style, Trial

_SMALL = 3  # and 5, 7 and so on: odd and unlike, so that no size can stand in for another
_MOST_STEPS = 6
_NOT_A_SIZE = re.compile(r"^dims?$|axis|seed|block|tile|warps|stages|chunk|group", re.IGNORECASE)


@dataclass(frozen=True)
class _Dimension:
    size: int  # in the example
    step: int = 1
    scaled: tuple[int, ...] = ()  # other sizes that keep their ratio to it, as 2d does to d
    shifted: tuple[int, ...] = ()  # or their difference, as n + 1 offsets do to n rows
    ties_numbers: bool = True  # whether an int argument of the same value is this size too


class ExampleFamily:
    """Inputs like an example's, in any sizes that its reference accepts."""

    def __init__(self, exercise: Exercise, example: Example) -> None:
        self._exercise, self._args = exercise, exercise.cases[0].make()
        self.tensors = {i: x for i, x in enumerate(self._args) if isinstance(x, Tensor)}
        self.reference = OnTheCpu()  # what it was seen to do
        self.names: dict[int, str] = {}  # of each size
        for position, x in self.tensors.items():
            for axis, size in enumerate(x.shape):
                if size > 1:
                    self.names.setdefault(size, f"{exercise.parameters[position]}.shape[{axis}]")
        self._dimensions: dict[str, _Dimension] = {}
        self._indexes: dict[int, int] = {}  # the size that each index tensor is known to index
        self.small: Sizes = {}
        self.most: Sizes = {}
        self._accepts({}, most_elements=2**18)
        if "sizes" in example.vary:
            self._find_dimensions()
            self._find_what_is_indexed()
        self.given = {self.names[size]: sizes for size, sizes in example.sizes.items()}
        for size in example.sizes:
            self._dimensions.setdefault(self.names[size], _Dimension(size))
        self.original: Sizes = {name: d.size for name, d in self._dimensions.items()}
        self.steps: Sizes = {n: d.step for n, d in self._dimensions.items() if n not in self.given}
        self.small = {**self.small, **{name: self.original[name] for name in self.given}}

    @property
    def fixed(self) -> list[str]:
        """The dimensions that cannot change."""
        free = {s for d in self._dimensions.values() for s in (d.size, *d.scaled, *d.shifted)}
        return [name for size, name in self.names.items() if size not in free]

    @property
    def dtype(self) -> torch.dtype | None:
        return next((x.dtype for x in self.tensors.values() if x.is_floating_point()), None)

    def trial(self, label: str, sizes: Sizes, style: Style) -> Trial:
        resized = self._resized(sizes)
        lines: list[str] = []
        for position, name in enumerate(self._exercise.parameters):
            if position in self.tensors:
                lines += self._tensor_lines(position, name, resized, style)
            elif position in style.values:
                lines.append(f"{name} = {other_number(self._args[position])}")
            elif (number := self._tied_number(position, resized)) != self._args[position]:
                lines.append(f"{name} = {number}")
        return Trial(label, sizes=sizes, style=style, source="\n".join(lines))

    def elements(self, sizes: Sizes) -> int:
        resized = self._resized(sizes)
        return sum(math.prod(self._shape(x, resized)) for x in self.tensors.values())

    def _resized(self, sizes: Sizes) -> dict[int, int]:
        resized = {size: size for size in self.names}
        for name, new in sizes.items():
            dimension = self._dimensions[name]
            old = dimension.size
            resized |= {size: size * new // old for size in (old, *dimension.scaled)}
            resized |= {size: size + new - old for size in dimension.shifted}
        return resized

    @staticmethod
    def _shape(x: Tensor, resized: dict[int, int]) -> list[int]:
        return [resized.get(size, size) for size in x.shape]

    def _tensor_lines(
        self, position: int, name: str, resized: dict[int, int], style: Style
    ) -> Iterator[str]:
        x = self.tensors[position]
        shape, indices = self._shape(x, resized), None
        if is_index_like(x):
            indexes = self._indexes.get(position)
            indices = resized_indices(x, resized, indexes, self.reference.scatters)
        dtype = style.dtype if style.dtype and x.dtype == self.dtype else x.dtype
        values, is_output = style.values.get(position, ""), position in self._exercise.mutates
        yield f"{name} = {tensor_source(corner_of(x), shape, dtype, values, indices, is_output)}"
        # A launcher may be written for the example's own layout, such as linear.weight.T.
        is_transposed = x.ndim > 1 and not x.is_contiguous() and x.mT.is_contiguous()
        if layout := style.layouts.get(position, "transposed" * is_transposed):
            yield f"{name} = {view_source(name, layout, shape, position)}"

    def _tied_number(self, position: int, resized: dict[int, int]) -> Any:
        number = self._args[position]
        if type(number) is not int or _NOT_A_SIZE.search(self._exercise.parameters[position]):
            return number
        if number in resized:
            dimension = self._dimensions.get(self.names[number])
            return resized[number] if dimension is None or dimension.ties_numbers else number
        whole = (x for x in self.tensors.values() if x.numel() == number > 1)
        return next((math.prod(self._shape(x, resized)) for x in whole), number)

    def _accepts(self, sizes: Sizes, most_elements: float = math.inf) -> bool:
        if self.elements(sizes) > most_elements:
            return False
        try:
            args = (
                self.trial("", sizes, ORDINARY).arguments(self._exercise) if sizes else self._args
            )
            as_given(self._exercise, args, self.reference)
        except Exception:
            return False
        return True

    def _find_dimensions(self) -> None:
        # In the example's own order of size, since one may have to stay below another.
        small = {name: _SMALL + 2 * sorted(self.names).index(n) for n, name in self.names.items()}
        self._dimensions = {name: _Dimension(size) for size, name in self.names.items()}
        # Asking twice rules out luck, such as a size of 1 that broadcasts.
        if self._accepts(small) and self._accepts({name: n + 4 for name, n in small.items()}):
            self.small = small
            return
        self._dimensions = {}
        for size in sorted(self.names, reverse=True):
            name = self.names[size]
            for dimension in self._ways_to_change(size) if name in self.fixed else ():
                self._dimensions[name] = dimension
                tries = [{**self.small, name: (small[name] + n) * dimension.step} for n in (0, 4)]
                if all(map(self._accepts, tries)):
                    self.small = tries[0]
                    break
                del self._dimensions[name]

    def _ways_to_change(self, size: int) -> list[_Dimension]:
        free = [s for s, name in self.names.items() if name in self.fixed and s != size]
        related = tuple(s for s in free if size // math.gcd(size, s) <= 8)
        groups = [_Dimension(size), *(_Dimension(size, scaled=(s,)) for s in related)]
        groups += [_Dimension(size, shifted=(s,)) for s in free if abs(size - s) == 1]
        groups += [_Dimension(size, scaled=related)] * (len(related) > 1)
        if any(type(number) is int and number == size for number in self._args):
            groups += [replace(group, ties_numbers=False) for group in groups]
        ways = []
        for group in groups:
            least = size // math.gcd(size, *group.scaled)
            steps = [step for step in range(least, size + 1, least) if size % step == 0]
            ways += [replace(group, step=step) for step in steps[:_MOST_STEPS]]
        return ways

    def _find_what_is_indexed(self) -> None:
        """An index may reach the end of its dimension, and the reference refuses one past it."""
        resized = self._resized(self.small)
        for position, x in self.tensors.items():
            candidates = sorted(s for s in self.names if s > x.max()) if is_index_like(x) else []
            for size in candidates:
                end = resized[size]
                if self._accepts_index(position, end - 1) and not self._accepts_index(
                    position, end
                ):
                    self._indexes[position] = size
                    break

    def _accepts_index(self, position: int, index: int) -> bool:
        try:
            args = self.trial("", self.small, ORDINARY).arguments(self._exercise)
            args[position].fill_(index)
            as_given(self._exercise, args)
        except Exception:
            return False
        return True
