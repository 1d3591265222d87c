"""out = softmax(q @ k.T * scale + mask) @ v for each head; a row with nothing kept gives zeros"""

import torch
from torch import Tensor

from ..common.checks import check_input, check_like, check_mask, check_number
from ..common.paths import Path, fastest_of
from .backward import Saved, launch_portable_gradients
from .few_queries import launch_few_queries, suits_few_queries
from .hopper import launch_hopper_attention, suits_hopper_attention
from .hopper_backward import launch_hopper_gradients, suits_hopper_gradients
from .portable import launch_portable_attention

WIDEST_HEAD = 256
LONGEST = 2**30  # positions are 32-bit, and two are added
LENGTH_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)

launch_attention = fastest_of(
    Path(suits_few_queries, launch_few_queries),  # decoding: the keys are split among programs
    Path(suits_hopper_attention, launch_hopper_attention),  # sm_90: TMA and warp specialisation
    otherwise=launch_portable_attention,
)
launch_attention_gradients = fastest_of(
    Path(suits_hopper_gradients, launch_hopper_gradients),  # sm_90: TMA
    otherwise=launch_portable_gradients,
)


def check_heads(q: Tensor, k: Tensor, v: Tensor) -> None:
    check_input("q", q)
    check_like("k", k, q, None)
    check_like("v", v, q, None)
    for name, x in (("q", q), ("k", k), ("v", v)):
        if x.ndim != 4:
            raise ValueError(f"{name} must have shape (B, H, S, D), got {tuple(x.shape)}")
        if not 0 < x.shape[3] <= WIDEST_HEAD:
            raise ValueError(f"{name}'s heads must be 1 to {WIDEST_HEAD} wide, got {x.shape[3]}")
        if x.shape[2] >= LONGEST:
            raise ValueError(f"{name} must have fewer than {LONGEST} positions, got {x.shape[2]}")
    (B, H, _, D), kv_heads = q.shape, k.shape[1]
    if k.shape[0] != B or k.shape[3] != D:
        raise ValueError(f"k must have shape ({B}, heads, keys, {D}), got {tuple(k.shape)}")
    if v.shape[:3] != k.shape[:3]:
        raise ValueError(f"v must have k's shape but for its width, got {tuple(v.shape)}")
    if (H % kv_heads if kv_heads else H) != 0:
        raise ValueError(f"q's {H} heads must be a multiple of k's, got {kv_heads}")


def check_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, lengths: Tensor | None,
    scale: float | None, causal: bool,
) -> None:  # fmt: skip
    check_heads(q, k, v)
    check_mask(mask, causal, q, (*q.shape[:3], k.shape[2]))
    if lengths is not None:
        check_like("lengths", lengths, q, q.shape[:1], *LENGTH_DTYPES)
    if scale is not None:
        check_number("scale", scale)


def scale_for(q: Tensor, scale: float | None) -> float:
    return float(q.shape[3] ** -0.5 if scale is None else scale)


def new_outputs(
    q: Tensor, v: Tensor, mask: Tensor | None, keep: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """out and, with `keep`, what `keep_for_backward` writes."""
    has_float_mask = mask is not None and mask.is_floating_point()
    has_share = keep and (has_float_mask or q.dtype == torch.float32)
    lse = q.new_empty(q.shape[:3], dtype=torch.float32) if keep else None
    share = q.new_empty(q.shape[:3], dtype=torch.float32) if has_share else None
    return q.new_empty((*q.shape[:3], v.shape[3])), lse, share


def run_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, lengths: Tensor | None,
    scale: float | None, causal: bool, keep: bool = False,
) -> tuple[Tensor, Tensor | None, Tensor | None]:  # fmt: skip
    outputs = new_outputs(q, v, mask, keep)
    if q.numel() > 0:
        lengths = None if lengths is None else lengths.contiguous()
        with torch.cuda.device_of(q):
            launch_attention(q, k, v, mask, lengths, scale_for(q, scale), causal, *outputs)
    return outputs


def attention_backward(
    dout: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, lengths: Tensor | None,
    out: Tensor, lse: Tensor, share: Tensor | None, scale: float | None, causal: bool,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    if q.numel() == 0 or k.numel() == 0:
        return q.new_zeros(q.shape), k.new_zeros(k.shape), v.new_zeros(v.shape)
    gradients = q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape)
    lengths = None if lengths is None else lengths.contiguous()
    dout = dout if dout.stride(3) == 1 else dout.contiguous()  # such as the gradient of a sum
    with torch.cuda.device_of(q):
        saved = Saved(q, k, v, mask, lengths, out, lse, share, dout)
        launch_attention_gradients(saved, scale_for(q, scale), causal, *gradients)
    return gradients
