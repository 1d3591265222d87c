# %% [markdown]
# # 03 · Grouped order
#
# Lesson 02's matmul gives every tile of the output to one program. It left two things to chance:
# which tiles are computed at the same time, and how large a tile should be. Neither changes the
# result. Both can change the speed.
#
# By the end you will be able to:
#
# - map a program's number to a tile in any order you like, and miss none;
# - say what an order asks of the GPU's cache, and when that matters;
# - let `@triton.autotune` choose the tile, and avoid its two traps.

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
from functools import partial

import torch
import triton
import triton.language as tl
from ffn_tutorial.kernels.tiles import grouped_tile

# %% [markdown]
# ## One tile, as a function
#
# For $C = AB$, with $A$ of shape $(M, K)$ and $B$ of shape $(K, N)$, the output has
#
# $$\text{tiles\_m} = \lceil M / \text{BLOCK\_M} \rceil \text{ rows of tiles, and}$$
#
# $$\text{tiles\_n} = \lceil N / \text{BLOCK\_N} \rceil \text{ columns of tiles.}$$
#
# The work on one tile stays the same all through this lesson, so we write it once. A `@triton.jit`
# function can be called from a kernel, with no square brackets. The compiler pastes its body into
# the caller, so the call costs nothing. Such a **helper** may also `return` values.
#
# This one is lesson 02's kernel with two changes. It is told which tile to compute. And to keep its
# argument list short, it takes contiguous matrices only. `tl.dot(a, b, acc)` is another way to
# write `acc + tl.dot(a, b)`.


# %%
@triton.jit
def compute_tile(
    a_ptr, b_ptr, c_ptr, M, N, K, tile_m, tile_n,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    rows = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    cols = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, K, BLOCK_K):
        offs_k = k + tl.arange(0, BLOCK_K)
        k_across, k_down = offs_k[None, :], offs_k[:, None]
        a = tl.load(a_ptr + rows * K + k_across, mask=(rows < M) & (k_across < K), other=0.0)
        b = tl.load(b_ptr + k_down * N + cols, mask=(k_down < K) & (cols < N), other=0.0)
        acc = tl.dot(a, b, acc)
    tl.store(c_ptr + rows * N + cols, acc, mask=(rows < M) & (cols < N))


# %% [markdown]
# ## From one number to a tile
#
# A GPU starts programs roughly in the order of their numbers. So to choose the order of the tiles,
# launch a **one-dimensional** grid with one program for each tile, and work out the tile from the
# program's number. The simplest order goes row by row. With 2 × 3 tiles:
#
# ```
#          column 0   column 1   column 2
# row 0       0          1          2
# row 1       3          4          5
# ```
#
# Program 4 gets row 1, column 1. Inside a kernel, `//` and `%` work on non-negative integers as
# they do in Python, and `tl.cdiv(x, y)` divides and rounds up, like `triton.cdiv` outside one.
#
# ### Exercise 1: a one-dimensional grid
#
# Fill in the two blanks. `flat_matmul(a, b)` takes contiguous `a` of shape `(M, K)` and `b` of
# shape `(K, N)`, both fp32, fp16 or bf16, with any sizes from 1 up. It returns `a @ b` in that
# dtype. In the kernel, set `tile_m` and `tile_n` to go row by row. In the launcher, set `grid`.


# %%
@triton.jit
def flat_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    index = tl.program_id(0)
    ### BEGIN SOLUTION
    tiles_n = tl.cdiv(N, BLOCK_N)
    tile_m, tile_n = index // tiles_n, index % tiles_n
    ### END SOLUTION
    compute_tile(a_ptr, b_ptr, c_ptr, M, N, K, tile_m, tile_n, BLOCK_M, BLOCK_N, BLOCK_K)


def flat_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (M, K), N = a.shape, b.shape[1]
    c = torch.empty((M, N), dtype=a.dtype, device=a.device)
    ### BEGIN SOLUTION
    grid = (triton.cdiv(M, 32) * triton.cdiv(N, 32),)
    ### END SOLUTION
    flat_kernel[grid](a, b, c, M, N, K, BLOCK_M=32, BLOCK_N=32, BLOCK_K=32)
    return c


# %%
ft.course.check("flat_matmul", flat_matmul)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# In the table above, how many programs go by before the row changes? Is that the number of rows
# or the number of columns?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# The grid is a tuple that holds one number: how many tiles there are. A ragged tile at an edge
# counts as a whole one.
#
# </details>
#
# Any order that covers the tiles gives the same product, so the checker accepts them all. The trace
# shows yours. Move the program slider: the written tile should follow the table above. Watch, too,
# which parts of `a` and `b` neighbouring programs share.

