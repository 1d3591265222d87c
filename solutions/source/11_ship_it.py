# %% [markdown]
# # 11 · Ship it
#
# A kernel in a notebook helps nobody. To be of use it has to get on with the rest of PyTorch, run
# inside a real model, and move into a codebase that has never heard of this course.
#
# By the end of this lesson you will be able to:
#
# - register a kernel as a custom op, and test the registration;
# - check a kernel that is no exercise of this course;
# - use it under `torch.compile`;
# - swap fused kernels into a language model, and show that it still writes the same text;
# - take a kernel away as one file.
#
# You need [07 · The gated FFN](07_gated_ffn.ipynb) and the last part of
# [10 · The backward pass](10_backward_pass.ipynb). The second half uses the `transformers` package,
# and downloads a model of 270 MB if it can. Allow about 60 minutes.

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
import copy
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import triton
import triton.language as tl
from torch import Tensor

from ffn_tutorial.course import pictures

# %% [markdown]
# ## What PyTorch needs to know
#
# `torch.compile` speeds a model up in two steps. First it **traces** your Python: it runs through
# the code, and writes each operation down in a **graph**. Then a **backend** turns the graph into
# fast code.
#
# Tracing uses **fake tensors**. They have a shape, strides, a dtype and a device, but no data. A
# kernel cannot run on those.
#
# Tracing can step into a simple Triton launcher by itself. But a real launcher asks which GPU it is
# on, checks addresses and keeps caches. At code that it cannot follow, the compiler makes a **graph
# break**: it ends the graph, runs that code as plain Python, and starts another. Nothing is fused
# across a break.
#
# A **custom op** avoids this. It wraps the launcher, so that PyTorch treats it as one operation,
# like `torch.add`, and never looks inside. In return you answer three questions.

# %%
pictures.diagram("custom_op")

# %% [markdown]
# Here are the three answers for $\text{out} = x^2$. The launcher comes first, and has nothing new in
# it.


# %%
@triton.jit
def square_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, mask=offs < n)
    tl.store(out_ptr + offs, x * x, mask=offs < n)


def launch_square(x: Tensor) -> Tensor:
    out, n = x.new_empty(x.shape), x.numel()
    square_kernel[(triton.cdiv(n, 1024),)](x.contiguous(), out, n, BLOCK=1024)
    return out


# %%
# 1. The values.
@torch.library.custom_op("course::square", mutates_args=())
def square(x: Tensor) -> Tensor:
    return launch_square(x)


# 2. What the output looks like.
@square.register_fake
def square_fake(x: Tensor) -> Tensor:
    return x.new_empty(x.shape)


# 3. The gradients.
def save_for_square(ctx, inputs: tuple, output: Tensor) -> None:
    (x,) = inputs
    ctx.save_for_backward(x)


def square_backward(ctx, grad: Tensor) -> Tensor:
    (x,) = ctx.saved_tensors
    return 2 * x * grad


square.register_autograd(square_backward, setup_context=save_for_square)

x = torch.tensor([1.0, 2.0, 3.0], device=DEVICE, requires_grad=True)
out = torch.ops.course.square(x)  # the same as square(x)
out.sum().backward()
print("out:", out.tolist())
print("dx: ", x.grad.tolist())

# %% [markdown]
# Part by part:
#
# 1. The name is `"namespace::op"`. The **type annotations are required**, because PyTorch reads the
#    op's signature from them. `mutates_args` lists the inputs that the op writes to: here, none.
# 2. The **fake implementation** takes the same arguments, and returns an empty tensor that looks
#    just like the real output. It is the launcher's allocation, without the launch.
# 3. This is lesson 10's `autograd.Function` in two pieces, with the same rules. `setup_context` is
#    given the tuple of inputs and the output, and saves what is needed. The backward function gets
#    traced too, so if it launches a kernel, that launcher must be a custom op as well.
#
# ### Exercise 1: a fake implementation
#
# Fill in the fake implementation for lesson 06's `silu_and_mul`.
#
# - `input` has shape `(..., 2 * d)`, with any number of leading dimensions, any strides and any
#   floating-point dtype. It has no data.
# - The real op returns a new, contiguous tensor of shape `(..., d)`, with the dtype and the device of
#   `input`. Return a tensor that looks like that.


