"""A patched model computes what the stock one does, whatever is done to it before or afterwards."""

import copy
import functools
import os
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from models import (
    EDITS,
    IDS,
    WEIGHT_EDITS,
    Adapter,
    Doubling,
    add_bias,
    assert_same,
    assert_same_logits,
    assert_same_training_step,
    double_first,
    pair,
    parametrize,
    replace_forward,
    small,
    subclass,
    subclass_weight,
)
from support import DEVICE, rand
from torch.nn.modules import module as every_module

import ffn_tutorial as ft
from ffn_tutorial._hooks.launches import launched_kernels

transformers = pytest.importorskip("transformers", reason="needs transformers")
pytestmark = pytest.mark.filterwarnings("error:.*running unfused")

NORM = "post_attention_layernorm"
LINEARS = ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]


def unfused(reason=""):
    return pytest.warns(UserWarning, match=f"running unfused.*{reason}")


def classes(model):
    return [type(module) for module in model.modules()]


def assert_fused(model):
    with torch.no_grad(), launched_kernels() as kernels:
        model(IDS)
    assert kernels.count("gated_kernel") == model.config.num_hidden_layers


def check_edit(edit, where=""):
    """Before the patch it is refused. After the patch it takes effect, with a warning."""
    original, patched = pair(layers=1)
    for model in (original, patched):
        edit(model.model.layers[0].get_submodule(where))
    before, report = classes(original), ft.patch(original)
    assert not report and where in report.reason and classes(original) == before
    with unfused(where):
        assert_same_training_step(patched, original)


@pytest.mark.parametrize("where", [NORM, "mlp", "mlp.act_fn", *LINEARS])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_module(edit, where):
    check_edit(EDITS[edit], where)


@pytest.mark.parametrize("where", [NORM, "mlp.up_proj"])
@pytest.mark.parametrize("edit", [*WEIGHT_EDITS.values(), subclass_weight])
def test_an_edited_weight(edit, where):
    check_edit(edit, where)


@pytest.mark.parametrize(
    "edit",
    [
        lambda layer: setattr(layer.mlp, "act_fn", torch.nn.ReLU()),
        lambda layer: setattr(layer.mlp, "act_fn", torch.nn.Mish()),
        lambda layer: setattr(layer.mlp.config, "hidden_act", "gelu"),
        lambda layer: setattr(layer.mlp.config, "hidden_act", "mish"),
        lambda layer: setattr(layer.mlp, "up_proj", Adapter(layer.mlp.up_proj)),
        lambda layer: add_bias(layer.mlp.down_proj),
        lambda layer: setattr(layer, "mlp", Doubling()),
        lambda layer: vars(layer).update(mlp=torch.tanh),
        lambda layer: setattr(layer, NORM, Doubling()),
        lambda layer: setattr(getattr(layer, NORM), "variance_epsilon", torch.tensor(0.5)),
    ],
)
def test_a_replaced_part(edit):
    check_edit(edit)


