# %% [markdown]
# # 17 · Practice
#
# Until now, every exercise came with a plan. Here are ten problems with none. Each is a kernel that
# real models run, and none of them is among the package's kernels. You get a statement, a reference
# in PyTorch, and an empty launcher. The grid, the tiles and the number of launches are up to you.
#
# They go from easy to hard, and you can take them in any order.
#
# | | Problem | What is new | Lessons it needs |
# |---|---|---|---|
# | 1 | Transposition | reading along rows and writing along columns | 02 |
# | 2 | LayerNorm | two statistics from one pass | 05 |
# | 3 | RoPE | an address that is read from a tensor | 02, 06 |
# | 4 | Seeded dropout | random numbers | 01, 05 |
# | 5 | Cumulative sum | a scan | 05 |
# | 6 | Cross-entropy | a softmax that is never stored | 08 |
# | 7 | An embedding's gradient | a scatter, in which writes collide | 10 |
# | 8 | A causal convolution | windows that overlap | 02, 05 |
# | 9 | A top-k router | choosing, in place of adding | 05, 08 |
# | 10 | A grouped matmul | tiles whose places only the GPU knows | 02, 03 |

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

# %% [markdown]
# ## The rules
#
# Unless a statement says otherwise:
#
# - Every size is at least 1, and has no upper limit. No tensor has 2³¹ elements or more.
# - Tensors are contiguous. Floating-point inputs are finite, and share one dtype: fp32, fp16 or bf16.
# - The result is a new tensor of that dtype. The inputs stay unchanged.
# - Your kernels do all the computing. A launcher may use PyTorch to allocate tensors, to zero them
#   and to take views of them.
#
# Each problem has two levels, and one cell checks both.
#
# 1. **Be right**, on every input that the statement allows.
# 2. **Be cheap.** The same function must keep to a **budget** on one input of a realistic size. The
#    cost is counted and not timed, so this needs no GPU.
#
# A budget has five limits, which lesson 12 explains. Only the first differs between problems:
#
# - **Bytes moved:** at most some multiple of the least, which is each argument and result once.
#   Reading a tensor of up to 1 MB again is free.
# - **Coalescing:** at least 80% of the bytes that memory sends are used.
# - **Programs:** at least 100 share the work, evenly, in each launch that moves much of it.
# - **Load width:** a thread makes its main loads at least 8 bytes at a time.
# - **Spills:** at most 32 bytes a thread.
#
# Get it right first. Open a hint only when you are stuck: the last of each problem is for its budget.
#
# ## 1. Transposition
#
# `x.t()` moves nothing: it only swaps two strides. But a kernel reads fastest along memory, so a
# tensor must sometimes be turned round for real. `transpose(x)` does that.
#
# - `x` has shape `(M, N)`. `x.stride(1)` is 1, and `x.stride(0)` may be larger than `N`.
# - The result has shape `(N, M)`, and is contiguous.
#
# **Budget:** 1.25 × the least bytes, for 8,192 × 4,096 values in fp16.


# %%
def transpose_reference(x: Tensor) -> Tensor:
    return x.t().contiguous()


# %%
### BEGIN SOLUTION
@triton.jit
def transpose_kernel(x_ptr, out_ptr, M, N, stride_xm, TILE: tl.constexpr):
    """x: (M, N). out: (N, M). One square tile a program."""
    tiles_n = tl.cdiv(N, TILE)
    rows = tl.program_id(0) // tiles_n * TILE + tl.arange(0, TILE)
    cols = tl.program_id(0) % tiles_n * TILE + tl.arange(0, TILE)
    mask = (rows[:, None] < M) & (cols[None, :] < N)
    tile = tl.load(x_ptr + rows[:, None] * stride_xm + cols[None, :], mask=mask)
    # Only the addresses are transposed. The compiler passes the tile through shared memory, so that
    # the load and the store are both coalesced.
    tl.store(out_ptr + cols[None, :] * M + rows[:, None], tile, mask=mask)


### END SOLUTION
def transpose(x: Tensor) -> Tensor:
    ### BEGIN SOLUTION
    M, N = x.shape
    out = x.new_empty(N, M)
    tile = 64
    grid = (triton.cdiv(M, tile) * triton.cdiv(N, tile),)
    transpose_kernel[grid](x, out, M, N, x.stride(0), TILE=tile)
    return out
    ### END SOLUTION


# %%
ft.course.check("transpose", transpose)
ft.course.check("transpose_budget", transpose)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Write down the address of element `(i, j)` in `x`, and the address that it must go to. A load and
# a store need not use the same offsets, only offsets of the same shape.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# `tl.trans(tile)` swaps a block's two axes. If you use it, the store's offsets and its mask must be
# swapped too. With a square tile, no error will remind you.
#
# </details>
#
# <details><summary>Hint 3: the budget</summary>
#
# A program that reads one row must write one column, with every value in a different sector of
# memory. Which shape of block has long runs in both tensors?
#
# </details>
#
# ## 2. LayerNorm
#
# LayerNorm subtracts each row's mean, divides by its standard deviation, and applies a learned weight
# and bias. In a language model a row fits in one block. In an image model it can be a whole feature
# map. `layer_norm(x, weight, bias, eps)` must take both.
#
# - `x` has shape `(M, N)`. `x.stride(1)` is 1, and `x.stride(0)` may be larger than `N`.
# - `N` is at least 2, and may be too large for any block.
# - `weight` and `bias` have shape `(N,)`. `eps` is a positive Python float.
# - Compute in fp32. It must be right for a row whose mean is a thousand times its spread, and for one
#   with a single huge value.
#
# **Budget:** 1.75 × the least bytes, for 512 rows of 65,536 in fp16. That lets you read `x` twice.


