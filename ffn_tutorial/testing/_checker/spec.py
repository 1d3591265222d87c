"""How an exercise is described to the checker."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch

from .arguments import Arguments


@dataclass(frozen=True)
class Case:
    """One input. `make` returns the arguments, on the CPU; torch's generator is seeded first."""

    label: str  # why this input is here, such as "a row wider than one block"
    make: Callable[[], tuple[Any, ...]]
    compiled_only: bool = False  # bf16, or too large to interpret

    def plus(self, argument: Any) -> "Case":
        """The same input, with one more argument at the end."""
        return replace(self, make=lambda: (*self.make(), argument))


@dataclass(frozen=True)
class Mistake:
    """A mistake that learners make, and how to tell it from a failed attempt's behaviour."""

    cause: str  # a stable name, such as "eps-missing"
    sentence: str  # the likely cause, in one sentence
    hint: str  # a nudge, never the answer
    shows_in: Callable[[Any], bool]  # given the Attempt
    raises: bool = False  # whether it shows in an attempt that raised, and not in one that returned


@dataclass(frozen=True)
class Growth:
    """Inputs of any size, so that the checker can outgrow whatever blocks an answer uses."""

    make: Callable[..., tuple[Any, ...]]  # given each size by name; as a Case's otherwise
    small: Mapping[str, int]  # sizes that fit in one block of any answer
    most: Mapping[str, int] = field(default_factory=dict)  # the statement's limits, if it has any
    least: Mapping[str, int] = field(default_factory=dict)  # where it is not 1
    # The launch, at least, is checked at each size's limit or, with none, at 70,000 or at this.
    far: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Example:
    """A caller's example, from which the checker makes its own inputs. It is also the first case."""

    arguments: Arguments
    vary: tuple[str, ...]  # of "sizes", "strides", "values" and "dtypes"
    sizes: Mapping[int, Sequence[int]]  # what to try in place of a size of the example
    may_refuse: bool  # whether a launcher may turn a made input down, with a clear error
    last_line: str  # of a snippet that reproduces a failure; {inputs} stands for the arguments


@dataclass(frozen=True)
class Workload:
    """An input of a realistic size, at which a right answer's cost is judged."""

    # The arguments. A tensor whose values do not matter is a `placeholder`, and others are on
    # the CPU. torch's generator is seeded first.
    make: Callable[[], tuple[Any, ...]]
    flops: float = 0  # of its matrix products
    rereads: bool = False  # whether the statement makes a program read its input twice
    stages: bool = False  # whether it makes one launch hand a tensor to the next


def placeholder(*shape: int, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


@dataclass(frozen=True)
class Budget:
    """What an answer may cost at its exercise's realistic size, on an H100."""

    traffic: float = 1.25  # the most bytes moved, over the least possible
    coalescing: float = 0.8  # at least
    programs: int = 100  # the fewest that share the work
    load_bytes: int = 8  # the narrowest that a main load may be
    spilled_bytes: int = 32  # at most
    needs_tma: bool = False  # whether the main loads must go through descriptors


def _call_directly(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


@dataclass(frozen=True)
class Exercise:
    """`name` is usually that of the function that the learner defines. Never rename one."""

    name: str
    parameters: tuple[str, ...]
    # Gets the arguments in float64. Returns a tensor, a number, or a tuple of them.
    reference: Callable[..., Any]
    cases: Sequence[Case]  # smallest first: the first to fail is the one reported
    mistakes: Sequence[Mistake] = ()  # tried in order, before the faults common to all kernels
    wastes: Sequence[Mistake] = ()  # work that the statement forbids, though the values are right
    # For an answer that is not a launcher, such as a @triton.jit helper: call(answer, *arguments).
    call: Callable[..., Any] = _call_directly
    needs_kernel: bool = True  # False for plain Python, such as counting bytes
    max_launches: int | None = None
    builds_on_package: bool = False  # whether launching only the package's kernels is an answer
    has_products: bool = False  # tl.dot may round fp32 to TF32 on a GPU
    roundings: int = 2  # how often a right answer may round to the output's dtype
    grows: Growth | None = None
    # What the statement asks to have in fp32: running sums, all arithmetic, or nothing.
    fp32: Literal["sums", "all"] | None = None
    writes_once: bool = False  # whether two programs that store even equal values are a mistake
    must_be_own_kernel: bool = True  # False where the package's kernels are themselves checked
    allows_torch: bool = False  # whether PyTorch may compute in the launcher
    mutates: tuple[int, ...] = ()  # the arguments that may be written to
    gradients: tuple[int, ...] = ()  # the arguments whose gradients are compared too
    dtypes: tuple[torch.dtype, ...] | None = None  # of the outputs, if not the usual ones
    example: Example | None = None
    realistic: Workload | None = None  # with one, a pass is followed by a card of its cost
    budget: Budget | None = None  # with one, a right answer that costs more fails
    first_level: str | None = None  # the exercise whose answer this one holds to a budget
    replaces: "Exercise | None" = None  # the one that older notebooks have in this one's place

    @property
    def function(self) -> str:
        """The name under which the learner defines the answer."""
        return self.first_level or self.name

    def with_budget(self, budget: Budget) -> "Exercise":
        """The second level: the same function, which must now be cheap as well as right."""
        return replace(self, name=f"{self.name}_budget", first_level=self.name, budget=budget)

    @property
    def forbids_the_package(self) -> bool:
        return self.needs_kernel and self.must_be_own_kernel and not self.builds_on_package
