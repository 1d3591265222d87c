"""For out = act(gate) * up:  dgate = dy * up * act'(gate);  dup = dy * act(gate)"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common.activations import Activation, activation_derivative, activation_function
from ..common.blocks import elementwise_block
from ..common.shapes import as_rows, cdiv


@triton.jit(do_not_specialize=["n_rows"])
def act_and_mul_backward_kernel(
    dy_ptr, gate_ptr, up_ptr, dgate_ptr, dup_ptr, out_ptr, n_rows, d, stride,
    ACTIVATION: tl.constexpr, DERIVATIVE: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Every tensor is (n_rows, d). dy and out are contiguous, and the rest have rows `stride` apart.

    A program makes ROWS × BLOCK of each gradient.
    """
    pid = tl.program_id(0)
    blocks_per_row = tl.cdiv(d, BLOCK)
    rows = (pid // blocks_per_row).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    cols = (pid % blocks_per_row).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :]
    offs = rows * stride + cols
    mask = (rows < n_rows) & (cols < d)

    dy = tl.load(dy_ptr + rows * d + cols, mask=mask, other=0.0).to(tl.float32)
    gate = tl.load(gate_ptr + offs, mask=mask, other=0.0).to(tl.float32)
    if up_ptr is None:  # a plain activation, as in the matmul's epilogue
        tl.store(dgate_ptr + offs, dy * DERIVATIVE(gate), mask=mask)
    else:
        up = tl.load(up_ptr + offs, mask=mask, other=0.0).to(tl.float32)
        activated = ACTIVATION(gate)
        tl.store(dgate_ptr + offs, dy * up * DERIVATIVE(gate), mask=mask)
        tl.store(dup_ptr + offs, dy * activated, mask=mask)
        if out_ptr is not None:  # the forward result, which the feed-forward block did not keep
            tl.store(out_ptr + rows * d + cols, activated * up, mask=mask)


def launch_act_backward(
    activation: Activation,
    dy: Tensor,
    inputs: tuple[Tensor, Tensor | None],
    gradients: tuple[Tensor, Tensor | None],
    out: Tensor | None = None,
) -> None:
    """dy and out are contiguous, and the rest share a row stride. Outputs may replace inputs."""
    n_rows, d = dy.shape
    derivative = activation_derivative(activation)
    if dy.numel() > 0:
        block = elementwise_block(d)
        act_and_mul_backward_kernel[(cdiv(n_rows, block.rows) * cdiv(d, block.cols),)](
            dy, *inputs, *gradients, out, n_rows, d, inputs[0].stride(0),
            ACTIVATION=activation_function(activation), DERIVATIVE=derivative,
            ROWS=block.rows, BLOCK=block.cols, num_warps=block.warps,
        )  # fmt: skip


def act_and_mul_backward(dy: Tensor, input: Tensor, activation: Activation) -> Tensor:
    d = dy.shape[-1]
    dinput = input.new_empty(input.shape)
    x, dx = as_rows(input.contiguous()), as_rows(dinput)
    with torch.cuda.device_of(x):
        halves_of_x, halves_of_dx = (x[:, :d], x[:, d:]), (dx[:, :d], dx[:, d:])
        launch_act_backward(activation, as_rows(dy.contiguous()), halves_of_x, halves_of_dx)
    return dinput
