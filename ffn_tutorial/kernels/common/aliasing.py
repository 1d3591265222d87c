"""Whether writing to a tensor would write one place twice, or write over another tensor."""

import torch
from torch import Tensor


def overlaps_itself(x: Tensor) -> bool:
    """Whether two elements of `x` have one address."""
    if x.is_contiguous():
        return False
    dims = [(size, step) for size, step in zip(x.shape, x.stride(), strict=True) if size > 1]
    for d, (_, step) in enumerate(dims):
        if step == 0:
            return True
        finer = [(n - 1) * s for e, (n, s) in enumerate(dims) if e != d and s <= step]
        if step <= sum(finer):  # one step does not clear them. They may still interleave, so count
            offsets = torch.cartesian_prod(*(torch.arange(n) * s for n, s in dims))
            return offsets.view(x.numel(), -1).sum(1).unique().numel() < x.numel()
    return False


def end_address(x: Tensor) -> int:
    last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr() + (last + 1) * x.element_size()


def share_memory(x: Tensor, y: Tensor) -> bool:
    """By address, since DLPack and NumPy give one block of memory several storages."""
    return x.numel() > 0 and x.data_ptr() < end_address(y) and y.data_ptr() < end_address(x)