# %%
def swiglu_fake(input: Tensor) -> Tensor:
    ### BEGIN SOLUTION
    return input.new_empty((*input.shape[:-1], input.shape[-1] // 2))
    ### END SOLUTION


# %%
ft.course.check("swiglu_fake", swiglu_fake)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# One line is enough. `input.shape[:-1]` is all the leading dimensions, and `*` unpacks them into a
# new tuple.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Four things must match: shape, strides, dtype and device. The allocation in `square_fake` gets three
# of them right whatever shape you give it.
#
# </details>
#
# ## Test the registration
#
# PyTorch takes your answers on trust. With a wrong fake, ordinary runs are still right, and the
# compiled model reads memory in the wrong order. `torch.library.opcheck` compares what you declared
# with what the op really does.

# %%
transposed = torch.arange(6.0, device=DEVICE).view(2, 3).T.requires_grad_()
for test, result in torch.library.opcheck(square, (transposed,)).items():
    print(f"{test:<28}{result}")

# %% [markdown]
# Now an op with a small lie in it. Its fake uses `empty_like`, which copies the layout of a
# transposed input, though the launcher's output is always contiguous. Calling an op on a `"meta"`
# tensor, which has no data, runs its fake, so we can see the lie for ourselves.


# %%
@torch.library.custom_op("course::careless_square", mutates_args=())
def careless_square(x: Tensor) -> Tensor:
    return launch_square(x)


careless_square.register_fake(lambda x: torch.empty_like(x))

for layout, sample in {"contiguous": transposed.contiguous(), "transposed": transposed}.items():
    real, fake = careless_square(sample.detach()), careless_square(sample.detach().to("meta"))
    print(f"{layout} input: the real strides are {real.stride()}, and the fake's {fake.stride()}")

# %% [markdown]
# The lie shows only on the transposed input, so test with awkward ones. Compare the strides
# yourself, too: in some PyTorch releases, `opcheck` does so only on a GPU. Nor does it know your
# formula: values and gradients need the tests of the earlier lessons.
#
# ### Exercise 2: a whole op
#
# `register_rmsnorm(name, forward, backward)` registers RMSNorm as a custom op called `name`, with
# all three parts, and returns the op.
#
# - The op takes `(x, weight, eps)`: two tensors and a float. It changes none of them.
# - `forward(x, weight, eps)` is the launcher. `x` may have any strides, and the result is a new,
#   contiguous tensor of the shape and dtype of `x`.
# - `backward(grad, x, weight, eps)` returns `(dx, dw)`, and needs a contiguous `grad`. Take it to be
#   a custom op already, so that you can simply call it.
# - Use `name` as it is. The checker brings its own launchers, and a new name each time.


# %%
def register_rmsnorm(name: str, forward: Callable, backward: Callable) -> Callable:
    ### BEGIN SOLUTION
    @torch.library.custom_op(name, mutates_args=())
    def op(x: Tensor, weight: Tensor, eps: float) -> Tensor:
        return forward(x, weight, eps)

    @op.register_fake
    def fake(x: Tensor, weight: Tensor, eps: float) -> Tensor:
        return x.new_empty(x.shape)

    def save(ctx, inputs: tuple, output: Tensor) -> None:
        x, weight, ctx.eps = inputs
        ctx.save_for_backward(x, weight)

    def gradients(ctx, grad: Tensor) -> tuple:
        x, weight = ctx.saved_tensors
        dx, dw = backward(grad.contiguous(), x, weight, ctx.eps)
        return dx, dw, None

    op.register_autograd(gradients, setup_context=save)
    return op
    ### END SOLUTION


# %%
ft.course.check("register_rmsnorm", register_rmsnorm)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Follow the `square` cell, with its four functions defined inside this one. Do not call any of them
# `forward` or `backward`, or they will hide the launchers.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# `inputs` now has three items, and one is not a tensor. Lesson 10's rules say where to keep it, and
# what its gradient is.
#
# </details>
#
# ## Test the values
#
# `opcheck` never asks whether the values are right. So far the course's checker has done that for
# you, and it works on any kernel. Give `ft.testing.check` a launcher, the same formula in PyTorch,
# and one example of the arguments. From that example it makes other sizes, views, large and tiny
# values, and half precision.
#
# This launcher is `launch_square` with one word left out. It is right on the example.


# %%
def hasty_square(x: Tensor) -> Tensor:
    out, n = x.new_empty(x.shape), x.numel()
    square_kernel[(triton.cdiv(n, 1024),)](x, out, n, BLOCK=1024)
    return out


example = torch.linspace(-2, 2, 24, device=DEVICE).view(4, 6)
print("Right on the example:", torch.equal(hasty_square(example), example * example))
ft.testing.check(hasty_square, torch.square, (example,))

# %% [markdown]
# The report ends with a few lines that make the failing input again. Paste them into a cell, and
# debug on fifteen numbers.
#
# In a test suite, use `assert_correct`. It says nothing when all is well, and raises the report as
# an error when it is not. Here it takes the whole op, and compares its gradients too.

# %%
ft.testing.assert_correct(square, torch.square, (example,), gradients=True)

# %% [markdown]
# Two habits make a check stronger. Give each dimension of the example a size of its own, because
# equal sizes are taken to be one dimension: a `(6, 6)` example would stay square. And when `check`
# says PASSED, read on: it lists what it did *not* try. `help(ft.testing.check)` has the options,
# such as the one for a kernel that works in place.
#
# ## Under torch.compile
#
# `fullgraph=True` makes any graph break an error, so it is the way to prove that there is none. A
# backend is just a function that is given the graph. This one prints it, and changes nothing.


# %%
def little_model(x: Tensor) -> Tensor:
    return torch.relu(square(x) - 4)


def printing_backend(graph_module: torch.fx.GraphModule, example_inputs: list) -> Callable:
    calls = [node.target for node in graph_module.graph.nodes if node.op == "call_function"]
    print("graph:", " → ".join(call.__name__.split(".")[0] for call in calls))
    return graph_module.forward


print("out:  ", torch.compile(little_model, backend=printing_backend, fullgraph=True)(x).tolist())

# %% [markdown]
# Our kernel is one step of the graph, beside PyTorch's own.
#
# The package's ops are registered in the same way, as `torch.ops.ffn_tutorial.*`, so a whole
# feed-forward block compiles with no break. `ft.nn.GatedFFN` is lesson 07's block as a module.
#
# We use the backend `"aot_eager"` here, on every device. It traces both passes, as the default
# backend does, but generates no code, so it is quick and needs no C++ compiler. In your own work,
# leave `backend` out.

# %%
torch.manual_seed(0)
block = ft.nn.GatedFFN(32, 64).to(DEVICE)
tokens = torch.randn(5, 32).to(DEVICE)


def output_and_gradients(module: Callable) -> list[Tensor]:
    out = module(tokens)
    return [out, *torch.autograd.grad(out.square().sum(), list(block.parameters()))]


compiled = torch.compile(block, backend="aot_eager", fullgraph=True)
torch.testing.assert_close(output_and_gradients(compiled), output_and_gradients(block))
print("One graph, with the same output and the same gradients.")

# %% [markdown]
# ### What an op costs
#
# Each call of a custom op passes through PyTorch's dispatcher, the machinery that picks an
# implementation. That takes time on the CPU. To see it, we make the kernel so small that the GPU has
# almost nothing to do.


# %% tags=["nbval-ignore-output"]
def overhead_workload(dtype: torch.dtype) -> dict:
    small = torch.randn(1024, device=DEVICE, dtype=dtype)

    def hundred_calls(function: Callable) -> Callable:
        return lambda: [function(small) for _ in range(100)][-1]

    return {
        "torch.square": hundred_calls(torch.square),
        "the bare launcher": hundred_calls(launch_square),
        "the custom op": hundred_calls(square),
    }


ft.course.measure(
    "11/overhead",
    overhead_workload,
    title="100 calls on 1,024 values, with no CUDA graph",
    graph=False,
)

# %% [markdown]
# These bars measure the CPU more than the GPU. The gap between the last two, divided by 100, is
# the price of one call. It vanishes behind a large kernel or inside a CUDA graph, but it counts when
# a model generates one token at a time. That is why an `ft` op goes through its custom op only while
# it is being traced.
#
# ## Into a real model
#
# SmolLM2-135M is a small, trained language model with LLaMA's architecture. The next cell fetches
# it from the Hugging Face Hub. If it cannot, it makes a tiny Llama with random weights and says so.
# Every step below works with either, but only the real one writes English.
#
# The set-up cell does not install `transformers`. If you lack it, run `%pip install transformers`
# first.

# %% tags=["nbval-ignore-output"]
import huggingface_hub
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
huggingface_hub.logging.set_verbosity_error()
NAME = "HuggingFaceTB/SmolLM2-135M"


def random_llama(hidden: int, inner: int, heads: int) -> torch.nn.Module:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=1000,
        hidden_size=hidden,
        intermediate_size=inner,
        num_hidden_layers=2,
        num_attention_heads=heads,
        rms_norm_eps=1e-5,
    )
    return transformers.LlamaForCausalLM(config).eval()


def load_smollm(local_files_only: bool) -> tuple:
    if not local_files_only:
        huggingface_hub.model_info(NAME, timeout=5)  # with no network, give up soon
    options = {"local_files_only": local_files_only}
    return (
        transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32, **options),
        transformers.AutoTokenizer.from_pretrained(NAME, **options),
    )


