# %% [markdown]
# # 16 · A model on your kernels
#
# You have written a norm, a product, a feed-forward block and attention. A language model is little
# else. In this lesson you write what is missing, and then a model writes text with your kernels.
#
# Writing is a new kind of work. The model takes one token at a time, so every kernel is tiny, and
# there are hundreds of them for each token. By the end you will be able to:
#
# - keep a KV cache, and say which of its rows a step writes and reads;
# - write a step that a CUDA graph can replay, with its position on the device;
# - fuse RoPE and the cache's update into the product that makes `q`, `k` and `v`;
# - write attention for one query, and put it all into a real model.
#
# You need [13 · FlashAttention](13_flash_attention.ipynb). Allow about 90 minutes. The set-up cell
# does not install `transformers`. If you lack it, run `%pip install transformers` first.

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %% tags=["nbval-ignore-output"]
import functools
import os
import string
import tempfile
import time
from collections.abc import Callable, Iterable

import huggingface_hub
import torch
import torch.nn.functional as F
import transformers
import triton
import triton.language as tl
from torch import Tensor

from ffn_tutorial.course import pictures

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
huggingface_hub.logging.set_verbosity_error()

# %% [markdown]
# ## One token at a time
#
# A model reads its whole prompt in one pass, which is called **prefill**. That gives the **logits**, a
# score for each token of its vocabulary, and we take the best one as the next token. From then on it
# **decodes**: each **step** reads the latest token alone, and chooses one more. The norm and the
# product that make the logits are called the model's head, which has nothing to do with attention's.

# %%
pictures.diagram("decoding_step")

# %% [markdown]
# `ft.llama` is that loop. It reads any small checkpoint with Llama's architecture, and it calls these
# five functions by name. A layer gives each the whole prompt during prefill, and one token ever after.
# The arguments that are new to you are explained as we reach them.
#
# | Name | Call | You write it in |
# |---|---|---|
# | `rmsnorm` | `rmsnorm(x, weight, eps)` | lesson 05 |
# | `qkv` | `qkv(h, w_qkv, cos, sin, start, k_cache, v_cache)` | exercise 4 |
# | `attention` | `attention(q, k_cache, v_cache, causal=True, lengths=lengths)` | exercise 5 |
# | `matmul` | `matmul(a, b)` | lesson 02 |
# | `ffn` | `ffn(x, w_norm, w_gate, w_up, w_down, eps)` | lesson 07 |
#
# `ft.llama.KERNELS` holds the package's five, and `load(..., kernels={...})` replaces any of them.
#
# We will work on a tiny model, with two layers and random weights. Its 26 tokens are the letters. It
# writes nonsense, but always the same nonsense, and that makes it a test.


# %%
def save_tiny_llama(folder: str) -> None:
    config = transformers.LlamaConfig(
        vocab_size=26, hidden_size=64, intermediate_size=128, num_hidden_layers=2,
        num_attention_heads=4, num_key_value_heads=2, bos_token_id=None, eos_token_id=None,
    )  # fmt: skip
    model, generator = transformers.LlamaForCausalLM(config), torch.Generator().manual_seed(125)
    for _, weight in sorted(model.named_parameters()):
        if weight.ndim == 2:
            weight.data = 0.2 * torch.randn(weight.shape, generator=generator)
    model.save_pretrained(folder)


tiny = tempfile.TemporaryDirectory()
save_tiny_llama(tiny.name)


def letters(tokens: Iterable[int]) -> str:
    return "".join(string.ascii_lowercase[token] for token in tokens)


def tiny_text(kernels: dict) -> str:
    """How the tiny model goes on from "abc"."""
    model = ft.llama.load(tiny.name, dtype=torch.float32, device=DEVICE, kernels=kernels)
    return letters(model.stream(torch.tensor([[0, 1, 2]], device=DEVICE), 6))


expected = tiny_text({})
print("The package's kernels write:", expected)

# %% [markdown]
# ### A worked example: replace one kernel
#
# With one token, a product is a vector times a matrix. A tile for `tl.dot` would be nearly all
# padding, and each weight is used only once, so there is nothing for tensor cores to win. As in lesson
# 09's `matvec`, we multiply and add.
#
# The model keeps each weight as `nn.Linear` does, and passes its transpose. So a *column* of `w` is
# contiguous, and column `j` begins `j * K` elements in. `project` gives the product for any block of
# columns. You will use it again.


# %%
@triton.jit
def project(h_ptr, w_ptr, columns, N, K):
    """Those columns of h @ w, in fp32. h is (1, K), and w is (K, N) with contiguous columns."""
    acc = tl.zeros(columns.shape, tl.float32)
    for first in range(0, K, 512):
        ks = first + tl.arange(0, 512)[None, :]
        h = tl.load(h_ptr + ks, mask=ks < K, other=0.0)
        mask = (columns[:, None] < N) & (ks < K)
        w = tl.load(w_ptr + columns[:, None] * K + ks, mask=mask, other=0.0)
        acc += tl.sum(h.to(tl.float32) * w.to(tl.float32), axis=1)
    return acc