# %%
def layer_norm_reference(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    centred = x - x.mean(-1, keepdim=True)
    variance = centred.square().mean(-1, keepdim=True)
    return centred / torch.sqrt(variance + eps) * weight + bias


# %%
### BEGIN SOLUTION
@triton.jit
def layer_norm_kernel(x_ptr, weight_ptr, bias_ptr, out_ptr, N, stride_xm, eps, BLOCK: tl.constexpr):
    """x, out: (M, N). weight, bias: (N,). One row a program, in two passes."""
    x_ptr += tl.program_id(0) * stride_xm
    out_ptr += tl.program_id(0) * N

    # The mean of the values so far, and the sum of their squared distances from it.
    mean, squares = 0.0, 0.0
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + cols, mask=cols < N, other=0.0).to(tl.float32)
        count = tl.minimum(N - start, BLOCK)
        chunk_mean = tl.sum(x, axis=0) / count
        centred = tl.where(cols < N, x - chunk_mean, 0.0)
        gap, share = chunk_mean - mean, count / (start + count)
        mean += gap * share
        squares += tl.sum(centred * centred, axis=0) + gap * gap * start * share
    scale = tl.rsqrt(squares / N + eps)

    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + cols, mask=cols < N).to(tl.float32)
        weight = tl.load(weight_ptr + cols, mask=cols < N).to(tl.float32)
        bias = tl.load(bias_ptr + cols, mask=cols < N).to(tl.float32)
        tl.store(out_ptr + cols, (x - mean) * scale * weight + bias, mask=cols < N)


### END SOLUTION
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    ### BEGIN SOLUTION
    M, N = x.shape
    out = x.new_empty(M, N)
    layer_norm_kernel[(M,)](x, weight, bias, out, N, x.stride(0), eps, BLOCK=4096, num_warps=8)
    return out
    ### END SOLUTION


# %%
ft.course.check("layer_norm", layer_norm)
ft.course.check("layer_norm_budget", layer_norm)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Follow the reference, with a loop along the row for each of its three lines. Masked lanes must add
# nothing to either sum. What do they hold once you have subtracted the mean?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# On paper, the variance is also the mean of the squares minus the square of the mean. For values of
# 1000 ± 1 those are both about a million, and fp32 has only seven digits.
#
# </details>
#
# <details><summary>Hint 3: the budget</summary>
#
# Three loops are one too many, so the mean and the variance must come from the same pass. One way
# is to mend the formula of hint 2. Subtracting one number from a whole row leaves its variance
# unchanged. Which number, known after one chunk, is close to all of the values? Another way is to
# find each chunk's own mean and variance, and merge them. That is known as Welford's method, or
# Chan's.
#
# </details>
#
# ## 3. RoPE
#
# Attention cannot tell where a token is, so a model marks its queries and keys with their positions.
# **Rotary position embedding** splits each head's vector into pairs, treats each pair as a point in
# a plane, and turns it by an angle that depends on the position. Here, as in Hugging Face's LLaMA,
# element `i` is paired with element `i + D / 2`. `rope(x, cos, sin, positions)` returns the turned `x`.
#
# - `x` has shape `(T, H, D)`: `T` tokens of `H` heads. `H` is up to 128. `D` is even, and up to 256.
# - Each token's `H × D` values are contiguous, but `x.stride(0)` may be larger than that: the queries
#   are often a slice of a tensor that holds the keys and values too.
# - `cos` and `sin` are tables of shape `(P, D / 2)`, and are always fp32. They have a row for each
#   position and a column for each pair.
# - `positions` is int64, of shape `(T,)`. It gives each token's row of the tables, in any order.
# - Compute in fp32.
#
# **Budget:** 1.25 × the least bytes, for 8,192 tokens of 32 heads of 128 in fp16, and tables of
# 8,192 rows.


# %%
def rope_reference(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor) -> Tensor:
    a, b = x.chunk(2, dim=-1)
    cos, sin = cos[positions, None, :], sin[positions, None, :]  # the same for every head
    return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1).to(x.dtype)


# %%
### BEGIN SOLUTION
@triton.jit
def rope_kernel(
    x_ptr, cos_ptr, sin_ptr, positions_ptr, out_ptr, H, stride_xt,
    HALF: tl.constexpr, HEADS: tl.constexpr, PAIRS: tl.constexpr,
):  # fmt: skip
    """x, out: (T, H, 2 * HALF). cos, sin: (P, HALF). positions: (T,). One token a program."""
    token = tl.program_id(0)
    pairs = tl.arange(0, PAIRS)[None, :]
    angles = tl.load(positions_ptr + token) * HALF + pairs
    cos = tl.load(cos_ptr + angles, mask=pairs < HALF)
    sin = tl.load(sin_ptr + angles, mask=pairs < HALF)

    x_ptr += token * stride_xt
    out_ptr += token * H * 2 * HALF
    for start in range(0, H, HEADS):
        heads = start + tl.arange(0, HEADS)[:, None]
        offsets = heads * 2 * HALF + pairs
        mask = (heads < H) & (pairs < HALF)
        a = tl.load(x_ptr + offsets, mask=mask).to(tl.float32)
        b = tl.load(x_ptr + offsets + HALF, mask=mask).to(tl.float32)
        tl.store(out_ptr + offsets, a * cos - b * sin, mask=mask)
        tl.store(out_ptr + offsets + HALF, b * cos + a * sin, mask=mask)


