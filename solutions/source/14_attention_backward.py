# %% [markdown]
# # 14 · FlashAttention's backward pass
#
# Lesson 13's kernel makes a tile of weights, uses it, and forgets it. That is why it is fast. But
# the gradients are made from those very weights. PyTorch's autograd would have kept them: for 32
# heads and 8,192 tokens in fp16, that is 4 GB in every layer. The backward pass has to do without.
#
# By the end of this lesson you will be able to:
#
# - derive attention's three gradients, and check them by hand on small numbers;
# - rebuild any tile of the backward pass from two numbers a query, `lse` and `delta`;
# - write it as one kernel with atomics, and as two kernels without, and say what each costs.
#
# You need [10 · The backward pass](10_backward_pass.ipynb) and
# [13 · FlashAttention](13_flash_attention.ipynb). Allow about 90 minutes.

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
from collections.abc import Callable

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from ffn_tutorial.course import pictures

# %% [markdown]
# ## Three steps back
#
# For one head, `q`, `k` and `v` have a row of $D$ values for each token. Attention takes three
# steps, from the scores $S$ through the weights $P$ to the output:
#
# $$S = \text{scale} \cdot q \, k^T \qquad P = \text{softmax}(S) \qquad \text{out} = P \, v$$
#
# Row $i$ of $S$ and $P$ belongs to query $i$, and column $j$ to key $j$. The backward pass is handed
# `dout`, the gradient of `out`. It takes the same steps in reverse, and returns `dq`, `dk` and `dv`.

# %%
pictures.diagram("attention_both_ways")

# %% [markdown]
# We will follow one query and three keys all the way, with a scale of 0.5. The query is [2, 4], and
# its `dout` is [1, 2].
#
# | | key 0 | key 1 | key 2 | |
# |---|---|---|---|---|
# | `k` | [1, 0] | [0, 1] | [1, 1] | |
# | `v` | [3, 1] | [0, 1] | [1, 0] | |
# | $S$ | 1 | 2 | 3 | |
# | $P$ | 0.090 | 0.245 | 0.665 | `out` = [0.935, 0.335] |
#
# ### Step 1: back through the weighted sum
#
# $\text{out}_i = \sum_j P_{ij} \, v_j$ is a matrix product, and the derivative by one factor is the
# other factor. A value reached every query, in proportion to its weight. A weight touched one row of
# the output, through one value.
#
# $$dv_j = \sum_i P_{ij} \, \text{dout}_i \qquad dP_{ij} = \text{dout}_i \cdot v_j$$
#
# Here $dP$ = [5, 2, 1]. Read it as a list of *prices*: a little more weight on key 0 raises the loss
# five times as much as the same on key 2.
#
# ### Step 2: back through the softmax
#
# Which weights did a score touch? All of its row, because the row adds up to 1. Raising one score
# gives its key more weight, and takes that weight from the whole row in proportion. For one row,
# differentiate $P_l = e^{S_l} / \sum_m e^{S_m}$, top and then bottom:
#
# $$\frac{\partial P_l}{\partial S_j} = \begin{cases} P_j - P_j P_j & \text{if } l = j \\
# \phantom{P_j} - P_l P_j & \text{otherwise} \end{cases}$$
#
# The chain rule multiplies each of these by its price $dP_l$, and adds them up:
#
# $$dS_j = P_j \, dP_j - P_j \sum_l P_l \, dP_l$$
#
# That sum is the same for the whole row. It is the row's *average price*, and is called **delta**,
# $\delta$.
#
# $$dS_{ij} = P_{ij} \, (dP_{ij} - \delta_i) \qquad \delta_i = \sum_j P_{ij} \, dP_{ij}$$
#
# So a score's gradient is its weight, times how far its key's price is above the average.
#
# | | key 0 | key 1 | key 2 | sum |
# |---|---|---|---|---|
# | $P$ | 0.090 | 0.245 | 0.665 | 1 |
# | $dP$ | 5 | 2 | 1 | |
# | $P \, dP$ | 0.450 | 0.489 | 0.665 | $\delta$ = 1.605 |
# | $dP - \delta$ | 3.395 | 0.395 | −0.605 | |
# | $dS$ | 0.306 | 0.097 | −0.402 | 0 |
#
# Every price is positive, yet key 2's $dS$ is negative. It is the cheapest key, so moving weight to
# it lowers the loss.
#
# ### Step 3: back through the scores
#
# $S_{ij} = \text{scale} \cdot q_i \cdot k_j$ is another product. A query touched its row of scores,
# and a key touched its column:
#
# $$dq_i = \text{scale} \sum_j dS_{ij} \, k_j \qquad dk_j = \text{scale} \sum_i dS_{ij} \, q_i$$
#
# Here `dq` = 0.5 × [0.306 − 0.402, 0.097 − 0.402] = [−0.048, −0.153]. Now ask autograd.


# %%
def show(label: str, values: Tensor) -> None:
    print(f"{label:<24}", *(f"{value:7.3f}" for value in values.flatten().tolist()))


