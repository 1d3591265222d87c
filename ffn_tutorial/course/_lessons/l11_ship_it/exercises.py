"""Lesson 11's exercises."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .... import reference
from ....testing._checker.spec import Case, Exercise, Mistake, Workload, placeholder
from ..faults import harness, mistakes_for
from ..l10_backward_pass.autograd_harness import FAULTS, both_passes
from ..l10_backward_pass.exercises import WIRING_CASES
from .custom_op_harness import FAKE_FAULTS, OP_FAULTS, try_rmsnorm_op, try_swiglu_fake

SWIGLU_FAKE = Exercise(
    "swiglu_fake",
    ("input",),
    reference.silu_and_mul,
    cases=[
        Case("a matrix", lambda: (torch.randn(3, 10),)),
        Case("half precision", lambda: (torch.randn(3, 10).half(),)),
        Case("a batch of sequences", lambda: (torch.randn(2, 3, 10),)),
        Case("a single vector", lambda: (torch.randn(10),)),
        Case("bf16", lambda: (torch.randn(3, 8).bfloat16(),)),
        Case("fp64", lambda: (torch.randn(3, 8).double(),)),
        Case("four dimensions", lambda: (torch.randn(2, 3, 4, 12),)),
        Case("sizes of one", lambda: (torch.randn(1, 3, 2),)),
        Case("no rows", lambda: (torch.randn(0, 10),)),
        Case("the first columns of a wider matrix", lambda: (torch.randn(3, 16)[:, :10],)),
    ],
    mistakes=mistakes_for(FAKE_FAULTS),
    call=harness(try_swiglu_fake),
    needs_kernel=False,
)


def _transposed_x() -> tuple[Tensor, Tensor, float, Tensor]:
    return torch.randn(5, 3).T, torch.randn(5), 1e-6, torch.randn(3, 5)


REGISTER_RMSNORM = Exercise(
    "register_rmsnorm",
    ("x", "weight", "eps", "grad"),
    both_passes,
    cases=[*WIRING_CASES, Case("a transposed x", _transposed_x)],
    mistakes=mistakes_for(FAULTS | FAKE_FAULTS | OP_FAULTS),
    call=harness(try_rmsnorm_op),
    needs_kernel=False,
)

_LAYER = ("x", "norm", "gate_proj", "up_proj", "down_proj", "eps", "input_norm")


def _layer(
    *shape: int, inner: int, scale: float = 3.0, eps: float = 1e-5, dtype: torch.dtype = torch.half
) -> tuple[Any, ...]:
    """The values of `_LAYER`, with the weights in nn.Linear's layout."""
    width = shape[-1]
    gate, up = (torch.randn(inner, width) / width**0.5 for _ in range(2))
    down = torch.randn(width, inner) / inner**0.5
    tensors = scale * torch.randn(shape), 0.5 + torch.rand(width), gate, up, down
    return *(x.to(dtype) for x in tensors), eps, (0.5 + torch.rand(width)).to(dtype)


def _real_layer() -> tuple[Any, ...]:
    gate, up, down = placeholder(4096, 2048), placeholder(4096, 2048), placeholder(2048, 4096)
    return placeholder(2048, 2048), placeholder(2048), gate, up, down, 1e-5, placeholder(2048)


def _call_with_layer(answer: Callable[..., Tensor], *values: Any) -> Tensor:
    """Hand the answer an object with the weights of a Hugging Face decoder layer."""
    x, norm, gate, up, down, eps, input_norm = values
    weights = {"gate_proj": gate, "up_proj": up, "down_proj": down}
    layer = SimpleNamespace(
        input_layernorm=SimpleNamespace(weight=input_norm, variance_epsilon=eps),
        post_attention_layernorm=SimpleNamespace(weight=norm, variance_epsilon=eps),
        mlp=SimpleNamespace(**{name: SimpleNamespace(weight=w) for name, w in weights.items()}),
    )
    return answer(x, layer)


def _second_half(*values: Any) -> Tensor:
    x, norm, gate, up, down, eps, _ = values
    return reference.ffn(x, norm, gate.T, up.T, down.T, eps)


def _passes(replaced: Callable[[SimpleNamespace], dict[str, Any]]) -> Callable[[Any], bool]:
    """Whether the output is the right formula's, once some of the layer's values are replaced."""

    def formula(*values: Any) -> Tensor:
        named = dict(zip(_LAYER, values, strict=True))
        return _second_half(*(named | replaced(SimpleNamespace(**named))).values())

    return lambda attempt: attempt.looks_like(formula)


LAYER_FFN = Exercise(
    "layer_ffn",
    _LAYER,
    _second_half,
    cases=[
        Case("square weights", lambda: _layer(3, 24, inner=24)),
        Case("small activations", lambda: _layer(3, 24, inner=40, scale=0.003)),
        Case("a batch, and another eps", lambda: _layer(2, 3, 24, inner=40, scale=0.01, eps=3e-4)),
        Case("a single token", lambda: _layer(24, inner=40)),
        Case("four dimensions", lambda: _layer(2, 1, 3, 24, inner=40)),
        Case("a layer that narrows", lambda: _layer(3, 24, inner=16)),
        Case("a layer in bf16", lambda: _layer(3, 24, inner=40, dtype=torch.bfloat16)),
        Case(
            "tiny fp32 activations, and a tiny eps",
            lambda: _layer(3, 24, inner=40, scale=1e-6, eps=1e-12, dtype=torch.float32),
        ),
        Case(
            "fp32 activations beyond fp16",
            lambda: _layer(3, 24, inner=40, scale=1e5, dtype=torch.float32),
        ),
    ],
    mistakes=[
        Mistake(
            "residual-added-twice",
            "The residual is added twice.",
            "Read ft.ffn's formula again. What does it already include?",
            lambda attempt: attempt.looks_like(lambda x, *rest: x + _second_half(x, *rest)),
        ),
        Mistake(
            "wrong-norm",
            "The weight comes from the wrong norm: this one stands before attention.",
            "A layer has two norms. Which one's output goes into the MLP?",
            _passes(lambda v: {"norm": v.input_norm}),
        ),
        Mistake(
            "gate-up-swapped",
            "Gate and up are swapped: the activation is applied to the up projection.",
            "Compare the order of your arguments with ft.ffn's parameters.",
            _passes(lambda v: {"gate_proj": v.up_proj, "up_proj": v.gate_proj}),
        ),
        Mistake(
            "weights-not-transposed",
            "The weights are not transposed: nn.Linear stores them as (outputs, inputs).",
            "nn.Linear computes x @ weight.T. What does ft.ffn compute?",
            _passes(lambda v: {name: getattr(v, name).T for name in _LAYER[2:5]}),
        ),
        Mistake(
            "eps-not-the-models",
            "`eps` is a default or a fixed number, and not this layer's own.",
            "Which term under RMSNorm's root matters only when the row is small?",
            lambda a: _passes(lambda _: {"eps": 1e-6})(a) or _passes(lambda _: {"eps": 1e-5})(a),
        ),
    ],
    call=_call_with_layer,
    builds_on_package=True,
    has_products=True,
    roundings=4,
    realistic=Workload(_real_layer, flops=3 * 2 * 2048 * 2048 * 4096, stages=True),
)

EXERCISES = [SWIGLU_FAKE, REGISTER_RMSNORM, LAYER_FFN]
