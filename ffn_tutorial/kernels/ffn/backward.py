"""The block's gradients. Only x and the two products are kept: h and the hidden layer are redone."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..act_and_mul.backward import launch_act_backward
from ..common.activations import Activation
from ..common.shapes import as_rows
from ..matmul import run_matmul
from ..matmul.backward import weight_gradient
from ..rmsnorm import launch_rmsnorm
from ..rmsnorm.backward import rmsnorm_backward
from . import run_ffn
from .portable import Weights


def ffn_keeping_products(
    x: Tensor, w: Weights, eps: float, activation: Activation
) -> tuple[Tensor, Tensor, Tensor]:
    """The block's output, then h @ w_gate and h @ w_up."""
    gate = w.gate.new_empty((x.shape[:-1].numel(), w.gate.shape[1]))
    up = torch.empty_like(gate)
    return run_ffn(x, w, eps, activation, (gate, up)), gate, up


def ffn_backward(
    dy: Tensor,
    x: Tensor,
    w: Weights,
    products: tuple[Tensor, Tensor],
    eps: float,
    activation: Activation,
    needs: Sequence[bool],
    in_place: bool,
) -> tuple[Tensor | None, ...]:
    """The gradients of x and the four weights, each only if `needs` asks for it.

    in_place: the products' gradients overwrite the products, which lowers the peak memory.
    """
    needs_x, needs_norm, needs_gate, needs_up, needs_down = needs
    dx = dw_norm = dw_gate = dw_up = dw_down = None
    dy = as_rows(dy.contiguous())
    dout = dy.to(w.down.dtype)
    dgate, dup = products if in_place else (torch.empty_like(p) for p in products)
    with torch.cuda.device_of(x):
        hidden = run_matmul(dout, w.down.T)  # its gradient, until the next launch replaces it
        launch_act_backward(
            activation, hidden, products, (dgate, dup), hidden if needs_down else None
        )
        if needs_down:
            dw_down = weight_gradient(hidden, dout, w.down)
        del hidden
        if needs_x or needs_norm:
            dh = run_matmul(dup, w.up.T, residual=run_matmul(dgate, w.gate.T))
            dx, dw_norm = rmsnorm_backward(dh, x, w.norm, eps, skip=dy)
            del dh
        if needs_gate or needs_up:
            h = dout.new_empty(dout.shape)
            launch_rmsnorm(x, w.norm, eps, h)
            dw_gate = weight_gradient(h, dgate, w.gate) if needs_gate else None
            dw_up = weight_gradient(h, dup, w.up) if needs_up else None
    return dx if needs_x else None, dw_norm if needs_norm else None, dw_gate, dw_up, dw_down
