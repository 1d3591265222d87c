# %% [markdown]
# # 02 · Tiled matmul
#
# Nearly all of a transformer's arithmetic is matrix multiplication, or **matmul**. PyTorch hands it
# to cuBLAS, NVIDIA's library, which is very fast but closed: you cannot add your own steps to its
# kernels. Once you have a matmul of your own, you can. Lessons 03, 04 and 07 all build on the one
# that you write here.
#
# After this lesson you will be able to:
#
# - use strides to read any matrix, transposed or sliced, with no copy;
# - build two-dimensional blocks of pointers, and mask them;
# - loop inside a kernel, adding into an accumulator;
# - write a matmul for any shape, and say why it works in tiles;
# - multiply a whole batch of matrices in one launch.

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
import torch
import triton
import triton.language as tl

# %% [markdown]
# ## The job
#
# `a` has shape `(M, K)`, `b` has shape `(K, N)`, and their product `c` has shape `(M, N)`:
#
# $$c_{mn} = \sum_{k=0}^{K-1} a_{mk}\, b_{kn}$$
#
# Each output is a row of `a` times a column of `b`. Here `M = 2`, `K = 3` and `N = 2`, and the top
# left output is $1 \cdot 1 + 2 \cdot 0 + 3 \cdot 2 = 7$:
#
# $$\begin{bmatrix} 1 & 2 & 3 \\ 4 & 5 & 6 \end{bmatrix}
#   \begin{bmatrix} 1 & 0 \\ 0 & 1 \\ 2 & 1 \end{bmatrix} =
#   \begin{bmatrix} 7 & 5 \\ 16 & 11 \end{bmatrix}$$
#
# We will get there in three steps: reach a piece of a matrix, loop along `K`, then put the two
# together.
#
# ## Step 1: strides
#
# Memory has one dimension, and a kernel gets only a pointer. So where is `x[i, j]`? PyTorch keeps a
# **stride** for each dimension: how many elements to skip in memory for one step along it.
#
# $$\text{offset of } x_{ij} = i \times \text{stride}_0 + j \times \text{stride}_1$$
#
# A transpose or a slice moves no data. It is a **view**: the same memory with other strides.

# %%
ft.course.pictures.diagram("strides")

# %%
x = torch.arange(12).view(3, 4)  # each element's value is its own offset
for name, view in {"x": x, "x.T": x.T, "x[:, ::2]": x[:, ::2]}.items():
    down, right = view.stride()
    print(f"{name:9} [2, 1] is at 2 * {down} + 1 * {right} = {view[2, 1].item()}")

# %% [markdown]
# A kernel that takes the strides as arguments can read all three. This matters in practice:
# `nn.Linear` computes `x @ weight.T`, so the commonest `b` of all is a transposed view.
#
# ### Two-dimensional blocks
#
# A **tile** is a rectangular piece of a matrix. To get its offsets, we apply the formula to a range
# of rows and a range of columns at once, by broadcasting. `rows[:, None]` is a column, and
# `cols[None, :]` is a row. Adding them gives every pair. Here it is in PyTorch, for a 2 × 4 tile of
# a matrix with 3 rows and 6 columns:

# %%
rows = 2 + torch.arange(2)
cols = 4 + torch.arange(4)
print(rows[:, None] * 6 + cols[None, :] * 1)
print((rows[:, None] < 3) & (cols[None, :] < 6))

# %% [markdown]
# This tile hangs over both the bottom and the right edge, so its mask needs two conditions. Why not
# simply keep the offsets below 18, the number of elements? Take row 1, column 6, which does not
# exist. Its offset is 12, and that is a real element: the first of the next row. A lane that runs
# off the right edge often stays inside the tensor, and quietly uses the wrong data. **In two
# dimensions, mask the row and column indices, and not the offsets.**
#
# The same expressions work on Triton's blocks. Each side of a block must be a power of two.
#
# To give each tile a program, use a grid with two axes, such as `(3, 5)`. That starts 15 programs.
# `tl.program_id(0)` runs from 0 to 2, and `tl.program_id(1)` from 0 to 4.
#
# ### Exercise 1: copy a matrix, tile by tile
#
# Fill in the kernel so that `tiled_copy(x)` returns a contiguous copy of `x`. It is `x.contiguous()`,
# except that it always copies.
#
# `x` has shape `(M, N)`, for any sizes from 1 up, and any strides. It is fp32 or fp16. A stride's
# name says which tensor and which dimension it belongs to: `stride_xm` is one step along `M` in `x`.


