"""Compiling a launcher's kernels for a chosen GPU, and reading the result."""

import collections
import re
from typing import Any, NamedTuple

import torch

from ..._hooks.compiler import Compiled, read_compiled
from ..._hooks.guard import ApiMoved
from ..._hooks.offline import compile_only
from ...testing._checker.errors import NOT_WRITTEN, explain_error
from ...testing._checker.worker import COMPILER, WorkerLost

_SECONDS = 180.0
_AMD_BYTES = {"byte": 1, "short": 2, "dword": 4}
_PTX_ACCESS = re.compile(r"\b(ld|st)\.global[.\w:]*?(?:\.v(\d))?\.[bfsu](\d+)\s")
_PTX_COPY = re.compile(r"\bcp\.async\.c[ag]\.shared\.global\S*\s*\[.*?\],\s*\[.*?\],\s*(\w+)")
_PTX_TILE = re.compile(r"\bcp\.async\.bulk\.tensor\.\dd\.(shared|global)")
_AMD_ACCESS = re.compile(r"\b(?:global|buffer)_(load|store)_[us]?(byte|short|dword)(?:x(\d))?")
_TENSOR_CORE = re.compile(
    r"\b(wgmma(?=\.mma_async)|mma(?=\.sync)|tcgen05\.mma|v_mfma)(?:\S*?[._](m\d+n\d+k\d+))?"
)

WHOLE_TILE = 0  # in place of a width: the copy engine moves a tile, and no thread does


class Layout(NamedTuple):
    """All that the compiler learns from a tensor."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    offset: int  # enough of the storage offset to keep the alignment

    def allocate(self) -> torch.Tensor:
        """Nothing touches the memory, so even a large tensor costs none."""
        span = 1 + sum(max(n - 1, 0) * s for n, s in zip(self.shape, self.strides, strict=True))
        storage = torch.empty(self.offset + span, dtype=self.dtype)
        return storage.as_strided(self.shape, self.strides, self.offset)


class Summary(NamedTuple):
    """One compiled kernel. The counts are of instructions in its text, not of how often they run."""

    name: str
    shared_memory: int
    warps: int
    loads: dict[int, int]  # by the bytes that one thread moves, or WHOLE_TILE
    stores: dict[int, int]
    tensor_core: dict[str, int]


def without_data(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        offset = int(value.storage_offset()) % 16
        return Layout(tuple(value.shape), value.stride(), value.dtype, offset)
    return type(value)(map(without_data, value)) if type(value) in (list, tuple) else value


def _with_memory(value: Any) -> Any:
    if isinstance(value, Layout):
        return value.allocate()
    return type(value)(map(_with_memory, value)) if type(value) in (list, tuple) else value


def count_accesses(assembly: str) -> tuple[dict[int, int], dict[int, int]]:
    """The loads from GPU memory and the stores to it, by width, in PTX or AMD assembly."""
    found = [
        (op == "ld", int(lanes or 1) * int(bits) // 8)
        for op, lanes, bits in _PTX_ACCESS.findall(assembly)
    ]
    found += [(True, int(size, 0)) for size in _PTX_COPY.findall(assembly)]
    found += [(target == "shared", WHOLE_TILE) for target in _PTX_TILE.findall(assembly)]
    found += [
        (op == "load", int(lanes or 1) * _AMD_BYTES[unit])
        for op, unit, lanes in _AMD_ACCESS.findall(assembly)
    ]
    loads = collections.Counter(width for is_load, width in found if is_load)
    stores = collections.Counter(width for is_load, width in found if not is_load)
    return dict(loads), dict(stores)


def _summarise(kernel: Compiled) -> Summary:
    assembly = kernel.assembly
    products = collections.Counter(" ".join(m).strip() for m in _TENSOR_CORE.findall(assembly))
    loads, stores = count_accesses(assembly)
    return Summary(kernel.name, kernel.shared_memory, kernel.warps, loads, stores, dict(products))


def _compile(device: torch.device, target: str, launcher: Any, args: Any) -> list[Summary] | str:
    """Runs in the compiler's process."""
    try:
        with compile_only(target) as kernels:
            launcher(*_with_memory(args))
        distinct = {kernel.digest: kernel for kernel in map(read_compiled, kernels)}
    except ApiMoved as error:
        return str(error)
    except (Exception, SystemExit) as error:
        finding = explain_error(error)
        # In a kernel, a blank is never raised: the compiler refuses the statement itself.
        if finding.cause == NOT_WRITTEN or "raise NotImplementedError" in finding.line:
            return "This code is not written yet. Finish it, then run this cell again."
        place = f"\nThe line: {finding.line}" * bool(finding.line)
        return f"It did not compile. {finding.evidence}{place}"
    return list(map(_summarise, distinct.values())) or "The function launched no Triton kernel."


def compile_for(target: str, launcher: Any, args: tuple[Any, ...]) -> list[Summary] | str:
    """Each kernel that `launcher(*args)` launches, or a note that says why there is none."""
    try:
        return COMPILER.call(_compile, target, launcher, without_data(args), seconds=_SECONDS)
    except WorkerLost as lost:
        return f"It did not compile. {lost}"