# %%
ft.course.pictures.trace(flat_matmul, torch.ones(64, 32), torch.ones(32, 96))

# %% [markdown]
# ## Why the order matters
#
# To compute a tile, a program reads `BLOCK_M` whole rows of $A$ and `BLOCK_N` whole columns of $B$.
# Call each of these a **strip**. Tiles in one row share a strip of $A$. Tiles in one column share a
# strip of $B$.
#
# Every read goes through the **L2 cache**: a small, fast memory that all programs share, and that
# keeps what was read lately. A read that finds its data there is a **hit**. Any other read has to
# **fetch** from the GPU's main memory, which is slower.
#
# A GPU runs only so many programs at once: up to a few hundred for a matmul. Call such a batch a
# **wave**. The programs of a wave walk along $K$ at about the same pace. When one has fetched a
# piece of a strip, the others find it in the cache. So count the *different* strips in a wave. For
# a wave of 12 programs, which make 24 strip reads:
#
# | The wave's tiles form | Strips of A | Strips of B | Fetches | Hits |
# |---|---|---|---|---|
# | 1 row × 12 columns | 1 | 12 | 13 | 11 of 24 |
# | 2 rows × 6 columns | 2 | 6 | 8 | 16 of 24 |
# | 4 rows × 3 columns | 4 | 3 | 7 | 17 of 24 |
#
# The arithmetic is the same each time. The squarer the wave, the less it fetches.
#
# **Grouped order** makes waves squarer. Cut the rows of tiles into **groups** of `GROUP_M` rows.
# Finish one group before starting the next. Inside a group, go down a column, then move right.

# %%
ft.course.pictures.tile_order()

# %% [markdown]
# Things to try:
#
# 1. Set `GROUP_M` to 1, which is row by row. Then set it to 12. Why are the two equally bad?
# 2. Set `GROUP_M` to 5 and look at the numbers in the bottom two rows. The last group is short.
# 3. Raise *strips kept* to 24, so that the cache can hold all of $A$ and $B$. What is left of the
#    difference between the orders?
#
# The third is the catch. Order matters only when the matrices do not fit in the cache. A T4's L2
# holds 4 MB. An H100's holds 50 MB, more than a whole 4096 × 4096 matrix in bf16.
#
# ### Exercise 2: grouped order
#
# Write the helper `grouped_order(index, tiles_m, tiles_n, GROUP_M)`. It returns `tile_m, tile_n`:
# the row and the column of tile number `index` in grouped order. All four arguments are single
# integers, and `0 <= index < tiles_m * tiles_n`. The other three are 1 or more.
#
# `tiles_m` need not be a multiple of `GROUP_M`. The last group is then shorter than the rest, and
# follows the same rule. With `tiles_m = 5`, `tiles_n = 3` and `GROUP_M = 3`:
#
# ```
#          column 0   column 1   column 2
# row 0       0          3          6       ┐
# row 1       1          4          7       │ group 0
# row 2       2          5          8       ┘
# row 3       9         11         13       ┐ group 1
# row 4      10         12         14       ┘
# ```
#
# So `index = 12` gives `4, 1`. You need no loop. `tl.minimum(x, y)` is the smaller of two values.
#
# The checker lists your answers with one row for each index. In its report, `[12, 0]` is your
# `tile_m` for index 12, and `[12, 1]` is your `tile_n`.


# %%
@triton.jit
def grouped_order(index, tiles_m, tiles_n, GROUP_M: tl.constexpr):
    ### BEGIN SOLUTION
    group = index // (GROUP_M * tiles_n)
    place = index % (GROUP_M * tiles_n)  # counted from the group's first tile
    top_row = group * GROUP_M
    height = tl.minimum(GROUP_M, tiles_m - top_row)
    return top_row + place % height, place // height
    ### END SOLUTION


# %%
ft.course.check("grouped_order", grouped_order)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Take two steps. First find the group, and the tile's place within it. How many tiles does a full
# group hold? For `index = 12` above, the answer is group 1, place 3.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Within a group it is Exercise 1 turned on its side: the row changes fastest. What you divide by is
# the height of *this* group. How many rows are left from its top row down?
#
# </details>
#
# ### Exercise 3: find the bug
#
# Grouping works sideways too. **Banded order** cuts the *columns* of tiles into bands of `BAND`
# columns, and goes row by row within each band. The last band may be narrower than the rest. With
# `tiles_m = 2`, `tiles_n = 5` and `BAND = 3`:
#
# ```
#          column 0   column 1   column 2  │  column 3   column 4
# row 0       0          1          2      │     6          7
# row 1       3          4          5      │     8          9
# ```
#
# This helper is meant to follow it. Its author tested the matmul on square matrices of size 128 and
# 256, and it passed.


