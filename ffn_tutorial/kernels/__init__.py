"""The finished kernels: one folder an op, needing only torch and triton.

Read them, or copy them with `ffn-tutorial export`. To call them, use the functions at the top of
the package, which add gradients; the names in here may change between releases.

    vector_add.py   x + y
    matmul/         activation(a @ b + bias) + residual
    rmsnorm/        x / rms(x) * weight
    act_and_mul/    activation(gate) * up
    ffn/            a pre-norm gated feed-forward block
    softmax/        softmax(x * scale + mask)
    attention/      softmax(q @ k.T * scale + mask) @ v
    quantized/      matmul and ffn on weights of 8 or 4 bits
    qkv.py          a decoder's q, k and v, with RoPE and the KV cache
    common/         checks, the device, shapes, blocks, tiles and activations
    tuning/         TMA, the cost model and the launch cache, for the tuned paths alone

In an op's folder, start with portable.py. `__init__.py` has its checks and its table of paths.
"""

import importlib
import sys

# Learners' saved notebooks import from these older paths.
_MOVED = {
    "act_and_mul_backward": "act_and_mul.backward",
    "ffn_one_token": "ffn.one_token",
    "matmul_hopper": "matmul.hopper",
    "paths": "common.tiles",
    "rmsnorm_backward": "rmsnorm.backward",
    "tiles": "common.tiles",
}
for _old, _new in _MOVED.items():
    globals()[_old] = sys.modules[f"{__name__}.{_old}"] = importlib.import_module(
        f".{_new}", __name__
    )
