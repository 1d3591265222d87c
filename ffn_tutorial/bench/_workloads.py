"""What is timed."""

import functools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .._machine.environment import dtype_name
from . import _contenders as make
from ._attention import Attention, attention
from ._decoder import decoding_step
from ._model import model
from ._quantized import quantized_matmul

SWEEPS = ("sweep/", "random/")  # many rows each, which are timed only when asked for


@dataclass(frozen=True)
class Workload:
    key: str
    title: str
    build: Callable[[torch.dtype], make.Contest]
    graph: bool = True
    dtype: torch.dtype | None = None  # by default bf16, where the GPU has it


def _row(key: str, title: str, build: Any, *args: Any, **how: Any) -> Workload:
    return Workload(key, title, functools.partial(_build, build, args), **how)


def _build(build: Any, args: tuple[Any, ...], dtype: torch.dtype) -> make.Contest:
    return build(dtype, *args)


def _ffn(tokens: int, size: tuple[int, int], layout: str = "packed") -> Workload:
    suffix, words = {
        "packed": ("", ""),
        "separate": ("/separate", ", separate weights"),
        "rows": ("/rows", ", (K, N) weights"),
    }[layout]
    title = f"FFN {size[0]}→{size[1]}, {tokens} token{'s' * (tokens > 1)}{words}"
    key = f"ffn/{size[0]}x{size[1]}/{tokens}{suffix}"
    return _row(key, title, make.ffn, tokens, *size, layout)


def _attention(work: Attention) -> Workload:
    shape = f"{work.batch}x{work.heads}x{work.keys}x{work.width}"
    folder = "backward/attention" if work.backward else "attention"
    title = f"{'Forward + backward: attention' if work.backward else 'Attention'} {work.title}"
    return _row(f"{folder}/{shape}{'/decode' * (work.queries == 1)}", title, attention, work, True)


def _quantized(bits: int, tokens: int) -> Workload:
    title = f"int{bits} matmul 4096→28672, {tokens} token{'s' * (tokens > 1)}"
    return _row(f"quantized/int{bits}/{tokens}", title, quantized_matmul, bits, tokens, 4096, 28672)


_CAUSAL = [
    Attention(B, H, H, S, S, D, "causal")
    for B, H, S, D in ((4, 32, 4096, 64), (1, 16, 16384, 64), (4, 32, 4096, 128))
]
_SMALL, _LARGE, _TINY = (2048, 8192), (4096, 14336), (512, 2048)
_SCORES, _SCORES_MASK = (8, 32, 1024, 1024), (8, 1, 1024, 1024)

