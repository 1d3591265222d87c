"""TMA, Hopper's tensor memory accelerator: given a descriptor, it moves whole blocks."""

import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

MOST_INDEX = 2**30  # coordinates are 32-bit, and a block may overhang
MOST_STRIDE = 2**37  # TMA takes strides of under 2**40 bytes


class Descriptor(TensorDescriptor):
    def __post_init__(self) -> None:
        """Skip Triton's slow validation: `can_describe` has been asked."""


def is_transposed(x: Tensor) -> bool:
    return x.stride(1) != 1


def can_describe(x: Tensor) -> bool:
    """Whether a matrix has contiguous rows or columns, each starting on 16 bytes."""
    rows, cols = x.shape
    row_step, col_step = x.stride()
    if col_step != 1:  # look at its transpose
        rows, cols = cols, rows
        row_step, col_step = col_step, row_step
    is_aligned = row_step * x.element_size() % 16 == 0 and x.data_ptr() % 16 == 0
    is_dense = col_step == 1 and cols <= row_step
    is_in_range = 0 < rows < MOST_INDEX and 0 < cols < MOST_INDEX and row_step < MOST_STRIDE
    return is_aligned and is_dense and is_in_range


def is_ragged(x: Tensor) -> bool:
    """Whether some rows start in the middle of a 32-byte sector, which TMA is slow to read."""
    return (max(x.stride()) * x.element_size() | x.data_ptr()) % 32 != 0


def describe(x: Tensor, rows: int, cols: int) -> Descriptor:
    """Blocks of rows × cols. A descriptor lists the contiguous dimension last."""
    shape, strides = x.shape, x.stride()
    if strides[1] != 1:
        return Descriptor(x, shape[::-1], strides[::-1], [cols, rows])
    return Descriptor(x, shape, strides, [rows, cols])


@triton.jit
def load_block(desc, row, col, TRANSPOSED: tl.constexpr):
    """The block that starts at (row, col), however the matrix is stored."""
    if TRANSPOSED:
        return desc.load([col, row]).T  # free: the tensor cores read either order
    else:
        return desc.load([row, col])


@triton.jit
def inside(start, BLOCK: tl.constexpr, size):
    """Move a last, ragged block back from the edge: filling in zeros is slower than loading.

    It then overlaps its neighbour, and both store the same values there.
    """
    return tl.maximum(tl.minimum(start, size - BLOCK), 0)


@triton.jit
def halves(x):
    """The left and right halves of a tile. Each thread keeps the values that it has."""
    return tl.split(x.reshape(x.shape[0], 2, x.shape[1] // 2).permute(0, 2, 1))


def head_strides(x: Tensor) -> list[int]:
    """A dimension of size 1 may have any stride, so it is given one that TMA accepts."""
    return [
        step if size > 1 else 8 for size, step in zip(x.shape[:3], x.stride(), strict=False)
    ] + [1]


def can_describe_heads(x: Tensor) -> bool:
    """Whether a (B, H, S, D) tensor has 16 bits, and contiguous rows that start on 16 bytes."""
    are_aligned = all(step % 8 == 0 and 0 < step < MOST_STRIDE for step in head_strides(x)[:3])
    is_plain = x.element_size() == 2 and x.stride(3) == 1 and x.numel() > 0
    return is_plain and are_aligned and x.data_ptr() % 16 == 0 and x.shape[3] % 8 == 0


def describe_heads(x: Tensor, rows: int, cols: int) -> Descriptor:
    """Blocks of rows × cols of one head."""
    return Descriptor(x, x.shape, head_strides(x), [1, 1, rows, cols])


@triton.jit
def load_head_block(desc, batch, head, row):
    return desc.load([batch, head, row, 0]).reshape(desc.block_shape[2], desc.block_shape[3])


@triton.jit
def store_head_block(desc, batch, head, row, x):
    desc.store([batch, head, row, 0], x.to(desc.dtype).reshape(1, 1, x.shape[0], x.shape[1]))
