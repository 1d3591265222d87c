# %% [markdown]
# # 13 · FlashAttention
#
# Attention is a product, a softmax and another product. You have written all three. But run one
# after another, they pass along a matrix with an entry for every *pair* of tokens, and for a long
# text that matrix is far larger than everything else put together.
#
# **FlashAttention** gives the same result and never stores that matrix. It is no approximation. It
# is lesson 02's loop with lesson 08's online softmax inside it. By the end you will be able to:
#
# - count what attention moves, and say why fusing it matters so much;
# - write FlashAttention, and explain each line of its loop;
# - skip the work that a causal mask or a sliding window hides;
# - share keys between heads and read them from a cache, as a real model does.
#
# You need [02 · Tiled matmul](02_tiled_matmul.ipynb) and
# [08 · Masked softmax](08_masked_softmax.ipynb). Allow about 90 minutes.

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from ffn_tutorial.course import pictures

# %% [markdown]
# ## The formula
#
# Attention lets each token fetch information from the others. A token has three vectors for this,
# each of $D$ numbers. Its **query** says what it is looking for, its **key** says what it has to
# offer, and its **value** is what it hands over.
#
# A query's dot product with a key is a score. Softmax turns the query's scores into weights, and its
# output is the *weighted average of the values*. With `M` queries in the rows of `q`, and `N` keys
# and values in the rows of `k` and `v`:
#
# $$\begin{aligned}
# \text{scores} &= q\,k^\top \cdot \text{scale} \\
# \text{weights} &= \text{softmax}(\text{scores}) \\
# \text{out} &= \text{weights}\; v
# \end{aligned}$$
#
# Papers call the scores $S$ and the weights $P$. The **scale** is $1 / \sqrt{D}$. A sum of $D$ random
# terms grows like $\sqrt{D}$, and without the scale one key would take nearly all of the weight.
#
# Here is one query and four keys, with $D = 4$. We will come back to these numbers.


# %%
def show(label: str, values: Tensor) -> None:
    print(f"{label:<8}", *(f"{value:7.3f}" for value in values.tolist()))


query = torch.tensor([2.0, 2.0, 0.0, 0.0])
keys = torch.tensor([[1.0, 0, 5, 0], [1, 1, 0, 3], [0, 3, 1, 1], [2, 2, 0, 0]])
values = torch.tensor([[10.0], [20.0], [30.0], [40.0]])  # one column is enough to follow

scores = query @ keys.T * 4**-0.5
show("scores", scores)
show("weights", scores.softmax(0))
show("out", scores.softmax(0) @ values)

# %% [markdown]
# ### Exercise 1: attention in three launches
#
# Build it from the finished kernels of lessons 02 and 08: `ft.matmul(a, b)`, and
# `ft.softmax(x, scale=...)`, which multiplies `x` by `scale` before it takes each row's softmax.
#
# - `q` is `(M, D)`, and `k` and `v` are `(N, D)`. All are fp32, or all are fp16.
# - Return the `(M, D)` output, from three launches. PyTorch may take views and make copies, but may
#   not compute.


# %%
def unfused_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    ### BEGIN SOLUTION
    scores = ft.matmul(q, k.T)
    weights = ft.softmax(scores, scale=q.shape[1] ** -0.5)
    return ft.matmul(weights, v)
    ### END SOLUTION


# %%
ft.course.check("unfused_attention", unfused_attention)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# One line for each part of the formula. Write down the shape that each line makes.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# `k.T` is a view, and `ft.matmul` reads any strides. `scores * scale` would be a fourth launch, so
# let the softmax do it.
#
# </details>
#
# ## Count the bytes
#
# Look at **Bytes moved** on the card. The temporary in its advice, `c_desc` on an H100, is the
# scores: that is what the package's matmul calls its output. The shapes explain their size: $D$ is
# small, usually 64 or 128, while `M` and `N` are in the thousands.

# %%
pictures.diagram("attention_shapes")

