"""The benchmark's peers that have no public entry point. One that has moved is listed as missing."""

import importlib
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import Module

from .guard import private_api


def cublaslt_bias_gelu(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
    with private_api("PyTorch", "call cuBLASLt's epilogue"):
        fused = torch._addmm_activation
    return fused(bias, a, b, use_gelu=True)


def patch_with_liger(model: Module) -> None:
    """Its norms and MLPs, on this model alone. Its usual entry point changes every Llama."""
    importlib.import_module("liger_kernel")  # to be absent is not to have moved
    with private_api("Liger", "patch one model"):
        patches = importlib.import_module("liger_kernel.transformers.monkey_patch")
        patch_norm = patches._patch_rms_norm_module
        patch_mlp = patches._patch_swiglu_module
        liger_mlp = patches.LigerSwiGLUMLP
    for name, module in model.named_modules():
        if name.endswith("norm"):
            patch_norm(module)
        elif name.endswith("mlp"):
            patch_mlp(module, liger_mlp)


def int4pack_product(
    x: Tensor, values: Tensor, scales: Tensor, zeros: Tensor
) -> Callable[[], Tensor]:
    """PyTorch's own, on `ft.quantize`'s buffers. It has even k in the high nibble, and 8 as zero."""
    with private_api("PyTorch", "time its 4-bit product"):
        pack, product = torch._convert_weight_to_int4pack, torch._weight_int4pack_mm
    packed, group = pack(values << 4 | values >> 4, 8), x.shape[1] // scales.shape[1]
    pairs = torch.stack([scales, zeros + 8 * scales], dim=2).transpose(0, 1).contiguous()
    return lambda: product(x, packed, group, pairs)
