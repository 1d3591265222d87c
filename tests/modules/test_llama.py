"""`ft.llama` against transformers, on tiny checkpoints and on SmolLM2."""

import json

import pytest
import torch
from support import DEVICE, SMOLLM

import ffn_tutorial as ft
from ffn_tutorial._cli import main

transformers = pytest.importorskip("transformers")

LLAMA_3 = {
    "rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0,
    "high_freq_factor": 4.0, "original_max_position_embeddings": 32,
}  # fmt: skip
PROMPT = torch.tensor([[5, 17, 3, 50, 42, 9, 8]])


def save(folder, shard="1GB", **changes):
    sizes = {"hidden_size": 48, "intermediate_size": 100, "num_hidden_layers": 2, "vocab_size": 99}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 300}
    config = transformers.LlamaConfig(**sizes | {"initializer_range": 0.2} | changes)
    model = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        weight += torch.rand_like(weight) * ("norm" in name)
    model.generation_config.eos_token_id = changes.get("eos_token_id", 98)
    model.save_pretrained(folder, max_shard_size=shard)
    return model


def greedy(model, ids, count):
    options = {"max_new_tokens": count, "do_sample": False, "pad_token_id": 0}
    return model.generate(ids, attention_mask=torch.ones_like(ids), **options)


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes), encoding="utf-8-sig")


@pytest.mark.parametrize(
    "changes",
    [
        {"shard": "20KB"},
        {"tie_word_embeddings": True, "num_key_value_heads": 4, "rms_norm_eps": 0.1},
        {"rope_scaling": LLAMA_3, "head_dim": 20, "num_key_value_heads": 1},
    ],
    ids=["sharded", "tied", "llama 3"],
)
def test_the_same_logits_and_tokens(tmp_path, changes):
    theirs, ours = save(tmp_path, **changes), ft.llama.load(tmp_path, dtype=torch.float32)
    ids = torch.randint(98, (1, 70))
    torch.testing.assert_close(ours(ids).cpu(), theirs(ids).logits, atol=2e-4, rtol=0)
    for prompt in (ids, PROMPT[:, :1]):  # the second reuses the first's cache
        assert torch.equal(ours.generate(prompt, 4), greedy(theirs, prompt, 4))


def test_rope_settings_as_older_releases_saved_them(tmp_path):
    theirs = save(tmp_path, rope_scaling=LLAMA_3, rope_theta=500.0)
    scaling = {name: value for name, value in LLAMA_3.items() if name != "rope_theta"}
    edit_config(tmp_path, rope_parameters=None, rope_scaling=scaling, rope_theta=500)
    logits = ft.llama.load(str(tmp_path), dtype=torch.float32)(PROMPT)
    torch.testing.assert_close(logits.cpu(), theirs(PROMPT).logits, atol=2e-4, rtol=0)


@pytest.mark.parametrize("bits", [8, 4])
def test_a_quantised_model_is_the_model_with_rounded_weights(tmp_path, bits):
    theirs = save(tmp_path)
    for name, module in theirs.named_modules():
        if isinstance(module, torch.nn.Linear):
            rounded = ft.quantize(module.weight.T, 8 if name == "lm_head" else bits)
            module.weight.copy_(rounded.dequantize().T)
    ours = ft.llama.load(tmp_path, bits=bits, dtype=torch.float32)
    torch.testing.assert_close(ours(PROMPT).cpu(), theirs(PROMPT).logits, atol=2e-4, rtol=0)
    assert torch.equal(ours.generate(PROMPT, 3), greedy(theirs, PROMPT, 3))


@pytest.mark.parametrize("name", ["rmsnorm", "matmul", "qkv", "attention", "ffn"])
def test_a_step_can_be_replaced(tmp_path, name):
    expected, calls = greedy(save(tmp_path), PROMPT, 3), []

    def mine(*args, **kwargs):
        calls.append(len(args))
        return ft.llama.KERNELS[name](*args, **kwargs)

    def broken(*args, **kwargs):
        return -mine(*args, **kwargs)

    for function in (mine, broken):
        model = ft.llama.load(tmp_path, dtype=torch.float32, kernels={name: function})
        assert torch.equal(model.generate(PROMPT, 3), expected) == (function is mine)
    assert set(calls) == {{"rmsnorm": 3, "matmul": 2, "qkv": 7, "attention": 3, "ffn": 6}[name]}