@triton.jit
def token_matmul_kernel(h_ptr, w_ptr, out_ptr, N, K, BLOCK_N: tl.constexpr):
    columns = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    tl.store(out_ptr + columns, project(h_ptr, w_ptr, columns, N, K), mask=columns < N)


def token_matmul(h: Tensor, w: Tensor) -> Tensor:
    K, N = w.shape
    out = h.new_empty(1, N)
    token_matmul_kernel[(triton.cdiv(N, 16),)](h, w, out, N, K, BLOCK_N=16, num_warps=8)
    return out


# %% [markdown]
# That kernel cannot take a prompt, so `when_decoding` leaves prefill to the package. Real engines do
# the same: they have one set of kernels for many tokens, and another for one.
#
# Then the test. We also try a kernel with a fault, to see that the test can fail.


# %%
def when_decoding(name: str, function: Callable) -> Callable:
    """`function` for one token, and the package's kernel for more."""

    def choose(x: Tensor, *args: Tensor, **options: object) -> Tensor:
        if x.shape[-2] > 1:
            return ft.llama.KERNELS[name](x, *args, **options)
        if name == "attention":  # one query needs no causal mask
            return function(x, *args, options["lengths"])
        return function(x, *args)

    return choose


def faulty_matmul(h: Tensor, w: Tensor) -> Tensor:
    return token_matmul(h, w).roll(1, -1)  # every column is off by one


for function in (token_matmul, faulty_matmul):
    text = tiny_text({"matmul": when_decoding("matmul", function)})
    print(f"{function.__name__:<14}", "the same text" if text == expected else "ANOTHER TEXT")

# %% [markdown]
# That is the plan for the rest of the lesson: write a kernel, check it, put it in, and see that the
# text has not changed.
#
# ## A step that can be replayed
#
# SmolLM2-135M, the real model at the end of this lesson, has 30 layers. A step reads its 270 MB of
# weights once, in more than a hundred launches. A fast GPU finishes such a kernel sooner than Python
# can launch the next, so it spends most of the step waiting.

# %%
pictures.diagram("launches_and_replay")

# %% [markdown]
# Lesson 09 named the cure. A **CUDA graph** records a run of launches once, and then replays them all
# with one call. But a replay runs none of your Python. It repeats each launch exactly: the same grid,
# the same numbers, and the same *addresses*. Only what is stored at those addresses can change.
#
# And one thing must change at every step: the position. Here are two kernels that mark a position.
# One takes it as a number, and the other loads it. Each is recorded once and replayed four times.
# (With no GPU there is no graph, but `partial` fixes the arguments in just the same way.)


# %%
def graphed(step: Callable) -> Callable:
    """`step` as a CUDA graph, which is recorded on the first call."""
    if DEVICE.type != "cuda":
        return step

    @functools.cache
    def record() -> tuple:
        step()  # compile the kernels first
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = step()
        return graph, result

    def replay() -> Tensor:
        graph, result = record()
        graph.replay()
        return result  # the same tensor each time, with new values

    return replay


@triton.jit
def mark_number_kernel(marks_ptr, position):
    tl.store(marks_ptr + position, 1)


@triton.jit
def mark_loaded_kernel(marks_ptr, start_ptr):
    position = tl.load(start_ptr)  # one pointer gives one number
    tl.store(marks_ptr + position, 1)


start = torch.zeros(1, dtype=torch.int32, device=DEVICE)
marks = torch.zeros(2, 6, dtype=torch.int32, device=DEVICE)
by_number = graphed(functools.partial(mark_number_kernel[(1,)], marks[0], start.item()))
by_tensor = graphed(functools.partial(mark_loaded_kernel[(1,)], marks[1], start))
for _ in range(4):
    by_number()
    by_tensor()
    start += 1
print("a number:", marks[0].tolist())
print("a tensor:", marks[1].tolist())

# %% [markdown]
# The number is stuck at 0 for good, and nothing warns you. So **the position lives on the device**, in
# an int32 tensor of one element that we call `start`. A step that is to be replayed has three rules.
#
# 1. **Never read a value on the host**, which is the CPU. `.item()`, `int(start)`, `if start > 0` and
#    `cache[:start]` all wait for the GPU to hand a value over. While a graph is being recorded, that
#    is an error. So is indexing by a tensor with no dimensions, such as `start[0]`, or by a boolean
#    mask. Shapes and strides are on the host already, and are free to read.
# 2. **Update in place whatever the next step reads.** `start += 1` writes to the recorded address.
#    `start = start + 1` writes to a new tensor, which the next replay never looks at.
# 3. **Let no shape or grid depend on the position.** A loop *inside* a kernel may.
#
# The checker stops an answer that reads a value on the host, even where there is no GPU to object.
#
# ### Exercise 1: find the bugs
#
# This function ends a step. It chooses the next token, moves one position on, and notes the token in
# the text. Its author's loop called it as `token, start = faulty_end_step(...)`, and all was well until
# they recorded it.


