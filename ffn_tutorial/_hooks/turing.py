"""Lowering fp16 products to the tensor cores of a T4 (Turing, sm_75).

Triton can still emit Turing's `mma` instruction, but the pass that lays products out for the tensor
cores passes over anything older than sm_80. So that pass is told that the GPU is an sm_80, and the
layouts that it chooses are then marked as Turing's. Every other pass sees the T4, so no loop is
pipelined, whatever its `num_stages`: that would need `cp.async`.
"""

import contextlib
import hashlib
import re
import tempfile
from pathlib import Path
from typing import Any

from .guard import Hook, private_api, replaced

_PURPOSE = "reach a T4's tensor cores"
# Goes into every cache's key. An edit to this file must not find the kernels of the last one.
_KEY = "turing-" + hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:16]
_PRODUCT = re.compile(r"= \"?tt\.dot.*")
_OF_FP16 = re.compile(r"tt\.dot .*: tensor<[\dx]+xf16> \* tensor<[\dx]+xf16> ->")

_installed: list[contextlib.ExitStack] = []


class _NamedAsAmpere(int):
    """Compares as 75, but is written as 80 into the module's target, which the layout pass reads."""

    def __format__(self, spec: str) -> str:
        return "80"


def _has_only_fp16_products(ttir: str) -> bool:
    """Turing has no instruction for TF32 or bf16, and a kernel is laid out as a whole."""
    products = _PRODUCT.findall(ttir)
    return bool(products) and all(map(_OF_FP16.search, products))


def marked_as_turing(ttgir: str) -> str:
    ttgir = ttgir.replace('ttg.target = "cuda:80"', 'ttg.target = "cuda:75"')
    return ttgir.replace("versionMajor = 2, versionMinor = 0", "versionMajor = 2, versionMinor = 1")


def _parsed(text: str, context: Any) -> Any:
    with private_api("Triton", _PURPOSE), tempfile.NamedTemporaryFile("w", suffix=".ttgir") as file:
        from triton.compiler.compiler import parse

        Path(file.name).write_text(text, encoding="utf-8")
        return parse(file.name, "ttgir", context)


def _change_stages(
    backend: Any = None, stages: Any = None, options: Any = None, language: Any = None,
    capability: int | None = None,
) -> tuple[str, str] | None:  # fmt: skip
    if backend is None:  # a newer Triton asks for its caches' keys in this way
        return _KEY, repr(_KEY)
    if capability != 75 or "ttir" not in stages:  # Gluon has no TTIR, and names its own layouts
        return None
    ordinary = stages["ttgir"]

    def make_ttgir(module: Any, metadata: dict[str, Any]) -> Any:
        if not _has_only_fp16_products(str(module)):
            return ordinary(module, metadata)
        laid_out = backend.make_ttgir(module, metadata, options, _NamedAsAmpere(75))
        return _parsed(marked_as_turing(str(laid_out)), module.context)

    stages["ttgir"] = make_ttgir
    return None


def _hooks() -> list[Hook]:
    """Triton 3.6 leaves a change of stages out of its keys, both on disk and in memory."""
    with private_api("Triton", _PURPOSE):
        from triton import knobs
        from triton.backends.nvidia.compiler import CUDABackend
        from triton.runtime import jit

        on_disk, in_memory = CUDABackend.hash, jit.compute_cache_key
        is_taken = knobs.runtime.add_stages_inspection_hook is not None
    if is_taken:
        raise RuntimeError("another tool has changed Triton's compiler stages")
    return [
        (knobs.runtime, "add_stages_inspection_hook", _change_stages),  # the launch cache's key too
        (CUDABackend, "hash", lambda backend: on_disk(backend) + _KEY),
        (jit, "compute_cache_key", lambda *args: in_memory(*args) + _KEY),
    ]


def uses_tensor_cores() -> bool:
    """Whether this process compiles for a T4's tensor cores. It need not have a T4."""
    return bool(_installed)


def use_tensor_cores(on: bool) -> None:
    """Switch the lowering, and the package's tiles with it. Nothing is proved here."""
    if on == uses_tensor_cores():
        return
    import torch

    from ..kernels.common.device import KNOWN_GPUS, describe_gpu

    for index in range(torch.cuda.device_count()):
        describe_gpu(torch.device("cuda", index))
    if on:
        stack = contextlib.ExitStack()
        stack.enter_context(replaced(_hooks()))
        _installed.append(stack)
    else:
        _installed.pop().close()
    for device, gpu in KNOWN_GPUS.items():
        KNOWN_GPUS[device] = gpu._replace(turing_mma=on and gpu.arch == 75)