# %%
@triton.jit
def copy_kernel(
    x_ptr, out_ptr, M, N, stride_xm, stride_xn, stride_om, stride_on,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    offs_m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)  # this tile's rows
    offs_n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)  # this tile's columns
    ### BEGIN SOLUTION
    mask = (offs_m[:, None] < M) & (offs_n[None, :] < N)
    x_ptrs = x_ptr + offs_m[:, None] * stride_xm + offs_n[None, :] * stride_xn
    out_ptrs = out_ptr + offs_m[:, None] * stride_om + offs_n[None, :] * stride_on
    tl.store(out_ptrs, tl.load(x_ptrs, mask=mask), mask=mask)
    ### END SOLUTION


def tiled_copy(x: torch.Tensor) -> torch.Tensor:
    M, N = x.shape
    out = torch.empty((M, N), dtype=x.dtype, device=x.device)
    grid = (triton.cdiv(M, 16), triton.cdiv(N, 16))
    copy_kernel[grid](x, out, M, N, *x.stride(), *out.stride(), BLOCK_M=16, BLOCK_N=16)
    return out


# %%
ft.course.check("tiled_copy", tiled_copy)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# You need two blocks of pointers, because `x` and `out` have different strides. One mask serves
# both.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Follow the PyTorch cell above. `offs_m` plays the part of `rows`, and the strides take the place
# of 6 and 1.
#
# </details>
#
# Here it is on a transposed matrix. The strides of the two tensors differ, yet each program should
# touch the same tile of both.

# %%
ft.course.pictures.trace(tiled_copy, torch.randn(40, 26).T)

# %% [markdown]
# ## Step 2: the K loop
#
# Why work in tiles? Suppose that each program made one element of `c`. It would load $2K$ values
# and do $2K$ flops: one flop for each value loaded. Lesson 00 showed that such a kernel only waits
# for memory.
#
# Now let a program make a $B \times B$ tile of `c`. It loads $B$ rows of `a` and $B$ columns of
# `b`, which is $2BK$ values, and does $2B^2K$ flops. That is **$B$ flops for each value loaded**,
# because each value is used $B$ times. A large enough tile makes the kernel compute-bound.
#
# But $B$ whole rows do not fit in an SM when `K` is in the thousands. So we cut the sum into
# pieces, `BLOCK_K` terms at a time. For the example above, with pieces of two:
#
# $$\begin{bmatrix} 1 & 2 \\ 4 & 5 \end{bmatrix} \begin{bmatrix} 1 & 0 \\ 0 & 1 \end{bmatrix} +
#   \begin{bmatrix} 3 \\ 6 \end{bmatrix} \begin{bmatrix} 2 & 1 \end{bmatrix} =
#   \begin{bmatrix} 1 & 2 \\ 4 & 5 \end{bmatrix} + \begin{bmatrix} 6 & 3 \\ 12 & 6 \end{bmatrix} =
#   \begin{bmatrix} 7 & 5 \\ 16 & 11 \end{bmatrix}$$
#
# Each piece is a small matmul. The program keeps their running sum in a block called the
# **accumulator**, and stores it once, at the end.

# %%
ft.course.pictures.diagram("tile_product")

# %% [markdown]
# That needs a loop inside the kernel. Here is one on its own. A single program walks along a vector
# and adds its blocks together.


# %%
@triton.jit
def add_blocks_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.arange(0, BLOCK)
    x_ptrs = x_ptr + offs
    acc = tl.zeros((BLOCK,), dtype=tl.float32)
    for start in range(0, n, BLOCK):
        acc += tl.load(x_ptrs, mask=start + offs < n, other=0.0)
        x_ptrs += BLOCK  # every pointer moves on by one block
    tl.store(out_ptr + offs, acc.to(out_ptr.dtype.element_ty))


def add_blocks(x: torch.Tensor) -> torch.Tensor:
    out = x.new_empty(4)
    add_blocks_kernel[(1,)](x, out, x.numel(), BLOCK=4)
    return out


# [0, 1, 2, 3] + [4, 5, 6, 7] + [8, 9, masked, masked]
print(add_blocks(torch.arange(10.0, device=DEVICE)).tolist())
ft.course.pictures.trace(add_blocks, torch.arange(10.0))