# %%
def faulty_end_step(logits: Tensor, token: Tensor, start: Tensor, text: Tensor) -> tuple:
    token = logits.argmax(-1)
    start = start + 1
    text[start.item()] = token
    return token, start


# %% [markdown]
# Write `end_step`, which does the same job in a way that can be replayed. Use PyTorch, and no kernel.
#
# - `logits` is `(1, vocabulary)`. `token` is int64 and `(1,)`, and must end up as the best token.
# - `start` is int32 and `(1,)`. It is the position of the token that was just read, and must move on
#   by one.
# - `text` is int64 and `(capacity,)`. The new token goes in at its own position.
# - Return nothing.


# %%
def end_step(logits: Tensor, token: Tensor, start: Tensor, text: Tensor) -> None:
    ### BEGIN SOLUTION
    token.copy_(logits.argmax(-1))
    start += 1
    text[start] = token
    ### END SOLUTION


# %%
ft.course.check("end_step", end_step)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Each of the first three lines breaks a rule. Which of them make a new tensor, though the next replay
# will read the old one?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# `x.copy_(y)` writes into `x`. An index may be a tensor of shape `(1,)`, and PyTorch then looks it up
# on the device.
#
# </details>
#
# ## The KV cache
#
# Under a causal mask, a token's key and value never change once they are made. So each layer keeps
# them, as lesson 13 said. Without that cache, the thousandth step would have to put a thousand tokens
# through the model. With it, every step puts one through.
#
# The obvious cache grows: `k_cache = torch.cat([k_cache, k], dim=2)`. That copies all of it for each
# token, and it has a new shape and a new address each time, so no graph could replay it. We allocate
# it once, with a **capacity** for the longest text that we allow, and fill it row by row.

# %%
pictures.diagram("cache_rows")

# %% [markdown]
# Two numbers describe a step, and they differ by one. `start` is the new token's position, and so the
# row that it **writes**. `lengths` counts the filled rows after that, which are the rows that it
# **reads**: a token attends to itself too. The rows beyond hold whatever was there before. That may be
# an earlier conversation, or NaN.
#
# ### Exercise 2: write to the cache
#
# Write the kernel's body. `cache_append(k, v, start, k_cache, v_cache)` puts one token's keys and
# values in row `start` of each head, and changes nothing else.
#
# - `k` and `v` are `(H_kv, D)`, and the caches are `(1, H_kv, capacity, D)`. All are contiguous.
# - `start` is less than the capacity.
# - Here and from now on, `D` is 16, 32, 64 or 128, and there are at most 128 heads. The data is all
#   fp32, all fp16 or all bf16.


# %%
@triton.jit
def append_kernel(k_ptr, v_ptr, start_ptr, k_cache_ptr, v_cache_ptr, capacity, D: tl.constexpr):
    head = tl.program_id(0)
    ### BEGIN SOLUTION
    elements = tl.arange(0, D)
    row = (head * capacity + tl.load(start_ptr)) * D
    tl.store(k_cache_ptr + row + elements, tl.load(k_ptr + head * D + elements))
    tl.store(v_cache_ptr + row + elements, tl.load(v_ptr + head * D + elements))
    ### END SOLUTION


def cache_append(k: Tensor, v: Tensor, start: Tensor, k_cache: Tensor, v_cache: Tensor) -> None:
    _, H_kv, capacity, D = k_cache.shape
    append_kernel[(H_kv,)](k, v, start, k_cache, v_cache, capacity, D)


# %%
ft.course.check("cache_append", cache_append)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# `start_ptr` is an address, as in `mark_loaded_kernel`. `D` is a power of two, so one block is exactly
# one row, and nothing needs a mask.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Count the boxes to the left of the second green one in the picture. Write that count with `head`,
# `capacity` and the position. Each box is `D` elements.
#
# </details>
#
# ## RoPE
#
# A score is a dot product, and knows nothing of where its two tokens are. **Rotary position
# embedding**, or RoPE, tells it. It splits each head of `q` and `k` into pairs, takes a pair $(a, b)$
# as a point in a plane, and turns it by an angle that grows with the token's position:
#
# $$a' = a \cos\theta - b \sin\theta \qquad b' = b \cos\theta + a \sin\theta$$
#
# Each pair has its own speed, like the hands of a clock. The model works the angles out beforehand, as
# two tables, `cos` and `sin`, with a row for each position and a column for each pair.

# %%
pictures.diagram("rope_pairs")

# %% [markdown]
# Why turn them? A dot product depends on the angle *between* two vectors. Turn both, and what remains
# is the difference of their positions. Here is one pair, which turns by 0.5 for each position.


# %%
def turned(a: float, b: float, position: int) -> Tensor:
    angle = torch.tensor(0.5 * position)
    return torch.stack([a * angle.cos() - b * angle.sin(), b * angle.cos() + a * angle.sin()])


