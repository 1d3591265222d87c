"""`ft.patch` on small random models of each family, and on SmolLM2."""

import copy
import pickle
import re
import subprocess
import sys

import pytest
import torch
from models import IDS, Adapter, assert_same_logits, pair, small
from support import DEVICE, DTYPES, SMOLLM

import ffn_tutorial as ft
from ffn_tutorial._hooks.launches import launched_kernels

transformers = pytest.importorskip("transformers", reason="needs transformers")
pytestmark = pytest.mark.filterwarnings("error:.*running unfused")

FAMILIES = ["Llama", "Mistral", "Qwen2", "Qwen3"]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_layer_makes_one_ffn_call_on_the_same_weights(family):
    model = small(family)
    original = copy.deepcopy(model)
    addresses = {name: value.data_ptr() for name, value in model.state_dict().items()}
    report = ft.patch(model)
    assert {"model.layers.0", "model.layers.1", "model.norm"} < set(report.changed)
    assert "2 decoder layers" in str(report) and report.reason is None
    assert {name: value.data_ptr() for name, value in model.state_dict().items()} == addresses

    with torch.no_grad(), launched_kernels() as kernels:
        assert_same_logits(model, original)
    norms = ["rmsnorm_kernel"] * (3 if family == "Qwen3" else 1)
    layer = [*norms, "rmsnorm_kernel", "gated_kernel", "matmul_kernel"]
    assert kernels == [*layer, *layer, "rmsnorm_kernel"]
    options = {"max_new_tokens": 4, "do_sample": False, "attention_mask": (IDS > 3).long()}
    assert torch.equal(model.generate(IDS, **options), original.generate(IDS, **options))
    assert len(model(IDS, output_hidden_states=True).hidden_states) == 3


@pytest.mark.parametrize("activation", ["gelu", "gelu_pytorch_tanh"])
def test_other_activations(activation):
    assert_same_logits(*pair(hidden_act=activation))


def test_patching_twice_copying_and_casting():
    original, patched = pair()
    again = ft.patch(patched)
    assert not again and "already patched" in again.reason
    assert_same_logits(pickle.loads(pickle.dumps(patched)), original)
    exact = original(IDS).logits
    ours, theirs = (model.to(DTYPES[-1])(IDS).logits for model in (patched, original))
    assert ours.dtype == DTYPES[-1] and (ours - exact).norm() < 2 * (theirs - exact).norm()


def test_a_checkpoint_loads_without_this_package(tmp_path):
    original, patched = pair()
    patched.save_pretrained(tmp_path)
    code = (
        "import sys, torch, transformers; sys.modules['ffn_tutorial'] = None;"
        "model = transformers.AutoModelForCausalLM.from_pretrained('.');"
        "torch.save(model.state_dict(), 'loaded.pt')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    loaded = torch.load(tmp_path / "loaded.pt", map_location=DEVICE)
    torch.testing.assert_close(loaded, original.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_training_follows_the_unpatched_loss_curve(checkpointing):
    curves = []
    for model in pair():
        if checkpointing:
            model.gradient_checkpointing_enable()
        optimiser, losses = torch.optim.AdamW(model.train().parameters(), lr=3e-3), []
        for _ in range(3 if checkpointing else 20):
            loss = model(IDS, labels=IDS, use_cache=False).loss
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            losses.append(loss.item())
        curves.append(losses)
    assert curves[1] == pytest.approx(curves[0], rel=1e-3)
    assert curves[1][-1] < 0.9 * curves[1][0]


def test_autocast_and_compile():
    original, patched = pair("Qwen3")
    exact = original(IDS).logits
    with torch.autocast(DEVICE.type, DTYPES[-1]):
        ours, theirs = patched(IDS).logits, original(IDS).logits
    assert ours.dtype == theirs.dtype and (ours - exact).norm() < 2 * (theirs - exact).norm()
    for layer in patched.model.layers:
        layer.compile(fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(patched(IDS, use_cache=False).logits, exact, rtol=1e-4, atol=1e-4)


def with_adapter(model):
    mlp = model.model.layers[1].mlp
    mlp.up_proj = Adapter(mlp.up_proj)
    return model


def with_int8_weights(model):
    linear = model.model.layers[1].mlp.down_proj
    linear.weight = torch.nn.Parameter(linear.weight.to(torch.int8), requires_grad=False)
    return model


def with_hook(model):
    model.model.layers[1].mlp.register_forward_hook(lambda *_: None)
    return model


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: small("Gemma"), "GemmaForCausalLM has no Llama"),
        (lambda: with_adapter(small()), "layers.1, mlp.up_proj .*LoRA"),
        (lambda: with_int8_weights(small()), "down_proj is torch.int8"),
        (lambda: small(mlp_bias=True), "has a bias"),
        (lambda: small(hidden_act="mish"), "activation 'mish'"),
        (lambda: with_hook(small()), "has a hook"),
    ],
)
def test_a_model_it_cannot_handle_is_left_untouched(make, reason):
    model = make()
    classes = [type(module) for module in model.modules()]
    report = ft.patch(model)
    assert report.changed == () and re.search(reason, str(report))
    assert [type(module) for module in model.modules()] == classes


def test_an_adapter_added_later_is_not_skipped():
    with pytest.warns(UserWarning, match="running unfused"):
        assert_same_logits(*map(with_adapter, pair()))


@pytest.mark.xdist_group("model")
def test_smollm2_generates_the_same_greedy_tokens():
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    except OSError:
        pytest.skip(f"{SMOLLM} cannot be downloaded here")
    prompt = transformers.AutoTokenizer.from_pretrained(SMOLLM)("The GPU is", return_tensors="pt")
    tokens = 40 if DEVICE.type == "cuda" else 3  # each takes the interpreter many seconds
    options = {**prompt.to(DEVICE), "max_new_tokens": tokens, "do_sample": False}
    expected = model.to(DEVICE).generate(**options)
    assert ft.patch(model)
    assert torch.equal(model.generate(**options), expected)
