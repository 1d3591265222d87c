# %% [markdown]
# # 05 · RMSNorm
#
# Every layer of a LLaMA-style model rescales each token's vector twice: once before attention, and
# once before the feed-forward block. The operation is called RMSNorm. It is the first step of the
# block that you will assemble in lesson 07.
#
# It also brings something new. Before a kernel can write the first value of a row, it must know one
# number that depends on the *whole* row. After this lesson you can:
#
# - reduce a block to one number with `tl.sum` or `tl.max`, and choose what masked lanes hold;
# - say why fp16 fails on values as small as 300, and avoid it;
# - write RMSNorm so that it reads its input once;
# - handle a row that is too wide for any block.

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from ffn_tutorial.course import pictures

# %% [markdown]
# ## The formula
#
# The input `x` has shape `(M, N)`: one row for each of `M` tokens. The learned `weight` has shape
# `(N,)`. The output has the shape of `x`, and each row is computed on its own:
#
# $$
# \text{out}_{ij} = \frac{x_{ij}}{\sqrt{\frac{1}{N}\sum_{k=0}^{N-1} x_{ik}^2 + \varepsilon}}
# \cdot \text{weight}_j
# $$
#
# Leave out $\varepsilon$ for a moment. The denominator is then the **root** of the **mean** of the
# **squares**: the row's RMS, a measure of how large its values are. Dividing by it brings every row
# to the same size. $\varepsilon$, `eps` in code, is a small number such as `1e-6`. It keeps a row
# of zeros from being divided by zero.
#
# If you know LayerNorm: RMSNorm subtracts no mean and adds no bias. Exercise 3 puts both back.
#
# Here is one row of six values, with `eps = 0`:
#
# | Step | Result |
# |---|---|
# | `x` | `[1, -3, 2, 0, 3, -1]` |
# | square | `[1, 9, 4, 0, 9, 1]` |
# | mean | `24 / 6 = 4` |
# | root | `2` |
# | `x / 2` | `[0.5, -1.5, 1, 0, 1.5, -0.5]` |
# | times `weight = [2, 2, 1, 1, 4, 4]` | `[1, -3, 1, 0, 6, -2]` |

# %%
x = torch.tensor([[1.0, -3, 2, 0, 3, -1]])
weight = torch.tensor([2.0, 2, 1, 1, 4, 4])
F.rms_norm(x, (6,), weight, eps=0.0)

# %% [markdown]
# ## One program for each row
#
# A **reduction** turns many values into one: a sum, a maximum, a mean. The programs of a launch run
# in no fixed order and cannot wait for each other, so a reduction is easiest when one program sees
# all the values that go into it. That decides the plan: **one program for each row, with the whole
# row in one block.**
#
# A block's size must be a power of two, and a row's length need not be. So we round the block up
# and mask the spare lanes. Our row of six takes a block of eight:

# %%
pictures.diagram("rmsnorm_of_one_row")

# %% [markdown]
# Look at the two masked lanes. In a vector add it did not matter what they held, because they were
# never stored. Here they flow into the sum, and from there into every output of the row.
#
# **A mask stops a lane from touching memory. It does not take the lane out of the arithmetic.**
# `tl.load(..., mask=..., other=value)` says what masked lanes hold. Choose a value that cannot
# change the result of the reduction. Without `other=`, Triton promises nothing about them. They
# often happen to hold 0, so a sum that leaves it out can pass every test of yours. The checker
# fills them with garbage, as a GPU may.
#
# Here is a whole kernel with a reduction. It finds the largest value of each row, so its masked
# lanes hold minus infinity, which never wins.


# %%
@triton.jit
def row_largest_kernel(x_ptr, out_ptr, N, stride_xm, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * stride_xm + cols, mask=cols < N, other=float("-inf"))
    largest = tl.max(x, axis=0)  # BLOCK values go in, and one comes out
    tl.store(out_ptr + row, largest)  # one pointer and one value: no mask is needed


