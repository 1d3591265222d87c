"""Reading a Hugging Face checkpoint of Llama's architecture, and refusing any other."""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

# What each setting must be, if the config has it.
_REQUIRED = {
    "hidden_act": "silu", "attention_bias": False, "mlp_bias": False, "rope_interleaved": False,
    "sliding_window": None, "partial_rotary_factor": 1, "quantization_config": None, "auto_map": None,
}  # fmt: skip


class Config(NamedTuple):
    layers: int
    hidden: int
    inner: int
    heads: int
    kv_heads: int
    head_width: int
    vocabulary: int
    context: int
    eps: float
    frequencies: Tensor  # (head_width / 2,): the angle by which each pair turns for each position
    is_tied: bool = False  # whether the output head is the embedding
    end_tokens: tuple[int, ...] = ()


def find_folder(name_or_folder: str | os.PathLike[str]) -> Path:
    if (folder := Path(name_or_folder).expanduser()).is_dir():
        return folder
    import huggingface_hub

    def fetch(*patterns: str) -> Path:
        try:
            name = str(name_or_folder)
            return Path(huggingface_hub.snapshot_download(name, allow_patterns=list(patterns)))
        except Exception as error:  # the hub, the cache and the network each raise their own
            raise ValueError(
                f"{str(name_or_folder)!r} is not a folder, and could not be downloaded "
                f"({type(error).__name__}): check the name and the network"
            ) from None

    read_config(fetch("*config.json"))  # a refusal comes before the large download
    return fetch("model*.safetensors", "model.safetensors.index.json")


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(f"could not read {file}: {error}") from None


def rope_frequencies(width: int, rope: dict[str, Any]) -> Tensor:
    plain = 1 / rope["rope_theta"] ** (torch.arange(0, width, 2, device="cpu") / width)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return plain
    if kind != "llama3":
        raise ValueError(f"RoPE of type {kind!r} is not implemented: only 'default' and 'llama3'")
    # Llama 3 slows down the pairs that turn least over its first context, and blends in between.
    turns = rope["original_max_position_embeddings"] * plain / (2 * math.pi)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = ((turns - low) / (high - low)).clamp(0, 1)
    return (1 - kept) * plain / rope["factor"] + kept * plain


def read_config(folder: Path) -> Config:
    found = _read_json(folder / "config.json")
    if found.get("model_type") == "mistral":
        found.setdefault("sliding_window", 4096)
    elif found.get("model_type") != "llama":
        raise ValueError(f"model_type must be 'llama', got {found.get('model_type')!r}")
    rope = {"rope_theta": found.get("rope_theta", 10000.0)}
    rope |= found.get("rope_scaling") or found.get("rope_parameters") or {}
    for name, required in _REQUIRED.items():
        if (value := (found | rope).get(name)) is not None and value != required:
            raise ValueError(f"this model has {name}={value!r}, which is not implemented")
    generation = folder / "generation_config.json"
    ends = (found | (_read_json(generation) if generation.exists() else {})).get("eos_token_id")
    try:
        hidden, heads = found["hidden_size"], found["num_attention_heads"]
        width, kv_heads = found.get("head_dim") or hidden // heads, found.get("num_key_value_heads")
        if width % 2 or width > 256 or heads % (kv_heads or heads):
            raise ValueError(f"{heads} heads of width {width} on {kv_heads} are not implemented")
        return Config(
            found["num_hidden_layers"], hidden, found["intermediate_size"], heads, kv_heads or heads,
            width, found["vocab_size"], found.get("max_position_embeddings", 2048),
            float(found.get("rms_norm_eps", 1e-6)), rope_frequencies(width, rope),
            found.get("tie_word_embeddings", False),
            (ends,) if isinstance(ends, int) else tuple(ends or ()),
        )  # fmt: skip
    except (KeyError, TypeError, ZeroDivisionError) as error:
        raise ValueError(f"{folder / 'config.json'} lacks or misstates a size: {error}") from None


def expected_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """Of each tensor, by its name in a checkpoint."""
    hidden, inner = config.hidden, config.inner
    q, kv = config.heads * config.head_width, config.kv_heads * config.head_width
    layer = {
        "input_layernorm": (hidden,), "self_attn.q_proj": (q, hidden),
        "self_attn.k_proj": (kv, hidden), "self_attn.v_proj": (kv, hidden),
        "self_attn.o_proj": (hidden, q), "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (inner, hidden), "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }  # fmt: skip
    shapes = {f"model.layers.{n}.{k}": s for n in range(config.layers) for k, s in layer.items()}
    shapes |= dict.fromkeys(("model.embed_tokens", "lm_head"), (config.vocabulary, hidden))
    return {f"{name}.weight": shape for name, shape in (shapes | {"model.norm": (hidden,)}).items()}


def open_weights(folder: Path, config: Config) -> Callable[[str], Tensor | None]:
    """A function that reads one tensor. It gives None for a head that is tied and not stored."""
    import safetensors

    index, files = folder / "model.safetensors.index.json", {"model.safetensors"}
    if index.exists() and not (folder / "model.safetensors").exists():
        files = set(_read_json(index).get("weight_map", {}).values())
    homes: dict[str, Any] = {}
    for file in sorted(files):
        try:
            shard: Any = safetensors.safe_open(folder / Path(file).name, "pt")
        except (OSError, safetensors.SafetensorError) as error:
            raise ValueError(f"could not read {folder / file} as safetensors: {error}") from None
        homes |= dict.fromkeys(shard.keys(), shard)

    shapes = expected_shapes(config)
    if config.is_tied and "lm_head.weight" not in homes:
        del shapes["lm_head.weight"]
    for name in sorted(homes.keys() | shapes.keys()):
        shape = tuple(homes[name].get_slice(name).get_shape()) if name in homes else None
        if shape != shapes.get(name) and not name.endswith("rotary_emb.inv_freq"):
            raise ValueError(
                f"{name} is {shape or 'absent'} in the checkpoint, and a Llama with its config has "
                f"{shapes.get(name, 'no such tensor')}"
            )
    return lambda name: homes[name].get_tensor(name) if name in homes else None