# %% [markdown]
# Move the **step** slider to follow the turns of the loop, and then the store.
#
# - `tl.zeros(shape, dtype)` makes the accumulator. A variable must keep its shape and dtype all
#   through a loop.
# - The loop's bound, `n`, may be an ordinary argument.
# - The mask changes from turn to turn. The masked lanes go into the sum, so they need `other=0.0`.
# - `out_ptr.dtype.element_ty` is the dtype that a pointer points to. Converting to it is optional
#   here, because `tl.store` would do that anyway.
#
# One more tool: **`tl.dot(a, b)`** multiplies a `(BLOCK_M, BLOCK_K)` block by a
# `(BLOCK_K, BLOCK_N)` block. Keep all three sizes at 16 or more. On a recent GPU it runs on the
# **tensor cores**, units that do nothing but multiply small matrices. The two blocks must share a
# dtype, and the result is fp32 even when they are fp16. Keep the accumulator in fp32 as well:
# adding that result to a half-precision one would change its dtype inside the loop.
#
# ### Exercise 2: one tile
#
# Fill in the loop so that `one_tile_matmul(a, b)` returns `a @ b`. `a` is `(16, K)` and `b` is
# `(K, 16)`, both contiguous, and both fp32 or both fp16. `K` is a multiple of 16. So the result is
# one tile, there is one program, and you need no masks.


# %%
@triton.jit
def one_tile_kernel(
    a_ptr, b_ptr, c_ptr, K, stride_am, stride_ak, stride_bk, stride_bn, BLOCK_K: tl.constexpr
):
    offs_m = tl.arange(0, 16)
    offs_n = tl.arange(0, 16)
    offs_k = tl.arange(0, BLOCK_K)
    a_ptrs = a_ptr + offs_m[:, None] * stride_am + offs_k[None, :] * stride_ak  # (16, BLOCK_K)
    b_ptrs = b_ptr + offs_k[:, None] * stride_bk + offs_n[None, :] * stride_bn  # (BLOCK_K, 16)
    acc = tl.zeros((16, 16), dtype=tl.float32)
    # Loop along K.
    ### BEGIN SOLUTION
    for _ in range(0, K, BLOCK_K):
        a = tl.load(a_ptrs)
        b = tl.load(b_ptrs)
        acc += tl.dot(a, b)
        a_ptrs += BLOCK_K * stride_ak
        b_ptrs += BLOCK_K * stride_bk
    ### END SOLUTION
    tl.store(c_ptr + offs_m[:, None] * 16 + offs_n[None, :], acc)


def one_tile_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    c = a.new_empty((16, 16))
    one_tile_kernel[(1,)](a, b, c, a.shape[1], *a.stride(), *b.stride(), BLOCK_K=16)
    return c


# %%
ft.course.check("one_tile_matmul", one_tile_matmul)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Each turn loads a tile of `a` and a tile of `b`, adds their product to `acc`, and moves both
# blocks of pointers along `K`.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# In `add_blocks_kernel`, one step along the vector was one element of memory. One step along `K` is
# a stride, and not the same stride for `a` as for `b`.
#
# </details>

# %%
ft.course.pictures.trace(one_tile_matmul, torch.randn(16, 48), torch.randn(48, 16))

# %% [markdown]
# ## Step 3: every tile, and ragged edges
#
# For the whole product, launch one program for each tile of `c`, as in Exercise 1. Each runs the
# loop of Exercise 2 on its own rows and columns.
#
# An edge is **ragged** when the size is not a multiple of the block. There are three sizes, so
# there are three such edges, and each tensor has two of them.
#
# | Block | Its rows must be below | Its columns must be below | Masked lanes |
# |---|---|---|---|
# | load from `a` | `M` | `K` | must hold 0 |
# | load from `b` | `K` | `N` | must hold 0 |
# | store to `c` | `M` | `N` | are not stored |
#
# The `K` edge is the one that people forget, and it does the most harm. A lane beyond `M` or `N`
# feeds only outputs that are never stored. A lane beyond `K` is added into real ones.
#
# ### Exercise 3: matmul
#
# Write the kernel and the launcher. `matmul(a, b)` returns a new tensor holding `a @ b`.
#
# - `a` is `(M, K)` and `b` is `(K, N)`, for any sizes from 1 up, with any strides.
# - Both are fp32, or both are fp16. The result has the same dtype. The sum is kept in fp32.
# - Neither input may change.
#
# `BLOCK_M = 64`, `BLOCK_N = 64` and `BLOCK_K = 32` work on any GPU. Add `num_warps=8` to the launch:
# it shares the tile among more threads, so that each one's part fits in its registers. Expect to run
# the checker more than once: it reports one mistake at a time.