def row_largest(x: torch.Tensor) -> torch.Tensor:
    M, N = x.shape
    out = torch.empty(M, device=x.device, dtype=x.dtype)
    row_largest_kernel[(M,)](x, out, N, x.stride(0), BLOCK=triton.next_power_of_2(N))
    return out


row_largest(torch.tensor([[1.0, 7, 2], [-5, -2, -9]], device=DEVICE)).tolist()

# %% [markdown]
# Try `other=0.0` in that kernel. The second row's answer becomes 0, which is not in the row at all.
#
# Three things in it are new:
#
# - `tl.max(x, axis=0)` reduces a block along an axis, as `dim` does in PyTorch. `tl.sum` and
#   `tl.min` work the same way. The result here is a scalar. Like a Python number, it broadcasts
#   when you combine it with a block.
# - `triton.next_power_of_2(N)` rounds up: 3 becomes 4, and 576 becomes 1024. `BLOCK` is a
#   constexpr, so a GPU compiles the kernel once for each block size that it meets.
# - Row `row` starts `row * stride_xm` elements into `x`. That stride is `N` only if `x` is
#   contiguous. In a view such as `wide[:, :N]`, the rows lie further apart.
#
# ## Half precision overflows early
#
# Models keep their activations in 16 bits. The largest fp16 number is 65,504, which sounds roomy
# until you square something: 256² is already beyond it. Trained language models do have a few
# activations in the hundreds or thousands.
#
# A row in which every value is 300 should come out as all ones:

# %%
x = torch.full((4,), 300.0, dtype=torch.float16)
print("squares in fp16:", (x * x).tolist())
print("result:         ", (x / (x * x).mean().sqrt()).tolist())

x = x.float()
print("squares in fp32:", (x * x).tolist())
print("result:         ", (x / (x * x).mean().sqrt()).tolist())

# %% [markdown]
# There is no error and no NaN. The row silently becomes zeros, and the model loses that token.
#
# bf16 has the range of fp32, so it would not overflow here. But it keeps only two to three decimal
# digits: in bf16, 256 + 1 is 256. That is a poor way to add up thousands of terms.
#
# One habit cures both: **load in 16 bits, compute in fp32, store in 16 bits.**
#
# ```python
# x = tl.load(...).to(tl.float32)
# ```
#
# `tl.store` converts back to the output's dtype by itself. Memory still sees two bytes a value, so
# the conversion costs next to nothing. `tl.sqrt(v)` and `tl.rsqrt(v)`, which is `1 / sqrt(v)`, do
# not accept 16-bit values in any case.
#
# ### Exercise 1: the RMS of each row
#
# Fill in the kernel, so that `row_rms(x)` returns `sqrt(mean(x ** 2))` for each row. There is no
# `eps` yet.
#
# - `x` has shape `(M, N)`, with `N` up to 4,096, and is fp32 or fp16.
# - Its rows may be any distance apart. The values within a row are next to each other.
# - The result has shape `(M,)` and the dtype of `x`.
#
# For the row `[1, -3, 2, 0, 3, -1]` it is 2.