q = torch.tensor([[2.0, 4.0]], requires_grad=True)
k = torch.tensor([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]], requires_grad=True)
v = torch.tensor([[3.0, 1.0], [0.0, 1.0], [1.0, 0.0]], requires_grad=True)
dout, scale = torch.tensor([[1.0, 2.0]]), 0.5

scores = scale * q @ k.T
p = scores.softmax(-1)
out = p @ v
out.backward(dout)

dp = dout @ v.T
ds = p * (dp - (p * dp).sum(-1, keepdim=True))
ours = {"dq": scale * ds @ k, "dk": scale * ds.T @ q, "dv": p.T @ dout}
for name, leaf in zip(ours, (q, k, v), strict=True):
    show(f"{name}, by the formulas", ours[name])
    show(f"{name}, by autograd", leaf.grad)

# %% [markdown]
# The formulas are right, but a kernel cannot use them yet. A kernel holds one **tile** at a time,
# `BLOCK_M` queries by `BLOCK_N` keys, and two of these lines need a *whole row*: the softmax, and
# the sum in $\delta$. We will replace each with one number for each query.
#
# ## The first number: the log-sum-exp
#
# The forward pass ended with a `maximum` and a `total` for each query. Given those, a weight needs
# only its own score. And the two fold into one:
#
# $$P_{ij} = \frac{e^{S_{ij} - \text{maximum}_i}}{\text{total}_i} = e^{S_{ij} - \text{lse}_i} \qquad
# \text{lse}_i = \text{maximum}_i + \log(\text{total}_i)$$
#
# `lse` equals $\log \sum_j e^{S_{ij}}$, and so it is called the **log-sum-exp**. In the example it
# is 3 + log(1.503) = 3.408.

# %%
show("lse", scores.logsumexp(-1))
show("softmax(S)", p)
show("exp(S - lse)", (scores - scores.logsumexp(-1, keepdim=True)).exp())

# %% [markdown]
# So the forward pass saves `lse`, and the backward pass **recomputes** each tile of $P$ with one
# product and one `exp`. There is no running maximum and no rescaling this time. No *real* score of a
# row is above its `lse`, so no real weight can overflow. The 4 GB of weights have become 1 MB.
#
# ### What the kernels share
#
# All of this lesson's kernels follow the same rules:
#
# - `q`, `k`, `v` and `dout` are contiguous, with one shape, `(H, T, D)`: the heads, the length of
#   the sequence, and the width of a head. A batch is just more heads. `H` is at most 1,024, `T` is
#   from 2 to 2,048, and `D` is 16, 32 or 64.
# - They have one dtype, fp16 or bf16, and the gradients have it too.
# - `lse` and `delta` are contiguous fp32 tensors of shape `(H, T)`, and `scale` is a Python float.
# - Scores may be near 100 or near −100. Keep them, and every sum, in fp32.
#
# The checker hands you a right `lse` and `delta`, so no check depends on an earlier answer.
# These helpers keep the addresses out of the way. Transposes are everywhere in this lesson, so we
# write `k.T`, which is short for `tl.trans(k)`.


# %%
@triton.jit
def block_of(start, n_tokens, BLOCK: tl.constexpr):
    """BLOCK tokens of this program's head: their rows among all H * T, and which of them exist."""
    tokens = start + tl.arange(0, BLOCK)
    return tl.program_id(1) * n_tokens + tokens, tokens < n_tokens


@triton.jit
def pointers_to(ptr, rows, D: tl.constexpr):
    return ptr + rows[:, None] * D + tl.arange(0, D)[None, :]


@triton.jit
def load_block(ptr, rows, inside, D: tl.constexpr):
    """A (BLOCK, D) block, with zeros past the last token."""
    return tl.load(pointers_to(ptr, rows, D), mask=inside[:, None], other=0.0)


@triton.jit
def store_block(ptr, rows, inside, block, D: tl.constexpr):
    tl.store(pointers_to(ptr, rows, D), block, mask=inside[:, None])


def tiles_for(q: Tensor) -> dict:
    """Launch options that fit any GPU. A T4 has the least room, and has no bf16."""
    m, n, warps, stages = 64, 64, 4, 2
    if q.dtype == torch.float16:
        m, n, warps, stages = (32, 64, 4, 1) if ft.course.has_tensor_cores(q) else (16, 32, 8, 1)
    return {"D": q.shape[-1], "BLOCK_M": m, "BLOCK_N": n, "num_warps": warps, "num_stages": stages}


def grid_for(q: Tensor, block: str) -> Callable:
    """A program for each block of tokens along axis 0, and for each head along axis 1."""
    return lambda tile: (triton.cdiv(q.shape[1], tile[block]), len(q))


# %% [markdown]
# ### Exercise 1: save the log-sum-exp
#
# This is the forward kernel with the values taken out. Finish it, so that
# `attention_lse(q, k, scale)` returns `lse`, as a natural logarithm. `tl.log` takes one.