# %%
@triton.jit
def matmul_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K,
    stride_am, stride_ak, stride_bk, stride_bn, stride_cm, stride_cn,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    ### BEGIN SOLUTION
    offs_m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    offs_k = tl.arange(0, BLOCK_K)
    in_m = offs_m[:, None] < M
    in_n = offs_n[None, :] < N

    a_ptrs = a_ptr + offs_m[:, None] * stride_am + offs_k[None, :] * stride_ak
    b_ptrs = b_ptr + offs_k[:, None] * stride_bk + offs_n[None, :] * stride_bn
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for k in range(0, K, BLOCK_K):
        in_k = k + offs_k < K
        a = tl.load(a_ptrs, mask=in_m & in_k[None, :], other=0.0)
        b = tl.load(b_ptrs, mask=in_k[:, None] & in_n, other=0.0)
        acc += tl.dot(a, b)
        a_ptrs += BLOCK_K * stride_ak
        b_ptrs += BLOCK_K * stride_bk

    c_ptrs = c_ptr + offs_m[:, None] * stride_cm + offs_n[None, :] * stride_cn
    tl.store(c_ptrs, acc, mask=in_m & in_n)
    ### END SOLUTION


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    ### BEGIN SOLUTION
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty((M, N))
    grid = (triton.cdiv(M, 64), triton.cdiv(N, 64))
    matmul_kernel[grid](
        a, b, c, M, N, K, *a.stride(), *b.stride(), *c.stride(),
        BLOCK_M=64, BLOCK_N=64, BLOCK_K=32, num_warps=8,
    )  # fmt: skip
    return c
    ### END SOLUTION


# %%
ft.course.check("matmul", matmul)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Take `offs_m`, `offs_n`, the grid and the store from Exercise 1. Take the pointers and the loop
# from Exercise 2. What is left to add is a mask on each of the two loads.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# `offs_k` always starts at 0, while the pointers move on. Which `k` indices is this turn really
# loading? `add_blocks_kernel` had the same problem.
#
# </details>
#
# <details><summary>Hint 3</summary>
#
# The `k` indices run across a tile of `a`, but down a tile of `b`. Each `[:, None]` and `[None, :]`
# in a mask should match the one in its pointers.
#
# </details>
#
# All three edges are ragged in this trace. Follow one program through its steps. Then move the
# program slider, and notice that several programs read the same strip of `a`. Lesson 03 makes use
# of that.

# %%
ft.course.pictures.trace(matmul, torch.randn(100, 80), torch.randn(80, 150))

# %% [markdown]
# One thing may surprise you on a GPU. Since the A100, `tl.dot` by default cuts fp32 inputs down to
# **TF32**, a format with about three decimal digits, so that the tensor cores can take them. The
# checker allows for this. `tl.dot(a, b, input_precision="ieee")` keeps every digit, and is slower.
#
# ### Exercise 4: find the bug, then add a batch
#
# This matmul is written a little differently: it works out its pointers afresh on each turn, which
# is fine. It stays in bounds, and it passed all of its author's tests.


# %%
@triton.jit
def faulty_matmul_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K, stride_am, stride_ak, stride_bk, stride_bn,
    BLOCK: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), dtype=c_ptr.dtype.element_ty)
    for start in range(0, K, BLOCK_K):
        ks = start + tl.arange(0, BLOCK_K)
        a_ptrs = a_ptr + rows * stride_am + ks[None, :] * stride_ak
        b_ptrs = b_ptr + ks[:, None] * stride_bk + cols * stride_bn
        a = tl.load(a_ptrs, mask=(rows < M) & (ks[None, :] < K), other=0.0)
        b = tl.load(b_ptrs, mask=(ks[:, None] < K) & (cols < N), other=0.0)
        total += tl.dot(a, b).to(total.dtype)
    tl.store(c_ptr + rows * N + cols, total, mask=(rows < M) & (cols < N))


def faulty_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty((M, N))
    grid = (triton.cdiv(M, 32), triton.cdiv(N, 32))
    faulty_matmul_kernel[grid](a, b, c, M, N, K, *a.stride(), *b.stride(), BLOCK=32, BLOCK_K=32)
    return c


