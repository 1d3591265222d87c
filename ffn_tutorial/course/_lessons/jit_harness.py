"""Kernels that call a learner's `@triton.jit` helper, which cannot be launched by itself."""

# ruff: noqa: ANN001, ANN202

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 256


def _require_jit(helper: Any) -> None:
    """The interpreter would run a plain function, and a GPU would not."""
    if not isinstance(helper, triton.KernelInterface):
        raise TypeError("a kernel cannot call this function: did you forget to add @triton.jit?")


@triton.jit(do_not_specialize=["tiles_m", "tiles_n"])
def _list_kernel(index_ptr, out_ptr, tiles_m, tiles_n, ORDER: tl.constexpr, GROUP_M: tl.constexpr):
    place = tl.program_id(0)
    tile_m, tile_n = ORDER(tl.load(index_ptr + place), tiles_m, tiles_n, GROUP_M)
    tl.store(out_ptr + 2 * place, tile_m)
    tl.store(out_ptr + 2 * place + 1, tile_n)


def list_tiles(order: Any, index: Tensor, tiles_m: int, tiles_n: int, group_m: int) -> Tensor:
    """One (row, column) for each index. In fp32, so that a fraction is seen and not cut off."""
    _require_jit(order)
    out = index.new_empty((len(index), 2), dtype=torch.float32)
    _list_kernel[(len(index),)](index, out, tiles_m, tiles_n, ORDER=order, GROUP_M=group_m)
    return out


@triton.jit(do_not_specialize=["n"])
def _apply_kernel(x_ptr, out_ptr, n, ACTIVATION: tl.constexpr, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, mask=offs < n, other=0.0)
    tl.store(out_ptr + offs, ACTIVATION(x), mask=offs < n)


def apply_activation(activation: Any, x: Tensor) -> Tensor:
    _require_jit(activation)
    out = x.new_empty(x.shape)
    grid = (triton.cdiv(len(x), _BLOCK),)
    _apply_kernel[grid](x, out, len(x), ACTIVATION=activation, BLOCK=_BLOCK)
    return out
