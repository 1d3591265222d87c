# %% [markdown]
# # 08 · Masked softmax
#
# A transformer layer has two halves. You have built one, the feed-forward block. The other is
# attention, and at its heart is a softmax with a mask: each token scores every other token, the
# mask rules some of them out, and softmax turns the rest into weights.
#
# The formula is one line. Written as it stands, it returns NaN on ordinary inputs, in several
# different ways. By the end of this lesson you will be able to:
#
# - write a softmax that cannot overflow;
# - fuse a padding mask or a causal mask into it, at the one step where a mask is safe;
# - handle a row of any width with *online softmax*, the idea that FlashAttention is built on.
#
# You need the row reductions of [05 · RMSNorm](05_rmsnorm.ipynb). Allow about 90 minutes.

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
import torch
import triton
import triton.language as tl
from torch import Tensor

from ffn_tutorial.course import pictures

# %% [markdown]
# ## The formula
#
# Softmax turns a row of $N$ **scores** into $N$ weights that are positive and add up to 1. For `x`
# of shape `(M, N)` it treats each row alone, and the output has the same shape:
#
# $$\text{out}_j = \frac{e^{x_j}}{\sum_k e^{x_k}}$$
#
# | | | | | sum |
# |---|---|---|---|---|
# | score $x_j$ | 1 | 2 | 3 | |
# | $e^{x_j}$ | 2.72 | 7.39 | 20.09 | 30.19 |
# | output | 0.090 | 0.245 | 0.665 | 1 |
#
# Now add 100 to every score. That multiplies the top and the bottom of the fraction by $e^{100}$,
# so the output should not change.


# %%
def show(label: str, values: Tensor) -> None:
    print(f"{label:<24}", *(f"{value:7.3f}" for value in values.tolist()))


def naive_softmax(x: Tensor) -> Tensor:
    return x.exp() / x.exp().sum()


row = torch.tensor([1.0, 2.0, 3.0])
show("1, 2, 3", naive_softmax(row))
show("101, 102, 103", naive_softmax(row + 100))
show("-199, -198, -197", naive_softmax(row - 200))

# %% [markdown]
# In fp32, $e^x$ **overflows** to infinity above $x \approx 88.7$, and **underflows** to 0 below
# $x \approx -104$. The second row is ∞ / ∞ and the third is 0 / 0. Both are NaN, "not a number".
# In fp16 the overflow comes at $x \approx 11.1$.
#
# The same freedom is the cure. Since any shift gives the same output, choose the best one: subtract
# the row's maximum $m$.
#
# $$m = \max_k x_k \qquad \text{out}_j = \frac{e^{x_j - m}}{\sum_k e^{x_k - m}}$$
#
# Now the largest exponent is 0, so nothing overflows. One term of the sum is $e^0 = 1$, so the sum
# is never 0. This is the **numerically stable** softmax.

# %%
for shift in (0, 100, -200):
    scores = row + shift
    show(f"shifted by {shift}", naive_softmax(scores - scores.max()))

# %% [markdown]
# ## One program a row
#
# The kernel has the same plan as RMSNorm: a program loads one whole row into a block, reduces it,
# and stores a row. You need three things from Triton:
#
# | Triton | Meaning |
# |---|---|
# | `tl.max(block, axis=0)` | the largest value in the block: a reduction, like `tl.sum` |
# | `tl.exp(block)` | $e^x$ in every lane. It refuses fp16 and bf16, so convert to fp32 first |
# | `float("-inf")` | minus infinity, which you can use in a kernel like any other number |
#
# A block's size is a power of two, so a row of 5 scores sits in a block of 8 with 3 spare lanes.
# The load gives them its `other=` value, and they take part in both reductions. In RMSNorm, 0 was
# the value that changed nothing. Think about whether it still is.
#
# The word "mask" is about to have two meanings. In this lesson the lanes that lie within the row
# are called `inside`, and `mask` is kept for attention's mask.
#
# ### Exercise 1: a stable softmax
#
# Fill in the kernel, so that `stable_softmax(x)` returns the softmax of each row.
#
# - `x` is a contiguous `(M, N)` matrix of fp32 or fp16, with `N` from 1 to 4,096.
# - The scores are finite, and may be in the thousands, of either sign.
# - The result has the shape and dtype of `x`. Compute in fp32.