### END SOLUTION
def rope(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor) -> Tensor:
    ### BEGIN SOLUTION
    T, H, D = x.shape
    out = x.new_empty(T, H, D)
    pairs = triton.next_power_of_2(D // 2)
    rope_kernel[(T,)](x, cos, sin, positions, out, H, x.stride(0), D // 2, HEADS=16, PAIRS=pairs)
    return out
    ### END SOLUTION


# %%
ft.course.check("rope", rope)
ft.course.check("rope_budget", rope)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# A block cannot be sliced. Load the two halves as two blocks, as you loaded `gate` and `up` in
# lesson 06. Half a head need not be a power of two.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# A loaded integer is like any other. Load the token's position, and use it to compute an address.
#
# </details>
#
# <details><summary>Hint 3: the budget</summary>
#
# One head is 256 bytes, and its rows of the two tables are 512. A program for each head reads more
# of the tables than of `x`. Which heads could share those rows?
#
# </details>
#
# ## 4. Seeded dropout
#
# In training, dropout zeroes each value with probability `p`, and scales the others up to keep the
# mean. The backward pass must zero the same places, so PyTorch saves a mask. A kernel can save just
# a seed, and draw the same numbers again.
#
# `tl.rand(seed, offsets)` gives a number from 0 up to 1 for each integer in `offsets`. It has no
# state: the same seed and offset always give the same number, in any program and on any device.
# `seeded_dropout(x, p, seed)` keeps element `i` when `tl.rand(seed, i) >= p`.
#
# - `x` has any shape. `i` is an element's index in `x.flatten()`.
# - `p` is a Python float, at least 0 and less than 1. `seed` is a Python int from 0 to 2³¹ − 1.
# - A kept element is divided by `1 - p`, in fp32. The others become 0.
#
# **Budget:** 1.25 × the least bytes, for 8,192 × 4,096 values in fp16.
#
# PyTorch has no function that gives those numbers, so the reference spells out their generator,
# which is called Philox. Your kernel need only call `tl.rand`.


# %%
def rand(seed: int, i: Tensor) -> Tensor:
    """tl.rand in PyTorch: ten rounds that scramble four 32-bit words, of which the first is used."""
    word = 2**32 - 1
    a, b, c, d = i, 0 * i, 0 * i, 0 * i
    for turn in range(10):
        ax, cx = a * 0xD2511F53, c * 0xCD9E8D57
        a = (cx >> 32) ^ b ^ (seed + turn * 0x9E3779B9)
        c = (ax >> 32) ^ d ^ (turn * 0xBB67AE85)
        a, b, c, d = a & word, cx & word, c & word, ax & word
    return torch.minimum(a, word - a).float() * (2**-31 - 2**-55)


def seeded_dropout_reference(x: Tensor, p: float, seed: int) -> Tensor:
    i = torch.arange(x.numel(), device=x.device).view(x.shape)
    return torch.where(rand(seed, i) >= p, x / (1 - p), 0.0)


# %%
### BEGIN SOLUTION
@triton.jit
def seeded_dropout_kernel(x_ptr, out_ptr, n, p, seed, BLOCK: tl.constexpr):
    """x, out: (n,). One block a program."""
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask).to(tl.float32)
    kept = tl.rand(seed, offsets) >= p
    tl.store(out_ptr + offsets, tl.where(kept, x * (1 / (1 - p)), 0.0), mask=mask)


### END SOLUTION
def seeded_dropout(x: Tensor, p: float, seed: int) -> Tensor:
    ### BEGIN SOLUTION
    out = torch.empty_like(x)
    n, block = x.numel(), 1024
    seeded_dropout_kernel[(triton.cdiv(n, block),)](x, out, n, p, seed, BLOCK=block)
    return out
    ### END SOLUTION


# %%
ft.course.check("seeded_dropout", seeded_dropout)
ft.course.check("seeded_dropout_budget", seeded_dropout)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# This is the vector add with one input. The offsets that you load from have a second use.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Two programs that give `tl.rand` the same arguments drop the same lanes. And pass `seed` as an
# ordinary argument. As a constexpr it would work, but every training step would compile a new kernel.
#
# </details>
#
# <details><summary>Hint 3: the budget</summary>
#
# The random numbers need never reach memory. A program has 128 threads unless you say otherwise, so
# how large must its block be for each thread to load 8 bytes?
#
# </details>
#
# ## 5. Cumulative sum
#
# A reduction keeps only its final total. A **scan** keeps every total on the way. Top-p sampling
# needs one, and so does packing tokens by expert. `cumulative_sum(x)` scans each row, so that
# `[3, 1, -2, 5]` becomes `[3, 4, 2, 7]`.
#
# - `x` has shape `(M, N)`. `x.stride(1)` is 1, and `x.stride(0)` may be larger than `N`.
# - A row may be too long for any block.
# - Compute in fp32.
#
# `tl.cumsum(block, axis)` scans one block. It adds in the block's own dtype, so convert first.
#
# **Budget:** 1.75 × the least bytes, for 4 rows of 4,194,304 in fp32.


# %%
def cumulative_sum_reference(x: Tensor) -> Tensor:
    return x.cumsum(-1)


# %%
### BEGIN SOLUTION
@triton.jit
def chunk_totals_kernel(x_ptr, totals_ptr, N, stride_xm, BLOCK: tl.constexpr):
    """x: (M, N). totals: (M, chunks), in fp32. One chunk a program."""
    chunks = tl.cdiv(N, BLOCK)
    row, chunk = tl.program_id(0) // chunks, tl.program_id(0) % chunks
    cols = chunk * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * stride_xm + cols, mask=cols < N, other=0.0).to(tl.float32)
    tl.store(totals_ptr + row * chunks + chunk, tl.sum(x, axis=0))


