"""`matmul` and `ffn` on weights of 8 or 4 bits. Start with unpacking.py.

One token takes a GEMV, and a few take a product that unpacks as it goes. With many, the product is
bound by arithmetic, so the weight is unpacked once and the ordinary kernels take over.
"""

import torch
from torch import Tensor

from ..common.activations import Activation, activation_function
from ..common.shapes import as_rows
from ..ffn import run_ffn
from ..ffn.portable import Weights
from ..matmul import run_matmul
from ..rmsnorm.portable import launch_portable_rmsnorm
from .few_tokens import launch_packed_product
from .hopper import suits_hopper_packed
from .one_token import launch_one_token_block, launch_packed_gemv
from .unpacking import Packed, unpacked

MOST_TOKENS, MOST_HOPPER_TOKENS = 256, 512


def unpacks_as_it_goes(x: Tensor, w: Packed) -> bool:
    """x is (tokens, K). Offsets into it and the outputs are 32-bit."""
    most = MOST_HOPPER_TOKENS if len(x) > MOST_TOKENS and suits_hopper_packed(x, w) else MOST_TOKENS
    return 0 < len(x) <= most and all(0 < size < 2**21 for size in (x.shape[1], len(w.values)))


def run_packed_matmul(
    a: Tensor, b: Packed, bias: Tensor | None, activation: Activation, residual: Tensor | None
) -> Tensor:
    with torch.cuda.device_of(a):
        rows = as_rows(a).contiguous()
        if not unpacks_as_it_goes(rows, b):
            return run_matmul(a, unpacked(b, a.shape[-1], a), bias, activation, residual)
        function = None if activation is None else activation_function(activation)
        out = (a if residual is None else residual).new_empty((*a.shape[:-1], len(b.values)))
        bias, residual = (x if x is None else x.contiguous() for x in (bias, residual))
        launch = launch_packed_gemv if len(rows) == 1 else launch_packed_product
        launch(rows, b, None, bias, function, residual, out)
    return out


def run_packed_ffn(
    x: Tensor, w_norm: Tensor, gate: Packed, up: Packed, down: Packed, eps: float,
    activation: Activation, dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    """dtype: of the products. Some of the weights may be plain."""
    width, inner, like = x.shape[-1], len(gate.values), x.new_empty(0, dtype=dtype)
    with torch.cuda.device_of(x):
        is_fusable = gate.format == up.format and all(w.scales is not None for w in (gate, down))
        rows = as_rows(x).contiguous()
        if not is_fusable or not unpacks_as_it_goes(rows, gate):
            matrices = (
                unpacked(w, K, like) for w, K in ((gate, width), (up, width), (down, inner))
            )
            return run_ffn(x, Weights(w_norm, *matrices), eps, activation)
        function = activation_function(activation)
        hidden, out = like.new_empty((len(rows), inner)), x.new_empty(x.shape)
        if len(rows) == 1:
            norm = w_norm.contiguous()
            launch_one_token_block(rows, norm, gate, up, down, eps, function, hidden, out, False)
        else:
            h = like.new_empty(rows.shape)
            launch_portable_rmsnorm(rows, w_norm, eps, h)
            launch_packed_product(h, gate, up, None, function, None, hidden)
            launch_packed_product(hidden, down, None, None, None, rows, out)
    return out