# %%
@triton.jit
def attention_lse_kernel(
    q_ptr, k_ptr, lse_ptr, n_tokens, scale,
    D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    q_rows, q_inside = block_of(tl.program_id(0) * BLOCK_M, n_tokens, BLOCK_M)
    q = load_block(q_ptr, q_rows, q_inside, D)
    maximum = tl.full((BLOCK_M,), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK_M,), tl.float32)
    for start in range(0, n_tokens, BLOCK_N):
        k_rows, k_inside = block_of(start, n_tokens, BLOCK_N)
        k = load_block(k_ptr, k_rows, k_inside, D)
        # Make this tile's scores, and update `maximum` and `total`.
        ### BEGIN SOLUTION
        scores = tl.where(k_inside[None, :], scale * tl.dot(q, k.T), float("-inf"))
        raised = tl.maximum(maximum, tl.max(scores, axis=1))
        total = total * tl.exp(maximum - raised) + tl.sum(tl.exp(scores - raised[:, None]), axis=1)
        maximum = raised
        ### END SOLUTION
    # Store one number for each query, at lse_ptr + q_rows.
    ### BEGIN SOLUTION
    tl.store(lse_ptr + q_rows, maximum + tl.log(total), mask=q_inside)
    ### END SOLUTION


def attention_lse(q: Tensor, k: Tensor, scale: float) -> Tensor:
    lse = q.new_empty(q.shape[:2], dtype=torch.float32)
    attention_lse_kernel[grid_for(q, "BLOCK_M")](q, k, lse, q.shape[1], scale, **tiles_for(q))
    return lse


# %%
ft.course.check("attention_lse", attention_lse)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The loop is lesson 13's, with no `acc`. `tl.dot(q, k.T)` is a `(BLOCK_M, BLOCK_N)` tile in fp32,
# and both reductions run along its `axis=1`.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# A key past the last token is loaded as zeros, so its score is 0. That would count in the total.
# `k_inside[None, :]` says which columns are real.
#
# </details>
#
# ## The second number: delta
#
# $\delta_i = \sum_j P_{ij} \, dP_{ij}$ runs over every key, and no tile of $dS$ can be finished
# without it. That seems to call for a whole extra pass over the tiles. But put in what $dP$ is, and
# take `dout` out of the sum:
#
# $$\delta_i = \sum_j P_{ij} \, (\text{dout}_i \cdot v_j)
# = \text{dout}_i \cdot \sum_j P_{ij} \, v_j = \text{dout}_i \cdot \text{out}_i$$
#
# The forward pass has already done the sum over the keys: it is the output. The average of the
# values' prices is the price of the average value. What is left is a sum of $D$ terms, however many
# keys there are. In the example, 1 × 0.935 + 2 × 0.335 = 1.605.


# %%
def delta_of(dout: Tensor, out: Tensor) -> Tensor:
    return (dout.float() * out).sum(-1)


show("sum of P * dP", (p * dp).sum(-1))
show("sum of dout * out", delta_of(dout, out))

# %% [markdown]
# It is in fp32 because $dP - \delta$ subtracts two numbers that are often close.
#
# ## One tile needs no other
#
# With those two numbers, a tile can be worked out from its own queries and its own keys. It makes a
# **share** of each gradient: the terms of the sum that lie in this tile. The gradients are the sums
# of all the tiles' shares, in any order.

# %%
pictures.diagram("one_tiles_shares")

# %% [markdown]
# ### Exercise 2: one tile, in PyTorch
#
# Get the arithmetic right before it goes into a kernel.
# `tile_shares(q, k, v, dout, out, lse, scale)` returns one tile's shares, `(dq, dk, dv)`.
#
# - `q`, `dout` and `out` are `(M, D)` and `lse` is `(M,)`: the rows of one block of queries.
# - `k` and `v` are `(N, D)`: one block of keys. There are other keys, which you are not given.
# - Everything is fp32. The shares have the shapes of `q`, `k` and `v`.