@triton.jit
def chunk_scan_kernel(
    x_ptr, totals_ptr, out_ptr, N, stride_xm, BLOCK: tl.constexpr, TOTALS: tl.constexpr
):
    """x, out: (M, N). totals: (M, chunks). A program scans a chunk, and adds all that came before."""
    chunks = tl.cdiv(N, BLOCK)
    row, chunk = tl.program_id(0) // chunks, tl.program_id(0) % chunks
    cols = chunk * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * stride_xm + cols, mask=cols < N, other=0.0).to(tl.float32)

    before = tl.zeros((TOTALS,), tl.float32)
    for start in range(0, chunk, TOTALS):
        earlier = start + tl.arange(0, TOTALS)
        before += tl.load(totals_ptr + row * chunks + earlier, mask=earlier < chunk, other=0.0)
    scan = tl.sum(before, axis=0) + tl.cumsum(x, axis=0)
    tl.store(out_ptr + row * N + cols, scan, mask=cols < N)


### END SOLUTION
def cumulative_sum(x: Tensor) -> Tensor:
    ### BEGIN SOLUTION
    M, N = x.shape
    block = 4096
    chunks = triton.cdiv(N, block)
    totals = x.new_empty(M, chunks, dtype=torch.float32)
    out = x.new_empty(M, N)
    grid = (M * chunks,)
    chunk_totals_kernel[grid](x, totals, N, x.stride(0), BLOCK=block, num_warps=8)
    chunk_scan_kernel[grid](x, totals, out, N, x.stride(0), BLOCK=block, TOTALS=1024, num_warps=8)
    return out
    ### END SOLUTION


# %%
ft.course.check("cumulative_sum", cumulative_sum)
ft.course.check("cumulative_sum_budget", cumulative_sum)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Walk along the row in chunks, and scan each one. A chunk's scan is then wrong by the same amount in
# every lane. What is that amount?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# You cannot index a block to get the last value of its scan. A reduction gives you the same number.
#
# </details>
#
# <details><summary>Hint 3: the budget</summary>
#
# Four rows are not a hundred programs, so a row must be shared. A program cannot wait for another,
# but a launch waits for the one before it. What is the least that a first launch could leave behind?
# The budget lets you read `x` twice. It does not let you write the result twice.
#
# </details>
#
# ## 6. Cross-entropy
#
# A language model ends with a score, or **logit**, for every word of its vocabulary. Its loss on a
# token is minus the logarithm of the probability that the softmax gives to the right word. The
# logits are often the largest tensor in training, and PyTorch writes a second of the same size on
# the way to the loss. `cross_entropy(logits, targets)` returns each token's loss.
#
# - `logits` has shape `(T, V)`. `logits.stride(1)` is 1, and `logits.stride(0)` may be larger than `V`.
# - `V` is at least 2, and may be too large for any block.
# - Logits may be in the hundreds, of either sign.
# - `targets` is int64, of shape `(T,)`. Each is a word from 0 to `V - 1`, or is -100. That marks
#   padding, whose loss is 0.
# - Compute in fp32. The result has shape `(T,)`, and is always fp32.
#
# **Budget:** 1.25 × the least bytes, for 1,024 tokens and 49,152 words in fp16.


# %%
def cross_entropy_reference(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), targets, ignore_index=-100, reduction="none")


# %%
### BEGIN SOLUTION
@triton.jit
def cross_entropy_kernel(logits_ptr, targets_ptr, loss_ptr, V, stride_t, BLOCK: tl.constexpr):
    """logits: (T, V). targets, loss: (T,). One token a program, with an online softmax."""
    token = tl.program_id(0)
    logits_ptr += token * stride_t
    largest = float("-inf")
    totals = tl.zeros((BLOCK,), tl.float32)  # each lane's sum of exp(logit - largest)
    for start in range(0, V, BLOCK):
        words = start + tl.arange(0, BLOCK)
        logits = tl.load(logits_ptr + words, mask=words < V, other=float("-inf")).to(tl.float32)
        new_largest = tl.maximum(largest, tl.max(logits, axis=0))
        totals = totals * tl.exp(largest - new_largest) + tl.exp(logits - new_largest)
        largest = new_largest

    target = tl.load(targets_ptr + token)
    is_real = target != -100
    chosen = tl.load(logits_ptr + target, mask=is_real, other=0.0).to(tl.float32)
    loss = (largest - chosen) + tl.log(tl.sum(totals, axis=0))
    tl.store(loss_ptr + token, tl.where(is_real, loss, 0.0))


