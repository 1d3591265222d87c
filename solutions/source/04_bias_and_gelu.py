# %% [markdown]
# # 04 · Bias and GELU
#
# In a neural network a matmul seldom comes alone. A bias is added to its result, and an activation
# follows. These steps need hardly any arithmetic. Yet as kernels of their own they take real time,
# because each reads the whole result from memory and writes it back.
#
# The cure is **fusion**: doing several steps in one kernel. It is the main reason to write Triton
# at all. By the end you will be able to:
#
# - add a bias and an activation to a matmul without another launch;
# - count the bytes that this saves;
# - write both functions that go by the name GELU, and tell them apart.

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

# %% [markdown]
# ## The formula
#
# $$\text{out}[m, n] = f\Big(\sum_k a[m, k] \, b[k, n] + \text{bias}[n]\Big)$$
#
# `a` is $(M, K)$, `b` is $(K, N)$, `bias` is $(N,)$ and `out` is $(M, N)$. Each row is a token and
# each column an output feature. The bias has one value for each *column*, and every row gets the
# same ones. The **activation** $f$ is applied to each element by itself. Here it is ReLU,
# $f(z) = \max(z, 0)$:

# %%
a = torch.tensor([[1, 2], [3, -4]])
b = torch.tensor([[1, 0, -1], [0, 1, 1]])
bias = torch.tensor([10, 0, -2])
print("a @ b        ", (a @ b).tolist())
print("plus the bias", (a @ b + bias).tolist())
print("after ReLU   ", F.relu(a @ b + bias).tolist())

# %% [markdown]
# ## The epilogue
#
# When a program's K loop ends, its finished tile is in registers, the fastest storage that a
# GPU has. Code placed between the loop and the store works on the tile there. That code is called
# the **epilogue**.

# %%
ft.course.pictures.diagram("epilogue_traffic")

# %% [markdown]
# Count the bytes for the first feed-forward layer of GPT-2, on 8192 tokens, at 2 bytes a value. We
# count each tensor once for each launch that reads or writes it.

# %%
TOKENS, WIDTH, HIDDEN = 8192, 768, 3072  # M, K and N
input_bytes = 2 * (TOKENS * WIDTH + WIDTH * HIDDEN + HIDDEN)
output_bytes = 2 * TOKENS * HIDDEN
print(f"three launches: {(input_bytes + 5 * output_bytes) / 1e6:.0f} MB")
print(f"one launch:     {(input_bytes + output_bytes) / 1e6:.0f} MB")

# %% [markdown]
# Fusion is also a little more accurate. The accumulator is fp32, so an epilogue rounds to half
# precision once, at the store. Three launches round three times.
#
# The K loop is the same as before, so here it is as a helper. It takes a tile's row and column
# offsets, and returns the finished fp32 tile. We use lesson 02's two-dimensional grid, to keep the
# kernels short.


# %%
@triton.jit
def product_tile(
    a_ptr, b_ptr, offs_m, offs_n, M, N, K, stride_am, stride_ak, stride_bk, stride_bn,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, K, BLOCK_K):
        offs_k = k + tl.arange(0, BLOCK_K)
        a_ptrs = a_ptr + offs_m[:, None] * stride_am + offs_k[None, :] * stride_ak
        b_ptrs = b_ptr + offs_k[:, None] * stride_bk + offs_n[None, :] * stride_bn
        a = tl.load(a_ptrs, mask=(offs_m[:, None] < M) & (offs_k[None, :] < K), other=0.0)
        b = tl.load(b_ptrs, mask=(offs_k[:, None] < K) & (offs_n[None, :] < N), other=0.0)
        acc = tl.dot(a, b, acc)
    return acc


# %% [markdown]
# Blocks broadcast as tensors do in PyTorch. Add a block of shape `(1, BLOCK_N)` to a tile, and it
# repeats down the rows. Add one of shape `(BLOCK_M, 1)`, and it repeats across the columns. To
# change a block's dtype, write `block.to(tl.float32)`.
#
# ### Exercise 1: add the bias
#
# Fill in the epilogue. `matmul_bias(a, b, bias)` returns `a @ b + bias` from one launch. `a` is
# `(M, K)`, `b` is `(K, N)` and `bias` is `(N,)`, with any sizes from 1 up. All are contiguous and
# of one dtype (fp32, fp16 or bf16), which the result has too.


