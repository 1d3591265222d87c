"""What an answer does to its process ends with the answer."""

import io
import os
import sys

import pytest
import torch
import triton.language as tl

from ffn_tutorial.testing._checker.state import BoundedText, restoring_state

CHANGES = {
    "device": (lambda: torch.set_default_device("meta"), lambda: torch.ones(1).device),
    "dtype": (lambda: torch.set_default_dtype(torch.half), lambda: torch.ones(1).dtype),
    "grad": (lambda: torch.set_grad_enabled(False), torch.is_grad_enabled),
    "precision": (
        lambda: torch.set_float32_matmul_precision("medium"),
        torch.get_float32_matmul_precision,
    ),
    "autocast": (
        lambda: torch.set_autocast_enabled("cpu", True),
        lambda: (torch.eye(2) @ torch.eye(2)).dtype,
    ),
    "folder": (lambda: os.chdir(os.pardir), os.getcwd),
    "variable": (lambda: os.environ.update(AN_ANSWERS="1"), lambda: os.getenv("AN_ANSWERS")),
    "torch": (lambda: setattr(torch, "exp", torch.sin), lambda: torch.exp(torch.zeros(1)).item()),
    "method": (
        lambda: setattr(torch.Tensor, "exp", torch.Tensor.sin),
        lambda: torch.zeros(1).exp().item(),
    ),
    "tl": (lambda: setattr(tl, "exp", None), lambda: tl.exp),
    "stdout": (lambda: setattr(sys, "stdout", io.StringIO()), lambda: sys.stdout),
}


@pytest.mark.parametrize(("change", "read"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_undone_even_after_an_error(change, read):
    before = read()
    with pytest.raises(ZeroDivisionError), restoring_state():
        change()
        assert read() != before
        raise ZeroDivisionError
    assert read() == before


def test_only_the_start_of_a_long_text_is_kept():
    text = BoundedText()
    for number in range(10_000):
        print(number, file=text)
    assert text.getvalue() == "".join(f"{number}\n" for number in range(10_000))[:4000]