def test_stopping_sampling_and_streams_side_by_side(tmp_path):
    expected = greedy(save(tmp_path), PROMPT, 3)
    model, new = ft.llama.load(tmp_path, dtype=torch.float32), expected[0, -3:].tolist()
    assert torch.equal(model.generate(PROMPT, 0), PROMPT)
    with torch.inference_mode():
        assert torch.equal(model.generate(PROMPT, 3, temperature=1e-9), expected)
    both = zip(model.stream(PROMPT, 3), model.stream(PROMPT[:, :2], 3), strict=True)
    assert [first for first, _ in both] == new
    assert not torch.equal(model.generate(PROMPT, 3, temperature=100), expected)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [98, new[0]]}))
    stopped = ft.llama.load(tmp_path, dtype=torch.float32).generate(PROMPT, 3)
    assert torch.equal(stopped, expected[:, :-2])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "qwen2"}, "model_type"),
        ({"model_type": "mistral"}, "sliding_window"),
        ({"attention_bias": True}, "attention_bias"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"rope_scaling": {"type": "yarn", "factor": 2}}, "'yarn' is not implemented"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"num_hidden_layers": 1}, "no such tensor"),
        ({"num_hidden_layers": 3}, "absent"),
        ({"intermediate_size": 7}, r"\(48, 100\) in the checkpoint"),
        ({"num_attention_heads": None}, "lacks or misstates"),
    ],
)
def test_another_architecture_is_refused(tmp_path, changes, words):
    save(tmp_path)
    edit_config(tmp_path, **changes)
    with pytest.raises(ValueError, match=words):
        ft.llama.load(tmp_path)


def test_bad_input_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"config\.json"):
        ft.llama.load(tmp_path)
    save(tmp_path)
    with pytest.raises(ValueError, match="no step called 'rope'"):
        ft.llama.load(tmp_path, kernels={"rope": print})
    model = ft.llama.load(tmp_path)
    for ids, count, words in (
        (PROMPT.repeat(1, 43), 0, "context of 300"), (PROMPT, 294, "context of 300"),
        (PROMPT.repeat(2, 1), 1, r"\(1, S\)"), (PROMPT[:, :0], 1, r"\(1, S\)"),
        (PROMPT + 60, 1, "from 0 to 98"), (PROMPT, -1, "max_new_tokens"),
    ):  # fmt: skip
        with pytest.raises(ValueError, match=words):
            model.stream(ids, count)
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ValueError, match="as safetensors"):
        ft.llama.load(tmp_path)


@pytest.fixture(scope="module")
def tokenizer():
    try:
        return transformers.AutoTokenizer.from_pretrained(SMOLLM)
    except OSError:
        pytest.skip(f"{SMOLLM} cannot be downloaded here")


def test_smollm2_gives_the_same_greedy_tokens_as_transformers(tokenizer):
    theirs = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    ids, count = (
        tokenizer("The GPU is", return_tensors="pt").input_ids,
        2 + 30 * (DEVICE.type == "cuda"),
    )
    ours = ft.llama.load(SMOLLM, dtype=torch.float32)
    assert torch.equal(ours.generate(ids, count), greedy(theirs, ids, count))


def test_the_command_streams_an_answer_in_the_chat_template(tmp_path, tokenizer, capsys):
    theirs = save(tmp_path, vocab_size=len(tokenizer), num_hidden_layers=1)
    tokenizer.chat_template = "Q: {{ messages[0].content }} A:"
    tokenizer.save_pretrained(tmp_path)
    capsys.readouterr()
    assert main(["generate", "Why?", "--model", str(tmp_path), "--max-new-tokens", "3"]) == 0
    printed = capsys.readouterr()
    assert "3 new tokens" in printed.err and "tokens a second" in printed.err
    assert ("interpreter" in printed.err) == (DEVICE.type == "cpu")
    if (
        DEVICE.type == "cpu"
    ):  # a GPU works in 16 bits, where a random model's ties may fall otherwise
        new = greedy(theirs, tokenizer("Q: Why? A:", return_tensors="pt").input_ids, 3)[0, -3:]
        assert printed.out == tokenizer.decode(new) + "\n"
    assert main(["generate", " "]) == 1
