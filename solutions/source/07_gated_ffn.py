# %% [markdown]
# # 07 · The gated FFN
#
# Each layer of a LLaMA-style model has two parts: attention, and a **feed-forward network**, or
# FFN. The FFN holds most of the layer's weights. You have now written every piece of it: the norm,
# the products and the gated activation.
#
# In this lesson you assemble the block from seven plain launches, and fuse it step by step until
# three are left. After it you can:
#
# - count the bytes that a chain of kernels moves, and see which of them are waste;
# - fuse the neighbours of a product into its epilogue;
# - compute two products in one loop;
# - say where fusion stops, and when it is worth the trouble.

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
from collections.abc import Callable

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from ffn_tutorial.kernels.tiles import grouped_tile
from torch import Tensor

from ffn_tutorial.course import pictures

# %% [markdown]
# ## The formula
#
# ```python
# h = rmsnorm(x, w_norm, eps)
# out = x + (silu(h @ w_gate) * (h @ w_up)) @ w_down
# ```
#
# There are `T` tokens. Each is a row of `H` values, the model's **hidden** width. Inside the block
# the rows grow to the **intermediate** width `I`, which is often about three times `H`.
#
# | Tensor | Shape |
# |---|---|
# | `x`, `h`, `out` | `(T, H)` |
# | `w_norm` | `(H,)` |
# | `w_gate`, `w_up` | `(H, I)` |
# | `w_down` | `(I, H)` |
#
# The `x` that is added at the end is the **residual**. Thanks to it, the block makes a correction
# to its input, and does not replace it.

# %%
pictures.diagram("gated_ffn")

# %% [markdown]
# Here is one token, with `H = 2`, `I = 3` and `eps = 0`. Each line can be checked by hand.

# %%
x = torch.tensor([[3.0, -3]])
w_norm = torch.tensor([1.0, 2])
w_gate = torch.tensor([[2.0, 2, -3], [0, 1, 1]])
w_up = torch.tensor([[10.0, 4, 0], [0, -3, -5]])
w_down = torch.tensor([[1.0, 0], [1, 1], [0, 1]])

h = F.rms_norm(x, (2,), w_norm, eps=0.0)  # the RMS of x is 3
gate, up = h @ w_gate, h @ w_up
activated = F.silu(gate)
gated = activated * up
down = gated @ w_down
out = x + down

names = "h", "gate", "up", "activated", "gated", "down", "out"
for name, values in zip(names, (h, gate, up, activated, gated, down, out), strict=True):
    print(f"{name:>9}", *(f"{value:6.2f}" for value in values[0].tolist()))

# %% [markdown]
# ## The parts
#
# We want to measure what fusion gains, and nothing else. So every product in this lesson uses the
# same tile and the same tile order. That rules out `ft.matmul`, which picks a tile for each shape,
# and on some GPUs a different kernel.
#
# The next cell is the matmul of lessons 02 and 03, cut into two `@triton.jit` helpers so that we
# can use it again. Read it closely: you will build on it twice.
#
# - `my_tile` says which rows and columns of the output this program owns. `rows` is a column of
#   indices and `cols` is a row of them, so `rows * N + cols` is the whole tile's offsets.
# - `tile_product` runs the K loop, and returns that tile of `a @ b` in fp32.
#
# `tile_for(a)` gives the launch's settings, and `**` passes them as keyword arguments. A T4 without
# its tensor cores needs a smaller tile, so the grid is a function of the tile, as in lesson 03.
# `a.new_empty(shape)` allocates a tensor with the dtype and device of `a`.
#
# To keep the kernels short, **all tensors in this lesson are contiguous, and fp16 or bf16.** A
# row's stride is then just its length.


# %%
def tile_for(a: Tensor) -> dict:
    m, k = (128, 64) if ft.course.has_tensor_cores(a) else (64, 16)
    return {"BLOCK_M": m, "BLOCK_N": 64, "BLOCK_K": k, "num_warps": 8, "num_stages": 3}


def tile_grid(M: int, N: int) -> Callable:
    """One program for each tile of an (M, N) output."""
    return lambda tile: (triton.cdiv(M, tile["BLOCK_M"]) * triton.cdiv(N, tile["BLOCK_N"]),)


