"""The public ops, a file each: the function, its autocast rule, its fake and its gradient."""

from .._hooks.imitation import imitate_if_asked
from .act_and_mul import gelu_and_mul, gelu_tanh_and_mul, make_act_and_mul, silu_and_mul
from .attention import attention
from .ffn import ffn
from .matmul import matmul
from .rmsnorm import rmsnorm
from .softmax import softmax
from .vector_add import vector_add

__all__ = [
    "attention",
    "ffn",
    "gelu_and_mul",
    "gelu_tanh_and_mul",
    "make_act_and_mul",
    "matmul",
    "rmsnorm",
    "silu_and_mul",
    "softmax",
    "vector_add",
]

imitate_if_asked()  # for a script that never calls `course.setup()`