### END SOLUTION
def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    ### BEGIN SOLUTION
    T, V = logits.shape
    loss = logits.new_empty(T, dtype=torch.float32)
    cross_entropy_kernel[(T,)](logits, targets, loss, V, logits.stride(0), BLOCK=4096, num_warps=8)
    return loss
    ### END SOLUTION


# %%
ft.course.check("cross_entropy", cross_entropy)
ft.course.check("cross_entropy_budget", cross_entropy)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Take the logarithm of the softmax's formula by hand. Two terms are left. One needs the whole row,
# and the other a single logit. No probability is ever needed.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# `tl.where` chooses between two values that have both been computed. It does not stop a load from
# 100 places before the row. A load of a single value can have a mask too.
#
# </details>
#
# <details><summary>Hint 3: the budget</summary>
#
# One pass for the maximum and one for the sum is twice the bytes. Lesson 08 found both at once.
#
# </details>
#
# ## 7. An embedding's gradient
#
# A model's first step looks each token up in a table: `table[ids]`. That is a **gather**. Its
# backward pass is a **scatter**: each token's gradient is added to the row that the token came from.
# A common word occurs many times, and most words not at all. `embedding_gradient(grad, ids, V)`
# returns the gradient of the whole table.
#
# - `grad` has shape `(T, D)`, with `D` at most 8,192.
# - `ids` is int64, of shape `(T,)`. Each is from 0 to `V - 1`, and `V` is a Python int.
# - The result has shape `(V, D)`, and is always fp32. Add in fp32, in any order.
#
# **Budget:** 1.5 × the least bytes, for 4,096 tokens of 768 in fp16, and 32,000 words. Zeroing a tensor
# counts as storing it, and an atomic as a load and a store.


# %%
def embedding_gradient_reference(grad: Tensor, ids: Tensor, V: int) -> Tensor:
    table = grad.new_zeros(V, grad.shape[1], dtype=torch.float32)
    return table.index_add_(0, ids, grad.float())


# %%
### BEGIN SOLUTION
@triton.jit
def embedding_gradient_kernel(grad_ptr, ids_ptr, table_ptr, D, BLOCK: tl.constexpr):
    """grad: (T, D). ids: (T,). table: (V, D), zeroed, in fp32. One block of one token a program."""
    token = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = cols < D
    word = tl.load(ids_ptr + token)
    grad = tl.load(grad_ptr + token * D + cols, mask=mask).to(tl.float32)
    tl.atomic_add(table_ptr + word * D + cols, grad, mask=mask, sem="relaxed")


### END SOLUTION
def embedding_gradient(grad: Tensor, ids: Tensor, V: int) -> Tensor:
    ### BEGIN SOLUTION
    T, D = grad.shape
    table = grad.new_zeros(V, D, dtype=torch.float32)
    block = 1024
    embedding_gradient_kernel[(T, triton.cdiv(D, block))](grad, ids, table, D, BLOCK=block)
    return table
    ### END SOLUTION


# %%
ft.course.check("embedding_gradient", embedding_gradient)
ft.course.check("embedding_gradient_budget", embedding_gradient)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# A program can own a token, or it can own a word. In the first plan, two programs may want the same
# row of the result. In the second, a program must search for its tokens.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# `tl.atomic_add(pointers, values, mask=...)` is safe from other programs, and from other lanes of its
# own block. It adds to whatever was there before, in the dtype of the tensor that it points to.
#
# </details>
#
# <details><summary>Hint 3: the budget</summary>
#
# The result is sixteen times the size of `grad`, so you can afford to zero it, but no second pass
# over it. And a few programs that each walk through every token are safe, but they leave the GPU
# idle.
#
# </details>
#
# ## 8. A causal convolution
#
# Mamba, and several models since, mix each token with the few before it by a short convolution. It
# is **depthwise**: each channel has its own `W` weights, and channels do not mix. It is **causal**:
# no output depends on a later token. `causal_conv(x, weight)` returns
#
# $$\text{out}_{b,t,c} = \sum_{k=0}^{W-1} \text{weight}_{c,k} \cdot x_{b,\; t-(W-1)+k,\; c}$$
#
# - `x` has shape `(B, T, C)`: `B` sequences of `T` tokens. `B` is at most 1,024, and `C` at most 8,192.
# - `weight` has shape `(C, W)`, with `W` from 1 to 4.
# - Before the first token of each sequence, `x` counts as 0.
# - Compute in fp32. The result has the shape of `x`.
#
# **Budget:** 2.75 × the least bytes, for 4 sequences of 2,048 tokens and 4,096 channels in fp16,
# with `W = 4`. That lets you load each value `W` times, since the cache serves most of the repeats.


# %%
def causal_conv_reference(x: Tensor, weight: Tensor) -> Tensor:
    C, W = weight.shape
    padded = F.pad(x.mT, (W - 1, 0))  # conv1d wants time last
    return F.conv1d(padded, weight[:, None, :], groups=C).mT


