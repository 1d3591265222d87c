"""Rings of blocks in shared memory, which one warp fills by TMA while others read them. In Gluon.

A ring is (blocks, full, free). The n-th block to pass through it uses slot n % slots, and each slot
has two barriers. A barrier flips its phase once a lap, so waiting on the lap's parity is enough.
"""

from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor as GluonDescriptor

from .tma import head_strides

# Later releases renamed these.
TMA_LOAD = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
TMA_STORE = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global


def describe_for_gluon(x: Tensor, rows: int, cols: int) -> GluonDescriptor:
    """Blocks of one head of a 16-bit (B, H, S, D) tensor."""
    layout = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=4)
    return GluonDescriptor(x, list(x.shape), head_strides(x), [1, 1, rows, cols], layout)


@gluon.jit
def new_blocks(desc, COUNT: gl.constexpr):
    shape: gl.constexpr = [COUNT, 1, 1, desc.block_shape[2], desc.block_shape[3]]
    return gl.allocate_shared_memory(desc.dtype, shape, desc.layout)


@gluon.jit
def new_ring(desc, SLOTS: gl.constexpr, READERS: gl.constexpr):
    full = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    free = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(SLOTS):
        mbarrier.init(full.index(slot), count=1)
        mbarrier.init(free.index(slot), count=READERS)
    return new_blocks(desc, SLOTS), full, free


@gluon.jit
def wait_until_free(ring, n):
    """Returns the slot. On the first lap there is nothing to wait for."""
    _, _, free = ring
    slot, lap = n % free.shape[0], n // free.shape[0]
    mbarrier.wait(free.index(slot), (lap & 1) ^ 1)
    return slot


@gluon.jit
def fill_slot(ring, n, desc, batch, head, row):
    blocks, full, _ = ring
    slot = wait_until_free(ring, n)
    mbarrier.expect(full.index(slot), desc.block_type.nbytes)
    TMA_LOAD(desc, [batch, head, row, 0], full.index(slot), blocks.index(slot))


@gluon.jit
def block_in(ring, n):
    blocks, _, _ = ring
    return blocks.index(n % blocks.shape[0]).reshape([blocks.shape[3], blocks.shape[4]])


@gluon.jit
def wait_until_full(ring, n):
    """Returns the block."""
    _, full, _ = ring
    mbarrier.wait(full.index(n % full.shape[0]), (n // full.shape[0]) & 1)
    return block_in(ring, n)


@gluon.jit
def release_slot(ring, n):
    _, _, free = ring
    mbarrier.arrive(free.index(n % free.shape[0]))


@gluon.jit
def store_through(block, desc, batch, head, row, x):
    """Put x in a block of shared memory, once its last store has left, and let TMA send it on."""
    tma.store_wait(0)
    block.reshape(x.shape).store(x.to(desc.dtype))
    fence_async_shared()
    TMA_STORE(desc, [batch, head, row, 0], block)
