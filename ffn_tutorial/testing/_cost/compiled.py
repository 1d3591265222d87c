"""Compiling a launcher's kernels for a chosen GPU. This happens in the compiler's worker."""

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..._hooks.assembler import registers_and_spills
from ..._hooks.compiler import Compiled, read_compiled
from ..._hooks.offline import compile_only
from .._checker.absent_gpu import standing_in_for
from .assembly import WIDEST, Instruction, memory_instructions, tensor_core_instructions
from .inputs import to_tensors
from .launcher import OnTheCpu, either_way


class Kernel(NamedTuple):
    """One compiled kernel. Its instructions are those of its text, however often they run."""

    name: str
    shared_memory: int
    warps: int
    instructions: list[Instruction]
    tensor_core: dict[str, int]
    registers: int = 0
    spilled_bytes: int = 0
    assembly: str = ""

    def widths(self, of_loads: bool, line: int | None = None) -> dict[int, int]:
        """How many loads, or stores, have each width: on that line of the source, if any is."""
        found = [i for i in self.instructions if i.is_load == of_loads]
        return collections.Counter(i.width for i in [i for i in found if i.line == line] or found)

    def load_bytes(self, line: int | None = None) -> int | None:
        """Its widest load. A whole tile counts as the widest there is."""
        return max((width or WIDEST for width in self.widths(True, line)), default=None)


def _summarise(kernel: Compiled) -> Kernel:
    text = kernel.assembly
    found = list(memory_instructions(text)), tensor_core_instructions(text)
    return Kernel(
        kernel.name, kernel.shared_memory, kernel.warps, *found, *registers_and_spills(text), text
    )


def compile_call(
    device: torch.device, target: str, call: Callable[..., Any], layouts: Any
) -> list[Kernel]:
    """The kernel of each launch that `call(*layouts)` makes. Equal ones are one object."""

    def run(says_cuda: bool) -> list[Compiled]:
        args = to_tensors(layouts)
        with standing_in_for(target), compile_only(target) as kernels, OnTheCpu(says_cuda):
            call(*args)
        return list(map(read_compiled, kernels))

    launched = either_way(run)
    distinct = {kernel.digest: kernel for kernel in launched}
    summaries = {digest: _summarise(kernel) for digest, kernel in distinct.items()}
    return [summaries[kernel.digest] for kernel in launched]
