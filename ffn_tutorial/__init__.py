"""A Triton course and the finished kernels that its notebooks import.

Everything is loaded on first use, so importing this package loads no Triton and touches no GPU.
That leaves `course.setup()` free to turn on Triton's interpreter, which must come first.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._display.stopping import stoppable

__version__ = "0.2.0"

if TYPE_CHECKING:
    from . import course, llama, nn, reference, testing
    from ._machine.turing import enable_turing_tensor_cores
    from ._ops import (
        attention,
        ffn,
        gelu_and_mul,
        gelu_tanh_and_mul,
        make_act_and_mul,
        matmul,
        rmsnorm,
        silu_and_mul,
        softmax,
        vector_add,
    )
    from ._patch import patch, unpatch
    from ._quantized import quantize

__all__ = [
    "attention",
    "course",
    "enable_turing_tensor_cores",
    "ffn",
    "gelu_and_mul",
    "gelu_tanh_and_mul",
    "llama",
    "make_act_and_mul",
    "matmul",
    "nn",
    "patch",
    "quantize",
    "reference",
    "rmsnorm",
    "silu_and_mul",
    "softmax",
    "testing",
    "unpatch",
    "vector_add",
]
_HOMES = {
    "patch": "._patch",
    "unpatch": "._patch",
    "quantize": "._quantized",
    "enable_turing_tensor_cores": "._machine.turing",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with stoppable(restart=True):
        if name in ("course", "llama", "nn", "reference", "testing"):
            return importlib.import_module(f".{name}", __name__)
        home = importlib.import_module(_HOMES.get(name, "._ops"), __name__)
    globals()[name] = getattr(home, name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
