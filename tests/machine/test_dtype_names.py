"""Saved results name their dtype, so the names do not change."""

import pytest
import torch

from ffn_tutorial._machine.environment import dtype_name

NAMES = {
    torch.float64: "fp64",
    torch.float32: "fp32",
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "fp8_e4m3fn",
    torch.int64: "int64",
}


@pytest.mark.parametrize(("dtype", "name"), NAMES.items())
def test_a_dtype_has_its_released_name(dtype, name):
    assert dtype_name(dtype) == name
