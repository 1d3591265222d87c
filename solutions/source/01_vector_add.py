# %% [markdown]
# # 01 · Vector add
#
# Lesson 00's kernels worked only when the length was a multiple of the block. In this lesson you
# lift that limit, and write a kernel that can stand in for PyTorch's `x + y`. The tool that you
# need, the mask, is in every kernel from here on.
#
# After this lesson you will be able to:
#
# - choose a grid that covers a vector of any length;
# - use masks to keep loads and stores inside their tensors;
# - look inside a kernel with `print`;
# - choose the value that a masked lane holds;
# - tell whether a memory-bound kernel is as fast as it can be.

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
# $$\text{out}_i = x_i + y_i \qquad \text{for } 0 \le i < n$$
#
# `x`, `y` and `out` all have shape `(n,)`. For example, `[1, 2, 3] + [10, 20, 30]` is
# `[11, 22, 33]`. A transformer does this twice in every layer, when it adds a block's result back
# on to the block's input.
#
# ## How many programs?
#
# Take `n = 10` and `BLOCK = 4`. Lesson 00's grid, `n // BLOCK`, gives 2 programs. They cover
# elements 0 to 7. The last two elements, the **tail**, would never be written. Nothing would warn
# you: `torch.empty` hands out memory as it finds it, so the tail would hold old values that may
# even look right.
#
# We have to round up. `triton.cdiv`, short for ceiling division, does that.

# %%
for n in (8, 9, 10, 12, 13):
    print(f"n = {n:2}:  n // 4 = {n // 4},  triton.cdiv(n, 4) = {triton.cdiv(n, 4)}")

# %% [markdown]
# Now there are 3 programs, and a new problem. Every block has the same size, so program 2 has the
# offsets `[8, 9, 10, 11]`. The last two are past the end. Here is lesson 00's `double` with the
# grid rounded up. We trace it and do not call it, because it is not safe to call.


# %%
@triton.jit
def unsafe_double_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs)
    tl.store(out_ptr + offs, 2 * x)