for from_cache in (True, False):
    try:
        model, tokenizer = load_smollm(local_files_only=from_cache)
    except Exception:  # the cache, the network and the Hub each raise their own kinds
        continue
    print(f"Loaded {NAME}, with {len(model.model.layers)} layers.")
    break
else:
    model, tokenizer = random_llama(64, 160, heads=4), None
    print(f"Could not get {NAME}, so this is a tiny Llama with RANDOM weights.")

model = model.to(DEVICE)

# %% [markdown]
# The model is a stack of **decoder layers**. Each has four parts, and uses them like this:
#
# ```python
# x = x + layer.self_attn(layer.input_layernorm(x))
# x = x + layer.mlp(layer.post_attention_layernorm(x))
# ```
#
# The second line is the block that you fused in lesson 07. Here is where a layer keeps its pieces,
# for a hidden width `H` and an intermediate width `I`:
#
# | In the layer | What it is |
# |---|---|
# | `post_attention_layernorm.weight` | RMSNorm's weight, `(H,)` |
# | `post_attention_layernorm.variance_epsilon` | a float |
# | `mlp.gate_proj.weight`, `mlp.up_proj.weight` | `(I, H)`: `nn.Linear` computes `x @ weight.T` |
# | `mlp.down_proj.weight` | `(H, I)` |
#
# ### Exercise 3: find the bug
#
# This function is meant to replace that second line. Its author tried it on `torch.randn`, and it
# matched. Here it is on a small layer, with large, ordinary and small values.