@triton.jit
def my_tile(M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    tile_m, tile_n = grouped_tile(tl.program_id(0), tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N), 8)
    rows = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]  # (BLOCK_M, 1)
    cols = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]  # (1, BLOCK_N)
    return rows, cols


@triton.jit
def tile_product(
    a_ptr, b_ptr, rows, cols, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        offs_k = start + tl.arange(0, BLOCK_K)
        a_mask = (rows < M) & (offs_k[None, :] < K)
        b_mask = (offs_k[:, None] < K) & (cols < N)
        a = tl.load(a_ptr + rows * K + offs_k[None, :], mask=a_mask, other=0.0)
        b = tl.load(b_ptr + offs_k[:, None] * N + cols, mask=b_mask, other=0.0)
        acc = tl.dot(a, b, acc)  # acc + a @ b
    return acc


@triton.jit
def product_kernel(
    a_ptr, b_ptr, out_ptr, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    rows, cols = my_tile(M, N, BLOCK_M, BLOCK_N)
    acc = tile_product(a_ptr, b_ptr, rows, cols, M, N, K, BLOCK_M, BLOCK_N, BLOCK_K)
    tl.store(out_ptr + rows * N + cols, acc, mask=(rows < M) & (cols < N))


def product(a: Tensor, b: Tensor) -> Tensor:
    (M, K), N = a.shape, b.shape[1]
    out = a.new_empty((M, N))
    product_kernel[tile_grid(M, N)](a, b, out, M, N, K, **tile_for(a))
    return out


# %% [markdown]
# The norm and the addition come from the package: `ft.rmsnorm` and `ft.vector_add`. That leaves
# SiLU and the multiplication. One small kernel serves for both, with the operation passed as a
# constexpr function, as in lesson 06. SiLU has no second input, so its launcher passes `None` for
# `b_ptr`. Triton treats `None` as a constexpr: the `if` is decided when the kernel is compiled, and
# costs nothing.


# %%
@triton.jit
def silu_of(a):
    return a * tl.sigmoid(a)


@triton.jit
def times(a, b):
    return a * b


@triton.jit
def elementwise_kernel(out_ptr, a_ptr, b_ptr, n, OPERATION: tl.constexpr, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(a_ptr + offs, mask=offs < n).to(tl.float32)
    if b_ptr is None:
        result = OPERATION(a)
    else:
        result = OPERATION(a, tl.load(b_ptr + offs, mask=offs < n).to(tl.float32))
    tl.store(out_ptr + offs, result, mask=offs < n)


def elementwise(operation: triton.JITFunction, a: Tensor, b: Tensor | None = None) -> Tensor:
    out, n = torch.empty_like(a), a.numel()
    elementwise_kernel[(triton.cdiv(n, 1024),)](out, a, b, n, OPERATION=operation, BLOCK=1024)
    return out


# %% [markdown]
# ### Exercise 1: the block in seven launches
#
# Assemble the block from these parts. You write no kernel, and PyTorch does no arithmetic.
#
# | Call | Returns |
# |---|---|
# | `ft.rmsnorm(a, weight, eps)` | the RMSNorm of `a` |
# | `product(a, b)` | `a @ b` |
# | `elementwise(silu_of, a)` | `silu(a)` |
# | `elementwise(times, a, b)` | `a * b` |
# | `ft.vector_add(a, b)` | `a + b` |
#
# `ffn_steps(x, w_norm, w_gate, w_up, w_down, eps)` returns the result of every launch, as the tuple
# `(h, gate, up, activated, gated, down, out)`. The names are those of the one-token example.
#
# - The shapes are those in the table at the top. `T`, `H` and `I` can be any positive sizes.
# - Each result has the dtype of `x`. Use at most seven launches.
#
# Why keep them all? A wrong `out` says only that something is wrong. With every step in hand you
# can find the *first* one that is, and so can the checker. Keep a version like this beside any
# kernel that you fuse.


# %%
def ffn_steps(
    x: Tensor, w_norm: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor, eps: float
) -> tuple[Tensor, ...]:
    ### BEGIN SOLUTION
    h = ft.rmsnorm(x, w_norm, eps)
    up = product(h, w_up)
    gate = product(h, w_gate)
    activated = elementwise(silu_of, gate)
    gated = elementwise(times, activated, up)
    down = product(gated, w_down)
    out = ft.vector_add(x, down)
    return h, gate, up, activated, gated, down, out
    ### END SOLUTION


def ffn_in_seven(*inputs: Tensor | float) -> Tensor:
    return ffn_steps(*inputs)[-1]


# %%
ft.course.check("ffn_steps", ffn_steps)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Each box in the diagram is one line. Each arrow that enters a box is one of its arguments.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# `x` is used twice, and so is `h`. Give every result a name of its own.
#
# </details>
#
# ## Count the bytes
#
# A launch gets its inputs from memory and leaves its output there. Registers do not outlive it. So
# every arrow between two boxes is a tensor that is written, and then read back.
#
# Call a `(T, H)` tensor **narrow** and a `(T, I)` tensor **wide**, and count how many each launch
# moves. We leave out the weights, which must be read whatever we do.
#
# | Launch | Reads | Writes | Narrow | Wide |
# |---|---|---|---|---|
# | norm | `x` | `h` | 2 | |
# | up product | `h` | `up` | 1 | 1 |
# | gate product | `h` | `gate` | 1 | 1 |
# | SiLU | `gate` | `activated` | | 2 |
# | multiply | `activated`, `up` | `gated` | | 3 |
# | down product | `gated` | `down` | 1 | 1 |
# | add | `x`, `down` | `out` | 3 | |
# | **total** | | | **8** | **8** |
#
# This counts each tensor once for each launch. A product really loads its inputs many times, and
# relies on the cache for the repeats (lesson 03). So take the count as a model, to be checked by
# measuring.
#
# To **fuse** two launches is to do their work in one. A tensor that only passed from one to the
# other then stays in registers. The picture has a switch for each of the four fusions in this
# lesson. Turn them all off, then on one at a time. Which saves the most? Then move the slider down
# to one token, and see what is left to save.

# %%
pictures.ffn_fusion(tokens=16384, hidden=576, intermediate=1536)

# %% [markdown]
# ## Step 1: SiLU and multiply together
#
# You know this one from lesson 06. `activated` no longer exists in memory, which saves one write
# and one read of a wide tensor. **Six launches: 8 narrow, 6 wide.**
#
# A faster block is of no use if it is wrong, so we compare each step with the formula in float64.


# %%
@triton.jit
def silu_then_times(gate, up):
    return silu_of(gate) * up


def ffn_in_six(
    x: Tensor, w_norm: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor, eps: float
) -> Tensor:
    h = ft.rmsnorm(x, w_norm, eps)
    gated = elementwise(silu_then_times, product(h, w_gate), product(h, w_up))
    return ft.vector_add(x, product(gated, w_down))


def random_block(T: int, H: int, width: int, dtype: torch.dtype) -> list[Tensor]:
    """x and the four weights, scaled so that every step's values are of ordinary size."""
    torch.manual_seed(0)
    weights = [torch.randn(k, n) / k**0.5 for k, n in [(H, width), (H, width), (width, H)]]
    return [t.to(DEVICE, dtype) for t in (torch.randn(T, H), 0.5 + torch.rand(H), *weights)]


def error_of(block: Callable, tensors: list[Tensor], formula: Callable = ft.reference.ffn) -> float:
    expected = formula(*(t.double() for t in tensors), 1e-6)
    return float((block(*tensors, 1e-6) - expected).norm() / expected.norm())


small_block = random_block(20, 200, 300, torch.float16)
print("within 0.2% of the formula:", error_of(ffn_in_six, small_block) < 0.002)

# %% [markdown]
# ## Step 2: the residual in the down product
#
# The down product writes a tile of `down`, and the last launch reads it back only to add `x`.
# Instead, the product can load the matching tile of `x` and add it before it stores. This is an
# **epilogue**, as in lesson 04: work done on the accumulator, between the K loop and the store.
#
# The bias in lesson 04 was one row, shared by all rows of the tile. The residual has the shape of
# the output, so it is loaded with the offsets and the mask of the store. **Five launches: 6 narrow,
# 6 wide.**


# %%
@triton.jit
def product_plus_kernel(
    a_ptr, b_ptr, residual_ptr, out_ptr, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    rows, cols = my_tile(M, N, BLOCK_M, BLOCK_N)
    acc = tile_product(a_ptr, b_ptr, rows, cols, M, N, K, BLOCK_M, BLOCK_N, BLOCK_K)
    offs, mask = rows * N + cols, (rows < M) & (cols < N)
    acc += tl.load(residual_ptr + offs, mask=mask).to(tl.float32)  # the epilogue
    tl.store(out_ptr + offs, acc, mask=mask)


def product_plus(a: Tensor, b: Tensor, residual: Tensor) -> Tensor:
    (M, K), N = a.shape, b.shape[1]
    out = a.new_empty((M, N))
    product_plus_kernel[tile_grid(M, N)](a, b, residual, out, M, N, K, **tile_for(a))
    return out


def ffn_in_five(
    x: Tensor, w_norm: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor, eps: float
) -> Tensor:
    h = ft.rmsnorm(x, w_norm, eps)
    gated = elementwise(silu_then_times, product(h, w_gate), product(h, w_up))
    return product_plus(gated, w_down, x)


print("within 0.2% of the formula:", error_of(ffn_in_five, small_block) < 0.002)

# %% [markdown]
# ## Step 3: SiLU and multiply in the gate product
#
# Why did that work? One element of the sum needs just one element of the product, and the program
# that computed that element still holds it. The rule is general: **any elementwise step that
# follows a product can be its epilogue.**
#
# SiLU and the multiplication are elementwise too. If `up` is computed first, the gate product can
# finish the job, and `gate` never goes to memory. **Four launches: 6 narrow, 4 wide.**
#
# ### Exercise 2: a gating epilogue
#
# Fill in the epilogue and the store. `gate_with_epilogue(h, w_gate, up)` returns
# `silu(h @ w_gate) * up`, in one launch.
#
# - `h` is `(M, K)`, `w_gate` is `(K, N)`, and `up` and the result are `(M, N)`. These are the
#   matmul's names for the sizes: here `M` is `T`, `K` is `H`, and `N` is `I`.
# - The sizes are any positive numbers. The tensors are contiguous, and all fp16 or all bf16.


# %%
@triton.jit
def gate_with_epilogue_kernel(
    h_ptr, w_gate_ptr, up_ptr, out_ptr, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    rows, cols = my_tile(M, N, BLOCK_M, BLOCK_N)
    gate = tile_product(h_ptr, w_gate_ptr, rows, cols, M, N, K, BLOCK_M, BLOCK_N, BLOCK_K)
    ### BEGIN SOLUTION
    offs, mask = rows * N + cols, (rows < M) & (cols < N)
    up = tl.load(up_ptr + offs, mask=mask).to(tl.float32)
    tl.store(out_ptr + offs, silu_of(gate) * up, mask=mask)
    ### END SOLUTION


def gate_with_epilogue(h: Tensor, w_gate: Tensor, up: Tensor) -> Tensor:
    (M, K), N = h.shape, w_gate.shape[1]
    out = h.new_empty((M, N))
    gate_with_epilogue_kernel[tile_grid(M, N)](h, w_gate, up, out, M, N, K, **tile_for(h))
    return out


def ffn_in_four(
    x: Tensor, w_norm: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor, eps: float
) -> Tensor:
    h = ft.rmsnorm(x, w_norm, eps)
    gated = gate_with_epilogue(h, w_gate, product(h, w_up))
    return product_plus(gated, w_down, x)


# %%
ft.course.check("gate_with_epilogue", gate_with_epilogue)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# `up` has the shape of the output, just as the residual had in step 2.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# `gate` is already a tile of fp32 values, and your kernel can call `silu_of`.
#
# </details>
#
# ## Step 4: both products in one loop
#
# `up` still goes out to memory and comes back. Look at what a tile of each product needs:
#
# | To compute | A program reads |
# |---|---|
# | `gate[rows, cols]` | `h[rows, :]` and `w_gate[:, cols]` |
# | `up[rows, cols]` | `h[rows, :]` and `w_up[:, cols]` |
#
# They need the same rows of `h`. So let one program compute both tiles, in **two accumulators**. On
# each turn of the K loop it loads one block of `h`, and uses it twice. When the loop ends, the
# matching tiles of gate and up are both in its registers. **Three launches: 5 narrow, 2 wide.**
#
# ### Exercise 3: the gated product
#
# Write the kernel and its launcher. `gated_product(h, w_gate, w_up)` returns
# `silu(h @ w_gate) * (h @ w_up)`, in one launch.
#
# - `h` is `(M, K)`, both weights are `(K, N)`, and the result is `(M, N)`.
# - The sizes are any positive numbers. The tensors are contiguous, and all fp16 or all bf16.
# - Accumulate in fp32, and return the dtype of `h`.
#
# The checker accepts any tile. Launch with `tile_for` all the same, so that the measurement below is
# fair.


# %%
@triton.jit
def gated_product_kernel(
    h_ptr, w_gate_ptr, w_up_ptr, out_ptr, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    ### BEGIN SOLUTION
    rows, cols = my_tile(M, N, BLOCK_M, BLOCK_N)
    gate = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    up = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        offs_k = start + tl.arange(0, BLOCK_K)
        h_mask = (rows < M) & (offs_k[None, :] < K)
        w_offs, w_mask = offs_k[:, None] * N + cols, (offs_k[:, None] < K) & (cols < N)
        h = tl.load(h_ptr + rows * K + offs_k[None, :], mask=h_mask, other=0.0)
        w_gate = tl.load(w_gate_ptr + w_offs, mask=w_mask, other=0.0)
        w_up = tl.load(w_up_ptr + w_offs, mask=w_mask, other=0.0)
        gate = tl.dot(h, w_gate, gate)
        up = tl.dot(h, w_up, up)
    tl.store(out_ptr + rows * N + cols, silu_of(gate) * up, mask=(rows < M) & (cols < N))
    ### END SOLUTION


def gated_product(h: Tensor, w_gate: Tensor, w_up: Tensor) -> Tensor:
    ### BEGIN SOLUTION
    (M, K), N = h.shape, w_gate.shape[1]
    out = h.new_empty((M, N))
    gated_product_kernel[tile_grid(M, N)](h, w_gate, w_up, out, M, N, K, **tile_for(h))
    return out
    ### END SOLUTION


def ffn_in_three(
    x: Tensor, w_norm: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor, eps: float
) -> Tensor:
    h = ft.rmsnorm(x, w_norm, eps)
    return product_plus(gated_product(h, w_gate, w_up), w_down, x)


# %%
ft.course.check("gated_product", gated_product)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Calling `tile_product` twice gives the right values, and is a fine first version. But it runs two
# loops, and loads every block of `h` twice. Once that passes, write one loop, starting from the
# body of `tile_product`.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# One turn has three loads and two `tl.dot`s. The two weights have the same shape, so they can share
# their offsets and their mask. Until the loop ends, the accumulators hold only partial sums.
#
# </details>
#
# ## Measure each step
#
# First, the widths of a small model, SmolLM2-135M, with a large batch of tokens. These are the
# sizes in the picture above. The three products are the same arithmetic in every bar, so the
# TFLOP/s figures can be compared directly.


# %% tags=["nbval-ignore-output"]
def ffn_in_pytorch(
    x: Tensor, w_norm: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor, eps: float
) -> Tensor:
    h = F.rms_norm(x, w_norm.shape, w_norm, eps)
    return x + (F.silu(h @ w_gate) * (h @ w_up)) @ w_down


def measure_steps(key: str, T: int, H: int, width: int) -> None:
    blocks = {
        "eager PyTorch": ffn_in_pytorch,
        "7 launches": ffn_in_seven,
        "6: SiLU with multiply": ffn_in_six,
        "5: residual in the down product": ffn_in_five,
        "4: gating in the gate product": ffn_in_four,
        "3: both products in one loop": ffn_in_three,
        "ft.ffn": ft.ffn,
    }

    def workload(dtype: torch.dtype) -> dict:
        tensors = random_block(T, H, width, dtype)
        return {name: lambda block=block: block(*tensors, 1e-6) for name, block in blocks.items()}

    ft.course.measure(
        key,
        workload,
        title=f"The FFN on {T} tokens, {H} → {width}",
        needs={
            "7 launches": "ffn_steps",
            "4: gating in the gate product": "gate_with_epilogue",
            "3: both products in one loop": "gated_product",
        },
        flops=3 * 2 * T * H * width,
    )


measure_steps("07/small_model", T=16384, H=576, width=1536)

# %% [markdown]
# What to look for:
#
# - **From 7 down to 3.** These bars share one tile, so their differences come from fusion. Does
#   each gain follow the bytes saved? Steps 1 and 3 each save two wide tensors, and step 2 two
#   narrow ones.
# - **Step 4 changes more than the bytes.** There are half as many programs for gate and up, and
#   each holds two accumulators and a third block of input. It loads less for each `tl.dot`, but it
#   needs more registers and shared memory, so fewer programs can run at once. It can gain more than
#   the count suggests, or even lose.
# - **Eager PyTorch** also takes seven steps, but its products come from cuBLAS, NVIDIA's tuned
#   library. Its distance from "7 launches" is mostly the quality of the product kernel. On a T4
#   whose tensor cores `setup()` could not turn on, that distance is very large.
# - **`ft.ffn`** fuses in the same way, and also picks its tiles to suit the GPU and the shape. On an
#   H100 it uses a different product kernel. Its distance from the three launches above it is tuning,
#   and not fusion.
#
# Now a wider model. The arithmetic grows with `H × I`, and the bytes that we saved grow only with
# `H` and `I` themselves. What do you expect?

# %% tags=["nbval-ignore-output"]
measure_steps("07/wide_model", T=2048, H=2048, width=8192)

# %% [markdown]
# The products now take a larger share of the time, and fusion does not remove any of their
# arithmetic. Look for smaller steps between the bars, relative to their length. If eager PyTorch
# beats the three launches here, nothing is broken: seven launches with excellent products can beat
# three with ordinary ones. To win you need both, and lessons 09 and 12 supply the other half.
#
# Fusion also saves memory, at any width. The seven launches allocate four wide tensors, and the
# three launches allocate one.
#
# ### Exercise 4: find the bug
#
# Not every model puts its norm first. OLMo 2 takes the products of `x` itself, and normalises what
# comes out of them:
#
# ```python
# down = (silu(x @ w_gate) * (x @ w_up)) @ w_down
# out = x + rmsnorm(down, w_norm, eps)
# ```
#
# You need not write a kernel to get step 2's fusion: `ft.matmul(a, b, residual=r)` returns
# `a @ b + r` in one launch. This version of the block uses it. Its author tested it on a new layer,
# whose `w_down` starts at zero and whose norm's weight is all ones, and thought the result close
# enough. With weights more like a trained model's, it is far off.


# %%
def faulty_post_norm_ffn(
    x: Tensor, w_norm: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor, eps: float
) -> Tensor:
    gated = elementwise(silu_then_times, product(x, w_gate), product(x, w_up))
    down = ft.matmul(gated, w_down, residual=x)
    return ft.rmsnorm(down, w_norm, eps)


def post_norm_in_pytorch(
    x: Tensor, w_norm: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor, eps: float
) -> Tensor:
    down = (F.silu(x @ w_gate) * (x @ w_up)) @ w_down
    return x + F.rms_norm(down, w_norm.shape, w_norm, eps)


x, w_norm, w_gate, w_up, w_down = small_block
tests = {
    "the author's test": [x, torch.ones_like(w_norm), w_gate, w_up, torch.zeros_like(w_down)],
    "learned weights": small_block,
}
for name, tensors in tests.items():
    print(f"{name}: off by {error_of(faulty_post_norm_ffn, tensors, post_norm_in_pytorch):.0%}")

# %% [markdown]
# Write the repaired block. `post_norm_ffn(x, w_norm, w_gate, w_up, w_down, eps)` returns this
# formula's `out`, in the dtype of `x`. The inputs are as in exercise 1.
#
# Use at most six launches, and let PyTorch do no arithmetic. Once exercise 3 has passed, see whether
# you can do it in four.


# %%
def post_norm_ffn(
    x: Tensor, w_norm: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor, eps: float
) -> Tensor:
    ### BEGIN SOLUTION
    gated = elementwise(silu_then_times, product(x, w_gate), product(x, w_up))
    down = ft.matmul(gated, w_down)  # no residual here: the norm stands between it and the addition
    return ft.vector_add(x, ft.rmsnorm(down, w_norm, eps))
    ### END SOLUTION


# %%
ft.course.check("post_norm_ffn", post_norm_ffn)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Every kernel here is right. Write down the formula that these three lines compute, and set it
# beside the one above.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# An epilogue can take only the step that comes *straight* after its product. Which step is that
# here? One fusion has to be undone.
#
# </details>
#
# ## Why stop at three?
#
# **The down product cannot be an epilogue.** One element of `down` needs a whole row of `gated`,
# and that row was computed by many different programs. They cannot wait for each other inside a
# launch. The end of the launch is what guarantees that all of them have finished.
#
# **The norm could be folded in, but there is little to gain.** It would save two narrow tensors,
# and every program along a row of tiles would work out the same RMS again. The trade changes when
# there is just one token. Each launch is then so short that starting it is a good part of its time.
#
# ## The package's kernel
#
# `ft.ffn(x, w_norm, w_gate, w_up, w_down, eps, activation)` is the finished block. This is its
# portable gated product, the one that runs on any GPU:

# %%
ft.course.show_source("ffn")

# %% [markdown]
# It is your kernel from exercise 3, with these additions:
#
# - **Any activation**, as a constexpr function.
# - **Strides for the weights.** `nn.Linear` stores its weight as `(I, H)`, so you pass
#   `linear.weight.T`, which is a view, and nothing is copied.
# - **Gate and up can be kept.** Training needs them again for the backward pass (lesson 10).
# - **fp32 inputs and 64-bit offsets.** `dot` is the package's wrapper for `tl.dot`.
#
# `do_not_specialize` tells Triton that one compiled version must serve any `M`, so that a new
# number of tokens seldom has to wait for the compiler.
#
# ## Recap
#
# | Launches | What was fused | Narrow tensors moved | Wide tensors moved |
# |---|---|---|---|
# | 7 | nothing | 8 | 8 |
# | 6 | SiLU with the multiplication | 8 | 6 |
# | 5 | the residual into the down product | 6 | 6 |
# | 4 | the gating into the gate product | 6 | 4 |
# | 3 | the gate and up products | 5 | 2 |
#
# - Fusion removes the trips to memory between launches. It removes no arithmetic.
# - An elementwise step straight after a product can be its epilogue. A step that needs other
#   programs' results cannot, and nor can any step after that one.
# - To see what one change gains, change one thing and measure.
#
# **Question 1.** A model with `H = 4096` and `I = 14336` generates text one token at a time, in
# bf16. How many bytes do the four fusions save in one block, and how does that compare with the
# weights?
#
# <details><summary>Answer</summary>
#
# They save 3 narrow and 6 wide tensors of one row each: (3 × 4096 + 6 × 14336) × 2 bytes, which is
# about 0.2 MB. The three matrices are 3 × 4096 × 14336 × 2 bytes, or 352 MB. With one token, the
# job is to read the weights at full speed, and what fusion saves is launches. A tile of 128 rows is
# also a poor fit for a single row. Lesson 09 comes back to this.
#
# </details>
#
# **Question 2.** The seven-launch block and the three-launch block do not agree to the last bit.
# Which is likely to be closer to the float64 result?
#
# <details><summary>Answer</summary>
#
# The fused one. Every tensor that goes to memory is rounded to 16 bits on the way. With three
# launches, `gate`, `up`, `activated` and `down` stay in fp32 registers and are never rounded that
# far. You can check: compare `error_of(ffn_in_seven, small_block)` with
# `error_of(ffn_in_three, small_block)`.
#
# </details>
#
# You have built one half of a transformer layer. The other half, attention, turns on a reduction
# with a mask: [08 · Masked softmax](08_masked_softmax.ipynb).
