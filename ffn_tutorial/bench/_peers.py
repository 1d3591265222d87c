"""The other libraries. Each is loaded only when asked for, so a missing one costs only its column."""

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

EAGER, COMPILE, AUTOTUNE = "eager", "torch.compile", "torch.compile max-autotune"
CUBLASLT, LIGER, FLASHINFER = "cuBLASLt epilogue", "Liger", "FlashInfer"
CUDNN, FLASH, EFFICIENT, FLEX = "cuDNN", "FlashAttention-2", "memory-efficient", "FlexAttention"
INT4PACK = "PyTorch's int4 product"
UNQUANTISED = "ours in 16 bits"


def compiled(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Specialised to the exact shapes. The timer adds the CUDA graph, as it does for everyone."""
    mode = "max-autotune-no-cudagraphs" if name == AUTOTUNE else None
    return torch.compile(function, mode=mode, fullgraph=True, dynamic=False)


def flashinfer() -> Any:
    return importlib.import_module("flashinfer")


def _liger(module: str) -> Any:
    return importlib.import_module(f"liger_kernel.ops.{module}")


def liger_rmsnorm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    return _liger("rms_norm").LigerRMSNormFunction.apply(x, weight, eps)


def liger_silu_mul(gate: Tensor, up: Tensor) -> Tensor:
    """It takes two contiguous tensors, and its backward pass writes over them."""
    return _liger("swiglu").LigerSiLUMulFunction.apply(gate, up)


def liger_silu_and_mul(packed: Tensor) -> Tensor:
    return _liger("swiglu").LigerFusedGateUpSiLUMulFunction.apply(packed)


def liger_packed_ffn(x: Tensor, w_norm: Tensor, w_packed: Tensor, w_down: Tensor) -> Tensor:
    return torch.addmm(x, liger_silu_and_mul(liger_rmsnorm(x, w_norm) @ w_packed), w_down)


def liger_softmax(x: Tensor) -> Tensor:
    return _liger("softmax").LigerSoftmaxFunction.apply(x)


def liger_ffn(x: Tensor, w_norm: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor) -> Tensor:
    h = liger_rmsnorm(x, w_norm)
    return x + liger_silu_mul(h @ w_gate, h @ w_up) @ w_down


def flashinfer_ffn(x: Tensor, w_norm: Tensor, w_packed: Tensor, w_down: Tensor) -> Tensor:
    library = flashinfer()
    h = library.rmsnorm(x, w_norm, 1e-6)
    return torch.addmm(x, library.silu_and_mul(h @ w_packed), w_down)