# %%
def tile_shares(
    q: Tensor, k: Tensor, v: Tensor, dout: Tensor, out: Tensor, lse: Tensor, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    ### BEGIN SOLUTION
    p = (scale * q @ k.T - lse[:, None]).exp()
    ds = p * (dout @ v.T - delta_of(dout, out)[:, None])
    return scale * ds @ k, scale * ds.T @ q, p.T @ dout
    ### END SOLUTION


# %%
ft.course.check("tile_shares", tile_shares)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Start from the cell that we checked against autograd. Find the two places where it reduces along a
# row of keys. Both would be wrong here, since you have only some of the keys.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# `lse` and `delta` have one value for each query, and the queries are the rows of the tile. Turn
# each into a column with `[:, None]`.
#
# </details>
#
# ## Who adds up the shares?
#
# A tile takes five matrix products, all of the same cost. The forward pass took two.
#
# | Product | Shape | Adds over | Needed for |
# |---|---|---|---|
# | $q \, k^T$, for $P$ | `(BLOCK_M, BLOCK_N)` | the width | `dq`, `dk`, `dv` |
# | $\text{dout} \, v^T$, for $dS$ | `(BLOCK_M, BLOCK_N)` | the width | `dq`, `dk` |
# | $P^T \, \text{dout}$ | `(BLOCK_N, D)` | the **queries** | `dv` |
# | $dS^T \, q$ | `(BLOCK_N, D)` | the **queries** | `dk` |
# | $dS \, k$ | `(BLOCK_M, D)` | the **keys** | `dq` |
#
# Look at the third column. `dk` and `dv` are sums down a column of tiles, and `dq` is a sum along a
# row. A program can keep a sum in its registers only if it visits every tile of that sum. So it can
# own a column or a row, and either way the other sum is spread over all the programs.

# %%
pictures.diagram("who_owns_the_tiles")

# %% [markdown]
# This is the one real difficulty of the backward pass. The forward pass had a single sum, along the
# rows, and never met it.
#
# Owning the keys settles two of the three gradients, so start there. It is the forward kernel turned
# on its side: `k` and `v` stay in place, and the queries stream past.
#
# ### Exercise 3: dk and dv
#
# Fill in the loop. `attention_dkdv(q, k, v, dout, lse, delta, scale)` returns `(dk, dv)`.
#
# Both blocks in a `tl.dot` must have one dtype. $P$ and $dS$ are in fp32, so round them as they go
# in, with `.to(q.dtype)`. The product still adds in fp32.


# %%
@triton.jit
def attention_dkdv_kernel(
    q_ptr, k_ptr, v_ptr, dout_ptr, lse_ptr, delta_ptr, dk_ptr, dv_ptr, n_tokens, scale,
    D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    k_rows, k_inside = block_of(tl.program_id(0) * BLOCK_N, n_tokens, BLOCK_N)
    k = load_block(k_ptr, k_rows, k_inside, D)
    v = load_block(v_ptr, k_rows, k_inside, D)
    dk = tl.zeros((BLOCK_N, D), tl.float32)
    dv = tl.zeros((BLOCK_N, D), tl.float32)
    for start in range(0, n_tokens, BLOCK_M):
        q_rows, q_inside = block_of(start, n_tokens, BLOCK_M)
        # Load what these queries bring, recompute P and dS, and add the tile's shares to dk and dv.
        ### BEGIN SOLUTION
        q = load_block(q_ptr, q_rows, q_inside, D)
        dout = load_block(dout_ptr, q_rows, q_inside, D)
        lse = tl.load(lse_ptr + q_rows, mask=q_inside, other=0.0)
        delta = tl.load(delta_ptr + q_rows, mask=q_inside, other=0.0)
        p = tl.exp(scale * tl.dot(q, k.T) - lse[:, None])
        ds = p * (tl.dot(dout, v.T) - delta[:, None])
        dv += tl.dot(p.to(q.dtype).T, dout)
        dk += tl.dot((scale * ds).to(q.dtype).T, q)
        ### END SOLUTION
    store_block(dk_ptr, k_rows, k_inside, dk, D)
    store_block(dv_ptr, k_rows, k_inside, dv, D)


def attention_dkdv(
    q: Tensor, k: Tensor, v: Tensor, dout: Tensor, lse: Tensor, delta: Tensor, scale: float
) -> tuple[Tensor, Tensor]:
    dk, dv = torch.empty_like(k), torch.empty_like(v)
    attention_dkdv_kernel[grid_for(q, "BLOCK_N")](
        q, k, v, dout, lse, delta, dk, dv, q.shape[1], scale, **tiles_for(q)
    )
    return dk, dv


# %%
ft.course.check("attention_dkdv", attention_dkdv)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Four loads, which are the left side of the tile diagram. Then the first four products of the table.
# `scale` appears twice: in the scores, and in `dk`.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# `lse` and `delta` have one value a row, so load them from `lse_ptr + q_rows` with `mask=q_inside`.
# Choose their `other=` so that a query past the end adds nothing. Its `q` and `dout` are zeros: what
# are its $P$ and its $dS$?
#
# </details>
#
# That kernel needs no mask on its tile. A spare query has a `dout` and a `delta` of 0, so it adds
# nothing. A spare key gets nonsense, but only in its own rows of `dk` and `dv`, which are never
# stored. Remember that for `dq`, which adds *over* the keys.
#
# ## dq, the first way: atomics
#
# Your loop has $dS$ and `k` at hand, so the tile's share of `dq` is one more product. The question is
# where to put it. The block of `dq` changes on every turn, and every other program of this head has a
# share in it too. That is lesson 10's race, and `tl.atomic_add` is one of its cures.
#
# The sum now builds up in memory, so the memory must be what an accumulator is: zero at the start,
# and fp32.
#
# ### Exercise 4: everything in one pass
#
# Write the kernel and the launcher. `atomic_backward(q, k, v, dout, lse, delta, scale)` returns
# `(dq, dk, dv)` from a single Triton launch. PyTorch may only make the zeros, and convert `dq` at the
# end, so apply `scale` in the kernel.
#
# `tl.atomic_add(pointers, block, mask=..., sem="relaxed")` takes its arguments as `tl.store` does.


# %%
@triton.jit
def atomic_backward_kernel(
    q_ptr, k_ptr, v_ptr, dout_ptr, lse_ptr, delta_ptr, dq_ptr, dk_ptr, dv_ptr, n_tokens, scale,
    D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    ### BEGIN SOLUTION
    k_rows, k_inside = block_of(tl.program_id(0) * BLOCK_N, n_tokens, BLOCK_N)
    k = load_block(k_ptr, k_rows, k_inside, D)
    v = load_block(v_ptr, k_rows, k_inside, D)
    dk = tl.zeros((BLOCK_N, D), tl.float32)
    dv = tl.zeros((BLOCK_N, D), tl.float32)
    for start in range(0, n_tokens, BLOCK_M):
        q_rows, q_inside = block_of(start, n_tokens, BLOCK_M)
        q = load_block(q_ptr, q_rows, q_inside, D)
        dout = load_block(dout_ptr, q_rows, q_inside, D)
        lse = tl.load(lse_ptr + q_rows, mask=q_inside, other=0.0)
        delta = tl.load(delta_ptr + q_rows, mask=q_inside, other=0.0)
        # dq adds over the keys, so the spare ones must have no weight.
        p = tl.where(k_inside[None, :], tl.exp(scale * tl.dot(q, k.T) - lse[:, None]), 0.0)
        dv += tl.dot(p.to(q.dtype).T, dout)
        scaled_ds = (scale * p * (tl.dot(dout, v.T) - delta[:, None])).to(q.dtype)
        dk += tl.dot(scaled_ds.T, q)
        share = tl.dot(scaled_ds, k)
        tl.atomic_add(pointers_to(dq_ptr, q_rows, D), share, mask=q_inside[:, None], sem="relaxed")
    store_block(dk_ptr, k_rows, k_inside, dk, D)
    store_block(dv_ptr, k_rows, k_inside, dv, D)
    ### END SOLUTION


def atomic_backward(
    q: Tensor, k: Tensor, v: Tensor, dout: Tensor, lse: Tensor, delta: Tensor, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    ### BEGIN SOLUTION
    dq = torch.zeros_like(q, dtype=torch.float32)
    dk, dv = torch.empty_like(k), torch.empty_like(v)
    atomic_backward_kernel[grid_for(q, "BLOCK_N")](
        q, k, v, dout, lse, delta, dq, dk, dv, q.shape[1], scale, **tiles_for(q)
    )
    return dq.to(q.dtype), dk, dv
    ### END SOLUTION


# %%
ft.course.check("atomic_backward", atomic_backward)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Start from exercise 3. The atomic goes inside the loop, at `pointers_to(dq_ptr, q_rows, D)`. The
# launcher needs `torch.zeros_like(q, dtype=torch.float32)`.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# A spare key is all zeros, so it seems to add nothing to `dq`. But its score is 0, which can be far
# *above* `lse`. Its weight is then infinite, and infinity times 0 is NaN. Use `tl.where` to give it
# a score of −∞, or a weight of 0.
#
# </details>
#
# This is how the FlashAttention-2 paper does it. Five products is the fewest possible without the
# weights, but the card shows the price: all of `dq` is written once for each block of keys. And
# the shares arrive in whatever order the programs happen to run, which changes the rounding.

# %%
a, b, c = torch.tensor([1000.0, 0.001, -1000.0])  # three programs' shares of one element, in fp32
print(f"(a + b) + c = {(a + b) + c:.7f}")
print(f"(a + c) + b = {(a + c) + b:.7f}")

# %% [markdown]
# Neither order is wrong. But two runs of the same training job drift apart, and a run that blew up
# cannot be replayed. The interpreter runs programs in order, so only a GPU shows this.
#
# ## dq, the second way: another kernel
#
# The other cure is to give `dq` an owner. Keep exercise 3 for `dk` and `dv`, and launch a second
# kernel in which a program owns a block of *queries*, as in the right half of the diagram. It has to
# recompute $P$ and $dS$ all over again.
#
# ### Exercise 5: dq, from a blank cell
#
# Write a kernel, and its launcher `attention_dq(q, k, v, dout, lse, delta, scale)`, which returns
# `dq`. Use no atomics. The helpers are there if you want them.


# %%
### BEGIN SOLUTION
@triton.jit
def attention_dq_kernel(
    q_ptr, k_ptr, v_ptr, dout_ptr, lse_ptr, delta_ptr, dq_ptr, n_tokens, scale,
    D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    q_rows, q_inside = block_of(tl.program_id(0) * BLOCK_M, n_tokens, BLOCK_M)
    q = load_block(q_ptr, q_rows, q_inside, D)
    dout = load_block(dout_ptr, q_rows, q_inside, D)
    lse = tl.load(lse_ptr + q_rows, mask=q_inside, other=0.0)
    delta = tl.load(delta_ptr + q_rows, mask=q_inside, other=0.0)
    dq = tl.zeros((BLOCK_M, D), tl.float32)
    for start in range(0, n_tokens, BLOCK_N):
        k_rows, k_inside = block_of(start, n_tokens, BLOCK_N)
        k = load_block(k_ptr, k_rows, k_inside, D)
        v = load_block(v_ptr, k_rows, k_inside, D)
        p = tl.where(k_inside[None, :], tl.exp(scale * tl.dot(q, k.T) - lse[:, None]), 0.0)
        ds = p * (tl.dot(dout, v.T) - delta[:, None])
        dq += tl.dot(ds.to(k.dtype), k)
    store_block(dq_ptr, q_rows, q_inside, scale * dq, D)


### END SOLUTION
def attention_dq(
    q: Tensor, k: Tensor, v: Tensor, dout: Tensor, lse: Tensor, delta: Tensor, scale: float
) -> Tensor:
    ### BEGIN SOLUTION
    dq = torch.empty_like(q)
    attention_dq_kernel[grid_for(q, "BLOCK_M")](
        q, k, v, dout, lse, delta, dq, q.shape[1], scale, **tiles_for(q)
    )
    return dq
    ### END SOLUTION


# %%
ft.course.check("attention_dq", attention_dq)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The grid and the loop are those of exercise 1. What belongs to the queries is loaded once, before
# the loop. What belongs to the keys is loaded inside it.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# One `(BLOCK_M, D)` accumulator in fp32, and three products a turn: the table's first, second and
# last. This is a sum over the keys, so the spare ones must have no weight.
#
# </details>
#
# ### The price of each
#
# | | One kernel, with atomics | Two kernels |
# |---|---|---|
# | Products for each tile | 5 | 4 + 3 = 7 |
# | Exponentials for each score | 1 | 2 |
# | `dq` is written | once for each block of keys | once |
# | Extra memory | an fp32 `dq`, to zero and to convert | none |
# | The same bits on every run | no | yes |
#
# One pays in memory traffic, and the other in arithmetic. Unfused PyTorch does only four products,
# since it kept $P$, but it moves every square of the first diagram through memory. Each contender
# below makes a forward pass, and then finds all three gradients. Yours borrow `ft.attention`'s forward
# pass, and include `delta_of`.


# %% tags=["nbval-ignore-output"]
def unfused_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (q.shape[-1] ** -0.5 * q @ k.mT).softmax(-1) @ v


def plain_forward(q: Tensor, k: Tensor, v: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """out and lse, as a forward kernel would return them."""
    scores = scale * q.float() @ k.float().mT
    return scores.softmax(-1).to(v.dtype) @ v, scores.logsumexp(-1)


def backward_workload(dtype: torch.dtype) -> dict:
    q, k, v, dout = torch.randn(4, 64, 2048, 64, device=DEVICE, dtype=dtype)
    _, lse = plain_forward(q, k, v, scale := 64**-0.5)

    def forward() -> Tensor:
        return ft.attention(q[None], k[None], v[None])[0]

    def arguments() -> tuple:
        return q, k, v, dout, lse, delta_of(dout, forward()), scale

    def two_kernels(*args: object) -> tuple:
        return attention_dq(*args), *attention_dkdv(*args)

    def by_autograd(attention: Callable) -> Tensor:
        leaves = [x[None].detach().requires_grad_() for x in (q, k, v)]
        return torch.autograd.grad(attention(*leaves), leaves, dout[None])[0][0]

    return {
        "PyTorch, unfused": lambda: by_autograd(unfused_attention),
        "your kernel with atomics": lambda: atomic_backward(*arguments())[0],
        "your two kernels": lambda: two_kernels(*arguments())[0],
        "ft.attention": lambda: by_autograd(ft.attention),
        "PyTorch, fused": lambda: by_autograd(F.scaled_dot_product_attention),
        "ft.attention's forward pass alone": forward,
    }


ft.course.measure(
    "14/backward",
    backward_workload,
    title="Attention, forward and backward: 64 heads of 2,048 tokens, D = 64",
    needs={
        "your kernel with atomics": "atomic_backward",
        "your two kernels": ("attention_dkdv", "attention_dq"),
    },
    limits=["ft.attention's forward pass alone"],
)

# %% [markdown]
# Take the hatched bar off your two times. If products were all that counted, what is left would be as
# 5 to 7. If the single kernel is slower than that, the atomics are the likely reason. Their cost
# differs a good deal between GPUs, and a larger `BLOCK_N` makes fewer of them. So neither way wins
# everywhere, and libraries use both.
#
# ## Causal attention
#
# A dropped score has $P = 0$, and so $dS = 0$ too. The backward pass only has to apply the same mask
# when it recomputes the scores. And like the forward pass, it can skip every tile in which the mask
# keeps nothing, which is nearly half of them.
#
# ### Exercise 6: find the bug
#
# We practise on `dv`, which needs only $P$. This kernel's author took the mask and the skipping from
# a forward kernel that works, and tested the result on a short sentence.
#
# There is a test that needs no reference. Each query's weights add up to 1, so with a `dout` of
# ones, a column of `dv` must add up to the number of queries.


# %%
@triton.jit
def faulty_dv_kernel(
    q_ptr, k_ptr, dout_ptr, lse_ptr, dv_ptr, n_tokens, scale,
    D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    first = tl.program_id(0) * BLOCK_N
    k_rows, k_inside = block_of(first, n_tokens, BLOCK_N)
    k = load_block(k_ptr, k_rows, k_inside, D)
    dv = tl.zeros((BLOCK_N, D), tl.float32)
    for start in range(0, first + BLOCK_N, BLOCK_M):
        q_rows, q_inside = block_of(start, n_tokens, BLOCK_M)
        q = load_block(q_ptr, q_rows, q_inside, D)
        dout = load_block(dout_ptr, q_rows, q_inside, D)
        lse = tl.load(lse_ptr + q_rows, mask=q_inside, other=0.0)
        is_kept = k_rows[None, :] <= q_rows[:, None]
        scores = tl.where(is_kept, scale * tl.dot(q, k.T), float("-inf"))
        dv += tl.dot(tl.exp(scores - lse[:, None]).to(q.dtype).T, dout)
    store_block(dv_ptr, k_rows, k_inside, dv, D)


def faulty_dv(q: Tensor, k: Tensor, dout: Tensor, lse: Tensor, scale: float) -> Tensor:
    dv, tile = torch.empty_like(k), {"D": q.shape[-1], "BLOCK_M": 16, "BLOCK_N": 32}
    faulty_dv_kernel[grid_for(q, "BLOCK_N")](q, k, dout, lse, dv, q.shape[1], scale, **tile)
    return dv


def column_sum(n_tokens: int) -> float:
    zeros = torch.zeros(1, n_tokens, 16, device=DEVICE, dtype=torch.float16)
    lse = torch.arange(1, n_tokens + 1, device=DEVICE).log()[None]  # query i sees i + 1 scores of 0
    dv = faulty_dv(zeros, zeros, torch.ones_like(zeros), lse, 0.25)
    return dv[0, :, 0].float().sum().item()


for length in (20, 100):
    print(f"{length} queries: the column adds up to {column_sum(length):.0f}")

# %% [markdown]
# Write the corrected kernel. `causal_dv(q, k, dout, lse, scale)` returns `dv`, where query `i` looks
# at key `j` when `j <= i`.
#
# - `lse` comes from a causal forward pass, so it covers only the kept scores.
# - Load no block of queries that can see none of the program's keys.


# %%
@triton.jit
def causal_dv_kernel(
    q_ptr, k_ptr, dout_ptr, lse_ptr, dv_ptr, n_tokens, scale,
    D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    ### BEGIN SOLUTION
    first = tl.program_id(0) * BLOCK_N
    k_rows, k_inside = block_of(first, n_tokens, BLOCK_N)
    k = load_block(k_ptr, k_rows, k_inside, D)
    dv = tl.zeros((BLOCK_N, D), tl.float32)
    # A query looks back, so a key is seen by its own token and by all the later ones.
    for start in range(first, n_tokens, BLOCK_M):
        q_rows, q_inside = block_of(start, n_tokens, BLOCK_M)
        q = load_block(q_ptr, q_rows, q_inside, D)
        dout = load_block(dout_ptr, q_rows, q_inside, D)
        lse = tl.load(lse_ptr + q_rows, mask=q_inside, other=0.0)
        is_kept = k_rows[None, :] <= q_rows[:, None]
        scores = tl.where(is_kept, scale * tl.dot(q, k.T), float("-inf"))
        dv += tl.dot(tl.exp(scores - lse[:, None]).to(q.dtype).T, dout)
    store_block(dv_ptr, k_rows, k_inside, dv, D)
    ### END SOLUTION


def causal_dv(q: Tensor, k: Tensor, dout: Tensor, lse: Tensor, scale: float) -> Tensor:
    dv = torch.empty_like(k)
    causal_dv_kernel[grid_for(q, "BLOCK_N")](q, k, dout, lse, dv, q.shape[1], scale, **tiles_for(q))
    return dv


# %%
ft.course.check("causal_dv", causal_dv)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Some of the weight never arrives. Which queries look at key 0? Which of them does program 0 visit?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# The mask is right, and both ends of the loop are wrong. Draw the tiles that the mask keeps, and
# mark those that hold program 1's keys.
#
# </details>
#
# ## Joining the pieces
#
# All that is left is lesson 10's wiring. `forward` returns `out` and `lse`, and `backward` is a
# launcher such as your exercise 4. Notice what is saved: the inputs, the output, and `lse`.


# %%
def with_gradients(forward: Callable, backward: Callable) -> Callable:
    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            ctx.scale = q.shape[-1] ** -0.5
            out, lse = forward(q, k, v, ctx.scale)
            ctx.save_for_backward(q, k, v, out, lse)
            return out

        @staticmethod
        def backward(ctx, dout: Tensor) -> tuple:
            q, k, v, out, lse = ctx.saved_tensors
            dout = dout.contiguous()
            return backward(q, k, v, dout, lse, delta_of(dout, out), ctx.scale)

    return Attention.apply


def kilobytes_kept(attention: Callable, n_tokens: int) -> int:
    """What autograd holds between the two passes, for one head of width 64 in fp32."""
    kept = {}

    def note(x: Tensor) -> Tensor:
        kept[x.data_ptr()] = x.nbytes
        return x

    with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        attention(*(torch.zeros(1, n_tokens, 64, requires_grad=True) for _ in range(3)))
    return sum(kept.values()) // 1024


recomputing = with_gradients(plain_forward, atomic_backward)
print("tokens    unfused   with lse")
for length in (512, 1024, 2048):
    sizes = (kilobytes_kept(attention, length) for attention in (unfused_attention, recomputing))
    print(f"{length:6}", *(f"{size:7,} KB" for size in sizes))

# %% [markdown]
# On the left, memory grows with the square of the tokens. On the right it grows in step with them.
# That is what lets a model train on long sequences.
#
# Once exercises 1 and 4 have passed, try your own pieces in a new cell:
#
# ```python
# def forward(q, k, v, scale):  # a real kernel stores out and lse in one launch
#     return ft.attention(q[None], k[None], v[None], scale=scale)[0], attention_lse(q, k, scale)
#
# q, k, v, dout = torch.randn(4, 2, 300, 64, device=DEVICE, dtype=torch.float16)
# leaves = [x.clone().requires_grad_() for x in (q, k, v)]
# ours = torch.autograd.grad(with_gradients(forward, atomic_backward)(*leaves), leaves, dout)
# plain = torch.autograd.grad(unfused_attention(*leaves), leaves, dout)
# print([(a - b).abs().max().item() for a, b in zip(ours, plain)])  # about 0.001 or less
# ```
#
# ## The finished kernels
#
# The package's portable backward pass takes the second way, so that it repeats bit for bit.

# %%
ft.course.show_source("attention/backward")

# %% [markdown]
# These are your exercises 5 and 3, with the loop of exercise 6. Under a causal mask, a program that
# owns queries stops at the diagonal, and one that owns keys starts there.

# %%
pictures.diagram("causal_tiles_both_ways")

# %% [markdown]
# What the finished kernels add:
#
# - The kernel for `dk` and `dv` makes its tiles already transposed, as $k \, q^T$. Then $P^T$ and
#   $dS^T$ go straight into the next product, and only loaded blocks are ever transposed.
# - When several heads of queries share one head of keys, all of them have a share in its `dk` and
#   `dv`. One more loop gives them to the same program, so there is still one owner.
# - Only a tile that crosses the diagonal, or the end of the keys, pays for `tl.where`.
# - They use `tl.exp2`, the exponential that the hardware has: $e^x = 2^{x \log_2 e}$.
# - A spare query loads its `lse` with `other=float("inf")`, which makes all of its weights 0.
# - They take any strides, a mask, and different numbers of queries and keys.
#
# ## Recap
#
# - $dS = P \, (dP - \delta)$: a score's gradient is its weight, times its price above the average.
# - Save `lse`, and any tile of weights is $e^{S - \text{lse}}$.
# - $\delta$ is a sum over all the keys, and equals `(dout * out).sum(-1)`, which needs none of them.
# - `dk` and `dv` add down the columns of tiles, and `dq` along the rows. One program cannot own
#   both, so use atomics (5 products) or a second kernel (7 products, and the same bits every time).
# - Under a causal mask, a row of tiles ends at the diagonal, and a column begins there.
#
# **Add up `dk` over all the keys of a head. What do you get, and why?**
#
# <details><summary>Answer</summary>
#
# Zero, because each row of $dS$ adds up to $\delta - \delta$. Adding one vector to every key shifts
# each row of scores by a constant, and softmax ignores that. In the worked example,
# 0.306 + 0.097 − 0.402 = 0, apart from rounding. It is a quick test that `delta` is right.
#
# </details>
#
# **Lesson 10 had a third cure for a race: partial sums, which repeat bit for bit. With those, one
# kernel and five products would do. What is the catch?**
#
# <details><summary>Answer</summary>
#
# Each block of keys needs an fp32 copy of `dq` to itself. That is `T / BLOCK_N` copies of `T × D`
# values, so the memory grows with the square of the length again. With `BLOCK_N = D`, it is as many
# values as the weights that we set out not to store.
#
# </details>
#
# **Recomputing does more arithmetic than keeping $P$. How can it be faster?**
#
# <details><summary>Answer</summary>
#
# To recompute a weight takes $2D$ operations on the tensor cores, 128 for $D$ = 64. To keep it takes
# 2 bytes written and at least 2 read, and a recent GPU does well over 100 operations in the time
# that it moves one byte. The unfused pass sends $dP$ and $dS$ through memory as well.
#
# </details>
#
# Next: [15 · Quantised weights](15_quantised_weights.ipynb).
