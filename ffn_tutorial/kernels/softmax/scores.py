"""Loading a chunk of some rows' scores, through any strides and with every kind of mask."""

import triton
import triton.language as tl


@triton.jit
def chunk_of(rows_ptr, stride, start, in_rows, n_cols, BLOCK: tl.constexpr):
    """Pointers to BLOCK columns from `start` on, and which of them are inside the tensor."""
    cols = tl.arange(0, BLOCK)[None, :]
    remaining = tl.minimum(n_cols - start, BLOCK).to(tl.int32)  # 32-bit comparisons are cheaper
    return rows_ptr + start * stride + cols.to(tl.int64) * stride, in_rows & (cols < remaining)


@triton.jit
def load_scores(
    x_rows, mask_rows, diagonal, start, in_rows, n_cols, stride_x, stride_mask, scale,
    CAUSAL: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """A chunk of scaled and masked scores in fp32, with -inf wherever nothing is kept."""
    x_ptrs, keep = chunk_of(x_rows, stride_x, start, in_rows, n_cols, BLOCK)
    wanted = keep
    if CAUSAL is not None:  # i - j is `diagonal` at the start of a row, and moves by CAUSAL
        cols = tl.arange(0, BLOCK)[None, :]
        ahead = tl.minimum(tl.maximum(diagonal + CAUSAL * start, -BLOCK), BLOCK).to(tl.int32)
        keep &= ahead + CAUSAL * cols >= 0
        if CAUSAL == -1:  # skip what is masked, 16 columns at a time so that loads stay vectorised
            wanted &= cols < (ahead // 16 + 1) * 16
    scores = tl.load(x_ptrs, mask=wanted, other=0.0).to(tl.float32) * scale
    if mask_rows is not None:
        mask_ptrs, _ = chunk_of(mask_rows, stride_mask, start, in_rows, n_cols, BLOCK)
        mask = tl.load(mask_ptrs, mask=wanted, other=0)
        if mask.dtype.is_floating():
            scores += mask.to(tl.float32)
        else:
            keep &= mask != 0
    return tl.where(keep, scores, float("-inf"))