# %%
@triton.jit
def row_rms_kernel(x_ptr, out_ptr, N, stride_xm, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    # Load the row, reduce it to its RMS, and store that at out_ptr + row.
    ### BEGIN SOLUTION
    x = tl.load(x_ptr + row * stride_xm + cols, mask=cols < N, other=0.0).to(tl.float32)
    mean_square = tl.sum(x * x, axis=0) / N
    tl.store(out_ptr + row, tl.sqrt(mean_square))
    ### END SOLUTION


def row_rms(x: torch.Tensor) -> torch.Tensor:
    M, N = x.shape
    out = torch.empty(M, device=x.device, dtype=x.dtype)
    row_rms_kernel[(M,)](x, out, N, x.stride(0), BLOCK=triton.next_power_of_2(N))
    return out


# %%
ft.course.check("row_rms", row_rms)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Start from `row_largest_kernel`. Minus infinity leaves a maximum unchanged. Which value leaves a
# sum of squares unchanged?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Triton has no `tl.mean`, and no `**` for blocks. Multiply, sum, and divide by a count. The kernel
# knows two counts, and only one of them is the length of the row.
#
# </details>
#
# ## The whole norm in one kernel
#
# Written as separate PyTorch operations, RMSNorm is half a dozen launches. Most of them read or
# write a tensor as large as `x`, to do one multiplication or addition for each value.
#
# Your kernel can do much better. After the reduction the row is still in the program's registers,
# so it can be scaled and stored at once. Each value is read once and written once, and no kernel
# can move less than that. Every program also reads `weight`, but that is one small vector, and it
# stays in the cache.
#
# ### Exercise 2: RMSNorm
#
# Write the kernel and its launcher. `rmsnorm(x, weight, eps)` returns
# `x / sqrt(mean(x ** 2) + eps) * weight`, with the mean taken along each row.
#
# - `x` has shape `(M, N)`, with `M` at least 1 and `N` from 1 to 16,384. It is fp32, fp16 or bf16.
# - `x.stride(1)` is 1. `x.stride(0)` may be larger than `N`.
# - `weight` has shape `(N,)` and the dtype of `x`, and is contiguous.
# - `eps` is a positive Python float. Pass it to the kernel like any other number.
# - The result is a new tensor with the shape and dtype of `x`. The inputs stay unchanged.
# - It must be right for fp16 values whose squares do not fit in fp16, and for a row of zeros.
#
# The kernel's parameters are only a suggestion. The checker calls the launcher, so it can also
# judge an RMSNorm from a project of your own.


# %%
@triton.jit
def rmsnorm_kernel(x_ptr, weight_ptr, out_ptr, N, stride_xm, eps, BLOCK: tl.constexpr):
    ### BEGIN SOLUTION
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    mask = cols < N
    x = tl.load(x_ptr + row * stride_xm + cols, mask=mask, other=0.0).to(tl.float32)
    weight = tl.load(weight_ptr + cols, mask=mask).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x, axis=0) / N + eps)
    tl.store(out_ptr + row * N + cols, x * scale * weight, mask=mask)
    ### END SOLUTION


def rmsnorm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    ### BEGIN SOLUTION
    M, N = x.shape
    out = torch.empty((M, N), device=x.device, dtype=x.dtype)
    rmsnorm_kernel[(M,)](x, weight, out, N, x.stride(0), eps, BLOCK=triton.next_power_of_2(N))
    return out
    ### END SOLUTION


# %%
ft.course.check("rmsnorm", rmsnorm)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The first half is exercise 1. Then load `weight`. It has no rows, so every program reads the same
# elements of it. This time you store a block, and not a scalar, so the store needs a mask too.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# The output that you allocate is contiguous, even when `x` is not. How far apart are *its* rows?
#
# </details>
#
# ### Exercise 3: find the bugs
#
# Older models, such as GPT-2 and BERT, use **LayerNorm**. It **centres** each row first, by
# subtracting the row's mean. Then it is RMSNorm, with a learned `bias` added at the end:
#
# ```python
# centred = x - mean(x)
# out = centred / sqrt(mean(centred ** 2) + eps) * weight + bias
# ```
#
# The mean under the root is the row's **variance**. For `[1, 5]`, the centred row is `[-2, 2]`, and
# the variance is 4.
#
# The author of this kernel tested it on `torch.randn` rows, and it passed. Then it went into a
# model, and the model produced nonsense. The cell compares it with PyTorch's `F.layer_norm`.


# %%
@triton.jit
def faulty_layernorm_kernel(
    x_ptr, weight_ptr, bias_ptr, out_ptr, N, stride_xm, eps, BLOCK: tl.constexpr
):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    mask = cols < N
    x = tl.load(x_ptr + row * stride_xm + cols, mask=mask, other=0.0)
    weight = tl.load(weight_ptr + cols, mask=mask, other=0.0)
    bias = tl.load(bias_ptr + cols, mask=mask, other=0.0)
    mean = tl.sum(x, axis=0).to(tl.float32) / N
    centred = x.to(tl.float32) - mean
    variance = tl.sum(centred * centred, axis=0) / N
    out = centred * tl.rsqrt(variance + eps) * weight + bias
    tl.store(out_ptr + row * N + cols, out, mask=mask)


