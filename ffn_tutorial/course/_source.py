"""Showing the package's own code in a lesson."""

import inspect
import pkgutil
from typing import Any

from .._display.notebook import show

# Notebooks hold these keys, so they never change. The code that one stands for is free to move.
_KEYS = {
    "vector_add": "kernels.vector_add: vector_add_kernel run_vector_add",
    "matmul": "kernels.matmul.portable: matmul_kernel",
    "matmul/order": "kernels.common.tiles: grouped_tile",
    "matmul/tile": "kernels.common.tiles: portable_tile",
    "matmul/hopper": "kernels.matmul.hopper: product_tiles hopper_matmul_kernel",
    "matmul/hopper/tiles": "kernels.matmul.hopper: product_tiles",
    "tma": "kernels.tuning.tma: load_block halves inside",
    "rmsnorm": "kernels.rmsnorm.portable: rmsnorm_kernel",
    "rmsnorm/backward": "kernels.rmsnorm.backward: rmsnorm_backward_kernel",
    "rmsnorm/op": "_ops.rmsnorm: rmsnorm save_rmsnorm rmsnorm_gradients",
    "act_and_mul": "kernels.act_and_mul.portable: act_and_mul_kernel",
    "act_and_mul/backward": "kernels.act_and_mul.backward: act_and_mul_backward_kernel",
    "ffn": "kernels.ffn.portable: gated_kernel",
    "ffn/one_token": "kernels.ffn.one_token: load_columns one_token_gated_kernel",
    "ffn/one_token/load": "kernels.ffn.one_token: load_columns",
    "ffn/one_token/gated": "kernels.ffn.one_token: one_token_gated_kernel",
    "softmax": "kernels.softmax.portable: masked_scores exp_below inverse_or_one row_softmax_kernel",
    "attention": "kernels.attention.portable: attend attention_kernel",
    "quantized": "kernels.quantized.unpacking: code_at codes_of",
    "quantized/one_token": "kernels.quantized.one_token: run_sums",
    "llama": "llama: _Llama._forward",
    "llama/qkv": "kernels.qkv: load_angles rotate_and_store qkv_kernel",
    "attention/backward": "kernels.attention.backward: attention_dq_kernel attention_dkv_kernel",
}


def _functions_for(key: str) -> list[Any]:
    if key not in _KEYS:
        raise ValueError(f"There is no source called {key!r}. They are: {', '.join(_KEYS)}.")
    module, _, names = _KEYS[key].partition(":")
    return [pkgutil.resolve_name(f"ffn_tutorial.{module}:{name}") for name in names.split()]


def show_source(*functions: Any) -> None:
    """Display the source of functions or `@triton.jit` kernels, read from their files.

    A string, such as "softmax", stands for one of the package's finished kernels.
    """
    from .._hooks.launches import python_function

    found = [f for x in functions for f in (_functions_for(x) if isinstance(x, str) else [x])]
    text = "\n\n".join(inspect.getsource(python_function(function)) for function in found)
    show(text, {"text/markdown": f"```python\n{text}```"})
