"""A plain Llama decoder on the package's kernels, any of which you can replace with your own."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._checkpoint import Config, find_folder, open_weights, read_config
from ._machine.environment import choose_device, half_dtype

__all__ = ["KERNELS", "load"]

Step = Callable[..., Tensor]


def _op(name: str) -> Step:
    """Triton may be imported only once the device is chosen, so the op is looked up when called."""

    def step(*args: Any, **kwargs: Any) -> Tensor:
        from . import _ops

        return getattr(_ops, name)(*args, **kwargs)

    return step


def _qkv(
    h: Tensor, w_qkv: Any, cos: Tensor, sin: Tensor, start: Tensor, k_cache: Tensor, v_cache: Tensor,
    *norm: Any,
) -> Tensor:  # fmt: skip
    """q, as (1, H, T, D). k and v go into the caches, from row `start` on. q and k get RoPE."""
    from ._ops.decoding import qkv

    return qkv(h, w_qkv, (cos, sin, start), k_cache, v_cache, *norm)


KERNELS: Mapping[str, Step] = MappingProxyType(
    {name: _op(name) for name in ("rmsnorm", "matmul", "attention", "ffn")} | {"qkv": _qkv}
)


class _Layer(NamedTuple):
    """Each matrix is (K, N), and may be quantised."""

    attention_norm: Tensor
    qkv: Any
    output: Any
    ffn_norm: Tensor
    gate: Any
    up: Any
    down: Any


class _Cache:
    """All that decoding changes. It is allocated once, so a CUDA graph can hold its addresses."""

    def __init__(self, config: Config, capacity: int, like: Tensor) -> None:
        shape = (config.layers, 1, config.kv_heads, capacity, config.head_width)
        self.capacity = capacity
        self.keys, self.values = like.new_zeros(shape), like.new_zeros(shape)
        angles = torch.arange(capacity, device="cpu")[:, None] * config.frequencies
        self.cos, self.sin = angles.cos().to(like.device), angles.sin().to(like.device)
        self.start = like.new_zeros(1, dtype=torch.int32)  # the position of the next token
        self.token = like.new_zeros(1, dtype=torch.int64)
        self.step: Callable[[], Tensor] | None = None


class _Llama:
    """What `load` returns."""

    def __init__(
        self, config: Config, read: Callable[[str], Tensor | None], bits: int | None,
        dtype: torch.dtype, device: torch.device, kernels: Mapping[str, Step],
    ) -> None:  # fmt: skip
        from ._quantized import quantize

        def tensor(*names: str) -> Tensor:
            parts: list[Any] = [read(f"{name}.weight") for name in names]
            return torch.cat(parts).to(device, dtype)

        def matrix(*names: str) -> Any:
            return quantize(tensor(*names).T, bits) if bits else tensor(*names).T

        self._config, self._steps, self._replaced = config, {**KERNELS, **kernels}, set(kernels)
        self._layers = [
            _Layer(
                tensor(f"{at}.input_layernorm"),
                matrix(*(f"{at}.self_attn.{name}_proj" for name in "qkv")),
                matrix(f"{at}.self_attn.o_proj"),
                tensor(f"{at}.post_attention_layernorm"),
                *(matrix(f"{at}.mlp.{name}_proj") for name in ("gate", "up", "down")),
            )
            for at in (f"model.layers.{number}" for number in range(config.layers))
        ]
        self._embedding, self._norm = tensor("model.embed_tokens"), tensor("model.norm")
        head = self._embedding.T if read("lm_head.weight") is None else tensor("lm_head").T
        self._head = quantize(head, 8) if bits else head  # it suffers most from 4 bits
        self._idle_cache: _Cache | None = None

    def _forward(self, ids: Tensor, cache: _Cache, all_logits: bool = False) -> Tensor:
        """The logits that follow `ids`, (T,), which stand at the positions from `cache.start` on."""
        steps, eps = self._steps, self._config.eps
        x = self._embedding[ids]
        lengths = cache.start + len(ids)
        for layer, keys, values in zip(self._layers, cache.keys, cache.values, strict=True):
            q = self._norm_and_qkv(x, layer, cache.cos, cache.sin, cache.start, keys, values)
            mixed = steps["attention"](q, keys, values, causal=True, lengths=lengths)
            x = self._project(mixed.transpose(1, 2).reshape(len(ids), -1), layer.output, x)
            x = self._ffn(x, layer.ffn_norm, layer.gate, layer.up, layer.down, eps)
        h = steps["rmsnorm"](x if all_logits else x[-1:], self._norm, eps)
        return self._project(h, self._head, None)

    def _norm_and_qkv(self, x: Tensor, layer: _Layer, *rest: Tensor) -> Tensor:
        """The package fuses the two steps. A replacement is called on its own."""
        norm = (layer.attention_norm, self._config.eps)
        if not self._replaced & {"rmsnorm", "qkv"}:
            return KERNELS["qkv"](x, layer.qkv, *rest, *norm)
        return self._steps["qkv"](self._steps["rmsnorm"](x, *norm), layer.qkv, *rest)

    def _project(self, x: Tensor, weight: Any, residual: Tensor | None) -> Tensor:
        from ._ops import vector_add
        from ._ops.decoding import project

        if "matmul" not in self._replaced:
            return project(x, weight, residual)
        out = self._steps["matmul"](x, weight)
        return out if residual is None else vector_add(out, residual)

    def _ffn(self, *args: Any) -> Tensor:
        from ._ops.decoding import feed_forward

        return (self._steps["ffn"] if "ffn" in self._replaced else feed_forward)(*args)

    def _decoding_step(self, cache: _Cache) -> Callable[[], Tensor]:
        """A function that takes in `cache.token`. On a GPU it is one graph's replay."""

        def step() -> Tensor:
            logits = self._forward(cache.token, cache)
            cache.start += 1
            return logits

        if not cache.token.is_cuda:
            return step
        self._forward(cache.token, cache)  # compiles. The step will write the same row again
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.device_of(cache.token), torch.cuda.graph(graph):
                logits = step()
        except RuntimeError as error:
            error.add_note(
                "A decoding step is captured in a CUDA graph, so no launcher may read a tensor's "
                "values on the host, as .item() does."
            )
            raise

        def replay() -> Tensor:
            graph.replay()
            return logits

        return replay

    def _checked(self, ids: Tensor, new_tokens: int) -> Tensor:
        """The one sequence, on the model's device."""
        if not isinstance(ids, Tensor) or ids.dtype not in (torch.int64, torch.int32):
            kind = ids.dtype if isinstance(ids, Tensor) else type(ids).__name__
            raise TypeError(f"ids must be a tensor of int64 or int32, got {kind}")
        if ids.ndim != 2 or len(ids) != 1 or ids.numel() == 0:
            raise ValueError(f"ids must have shape (1, S) with S above 0, got {tuple(ids.shape)}")
        if ids.shape[1] + new_tokens > self._config.context:
            raise ValueError(
                f"{ids.shape[1]:,} tokens and {new_tokens:,} new ones do not fit in this model's "
                f"context of {self._config.context:,}"
            )
        if ids.min() < 0 or ids.max() >= self._config.vocabulary:
            raise ValueError(f"ids must be from 0 to {self._config.vocabulary - 1}")
        return ids[0].to(self._embedding.device)

    def _no_grad_or_autocast(self, function: Callable[..., Tensor], *args: Any) -> Tensor:
        with torch.no_grad(), torch.autocast(self._embedding.device.type, enabled=False):
            return function(*args)

    def __call__(self, ids: Tensor) -> Tensor:
        """The logits at every position of one sequence: (1, S) gives (1, S, vocabulary)."""
        ids = self._checked(ids, 0)
        cache = _Cache(self._config, len(ids), self._embedding)
        return self._no_grad_or_autocast(self._forward, ids, cache, True)[None]

    def stream(
        self, ids: Tensor, max_new_tokens: int, *, temperature: float = 0.0
    ) -> Iterator[int]:
        """Each new token, as soon as it is chosen. The end-of-text token is the last."""
        if type(max_new_tokens) is not int or max_new_tokens < 0:
            raise ValueError(f"max_new_tokens must be an int from 0 up, got {max_new_tokens!r}")
        if not isinstance(temperature, (int, float)) or not 0 <= temperature < math.inf:
            raise ValueError(f"temperature must be a number from 0 up, got {temperature!r}")
        return self._tokens(self._checked(ids, max_new_tokens), max_new_tokens, temperature)

    def _tokens(self, ids: Tensor, count: int, temperature: float) -> Iterator[int]:
        # The last call's cache and graph serve again, unless another stream is still using them.
        cache, self._idle_cache = self._idle_cache, None
        if cache is None or cache.capacity < len(ids) + count:
            with torch.inference_mode(False):  # a later call may be outside that mode
                cache = _Cache(
                    self._config, 256 * math.ceil((len(ids) + count) / 256), self._embedding
                )

        def logits_for(number: int) -> Tensor:
            if number == 0:
                cache.start.zero_()
                logits = self._forward(ids, cache)
                cache.start += len(ids)
                return logits
            cache.step = cache.step or self._decoding_step(cache)
            return cache.step()

        try:
            for number in range(count):
                cache.token.copy_(
                    _choose(self._no_grad_or_autocast(logits_for, number), temperature)
                )
                yield (token := int(cache.token))
                if token in self._config.end_tokens:
                    return
        finally:
            self._idle_cache = cache

    def generate(self, ids: Tensor, max_new_tokens: int, *, temperature: float = 0.0) -> Tensor:
        """The prompt, (1, S), with its continuation. At temperature 0 the likeliest token is taken."""
        new = list(self.stream(ids, max_new_tokens, temperature=temperature))
        return torch.cat([ids, ids.new_tensor([new])], dim=1)


