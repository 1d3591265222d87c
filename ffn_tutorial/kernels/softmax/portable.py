"""The masked softmax along contiguous rows, on any GPU."""

import triton
import triton.language as tl
from torch import Tensor

from ..common.activations import LOG2_E
from ..common.blocks import reduction_block


@triton.jit
def masked_scores(x_row, mask_row, start, n_cols, scale, BLOCK: tl.constexpr):
    """BLOCK columns of x * scale + mask from `start` on, in fp32, with -inf past the row's end."""
    cols = tl.arange(0, BLOCK)
    inside = cols < n_cols - start
    scores = tl.load(x_row + start + cols, mask=inside, other=0.0).to(tl.float32) * scale
    if mask_row is not None:
        scores += tl.load(mask_row + start + cols, mask=inside, other=0.0).to(tl.float32)
    return tl.where(inside, scores, float("-inf"))


@triton.jit
def exp_below(x, maximum):
    """exp(x - maximum). With nothing kept the maximum is -inf, and -inf minus -inf is NaN."""
    shift = tl.where(maximum == float("-inf"), 0.0, maximum)
    return tl.exp2((x - shift) * LOG2_E)  # exp2 is a single instruction


@triton.jit
def inverse_or_one(total):
    """With nothing kept the total is 0, and so is every weight."""
    return 1 / tl.where(total == 0, 1.0, total)


@triton.jit
def row_softmax_kernel(
    x_ptr, mask_ptr, out_ptr, n_cols, stride_mask, scale,
    BLOCK: tl.constexpr, WHOLE_ROW: tl.constexpr,
):  # fmt: skip
    """x, mask and out are (rows, n_cols). A program makes one row of out."""
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    x_row = x_ptr + row * n_cols
    out_row = out_ptr + row * n_cols
    mask_row = None
    if mask_ptr is not None:
        mask_row = mask_ptr + row * stride_mask
    scale = tl.cast(scale, tl.float32)  # torch.compile would pass it as fp64

    if WHOLE_ROW:  # the row stays in registers, so it is read once
        scores = masked_scores(x_row, mask_row, 0, n_cols, scale, BLOCK)
        weights = exp_below(scores, tl.max(scores))
        tl.store(out_row + cols, weights * inverse_or_one(tl.sum(weights)), mask=cols < n_cols)
    else:
        # The online softmax: whenever a chunk raises the maximum, rescale the total so far.
        maximum = tl.full((), float("-inf"), tl.float32)
        total = tl.full((), 0.0, tl.float32)
        for start in range(0, n_cols, BLOCK):
            scores = masked_scores(x_row, mask_row, start, n_cols, scale, BLOCK)
            raised = tl.maximum(maximum, tl.max(scores))
            total = total * exp_below(maximum, raised) + tl.sum(exp_below(scores, raised))
            maximum = raised
        # Go back from the end: the chunks read last are the likeliest to be in the cache still.
        inverse = inverse_or_one(total)
        last = (n_cols - 1) // BLOCK * BLOCK
        for back in range(0, n_cols, BLOCK):
            start = last - back
            scores = masked_scores(x_row, mask_row, start, n_cols, scale, BLOCK)
            weights = exp_below(scores, maximum) * inverse
            tl.store(out_row + start + cols, weights, mask=cols < n_cols - start)


def suits_row_softmax(
    x: Tensor, mask: Tensor | None, dim: int, scale: float, causal: bool, out: Tensor
) -> bool:
    """Long, aligned, contiguous rows, and an additive mask with one row or with all of them."""
    n_cols = x.shape[-1]
    if causal or dim != x.ndim - 1 or not x.is_contiguous():
        return False
    if n_cols % 16 != 0 or not 4096 < n_cols < 2**30:  # shorter ones measured 3% slower here
        return False
    if mask is None:
        return True
    is_plain = mask.is_floating_point() and mask.is_contiguous()
    return is_plain and mask.shape[-1:] == (n_cols,) and mask.numel() in (n_cols, x.numel())


def launch_row_softmax(
    x: Tensor, mask: Tensor | None, dim: int, scale: float, causal: bool, out: Tensor
) -> None:
    n_cols = x.shape[-1]
    block = reduction_block(n_cols)
    stride_mask = n_cols if mask is not None and mask.numel() > n_cols else 0
    row_softmax_kernel[(x.numel() // n_cols,)](
        x, mask, out, n_cols, stride_mask, float(scale),
        BLOCK=block.cols, WHOLE_ROW=n_cols <= block.cols, num_warps=block.warps,
    )  # fmt: skip
