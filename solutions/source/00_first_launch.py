# %% [markdown]
# # 00 · Your first launch
#
# When you write `x + y` in PyTorch, a small function runs on the GPU. Such a function is called a
# **kernel**. PyTorch has a kernel ready for each operation, and runs them one at a time. **Triton**
# lets you write your own, in Python, so that one kernel can do the work of several.
#
# The first part of this course goes from a first kernel to the feed-forward block of a LLaMA model,
# and the rest to a whole model. You need to know PyTorch. You need no CUDA, and you do not need a GPU.
#
# After this lesson you will be able to:
#
# - write a kernel and launch it;
# - share a vector out among many programs, a block to each;
# - read the checker's reports, and watch what your kernel reads and writes;
# - say why most kernels wait for memory, and not for arithmetic.
#
# Run each cell with **Shift+Enter**. The first cell is the same in every lesson: it sets things up. Its
# code is folded away, as is that of the measurements. Such a cell runs like any other.

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
import torch
import triton
import triton.language as tl

# %% [markdown]
# ## Which device are you on?
#
# The first cell imported the course as `ft`, and ended with `DEVICE = ft.course.setup()`. That ran a
# tiny kernel, and printed where it ran. There are two possibilities.
#
# | | On a GPU | With no GPU |
# |---|---|---|
# | `DEVICE` is | `cuda` | `cpu` |
# | A kernel is | compiled at its first launch | acted out in NumPy by Triton's **interpreter** |
# | Results are | real | real |
# | Timings are | measured on your GPU | taken from a recorded GPU run, and labelled so |
#
# Your code is the same on both, as long as you make tensors with `device=DEVICE`. The interpreter
# is very slow, and its speed says nothing about a GPU's, so we give it small inputs only.
#
# `setup()` must run before `import triton`, because Triton makes this choice as it is imported. If
# you restart the notebook, start again from the top.
#
# ## A GPU in one picture
#
# A GPU has one large **memory**, where your tensors live. It also has tens or hundreds of
# processors, called **SMs** (streaming multiprocessors). An SM computes on values held in its own
# small, fast storage: its **registers**.
#
# To keep all those SMs busy, a kernel is run many times at once. Each run is a **program**. Every
# program does the same three things: it **loads** values from memory, computes, and **stores** the
# results back.

# %%
ft.course.pictures.diagram("gpu_layout")

# %% [markdown]
# ## The smallest kernel
#
# All the programs run the same code. The one thing that tells them apart is a number, the
# **program id**. In this kernel, each program stores ten times its id.


# %%
@triton.jit
def roll_call_kernel(out_ptr):
    pid = tl.program_id(0)
    tl.store(out_ptr + pid, 10 * pid)


out = torch.zeros(8, dtype=torch.int32, device=DEVICE)
roll_call_kernel[(5,)](out)
print(out.tolist())

# %% [markdown]
# There are four new things here.
#
# 1. **`@triton.jit`** marks the function as a kernel. Inside it you use `tl` functions and ordinary
#    arithmetic. PyTorch is not available there.
# 2. **`roll_call_kernel[(5,)](out)`** is a **launch**. The tuple in square brackets is the
#    **grid**: how many programs to start. Here there are five, so the last three zeros are left
#    alone.
# 3. **`tl.program_id(0)`** is this program's id: 0, 1, 2, 3 or 4. A grid can have up to three axes,
#    and the `0` picks the first.
# 4. **`out_ptr`** is a **pointer**. You pass a tensor, but the kernel receives only the address of
#    its first element. `out_ptr + 3` is the address three elements further on, and that 3 is called
#    an **offset**. `tl.store(address, value)` writes there.
#
# A kernel returns nothing. Its only effect is what it stores. Its programs may run in any order, or
# all at once, so none may count on another having finished.
#
# Try it: change the grid to `(8,)`, predict the output, and run the cell again. Do not go above 8.
# A pointer has no idea where its tensor ends, and program 8 would write to memory that is not
# yours. Lesson 01 deals with that.
#
# ## A block for each program
#
# One element for each program is far too little work. An SM is built to do the same thing to many
# values at once. So a Triton program works on a **block**: a small tensor of a fixed size, held in
# registers. Each position in a block is called a **lane**.
#
# Take $\text{out}_i = 2\,x_i$, where `x` and `out` have shape `(n,)`. With `n = 12` and blocks of
# 4, we need three programs. Program `pid` takes the offsets
#
# $$\text{offs} = \text{pid} \times \text{BLOCK} + [0, 1, \dots, \text{BLOCK} - 1]$$
#
# so program 2 takes $2 \times 4 + [0, 1, 2, 3] = [8, 9, 10, 11]$.