# fmt: off
MAIN = [
    _row("vector_add", "vector_add 16384×4096", make.vector_add, 16384, 4096),
    _row("rmsnorm", "rmsnorm 16384×4096", make.rmsnorm, 16384, 4096),
    _row("silu_and_mul", "silu_and_mul 8192×(2·14336)", make.silu_and_mul, 8192, 14336),
    _row("softmax/mask", "Softmax (8,32,1024,1024), mask (8,1,1024,1024)",
         make.softmax, _SCORES, _SCORES_MASK),
    _row("softmax/causal", "Softmax (8,32,1024,1024), causal", make.causal_softmax, _SCORES),
    _row("softmax/wide", "Softmax 1024×131072, one mask row", make.softmax, (1024, 131072), (131072,)),
    _row("matmul/4096", "Matmul 4096³", make.matmul, 4096, False),
    _row("matmul/4096/linear", "Matmul 4096³, b as linear.weight.T", make.matmul, 4096, True),
    _row("matmul/8192", "Matmul 8192³", make.matmul, 8192, False),
    _row("matmul/bias_gelu", "Bias + tanh GELU, M 8192, N 3072, K 768",
         make.bias_gelu, 8192, 3072, 768),
    _ffn(4096, _SMALL), _ffn(4096, _LARGE),
    _ffn(4096, _SMALL, "separate"), _ffn(4096, _LARGE, "separate"),
    _ffn(4096, _LARGE, "rows"),
    _ffn(1, _SMALL), _ffn(1, _LARGE),
    *(_ffn(tokens, size) for size in (_SMALL, _LARGE) for tokens in (16, 128, 512)),
    _ffn(512, _TINY),
    _row("ffn/512x2048/512/no_graph", "FFN 512→2048, 512 tokens, no graph",
         make.ffn, 512, *_TINY, graph=False),
    *map(_attention, _CAUSAL),
    *(_attention(Attention(batch, 32, 8, 1, 32768, 128)) for batch in (1, 16)),
    _row("backward/rmsnorm", "Forward + backward: rmsnorm 16384×4096",
         make.rmsnorm_training, 16384, 4096),
    _row("backward/silu_and_mul", "Forward + backward: silu_and_mul 8192×(2·14336)",
         make.silu_and_mul_training, 8192, 14336),
    _row("backward/softmax", "Forward + backward: masked softmax (8,32,1024,1024)",
         make.softmax_training, _SCORES, _SCORES_MASK),
    _row("backward/ffn", "Forward + backward: FFN 2048→8192, 4096 tokens",
         make.ffn_training, 4096, *_SMALL),
    *(_attention(work._replace(backward=True)) for work in _CAUSAL),
    _row("model/prefill", "1B Llama: prefill of 4096 tokens, no graph", model, 4096, graph=False),
    _row("model/decode/no_graph", "1B Llama: one decoding step, no graph", model, 1, graph=False),
    _row("model/decode", "1B Llama: one decoding step", model, 1),
    *(_quantized(bits, tokens) for bits in (8, 4) for tokens in (1, 16, 256, 4096)),
    *(_row(f"llama/{name}", f"ft.llama, 1B: one decoding step, {name} weights", decoding_step, bits)
      for name, bits in (("16-bit", None), ("int8", 8), ("int4", 4))),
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
    for place, dtype in enumerate((None, torch.float16)):
        name_of_dtype = dtype_name(dtype or torch.bfloat16)
        for name, size in MODELS.items():
            for tokens in _TOKENS[place]:
                key, title = (
                    f"sweep/{name}/{name_of_dtype}/{tokens}",
                    f"FFN of {name}, {tokens} tokens",
                )
                yield _row(key, title, make.ffn, tokens, *size, dtype=dtype)
        for width in _WIDTHS[place]:
            shape, key = (2**25 // width, width), f"sweep/softmax/{name_of_dtype}/{width}"
            title = f"Softmax {shape[0]}×{width}, one mask row"
            yield _row(key, title, make.softmax, shape, (width,), dtype=dtype)


# From SmolLM2, Qwen2.5 and 3, TinyLlama, Gemma 2, Llama 2 and 3, and Yi.
_PUBLIC_WIDTHS = [
    *MODELS.values(), (960, 2560), (1536, 8960), (2048, 5632), (2048, 11008), (2304, 9216),
    (2560, 9728), (3072, 8192), (4096, 11008), (5120, 13824), (5120, 27648), (7168, 20480),
    (8192, 28672),
]  # fmt: skip
# Heads, key heads and width, from GPT-2, SmolLM2, Qwen2.5, Llama 2 and 3, and Phi-3.
_PUBLIC_HEADS = [
    ((12, 12), 64), ((9, 3), 64), ((14, 2), 64), ((32, 8), 64), ((28, 4), 128), ((32, 32), 128),
    ((32, 8), 128), ((32, 32), 96),
]  # fmt: skip
RANDOM_ROWS = {
    "aligned": "Matmul, N and K multiples of 8",
    "odd": "Matmul, N and K odd",
    "fp32": "Matmul in fp32",
    "tf32": "Matmul in TF32",
    "ffn": "FFN at public models' widths",
    "attention": "Attention",
    "attention_training": "Attention, forward + backward",
    "int8": "Matmul on int8 weights",
    "int4": "Matmul on int4 weights",
}


def _random() -> Iterator[Workload]:
    """Log-uniform sizes, to which nothing was fitted."""
    rng = random.Random(2026)

    def draw(low: int, high: int) -> int:
        return int(low * ((high + 1) / low) ** rng.random())

    for kind, count in (("aligned", 60), ("odd", 24), ("fp32", 24), ("tf32", 24)):
        for number in range(count):
            M, *widths = draw(1, 8192), draw(256, 32767), draw(256, 32767)
            N, K = (size | 1 if kind == "odd" else size // 8 * 8 for size in widths)
            as_linear, dtype = number % 2 == 1, torch.float32 if "32" in kind else None
            title = f"{M}×{N}×{K}" + ", b as linear.weight.T" * as_linear
            key = f"random/{kind}/{number}"
            yield _row(key, title, make.any_matmul, M, N, K, as_linear, kind == "tf32", dtype=dtype)
    for number in range(60):
        tokens, size = draw(1, 1000), _PUBLIC_WIDTHS[int(rng.random() * len(_PUBLIC_WIDTHS))]
        title = _ffn(tokens, size).title.removeprefix("FFN ")
        yield _row(f"random/ffn/{number}", title, make.ffn, tokens, *size)
    for kind, count in (("attention", 36), ("attention_training", 12)):
        for number in range(count):
            batch, length, mask = draw(1, 8), draw(256, 8191) | 1, ("causal", "", "padding")
            heads, width = _PUBLIC_HEADS[int(rng.random() * len(_PUBLIC_HEADS))]
            work = Attention(
                batch, *heads, length, length, width, mask[number % 3], kind != "attention"
            )
            yield _row(f"random/{kind}/{number}", work.title, attention, work, False)
    for bits in (8, 4):
        for number in range(30):
            tokens, size = draw(1, 4096), _PUBLIC_WIDTHS[int(rng.random() * len(_PUBLIC_WIDTHS))]
            K, N = reversed(size) if number % 2 else size
            title = f"{K}→{N}, {tokens} token{'s' * (tokens > 1)}"
            yield _row(f"random/int{bits}/{number}", title, quantized_matmul, bits, tokens, K, N)


WORKLOADS = {workload.key: workload for workload in (*MAIN, *_sweep(), *_random())}
