"""Reading a compiled kernel's text: PTX, or AMD's assembly."""

import collections
import re
from collections.abc import Iterator
from typing import NamedTuple

WHOLE_TILE = 0  # in place of a width: TMA moves a tile, and no thread does
WIDEST = 16  # bytes

_AMD_BYTES = {"byte": 1, "short": 2, "dword": 4}
_PLACE = re.compile(r"^\s*\.loc\s+\d+\s+(\d+)")
_PTX_ACCESS = re.compile(r"\b(ld|st)(?:\.\w+)*?\.global[.\w:]*?(?:\.v(\d))?\.[bfsu](\d+)\s")
_PTX_COPY = re.compile(r"\bcp\.async\.c[ag]\.shared\.global\S*\s*\[.*?\],\s*\[.*?\],\s*(\w+)")
_PTX_TILE = re.compile(r"\bcp\.async\.bulk\.tensor\.\dd\.(shared|global)")
_AMD_ACCESS = re.compile(r"\b(?:global|buffer)_(load|store)_[us]?(byte|short|dword)(?:x(\d))?")
_TENSOR_CORE = re.compile(
    r"\b(wgmma(?=\.mma_async)|mma(?=\.sync)|tcgen05\.mma|v_mfma)(?:\S*?[._](m\d+n\d+k\d+))?"
)


class Instruction(NamedTuple):
    """A load from GPU memory, or a store to it."""

    is_load: bool
    width: int  # the bytes that one thread moves, or WHOLE_TILE
    line: int  # of the Python source


def memory_instructions(assembly: str) -> Iterator[Instruction]:
    line, is_inline = 0, False
    for text in assembly.splitlines():
        if "inline asm" in text:  # in there, Triton 3.9 numbers the lines of the assembly itself
            is_inline = "begin" in text
        elif place := _PLACE.match(text):
            line = line if is_inline else int(place[1])
        elif "global" not in text and "buffer" not in text:
            continue
        elif found := _PTX_ACCESS.search(text):
            yield Instruction(found[1] == "ld", int(found[2] or 1) * int(found[3]) // 8, line)
        elif found := _PTX_COPY.search(text):
            yield Instruction(True, int(found[1], 0), line)
        elif found := _PTX_TILE.search(text):
            yield Instruction(found[1] == "shared", WHOLE_TILE, line)
        elif found := _AMD_ACCESS.search(text):
            yield Instruction(found[1] == "load", int(found[3] or 1) * _AMD_BYTES[found[2]], line)


def tensor_core_instructions(assembly: str) -> dict[str, int]:
    return dict(collections.Counter(" ".join(m).strip() for m in _TENSOR_CORE.findall(assembly)))
