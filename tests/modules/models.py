"""Small random Hugging Face models, and the edits that people make to modules."""

import copy

import pytest
import torch
from support import DEVICE

import ffn_tutorial as ft

IDS = torch.arange(14, device=DEVICE).view(2, 7) * 3


def small(family="Llama", layers=2, **options):
    transformers = pytest.importorskip("transformers", reason="needs transformers")
    config = getattr(transformers, f"{family}Config")(
        hidden_size=32, intermediate_size=48, num_hidden_layers=layers, num_attention_heads=2,
        num_key_value_heads=1, head_dim=16, vocab_size=50, initializer_range=0.2, pad_token_id=0,
        eos_token_id=None, **options,
    )  # fmt: skip
    model = transformers.AutoModelForCausalLM.from_config(config).to(DEVICE)
    for name, parameter in model.named_parameters():
        if "norm" in name:  # all ones would hide a weight that is ignored
            torch.nn.init.uniform_(parameter, 0.5, 1.5)
    return model


def pair(family="Llama", **options):
    original = small(family, **options)
    patched = copy.deepcopy(original)
    report = ft.patch(patched)
    assert report, report.reason
    return original, patched


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def assert_same_logits(one, other):
    assert_same(one(IDS).logits, other(IDS).logits)


def gradients(module):
    return {name: parameter.grad for name, parameter in module.named_parameters()}


def assert_same_training_step(one, other):
    results = [model(IDS, labels=IDS, use_cache=False) for model in (one, other)]
    for result in results:
        result.loss.backward()
    assert_same(results[0].logits, results[1].logits)
    assert_same(gradients(one), gradients(other))


class Adapter(torch.nn.Module):
    """Wraps a Linear, adds a trained term, and shows the Linear's weight, as LoRA layers do."""

    def __init__(self, base):
        super().__init__()
        self.base = base
        self.extra = torch.nn.Parameter(base.weight.detach().flip(0))

    weight = property(lambda self: self.base.weight)

    def forward(self, x):
        return self.base(x) + x @ self.extra.T


class Doubling(torch.nn.Module):
    def forward(self, x):
        return 2 * x


def double_first(values):
    return (2 * values[0], *values[1:])


def subclass(module):
    """Under its parent's names, so that only the code differs."""
    parent = type(module)
    members = {"__module__": parent.__module__, "forward": lambda m, x: 2 * parent.forward(m, x)}
    module.__class__ = type(parent.__name__, (parent,), members)


def replace_forward(module):
    forward = module.forward
    module.forward = lambda x: 2 * forward(x)


def compile_alone(module):
    module.compile(backend=lambda graph, _: graph)


# Each changes the output or the gradients, apart from the last.
EDITS = {
    "forward hook": lambda m: m.register_forward_hook(lambda _, x, y: 2 * y),
    "pre-hook": lambda m: m.register_forward_pre_hook(lambda _, x: (x[0] + 1,)),
    "hook with kwargs": lambda m: m.register_forward_hook(lambda *a: 2 * a[3], with_kwargs=True),
    "backward hook": lambda m: m.register_full_backward_hook(lambda _, dx, dy: double_first(dx)),
    "backward pre-hook": lambda m: m.register_full_backward_pre_hook(
        lambda _, dy: double_first(dy)
    ),
    "subclass": subclass,
    "own forward": replace_forward,
    "compile": compile_alone,
}


class Doubled(torch.Tensor):
    """A weight that counts twice, as a quantised one means more than its memory holds."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        out = torch.nn.Parameter.__torch_function__(func, types, args, kwargs or {})
        return 2 * out if func in (torch.nn.functional.linear, torch.Tensor.mul) else out


def subclass_weight(module):
    weight = module.weight.detach().as_subclass(Doubled).requires_grad_()
    del module.weight
    module.weight = weight


def parametrize(module):
    torch.nn.utils.parametrize.register_parametrization(module, "weight", Doubling())


def prune(module):
    import torch.nn.utils.prune

    torch.nn.utils.prune.l1_unstructured(module, "weight", 0.5)
    with torch.no_grad():  # as an optimiser would, which leaves `weight` stale until the next call
        module.weight_orig.mul_(2)


def add_bias(linear):
    linear.bias = torch.nn.Parameter(torch.ones(linear.out_features, device=DEVICE))


WEIGHT_EDITS = {
    "parametrization": parametrize,
    "pruning": prune,
    "weight_norm": torch.nn.utils.parametrizations.weight_norm,
}
