"""h = rmsnorm(x);  out = x + (activation(h @ w_gate) * (h @ w_up)) @ w_down"""

import torch
from torch import Tensor

from ..common.activations import Activation, activation_function
from ..common.checks import FLOAT_DTYPES, check_input, check_like, check_number, check_weight
from ..common.paths import Path, fastest_of
from .hopper import launch_hopper_block, launch_hopper_steps, suits_hopper_block, suits_hopper_steps
from .one_token import launch_one_token, suits_one_token
from .portable import Kept, Weights, launch_portable_ffn
from .portable import gated_kernel as gated_kernel  # learners' notebooks look for it here

launch_ffn = fastest_of(
    Path(suits_one_token, launch_one_token),  # NVIDIA, one token: two GEMVs
    Path(suits_hopper_block, launch_hopper_block),  # sm_90, 16 bits, aligned: replayed, with PDL
    Path(suits_hopper_steps, launch_hopper_steps),  # the same, but x is strided or fp32
    otherwise=launch_portable_ffn,
)


def check_ffn(x: Tensor, w: Weights, eps: float, autocast: bool = False) -> None:
    check_input("x", x, min_dims=1)
    check_like("w_norm", w.norm, x, (x.shape[-1],))
    check_weight("w_gate", w.gate, x, *(FLOAT_DTYPES if autocast else ()))
    width, inner = w.gate.shape
    check_like("w_up", w.up, w.gate, (width, inner))
    check_like("w_down", w.down, w.gate, (inner, width))
    check_number("eps", eps)


def run_ffn(x: Tensor, w: Weights, eps: float, activation: Activation, keep: Kept = None) -> Tensor:
    function = activation_function(activation)
    out = torch.empty_like(x) if x.is_contiguous() else x.new_empty(x.shape)
    with torch.cuda.device_of(x):
        launch_ffn(x, w, eps, function, out, keep)
    return out
