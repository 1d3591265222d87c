"""The block's gradients. Only x and the two products are kept: h and the hidden layer are redone."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..act_and_mul.backward import launch_act_backward
from ..common.activations import Activation
from ..common.shapes import as_rows
from ..matmul import launch_matmul
from ..matmul.backward import weight_gradient
from ..rmsnorm import launch_rmsnorm
from ..rmsnorm.backward import rmsnorm_backward
from . import run_ffn


def ffn_keeping_products(
    x: Tensor, weights: Sequence[Tensor], eps: float, activation: Activation
) -> tuple[Tensor, Tensor, Tensor]:
    """The block's output, then h @ w_gate and h @ w_up."""
    w_norm, w_gate, w_up, w_down = weights
    gate, up = (w_gate.new_empty((x.shape[:-1].numel(), w_gate.shape[1])) for _ in range(2))
    return run_ffn(x, w_norm, w_gate, w_up, w_down, eps, activation, (gate, up)), gate, up


def ffn_backward(
    dy: Tensor,
    x: Tensor,
    weights: Sequence[Tensor],
    products: tuple[Tensor, Tensor],
    eps: float,
    activation: Activation,
    needs: Sequence[bool],
    in_place: bool,
) -> tuple[Tensor | None, ...]:
    """The gradients of x and the four weights, each only if `needs` asks for it.

    in_place: the products' gradients overwrite the products, which lowers the peak memory.
    """
    w_norm, w_gate, w_up, w_down = weights
    rows, dy = as_rows(x), as_rows(dy.contiguous())
    dx = dw_norm = dw_gate = dw_up = dw_down = None
    with torch.cuda.device_of(x):
        dout = dy.to(w_down.dtype)
        dgate, dup = products if in_place else (torch.empty_like(p) for p in products)
        hidden = launch_matmul(dout, w_down.T)  # its gradient, until the next launch replaces it
        launch_act_backward(
            activation, hidden, products, (dgate, dup), hidden if needs[4] else None
        )
        if needs[4]:
            dw_down = weight_gradient(hidden, dout, w_down)
        del hidden
        if needs[0] or needs[1]:
            dh = launch_matmul(dup, w_up.T, residual=launch_matmul(dgate, w_gate.T))
            dx, dw_norm = rmsnorm_backward(dh, x, w_norm, eps, skip=dy)
            del dh
        if needs[2] or needs[3]:
            h = launch_rmsnorm(rows, w_norm, eps, w_gate.new_empty(rows.shape))
            dw_gate = weight_gradient(h, dgate, w_gate) if needs[2] else None
            dw_up = weight_gradient(h, dup, w_up) if needs[3] else None
    return dx if needs[0] else None, dw_norm if needs[1] else None, dw_gate, dw_up, dw_down
