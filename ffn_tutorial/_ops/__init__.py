from .._interpreter import repair
from ..kernels.act_and_mul import act_and_mul
from ..kernels.checks import INTERPRETED
from ..kernels.ffn import ffn
from ..kernels.matmul import matmul
from ..kernels.rmsnorm import rmsnorm
from ..kernels.softmax import softmax
from ..kernels.vector_add import vector_add

if INTERPRETED.value:
    repair()


def silu_and_mul(input, out=None, enable_pdl=None):
    return act_and_mul(input, "silu", out, enable_pdl)


def gelu_and_mul(input, out=None, enable_pdl=None):
    return act_and_mul(input, "gelu", out, enable_pdl)


def gelu_tanh_and_mul(input, out=None, enable_pdl=None):
    return act_and_mul(input, "gelu_tanh", out, enable_pdl)
