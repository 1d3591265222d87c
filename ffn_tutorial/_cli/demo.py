"""`ffn-tutorial demo`: `ffn` against a real model's own block, on the activations of real text."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import reference
from .._machine.environment import (
    choose_device,
    describe_device,
    half_dtype,
    print_notes_on,
)
from .._machine.turing import enable_turing_tensor_cores, is_turing
from ..bench._agreement import ROUNDINGS
from ..bench._timing import time_contenders
from ..testing._compare import excess

TEXT = (
    "A GPU spends most of its time waiting for memory. Fusing two kernels into one saves a round "
    "trip, because the values stay in registers between the steps."
)


class Block(NamedTuple):
    name: str
    x: Tensor
    arguments: tuple[Any, ...]  # the rest of ffn's: w_norm, w_gate, w_up, w_down, eps, activation
    own: Callable[[], Tensor]  # the model's own code


def _random_blocks(device: torch.device, dtype: torch.dtype) -> list[Block]:
    torch.manual_seed(0)
    shapes = ((32, 576), (576,), (1536, 576), (1536, 576), (576, 1536))
    x, w_norm, *linears = (torch.randn(shape).to(device, dtype) for shape in shapes)
    weights: tuple[Any, ...] = (w_norm, *(w.T * w.shape[1] ** -0.5 for w in linears))
    return [Block("random", x, weights, lambda: reference.ffn(x, *weights))]


def _load(name: str, dtype: torch.dtype) -> tuple[Any, Any]:
    try:
        import transformers
    except ModuleNotFoundError:
        raise ValueError(
            "the demo needs transformers to load a model: pip install transformers, or use --random"
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model = transformers.AutoModel.from_pretrained(name, dtype=dtype)
        return model, transformers.AutoTokenizer.from_pretrained(name)
    except Exception as error:  # the hub, the network and the file formats each raise their own
        raise ValueError(
            f"could not load {name!r} ({type(error).__name__}): check the name and the network, "
            "give a model's folder with --model, or use --random"
        ) from None


def _model_blocks(name: str, device: torch.device, dtype: torch.dtype) -> list[Block]:
    from .._patch import block_arguments, why_not_patchable

    model, tokenizer = _load(name, dtype)
    if reason := why_not_patchable(model):
        raise ValueError(f"{name} has no block to compare ({reason}): try the default model")
    inputs: list[Tensor] = []
    hooks = [
        layer.post_attention_layernorm.register_forward_pre_hook(lambda _, x: inputs.append(x[0]))
        for layer in model.layers
    ]
    model.to(device)(tokenizer(TEXT, return_tensors="pt").input_ids.to(device))
    for hook in hooks:
        hook.remove()

    def block(number: int, layer: Any, x: Tensor) -> Block:
        own = lambda: x + layer.mlp(layer.post_attention_layernorm(x))  # noqa: E731
        return Block(f"layer {number}", x, block_arguments(layer), own)

    return [block(n, *pair) for n, pair in enumerate(zip(model.layers, inputs, strict=True))]


def _worst_token(got: Tensor, expected: Tensor) -> float:
    """Token by token, since a real model's first token is huge and would hide the others."""
    error = (got.double() - expected.double()).norm(dim=-1) / expected.double().norm(dim=-1)
    return float(error.nan_to_num(nan=torch.inf).max())


def _excess(relative_error: float, dtype: torch.dtype, roundings: float) -> float:
    """A token is judged as one value, its length, since a few of its channels dwarf the rest."""
    length = torch.tensor(1.0, dtype=torch.float64)
    return float(excess(length + relative_error, length, roundings=roundings, rounded_to=dtype))


def _gpu_launches(call: Callable[[], Tensor]) -> int:
    os.environ.setdefault("KINETO_LOG_LEVEL", "5")  # keeps the profiler's chatter off the screen
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, acc_events=True) as profile:
        call()
        torch.cuda.synchronize()
    return sum(event.device_type.name == "CUDA" for event in profile.events() or ())


@torch.no_grad()
def demo(model: str | None) -> bool:
    device = choose_device()
    print_notes_on(device)
    if is_turing():
        enable_turing_tensor_cores()
    from .. import ffn
    from .._hooks.launches import launched_kernels

    dtype = half_dtype(device) if device.type == "cuda" else torch.float32
    blocks = _model_blocks(model, device, dtype) if model else _random_blocks(device, dtype)
    last = blocks[-1]
    width, inner = last.arguments[1].shape
    print(
        f"{model or 'Random weights'}: {last.x.numel() // width} tokens, {width}→{inner}, {dtype}"
    )
    print(f"Device: {describe_device(device)}" + " (Triton's interpreter)" * (device.type == "cpu"))
    print("\nRelative error of each block's output, at its worst token")
    print(f"{'':<10}{'ffn vs own block':>18}{'ffn vs float64':>18}{'own vs float64':>18}")

    def ours(block: Block) -> Tensor:
        return ffn(block.x, *block.arguments)

    # In fp32, allow for sums as long as the hidden layer.
    roundings = inner**0.5 / 2 if dtype == torch.float32 else ROUNDINGS
    matched = 0
    for block in blocks:
        wide: list[Any] = [a.double() if torch.is_tensor(a) else a for a in block.arguments]
        got, own, exact = (
            ours(block),
            block.own(),
            reference.ffn(block.x.double(), *wide),
        )
        pairs = (got, own), (got, exact), (own, exact)
        errors = [_worst_token(*pair) for pair in pairs]
        from_own, from_exact, own_from_exact = (_excess(e, dtype, roundings) for e in errors)
        matched += from_exact <= 1 and from_own <= 1 + own_from_exact
        print(f"{block.name:<10}" + "".join(f"{error:>18.1e}" for error in errors), flush=True)
    print(f"\n{matched} of {len(blocks)} blocks match (within {roundings:.0f} roundings).")

    with launched_kernels() as kernels:
        ours(last)
    print(f"Launches for one block: {len(kernels)} ({', '.join(kernels)})")
    if device.type == "cuda":
        print(f"Launches for the model's own block: {_gpu_launches(last.own)}")
        times = time_contenders({"ffn": lambda: ours(last), "own block": last.own}, graph=True)
        summary = ", ".join(f"{name} {timing.median_us:.1f} µs" for name, timing in times.items())
        print(f"Time for one block, in a CUDA graph: {summary}")
    else:
        print("Time: not measured, because the interpreter's says nothing of a GPU's.")
    return matched == len(blocks)