@pytest.mark.parametrize("activation", ["gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "swish"])
def test_each_stock_activation_is_fused_and_compiles(activation):
    original, patched = pair(layers=1, hidden_act=activation)
    assert_fused(patched)
    assert_same(compiled(patched)(IDS, use_cache=False).logits, original(IDS).logits)


def test_an_activation_whose_function_is_swapped():
    original, patched = pair(hidden_act="gelu")
    for model in (original, patched):
        model.model.layers[0].mlp.act_fn.act = torch.tanh
    with unfused("act_fn"):
        assert_same_logits(patched, original)


def test_a_backward_hook_fires_and_removing_it_fuses_again():
    _, patched = pair()
    seen = []
    down_proj = patched.model.layers[0].mlp.down_proj
    hook = down_proj.register_full_backward_hook(lambda _, dx, dy: seen.append(dy[0].shape))
    with warnings.catch_warnings(action="ignore"):
        patched(IDS).logits.sum().backward()
    assert seen == [(*IDS.shape, 32)]
    hook.remove()
    assert_fused(patched)


@pytest.mark.filterwarnings("ignore:.*(backward hook|Tensor or a tuple)")
@pytest.mark.parametrize(
    ("register", "change"),
    [
        (every_module.register_module_forward_hook, lambda x, y: 2 * y),
        (every_module.register_module_forward_pre_hook, double_first),
        (every_module.register_module_full_backward_hook, lambda dx, dy: double_first(dx)),
        (every_module.register_module_full_backward_pre_hook, double_first),
    ],
)
def test_a_global_hook(register, change, monkeypatch):
    monkeypatch.setattr(every_module, "_global_is_full_backward_hook", None)  # which would stick
    original, patched = pair(layers=1)
    hook = register(lambda m, *values: change(*values) if "MLP" in type(m).__name__ else None)
    with hook, unfused("global"):
        assert_same_training_step(patched, original)


@pytest.mark.parametrize("method", ["forward", "__call__"])
@pytest.mark.parametrize("where", ["", NORM, "mlp", "mlp.act_fn", "mlp.up_proj"])
def test_a_class_patched_by_another_library(where, method, monkeypatch):
    original, patched = pair(layers=1)
    cls = type(original.model.layers[0].get_submodule(where))
    stock = getattr(cls, method)
    with monkeypatch.context() as context:
        doubled = functools.wraps(stock)(lambda *args, **kwargs: 2 * stock(*args, **kwargs))
        context.setattr(cls, method, doubled)
        assert "replaced" in ft.patch(original).reason
        with unfused("replaced"):
            assert_same_logits(patched, original)
    assert_fused(patched)


def test_a_subclassed_layer_is_refused():
    model = small()
    subclass(model.model.layers[1])
    before = classes(model)
    assert not ft.patch(model) and classes(model) == before


@pytest.mark.parametrize("where", ["model.norm", "model.layers.0.input_layernorm"])
@pytest.mark.parametrize("edit", [subclass, replace_forward, parametrize])
def test_another_edited_norm_is_left_alone(edit, where):
    original = small(layers=1)
    patched = copy.deepcopy(original)
    for model in (original, patched):
        edit(model.get_submodule(where))
    changed = ft.patch(patched).changed
    assert "model.layers.0" in changed and where not in changed
    assert_same_training_step(patched, original)


@pytest.mark.parametrize("edit", [parametrize, subclass_weight, torch.nn.Module.double])
def test_a_patched_norm_whose_weight_no_kernel_can_take(edit):
    norms, x = [model.model.norm for model in pair()], rand(3, 32)
    for norm in norms:
        edit(norm)
    with unfused("weight"):
        assert_same(norms[1](x), norms[0](x))


def test_a_model_cast_to_float64_or_moved_to_meta():
    original, patched = (model.double() for model in pair())
    with unfused("float64"):
        assert_same_logits(patched, original)
    with unfused("meta"):
        assert patched.float().to("meta").model.norm(torch.empty(3, 32, device="meta")).is_meta


def test_nothing_is_fused_if_pytorch_moves_its_hooks(monkeypatch):
    from ffn_tutorial._hooks import modules

    original, patched = pair()
    assert modules._is_as_expected()
    with monkeypatch.context() as context:
        context.delattr(every_module, "_global_backward_pre_hooks")
        monkeypatch.setattr(modules, "AS_EXPECTED", modules._is_as_expected())
    with unfused("cannot see"):
        assert_same_logits(patched, original)


def call_layer(model, call):
    """What a caller can see: the output or the error, the cache's length, and the warnings."""
    torch.manual_seed(1)
    x, cache = rand(2, 7, 32), transformers.DynamicCache()
    rotation = model.model.rotary_emb(x, torch.arange(7, device=DEVICE)[None])
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            out, error = call(model.model.layers[0], x, cache, rotation), None
        except TypeError as raised:
            out, error = None, str(raised)
    notices = [str(w.message)[:40] for w in caught if w.category is FutureWarning]
    return out, (error, cache.get_seq_length(), notices)


def test_a_layer_takes_its_cache_under_every_name_that_the_stock_one_does():
    original, patched = pair(layers=1)
    lengths = []
    for name in ("cache", "past_key_values", "past_key_value"):

        def call(layer, x, cache, rotation, name=name):
            return layer(hidden_states=x, position_embeddings=rotation, **{name: cache})

        ours, theirs = call_layer(patched, call), call_layer(original, call)
        assert ours[1] == theirs[1]
        assert_same(ours[0], theirs[0])
        lengths.append(ours[1][1])
    assert 7 in lengths


@pytest.mark.parametrize(
    "call",
    [
        lambda layer, x, cache, r: layer(x, None, None, cache, position_embeddings=r),
        lambda layer, x, cache, r: layer(x, None, attention_mask=None, position_embeddings=r),
        lambda layer, x, cache, r: layer(x, *[None] * 9, position_embeddings=r),
    ],
)
def test_positional_arguments_and_mistakes_are_as_in_the_stock_layer(call):
    theirs, ours = (call_layer(model, call) for model in pair(layers=1))
    assert ours[1] == theirs[1]
    assert_same(ours[0], theirs[0])


def test_a_layer_with_other_steps_is_not_taken_for_the_known_one():
    from ffn_tutorial._fusing.rehearsal import has_the_known_steps

    class Parallel:
        def forward(self, x):
            h = self.input_layernorm(x)
            return x + self.self_attn(hidden_states=h)[0] + self.mlp(h)

    assert has_the_known_steps(type(small().model.layers[0])) and not has_the_known_steps(Parallel)


def test_hidden_states_can_be_asked_for_at_any_time():
    original = small()
    model = copy.deepcopy(original)
    expected = original(IDS, output_hidden_states=True).hidden_states
    model(IDS, output_hidden_states=True)
    assert ft.patch(model)
    assert_same(model(IDS, output_hidden_states=True).hidden_states, expected)
    assert_fused(model)


def test_adapters_in_attention_do_not_stop_the_patch():
    original = small()
    for layer in original.model.layers:
        layer.self_attn.q_proj = Adapter(layer.self_attn.q_proj)
    patched = copy.deepcopy(original)
    assert ft.patch(patched)
    assert_fused(patched)
    assert_same_training_step(patched, original)


def test_pefts_default_lora_is_patched():
    peft = pytest.importorskip("peft", reason="needs peft")
    original = peft.get_peft_model(small(), peft.LoraConfig(init_lora_weights=False))
    patched = copy.deepcopy(original)
    assert ft.patch(patched)
    assert_fused(patched)
    assert_same_training_step(patched, original)


def compiled(model):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, backend="aot_eager")


def test_an_edit_compiles_whole_and_still_warns():
    original, patched = pair(layers=1)
    ours = compiled(patched)
    ours(IDS, use_cache=False)
    for model in (original, patched):
        model.model.layers[0].mlp.act_fn = torch.nn.ReLU()
    with unfused("act_fn"):
        assert_same(ours(IDS, use_cache=False).logits, original(IDS).logits)


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_ffn_in_the_graph(strict):
    original, patched = pair()
    options = {"use_cache": False, "return_dict": False}
    program = torch.export.export(patched.eval(), (IDS,), options, strict=strict)
    targets = [str(node.target) for node in program.graph.nodes]
    assert targets.count("ffn_tutorial.ffn.default") == 2
    assert targets.count("ffn_tutorial.rmsnorm.default") == 3
    assert_same(program.module()(IDS, **options)[0], original(IDS).logits)


def test_fsdp2_comes_after_the_patch(tmp_path):
    script = Path(__file__).with_name("fsdp_worker.py")
    on_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"}  # gloo's device
    on_cpu.pop("FFN_TUTORIAL_REQUIRE_GPU", None)
    ranks = [
        subprocess.Popen([sys.executable, script, str(n), tmp_path / "store"], env=on_cpu)
        for n in range(2)
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_fused_and_answers_for_its_own_edits(duplicate):
    _, patched = pair(layers=1)
    twin = duplicate(patched)
    assert_fused(twin)
    twin.model.layers[0].mlp.act_fn = torch.nn.ReLU()
    with unfused("act_fn"):
        twin(IDS)
    assert_fused(patched)


def test_unpatch_gives_back_the_stock_model():
    original = small("Qwen3")
    model = copy.deepcopy(original)
    nothing = ft.unpatch(model)
    assert not nothing and "not patched" in nothing.reason
    done, undone = ft.patch(model), ft.unpatch(model)
    assert undone.changed == done.changed and "Restored 2 decoder layers and 7" in str(undone)
    assert classes(model) == classes(original)
    assert torch.equal(model(IDS).logits, original(IDS).logits)
    assert ft.patch(model).changed == done.changed
    with pytest.raises(TypeError, match="model must be"):
        ft.unpatch("a name")


def test_unpatch_keeps_later_edits_and_launches_nothing():
    original, patched = pair()
    for model in (original, patched):
        parametrize(model.model.norm)
        replace_forward(model.model.layers[0].input_layernorm)
    assert ft.unpatch(patched)
    with launched_kernels() as kernels:
        assert torch.equal(patched(IDS).logits, original(IDS).logits)
    assert kernels == [] and not ft.unpatch(patched)