def _choose(logits: Tensor, temperature: float) -> Tensor:
    if temperature == 0:
        return logits.argmax(-1)
    scores = (logits.double() - logits.max()) / temperature
    return torch.multinomial(scores.softmax(-1), 1)[0]


def load(
    name_or_folder: str | os.PathLike[str],
    *,
    bits: int | None = None,
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
    kernels: Mapping[str, Step] | None = None,
) -> _Llama:
    """A checkpoint of Llama's architecture, from a folder or the Hugging Face hub.

    bits: 8 or 4, to quantise its matrices. The output head then has 8.
    dtype: by default bf16 or fp16 on a GPU, and fp32 on the CPU.
    kernels: for any of the names in `KERNELS`, a function to call in that one's place.
    """
    if bits is not None and (type(bits) is not int or bits not in (4, 8)):
        raise ValueError(f"bits must be 8, 4 or None, got {bits!r}")
    if dtype not in (None, torch.float32, torch.float16, torch.bfloat16):
        raise TypeError(f"dtype must be torch.float32, float16 or bfloat16, got {dtype}")
    for name, function in (kernels or {}).items():
        if name not in KERNELS:
            raise ValueError(f"there is no step called {name!r}. They are: {', '.join(KERNELS)}")
        if not callable(function):
            raise TypeError(f"kernels[{name!r}] must be a function, got {type(function).__name__}")
    usable = choose_device()
    device = usable if device is None else torch.device(device)
    if device.type != usable.type:
        raise ValueError(
            f"kernels run on {usable.type} in this process, so device cannot be {device}"
        )
    dtype = dtype or (half_dtype(device) if device.type == "cuda" else torch.float32)
    folder = find_folder(name_or_folder)
    config = read_config(folder)
    return _Llama(config, open_weights(folder, config), bits, dtype, device, kernels or {})