# %%
### BEGIN SOLUTION
@triton.jit
def causal_conv_kernel(
    x_ptr, weight_ptr, out_ptr, T, C, W: tl.constexpr, TOKENS: tl.constexpr, CHANNELS: tl.constexpr
):
    """x, out: (B, T, C). weight: (C, W). A program has a tile of one sequence's tokens and channels."""
    tiles_c = tl.cdiv(C, CHANNELS)
    tiles = tl.cdiv(T, TOKENS) * tiles_c  # of one sequence
    sequence, tile = tl.program_id(0) // tiles, tl.program_id(0) % tiles
    tokens = tile // tiles_c * TOKENS + tl.arange(0, TOKENS)[:, None]
    channels = tile % tiles_c * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    offsets = (sequence * T + tokens) * C + channels
    mask = (tokens < T) & (channels < C)

    total = tl.zeros((TOKENS, CHANNELS), tl.float32)
    for ago in tl.static_range(W):
        weight = tl.load(weight_ptr + channels * W + (W - 1 - ago), mask=channels < C)
        x = tl.load(x_ptr + offsets - ago * C, mask=mask & (tokens >= ago), other=0.0)
        total += x.to(tl.float32) * weight.to(tl.float32)
    tl.store(out_ptr + offsets, total, mask=mask)


### END SOLUTION
def causal_conv(x: Tensor, weight: Tensor) -> Tensor:
    ### BEGIN SOLUTION
    B, T, C = x.shape
    out = torch.empty_like(x)
    tokens, channels = 32, 128
    grid = (B * triton.cdiv(T, tokens) * triton.cdiv(C, channels),)
    causal_conv_kernel[grid](x, weight, out, T, C, weight.shape[1], tokens, channels)
    return out
    ### END SOLUTION


# %%
ft.course.check("causal_conv", causal_conv)
ft.course.check("causal_conv_budget", causal_conv)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# A block cannot be shifted along, but its addresses can. Each term of the sum is one load.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Each term needs its own mask. Which token lies in memory just before the first token of the second
# sequence? If `W` is a constexpr, `for k in tl.static_range(W)` is a loop that the compiler unrolls.
#
# </details>
#
# <details><summary>Hint 3: the budget</summary>
#
# The sum runs along time, but memory runs along the channels, and a block should follow memory. To go
# further, get close to the least bytes: walk through a run of tokens, and keep the last three in
# variables.
#
# </details>
#
# ## 9. A top-k router
#
# A **mixture of experts** has many feed-forward blocks in each layer, and sends each token to only a
# few. A small matmul gives every token a logit for every expert. The router picks the `k` largest,
# and turns them into weights that add up to 1. `top_k_router(logits, k)` returns
# `(weights, experts)`, both of shape `(T, k)`.
#
# - `logits` has shape `(T, E)`, with `E` at most 256. Logits may be in the hundreds, of either sign.
# - `k` is a Python int from 1 to 8, and at most `E`.
# - `experts` is int64. It holds the indices of each row's `k` largest logits, largest first. Of two
#   equal logits, the one with the lower index comes first. In bf16 such ties are common.
# - `weights` is always fp32. It is the softmax of those `k` logits, in the same order. Add in fp32.
#
# `tl.argmax(block, axis)` gives the index of the largest value, and of the first if several are equal.
#
# **Budget:** 1.25 × the least bytes, for 65,536 tokens that each choose 8 of 128 experts, in fp16.