# %%
ft.course.pictures.diagram("block_offsets")


# %%
@triton.jit
def double_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    offs = pid * BLOCK + tl.arange(0, BLOCK)  # a block of offsets
    x = tl.load(x_ptr + offs)  # a block of addresses gives a block of values
    tl.store(out_ptr + offs, 2 * x)


def double(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    grid = (x.numel() // 4,)
    double_kernel[grid](x, out, BLOCK=4)
    return out


print(double(torch.arange(12.0, device=DEVICE)).tolist())

# %% [markdown]
# - **`tl.arange(0, BLOCK)`** makes the block `[0, 1, ..., BLOCK - 1]`. Its length must be a power
#   of two.
# - Arithmetic on blocks works lane by lane, as it does on PyTorch tensors.
# - **`tl.load`** reads one value for each address.
# - **`tl.constexpr`** marks an argument whose value is fixed when the kernel is compiled. A block's
#   size must be one, because the compiler has to set registers aside for it. By custom such names
#   are in capitals.
#
# `double` is the kernel's **launcher**: plain Python that allocates the output, works out the grid
# and launches. Everything in this course is such a pair.
#
# `trace` runs a launcher and draws what each program touches. **Move the slider** to go from one
# program to the next. It opens on the last one. (Pictures and reports also speak of masks, which
# come in lesson 01, and of strides and steps, which come in lesson 02. You need none of them yet.)

# %%
ft.course.pictures.trace(double, torch.arange(12.0))

# %% [markdown]
# ## How the exercises work
#
# Each exercise has a cell with a **blank** in it, the line `raise NotImplementedError`. Replace
# that line with your code and run the cell. Then run the cell below it, which calls the
# **checker**. The checker tries your function on several inputs and gives one of four verdicts.
#
# | Verdict | Meaning |
# |---|---|
# | `NOT ATTEMPTED` | A blank is still there. Did you run the cell after editing it? |
# | `FAILED` | You get the likely cause, the smallest input that shows it, and a hint. |
# | `PASSED` | The values are right, no address strays, no programs race, and the kernel compiles. |
# | `NOT CHECKED` | Rare. The checker cannot tell, and says why. Perhaps your code needs a GPU. |
#
# Any correct solution passes: it need not look like ours. It must leave its inputs unchanged, and may
# be off by rounding, but by no more. The checker and `trace` run your code in another process, where
# a bad address cannot hurt the notebook. So check a new kernel before you call it yourself.
#
# Hints always lie just under the check, folded: click one to open it. If you are still stuck, the
# course's `solutions` folder has every lesson solved. No exercise needs an earlier one to be finished.
# Save the notebook before you leave: that is the record of what you have passed.
#
# ### Exercise 1: square a vector
#
# Fill in the kernel so that `square_blocks(x)` returns $\text{out}_i = x_i^2$. For example,
# `[1, -2, 3, ...]` gives `[1, 4, 9, ...]`.
#
# `x` is an fp32 vector of shape `(n,)`, with its elements side by side in memory. In this lesson,
# `n` is always a multiple of 1024.


# %%
@triton.jit
def square_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    ### BEGIN SOLUTION
    offs = pid * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs)
    tl.store(out_ptr + offs, x * x)
    ### END SOLUTION


def square_blocks(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    square_kernel[(x.numel() // 128,)](x, out, BLOCK=128)
    return out


# %%
ft.course.check("square_blocks", square_blocks)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Three steps: work out this program's offsets, load, store. Compare with `double_kernel`.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Blocks have no `**` operator. There is another way to write a square.
#
# </details>
#
# Once it passes, break it on purpose. Try `BLOCK=100`, or a grid that is one too small, and read
# what the checker says. Then put it right.
#
# ### Exercise 2: reverse a vector
#
# Now write both the kernel and the launcher. `reverse_vector(x)` returns a new tensor with
# $\text{out}_i = x_{n-1-i}$. For example, `[5, 6, 7, 8]` gives `[8, 7, 6, 5]`. `x` is as in
# Exercise 1, and must be left unchanged.
#
# A kernel cannot ask a pointer for its tensor's length. So the length comes in as one more
# argument, `n`. Plain Python numbers can be passed to a kernel as they are. Choose a block size
# that divides 1024, so that the blocks cover `x` exactly.


# %%
@triton.jit
def reverse_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    ### BEGIN SOLUTION
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + (n - 1 - offs))
    tl.store(out_ptr + offs, x)
    ### END SOLUTION


def reverse_vector(x: torch.Tensor) -> torch.Tensor:
    ### BEGIN SOLUTION
    out = torch.empty_like(x)
    n = x.numel()
    reverse_kernel[(n // 256,)](x, out, n, BLOCK=256)
    return out
    ### END SOLUTION


# %%
ft.course.check("reverse_vector", reverse_vector)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The offsets that you load from need not be the offsets that you store to.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Let `offs` be this program's part of the output, as before. It plays the part of $i$ in the
# formula, for a whole block at once.
#
# </details>
#
# `trace` works on your own code too, whether it is right or wrong.

# %%
ft.course.pictures.trace(reverse_vector, torch.randn(2048))

# %% [markdown]
# ### Exercise 3: find the bug
#
# This kernel should give $\text{out}_i = -x_i$. It runs with no error, but its result is wrong.
# Here is what a failed check looks like. (`demonstration=True` tells the checker that this is not
# your answer.)


# %%
@triton.jit
def faulty_negate_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offs = tl.program_id(0) + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs)
    tl.store(out_ptr + offs, -x)


def faulty_negate(x: torch.Tensor, block: int = 128) -> torch.Tensor:
    out = torch.empty_like(x)
    faulty_negate_kernel[(x.numel() // block,)](x, out, BLOCK=block)
    return out


ft.course.check("negate_blocks", faulty_negate, demonstration=True)

# %% [markdown]
# The report says what went wrong, but not why. Step through a small case, 32 elements in blocks of
# 8, and watch where each program goes.

# %%
ft.course.pictures.trace(faulty_negate, torch.randn(32), 8)

# %% [markdown]
# Write the corrected kernel. `negate_blocks(x)` takes the same inputs as Exercise 1.


# %%
@triton.jit
def negate_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    ### BEGIN SOLUTION
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs)
    tl.store(out_ptr + offs, -x)
    ### END SOLUTION


def negate_blocks(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    negate_kernel[(x.numel() // 128,)](x, out, BLOCK=128)
    return out


# %%
ft.course.check("negate_blocks", negate_blocks)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Where does program 1's block start in the picture? Where should it start?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# A program id counts blocks. An offset counts elements.
#
# </details>
#
# ## Memory or arithmetic?
#
# A kernel has two costs, and a GPU has a speed limit for each.
#
# - It moves **bytes** between memory and the SMs. The limit is the memory's **bandwidth**, in
#   gigabytes a second (GB/s).
# - It does **flops**, floating-point operations such as one add or one multiply. The limit is given
#   in TFLOP/s: $10^{12}$ flops a second.
#
# The GPU does both at the same time, so the slower of the two sets the pace:
#
# $$\text{time} \ge \max\left(\frac{\text{bytes}}{\text{bandwidth}},\
#   \frac{\text{flops}}{\text{flops a second}}\right)$$
#
# For each fp32 element, `double` reads 4 bytes, writes 4 bytes and does one flop. But a GPU can do
# tens of flops in the time it takes to move one byte. So in `double` the SMs are nearly always
# waiting. Such a kernel is **memory-bound**. One that waits for arithmetic is **compute-bound**.
#
# If that is true, we can add arithmetic to a memory-bound kernel and it will take no longer. Let us
# test it. The kernel below moves the same bytes whatever `STEPS` is, and does two flops for each
# element in each step.
#
# The folded cell after it times the kernel on a 2-byte dtype, as language models use: bf16, or fp16 on
# an older GPU. `.to(tl.float32)` converts a block to fp32, and `tl.store` converts it back to the
# output's dtype.


# %%
@triton.jit
def busy_kernel(x_ptr, out_ptr, STEPS: tl.constexpr, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs).to(tl.float32)
    for _ in range(STEPS):
        x = x * 0.99 + 0.01
    tl.store(out_ptr + offs, x)


# %% tags=["nbval-ignore-output"]
LENGTH = 2**25


def more_and_more_arithmetic(dtype: torch.dtype) -> dict:
    x = torch.randn(LENGTH, device=DEVICE, dtype=dtype)
    out = torch.empty_like(x)

    def run(steps: int) -> None:
        busy_kernel[(LENGTH // 1024,)](x, out, STEPS=steps, BLOCK=1024)

    return {f"{2 * s} flops an element": lambda s=s: run(s) for s in (1, 4, 16, 64, 256)}


ft.course.measure(
    "00/arithmetic",
    more_and_more_arithmetic,
    title="The same bytes, with more and more arithmetic",
    bytes_moved=2 * 2 * LENGTH,
)

# %% [markdown]
# Look at the first bars: several times the arithmetic, in about the same time. Then find where the
# bars start to grow. From there on the kernel is compute-bound. The place differs from one GPU to
# another, but ordinary operations such as an add or an activation come well before it.
#
# So to make those faster, we must move fewer bytes.
#
# ### Exercise 4: count the bytes
#
# PyTorch runs `torch.relu(x) * 2 + x` as three kernels. Each reads its inputs from memory and
# writes its result to memory:
#
# ```python
# t = torch.relu(x)
# u = t * 2
# out = u + x
# ```
#
# One kernel could do it all, keeping `t` and `u` in registers. Joining kernels like this is called
# **fusion**.
#
# Write `chain_bytes(n, itemsize)` in plain Python. `x` has `n` elements of `itemsize` bytes each.
# Return a pair: the bytes that the three kernels read and write in all, and the bytes that one
# fused kernel must read and write. The constant 2 costs nothing.


# %%
def chain_bytes(n: int, itemsize: int) -> tuple[int, int]:
    ### BEGIN SOLUTION
    tensor = n * itemsize
    separate = (1 + 1) + (1 + 1) + (2 + 1)  # tensors read + tensors written, for each kernel
    fused = 1 + 1
    return separate * tensor, fused * tensor
    ### END SOLUTION


# %%
ft.course.check("chain_bytes", chain_bytes)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Go line by line. Count the whole tensors that are read, and the ones that are written.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# The fused kernel uses `x` twice. Does it have to load it twice?
#
# </details>
#
# Divide your first number by your second. That is a prediction of how much faster the fused kernel
# will be. Here it is, beside PyTorch. `tl.maximum` takes the larger of two values, lane by lane.


# %%
@triton.jit
def chain_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs).to(tl.float32)
    tl.store(out_ptr + offs, tl.maximum(x, 0.0) * 2 + x)


def fused_chain(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    chain_kernel[(x.numel() // 1024,)](x, out, BLOCK=1024)
    return out


# %% tags=["nbval-ignore-output"]
def separate_and_fused(dtype: torch.dtype) -> dict:
    x = torch.randn(2**26, device=DEVICE, dtype=dtype)
    return {
        "PyTorch: three kernels": lambda: torch.relu(x) * 2 + x,
        "Triton: one kernel": lambda: fused_chain(x),
    }


ft.course.measure("00/fusion", separate_and_fused, title="relu(x) * 2 + x")

# %% [markdown]
# Compare the ratio of the two bars with your prediction. It should be close, and you made it by
# counting alone.
#
# ## Where this is going
#
# The `ffn_tutorial` package, `ft`, holds a finished kernel for each of the lessons to come, and a
# plain PyTorch version that says what it must compute. Here is the PyTorch version of the
# feed-forward block. Every operation in it is at least one launch. By lesson 07 you will have fused
# them into three.

# %%
ft.course.show_source(ft.reference.ffn)

# %% [markdown]
# ## Recap
#
# - A **launch** starts a **grid** of **programs**. All run the same kernel, each with its own id.
# - A tensor arrives as a **pointer**. A program adds a block of **offsets** to it, loads, computes
#   and stores.
# - A block's size is a `tl.constexpr` and a power of two.
# - Simple kernels are **memory-bound**. **Fusion** speeds them up by moving fewer bytes.
#
# **A vector has 4096 elements and `BLOCK` is 256. How many programs are there, and which one
# handles element 1000?**
#
# <details><summary>Answer</summary>
#
# There are 4096 / 256 = 16. Element 1000 belongs to program 1000 // 256 = 3, which covers offsets
# 768 to 1023.
#
# </details>
#
# **Could `reverse_vector` save memory by storing into `x` itself?**
#
# <details><summary>Answer</summary>
#
# Not as it is written. The first program overwrites the block that the last program has to read,
# and nothing says which of them runs first. It would work if one program loaded both blocks before
# storing either.
#
# </details>
#
# So far every length was a multiple of the block. Real ones are not.
#
# Next: [01 · Vector add](01_vector_add.ipynb)
