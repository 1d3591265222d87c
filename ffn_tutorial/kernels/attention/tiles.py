"""The portable attention kernels' tiles, for each kind of GPU and input. None spills registers."""

from typing import Any, NamedTuple

from torch import Tensor

from ..common.device import INTERPRETER, Gpu, describe_gpu, has_tensor_cores
from ..common.shapes import next_power_of_2
from ..common.tiles import dot_precision
from .heads import has_one_row


class Walk(NamedTuple):
    """A program owns some rows, and walks through the other side's a block at a time."""

    owned: int
    walked: int
    warps: int
    stages: int = 1


# Each kernel's, for heads up to 64, 128 and 256 wide.
ALIGNED_WALKS = {  # 16 bits, loaded 16 bytes at a time, on NVIDIA's tensor cores
    "forward": (Walk(64, 64, 4, 3), Walk(128, 64, 8, 3), Walk(64, 32, 8, 2)),
    "decoding": (Walk(16, 64, 4, 4), Walk(16, 64, 4, 4), Walk(16, 32, 4, 3)),
    "dq": (Walk(64, 64, 4, 3), Walk(64, 32, 4, 3), Walk(64, 16, 8, 2)),
    "dkv": (Walk(64, 16, 4, 3), Walk(64, 32, 8, 2), Walk(32, 16, 8, 2)),
}
UNALIGNED_WALKS = {  # each element's address takes two registers
    "forward": (Walk(64, 32, 8), Walk(32, 32, 8), Walk(32, 16, 8)),
    "decoding": (Walk(16, 64, 8), Walk(16, 32, 8), Walk(16, 16, 8)),
    "dq": (Walk(64, 32, 8), Walk(32, 32, 8), Walk(16, 16, 8)),
    "dkv": (Walk(64, 32, 8), Walk(32, 32, 8), Walk(16, 16, 8)),
}
TURING_WALKS = {  # a T4 cannot pipeline its loads
    "forward": (Walk(64, 64, 4), Walk(64, 32, 4), Walk(32, 16, 8)),
    "decoding": (Walk(16, 64, 4), Walk(16, 64, 4), Walk(16, 32, 4)),
    "dq": (Walk(64, 32, 4), Walk(64, 16, 4), Walk(16, 16, 8)),
    "dkv": (Walk(64, 16, 4), Walk(32, 32, 8), Walk(16, 16, 8)),
}
FP32_WALKS = {  # also 16 bits with no tensor cores
    "forward": (Walk(32, 32, 8), Walk(16, 16, 8), Walk(16, 16, 8)),
    "decoding": (Walk(16, 32, 8), Walk(16, 16, 8), Walk(16, 16, 8)),
    "dq": (Walk(32, 32, 8), Walk(16, 16, 4), Walk(8, 16, 4)),
    "dkv": (Walk(32, 32, 8), Walk(16, 16, 4), Walk(8, 16, 4)),
}


def loads_16_bytes(x: Tensor) -> bool:
    """Whether the compiler can see that it may."""
    *steps, last = x.stride()
    return last == 1 and all(n % 16 == 0 for n in (*steps, x.shape[-1], x.data_ptr()))


def pipelined_walk(gpu: Gpu, kernel: str, walk: Walk, width: int, mask_bytes: int) -> Walk:
    """With as many of its stages as shared memory holds."""
    owned = walk.owned * width * (4 if kernel in ("dq", "dkv") else 2)
    stage = walk.walked * (4 * width + walk.owned * mask_bytes)
    fitting = (gpu.shared_memory - owned - 4096) // stage
    return walk._replace(stages=max(min(walk.stages, fitting), 1))


def choose_walk(kernel: str, tensors: tuple[Tensor, ...], mask: Tensor | None, width: int) -> Walk:
    q, column = tensors[0], max(width.bit_length() - 7, 0)
    gpu = describe_gpu(q.device)
    if gpu == INTERPRETER:  # its time goes by the step, whatever the size
        return Walk(16 if kernel == "decoding" else 64, 64, 4)
    if q.element_size() == 4 or not has_tensor_cores(q):
        return FP32_WALKS[kernel][column]
    mask_bytes = 0
    if mask is not None and not has_one_row(mask):
        tensors, mask_bytes = (*tensors, mask), mask.element_size()
    if gpu.arch == 0 or not all(map(loads_16_bytes, tensors)):
        return UNALIGNED_WALKS[kernel][column]
    if gpu.arch == 75:
        return TURING_WALKS[kernel][column]
    return pipelined_walk(gpu, kernel, ALIGNED_WALKS[kernel][column], width, mask_bytes)


def tile_options(
    kernel: str, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *others: Tensor
) -> dict[str, Any]:
    """A launch's constants. BLOCK_M counts queries, and BLOCK_N keys."""
    width = max(next_power_of_2(max(q.shape[3], v.shape[3])), 16)
    walk = choose_walk(kernel, (q, k, v, *others), mask, width)
    m, n = (walk.walked, walk.owned) if kernel == "dkv" else (walk.owned, walk.walked)
    return {
        "D": q.shape[3], "D_V": v.shape[3], "BLOCK_M": m, "BLOCK_N": n, "BLOCK_D": width,
        "PRECISION": dot_precision(q.dtype), "num_warps": walk.warps, "num_stages": walk.stages,
    }  # fmt: skip