# %%
@triton.jit
def faulty_order(index, tiles_m, tiles_n, BAND: tl.constexpr):
    left = index // (BAND * tiles_m) * BAND
    place = index % (BAND * tiles_m)
    width = tl.minimum(BAND, tiles_n - left)
    return place // BAND, left + place % width


@triton.jit
def faulty_kernel(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr):
    tile_m, tile_n = faulty_order(tl.program_id(0), tl.cdiv(M, BLOCK), tl.cdiv(N, BLOCK), 4)
    compute_tile(a_ptr, b_ptr, c_ptr, M, N, K, tile_m, tile_n, BLOCK, BLOCK, BLOCK)


def faulty_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (M, K), N = a.shape, b.shape[1]
    c = torch.zeros((M, N), dtype=a.dtype, device=a.device)
    grid = (triton.cdiv(M, 32) * triton.cdiv(N, 32),)
    faulty_kernel[grid](a, b, c, M, N, K, BLOCK=32)
    return c


# %% [markdown]
# Here it multiplies two matrices of ones with $K = 16$, so every output should be 16. We print one
# value from each tile.

# %%
ones = faulty_matmul(torch.ones(128, 16, device=DEVICE), torch.ones(16, 192, device=DEVICE))
print(ones[::32, ::32].int().cpu().numpy())

# %% [markdown]
# Write the corrected helper. `banded_order(index, tiles_m, tiles_n, BAND)` returns `tile_m, tile_n`:
# the row and the column of tile number `index` in banded order. The arguments are as in Exercise 2,
# and so is the checker's report. In the table above, `index = 8` gives `1, 3`.


# %%
@triton.jit
def banded_order(index, tiles_m, tiles_n, BAND: tl.constexpr):
    ### BEGIN SOLUTION
    left = index // (BAND * tiles_m) * BAND
    place = index % (BAND * tiles_m)
    width = tl.minimum(BAND, tiles_n - left)
    return place // width, left + place % width  # a row of the last band is shorter than BAND
    ### END SOLUTION


# %%
ft.course.check("banded_order", banded_order)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# What do 128 and 256 have in common, counted in tiles, that 192 lacks?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# In the product of ones, programs 16 to 23 should cover the last two columns. Work out the row and
# the column of each by hand.
#
# </details>
#
# ## What it is worth on a real GPU
#
# The model counts fetches. It does not say how long they take, or whether the GPU had other work to
# do meanwhile. For that we measure. The product below is from a LLaMA-sized layer, and $B$ takes
# 117 MB, more than an H100's L2.
#
# The kernel gets its order as an argument: a helper can be passed as a `tl.constexpr`.
# `grouped_tile` is the package's own grouped order. `num_warps` is explained in the next
# section. A T4 without its tensor cores gets a smaller tile, for lesson 02's reason.


# %%
@triton.jit
def ordered_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K, SIDE: tl.constexpr, ORDER: tl.constexpr, GROUP_M: tl.constexpr
):
    tile_m, tile_n = ORDER(tl.program_id(0), tl.cdiv(M, SIDE), tl.cdiv(N, SIDE), GROUP_M)
    compute_tile(a_ptr, b_ptr, c_ptr, M, N, K, tile_m, tile_n, SIDE, SIDE, 32)


def in_order(
    a: torch.Tensor, b: torch.Tensor, order: triton.JITFunction, group_m: int
) -> torch.Tensor:
    (M, K), N = a.shape, b.shape[1]
    side = 128 if ft.course.has_tensor_cores(a) else 64
    c = a.new_empty((M, N))
    grid = (triton.cdiv(M, side) * triton.cdiv(N, side),)
    ordered_kernel[grid](a, b, c, M, N, K, side, ORDER=order, GROUP_M=group_m, num_warps=8)
    return c


# %% tags=["nbval-ignore-output"]
def orders(dtype: torch.dtype, M: int = 2048, N: int = 14336, K: int = 4096) -> dict:
    a = torch.randn(M, K, device=DEVICE, dtype=dtype)
    b = torch.randn(K, N, device=DEVICE, dtype=dtype)
    return {
        "row by row": partial(in_order, a, b, grouped_tile, 1),
        "groups of 4": partial(in_order, a, b, grouped_tile, 4),
        "groups of 8": partial(in_order, a, b, grouped_tile, 8),
        "groups of 8, your order": partial(in_order, a, b, grouped_order, 8),
    }