# %% [markdown]
# With `M = N`, the four thin tensors hold $4ND$ values. Any kernel must move those. The two squares
# are each written once and read once, which is $4N^2$ more: **$N / D$ times as much**. In fp16, with
# $D = 64$:
#
# | tokens | `q`, `k`, `v` and `out` | trips of the scores and weights | ratio |
# |---|---|---|---|
# | 1,024 | 0.5 MB | 8 MB | 16 |
# | 8,192 | 4 MB | 512 MB | 128 |
# | 65,536 | 32 MB | 32 GB | 1,024 |
#
# That is one head of one layer. The two products do $4N^2D$ flops, which is only 32 for each of those
# bytes, and tensor cores can do hundreds. So this attention is memory-bound, and nearly all that it
# waits for is two temporaries that nobody asked to see.
#
# ## Fuse it
#
# The plan is lesson 02's. A program takes `BLOCK_M` queries, and walks along the keys `BLOCK_N` at a
# time. On each turn it makes one small tile of scores, uses it, and forgets it.
#
# The softmax seems to forbid that. A weight depends on its row's maximum and total, and neither is
# known until the last key. Lesson 08 therefore needed a second pass to write the weights. But we do not
# want the weights, only their product with `v`. Write that out for one query, with scores $s_j$ and
# maximum $m$:
#
# $$\text{out} = \sum_j \frac{e^{s_j - m}}{\sum_l e^{s_l - m}}\, v_j
# = \frac{\sum_j e^{s_j - m}\, v_j}{\sum_j e^{s_j - m}} = \frac{\text{acc}}{\text{total}}$$
#
# Two things follow, and together they are the whole of FlashAttention.
#
# 1. **The division can wait.** Every weight of the row has the same divisor. So add up the top and
#    the bottom of the fraction separately, and divide once, after the loop. Until then, "weight" will
#    mean just $e^{s_j - m}$.
# 2. **The maximum can be corrected.** Use the largest score *so far*. When a tile raises it from $m$
#    to $m'$, every earlier weight is too large by one and the same factor. In lesson 08, multiplying
#    by $e^{m - m'}$ repaired the total. `acc` is a sum over the same weights, so that repairs it too.
#
# Start from $m = -\infty$, with both sums at 0. For each tile, with $j$ running over its keys:
#
# $$\begin{aligned}
# m' &= \max\big(m,\ \max_j s_j\big) \\
# \text{total}' &= \text{total} \cdot e^{m - m'} + \sum_j e^{s_j - m'} \\
# \text{acc}' &= \text{acc} \cdot e^{m - m'} + \sum_j e^{s_j - m'}\, v_j
# \end{aligned}$$
#
# The first two lines are online softmax. Only the third is new.
#
# Here is our query again, in tiles of two keys:
#
# | scores | values | $m'$ | rescale, $e^{m - m'}$ | weights | total | acc |
# |---|---|---|---|---|---|---|
# | 1, 2 | 10, 20 | 2 | 0 | 0.368, 1 | 1.368 | 3.68 + 20 = 23.68 |
# | 3, 4 | 30, 40 | 4 | 0.135 | 0.368, 1 | 0.185 + 1.368 = 1.553 | 3.20 + 11.04 + 40 = 54.24 |
#
# The 0.185 and the 3.20 are the first line's sums, times 0.135. And 54.24 / 1.553 = 34.93, as before.
# Had we not rescaled `acc`, we would get 48.1: an "average" that is larger than every value.
#
# Now watch four programs do this side by side.

# %%
pictures.flash_attention()

