"""Seeing launches."""

import torch
import triton
import triton.language as tl

from ffn_tutorial._hooks.launches import launched_kernels, leaving_out


@triton.jit
def mark(x_ptr):
    tl.store(x_ptr, 1.0)


def test_a_launch_is_still_seen_after_thousands_of_observers(device):
    """Python 3.13 stops noticing changes to a class after its thousandth."""
    x = torch.zeros(1, device=device)
    for _ in range(3000):
        with leaving_out(lambda: True), launched_kernels() as names:
            for _ in range(3):
                mark[(1,)](x)
        assert names == ["mark"] * 3
    assert x.item() == 0
    mark[(1,)](x)
    assert x.item() == 1 and len(names) == 3