# %%
@triton.jit
def stable_softmax_kernel(x_ptr, out_ptr, n_cols, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    inside = cols < n_cols
    offs = row * n_cols + cols
    # Load the row, subtract its maximum, exponentiate, divide by the sum, and store.
    ### BEGIN SOLUTION
    scores = tl.load(x_ptr + offs, mask=inside, other=float("-inf")).to(tl.float32)
    weights = tl.exp(scores - tl.max(scores, axis=0))
    tl.store(out_ptr + offs, weights / tl.sum(weights, axis=0), mask=inside)
    ### END SOLUTION


def stable_softmax(x: Tensor) -> Tensor:
    n_rows, n_cols = x.shape
    out = torch.empty_like(x)
    stable_softmax_kernel[(n_rows,)](x, out, n_cols, BLOCK=triton.next_power_of_2(n_cols))
    return out


# %%
ft.course.check("stable_softmax", stable_softmax)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Three lines are enough: one loads the scores as fp32, one makes the weights $e^{x - m}$, and one
# stores them divided by their sum.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# A spare lane must never be the maximum, and must add 0 to the sum *after* `tl.exp`. One value of
# `other=` does both.
#
# </details>
#
# ## Masks
#
# In attention, `x[i, j]` says how much token `i` wants to look at token `j`. Some of those looks
# are not allowed:
#
# - A **padding mask** hides the filler tokens that bring the sentences of a batch to one length.
# - A **causal mask** hides the future. A model that predicts the next token must not see it.

# %%
pictures.diagram("attention_masks")

# %% [markdown]
# Both can be written as an **additive mask**: a tensor that is added to the scores, with 0 to keep
# a score and −∞ to drop it. Since $e^{-\infty} = 0$, a dropped score gets no weight, and the others
# share the whole of it.
#
# $$\text{out} = \text{softmax}(x + \text{mask})$$
#
# Finite values are allowed too. Some models drop a score with −10,000, and some add a small penalty
# that grows with the distance between the tokens.
#
# Where does the addition go? Take the scores `[200, 0, 1]`, drop the first, and try three places.

# %%
scores = torch.tensor([200.0, 0.0, 1.0])
dropped_first = torch.tensor([-torch.inf, 0.0, 0.0])
masked = scores + dropped_first

show("mask before the maximum", naive_softmax(masked - masked.max()))
show("mask after the maximum", naive_softmax(scores - scores.max() + dropped_first))
show("mask after the softmax", scores.softmax(0) * (dropped_first == 0))

# %% [markdown]
# Only the first is right.
#
# - **After the maximum**, $m$ is 200, a score that is not even kept. The kept scores become −200
#   and −199, both underflow, and we are back at 0 / 0. On paper this version is correct, and it
#   passes any test with small scores. But nothing trains a model to keep its *dropped* scores
#   small.
# - **After the softmax**, the dropped score has already taken its share, so the row no longer adds
#   up to 1.
#
# So the rule is: **mask first, then take the maximum.**
#
# ### A mask that takes no memory
#
# Look at the padding masks again: all their rows are the same. PyTorch's `expand` repeats a row
# without copying it, by setting the row stride to 0.

# %%
padding = torch.tensor([0.0, 0.0, 0.0, -torch.inf]).expand(1000, 4)
print("shape:", tuple(padding.shape), " strides:", padding.stride())
print("bytes in memory:", padding.untyped_storage().nbytes())

# %% [markdown]
# A kernel that finds a row at `row * stride` gets this for free. With a stride of 0, every program
# reads the same few bytes, which stay in the cache.
#
# ### Exercise 2: masked softmax
#
# Write the kernel and the launcher. `masked_softmax(x, mask)` returns the softmax of each row of
# `x + mask`.
#
# - `x` and `mask` have the same shape `(M, N)` and the same dtype: fp32, fp16 or bf16. `M` is at
#   least 1, and `N` is from 1 to 4,096.
# - `x` is finite, and may be in the thousands. `mask` is additive: each value is finite or −∞.
# - Every row keeps at least one score, though it may start with a long run of −∞. A row with
#   nothing kept is **not** asked for here. That comes in exercise 4.
# - In both inputs the column stride is 1. Each has its own row stride, which may be larger than
#   `N`, or 0 for an expanded mask.
# - Return a new `(M, N)` tensor of the same dtype, and leave the inputs unchanged. Compute in fp32,
#   and let the kernel do the addition.
#
# The checker calls only the launcher, so you can also use it on a kernel from your own work.


# %%
@triton.jit
def masked_softmax_kernel(
    x_ptr, mask_ptr, out_ptr, n_cols, stride_xm, stride_mask_m, BLOCK: tl.constexpr
):
    ### BEGIN SOLUTION
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    inside = cols < n_cols
    x = tl.load(x_ptr + row * stride_xm + cols, mask=inside, other=float("-inf"))
    mask = tl.load(mask_ptr + row * stride_mask_m + cols, mask=inside, other=0.0)
    scores = x.to(tl.float32) + mask.to(tl.float32)
    weights = tl.exp(scores - tl.max(scores, axis=0))
    tl.store(out_ptr + row * n_cols + cols, weights / tl.sum(weights, axis=0), mask=inside)
    ### END SOLUTION


def masked_softmax(x: Tensor, mask: Tensor) -> Tensor:
    ### BEGIN SOLUTION
    n_rows, n_cols = x.shape
    out = x.new_empty(n_rows, n_cols)
    masked_softmax_kernel[(n_rows,)](
        x, mask, out, n_cols, x.stride(0), mask.stride(0), BLOCK=triton.next_power_of_2(n_cols)
    )
    return out
    ### END SOLUTION


# %%
ft.course.check("masked_softmax", masked_softmax)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Start from exercise 1, and add a second load. Once `scores` holds `x + mask`, the rest does not
# change.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Three tensors have three row strides. `x.new_empty(M, N)` is contiguous whatever `x` is. And check
# what the two `other=` values add up to in a spare lane.
#
# </details>
#
# ### What fusing the mask saves
#
# Count the trips to memory, in units of one `(M, N)` tensor. PyTorch's `(x + mask).softmax(-1)` is
# two launches: it reads `x`, writes the sum, reads the sum, and writes the output. That is 4. Your
# kernel reads `x` and writes the output, which is 2, the same as a copy. The expanded mask is too
# small to count.


# %% tags=["nbval-ignore-output"]
def padded_scores(n_rows: int, n_cols: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Random scores, and one expanded mask row that drops the last quarter of the columns."""
    x = torch.randn(n_rows, n_cols, device=DEVICE, dtype=dtype)
    mask = x.new_zeros(n_cols)
    mask[n_cols * 3 // 4 :] = -torch.inf
    return x, mask.expand(n_rows, n_cols)


def padding_workload(dtype: torch.dtype) -> dict:
    x, mask = padded_scores(32768, 2048, dtype)
    return {
        "PyTorch: add, then softmax": lambda: (x + mask).softmax(-1),
        "your masked_softmax": lambda: masked_softmax(x, mask),
        "ft.softmax": lambda: ft.softmax(x, mask),
        "a copy of x": lambda: x.clone(),
    }


ft.course.measure(
    "08/padding",
    padding_workload,
    title="Softmax of 32,768 × 2,048 scores with a padding mask",
    needs={"your masked_softmax": "masked_softmax"},
    limits=["a copy of x"],
)

# %% [markdown]
# Compare `masked_softmax` with the copy. If the two are close, the exponentials are hidden behind
# the wait for memory, and there is little left to gain. On a GPU with less arithmetic for each byte
# of bandwidth, the gap is wider.
#
# ## A causal mask needs no tensor
#
# A causal mask follows a rule: token `i` keeps column `j` when `j <= i`. A kernel knows its row and
# its columns, so it can work the mask out and load nothing.
#
# `tl.where(condition, a, b)` is the tool. In each lane it picks `a` where the condition is true and
# `b` where it is false, like `torch.where`.
#
# Attention runs several **heads** side by side, each with its own scores. So for `H` heads and `T`
# tokens the scores have shape `(H, T, T)`, and every head gets the same triangle.
#
# ### Exercise 3: find the bug
#
# This kernel passed its author's test. Then the model that used it reached a wonderful training
# loss, and generated nonsense.


# %%
@triton.jit
def faulty_causal_kernel(x_ptr, out_ptr, n_tokens, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    inside = cols < n_tokens
    offs = row * n_tokens + cols
    scores = tl.load(x_ptr + offs, mask=inside, other=float("-inf")).to(tl.float32)
    scores = tl.where(cols <= row, scores, float("-inf"))
    weights = tl.exp(scores - tl.max(scores, axis=0))
    tl.store(out_ptr + offs, weights / tl.sum(weights, axis=0), mask=inside)


def faulty_causal_softmax(x: Tensor) -> Tensor:
    n_heads, n_tokens, _ = x.shape
    out = torch.empty_like(x)
    block = triton.next_power_of_2(n_tokens)
    faulty_causal_kernel[(n_heads * n_tokens,)](x, out, n_tokens, BLOCK=block)
    return out


# With equal scores, token i should spread its weight evenly over tokens 0 to i.
for head, weights in enumerate(faulty_causal_softmax(torch.zeros(2, 4, 4, device=DEVICE))):
    for token in range(4):
        show(f"head {head}, token {token}", weights[token])

# %% [markdown]
# Write the corrected kernel. `causal_softmax(x)` returns the softmax over the last dimension, where
# `x[h, i, j]` is kept when `j <= i`.
#
# - `x` is a contiguous `(H, T, T)` tensor of fp32 or fp16, with `T` from 1 to 4,096.
# - The scores are finite, and may be in the thousands.
# - The result has the shape and dtype of `x`, with 0 in every dropped place.


# %%
@triton.jit
def causal_softmax_kernel(x_ptr, out_ptr, n_tokens, BLOCK: tl.constexpr):
    ### BEGIN SOLUTION
    row = tl.program_id(0).to(tl.int64)
    token = row % n_tokens  # the rows of all the heads are numbered straight through
    cols = tl.arange(0, BLOCK)
    offs = row * n_tokens + cols
    # Masking the load drops the future, and also saves reading it.
    scores = tl.load(x_ptr + offs, mask=cols <= token, other=float("-inf")).to(tl.float32)
    weights = tl.exp(scores - tl.max(scores, axis=0))
    tl.store(out_ptr + offs, weights / tl.sum(weights, axis=0), mask=cols < n_tokens)
    ### END SOLUTION


def causal_softmax(x: Tensor) -> Tensor:
    n_heads, n_tokens, _ = x.shape
    out = torch.empty_like(x)
    block = triton.next_power_of_2(n_tokens)
    causal_softmax_kernel[(n_heads * n_tokens,)](x, out, n_tokens, BLOCK=block)
    return out


# %%
ft.course.check("causal_softmax", causal_softmax)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Which lines of the output above are wrong? What must the author's test have looked like?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# The kernel uses `row` for two jobs. Write down its value for token 0 of head 1, and check each use.
#
# </details>
#
# ## Rows of any width: online softmax
#
# So far a row has had to fit in one block. A model's last layer takes a softmax over its whole
# vocabulary, often more than 100,000 scores. A block that large does not fit in a program's
# registers, so we must walk along the row in **chunks**.
#
# The plain way takes three passes: one for the maximum, one for the sum, and one to write the
# output. The sum seems to have to wait, because each of its terms needs the maximum.
#
# **Online softmax** does the first two in a single pass. It keeps two numbers about the scores that
# it has seen so far: their maximum $m$, and their total $t = \sum e^{x - m}$. When a chunk raises
# the maximum to $m'$, every term in the total has the wrong shift. But all of them are wrong by the
# same factor:
#
# $$e^{x - m'} = e^{x - m} \cdot e^{m - m'}$$
#
# So one multiplication repairs the total, with no need to read the old scores again. Start from
# $m = -\infty$ and $t = 0$, and for each chunk do:
#
# $$m' = \max\big(m,\ \max(\text{chunk})\big) \qquad
# t' = t \cdot e^{m - m'} + \sum_{x \in \text{chunk}} e^{x - m'}$$
#
# Here is the row `[1, 2, 3, 4]` in chunks of two:
#
# | chunk | $m'$ | old total, rescaled | the chunk's terms | $t'$ |
# |---|---|---|---|---|
# | 1, 2 | 2 | 0 | $e^{-1} + e^0 = 1.368$ | 1.368 |
# | 3, 4 | 4 | $1.368 \cdot e^{-2} = 0.185$ | $e^{-1} + e^0 = 1.368$ | 1.553 |
#
# And indeed $e^{-3} + e^{-2} + e^{-1} + e^0 = 1.553$. A second pass then writes $e^{x - m} / t$.

# %%
pictures.online_softmax()

# %% [markdown]
# Three things to try:
#
# 1. Set **Chunks read** to 1 and step forward. In which chunk is the total multiplied by 1, and why?
# 2. Apply the mask **after the maximum**. Find the turn on which the total is wiped out.
# 3. Give it a row of your own, such as
#    `pictures.online_softmax([3, 1, 4, 1], mask=[0, 0, -torch.inf, 0], chunk=2)`. With scores this
#    small, which misplaced mask goes unnoticed?
#
# ### When nothing is kept
#
# One trap is left. With padding on the left, the whole first chunk may be dropped. Then $m'$ is
# still −∞, and the update subtracts it.

# %%
nothing = torch.tensor(-torch.inf)
print("-inf - (-inf) =", (nothing - nothing).item())
print("-inf - 0      =", (nothing - 0).item(), " and its exp is", (nothing - 0).exp().item())
print("0 * nan       =", (0 * torch.tensor(torch.nan)).item())

# %% [markdown]
# One NaN in the total stays there for good, even when it is multiplied by 0. The second line shows
# the way out. Any shift is allowed, so while the maximum is −∞, *subtract* 0 in its place. The
# running maximum itself must stay −∞, since the first kept score may be far below 0.
#
# A whole row can be dropped, too. Put the left padding and the causal mask of the diagram together,
# and the first token may look at nothing at all. Its total is 0, and softmax has no answer:
# `torch.softmax` returns NaN. The next matrix product would spread that NaN to real tokens, so we
# define the answer as **all zeros**.
#
# ### Exercise 4: online softmax
#
# Fill in the two loops. `chunked_softmax(x, mask, block)` returns the softmax of each row of
# `x + mask`, and reads the row `block` columns at a time.
#
# - `x` and `mask` are as in exercise 2, in fp32 or fp16, but `N` may be any width from 1 up.
# - Any chunk, and any whole row, may have nothing kept. A row with nothing kept gives zeros.
# - `block` is a power of two, 16 or more.
#
# Mind two names that look alike. `tl.max(block, axis=0)` reduces one block to a number, and
# `tl.maximum(a, b)` picks the larger of two values.


# %%
@triton.jit
def load_chunk(x_row, mask_row, cols, n_cols):
    """x + mask in fp32, and -inf past the end of the row."""
    x = tl.load(x_row + cols, mask=cols < n_cols, other=float("-inf"))
    mask = tl.load(mask_row + cols, mask=cols < n_cols, other=0.0)
    return x.to(tl.float32) + mask.to(tl.float32)


@triton.jit
def chunked_softmax_kernel(
    x_ptr, mask_ptr, out_ptr, n_cols, stride_xm, stride_mask_m, BLOCK: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    x_row = x_ptr + row * stride_xm
    mask_row = mask_ptr + row * stride_mask_m
    out_row = out_ptr + row * n_cols

    maximum = tl.full((), float("-inf"), tl.float32)  # the shape () makes a single number
    total = tl.zeros((), tl.float32)
    for start in range(0, n_cols, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        scores = load_chunk(x_row, mask_row, cols, n_cols)
        # Update `maximum` and `total`.
        ### BEGIN SOLUTION
        raised = tl.maximum(maximum, tl.max(scores, axis=0))
        shift = tl.where(raised == float("-inf"), 0.0, raised)
        total = total * tl.exp(maximum - shift) + tl.sum(tl.exp(scores - shift), axis=0)
        maximum = raised
        ### END SOLUTION

    for start in range(0, n_cols, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        scores = load_chunk(x_row, mask_row, cols, n_cols)
        # Store this chunk of the output.
        ### BEGIN SOLUTION
        out = tl.where(total == 0, 0.0, tl.exp(scores - maximum) / total)
        tl.store(out_row + cols, out, mask=cols < n_cols)
        ### END SOLUTION


def chunked_softmax(x: Tensor, mask: Tensor, block: int) -> Tensor:
    n_rows, n_cols = x.shape
    out = x.new_empty(n_rows, n_cols)
    chunked_softmax_kernel[(n_rows,)](
        x, mask, out, n_cols, x.stride(0), mask.stride(0), BLOCK=block, num_warps=8
    )
    return out


# %%
ft.course.check("chunked_softmax", chunked_softmax)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Write the update from the formula first, and ignore −∞. The checker tries the rows with nothing
# kept after the ordinary ones. The rescaling needs the old and the new maximum at once, so give the
# new one a name of its own.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Each loop needs a `tl.where`. In the first, it chooses what to subtract. In the second, it can
# replace the result: `tl.where` only picks, so a NaN on the side that is not picked does no harm.
# What is `total` in a row with nothing kept?
#
# </details>
#
# Online softmax reads the row twice and writes it once: 3 trips, against 2 for a copy and 4 for the
# three-pass version.


# %% tags=["nbval-ignore-output"]
def vocabulary_workload(dtype: torch.dtype) -> dict:
    x, mask = padded_scores(1024, 65536, dtype)
    return {
        "PyTorch: add, then softmax": lambda: (x + mask).softmax(-1),
        "your chunked_softmax": lambda: chunked_softmax(x, mask, 8192),
        "ft.softmax": lambda: ft.softmax(x, mask),
        "a copy of x": lambda: x.clone(),
    }


ft.course.measure(
    "08/wide",
    vocabulary_workload,
    title="Softmax of 1,024 × 65,536 scores with a mask",
    needs={"your chunked_softmax": "chunked_softmax"},
    limits=["a copy of x"],
)

# %% [markdown]
# Look at how far `chunked_softmax` is from the copy. The second read is the price of a wide row. How
# much it costs depends on how much of the row is still in the GPU's cache when the second pass
# begins.
#
# ## The finished kernel
#
# This is the package's portable kernel. It is your exercises 2 and 4 in one, with attention's
# `scale`.

# %%
ft.course.show_source("softmax")

# %% [markdown]
# What it adds to yours:
#
# - `WHOLE_ROW` is a compile-time choice, so a row that fits in a block is read only once.
# - A `stride_mask` of 0 shares one row of the mask among all the rows, with no copy.
# - The GPU has an instruction for $2^x$ and none for $e^x$, so it computes $2^{x \log_2 e}$.
# - The second pass runs backwards, to begin with the chunks that are likeliest to be in the cache.
#
# `ft.softmax(input, mask=None, dim=-1, *, scale=1.0, causal=False)` launches this kernel for long,
# contiguous rows. A second kernel takes the same steps through any strides. It serves any `dim`, a
# bool mask (`True` keeps), a mask that the heads share, and your exercise 3: with `causal=True` it
# does not load the future, which is nearly half of the scores.

# %%
left_padding = torch.tensor([False, True, True, True], device=DEVICE)
weights = ft.softmax(torch.zeros(4, 4, device=DEVICE), left_padding, causal=True)
for token in range(4):
    show(f"token {token}", weights[token])

# %% [markdown]
# ## Recap
#
# - Subtract the row's maximum before `tl.exp`, and work in fp32.
# - Spare lanes hold −∞, which changes neither the maximum nor the sum.
# - Apply the mask first. The maximum must be the largest score that is *kept*.
# - Online softmax carries a maximum and a total, and rescales the total when the maximum rises.
# - −∞ minus −∞ is NaN. Decide what a chunk or a row with nothing kept should do.
#
# **A model drops scores with −10,000, and not with −∞. What does a row with every score "dropped"
# give?**
#
# <details><summary>Answer</summary>
#
# The softmax of the scores, as if there were no mask, apart from rounding. Adding the same finite
# number to a whole row is only a shift. There is no NaN, but that token looks at everything that it
# was meant not to see.
#
# </details>
#
# **Two programs each take half of a row, and find $(m_1, t_1)$ and $(m_2, t_2)$. Can you get the
# whole row's maximum and total from those four numbers?**
#
# <details><summary>Answer</summary>
#
# Yes: $m = \max(m_1, m_2)$ and $t = t_1 e^{m_1 - m} + t_2 e^{m_2 - m}$. The chunks can be taken in
# any order, or at the same time. FlashAttention rescales one more running sum in this way, the
# weighted sum of the values that attention returns. That is how it never has to store the scores.
#
# </details>
#
# Next: [09 · Measure, then tune](09_measure_then_tune.ipynb).