def faulty_layernorm(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, eps: float
) -> torch.Tensor:
    M, N = x.shape
    out = torch.empty((M, N), device=x.device, dtype=x.dtype)
    block = triton.next_power_of_2(N)
    faulty_layernorm_kernel[(M,)](x, weight, bias, out, N, x.stride(0), eps, BLOCK=block)
    return out


torch.manual_seed(0)
for width, mean in [(512, 0), (576, 0), (512, 3), (576, 3)]:
    x = (mean + torch.randn(4, width)).to(DEVICE)
    weight, bias = torch.randn(2, width).to(DEVICE)
    expected = F.layer_norm(x, (width,), weight, bias, 1e-6)
    error = (faulty_layernorm(x, weight, bias, 1e-6) - expected).norm() / expected.norm()
    print(f"width {width}, values around {mean}: off by {error:.0%}")

# %% [markdown]
# The kernel has **two** bugs. That test shows one of them. No test in fp32 would show the other.
#
# Copy the kernel's body into the cell below and repair it. Try to find both bugs before you ask the
# checker. `layernorm_repaired(x, weight, bias, eps)` returns `out` from the formula above.
#
# - `x`, `weight`, `eps` and the result are as in exercise 2. `bias` is like `weight`.
# - Keep both sums in fp32.
# - It must be right for a row whose mean is a thousand times its spread.
#
# You may want one new tool. `tl.where(condition, a, b)` chooses lane by lane, as `torch.where` does.


# %%
@triton.jit
def repaired_layernorm_kernel(
    x_ptr, weight_ptr, bias_ptr, out_ptr, N, stride_xm, eps, BLOCK: tl.constexpr
):
    ### BEGIN SOLUTION
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    mask = cols < N
    # Convert before the sum: converting an infinity afterwards is too late.
    x = tl.load(x_ptr + row * stride_xm + cols, mask=mask, other=0.0).to(tl.float32)
    weight = tl.load(weight_ptr + cols, mask=mask, other=0.0)
    bias = tl.load(bias_ptr + cols, mask=mask, other=0.0)
    mean = tl.sum(x, axis=0) / N
    centred = tl.where(mask, x - mean, 0.0)  # or each masked lane would hold -mean
    variance = tl.sum(centred * centred, axis=0) / N
    out = centred * tl.rsqrt(variance + eps) * weight + bias
    tl.store(out_ptr + row * N + cols, out, mask=mask)
    ### END SOLUTION


def layernorm_repaired(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, eps: float
) -> torch.Tensor:
    M, N = x.shape
    out = torch.empty((M, N), device=x.device, dtype=x.dtype)
    block = triton.next_power_of_2(N)
    repaired_layernorm_kernel[(M,)](x, weight, bias, out, N, x.stride(0), eps, BLOCK=block)
    return out


# %%
ft.course.check("layernorm_repaired", layernorm_repaired)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# What is `BLOCK` for each of the two widths? Follow one masked lane through the kernel, and write
# down what it holds at each of the two sums.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Suppose that `x` is fp16, and that its 576 values are all near 300. Write down the dtype of every
# intermediate value, in the order in which they are computed.
#
# </details>
#
# ## Rows too wide for one block
#
# A block lives in registers, and one program can have at most 256 KB of them on an NVIDIA GPU. That
# is plenty for a row of a few thousand values. At tens of thousands, the values no longer fit and
# **spill** to slow memory. Beyond 2²⁰ elements, Triton refuses the block altogether.
#
# The way out is the one that the matmul took along K: fix the block size, and walk along the row in
# **chunks** of that size. This kernel does so for the largest value:


# %%
@triton.jit
def row_largest_in_chunks_kernel(x_ptr, out_ptr, N, stride_xm, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    best = tl.full((BLOCK,), float("-inf"), tl.float32)  # the largest that each lane has seen
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * stride_xm + cols, mask=cols < N, other=float("-inf"))
        best = tl.maximum(best, x.to(tl.float32))  # lane by lane
    tl.store(out_ptr + row, tl.max(best, axis=0))  # across the lanes, once


def row_largest_in_chunks(x: torch.Tensor, block: int) -> torch.Tensor:
    M, N = x.shape
    out = torch.empty(M, device=x.device, dtype=x.dtype)
    row_largest_in_chunks_kernel[(M,)](x, out, N, x.stride(0), BLOCK=block)
    return out


x = torch.arange(40.0, device=DEVICE).view(2, 20)
row_largest_in_chunks(x, 8).tolist()

# %% [markdown]
# The accumulator `best` is a whole block. `tl.full(shape, value, dtype)` makes it, as `tl.zeros`
# made the matmul's. Inside the loop each lane keeps its own running result, and the lanes are
# reduced only once, at the end. A reduction makes a program's threads exchange values, so it is
# better kept out of the loop.
#
# RMSNorm needs one thing more. It cannot scale the first chunk until it has seen the last, and by
# then the first has left the registers. So it makes **two passes** along the row: one to sum the
# squares, and one to load each chunk again, scale it and store it.
#
# ### Exercise 4: RMSNorm in chunks
#
# Fill in the two passes. `rmsnorm_in_chunks(x, weight, eps, block)` must meet the statement of
# exercise 2, but with no limit on `N`. `block` is the size of a chunk: a power of two, which may be
# smaller or larger than `N`. The checker tries a row of more than a million values.


# %%
@triton.jit
def rmsnorm_in_chunks_kernel(x_ptr, weight_ptr, out_ptr, N, stride_xm, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    x_row = x_ptr + row * stride_xm
    out_row = out_ptr + row * N
    # First pass: sum the squares. Second pass: scale each chunk and store it.
    ### BEGIN SOLUTION
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_row + cols, mask=cols < N, other=0.0).to(tl.float32)
        squares += x * x
    scale = tl.rsqrt(tl.sum(squares, axis=0) / N + eps)

    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_row + cols, mask=cols < N).to(tl.float32)
        weight = tl.load(weight_ptr + cols, mask=cols < N).to(tl.float32)
        tl.store(out_row + cols, x * scale * weight, mask=cols < N)
    ### END SOLUTION


def rmsnorm_in_chunks(
    x: torch.Tensor, weight: torch.Tensor, eps: float, block: int
) -> torch.Tensor:
    M, N = x.shape
    out = torch.empty((M, N), device=x.device, dtype=x.dtype)
    rmsnorm_in_chunks_kernel[(M,)](x, weight, out, N, x.stride(0), eps, BLOCK=block)
    return out


# %%
ft.course.check("rmsnorm_in_chunks", rmsnorm_in_chunks)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Write two `for` loops, one after the other. The first has the shape of the loop above. Between
# them, compute the one number that the second loop needs.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# The mask depends on where the chunk starts, so make it inside each loop. In the second loop, three
# pointers move along together.
#
# </details>
#
# Once it passes, watch your kernel work on rows of 20 values, in chunks of 8. Step through one
# program. It reads its row twice, writes nothing until the second pass, and has masked lanes only
# in the last chunk.

# %%
pictures.trace(rmsnorm_in_chunks, torch.ones(3, 20), torch.ones(20), 1e-6, 8)

# %% [markdown]
# ## Measure it
#
# RMSNorm does about four operations for each value that it reads, so memory sets its speed. The
# yardstick is a plain copy of `x`, which moves the same bytes. Each bar's GB/s counts only the
# bytes that *must* move: one read and one write of `x`.

# %% tags=["nbval-ignore-output"]
TOKENS, WIDTH = 16384, 4096