for query_at, key_at in ((3, 1), (12, 10), (12, 11)):
    score = turned(1.0, 2.0, query_at) @ turned(3.0, 1.0, key_at)
    print(f"query at {query_at:>2}, key at {key_at:>2}: the score is {score:5.2f}")

# %% [markdown]
# Two apart is two apart, anywhere in the text. So a key is turned once, by its own position, and goes
# into the cache like that. Values have no part in a score, and are **not** turned.
#
# Take care over the pairs. Hugging Face's Llama pairs element `i` with `i + D / 2`, as in the picture.
# The RoPE paper and Meta's own code pair neighbours, `2i` with `2i + 1`. Either works if the weights
# were laid out for it. The wrong one raises no error, and just makes the model write worse.
#
# ### Fuse it
#
# RoPE is a few multiplications on a result that has just been made, so it belongs in the product's
# epilogue, like lesson 04's bias. But this epilogue needs *two* results at once, from columns that lie
# `D / 2` apart. A program that owned 16 neighbouring columns of a wide head would hold only `a`s.
#
# So let a program own **pairs**. It makes two blocks of columns, one in each half of a head, as lesson
# 07's gated product made `gate` and `up`. With `D = 64` and 16 pairs to a program:
#
# | `head` | `pairs` | columns for `a` | columns for `b` | columns of the tables |
# |---|---|---|---|---|
# | 0 | 0 to 15 | 0 to 15 | 32 to 47 | 0 to 15 |
# | 0 | 16 to 31 | 16 to 31 | 48 to 63 | 16 to 31 |
# | 1 | 0 to 15 | 64 to 79 | 96 to 111 | 0 to 15 |
#
# ### Exercise 3: a product with RoPE in it
#
# Write the kernel's body. `rotated_heads(h, w, cos, sin, start)` returns the heads of `h @ w`, each
# turned for the position `start`.
#
# - `h` is `(1, K)`, with `K` up to 16,384. `w` is `(K, H * D)`, laid out as `project` needs it.
# - `cos` and `sin` are contiguous, `(positions, D / 2)`, and always fp32.
# - The result is `(1, H, 1, D)`, which is the shape that attention takes.


