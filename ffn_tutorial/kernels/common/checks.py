"""Input checks, shared by every op. They run before any launch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

INTERPRETED = tl.constexpr(not isinstance(tl.sum, triton.JITFunction))  # by TRITON_INTERPRET=1
FLOAT_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
PLAIN_TYPES = (Tensor, torch.nn.Parameter)
CPU_CAN_LAUNCH = INTERPRETED.value


def check_tensor(name: str, x: Tensor, dtypes: tuple[torch.dtype, ...]) -> None:
    """A kernel reads memory through strides, so `x` must have both."""
    if type(x) not in PLAIN_TYPES:
        kind = type(x).__name__
        if not isinstance(x, Tensor):
            raise TypeError(f"{name} must be a torch.Tensor, got {kind}")
        is_wrapper = type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__
        if is_wrapper and kind not in ("FakeTensor", "FunctionalTensor"):  # those are a tracer's
            raise TypeError(f"{name} is a {kind}. Unwrap it first, as with DTensor.to_local()")
    if x.layout != torch.strided or x.is_nested:
        raise TypeError(f"{name} must be a dense tensor, got a sparse or nested one")
    if x.dtype not in dtypes:
        raise TypeError(f"{name} must have dtype {' or '.join(map(str, dtypes))}, got {x.dtype}")


def check_input(name: str, x: Tensor, min_dims: int = 0) -> None:
    """Check an op's first tensor, which the others must then match."""
    check_tensor(name, x, FLOAT_DTYPES)
    if x.ndim < min_dims:
        raise ValueError(f"{name} must have {min_dims} or more dimensions, got {tuple(x.shape)}")
    if not (x.is_cuda or (x.is_cpu and CPU_CAN_LAUNCH)):
        raise ValueError(
            f"{name} must be on a GPU, got {x.device}. For the CPU, set TRITON_INTERPRET=1 in the "
            "environment before Triton is imported."
        )


def check_like(
    name: str, x: Tensor, first: Tensor, shape: tuple[int, ...] | None, *dtypes: torch.dtype
) -> None:
    """Check that `x` has `first`'s device, `shape`, and one of `dtypes` or else `first`'s."""
    check_tensor(name, x, dtypes or (first.dtype,))
    if x.device != first.device:
        raise ValueError(f"{name} must be on {first.device}, got {x.device}")
    if shape is not None and x.shape != shape:
        raise ValueError(f"{name} must have shape {tuple(shape)}, got {tuple(x.shape)}")


def check_weight(name: str, w: Tensor, first: Tensor, *dtypes: torch.dtype) -> None:
    """As `check_like`, for a matrix of any width that `first` can multiply."""
    check_like(name, w, first, None, *dtypes)
    if w.ndim != 2 or w.shape[0] != first.shape[-1]:
        raise ValueError(f"{name} must have shape ({first.shape[-1]}, N), got {tuple(w.shape)}")


def check_mask(mask: Tensor | None, causal: bool, first: Tensor, shape: tuple[int, ...]) -> None:
    if not isinstance(causal, bool):
        raise TypeError(f"causal must be True or False, got {type(causal).__name__}")
    if mask is not None:
        check_like("mask", mask, first, None, torch.bool, *FLOAT_DTYPES)
        pairs = zip(reversed(mask.shape), reversed(shape), strict=False)
        if mask.ndim > len(shape) or any(got != 1 and got != want for got, want in pairs):
            raise ValueError(f"mask must broadcast to {tuple(shape)}, got {tuple(mask.shape)}")


def check_number(name: str, value: float) -> None:
    if isinstance(value, bool) or not isinstance(value, (float, int)):
        raise TypeError(f"{name} must be a Python number, got {type(value).__name__}")