# %%
def top_k_router_reference(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    # Not torch.topk, which promises no order for ties.
    ranked, experts = logits.float().sort(dim=-1, descending=True, stable=True)
    return ranked[:, :k].softmax(-1), experts[:, :k]


# %%
### BEGIN SOLUTION
@triton.jit
def top_k_router_kernel(
    logits_ptr, weights_ptr, experts_ptr, T, E,
    K: tl.constexpr, TOKENS: tl.constexpr, EXPERTS: tl.constexpr, SLOTS: tl.constexpr,
):  # fmt: skip
    """logits: (T, E). weights, experts: (T, K). A program has the whole rows of several tokens."""
    tokens = tl.program_id(0) * TOKENS + tl.arange(0, TOKENS)[:, None]
    experts = tl.arange(0, EXPERTS)[None, :]
    slots = tl.arange(0, SLOTS)[None, :]
    mask = (tokens < T) & (experts < E)
    logits = tl.load(logits_ptr + tokens * E + experts, mask=mask, other=float("-inf"))
    logits = logits.to(tl.float32)

    # Move each row's winner into the next slot, and strike it out.
    top_logits = tl.full((TOKENS, SLOTS), float("-inf"), tl.float32)
    top_experts = tl.zeros((TOKENS, SLOTS), tl.int32)
    for slot in tl.static_range(K):
        largest, winner = tl.max(logits, axis=1, return_indices=True)
        top_logits = tl.where(slots == slot, largest[:, None], top_logits)
        top_experts = tl.where(slots == slot, winner[:, None], top_experts)
        logits = tl.where(experts == winner[:, None], float("-inf"), logits)

    shares = tl.exp(top_logits - tl.max(top_logits, axis=1)[:, None])
    mask = (tokens < T) & (slots < K)
    tl.store(weights_ptr + tokens * K + slots, shares / tl.sum(shares, axis=1)[:, None], mask=mask)
    tl.store(experts_ptr + tokens * K + slots, top_experts, mask=mask)


### END SOLUTION
def top_k_router(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    ### BEGIN SOLUTION
    T, E = logits.shape
    weights = logits.new_empty(T, k, dtype=torch.float32)
    experts = logits.new_empty(T, k, dtype=torch.int64)
    tokens = 16
    top_k_router_kernel[(triton.cdiv(T, tokens),)](
        logits, weights, experts, T, E, k,
        TOKENS=tokens, EXPERTS=triton.next_power_of_2(E), SLOTS=triton.next_power_of_2(k),
    )  # fmt: skip
    return weights, experts
    ### END SOLUTION


# %%
ft.course.check("top_k_router", top_k_router)
ft.course.check("top_k_router_budget", top_k_router)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# `k` is small, so there is no need to sort. Find the largest logit, make sure that it cannot win
# again, and repeat. `tl.max(block, axis, return_indices=True)` gives the value and the index at once.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# You cannot assign to one lane of a block. `tl.where(lanes == i, new, block)` has the same effect.
# It can strike out a winner, and it can collect the winners in a block of their own.
#
# </details>
#
# <details><summary>Hint 3: the budget</summary>
#
# A row is 256 bytes, which is two for each thread of a program. Give a program several rows, and
# store their results as one block, and not one value at a time.
#
# </details>
#
# ## 10. A grouped matmul
#
# After the router, the tokens are sorted by expert, and each expert multiplies its own group of rows
# by its own matrix. A launch for each expert would be slow: most groups are too small to fill the
# GPU. `expert_matmul(x, weights, offsets)` does them all together.
#
# - `x` has shape `(T, K)`. `weights` has shape `(E, K, N)`, with `E` at most 64, and any strides.
# - `offsets` is int32, of shape `(E + 1,)`. It starts at 0, never falls, and ends at `T`. Expert `e`
#   owns the rows from `offsets[e]` up to, but not including, `offsets[e + 1]`.
# - A group may have any size, from no rows to all of them.
# - The result has shape `(T, N)`. Accumulate in fp32.
# - Use at most two launches. The launcher may read `offsets`, though the best answers do not.
#
# **Budget:** 18 × the least bytes, for 8,192 tokens and 8 experts of 1,024 × 2,048, in fp16. It is
# that high because a matmul must load each value many times.


# %%
def expert_matmul_reference(x: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    out = x.new_empty(x.shape[0], weights.shape[2])
    for e in range(len(weights)):
        rows = slice(offsets[e], offsets[e + 1])
        out[rows] = x[rows] @ weights[e]
    return out


# %%
### BEGIN SOLUTION
@triton.jit
def expert_matmul_kernel(
    x_ptr, weights_ptr, offsets_ptr, out_ptr, E, K, N, stride_we, stride_wk, stride_wn,
    EXPERTS: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """x: (T, K). weights: (E, K, N). offsets: (E + 1,). out: (T, N). One tile a program."""
    tiles_n = tl.cdiv(N, BLOCK_N)
    tile_m, tile_n = tl.program_id(0) // tiles_n, tl.program_id(0) % tiles_n

    # `tile_m` counts through each group's tiles in turn. Count the groups that end before it.
    experts = tl.arange(0, EXPERTS)
    starts = tl.load(offsets_ptr + experts, mask=experts < E, other=0)
    ends = tl.load(offsets_ptr + experts + 1, mask=experts < E, other=0)
    tiles = tl.cdiv(ends - starts, BLOCK_M)
    is_before = tl.cumsum(tiles, axis=0) <= tile_m
    expert = tl.sum(is_before.to(tl.int32), axis=0)
    if expert >= E:  # a spare program
        return
    tile_in_group = tile_m - tl.sum(tl.where(is_before, tiles, 0), axis=0)
    first_row = tl.load(offsets_ptr + expert) + tile_in_group * BLOCK_M
    end = tl.load(offsets_ptr + expert + 1)

    # From here on it is a tiled matmul whose rows stop at the end of the group.
    rows = first_row + tl.arange(0, BLOCK_M)[:, None]
    cols = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    ks = tl.arange(0, BLOCK_K)
    x_ptrs = x_ptr + rows * K + ks[None, :]
    w_ptrs = weights_ptr + expert * stride_we + ks[:, None] * stride_wk + cols * stride_wn
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, K, BLOCK_K):
        x = tl.load(x_ptrs, mask=(rows < end) & (ks[None, :] < K - k), other=0.0)
        w = tl.load(w_ptrs, mask=(ks[:, None] < K - k) & (cols < N), other=0.0)
        total = tl.dot(x, w, total)
        x_ptrs += BLOCK_K
        w_ptrs += BLOCK_K * stride_wk
    tl.store(out_ptr + rows * N + cols, total, mask=(rows < end) & (cols < N))


### END SOLUTION
def expert_matmul(x: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    ### BEGIN SOLUTION
    T, K = x.shape
    E, _, N = weights.shape
    out = x.new_empty(T, N)
    is_older_than_a100 = x.is_cuda and torch.cuda.get_device_capability(x.device) < (8, 0)
    if is_older_than_a100 or x.dtype == torch.float32:
        side, depth, warps, stages = 64, 16, 4, 2
    else:
        side, depth, warps, stages = 128, 64, 8, 3
    most_tiles_m = T // side + min(E, T)  # the whole tiles, and a partial one for each group
    expert_matmul_kernel[(most_tiles_m * triton.cdiv(N, side),)](
        x, weights, offsets, out, E, K, N, *weights.stride(), EXPERTS=triton.next_power_of_2(E),
        BLOCK_M=side, BLOCK_N=side, BLOCK_K=depth, num_warps=warps, num_stages=stages,
    )  # fmt: skip
    return out
    ### END SOLUTION


# %%
ft.course.check("expert_matmul", expert_matmul)
ft.course.check("expert_matmul_budget", expert_matmul)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# A tile is multiplied by one matrix, so its rows must all belong to one expert. Start each group's
# tiles at the group's first row. Once a program knows its expert and its rows, the rest is lesson 02.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# The grid depends on `offsets`, which is on the GPU. Reading it from Python makes the CPU wait, and
# cannot be done in a CUDA graph. Launch as many programs as could ever be needed, and let the spare
# ones leave: `if` on a scalar, with a bare `return`, ends a program.
#
# </details>
#
# <details><summary>Hint 3</summary>
#
# The simplest grid gives every expert enough tiles for all `T` rows. A tighter one numbers the
# tiles of all the groups in order. Each program loads `offsets` as a block, and a `tl.cumsum` of
# the groups' tile counts tells it where each expert's tiles end.
#
# </details>
#
# <details><summary>Hint 4: the budget</summary>
#
# As in any matmul, small tiles load the same values many times. A spare program should load nothing
# but offsets. And the largest group has over a third of the tokens, so it needs many programs.
#
# </details>
#
# ## Measure it
#
# A budget counts, and only a GPU can time. Here are five problems that read one tensor and write
# another of the same size, so a copy is the yardstick for them all. Each bar's GB/s counts those
# two tensors.

# %% tags=["nbval-ignore-output"]
TOKENS, HEADS, WIDTH = 8192, 32, 4096
TIMED = ["transpose", "layer_norm", "rope", "seeded_dropout", "causal_conv"]


def workload(dtype: torch.dtype) -> dict:
    x = torch.randn(TOKENS, WIDTH, device=DEVICE, dtype=dtype)
    weight, bias = torch.randn(2, WIDTH, device=DEVICE, dtype=dtype)
    angles = torch.randn(TOKENS, WIDTH // HEADS // 2, device=DEVICE)
    positions = torch.arange(TOKENS, device=DEVICE)
    rope_inputs = x.view(TOKENS, HEADS, -1), angles.cos(), angles.sin(), positions
    conv_inputs = x.view(4, -1, WIDTH), torch.randn(WIDTH, 4, device=DEVICE, dtype=dtype)
    calls = {
        "transpose, PyTorch": lambda: transpose_reference(x),
        "transpose, yours": lambda: transpose(x),
        "layer_norm, PyTorch": lambda: F.layer_norm(x, (WIDTH,), weight, bias, 1e-5),
        "layer_norm, yours": lambda: layer_norm(x, weight, bias, 1e-5),
        "rope, PyTorch": lambda: rope_reference(*rope_inputs),
        "rope, yours": lambda: rope(*rope_inputs),
        "seeded_dropout, PyTorch": lambda: F.dropout(x, 0.1),
        "seeded_dropout, yours": lambda: seeded_dropout(x, 0.1, 12345),
        "causal_conv, PyTorch": lambda: causal_conv_reference(*conv_inputs),
        "causal_conv, yours": lambda: causal_conv(*conv_inputs),
        "a copy of x": x.clone,
    }
    # `measure` compares bare tensors, and these are the results of different problems.
    return {label: lambda call=call: [call()] for label, call in calls.items()}


ft.course.measure(
    "17/five_problems",
    workload,
    title=f"Five problems, on {TOKENS} rows of {WIDTH}",
    needs={f"{name}, yours": name for name in TIMED},
    limits=["a copy of x"],
    bytes_moved=2 * TOKENS * WIDTH * 2,  # read and written, two bytes each
)

# %% [markdown]
# What to look for:
#
# - **Each kernel against the copy.** One that is close is finished. If one is far off and within its
#   budget, it pays for something that the budget does not count.
# - **Dropout** is the likeliest to, and can even lose to PyTorch. Philox takes dozens of integer
#   operations to make four random words, and `tl.rand` throws three away. `tl.rand4x` returns them
#   all.
# - **PyTorch's bars.** It has one kernel for LayerNorm and one for dropout, so there is little to
#   win. Its RoPE and its convolution are several launches, with temporary tensors between them.
#
# ## Problems of your own
#
# Any few lines of PyTorch are a problem like these. `ft.testing.check(fn, reference, inputs)` is its
# first level, and `ft.testing.cost(fn, *inputs)` counts its second. Three to start with:
#
# - **The gradient of the cross-entropy**, written over the logits, so that training needs no second
#   tensor of that size.
# - **The backward pass of RoPE.** Work it out on paper first. You may not need a new kernel.
# - **The step between problems 9 and 10:** from each token's experts to the sorted rows and their
#   `offsets`. `tl.atomic_add` returns the value that it found, which gives each token a place.
