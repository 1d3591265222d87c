"""Asking the assembler that comes with Triton what a kernel needs of a thread's registers."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from .guard import private_api


def registers_and_spills(assembly: str) -> tuple[int, int]:
    """The registers that a thread uses, and the bytes that it spills. Of PTX, or AMD's assembly."""
    if target := re.search(r"^\.target (sm_(\d+)\w*)", assembly, re.M):
        report = _assemble(assembly, target[1], int(target[2]))
        spills = re.findall(r"(\d+) bytes spill stores", report)
        return _number(r"Used (\d+) registers", report), sum(map(int, spills))
    registers = _number(r"\.vgpr_count:\s*(\d+)", assembly)
    return registers, 4 * _number(r"\.vgpr_spill_count:\s*(\d+)", assembly)


def _assemble(ptx: str, name: str, arch: int) -> str:
    """Triton keeps no report. The stack that it does give also holds arrays, such as tl.sin's."""
    with private_api("Triton", "find its assembler"):
        from triton.backends.nvidia.compiler import get_ptxas

        assembler = get_ptxas(arch).path
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernel.ptx")
        source.write_text(ptx)
        command = [assembler, "-v", f"--gpu-name={name}", source, "-o", os.devnull]
        return subprocess.run(command, capture_output=True, text=True, check=True).stderr


def _number(pattern: str, text: str) -> int:
    with private_api("Triton", "read its assembler's report"):
        return int(re.search(pattern, text).group(1))  # type: ignore[union-attr]