# %% [markdown]
# Language models often have a few activations that are far larger than the rest. Here is a row like
# that, one large value and 4096 small ones, multiplied by a column of ones. The answer is their
# sum, $2048 + 4096 / 64 = 2112$.

# %%
row = torch.tensor([[2048.0] + [1 / 64] * 4096], device=DEVICE)
ones = torch.ones(4097, 1, device=DEVICE)
for dtype in (torch.float32, torch.float16):
    got = faulty_matmul(row.to(dtype), ones.to(dtype))
    print(f"{dtype}: the kernel gives {got.item()}")
print(f"2112 itself fits in fp16: {torch.tensor(2112.0).half().item()}")

# %% [markdown]
# Copy the kernel's body into the blank and correct it. Then teach it one thing more.
#
# Attention needs many small products at once, one for each of its heads. A launch for each would
# leave most of the GPU idle. A **batched matmul**, `torch.bmm` in PyTorch, does them all in one. The
# grid gets a third axis, and `tl.program_id(2)` says which product a program works on.
#
# `batched_matmul(a, b)` returns a new tensor `c`, with `c[i] = a[i] @ b[i]`, from one launch.
#
# - `a` is `(B, M, K)` and `b` is `(B, K, N)`, for any sizes from 1 up. `B` is at most 65,535, the
#   limit of a grid's third axis.
# - They may have any strides. `stride_ab` is one step along `B` in `a`. It is 0 if the whole batch
#   shares one matrix.
# - Both are fp32, or both are fp16. `c` has the same dtype, and is contiguous. The sum is kept in
#   fp32.


# %%
@triton.jit
def batched_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K,
    stride_ab, stride_am, stride_ak, stride_bb, stride_bk, stride_bn,
    BLOCK: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    ### BEGIN SOLUTION
    batch = tl.program_id(2)
    a_ptr += batch * stride_ab
    b_ptr += batch * stride_bb
    c_ptr += batch * M * N

    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    # In fp16, the next number after 2048 is 2050, so adding 0.5 changed nothing. Sum in fp32, and
    # let tl.store round once.
    total = tl.zeros((BLOCK, BLOCK), dtype=tl.float32)
    for start in range(0, K, BLOCK_K):
        ks = start + tl.arange(0, BLOCK_K)
        a_ptrs = a_ptr + rows * stride_am + ks[None, :] * stride_ak
        b_ptrs = b_ptr + ks[:, None] * stride_bk + cols * stride_bn
        a = tl.load(a_ptrs, mask=(rows < M) & (ks[None, :] < K), other=0.0)
        b = tl.load(b_ptrs, mask=(ks[:, None] < K) & (cols < N), other=0.0)
        total += tl.dot(a, b)
    tl.store(c_ptr + rows * N + cols, total, mask=(rows < M) & (cols < N))
    ### END SOLUTION


def batched_matmul(a: torch.Tensor, b: torch.Tensor, block: int = 32) -> torch.Tensor:
    (B, M, K), N = a.shape, b.shape[2]
    c = a.new_empty((B, M, N))
    grid = (triton.cdiv(M, block), triton.cdiv(N, block), B)
    batched_kernel[grid](a, b, c, M, N, K, *a.stride(), *b.stride(), BLOCK=block, BLOCK_K=16)
    return c


# %%
ft.course.check("batched_matmul", batched_matmul)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The bug first. Each turn of the loop adds about 0.5. Try `torch.tensor(2048.0).half() + 0.5` in a
# new cell. Rounding to fp16 once is harmless. How many times does this kernel round each output?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# The batch is one more index times its stride. Move each of the three pointers to the start of this
# program's matrix, and the rest of the kernel need not know. `c` has no stride argument: how far
# apart are its matrices?
#
# </details>
#
# ## How fast is it?
#
# A matmul does one multiply and one add for each term: $2MNK$ flops. A large one should be
# compute-bound, so its score is in TFLOP/s.
#
# First, test the claim that larger tiles are faster. This is Exercise 4's kernel on a batch of one,
# with three tile sizes. The flops are the same each time. Only the number of values loaded changes,
# and it halves each time the tile's side doubles.

# %% tags=["nbval-ignore-output"]
SIZE = 2048
TILES = {f"{side} × {side} tiles": side for side in (16, 32, 64)}