# %%
@triton.jit
def bias_kernel(
    a_ptr, b_ptr, bias_ptr, out_ptr, M, N, K, stride_am, stride_ak, stride_bk, stride_bn,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    offs_m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    acc = product_tile(
        a_ptr, b_ptr, offs_m, offs_n, M, N, K, stride_am, stride_ak, stride_bk, stride_bn,
        BLOCK_M, BLOCK_N, BLOCK_K,
    )  # fmt: skip
    ### BEGIN SOLUTION
    bias = tl.load(bias_ptr + offs_n, mask=offs_n < N, other=0.0)
    acc += bias.to(tl.float32)[None, :]
    ### END SOLUTION
    inside = (offs_m[:, None] < M) & (offs_n[None, :] < N)
    tl.store(out_ptr + offs_m[:, None] * N + offs_n[None, :], acc, mask=inside)


def matmul_bias(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    (M, K), N = a.shape, b.shape[1]
    out = torch.empty((M, N), dtype=a.dtype, device=a.device)
    grid = (triton.cdiv(M, 32), triton.cdiv(N, 32))
    bias_kernel[grid](
        a, b, bias, out, M, N, K, *a.stride(), *b.stride(), BLOCK_M=32, BLOCK_N=32, BLOCK_K=32
    )
    return out


# %%
ft.course.check("matmul_bias", matmul_bias)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# A tile needs only `BLOCK_N` values of the bias. Which offsets say which ones?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Load a one-dimensional block, as in lesson 01. The last tile can overhang the end of the bias.
# Then add it to `acc` so that it repeats down the rows.
#
# </details>
#
# Step through a program of your kernel. The bias should be read once, just before the store.

# %%
ft.course.pictures.trace(matmul_bias, torch.ones(40, 64), torch.ones(64, 56), torch.ones(56))

# %% [markdown]
# ## Two GELUs
#
# GELU is a smooth relative of ReLU. It multiplies $x$ by the probability that a standard normal
# variable is less than $x$. That probability is written with the **error function**, erf:
#
# $$\text{gelu}(x) = \frac{x}{2} \Big(1 + \text{erf}\big(x / \sqrt{2}\big)\Big)$$
#
# An approximation with tanh is just as common:
#
# $$\text{gelu}_{\tanh}(x) = \frac{x}{2} \big(1 + \tanh u\big), \qquad
# u = \sqrt{2 / \pi} \, \big(x + 0.044715 \, x^3\big)$$
#
# `F.gelu(x)` is the first, and `F.gelu(x, approximate="tanh")` is the second. GPT-2 and Gemma use
# the tanh form. In a Hugging Face config, `"gelu"` means erf, while `"gelu_new"` and
# `"gelu_pytorch_tanh"` mean tanh.

# %%
x = torch.tensor([-2.0, -1.0, 0.0, 1.0, 2.0], dtype=torch.float64)
print("x   ", *(f"{value:8.4f}" for value in x))
print("erf ", *(f"{value:8.4f}" for value in F.gelu(x)))
print("tanh", *(f"{value:8.4f}" for value in F.gelu(x, approximate="tanh")))

# %%
ft.course.pictures.diagram("two_gelus")

# %% [markdown]
# The gap is under 0.0005. A half-precision test with the usual tolerances cannot see it, so the
# wrong GELU can stay in a kernel for years. It is not rounding noise, though: the same input is
# always off in the same direction. Use the one that the model was trained with, and test in fp32,
# as the checker does.
#
# Triton has `tl.erf`, `tl.exp` and `tl.sigmoid`, where $\text{sigmoid}(v) = 1 / (1 + e^{-v})$. They
# refuse half-precision blocks, which is no trouble here because the accumulator is fp32. There is
# no `tl.tanh`, but you can make one:
#
# $$\tanh u = 2 \, \text{sigmoid}(2u) - 1$$
#
# Blocks have no `**` operator, so write a cube as `x * x * x`. Write constants as plain numbers:
# $\sqrt{2 / \pi} = 0.7978845608$ and $1 / \sqrt{2} = 0.7071067812$.
#
# ### Exercise 2: the tanh form
#
# Write the helper `tanh_gelu(x)`. It takes a block of fp32 values and returns
# $\text{gelu}_{\tanh}$ of each. It loads and stores nothing: the checker calls it from a kernel of
# its own. It must be right for inputs as large as ±1000.


# %%
@triton.jit
def tanh_gelu(x):
    ### BEGIN SOLUTION
    u = 0.7978845608 * (x + 0.044715 * x * x * x)
    return x * tl.sigmoid(2 * u)  # (1 + tanh(u)) / 2 is sigmoid(2u)
    ### END SOLUTION


# %%
ft.course.check("tanh_gelu", tanh_gelu)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Compute $u$ first. Then put the identity into $(1 + \tanh u) / 2$ on paper. Most of it cancels.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# If you built tanh from `tl.exp`, try $x = 12$ by hand. How large is $e^{2u}$? The largest fp32
# number is about $e^{88}$.
#
# </details>
#
# ### Exercise 3: a whole layer
#
# Write `linear_gelu(x, weight, bias)` and its kernel. From one launch, it returns what
# `F.gelu(F.linear(x, weight, bias))` does:
#
# $$\text{out} = \text{gelu}(x \, \text{weight}^\top + \text{bias})$$
#
# - This is the **exact** GELU, with erf.
# - `x` is `(M, K)` and `bias` is `(N,)`. `weight` is **`(N, K)`**, the way `nn.Linear` stores it.
# - All three are contiguous and of one dtype (fp32, fp16 or bf16), with any sizes from 1 up. The
#   result is `(M, N)`, in that dtype.
#
# You may call `product_tile`. The kernel's parameters are yours to choose. The checker counts only
# Triton's launches, so `weight.T.contiguous()` would get past it. But that copies the whole weight on
# every call, and strides can transpose it for nothing.


# %%
@triton.jit
def linear_gelu_kernel(
    x_ptr, w_ptr, bias_ptr, out_ptr, M, N, K, stride_xm, stride_xk, stride_wk, stride_wn,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    ### BEGIN SOLUTION
    offs_m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    acc = product_tile(
        x_ptr, w_ptr, offs_m, offs_n, M, N, K, stride_xm, stride_xk, stride_wk, stride_wn,
        BLOCK_M, BLOCK_N, BLOCK_K,
    )  # fmt: skip
    acc += tl.load(bias_ptr + offs_n, mask=offs_n < N, other=0.0).to(tl.float32)[None, :]
    acc = 0.5 * acc * (1 + tl.erf(acc * 0.7071067812))
    inside = (offs_m[:, None] < M) & (offs_n[None, :] < N)
    tl.store(out_ptr + offs_m[:, None] * N + offs_n[None, :], acc, mask=inside)
    ### END SOLUTION


def linear_gelu(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    ### BEGIN SOLUTION
    (M, K), N = x.shape, weight.shape[0]
    out = torch.empty((M, N), dtype=x.dtype, device=x.device)
    side = 128 if ft.course.has_tensor_cores(x) else 64
    grid = (triton.cdiv(M, side), triton.cdiv(N, side))
    linear_gelu_kernel[grid](
        x, weight, bias, out, M, N, K, *x.stride(), *weight.T.stride(),
        BLOCK_M=side, BLOCK_N=side, BLOCK_K=32, num_warps=8,
    )  # fmt: skip
    return out
    ### END SOLUTION


# %%
ft.course.check("linear_gelu", linear_gelu)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The transpose needs no copy and no new kernel code. Compare `weight.stride()` with
# `weight.T.stride()`. Which number is one step along $K$?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Start from Exercise 1's kernel and launcher. For the measurement below, a larger tile is worth
# having. With `BLOCK_K=32` and `num_warps=8`, try 128 × 128 if `ft.course.has_tensor_cores(x)`, and
# 64 × 64 if not.
#
# </details>
#
# ### Exercise 4: find the bug
#
# This kernel is meant to compute `relu(a @ b + bias)`. `tl.maximum` takes the larger of two values,
# element by element.


# %%
@triton.jit
def faulty_kernel(a_ptr, b_ptr, bias_ptr, out_ptr, M, N, K, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    bias = tl.load(bias_ptr + cols, mask=cols < N, other=0.0).to(tl.float32)
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, K, BLOCK):
        offs_k = k + tl.arange(0, BLOCK)
        k_across, k_down = offs_k[None, :], offs_k[:, None]
        a = tl.load(a_ptr + rows * K + k_across, mask=(rows < M) & (k_across < K), other=0.0)
        b = tl.load(b_ptr + k_down * N + cols, mask=(k_down < K) & (cols < N), other=0.0)
        acc += tl.dot(a, b) + bias
    tl.store(out_ptr + rows * N + cols, tl.maximum(acc, 0.0), mask=(rows < M) & (cols < N))


def launch_relu(
    kernel: triton.JITFunction, a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    (M, K), N = a.shape, b.shape[1]
    out = torch.empty((M, N), dtype=a.dtype, device=a.device)
    kernel[(triton.cdiv(M, 32), triton.cdiv(N, 32))](a, b, bias, out, M, N, K, BLOCK=32)
    return out


# %% [markdown]
# It passed its author's small test. On a larger layer it fails:

# %%
for K in (20, 100):
    a, b = torch.ones(2, K, device=DEVICE), torch.ones(K, 3, device=DEVICE)
    bias = torch.tensor([0.0, 1.0, -5.0], device=DEVICE)
    got, expected = launch_relu(faulty_kernel, a, b, bias), F.relu(a @ b + bias)
    print(f"K = {K:3}: got {got[0].tolist()}, expected {expected[0].tolist()}")

# %% [markdown]
# Write the corrected body in `relu_kernel`. `matmul_bias_relu(a, b, bias)` must handle the same
# inputs as Exercise 1, in one launch.


# %%
@triton.jit
def relu_kernel(a_ptr, b_ptr, bias_ptr, out_ptr, M, N, K, BLOCK: tl.constexpr):
    ### BEGIN SOLUTION
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    bias = tl.load(bias_ptr + cols, mask=cols < N, other=0.0).to(tl.float32)
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, K, BLOCK):
        offs_k = k + tl.arange(0, BLOCK)
        k_across, k_down = offs_k[None, :], offs_k[:, None]
        a = tl.load(a_ptr + rows * K + k_across, mask=(rows < M) & (k_across < K), other=0.0)
        b = tl.load(b_ptr + k_down * N + cols, mask=(k_down < K) & (cols < N), other=0.0)
        acc += tl.dot(a, b)
    acc += bias  # once, and not on every turn of the loop
    tl.store(out_ptr + rows * N + cols, tl.maximum(acc, 0.0), mask=(rows < M) & (cols < N))
    ### END SOLUTION


def matmul_bias_relu(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return launch_relu(relu_kernel, a, b, bias)


# %%
ft.course.check("matmul_bias_relu", matmul_bias_relu)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Subtract the expected values from the wrong ones. What do the three differences look like?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# What does the kernel do four times when $K = 100$, and once when $K = 20$?
#
# </details>
#
# ## What fusion is worth
#
# This is the layer whose bytes we counted. `F.linear` already adds its bias in an epilogue, so
# PyTorch appears twice: with three launches and with two. The hatched bar is the product alone,
# which shows what a free epilogue would cost.


# %% tags=["nbval-ignore-output"]
def layer(dtype: torch.dtype, M: int = TOKENS, N: int = HIDDEN, K: int = WIDTH) -> dict:
    x = torch.randn(M, K, device=DEVICE, dtype=dtype)
    weight = torch.randn(N, K, device=DEVICE, dtype=dtype) / K**0.5
    bias = torch.randn(N, device=DEVICE, dtype=dtype)
    return {
        "PyTorch, three launches": lambda: F.gelu(x @ weight.T + bias),
        "PyTorch, F.linear then F.gelu": lambda: F.gelu(F.linear(x, weight, bias)),
        "ft.matmul, then bias, then GELU": lambda: F.gelu(ft.matmul(x, weight.T) + bias),
        "yours, fused": lambda: linear_gelu(x, weight, bias),
        "ft.matmul, fused": lambda: ft.matmul(x, weight.T, bias, "gelu"),
        "ft.matmul, fused, tanh form": lambda: ft.matmul(x, weight.T, bias, "gelu_tanh"),
        "ft.matmul, the product alone": lambda: ft.matmul(x, weight.T),
    }


ft.course.measure(
    "04/epilogue",
    layer,
    title="Bias and GELU after (8192, 768) @ (768, 3072)",
    needs={"yours, fused": "linear_gelu"},
    limits=["ft.matmul, the product alone"],
)

# %% [markdown]
# Three things to look for:
#
# - `ft.matmul, then bias, then GELU` against `ft.matmul, fused`. They share one matmul, so the gap
#   is what fusion saves.
# - The fused bars against the hatched one. An epilogue moves almost no bytes, but its arithmetic
#   is not free, and erf takes more of it than a sigmoid does.
# - Exercise 3's bar against PyTorch's. Fusion wins only if it saves more than the K loop loses to
#   PyTorch's. On a T4 whose tensor cores `setup()` could not turn on, it will not.
#
# ## The package's version
#
# `ft.matmul(a, b, bias, activation, residual)` covers every combination in one kernel. Read the
# last few lines of its portable kernel:
#
# - `if bias_ptr is not None` is decided when the kernel is compiled. Pass `None`, and you get a
#   version with no trace of the bias in it.
# - `ACTIVATION` is a helper, passed as a `tl.constexpr`. Each activation gets its own compiled
#   version too.
# - A **residual** is an $(M, N)$ tensor that is added last. Lesson 07 puts it to use.

# %%
ft.course.show_source("matmul")

# %% [markdown]
# Any helper will do as the activation, your `tanh_gelu` included. Here is one that the package has
# never heard of, on the numbers from the top of the lesson:


# %%
@triton.jit
def squared_relu(x):
    positive = tl.maximum(x, 0.0)
    return positive * positive


a = torch.tensor([[1.0, 2], [3, -4]], device=DEVICE)
b = torch.tensor([[1.0, 0, -1], [0, 1, 1]], device=DEVICE)
bias = torch.tensor([10.0, 0, -2], device=DEVICE)
print(ft.matmul(a, b, bias, squared_relu).tolist())

# %% [markdown]
# ## Recap
#
# - An epilogue works on the finished fp32 tile, after the K loop and before the store.
# - The bias is indexed by column. It is added once, and before the activation.
# - Each step that you fuse saves one write and one read of the whole output.
# - There are two GELUs. Only a test in fp32 or better tells them apart with ease.
#
# **Question 1.** Could the accumulator *start* at the bias, in place of zero? Could the activation
# move into the loop as well?
#
# <details><summary>Answer</summary>
#
# The bias, yes: a sum does not care which term comes first. The activation, no: it needs the whole
# sum. For the terms −3 and 5, ReLU of the sum is 2, but ReLU after each term gives 5.
#
# </details>
#
# **Question 2.** $K$ grows tenfold while $M$ and $N$ stay the same. Does fusion matter more or
# less?
#
# <details><summary>Answer</summary>
#
# Less. It saves the same $4MN$ values of traffic as before, while the product does ten times the
# arithmetic. Epilogues pay best when $K$ is small.
#
# </details>
#
# **Question 3.** Why can an epilogue not divide each row of the output by that row's sum?
#
# <details><summary>Answer</summary>
#
# A program holds only `BLOCK_N` columns of the row. The rest belong to other programs, which may
# not have started yet. Work that needs a whole row calls for another kind of kernel, and that is
# the next lesson.
#
# </details>
#
# Next: [05 · RMSNorm](05_rmsnorm.ipynb)