# %%
def faulty_layer_ffn(x: Tensor, layer: torch.nn.Module) -> Tensor:
    norm, mlp = layer.post_attention_layernorm, layer.mlp
    weights = mlp.gate_proj.weight.T, mlp.up_proj.weight.T, mlp.down_proj.weight.T
    return ft.ffn(x, norm.weight, *weights)


small_layer = random_llama(64, 160, heads=4).model.layers[0].to(DEVICE)
with torch.no_grad():
    for size in (10.0, 1.0, 0.003):
        hidden = size * torch.randn(4, 64).to(DEVICE)
        own = hidden + small_layer.mlp(small_layer.post_attention_layernorm(hidden))
        same = torch.allclose(faulty_layer_ffn(hidden, small_layer), own, atol=1e-4)
        print(f"values of about {size:<6}", "match" if same else "DO NOT MATCH")

# %% [markdown]
# Write the corrected function. `layer_ffn(x, layer)` returns what the second line above computes.
#
# - `x` has shape `(..., H)`, and the dtype of the weights. The activation is SiLU.
# - Use `ft.ffn`. It must be right for any model's layer, however large or small the values.
# - The checker's `layer` has the weights and settings of a real one, but its parts cannot be called.


# %%
def layer_ffn(x: Tensor, layer: torch.nn.Module) -> Tensor:
    ### BEGIN SOLUTION
    norm, mlp = layer.post_attention_layernorm, layer.mlp
    weights = mlp.gate_proj.weight.T, mlp.up_proj.weight.T, mlp.down_proj.weight.T
    return ft.ffn(x, norm.weight, *weights, eps=norm.variance_epsilon)
    ### END SOLUTION