ft.course.measure(
    "03/order",
    orders,
    title="(2048, 4096) @ (4096, 14336), in different orders",
    needs={"groups of 8, your order": "grouped_order"},
    flops=2 * 2048 * 14336 * 4096,
)

# %% [markdown]
# Compare the gaps between the bars with the whiskers on them. A gap no wider than a whisker is
# noise. Expect far less than the hit rates suggest, and perhaps nothing. A large cache hides a poor
# order, and a fetch that arrives while the GPU is busy multiplying costs no time. Grouped order
# helps most where the cache is small and the arithmetic is fast. It is in nearly every Triton
# matmul because it takes five lines and seldom hurts.
#
# ## Letting Triton choose the tile
#
# The tile's size usually matters more than its order. So do two options that every launch accepts:
#
# - `num_warps`: how many **warps** work on one program. A warp is a team of 32 threads (64 on AMD's
#   data-centre GPUs). Larger tiles need more of them. The default is 4.
# - `num_stages`: how many turns of the K loop have their loads under way at once. Each stage takes
#   a copy of both blocks in shared memory.
#
# The best values depend on the GPU and the shape. `@triton.autotune` finds them by trying. You give
# it a list of **configs**, and a **key**: the names of some arguments. The first time that it meets
# new values of those arguments, it compiles and times every config, and remembers the fastest.
# You may also give it a function that **prunes** the list first. Ours drops the two large tiles where
# they would spill.

# %%
CONFIGS = [
    triton.Config({"BLOCK_M": 32, "BLOCK_N": 64, "BLOCK_K": 32}, num_warps=4, num_stages=3),
    triton.Config({"BLOCK_M": 64, "BLOCK_N": 128, "BLOCK_K": 32}, num_warps=4, num_stages=4),
    triton.Config({"BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 32}, num_warps=8, num_stages=3),
]


def worth_trying(configs: list, arguments: dict, **_: object) -> list:
    return configs if ft.course.has_tensor_cores(arguments["a_ptr"]) else configs[:1]


@triton.autotune(CONFIGS, key=["N", "K"], prune_configs_by={"early_config_prune": worth_trying})
@triton.jit
def tuned_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    tile_m, tile_n = grouped_tile(tl.program_id(0), tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N), 8)
    compute_tile(a_ptr, b_ptr, c_ptr, M, N, K, tile_m, tile_n, BLOCK_M, BLOCK_N, BLOCK_K)


# %% [markdown]
# The launcher no longer passes the block sizes, and it does not know them. But the grid depends on
# them. So the grid may be a *function*. Triton calls it with a dictionary that holds the chosen
# config's values. For a vector add it would be:
#
# ```python
# def grid(meta):
#     return (triton.cdiv(n, meta["BLOCK"]),)
#
# add_kernel[grid](x, y, out, n)  # no BLOCK here
# ```
#
# With no GPU there is nothing to time, so after `setup()` the interpreter runs the first config.
# The tuner compares configs by their speed and never by their results, so each one must be right.
# The checker tries them all in an answer of your own. In this exercise it picks `BLOCK_M` and
# `BLOCK_N` in the tuner's place.
#
# ### Exercise 4: launch a tuned kernel
#
# Write `tuned_matmul(a, b)`, which launches `tuned_kernel`. It handles the same inputs as
# Exercise 1. Its grid must be right whichever config is chosen.


# %%
def tuned_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    ### BEGIN SOLUTION
    (M, K), N = a.shape, b.shape[1]
    c = torch.empty((M, N), dtype=a.dtype, device=a.device)

    def grid(meta: dict) -> tuple[int]:
        return (triton.cdiv(M, meta["BLOCK_M"]) * triton.cdiv(N, meta["BLOCK_N"]),)

    tuned_kernel[grid](a, b, c, M, N, K)
    return c
    ### END SOLUTION


# %%
ft.course.check("tuned_matmul", tuned_matmul)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Start from `flat_matmul`. Every 32 in it has to go.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Define the grid function inside the launcher, where it can see `M` and `N`. A tile need not be
# square, so mind which block size goes with which.
#
# </details>


# %% tags=["nbval-ignore-output"]
def tiles(dtype: torch.dtype, size: int = 4096) -> dict:
    a, b = torch.randn(2, size, size, device=DEVICE, dtype=dtype)
    return {
        "yours, 32 × 32 tiles": lambda: flat_matmul(a, b),
        "yours, autotuned": lambda: tuned_matmul(a, b),
        "ft.matmul": lambda: ft.matmul(a, b),
        "PyTorch": lambda: a @ b,
    }


ft.course.measure(
    "03/tuning",
    tiles,
    title="(4096, 4096) @ (4096, 4096)",
    needs={"yours, 32 × 32 tiles": "flat_matmul", "yours, autotuned": "tuned_matmul"},
    flops=2 * 4096**3,
)

# %% [markdown]
# If both exercises' kernels were timed, set the gap between them against the gaps that order made. On
# a GPU, print `tuned_kernel.best_config` to see the winner. A tuner is only as good as its list:
# this one is short and fits a small GPU, and lessons 09 and 12 go after the gap that remains. On a T4
# whose tensor cores `setup()` could not turn on, expect PyTorch to be far ahead of the rest.
#
# ### Trap 1: a key that keeps changing
#
# Why is `M` missing from the key above? In a language model, $N$ and $K$ are the widths of a layer,
# and they never change. $M$ is the number of tokens, and it changes with every request. With `M` in
# the key, a prompt of 1000 tokens starts a search, and one of 1001 tokens starts another. Each
# search runs every config many times while the user waits.
#
# Leaving `M` out has a price too: the config that won for the first $M$ is used for all. The middle
# way is to pass a coarse version, such as `triton.next_power_of_2(M)`, as an extra argument, and
# key on that.
#
# ### Trap 2: a kernel that changes its input
#
# To time a config, the tuner runs your kernel again and again *on your real tensors*. That does no
# harm to a matmul, which writes the same output each time. But a kernel that computes `x += 1` adds
# 1 on every trial. It goes wrong only on the first call for each key, so a second look shows
# nothing amiss.
#
# `restore_value` names the arguments that the tuner must put back after each trial.


# %%
@triton.autotune(
    configs=[triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 1024})],
    key=["n"],
    restore_value=["x_ptr"],
)
@triton.jit
def add_one_kernel(x_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + offs, tl.load(x_ptr + offs, mask=offs < n) + 1, mask=offs < n)


