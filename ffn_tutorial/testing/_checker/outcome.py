"""What a call gave: its results, the arguments that it wrote to, and its gradients."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from .arguments import leaves_of


@dataclass
class Outcome:
    returned: list[Any]
    mutated: list[Any]
    gradients: list[Any] = field(default_factory=list)
    wrote: bool = False  # whether any of `mutated` changed

    def parts(self, names: Sequence[str]) -> list[Any]:
        return [x for name in names for x in getattr(self, name)]


def parts_to_compare(got: Outcome, want: Outcome) -> tuple[list[str], list[str]]:
    """Either side may work in place, return its result, or both."""
    if not want.mutated:
        ours = theirs = ["returned"]
    elif want.wrote or not want.returned:
        ours = theirs = ["returned", "mutated"] if got.returned and want.returned else ["mutated"]
    else:
        ours, theirs = ["returned" if got.returned else "mutated"], ["returned"]
    return [*ours, "gradients"], [*theirs, "gradients"]


def results_in(result: Any) -> list[Any]:
    return [leaf for leaf in leaves_of(result) if leaf is not None]


def on_the_cpu(values: Sequence[Any]) -> list[Tensor]:
    def convert(x: Any) -> Tensor:
        if not isinstance(x, Tensor):
            return torch.tensor(x, dtype=torch.float64)
        x = x.detach().to("cpu", copy=True)
        return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x

    return [convert(x) for x in values]


def differentiate(
    results: Sequence[Any], which: Sequence[int], inputs: Sequence[Tensor], strided: bool = False
) -> list[Tensor]:
    """The inputs' gradients, from seeded ones for the results at `which`."""
    # With tensors in place of edges, the backward pass would run outside any TorchFunctionMode.
    found = torch.autograd.grad(
        [get_gradient_edge(results[i]) for i in which],
        [get_gradient_edge(x) for x in inputs],
        [_incoming_gradient(results[i], i, strided) for i in which],
        allow_unused=True,
    )
    return [torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)]


def _incoming_gradient(result: Tensor, seed: int, strided: bool) -> Tensor:
    generator = torch.Generator().manual_seed(1000 + seed)
    draw = torch.randn(result.shape, generator=generator, device="cpu")
    exact_in_bf16 = ((draw * 16).floor() + 0.5) / 16
    gradient = exact_in_bf16.to(result.device, result.dtype)
    return torch.stack([gradient, -gradient], -1)[..., 0] if strided else gradient