# %%
ft.course.check("layer_ffn", layer_ffn)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# RMSNorm is meant to remove the scale of its input. Which part of its formula does not go along
# with that?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Run `help(ft.ffn)`, and tick off each parameter against the table above.
#
# </details>
#
# Most bugs in a swap are of this kind. The kernel is right, and it is told the wrong thing about the
# model. So test a swap on the model itself, with real text.
#
# ### Patch the model
#
# `ft.patch(model)` makes that swap in every layer, and replaces the other RMSNorms too. It works in
# place, so first record what the original does. **Greedy** generation always takes the likeliest
# next token, so nothing in it is random.


# %%
@torch.no_grad()
def generate(model: torch.nn.Module, prompt: Tensor, n_new: int) -> tuple[list[int], Tensor]:
    """The new tokens, and the scores that each was chosen from."""
    result = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=n_new,
        do_sample=False,
        pad_token_id=0,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return result.sequences[0, prompt.shape[1] :].tolist(), torch.cat(result.logits)


PROMPT = "Once upon a time,"
N_NEW = 20 if DEVICE.type == "cuda" else 4
prompt = torch.tensor([tokenizer.encode(PROMPT) if tokenizer else [5, 17, 3, 250, 42]]).to(DEVICE)

tokens_before, scores_before = generate(model, prompt, N_NEW)
keys_before = list(model.state_dict())

# %% [markdown]
# On a GPU we patch the whole model. The interpreter would take minutes over all thirty layers, so
# there we patch only the first two: `ft.patch` takes any part of a model.

# %% tags=["nbval-ignore-output"]
print(ft.patch(model if DEVICE.type == "cuda" else model.model.layers[:2]))

tokens_after, scores_after = generate(model, prompt, N_NEW)
for label, new in (("original", tokens_before), ("patched", tokens_after)):
    print(f"{label:<9}", repr(PROMPT + tokenizer.decode(new)) if tokenizer else new)

# %%
print("The same tokens:         ", tokens_after == tokens_before)
print("Scores within 0.01:      ", torch.allclose(scores_after, scores_before, rtol=0, atol=0.01))
print("The same checkpoint keys:", list(model.state_dict()) == keys_before)

# %% [markdown]
# The scores are close, and not equal, because our kernels add in another order than PyTorch's. We
# used fp32 so that the gap is tiny. In bf16, two nearly tied tokens can change places, and from
# there the texts part, though neither model is wrong. There, compare the scores.
#
# No weight was copied or renamed, so a checkpoint saved now loads without this package. And when
# `ft.patch` cannot handle a model, it leaves the model alone and tells you why.

# %%
print(ft.patch(torch.nn.Linear(4, 4)))

# %% [markdown]
# ### What the whole model gains
#
# We changed only part of each layer, and most of that part is matrix products that were fast
# already. So time the whole thing. This is two layers with the widths of a one-billion-parameter
# model. Random weights take the same work as trained ones.


# %% tags=["nbval-ignore-output"]
def model_workload(dtype: torch.dtype) -> dict:
    with torch.device(DEVICE):
        original = random_llama(2048, 8192, heads=32).model.to(dtype).requires_grad_(False)
        ids = torch.randint(1000, (4, 1024))
    patched = copy.deepcopy(original)
    ft.patch(patched)
    return {
        "original": lambda: original(ids, use_cache=False).last_hidden_state,
        "patched": lambda: patched(ids, use_cache=False).last_hidden_state,
    }


ft.course.measure(
    "11/model",
    model_workload,
    title="Two decoder layers, 2048 → 8192, on 4,096 tokens",
    graph=False,
)

