"""What is timed, and what each row is held to."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from . import _contenders as make
from ._model import model
from ._peers import COMPILE, CUBLASLT, EAGER
from ._results import dtype_name

ANY_PEER, LIMIT = "", "limit"


@dataclass(frozen=True)
class Workload:
    key: str
    title: str
    build: Callable[[torch.dtype], make.Contest]
    # The least ratio wanted against the fastest peer whose name starts so, or against the limit.
    targets: dict[str, float] = field(default_factory=dict)
    graph: bool = True
    fp16: bool = False  # otherwise bf16, where the GPU has it


def _row(key: str, title: str, targets: Any, build: Any, *args: Any, **how: bool) -> Workload:
    targets = {ANY_PEER: targets} if isinstance(targets, float) else targets
    return Workload(key, title, functools.partial(_build, build, args), targets, **how)


def _build(build: Any, args: tuple[Any, ...], dtype: torch.dtype) -> make.Contest:
    return build(dtype, *args)


def _ffn(tokens: int, size: tuple[int, int], target: Any, layout: str = "packed") -> Workload:
    suffix, words = {
        "packed": ("", ""),
        "separate": ("/separate", ", separate weights"),
        "rows": ("/rows", ", (K, N) weights"),
    }[layout]
    title = f"FFN {size[0]}→{size[1]}, {tokens} token{'s' * (tokens > 1)}{words}"
    key = f"ffn/{size[0]}x{size[1]}/{tokens}{suffix}"
    return _row(key, title, target, make.ffn, tokens, *size, layout)


_SMALL, _LARGE, _TINY = (2048, 8192), (4096, 14336), (512, 2048)
_SCORES, _SCORES_MASK = (8, 32, 1024, 1024), (8, 1, 1024, 1024)
_BANDWIDTH = {ANY_PEER: 0.99, LIMIT: 0.95}

# fmt: off
MAIN = [
    _row("vector_add", "vector_add 16384×4096", _BANDWIDTH, make.vector_add, 16384, 4096),
    _row("rmsnorm", "rmsnorm 16384×4096", _BANDWIDTH, make.rmsnorm, 16384, 4096),
    _row("silu_and_mul", "silu_and_mul 8192×(2·14336)", _BANDWIDTH, make.silu_and_mul, 8192, 14336),
    _row("softmax/mask", "Softmax (8,32,1024,1024), mask (8,1,1024,1024)", 1.8,
         make.softmax, _SCORES, _SCORES_MASK),
    _row("softmax/causal", "Softmax (8,32,1024,1024), causal", 1.25, make.causal_softmax, _SCORES),
    _row("softmax/wide", "Softmax 1024×131072, one mask row", 1.15,
         make.softmax, (1024, 131072), (131072,)),
    _row("matmul/4096", "Matmul 4096³", {EAGER: 0.98}, make.matmul, 4096, False),
    _row("matmul/4096/linear", "Matmul 4096³, b as linear.weight.T", {}, make.matmul, 4096, True),
    _row("matmul/8192", "Matmul 8192³", {EAGER: 0.98}, make.matmul, 8192, False),
    _row("matmul/bias_gelu", "Bias + tanh GELU, M 8192, N 3072, K 768", {COMPILE: 1.3, CUBLASLT: 1.0},
         make.bias_gelu, 8192, 3072, 768),
    _ffn(4096, _SMALL, 1.10), _ffn(4096, _LARGE, 1.04),
    _ffn(4096, _SMALL, 1.0, "separate"), _ffn(4096, _LARGE, 1.0, "separate"),
    _ffn(4096, _LARGE, {}, "rows"),
    _ffn(1, _SMALL, 1.3), _ffn(1, _LARGE, 1.08),
    *(_ffn(tokens, size, 1.0) for size in (_SMALL, _LARGE) for tokens in (16, 128, 512)),
    _ffn(512, _TINY, 1.05),
    _row("ffn/512x2048/512/no_graph", "FFN 512→2048, 512 tokens, no graph", {EAGER: 0.667},
         make.ffn, 512, *_TINY, graph=False),
    _row("backward/rmsnorm", "Forward + backward: rmsnorm 16384×4096", 1.0,
         make.rmsnorm_training, 16384, 4096),
    _row("backward/silu_and_mul", "Forward + backward: silu_and_mul 8192×(2·14336)", 1.0,
         make.silu_and_mul_training, 8192, 14336),
    _row("backward/softmax", "Forward + backward: masked softmax (8,32,1024,1024)", 1.0,
         make.softmax_training, _SCORES, _SCORES_MASK),
    _row("backward/ffn", "Forward + backward: FFN 2048→8192, 4096 tokens", 1.0,
         make.ffn_training, 4096, *_SMALL),
    _row("model/prefill", "1B Llama: prefill of 4096 tokens, no graph", {}, model, 4096, graph=False),
    _row("model/decode/no_graph", "1B Llama: one decoding step, no graph", {}, model, 1, graph=False),
    _row("model/decode", "1B Llama: one decoding step", {}, model, 1),
]
# fmt: on

MODELS = {
    "SmolLM2-135M": (576, 1536),
    "Qwen2.5-0.5B": (896, 4864),
    "Llama-3.2-1B": (2048, 8192),
    "Qwen2.5-7B": (3584, 18944),
    "Llama-3-8B": (4096, 14336),
}
# Each size is timed in bf16. Those of the second list are timed in fp16 too.
_TOKENS = [1, 3, 16, 61, 128, 270, 333, 777, 1500, 4096, 16384], [1, 61, 777, 4096]
_WIDTHS = (
    [64, 77, 256, 500, 1000, 1025, 2046, 4096, 4097, 12345, 32000, 50257, 65536, 128256, 131071, 2**17],
    [64, 1025, 4096, 50257, 2**17],
)  # fmt: skip


def _sweep() -> Iterator[Workload]:
    for fp16, dtype in enumerate(map(dtype_name, (torch.bfloat16, torch.float16))):
        for name, size in MODELS.items():
            for tokens in _TOKENS[fp16]:
                key, title = f"sweep/{name}/{dtype}/{tokens}", f"FFN of {name}, {tokens} tokens"
                yield _row(key, title, 0.9, make.ffn, tokens, *size, fp16=bool(fp16))
        for width in _WIDTHS[fp16]:
            shape = (2**25 // width, width)
            key, title = (
                f"sweep/softmax/{dtype}/{width}",
                f"Softmax {shape[0]}×{width}, one mask row",
            )
            yield _row(key, title, 0.9, make.softmax, shape, (width,), fp16=bool(fp16))


WORKLOADS = {workload.key: workload for workload in (*MAIN, *_sweep())}