# %% [markdown]
# Three things to try:
#
# 1. Set **Turn** to 1 and step forward. On which turn do query 13's earlier weights not shrink, and
#    why?
# 2. Watch `acc / total`. After every turn it is the exact attention over the keys so far.
# 3. Stay on turn 2, and move **Query** from 13 to 12. The two share a program and a tile, but each
#    has its own maximum. One's rises here and the other's does not, so their factors differ.
#
# ### From one query to a block
#
# A program does all that for `BLOCK_M` queries at once. So each number becomes a vector with a lane
# for each query, and the sum of weights times values becomes a `tl.dot`.
#
# | Block | Shape | Lives |
# |---|---|---|
# | `q` | `(BLOCK_M, D)` | loaded once, before the loop |
# | `k`, `v` | `(BLOCK_N, D)` | for one turn |
# | `scores`, `weights` | `(BLOCK_M, BLOCK_N)` | for one turn, and never in memory |
# | `maximum`, `total` | `(BLOCK_M,)` | through the loop, in fp32 |
# | `acc` | `(BLOCK_M, D)` | through the loop, in fp32 |
#
# No shape there holds `N`. And $D$ is small enough for a block to span it, so the first product needs
# no loop of its own. Three details of Triton:
#
# - `tl.trans(k)` swaps a block's two axes.
# - `tl.max(scores, axis=1)` gives one number for each row. To use such a vector on a tile, stand it
#   upright with `[:, None]`.
# - The two blocks of a `tl.dot` must share a dtype. The weights are fp32, so pass
#   `weights.to(v.dtype)`. They lie between 0 and 1, so fp16 cannot overflow.
#
# Every kernel in this lesson can use these helpers.


# %%
@triton.jit
def load_rows(ptr, rows, n_rows, stride, D: tl.constexpr):
    """Those rows of an (n_rows, D) matrix whose rows are `stride` apart. Zeros past its end."""
    ptrs = ptr + rows[:, None] * stride + tl.arange(0, D)[None, :]
    return tl.load(ptrs, mask=rows[:, None] < n_rows, other=0.0)


@triton.jit
def store_rows(ptr, rows, n_rows, block, D: tl.constexpr):
    """Store a block in those rows of a contiguous (n_rows, D) matrix."""
    ptrs = ptr + rows[:, None] * D + tl.arange(0, D)[None, :]
    tl.store(ptrs, block, mask=rows[:, None] < n_rows)


def tiles_for(q: Tensor) -> dict:
    """Launch options that fit any GPU, for D up to 128."""
    if q.dtype == torch.float16 and ft.course.has_tensor_cores(q):
        return {"BLOCK_M": 64, "BLOCK_N": 64, "num_warps": 4, "num_stages": 2}
    return {"BLOCK_M": 32, "BLOCK_N": 16, "num_warps": 8, "num_stages": 2}


# %% [markdown]
# ### Exercise 2: FlashAttention
#
# Fill in the loop and the store, so that `flash_attention(q, k, v)` returns what exercise 1 did.
#
# - `q` is `(M, D)`, and `k` and `v` are `(N, D)`, with `M` and `N` from 1 to 32,768.
# - The three are contiguous. Scores may be in the thousands, of either sign.
# - Here and from now on, `D` is 16, 32, 64 or 128. The inputs are all fp32 or all fp16, and the result
#   has their dtype. Keep the sums in fp32.
#
# Think about the last tile, when `N` is not a multiple of `BLOCK_N`. `load_rows` fills its spare lanes
# with zeros, which was all that a matmul needed.