x = torch.zeros(4, device=DEVICE)
add_one_kernel[lambda meta: (triton.cdiv(4, meta["BLOCK"]),)](x, 4)
print(x.tolist())

# %% [markdown]
# If you have a GPU, delete the `restore_value` line and run the cell again to see how many launches
# there were. The interpreter makes no trials, so it hides this bug. The checker acts them out.
#
# ## The package's version
#
# `ft.matmul` uses grouped order, through `grouped_tile`. That helper is a whole answer to Exercise 2,
# so we do not print it here. Once yours has passed, run `ft.course.show_source("matmul/order")` in a
# new cell, and compare.
#
# The package does not use `@triton.autotune`. A library is called with shapes that its author never
# saw, often while someone waits. So it has a short table of tiles, largest first, and a rule: take
# the first that fits in shared memory and in registers, makes enough tiles to keep the GPU busy, and
# is not mostly empty. `gpu.sms` is the number of SMs. An epilogue is work done on the finished tile.
#
# A rule can miss the very best config. In return no call ever stalls on a search, and the same
# input always gets the same kernel. Use the tuner to explore, and write down what you learn.

# %%
ft.course.show_source("matmul/tile")

# %% [markdown]
# ## Recap
#
# - With a one-dimensional grid, you choose which program gets which tile. Every tile must come
#   exactly once. Test with a tile count that the group size does not divide.
# - Grouped order makes each wave squarer, so that it fetches fewer strips. What that gains depends
#   on the GPU, so measure it.
# - `@triton.autotune` searches once for each new key. Keep the token count out of the key, and
#   restore whatever the kernel changes in place.
#
# **Question 1.** The output has 64 × 64 square tiles, and a wave has 256 programs. How many strips
# does a wave fetch row by row? Which `GROUP_M` fetches the fewest?
#
# <details><summary>Answer</summary>
#
# Row by row, a wave covers 4 rows and 64 columns: 68 strips. With `GROUP_M = 16` it covers 16 rows
# and 16 columns: 32 strips. The best group size is about the square root of the wave's size.
#
# </details>
#
# **Question 2.** A model generates one token at a time, so $M = 1$. What does grouped order gain?
#
# <details><summary>Answer</summary>
#
# Nothing. There is one row of tiles, so every group size gives the same order. Each strip of $B$ is
# read by one program, and no order can turn that read into a hit. Lesson 09 comes back to this.
#
# </details>
#
# Next: [04 · Bias and GELU](04_bias_and_gelu.ipynb)