def unsafe_double(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    unsafe_double_kernel[(triton.cdiv(x.numel(), 4),)](x, out, BLOCK=4)
    return out


ft.course.pictures.trace(unsafe_double, torch.arange(10.0))

# %% [markdown]
# Two lanes are **out of bounds**: outside their tensor. PyTorch would raise an `IndexError`. A
# kernel just goes ahead.
#
# - A stray **store** overwrites whatever lies there, perhaps a weight of your model.
# - A stray **load** usually reads rubbish that nobody uses. But if the address does not belong to
#   your process, you get `CUDA error: an illegal memory access`, and must restart Python.
#
# In both cases the ten values of `out` are right, so a test that compares values would pass. That
# is why the checker watches addresses too.
#
# ## Masks
#
# A **mask** is a block of true and false values, one for each lane. Comparing a block with a number
# makes one, as in PyTorch:
#
# ```python
# mask = offs < n     # [8, 9, 10, 11] < 10  gives  [True, True, False, False]
# ```
#
# `tl.load` and `tl.store` both take a mask. A lane whose mask is false does not touch memory.
#
# ```python
# values = tl.load(pointers, mask=mask)
# tl.store(pointers, values, mask=mask)
# ```

# %%
ft.course.pictures.diagram("masked_tail")

# %% [markdown]
# A mask does not make the block shorter. The masked lanes still go through the arithmetic, holding
# values that mean nothing. That does no harm here, because the store leaves them out.
#
# `n` is an ordinary argument, and not a `tl.constexpr`. Triton compiles a kernel again for each new
# value of a constexpr, and we do not want to wait for that at every new length.
#
# ### Exercise 1: add a constant
#
# Fill in the two blanks so that `add_constant(x, c)` returns $\text{out}_i = x_i + c$. For example,
# `add_constant([1, 2, 3], 0.5)` is `[1.5, 2.5, 3.5]`.
#
# `x` has shape `(n,)`, for any `n` from 1 up, and is fp32 or fp16. It is **contiguous**: its
# elements lie side by side in memory. `c` is a Python float. It reaches the kernel as a single
# number, so it needs no load.


# %%
@triton.jit
def add_constant_kernel(x_ptr, out_ptr, c, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    # Load, add and store, with a mask.
    ### BEGIN SOLUTION
    mask = offs < n
    x = tl.load(x_ptr + offs, mask=mask)
    tl.store(out_ptr + offs, x + c, mask=mask)
    ### END SOLUTION


def add_constant(x: torch.Tensor, c: float, block: int = 1024) -> torch.Tensor:
    out = torch.empty_like(x)
    n = x.numel()
    # Set `grid`, so that blocks of `block` elements cover all n.
    ### BEGIN SOLUTION
    grid = (triton.cdiv(n, block),)
    ### END SOLUTION
    add_constant_kernel[grid](x, out, c, n, BLOCK=block)
    return out


# %%
ft.course.check("add_constant", add_constant)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Make the mask once, and use it twice.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# A grid is a tuple, even when it has one axis: mind the comma. For `n = 5` it must not be empty.
#
# </details>
#
# Trace it on ten elements, in blocks of four. The two lanes that were out of bounds should now be
# masked.

# %%
ft.course.pictures.trace(add_constant, torch.arange(10.0), 0.5, 4)

# %% [markdown]
# ### Exercise 2: vector add
#
# Write the kernel and the launcher. `vector_add(x, y)` returns a new tensor holding `x + y`.
#
# - `x` and `y` are contiguous, with the same shape `(n,)`, for any `n` from 1 up.
# - They share a dtype: fp32, fp16 or, on a GPU that has it, bf16. The result has that dtype too.
# - Neither input may change.
#
# You need no code for the dtypes. A pointer knows what it points to, and Triton compiles a version
# of the kernel for each dtype that it meets. Choose the block size yourself; 1024 is a good start.


# %%
@triton.jit
def add_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    ### BEGIN SOLUTION
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n
    x = tl.load(x_ptr + offs, mask=mask)
    y = tl.load(y_ptr + offs, mask=mask)
    tl.store(out_ptr + offs, x + y, mask=mask)
    ### END SOLUTION


def vector_add(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    ### BEGIN SOLUTION
    out = torch.empty_like(x)
    n = x.numel()
    add_kernel[(triton.cdiv(n, 1024),)](x, y, out, n, BLOCK=1024)
    return out
    ### END SOLUTION


# %%
ft.course.check("vector_add", vector_add)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The launcher has three jobs: allocate the output, work out the grid, launch. Then it returns the
# output.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Element $i$ is at the same offset in all three tensors. So one block of offsets and one mask serve
# both loads and the store.
#
# </details>

# %%
ft.course.pictures.trace(vector_add, torch.randn(2500), torch.randn(2500))

# %% [markdown]
# ### Exercise 3: find the bug
#
# This kernel multiplies two vectors, element by element. It has a mask on every load and store. Its
# author tested it on 5 elements and on 64, and it was right both times.


# %%
@triton.jit
def faulty_multiply_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    lanes = tl.arange(0, BLOCK)
    mask = lanes < n
    x = tl.load(x_ptr + start + lanes, mask=mask)
    y = tl.load(y_ptr + start + lanes, mask=mask)
    tl.store(out_ptr + start + lanes, x * y, mask=mask)


def faulty_multiply(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    faulty_multiply_kernel[(triton.cdiv(x.numel(), 16),)](x, y, out, x.numel(), BLOCK=16)
    return out


for n in (5, 64):
    x = torch.arange(float(n), device=DEVICE)
    print(f"n = {n}: right is {torch.equal(faulty_multiply(x, x), x * x)}")

# %% [markdown]
# But a model that uses it goes wrong now and then, in other layers. Here it is on 40 elements.

# %%
ft.course.pictures.trace(faulty_multiply, torch.randn(40), torch.randn(40))

# %% [markdown]
# Work out why 5 and 64 were lucky, then write the corrected kernel. `vector_multiply(x, y)` returns
# `x * y`, for the same inputs as Exercise 2.


# %%
@triton.jit
def multiply_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    ### BEGIN SOLUTION
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n
    x = tl.load(x_ptr + offs, mask=mask)
    y = tl.load(y_ptr + offs, mask=mask)
    tl.store(out_ptr + offs, x * y, mask=mask)
    ### END SOLUTION


def vector_multiply(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    multiply_kernel[(triton.cdiv(x.numel(), 256),)](x, y, out, x.numel(), BLOCK=256)
    return out


# %%
ft.course.check("vector_multiply", vector_multiply)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Write out the mask of program 2 by hand, for `n = 40`. Then do the same for program 0.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# A mask should test the very numbers that are added to the pointer.
#
# </details>
#
# Take a habit from this. Test every kernel on three sizes: less than one block, a whole number of
# blocks, and several blocks with a tail.
#
# ## Looking inside a kernel
#
# When a result is wrong and you cannot see why, print the steps. `print` works inside a kernel,
# with two things to mind.
#
# - **The first argument must be a string**: `print("offs", offs)`. The interpreter would accept
#   `print(offs)`, but the compiler does not. An f-string is no way round this, because a block has
#   no values yet when the kernel is compiled.
# - **Every program prints.** Choose one with an `if`, and use a small block.
#
# When a check fails, the report shows what your code printed on the failing input. This vector add
# loses an element, so we ask it for its offsets and its mask.


# %%
@triton.jit
def printing_add_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n - 1
    if tl.program_id(0) == 0:
        print("offs", offs)
        print("mask", mask)
    x = tl.load(x_ptr + offs, mask=mask)
    y = tl.load(y_ptr + offs, mask=mask)
    tl.store(out_ptr + offs, x + y, mask=mask)


def printing_add(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    printing_add_kernel[(triton.cdiv(x.numel(), 8),)](x, y, out, x.numel(), BLOCK=8)
    return out


ft.course.check("vector_add", printing_add, demonstration=True)

# %% [markdown]
# Count the `True`s. There is one fewer than there are elements, so the fault is in the line that
# makes the mask. The method is always the same: work out a small case by hand, then find the first
# step that disagrees with you.
#
# The checker starts in the interpreter, even if you have a GPU, and there a block prints as one
# array. If you launch the kernel on a GPU yourself, you get a line for each lane, such as
# `pid (0, 0, 0) idx (3) offs: 3`. The lines may repeat and come in any order, and they may go to
# the terminal that started Jupyter and not to the notebook. Printing is also slow, so take it out
# before you time a kernel.
#
# ## What a masked lane holds
#
# So far the masked lanes were thrown away. Sometimes they take part in a result that is kept, and
# then their value matters. `other=` sets it. Without `other=`, the value is undefined: it is often
# 0, but you may not rely on that.
#
# This kernel loads only the offsets from 2 to 5, and stores all eight lanes. It joins two
# conditions with `&` (and); there is also `|` (or). As in PyTorch, each condition needs its own
# brackets.


# %%
@triton.jit
def window_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offs = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, mask=(offs >= 2) & (offs < 6), other=-1.0)
    tl.store(out_ptr + offs, x)


out = torch.empty(8, device=DEVICE)
window_kernel[(1,)](torch.arange(8.0, device=DEVICE), out, BLOCK=8)
print(out.tolist())

# %% [markdown]
# The right `other` is the value that makes no difference to what comes next. Before a sum, that
# is 0. Before a product, it is 1.
#
# ### Exercise 4: the larger of two neighbours
#
# Fill in the kernel so that `neighbour_max(x)` compares each element with the one on its left:
#
# $$\text{out}_0 = x_0, \qquad \text{out}_i = \max(x_i,\ x_{i-1}) \quad \text{for } i \ge 1$$
#
# For example, `[-3, 1, -2, -5]` gives `[-3, 1, 1, -2]`. `x` is as in Exercise 1.
# `tl.maximum(a, b)` takes the larger of two blocks, lane by lane.


# %%
@triton.jit
def neighbour_max_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    ### BEGIN SOLUTION
    mask = offs < n
    here = tl.load(x_ptr + offs, mask=mask)
    left = tl.load(x_ptr + offs - 1, mask=mask & (offs >= 1), other=-float("inf"))
    tl.store(out_ptr + offs, tl.maximum(here, left), mask=mask)
    ### END SOLUTION


def neighbour_max(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    neighbour_max_kernel[(triton.cdiv(x.numel(), 256),)](x, out, x.numel(), BLOCK=256)
    return out


# %%
ft.course.check("neighbour_max", neighbour_max)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# You cannot slice a block. Load from `x` twice, with different offsets. Each load needs a mask that
# fits its own offsets, and an offset can be too small as well as too large.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# With `other=0.0`, what would the example's first output be? You need a value that never wins.
# Python's `float("inf")` works inside a kernel.
#
# </details>
#
# ## How fast is it?
#
# A vector add reads two tensors and writes one. With 2-byte elements that is $6n$ bytes, for only
# $n$ flops, so it is memory-bound. The fair score for such a kernel is the bandwidth it reaches:
#
# $$\text{bandwidth} = \frac{\text{bytes read} + \text{bytes written}}{\text{time}}$$
#
# What is a good score? A plain copy does no arithmetic at all. So a copy that moves the same number
# of bytes shows about the best that this GPU's memory can do.

# %% tags=["nbval-ignore-output"]
LENGTH = 2**26


def adds_and_a_copy(dtype: torch.dtype) -> dict:
    x, y = torch.randn(2, LENGTH, device=DEVICE, dtype=dtype)
    source = torch.randn(3 * LENGTH // 2, device=DEVICE, dtype=dtype)
    return {
        "PyTorch": lambda: x + y,
        "yours": lambda: vector_add(x, y),
        "ft.vector_add": lambda: ft.vector_add(x, y),
        "a copy of as many bytes": lambda: source.clone(),
    }


ft.course.measure(
    "01/add",
    adds_and_a_copy,
    title="Adding two vectors of 67 million elements",
    needs={"yours": "vector_add"},
    limits=["a copy of as many bytes"],
    bytes_moved=6 * LENGTH,
)

# %% [markdown]
# Look for bars of nearly the same length. Five lines of Triton should keep up with PyTorch, and
# neither can get far ahead of the copy. When a kernel is level with a copy, stop tuning it. The
# only gain left is to move fewer bytes, by fusing it with the kernel before or after.
#
# Does the block size matter? Here is `add_constant` with five of them.

# %% tags=["nbval-ignore-output"]
BLOCKS = {f"BLOCK = {block}": block for block in (16, 64, 256, 1024, 4096)}


def block_sizes(dtype: torch.dtype) -> dict:
    x = torch.randn(2**25, device=DEVICE, dtype=dtype)
    return {name: lambda b=block: add_constant(x, 0.5, b) for name, block in BLOCKS.items()}


ft.course.measure(
    "01/block-size",
    block_sizes,
    title="Adding a constant to 34 million elements",
    needs=dict.fromkeys(BLOCKS, "add_constant"),
    bytes_moved=4 * 2**25,
)

# %% [markdown]
# Small blocks should lose clearly. Underneath, Triton shares a block's lanes among the GPU's
# **threads**, 128 of them for each program by default. A block of 16 leaves most of them with
# nothing to do, and starting a program has a cost of its own. Once a block is large enough, the
# bars level off and the exact size matters little.
#
# ## The finished kernel
#
# The package's version is `ft.vector_add`. It is a whole answer to Exercise 2, so we do not print
# it here. Once yours has passed, run `ft.course.show_source("vector_add")` in a new cell.
#
# It is the same five lines, with the care that a library needs.
#
# - **64-bit offsets.** A program id is a 32-bit integer. Past $2^{31}$ elements, `pid * BLOCK`
#   would wrap round to a negative offset, which `offs < n` lets through.
# - **Arithmetic in fp32.** It makes no difference to one add. It will when we add up thousands of
#   terms, so the package does it everywhere.
# - **`.contiguous()`.** A view such as `x[::2]` has gaps between its elements, so `x_ptr + offs`
#   would read the wrong ones. This copies such a view first. Lesson 02 shows how to avoid the copy.
# - **Edge cases.** Empty tensors launch nothing, and the kernel runs on the GPU that holds `x`.
#   `ft.vector_add` checks the shapes and dtypes before it calls this launcher.
# - **`num_warps=8`** sets how many threads share a block. Lesson 03 comes back to it.
#
# ## Recap
#
# - Round the grid up with `triton.cdiv`. Mask the lanes that overhang, in every load and store.
# - Right values do not prove that a kernel stays in bounds.
# - To see a step inside a kernel, write `print("name", value)`, in one program.
# - If a masked lane feeds a result that you keep, set its value with `other=`.
# - Judge a memory-bound kernel by its bandwidth, against a copy.
#
# **`n` is 1000 and `BLOCK` is 256. How many programs run, and how many lanes are masked?**
#
# <details><summary>Answer</summary>
#
# Four programs run, with 1024 lanes in all. The last 24 lanes of program 3 are masked.
#
# </details>
#
# **Suppose that `vector_add` is level with a copy. How could `x + y + z` still be made faster than
# two calls to it?**
#
# <details><summary>Answer</summary>
#
# Two calls move six tensors: each reads two and writes one. A fused kernel reads three and writes
# one. At the same bandwidth it needs four sixths of the time.
#
# </details>
#
# Next: [02 · Tiled matmul](02_tiled_matmul.ipynb)