def tile_sizes(dtype: torch.dtype) -> dict:
    a, b = torch.randn(2, 1, SIZE, SIZE, device=DEVICE, dtype=dtype)
    return {name: lambda side=side: batched_matmul(a, b, side) for name, side in TILES.items()}


ft.course.measure(
    "02/tile-size",
    tile_sizes,
    title="A 2048 × 2048 × 2048 matmul, by tile size",
    needs=dict.fromkeys(TILES, "batched_matmul"),
    flops=2 * SIZE**3,
)

# %% [markdown]
# Look at how the time falls as the tile grows. It cannot fall for ever. The accumulator has to fit
# in registers, and the tiles of `a` and `b` pass through **shared memory**, a small, fast store
# inside each SM. A tile that is too large runs slowly, or fails with `out of resource`.
#
# Now Exercise 3's `matmul`, beside cuBLAS and the package's.


# %% tags=["nbval-ignore-output"]
def three_matmuls(dtype: torch.dtype) -> dict:
    a, b = torch.randn(2, 4096, 4096, device=DEVICE, dtype=dtype)
    return {
        "PyTorch (cuBLAS)": lambda: a @ b,
        "yours": lambda: matmul(a, b),
        "ft.matmul": lambda: ft.matmul(a, b),
    }


ft.course.measure(
    "02/matmul",
    three_matmuls,
    title="A 4096 × 4096 × 4096 matmul",
    needs={"yours": "matmul"},
    flops=2 * 4096**3,
)

# %% [markdown]
# Expect it to trail cuBLAS: it has one modest tile size and no tuning. Lessons 03 and 09 work on
# that gap. `ft.matmul` picks its tile by shape, and on an H100 it uses lesson 12's kernel. If you
# have a GPU, and `ft.course.has_tensor_cores(a)` is true for your fp16 inputs, try
# `BLOCK_M = BLOCK_N = 128` now, check it, and measure again.
#
# It can be false only on a T4, Colab's free GPU. Left alone, Triton does not use that GPU's tensor
# cores. `setup()` tries to turn them on, and the first cell says whether it did. Without them, both
# Triton kernels will be far behind cuBLAS, which is no fault in the code. Keep the small tile then. A
# large one **spills**: it overflows the registers into slow memory, and can take 30 times as long.
#
# ## The finished kernel
#
# This is the package's portable kernel, the one that runs on any GPU. Find your own in it: the
# offsets, the pointers, the loop and the store.

# %%
ft.course.show_source("matmul")

# %% [markdown]
# What it adds:
#
# - `grouped_tile` chooses which tile each program makes. That is lesson 03.
# - After the loop, it can add a bias, apply an activation and add a residual. That is lesson 04.
# - `do_not_specialize`, `M_MULTIPLE` and `WIDEN` are notes to the compiler, and change no result.
# - Its offsets are 64-bit, for matrices of more than $2^{31}$ elements.
# - Its `dot` is a thin wrapper round `tl.dot`. Given `acc` as a third argument, `tl.dot` adds the
#   product to it. `PRECISION` allows TF32 only where PyTorch's own setting does.
#
# ## Recap
#
# - An element's offset is the sum of each index times its stride. Pass the strides in, and views
#   need no copy.
# - `[:, None]` and `[None, :]` turn two ranges into a tile of pointers, or into its mask.
# - A program makes one tile of `c`. It loops along `K`, adding `tl.dot` into an fp32 accumulator.
# - Mask all three edges, and pad `K` with zeros.
# - Tiles are fast because each value that is loaded is used many times.
#
# **`M = 100`, `N = 150` and `K = 80`, with `BLOCK_M = BLOCK_N = 64` and `BLOCK_K = 32`. How many
# programs run, how many turns does each make, and how often is each element of `a` loaded?**
#
# <details><summary>Answer</summary>
#
# The grid is 2 × 3, so six programs run. Each makes three turns, and half of the last is masked.
# Each element of `a` is loaded three times: once for each column of tiles. You can see all this in
# the trace of Exercise 3.
#
# </details>
#
# **A model that writes one token at a time multiplies with `M = 1`. Can large tiles make that
# compute-bound?**
#
# <details><summary>Answer</summary>
#
# No. With one row in `a`, each element of `b` is used once, whatever the tile. The kernel does two
# flops for each weight that it loads, so it is memory-bound. Lesson 09 gives this case a kernel of
# its own.
#
# </details>
#
# Next: [03 · Grouped order](03_grouped_order.ipynb)