# %% [markdown]
# Compare the ratio with the one for the block alone, in lesson 07. Attention takes the same time in
# both bars, which pulls the ratio towards 1. The norms pull the other way: Hugging Face writes each
# as half a dozen launches, and the patch makes it one. On a GPU where Triton's product trails
# cuBLAS by much, such as a T4 without its tensor cores, the patched model is the slower one, and you
# should not ship it there.
#
# It can lose on a fast GPU too. This measurement has no CUDA graph, so it includes Python, and a
# Triton launch takes more of that than one of PyTorch's. When the patched bar is the longer one, ask
# lesson 09's third question: do the kernels in a profile add up to the time on the clock? A faster
# kernel is not yet a faster model, so always time the model that you mean to ship.
#
# ## Take a kernel with you
#
# Your project may not want to depend on a course. In a terminal,
#
# ```
# ffn-tutorial export rmsnorm -o triton_rmsnorm.py
# ```
#
# writes one file with the formula, the kernel, its launcher and a self-test. Here we run that
# command in a temporary folder, see what the file imports, and run its test.


# %%
def run_python(*arguments: object) -> None:
    finished = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True
    )
    if finished.returncode != 0:
        raise RuntimeError(finished.stdout + finished.stderr)


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "triton_rmsnorm.py"
    run_python("-m", "ffn_tutorial", "export", "rmsnorm", "-o", path)
    imported = set(re.findall(r"^ *(?:import|from) (\w+)", path.read_text("utf-8"), re.MULTILINE))
    print("Beyond Python itself, it imports:", *sorted(imported - sys.stdlib_module_names))
    run_python(path)
    print("Its self-test passed.")

# %% [markdown]
# Put the file in your project, and use `from triton_rmsnorm import rmsnorm`. It is yours to edit.
#
# | Option | What it adds |
# |---|---|
# | `--backward` | gradients, autocast, and a custom op like yours, for `torch.compile` |
# | `--tuned` | the Hopper and few-token kernels of lesson 12, for the ops that have them |
#
# `ffn-tutorial export --help` lists the ops. Name several, and they share one file.
#
# ## The finished code
#
# This is the public `ft.rmsnorm`, and the two halves of its gradient. It is the last two lessons in a
# few lines.

# %%
ft.course.show_source("rmsnorm/op")

# %% [markdown]
# First it follows `torch.autocast`, which changes the dtypes of PyTorch's own ops and knows nothing
# of ours. Then `rmsnorm_op` takes the lightest route that is right: the custom op while it is being
# traced, an `autograd.Function` when a gradient is needed, and otherwise the bare launcher. The first
# two share `save_rmsnorm` and `rmsnorm_gradients`, so the gradient is written once.
#
# ## Recap
#
# - A custom op has three parts: the launcher, a fake implementation and a backward pass.
# - The fake must match the real output in shape, strides, dtype and device. Run `opcheck` on awkward
#   inputs.
# - `ft.testing.check` needs only a launcher, its formula in PyTorch, and one example.
# - `fullgraph=True` proves that there is no graph break.
# - Take every setting from the model, test the swap on the model, and time the whole model.
#
# **A compiled model computes `torch.relu(square(x) - 4)`. Does the compiler fuse the subtraction and
# the ReLU into your kernel?**
#
# <details><summary>Answer</summary>
#
# No. It can fuse those two with each other, but it never looks inside a custom op. With plain
# `x * x` it would have made one kernel of all three. So hand-written kernels pay where the compiler
# does badly, as in the epilogue of a product or an online softmax, and not for a lone elementwise
# step.
#
# </details>
#
# **Your op writes its result into an argument called `out`, and you leave `mutates_args=()`. What
# can go wrong?**
#
# <details><summary>Answer</summary>
#
# The compiler believes that the op changes nothing. It may move a read of `out` to before the op,
# or drop the op because nothing uses its result. Ordinary runs stay right, which makes this hard to
# find. `opcheck`'s `test_schema` looks for it, by comparing the inputs before and after the call.
#
# </details>
#
# ## Where to go from here
#
# That is the course. You began with one program and one block, and you have ended with fused kernels
# running a language model. Three ways to go on:
#
# - **Fuse attention.** It is lesson 02's tiled product with lesson 08's online softmax inside the
#   loop. You have both halves.
# - **Profile a model of your own**, as in [09 · Measure, then tune](09_measure_then_tune.ipynb), and
#   fuse the longest run of small launches that you find.
# - **Check kernels from your own work**, with `ft.testing.check` and a line of PyTorch for each.
#
# Next: [12 · Make it fast](12_make_it_fast.ipynb)
