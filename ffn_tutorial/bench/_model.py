"""A whole model, patched and not: Llama 3.2 1B's shape, with random weights."""

import copy
import functools
import importlib
from typing import Any

import torch
from torch import Tensor

import ffn_tutorial as ft

from .._hooks.peers import patch_with_liger
from ._contenders import OURS, Contest
from ._peers import COMPILE, EAGER, LIGER

LAYERS, CONTEXT = 16, 512


def _with_compile(model: Any) -> None:
    """The same parts as the others replace."""
    for name, module in model.named_modules():
        if name.endswith(("norm", "mlp")):
            module.compile(dynamic=False)


def model(dtype: torch.dtype, tokens: int) -> Contest:
    """A prefill of `tokens` or, for one token, a decoding step after CONTEXT others."""
    transformers = importlib.import_module("transformers")
    config = transformers.LlamaConfig(
        hidden_size=2048, intermediate_size=8192, num_hidden_layers=LAYERS, num_attention_heads=32,
        num_key_value_heads=8, vocab_size=128256, max_position_embeddings=8192,
    )  # fmt: skip
    with torch.device("cuda"):
        original = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
        ids = torch.randint(config.vocab_size, (1, CONTEXT + tokens))
    context = original(ids[:, :CONTEXT]).past_key_values
    changes = {OURS: ft.patch, EAGER: None, f"{COMPILE}, norms and MLPs": _with_compile}
    changes[LIGER] = patch_with_liger

    @functools.cache
    def prepared(name: str) -> Any:
        changed = copy.deepcopy(original)
        if change := changes[name]:
            change(changed)
        return changed

    def step(name: str) -> Tensor:
        if tokens > 1:
            return prepared(name)(ids[:, :tokens], logits_to_keep=1).logits
        cache = copy.copy(context)  # each step appends to the same context
        cache.layers = [copy.copy(layer) for layer in context.layers]
        return prepared(name)(ids[:, -1:], past_key_values=cache).logits

    return Contest({name: functools.partial(step, name) for name in changes}, depth=LAYERS)
