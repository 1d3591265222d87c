"""Input checks, shared by every op. They run before any launch."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

# Triton settles this when it is imported, from the TRITON_INTERPRET environment variable.
INTERPRETED = tl.constexpr(not isinstance(tl.sum, triton.JITFunction))
CPU_CAN_LAUNCH = INTERPRETED.value
FLOAT_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def check_dense(name: str, x: Tensor) -> None:
    """A kernel reads a tensor's memory through its strides, so it must have both."""
    if type(x) not in PLAIN_TYPES:
        if not isinstance(x, Tensor):
            raise TypeError(f"{name} must be a torch.Tensor, got {type(x).__name__}")
        is_wrapper = type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__
        if is_wrapper and type(x).__name__ not in ("FakeTensor", "FunctionalTensor"):  # a tracer's
            raise TypeError(
                f"{name} must be a plain tensor, got a {type(x).__name__}, which wraps its values. "
                "Unwrap it first: a DTensor has to_local() and full_tensor()."
            )
    if x.layout != torch.strided or x.is_nested:
        raise TypeError(f"{name} must be a dense tensor, got a sparse or nested one")


def in_memory(*tensors: Any) -> list[Any]:
    """The tensors, with any negated view copied: its memory holds the other sign."""
    return [x.resolve_neg() if x is not None and x.is_neg() else x for x in tensors]


def check_input(name: str, x: Tensor, min_dims: int = 0) -> None:
    """Check an op's first tensor, which the others must then match."""
    check_dense(name, x)
    if x.dtype not in FLOAT_DTYPES:
        raise TypeError(f"{name} must be float32, float16 or bfloat16, got {x.dtype}")
    if x.ndim < min_dims:
        raise ValueError(f"{name} must have {min_dims} or more dimensions, got {tuple(x.shape)}")
    if x.is_cuda:
        return
    if not x.is_cpu:
        raise ValueError(f"{name} must be on a CUDA or ROCm GPU, or on the CPU, got {x.device}")
    if not CPU_CAN_LAUNCH:
        raise ValueError(
            f"{name} is on the CPU, and Triton's interpreter is off. Move it to a GPU, or set "
            "TRITON_INTERPRET=1 in the environment before Triton is imported."
        )


def check_like(
    name: str,
    x: Tensor,
    first: Tensor,
    shape: Sequence[int | str] | None,
    dtypes: Sequence[torch.dtype] | None = None,
) -> None:
    """Check that `x` has `first`'s device and dtype, and `shape`, where a name means any size."""
    check_dense(name, x)
    if x.dtype not in (dtypes or (first.dtype,)):
        expected = " or ".join(map(str, dtypes or (first.dtype,)))
        raise TypeError(f"{name} must have dtype {expected}, got {x.dtype}")
    if x.device != first.device:
        raise ValueError(f"{name} must be on {first.device}, got {x.device}")
    if shape is None or x.shape == shape:
        return
    if x.ndim != len(shape) or any(
        not isinstance(want, str) and got != want for got, want in zip(x.shape, shape, strict=True)
    ):
        expected = ", ".join(map(str, shape)) + "," * (len(shape) == 1)
        raise ValueError(f"{name} must have shape ({expected}), got {tuple(x.shape)}")


def check_number(name: str, value: float) -> None:
    if isinstance(value, bool) or not isinstance(value, (float, int)):
        raise TypeError(f"{name} must be a Python number, got {type(value).__name__}")