# %%
@triton.jit
def flash_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, M, N, scale,
    D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    queries = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    q = load_rows(q_ptr, queries, M, D, D)
    maximum = tl.full((BLOCK_M,), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK_M,), tl.float32)
    acc = tl.zeros((BLOCK_M, D), tl.float32)

    for start in range(0, N, BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        k = load_rows(k_ptr, keys, N, D, D)
        v = load_rows(v_ptr, keys, N, D, D)
        # Make this tile's scores. Then update `maximum`, `total` and `acc`.
        ### BEGIN SOLUTION
        scores = tl.dot(q, tl.trans(k)) * scale
        scores = tl.where(keys[None, :] < N, scores, float("-inf"))

        raised = tl.maximum(maximum, tl.max(scores, axis=1))
        rescale = tl.exp(maximum - raised)
        weights = tl.exp(scores - raised[:, None])
        total = total * rescale + tl.sum(weights, axis=1)
        acc = acc * rescale[:, None] + tl.dot(weights.to(v.dtype), v)
        maximum = raised
        ### END SOLUTION

    # Store these queries' output.
    ### BEGIN SOLUTION
    store_rows(out_ptr, queries, M, acc / total[:, None], D)
    ### END SOLUTION


def flash_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    (M, D), N = q.shape, k.shape[0]
    out, tiles = torch.empty_like(q), tiles_for(q)
    flash_kernel[(triton.cdiv(M, tiles["BLOCK_M"]),)](q, k, v, out, M, N, D**-0.5, D, **tiles)
    return out


# %%
ft.course.check("flash_attention", flash_attention)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Follow the columns of the worked example from left to right, one line each: the scores, the new
# maximum, the factor, the weights, the total, the accumulator. The factor needs both maxima, so
# replace the old one last.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# A key of zeros scores 0, and $e^0$ is 1. Use `tl.where` to give the spare *columns* of `scores` the
# value that lesson 08 gave to spare lanes, before you take the maximum. Spare rows need nothing: they
# are never stored.
#
# </details>
#
# Compare this card with exercise 1's. The inputs are the same, and the squares are gone.
#
# Something is still read many times: every program walks through all of `k` and `v`. But those are
# thin. A head's keys and values fit in the GPU's L2 cache, where the programs share them, so the card
# counts them once. The flops have not fallen at all. They are now what the kernel waits for, and the
# way to go faster is to do fewer.
#
# ## Skip what the mask hides
#
# A language model's attention is causal: the query at position `i` keeps the key at `j` only when
# `j <= i`. That makes three kinds of tile.
#
# | The tile lies | It keeps | So |
# |---|---|---|
# | below the diagonal | every score | use it as it is |
# | on the diagonal | some scores | set the others to −∞, before the maximum |
# | above the diagonal | nothing | **never visit it** |

# %%
pictures.flash_attention("causal")

# %% [markdown]
# Masking a tile of the third kind gives the right answer. But it takes two loads, two products and a
# tile of exponentials to add 0. With $n$ tiles a side, only $n(n + 1)/2$ of the $n^2$ are needed: 10
# of 16 here, and close to half for a long text. Skipping needs no `if`. The loop just ends sooner, at
# a place that differs from program to program.
#
# It is also time for the other dimensions. A model runs `H` heads on each of `B` sequences of `T`
# tokens, so its tensors are `(B, H, T, D)`. The heads never meet. As in lesson 02's batched matmul,
# one more axis of the grid says which is this program's.
#
# ### Exercise 3: causal attention
#
# Write the kernel's body. `causal_attention(q, k, v)` returns causal attention for every head.
#
# - `q`, `k`, `v` and the result are contiguous, and `(B, H, T, D)`. `T` is from 1 to 32,768.
# - Skip the tiles above the diagonal. The checker watches which keys each program goes to. Here and
#   below it allows one block to spare, so that you may round a loop's bounds.
# - `BLOCK_M` and `BLOCK_N` may differ.
#
# Take two steps. Get the values right with the mask alone, and the checker will tell you so. Then
# shorten the loop.


# %%
@triton.jit
def causal_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, T, scale,
    D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    first = tl.program_id(0) * BLOCK_M  # this program's first query
    head = tl.program_id(1).to(tl.int64)  # from 0 to B * H - 1
    ### BEGIN SOLUTION
    base = head * T * D
    queries = first + tl.arange(0, BLOCK_M)
    q = load_rows(q_ptr + base, queries, T, D, D)
    maximum = tl.full((BLOCK_M,), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK_M,), tl.float32)
    acc = tl.zeros((BLOCK_M, D), tl.float32)

    # No query here looks beyond the last of them.
    for start in range(0, tl.minimum(first + BLOCK_M, T), BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        k = load_rows(k_ptr + base, keys, T, D, D)
        v = load_rows(v_ptr + base, keys, T, D, D)
        scores = tl.dot(q, tl.trans(k)) * scale
        # This hides the spare lanes too: they lie in every real query's future.
        scores = tl.where(keys[None, :] <= queries[:, None], scores, float("-inf"))

        raised = tl.maximum(maximum, tl.max(scores, axis=1))
        rescale = tl.exp(maximum - raised)
        weights = tl.exp(scores - raised[:, None])
        total = total * rescale + tl.sum(weights, axis=1)
        acc = acc * rescale[:, None] + tl.dot(weights.to(v.dtype), v)
        maximum = raised

    store_rows(out_ptr + base, queries, T, acc / total[:, None], D)
    ### END SOLUTION


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    B, H, T, D = q.shape
    out, tiles = torch.empty_like(q), tiles_for(q)
    grid = (triton.cdiv(T, tiles["BLOCK_M"]), B * H)
    causal_kernel[grid](q, k, v, out, T, D**-0.5, D, **tiles)
    return out


# %%
ft.course.check("causal_attention", causal_attention)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Start from exercise 2. Move all four pointers to the start of this head: how many elements does a
# head hold? The mask compares `keys`, which run across a tile, with `queries`, which run down it.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Which of this program's queries sees furthest, and what is the last key that it keeps? A loop's
# bound may be any value that the kernel has worked out. It is fine to mask every tile that you visit.
#
# </details>
#
# This card counts every load of `k` and `v`, since all the heads together are too large for it to
# assume that they stay in the cache. But the programs that run at one time belong to a few heads, so
# most of those loads still come from it.
#
# Now time it. `F.scaled_dot_product_attention` is PyTorch's own fused attention. On a recent GPU it
# runs a FlashAttention that was written in CUDA.


# %% tags=["nbval-ignore-output"]
def causal_workload(dtype: torch.dtype) -> dict:
    q, k, v = (torch.randn(1, 16, 4096, 64, device=DEVICE, dtype=dtype) for _ in range(3))
    mask = torch.full((4096, 4096), -torch.inf, device=DEVICE, dtype=dtype).triu(1)
    return {
        "PyTorch, unfused": lambda: ((q * 64**-0.5) @ k.mT + mask).softmax(-1) @ v,
        "your causal_attention": lambda: causal_attention(q, k, v),
        "ft.attention": lambda: ft.attention(q, k, v, causal=True),
        "PyTorch, fused": lambda: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    }


ft.course.measure(
    "13/causal",
    causal_workload,
    title="Causal attention: 16 heads of 4,096 tokens, D = 64",
    needs={"your causal_attention": "causal_attention"},
    flops=16 * 4 * 4096**2 * 64 / 2,  # the half that the mask keeps
    dtype=torch.float16,
)

# %% [markdown]
# Compare the gap between unfused and fused with the gaps among the three fused kernels. The first is
# the idea, and the rest is tuning. (A T4 whose tensor cores are off is the exception: there the
# products are so slow that saving bytes cannot make up for them.)
#
# Time is not all that was saved. The unfused version holds 512 MB of scores at once, and needs four
# times as much for twice the tokens. Yours allocates only its output.
#
# ## A sliding window
#
# Half of a square still grows as a square. So some models, such as Mistral 7B and Gemma 2, use a
# **sliding window**: a query keeps only the latest `window` keys, its own among them.
#
# $$\text{keep key } j \text{ when} \quad 0 \le i - j < \text{window}$$
#
# Now a program can skip tiles at both ends, and its work no longer grows with the text. Here the
# window is 6.

# %%
pictures.flash_attention("window")

# %% [markdown]
# Look at turn 1 of query 13. Its program has to visit keys 4 to 7, because query 12 needs key 7. But
# query 13 keeps none of them, so its maximum is still −∞ when the time comes to subtract it.
#
# This is lesson 08's trap: −∞ minus −∞ is NaN, and a NaN in a sum stays for good. Exercise 3 was safe
# only because every query keeps key 0, which is in the first tile. A batch that is padded on the left
# sets the same trap. The picture's kernel guards against it, which is why its table shows a rescale
# of 0 and no NaN. Yours will need that guard too.
#
# ### Exercise 4: a sliding window
#
# Write the kernel's body. `window_attention(q, k, v, window)` is exercise 3 with a window.
#
# - The tensors are as in exercise 3. `window` is 1 or more, and may be larger than `T`.
# - Skip the hidden tiles at both ends.


# %%
@triton.jit
def window_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, T, window, scale,
    D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    ### BEGIN SOLUTION
    first = tl.program_id(0) * BLOCK_M
    base = tl.program_id(1).to(tl.int64) * T * D
    queries = first + tl.arange(0, BLOCK_M)
    q = load_rows(q_ptr + base, queries, T, D, D)
    maximum = tl.full((BLOCK_M,), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK_M,), tl.float32)
    acc = tl.zeros((BLOCK_M, D), tl.float32)

    oldest = tl.maximum(first - window + 1, 0)  # that the first query keeps
    for start in range(oldest, tl.minimum(first + BLOCK_M, T), BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        k = load_rows(k_ptr + base, keys, T, D, D)
        v = load_rows(v_ptr + base, keys, T, D, D)
        scores = tl.dot(q, tl.trans(k)) * scale
        back = queries[:, None] - keys[None, :]
        scores = tl.where((back >= 0) & (back < window), scores, float("-inf"))

        raised = tl.maximum(maximum, tl.max(scores, axis=1))
        shift = tl.where(raised == float("-inf"), 0.0, raised)  # for a query with nothing kept yet
        rescale = tl.exp(maximum - shift)
        weights = tl.exp(scores - shift[:, None])
        total = total * rescale + tl.sum(weights, axis=1)
        acc = acc * rescale[:, None] + tl.dot(weights.to(v.dtype), v)
        maximum = raised

    store_rows(out_ptr + base, queries, T, acc / total[:, None], D)
    ### END SOLUTION


def window_attention(q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
    B, H, T, D = q.shape
    out, tiles = torch.empty_like(q), tiles_for(q)
    grid = (triton.cdiv(T, tiles["BLOCK_M"]), B * H)
    window_kernel[grid](q, k, v, out, T, window, D**-0.5, D, **tiles)
    return out


# %%
ft.course.check("window_attention", window_attention)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Three things change from exercise 3: the mask, the loop's start, and what you subtract. The start is
# the oldest key that the program's *first* query keeps. It need not be a multiple of `BLOCK_N`, but
# it must not be negative.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# While a query's maximum is −∞, subtract 0 in its place, in both exponentials. Carry the real maximum
# to the next turn. The last division needs no guard, since every query keeps its own key.
#
# </details>
#
# ## Share the keys
#
# A model writes its reply one token at a time. The earlier tokens' keys and values do not change, so
# it keeps them in a **KV cache**. Each step then brings a few new queries, often just one, and all of
# the keys. The queries are the *last* positions: with `M` queries and `N` keys, query `i` is at
# position `N - M + i`.
#
# That cache is large, and every step reads all of it. With 32 layers of 32 heads and $D = 128$, it
# takes 512 KB for each token in fp16, which is 4 GB for a text of 8,192.
#
# **Grouped-query attention**, or GQA, shrinks it. The model has `H` heads of queries but only `H_kv`
# of keys and values, and each **key head** serves a group of `H / H_kv` neighbouring heads. Llama 3 8B
# has 32 and 8, so its cache is a quarter of that size.

# %%
pictures.diagram("key_heads")

# %% [markdown]
# In PyTorch you can write that as `k.repeat_interleave(H // H_kv, dim=1)`, which copies the cache back
# to its full size. A kernel needs no copy. The programs of a group just point at the same keys.
#
# Nor should it need its inputs to be contiguous, because a model's are not. `q` leaves its projection
# as `(B, M, H, D)` and is then transposed, and `k` and `v` are the filled part of a longer cache.
#
# ### Exercise 5: attention for a real model
#
# Write `grouped_attention(q, k, v)` and its kernel, from a blank cell. You may use the three helpers.
#
# - `q` is `(B, H, M, D)`. `k` and `v` are `(B, H_kv, N, D)`, and `H` is a multiple of `H_kv`.
# - `1 <= M <= N <= 32,768`, and `B * H` is at most 65,535.
# - It is causal, and the queries are the last positions: query `i` keeps key `j` when
#   `j <= N - M + i`. Skip the hidden tiles.
# - In each input the last stride is 1. The other three may be anything, and differ between inputs.
# - Return a new `(B, H, M, D)` tensor, from one launch, and copy no input.


# %%
### BEGIN SOLUTION
@triton.jit
def grouped_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, H, group, M, N, scale,
    stride_qb, stride_qh, stride_qm, stride_kb, stride_kh, stride_kn, stride_vb, stride_vh, stride_vn,
    D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    """q and out are (B, H, M, D). k and v are (B, H / group, N, D)."""
    pair = tl.program_id(1).to(tl.int64)
    batch, head = pair // H, pair % H
    q_ptr += batch * stride_qb + head * stride_qh
    k_ptr += batch * stride_kb + head // group * stride_kh
    v_ptr += batch * stride_vb + head // group * stride_vh
    out_ptr += pair * M * D

    first = tl.program_id(0) * BLOCK_M
    queries = first + tl.arange(0, BLOCK_M)
    past = N - M  # the position of query 0
    q = load_rows(q_ptr, queries, M, stride_qm, D)
    maximum = tl.full((BLOCK_M,), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK_M,), tl.float32)
    acc = tl.zeros((BLOCK_M, D), tl.float32)

    for start in range(0, tl.minimum(past + first + BLOCK_M, N), BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        k = load_rows(k_ptr, keys, N, stride_kn, D)
        v = load_rows(v_ptr, keys, N, stride_vn, D)
        scores = tl.dot(q, tl.trans(k)) * scale
        scores = tl.where(keys[None, :] <= past + queries[:, None], scores, float("-inf"))

        raised = tl.maximum(maximum, tl.max(scores, axis=1))
        rescale = tl.exp(maximum - raised)
        weights = tl.exp(scores - raised[:, None])
        total = total * rescale + tl.sum(weights, axis=1)
        acc = acc * rescale[:, None] + tl.dot(weights.to(v.dtype), v)
        maximum = raised

    store_rows(out_ptr, queries, M, acc / total[:, None], D)


### END SOLUTION
def grouped_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    ### BEGIN SOLUTION
    (B, H, M, D), (_, H_kv, N, _) = q.shape, k.shape
    out, tiles = q.new_empty(B, H, M, D), tiles_for(q)
    grouped_kernel[(triton.cdiv(M, tiles["BLOCK_M"]), B * H)](
        q, k, v, out, H, H // H_kv, M, N, D**-0.5,
        *q.stride()[:3], *k.stride()[:3], *v.stride()[:3], D, **tiles,
    )  # fmt: skip
    return out
    ### END SOLUTION


# %%
ft.course.check("grouped_attention", grouped_attention)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The update is exercise 3's, unchanged. Split the second program id into a sequence and a head, work
# out the key head from the picture, and move each pointer by its own strides. `q.new_empty(q.shape)`
# is contiguous whatever `q` is, and `torch.empty_like(q)` may not be.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# A query now has two numbers: its row in `q`, and its position in the text. The load and the store
# need the first. The mask and the end of the loop need the second.
#
# </details>
#
# ### One query is not enough work
#
# Try your kernel on one step of writing: a single query for each head, and a long cache. One query
# uses each key once, so this is memory-bound again, and the score is in bytes a second.


# %% tags=["nbval-ignore-output"]
def decoding_workload(dtype: torch.dtype) -> dict:
    q = torch.randn(1, 32, 1, 128, device=DEVICE, dtype=dtype)
    k, v = (torch.randn(1, 8, 32768, 128, device=DEVICE, dtype=dtype) for _ in range(2))
    return {  # the last position keeps every key, so no mask is needed
        "PyTorch, fused": lambda: F.scaled_dot_product_attention(q, k, v, enable_gqa=True),
        "your grouped_attention": lambda: grouped_attention(q, k, v),
        "ft.attention": lambda: ft.attention(q, k, v),
    }


ft.course.measure(
    "13/decoding",
    decoding_workload,
    title="One new token against 32,768 keys: 32 heads, 8 key heads, D = 128",
    needs={"your grouped_attention": "grouped_attention"},
    bytes_moved=2 * 8 * 32768 * 128 * 2,  # the cache, once
    dtype=torch.float16,
)

# %% [markdown]
# Expect yours to trail here, and count its programs to see why. There is one block of queries for each
# head, so 32 programs, and an H100 has 132 SMs. Each walks the whole cache alone, with one real row in
# its block.
#
# The cure is called **flash-decoding**: split the *keys* among programs too. Each finds a maximum, a
# total and an accumulator for its share, and those are merged afterwards. `ft.attention` does that when
# it has few queries. The first question of the recap asks you how the merge works.
#
# ## The finished kernel
#
# This is the package's portable kernel. Find your loop in `attend`.

# %%
ft.course.show_source("attention")

# %% [markdown]
# What it adds to yours:
#
# - It takes any `mask`, as `ft.softmax` does. So a query may keep nothing at all, and then gives
#   zeros. `exp_below` is the exponential with exercise 4's guard in it.
# - Only a tile on the diagonal, or the ragged last one, pays for the `tl.where`. `ahead` does the
#   job of your `N - M`.
# - Under a causal mask the last queries have the longest loops. Their programs start first, so that
#   the short ones fill the gaps at the end.
# - A head may have any width. Its blocks are padded to a power of two, `BLOCK_D`.
# - For training, it saves one more number for each query, made from `maximum` and `total`. Lesson 14
#   shows why that is all that the backward pass needs to make the weights again. (`share_ptr` is for a
#   correction to that number's rounding, kept only in fp32 or under a float mask.)
#
# `ft.attention(q, k, v, mask=None, *, scale=None, causal=False, lengths=None)` launches it. Like
# PyTorch's `is_causal`, `causal=True` puts query 0 at position 0. For a cache, also pass `lengths`,
# which says how many keys of each sequence are real. The queries are then the last of those, as in
# your exercise 5.

# %%
# With equal scores, a query's output is the plain average of the values that it keeps.
q = torch.zeros(1, 1, 2, 16, device=DEVICE)
k = torch.zeros(1, 1, 8, 16, device=DEVICE)
v = k + torch.arange(8, device=DEVICE)[:, None]  # key j has the value j
lengths = torch.tensor([6], device=DEVICE)
show("start", ft.attention(q, k, v, causal=True)[0, 0, :, 0])  # at positions 0 and 1
show("cache", ft.attention(q, k, v, causal=True, lengths=lengths)[0, 0, :, 0])  # at 4 and 5

# %% [markdown]
# ## Recap
#
# - Unfused attention spends its time moving two matrices with an entry for every pair of tokens.
# - The output is a fraction, `acc / total`. Add up both a tile at a time, and divide once.
# - When a tile raises a query's maximum, multiply both sums by $e^{m - m'}$.
# - Spare keys and hidden keys get a score of −∞, before the maximum is taken.
# - Mask the tiles that are partly hidden, and set the loop's bounds to skip those that are wholly so.
# - Head `h` uses key head `h // group`. That changes a pointer, and copies nothing.
#
# **Two programs each take half of one query's keys. They find $(m_1, \text{total}_1, \text{acc}_1)$
# and $(m_2, \text{total}_2, \text{acc}_2)$. What is the output?**
#
# <details><summary>Answer</summary>
#
# Bring both to one maximum, $m = \max(m_1, m_2)$, with the factors $r_1 = e^{m_1 - m}$ and
# $r_2 = e^{m_2 - m}$. Then
#
# $$\text{out} = \frac{r_1\,\text{acc}_1 + r_2\,\text{acc}_2}
# {r_1\,\text{total}_1 + r_2\,\text{total}_2}$$
#
# It is one more turn of your loop. That is flash-decoding's merge, and also how *ring attention*
# shares one long text among several GPUs.
#
# </details>
#
# **The text grows from 4,096 tokens to 8,192. What happens to causal FlashAttention's flops, and to
# the memory that it needs? What if it has a window of 512?**
#
# <details><summary>Answer</summary>
#
# The flops grow about four times, as they would unfused: every pair that is kept still needs its
# score. The memory only doubles, since nothing is larger than the inputs. With a window, each program's
# loop keeps its length, so the flops only double too.
#
# </details>
#
# **A kernel forgets to rescale `acc`. Its author tests it on 32 tokens, with `BLOCK_N = 64`, and it
# passes. Why? Would a longer test with `q = 0` catch it?**
#
# <details><summary>Answer</summary>
#
# With one tile, the only rescaling is of sums that are still 0. With `q = 0`, every score is the same,
# so the maximum never rises after the first tile, and the factor is 1. A test of attention needs
# several tiles, a ragged last one, and a maximum that arrives late.
#
# </details>
#
# Next: [14 · Its backward pass](14_attention_backward.ipynb).