# %%
@triton.jit
def rotated_kernel(
    h_ptr, w_ptr, cos_ptr, sin_ptr, start_ptr, out_ptr, N, K,
    D: tl.constexpr, PAIRS: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(0)
    pairs = tl.program_id(1) * PAIRS + tl.arange(0, PAIRS)  # between 0 and D / 2
    ### BEGIN SOLUTION
    columns = head * D + pairs
    a = project(h_ptr, w_ptr, columns, N, K)
    b = project(h_ptr, w_ptr, columns + D // 2, N, K)

    angles = tl.load(start_ptr) * (D // 2) + pairs
    cos, sin = tl.load(cos_ptr + angles), tl.load(sin_ptr + angles)
    tl.store(out_ptr + columns, a * cos - b * sin)
    tl.store(out_ptr + columns + D // 2, b * cos + a * sin)
    ### END SOLUTION


def rotated_heads(h: Tensor, w: Tensor, cos: Tensor, sin: Tensor, start: Tensor) -> Tensor:
    (K, N), D = w.shape, 2 * cos.shape[1]
    out, pairs = h.new_empty(1, N // D, 1, D), min(16, D // 2)
    grid = (N // D, D // 2 // pairs)
    rotated_kernel[grid](h, w, cos, sin, start, out, N, K, D, PAIRS=pairs, num_warps=8)
    return out


# %%
ft.course.check("rotated_heads", rotated_heads)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Call `project` twice, with the two blocks of columns from the table. The result's elements lie in the
# same order as the columns, so the same two blocks serve for the stores.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# The position chooses a row of each table, and a row is `D // 2` long. The head has no part in that
# address. Both lines of the formula need the *old* `a` and `b`.
#
# </details>
#
# On the card, nearly every byte is a weight. RoPE has added two rows of a table, and no launch.
#
# ## One launch for q, k and v
#
# Queries, keys and values are three products of the same `h`. So the model joins their weights side by
# side when it loads, as `w_qkv`: the `H` heads of `q`, then the `H_kv` of `k`, then the `H_kv` of `v`.
# Here is all that happens between the norm and attention, in PyTorch. It obeys the three rules, but it
# takes more than a dozen launches.


# %%
def qkv_in_pytorch(
    h: Tensor, w_qkv: Tensor, cos: Tensor, sin: Tensor, start: Tensor,
    k_cache: Tensor, v_cache: Tensor,
) -> Tensor:  # fmt: skip
    def rope(x: Tensor) -> Tensor:
        (a, b), c, s = x.chunk(2, dim=-1), cos[start], sin[start]
        return torch.cat([a * c - b * s, b * c + a * s], dim=-1).to(x.dtype)

    _, H_kv, _, D = k_cache.shape
    heads = (h @ w_qkv).view(1, -1, 1, D)
    q, k, v = heads.split([heads.shape[1] - 2 * H_kv, H_kv, H_kv], dim=1)
    k_cache[:, :, start], v_cache[:, :, start] = rope(k), v
    return rope(q)


# %% [markdown]
# You need only one. Every program makes its pairs as in exercise 3, and its head's number says what
# to do with them.
#
# | `head` is | It belongs to | Turned? | It is stored in |
# |---|---|---|---|
# | one of the first `H` | `q` | yes | the result |
# | one of the next `H_kv` | `k` | yes | row `start` of `k_cache` |
# | one of the last `H_kv` | `v` | no | row `start` of `v_cache` |
#
# A kernel may branch on a number that it has worked out: `if head < H:`. The whole program goes one
# way, so the branch costs almost nothing. If both branches set a name that is used afterwards, they
# must give it the same type and shape.
#
# ### Exercise 4: the fused projection
#
# Write the kernel's body and the launcher. `token_qkv` does what `qkv_in_pytorch` does, in one launch.
#
# - `w_qkv` is `(K, (H + 2 * H_kv) * D)`, and `H` is a multiple of `H_kv`. The other inputs are as in
#   exercises 2 and 3.
# - Return `q`, as `(1, H, 1, D)`. Write row `start` of both caches, and no other.


# %%
@triton.jit
def qkv_kernel(
    h_ptr, w_ptr, cos_ptr, sin_ptr, start_ptr, k_cache_ptr, v_cache_ptr, q_ptr,
    N, K, H, H_kv, capacity, D: tl.constexpr, PAIRS: tl.constexpr,
):  # fmt: skip
    ### BEGIN SOLUTION
    head, position = tl.program_id(0), tl.load(start_ptr)
    pairs = tl.program_id(1) * PAIRS + tl.arange(0, PAIRS)
    a = project(h_ptr, w_ptr, head * D + pairs, N, K)
    b = project(h_ptr, w_ptr, head * D + pairs + D // 2, N, K)

    if head < H + H_kv:
        cos = tl.load(cos_ptr + position * (D // 2) + pairs)
        sin = tl.load(sin_ptr + position * (D // 2) + pairs)
        a, b = a * cos - b * sin, b * cos + a * sin

    if head < H:
        row_ptr = q_ptr + head * D
    elif head < H + H_kv:
        row_ptr = k_cache_ptr + ((head - H) * capacity + position) * D
    else:
        row_ptr = v_cache_ptr + ((head - H - H_kv) * capacity + position) * D
    tl.store(row_ptr + pairs, a)
    tl.store(row_ptr + pairs + D // 2, b)
    ### END SOLUTION


def token_qkv(
    h: Tensor, w_qkv: Tensor, cos: Tensor, sin: Tensor, start: Tensor,
    k_cache: Tensor, v_cache: Tensor,
) -> Tensor:  # fmt: skip
    ### BEGIN SOLUTION
    (K, N), (_, H_kv, capacity, D) = w_qkv.shape, k_cache.shape
    H, pairs = N // D - 2 * H_kv, min(16, D // 2)
    q = h.new_empty(1, H, 1, D)
    qkv_kernel[(N // D, D // 2 // pairs)](
        h, w_qkv, cos, sin, start, k_cache, v_cache, q,
        N, K, H, H_kv, capacity, D, PAIRS=pairs, num_warps=8,
    )  # fmt: skip
    return q
    ### END SOLUTION


# %%
qkv_report = ft.course.check("token_qkv", token_qkv)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The grid is exercise 3's, over all `H + 2 * H_kv` heads. The caches' shape gives `H_kv`, the capacity
# and `D`, and then the weight's width gives `H`.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Make two decisions, one after the other: whether to turn `a` and `b`, and where their row begins. For
# a cache that is exercise 2's address, but the cache numbers its own heads from 0.
#
# </details>
#
# Now put it in. `mine` collects your kernels. One that has not passed is left out, and the package's
# does its job.

# %%
mine = {}


def put_in(name: str, function: Callable, report: ft.course.Report) -> None:
    mine.pop(name, None)
    if report.passed:
        mine[name] = when_decoding(name, function)
    print(f"With {', '.join(mine) or 'none'} of yours: {tiny_text(mine)}")


put_in("qkv", token_qkv, qkv_report)

# %% [markdown]
# Once yours is in, every key after the prompt's comes from your kernel, and the letters are the same.
#
# ## Attention for one query
#
# Lesson 13's `grouped_attention` can take one query. But it learns the number of keys from `k.shape`,
# so we would have to slice the cache at each step, and that breaks the rules. This time the kernel gets
# the *whole* cache, and loads the length for itself. PyTorch has no such loop. To obey the rules it
# must be given every row, with a mask. A mask does not hide a NaN, so its unfilled rows must be finite.


# %%
def attention_in_pytorch(q: Tensor, k_cache: Tensor, v_cache: Tensor, lengths: Tensor) -> Tensor:
    is_filled = torch.arange(k_cache.shape[2], device=q.device)[None, :] < lengths
    return F.scaled_dot_product_attention(q, k_cache, v_cache, is_filled, enable_gqa=True)


# %% [markdown]
# One query also makes the kernel simpler. It is the latest token, so it keeps every filled row, and
# there is no causal mask. And each block loses an axis:
#
# | | Lesson 13 | One query |
# |---|---|---|
# | `q`, `acc` | `(BLOCK_M, D)` | `(D,)` |
# | `k`, `v` | `(BLOCK_N, D)` | `(BLOCK_N, D)` |
# | `scores`, `weights` | `(BLOCK_M, BLOCK_N)` | `(BLOCK_N,)` |
# | `maximum`, `total` | `(BLOCK_M,)` | one number each |
# | the two products | `tl.dot` | multiply, then `tl.sum` |
#
# ### Exercise 5: attention over a cache
#
# Write `token_attention(q, k_cache, v_cache, lengths)` and its kernel, from a blank cell.
#
# - `q` and the result are `(1, H, 1, D)`. The caches are `(1, H_kv, capacity, D)`. All are contiguous.
# - Each key head serves `H / H_kv` neighbouring heads. The scale is $1 / \sqrt{D}$.
# - `lengths` is int32 and `(1,)`. Its value is from 1 to the capacity, which is at most 32,768.
# - The unfilled rows may hold anything, even NaN.
# - Scores may be large, of either sign. Keep the sums in fp32.


# %%
### BEGIN SOLUTION
@triton.jit
def token_attention_kernel(
    q_ptr, k_ptr, v_ptr, lengths_ptr, out_ptr, group, capacity, scale,
    D: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    """One head a program."""
    head, length, elements = tl.program_id(0), tl.load(lengths_ptr), tl.arange(0, D)
    q = tl.load(q_ptr + head * D + elements).to(tl.float32) * scale
    maximum, total = float("-inf"), 0.0
    acc = tl.zeros((D,), tl.float32)

    for first in range(0, length, BLOCK_N):
        keys = first + tl.arange(0, BLOCK_N)
        offsets = (head // group * capacity + keys[:, None]) * D + elements[None, :]
        k = tl.load(k_ptr + offsets, mask=keys[:, None] < length, other=0.0)
        v = tl.load(v_ptr + offsets, mask=keys[:, None] < length, other=0.0)
        scores = tl.sum(q[None, :] * k.to(tl.float32), axis=1)
        scores = tl.where(keys < length, scores, float("-inf"))

        raised = tl.maximum(maximum, tl.max(scores, axis=0))
        rescale = tl.exp(maximum - raised)
        weights = tl.exp(scores - raised)
        total = total * rescale + tl.sum(weights, axis=0)
        acc = acc * rescale + tl.sum(weights[:, None] * v.to(tl.float32), axis=0)
        maximum = raised

    tl.store(out_ptr + head * D + elements, acc / total)


### END SOLUTION
def token_attention(q: Tensor, k_cache: Tensor, v_cache: Tensor, lengths: Tensor) -> Tensor:
    ### BEGIN SOLUTION
    H, (_, H_kv, capacity, D) = q.shape[1], k_cache.shape
    out = torch.empty_like(q)
    token_attention_kernel[(H,)](
        q, k_cache, v_cache, lengths, out, H // H_kv, capacity, D**-0.5, D, BLOCK_N=64, num_warps=8
    )
    return out
    ### END SOLUTION


# %%
attention_report = ft.course.check("token_attention", token_attention)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Give each head one program, and follow lesson 13's loop line by line. A loop may end at a number that
# the kernel has loaded. The running numbers can start as plain floats: `float("-inf")` and `0.0`.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# The capacity says where a key head begins. The length does everything else: it ends the loop, masks
# both loads, and says which scores become −∞. The scores are a sum along `D`, and the new part of `acc`
# is a sum along the keys.
#
# </details>

# %%
put_in("attention", token_attention, attention_report)

# %% [markdown]
# If you gave each head a program, the card shows two costs. Each head of a group loads the same keys
# again, though the L2 cache softens that. And so few programs leave most of a large GPU idle. Neither
# matters much for a short text. For a long one, let a program take a whole group, and split the keys
# among programs, as flash-decoding does. The number of splits must then come from the capacity, since a
# grid cannot follow the length.
#
# ## What did each idea buy?
#
# Here are your two kernels at SmolLM2's sizes, in all 30 layers, with and without a graph. This
# measurement counts Python's time, since that is what a user waits for.


# %% tags=["nbval-ignore-output"]
def layers_workload(dtype: torch.dtype) -> dict:
    def random(*shape: int) -> Tensor:
        return torch.randn(shape, device=DEVICE, dtype=dtype)

    h, angles = random(1, 576), random(1024, 32).float()
    cos, sin = angles.cos(), angles.sin()
    start, lengths = (torch.tensor([n], dtype=torch.int32, device=DEVICE) for n in (255, 256))
    layers = [
        ((random(960, 576) / 24).T, random(1, 3, 1024, 64), random(1, 3, 1024, 64))
        for _ in range(30)
    ]

    def step(qkv: Callable, attention: Callable) -> Tensor:
        for w_qkv, k_cache, v_cache in layers:
            q = qkv(h, w_qkv, cos, sin, start, k_cache, v_cache)
            out = attention(q, k_cache, v_cache, lengths=lengths)
        return out

    causal = functools.partial(ft.llama.KERNELS["attention"], causal=True)
    pytorch = functools.partial(step, qkv_in_pytorch, attention_in_pytorch)
    yours = functools.partial(step, token_qkv, token_attention)
    return {
        "PyTorch, from Python": pytorch,
        "yours, from Python": yours,
        "PyTorch, in a graph": graphed(pytorch),
        "yours, in a graph": graphed(yours),
        "the package's, in a graph": graphed(lambda: step(ft.llama.KERNELS["qkv"], causal)),
    }


ft.course.measure(
    "16/step",
    layers_workload,
    title="qkv and attention in 30 layers: one token, 256 of 1,024 rows filled",
    needs=dict.fromkeys(
        ["yours, from Python", "yours, in a graph"], ("token_qkv", "token_attention")
    ),
    graph=False,
)

# %% [markdown]
# Compare the bars in two ways. A graph takes away Python's time between the launches. Fusing takes
# away launches, and even in a graph each one has a cost, however little it does. You need both ideas.
#
# ## Bring in your earlier kernels
#
# You have written the other three already. Paste each into the next cell, with its kernel
# and its helpers, and take the `#` off its line. They take any number of tokens, so they do the prefill
# too.
#
# | Name | Paste | From |
# |---|---|---|
# | `rmsnorm` | `rmsnorm_kernel` and `rmsnorm` | [lesson 05](05_rmsnorm.ipynb), exercise 2 |
# | `matmul` | `matmul_kernel` and `matmul` | [lesson 02](02_tiled_matmul.ipynb), exercise 3 |
# | `ffn` | `ffn_in_three`, `gated_product`, `product_plus` | [lesson 07](07_gated_ffn.ipynb) |
#
# Lesson 07's also need their kernels, `silu_of`, the cell that begins with `tile_for`, and the
# import of `grouped_tile`. They take only contiguous tensors in half precision, and the model's
# weights are transposed views. So `for_lesson_07` copies each weight the first time that it sees it.
# That doubles their memory, and teaching your kernels about strides is the better cure.


# %%
def for_lesson_07(ffn: Callable) -> Callable:
    copies = {}  # by address. Each original is kept too, so that no other tensor gets its address

    def call(x: Tensor, *rest: Tensor | float) -> Tensor:
        *weights, eps = rest
        half = torch.float16 if x.dtype == torch.float32 else x.dtype
        for w in weights:
            if w.data_ptr() not in copies:
                copies[w.data_ptr()] = w, w.to(half).contiguous()
        return ffn(x.to(half), *(copies[w.data_ptr()][1] for w in weights), eps).to(x.dtype)

    return call


# Paste your kernels here.

# mine["rmsnorm"] = rmsnorm
# mine["matmul"] = matmul
# mine["ffn"] = for_lesson_07(ffn_in_three)
print(f"With {', '.join(mine) or 'none'} of yours: {tiny_text(mine)}")

# %% [markdown]
# Add them one at a time. If the text changes, you know which kernel to look at.
#
# ## A real model
#
# SmolLM2-135M-Instruct is small, but it has been trained to answer. The next cell fetches it from the
# Hugging Face Hub, about 270 MB. If it cannot, it says so, and the tiny model stands in.

# %% tags=["nbval-ignore-output"]
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What does a GPU do?"


def fetch(local_files_only: bool) -> tuple:
    if not local_files_only:
        huggingface_hub.model_info(NAME, timeout=5)  # with no network, give up soon
    options = {"local_files_only": local_files_only}
    for file in ("config.json", "model.safetensors"):
        path = huggingface_hub.hf_hub_download(NAME, file, **options)
    return os.path.dirname(path), transformers.AutoTokenizer.from_pretrained(NAME, **options)


for from_cache in (True, False):
    try:
        folder, tokenizer = fetch(local_files_only=from_cache)
    except Exception:  # the cache, the network and the Hub each raise their own kinds
        continue
    chat = f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n"
    prompt = tokenizer.encode(chat)
    print(f"Got {NAME}.")
    break
else:
    folder, tokenizer, prompt = tiny.name, None, [0, 1, 2]
    print(f"Could not get {NAME}, so this is the tiny Llama with RANDOM weights.")

# %% [markdown]
# On a GPU, the model answers once with the package's kernels, and again as each of yours goes in.
# Every step is one replay of a graph. The interpreter takes many seconds for a token, so with no GPU it
# writes just two, with all of yours at once. Raise the number if you can wait.


# %% tags=["nbval-ignore-output"]
def answer(kernels: dict, n_tokens: int) -> None:
    model = ft.llama.load(folder, device=DEVICE, kernels=kernels)
    tokens, times = [], []
    for token in model.stream(torch.tensor([prompt], device=DEVICE), n_tokens):
        tokens.append(token)
        times.append(time.perf_counter())
    text = tokenizer.decode(tokens) if tokenizer else letters(tokens)
    print(f"With {', '.join(kernels) or 'none'} of yours: {text!r}")
    if DEVICE.type == "cuda" and len(times) > 3:  # the first tokens pay for compiling and recording
        print(f"    {(len(times) - 3) / (times[-1] - times[2]):,.0f} tokens a second\n")


if DEVICE.type == "cuda":
    for count in range(len(mine) + 1):
        answer(dict(list(mine.items())[:count]), 64)
elif mine:
    answer(mine, 2)
else:
    print("None of your kernels is in yet. Run this again once one is.")

# %% [markdown]
# On a GPU, your kernels may well cost some speed. The package's are tuned, and they fuse more: its
# `qkv` does the norm too, and its product adds the residual. With yours, those are launches of their
# own. Lesson 02's `matmul` and lesson 07's `ffn` also spend a whole tile on one row. Set
# `mine["matmul"] = when_decoding("matmul", token_matmul)`, run the cell again, and compare.
#
# The answers may part ways after a while, though every kernel is right. In half precision two tokens
# are sometimes nearly tied, and a sum that is taken in another order tips the choice. From there on the
# model is continuing a different text. That is why the checker compares numbers, and not words. A real
# fault usually looks different: the text goes wrong at once, or repeats itself.
#
# ## The finished model
#
# This is the package's loop over the layers. Follow the first picture through it: `_norm_and_qkv` is
# the first two boxes, `_project` is `matmul`, and `_ffn` is `ffn`. See how `lengths` is made, with no
# read on the host.

# %%
ft.course.show_source("llama")

# %% [markdown]
# And this is its fused projection. Find where it loads the position, how it gets both halves of a pair,
# and how it tells the three kinds of head apart. `token_sums` is your `project`, with the norm in it.
#
# `before_the_token` uses lesson 12's PDL: on a Hopper GPU, a kernel may start while the one before it
# is still running. It cannot read the token yet, but the weights never change. So it loads those first,
# and only then waits. The memory stays busy between kernels.

# %%
ft.course.show_source("llama/qkv")

# %% [markdown]
# ## Recap
#
# - Prefill reads the prompt in one pass. After that a step reads one token, and its kernels are so
#   short that launching them is much of the cost.
# - A CUDA graph replays the same launches on the same addresses. So whatever changes lives in a tensor,
#   is updated in place, and is never read on the host.
# - The KV cache is allocated once. A step writes row `start`, and reads `start + 1` rows.
# - RoPE turns pairs of `q` and `k` by their position. A program that owns both halves of its pairs can
#   do that in the product's epilogue, and store straight into the cache.
# - Replace one kernel at a time, and test after each.
#
# **A kernel turns both `q` and `k` by the angles of `start + 1`. It is used for the prompt and for
# every step. Does the text change? What if it is used only for the steps, as yours was?**
#
# <details><summary>Answer</summary>
#
# Used everywhere, it changes nothing but the rounding, since a score depends only on the difference of
# two positions. Used only for the steps, it makes the prompt seem one token further away than it is.
# The text may change, and will probably still read well. So good text does not prove a kernel right.
#
# </details>
#
# **A launcher takes the length as a Python number, and passes it to the kernel. It is recorded when the
# length is 20. What does the model do at the hundredth token?**
#
# <details><summary>Answer</summary>
#
# It attends to the first 20 rows, as it has at every replay. The later keys are written and never read,
# so it cannot see what it has been writing. Nothing raises an error.
#
# </details>
#
# **A new conversation begins, in the same cache and with the same graph. What must be reset?**
#
# <details><summary>Answer</summary>
#
# Only `start`, and in place: `start.zero_()`. The old keys can stay. Each row is written before the
# length reaches it, and no row beyond the length is read.
#
# </details>
#
# ## The end of the course
#
# You began with a kernel that doubled a few numbers. Now you have every kind of kernel that a language
# model needs, and you have seen one write with yours.
#
# The method was the same each time. Write the formula in PyTorch. Count the bytes and the launches.
# Decide what one program owns, and keep what it makes out of memory for as long as you can. Check it on
# awkward inputs, and only then measure it. None of that is special to these kernels, and
# `ft.testing.check` and `ft.testing.cost` will do for your own what they did here.
#
# What remains is to do it with no plan given.
#
# Next: [17 · Practice](17_practice.ipynb).