def workload(dtype: torch.dtype) -> dict:
    x = torch.randn(TOKENS, WIDTH, device=DEVICE, dtype=dtype)
    weight = torch.randn(WIDTH, device=DEVICE, dtype=dtype)

    def step_by_step() -> torch.Tensor:
        wide = x.float()
        return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(dtype) * weight

    return {
        "PyTorch, step by step": step_by_step,
        "F.rms_norm": lambda: F.rms_norm(x, (WIDTH,), weight, 1e-6),
        "yours, one block a row": lambda: rmsnorm(x, weight, 1e-6),
        "yours, in chunks of 1024": lambda: rmsnorm_in_chunks(x, weight, 1e-6, 1024),
        "ft.rmsnorm": lambda: ft.rmsnorm(x, weight, 1e-6),
        "a copy of x": x.clone,
    }


ft.course.measure(
    "05/rmsnorm",
    workload,
    title=f"RMSNorm of {TOKENS} rows of {WIDTH}",
    needs={"yours, one block a row": "rmsnorm", "yours, in chunks of 1024": "rmsnorm_in_chunks"},
    limits=["a copy of x"],
    bytes_moved=2 * TOKENS * WIDTH * 2,  # read and written, two bytes each
)

# %% [markdown]
# What to look for:
#
# - **Step by step against one kernel.** The arithmetic is the same. The gap is the temporary
#   tensors that go out to memory and come back.
# - **One block a row against the copy.** If they are close, the job is done: no tuning will take a
#   kernel far beyond a copy of the same bytes. In recent PyTorch, `F.rms_norm` is one kernel too.
# - **Chunks against one block.** The second pass makes three transfers where there were two, yet it
#   may cost much less than half as much again. The program has only just read that row, so it can
#   often get it from the L2 cache. How often depends on the GPU's cache and the width of the row.
#
# ## The package's kernel
#
# `ft.rmsnorm` holds both of your kernels in one. `WHOLE_ROW` is a constexpr, so only one side of
# the `if` is compiled.

# %%
ft.course.show_source("rmsnorm")

# %% [markdown]
# What it adds:
#
# - **Several rows for each program** when rows are short, so that a program has enough to do. The
#   block is then `(ROWS, BLOCK)`, and `axis=1` sums each row. `keep_dims=True` leaves the result as
#   a column, which broadcasts back over the rows.
# - **64-bit offsets.** `tl.program_id` is a 32-bit integer, so `row * stride_xm` wraps round once a
#   tensor has more than 2³¹ elements. `.to(tl.int64)` before the multiplication prevents that.
# - **A stride for every dimension**, so that a transposed `x` needs no copy.
#
# ## Recap
#
# - Give all the values of a reduction to one program. For RMSNorm that is one program for each row.
# - Masked lanes take part in a reduction. Give them a neutral `other=`, and do not count them. After
#   any arithmetic, ask whether they are still neutral.
# - Convert to fp32 straight after the load, before any arithmetic.
# - A row that fits in one block is read once. A wider row takes two passes.
#
# **Question 1.** You test a new RMSNorm kernel on `torch.randn(64, 4096)` in fp32, with a weight of
# all ones, and it matches PyTorch. Which bugs could it still have?
#
# <details><summary>Answer</summary>
#
# Most of them. 4096 is a power of two, so no lane is masked: a missing mask, a wrong `other=` and a
# mean over the block all pass. Ones hide a forgotten weight. Values near 1 hide a missing or
# misplaced `eps`, and fp32 hides the overflow. A contiguous input hides an ignored stride. A good
# test input is awkward in each of these ways.
#
# </details>
#
# **Question 2.** Your chunked kernel gets 4 rows of 16 million values. That is as many bytes as in
# the measurement above. Will it take the same time?
#
# <details><summary>Answer</summary>
#
# No, far longer. Four rows make four programs, and a GPU needs hundreds to keep its memory busy.
# You would split each row among many programs: one launch to write partial sums, and a second to
# add them up and scale. Language models seldom need this, since their rows are thousands of values
# wide, and not millions.
#
# </details>
#
# Next: [06 · Activation and multiply](06_activation_and_multiply.ipynb), the step in the middle of
# the feed-forward block.
