# %% [markdown]
# # 12 · Make it fast
#
# Here are five kernels. Each gives the right answer, and each is slow for one reason. You will find
# that reason and repair it. Between them, the five explain most slow kernels that you will meet. By
# the end you will be able to:
#
# - say what a GPU needs from a kernel: coalesced and wide loads, few bytes, enough programs, and
#   blocks that fit in registers;
# - read a cost card, a piece of PTX and a profiler's report;
# - write a matmul with tensor descriptors, and read one that is tuned for an H100.
#
# You need lesson 09, and no GPU. This is a long lesson: *Tensor descriptors* is a good place to take
# a break.

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
import re
from collections import Counter
from collections.abc import Callable
from functools import partial

import torch
import triton
import triton.language as tl
from ffn_tutorial.kernels.tiles import grouped_tile
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait
from triton.tools.tensor_descriptor import TensorDescriptor

# %% [markdown]
# ## The machine
#
# So far you have thought in programs and blocks. To find out why a kernel is slow, look one level
# down. The compiler deals out each block among the program's **threads**. They work in teams of 32
# called **warps**, whose threads all do the same instruction at once. With the default
# `num_warps=4` a program has 128 threads, so a block of 1,024 gives each thread 8 values, which it
# keeps in its own registers.

# %%
ft.course.pictures.diagram("inside_a_gpu")

# %% [markdown]
# A load from memory takes hundreds of clock cycles to arrive. An SM does not wait for it: it turns to
# another warp, which starts a load of its own. So memory runs at full speed only when *every* SM has
# *many* bytes on their way, and those bytes are useful. Each slow kernel below breaks that sentence
# somewhere.
#
# ### Budgets
#
# In this lesson, right values are not enough. The checker also counts what your kernel costs at a
# realistic size, and holds that to a **budget**. Budgets are counted for an H100, whatever you have,
# so the verdict is the same on any machine. An autotuned kernel is counted with its first config.
#
# Every budget limits all the figures on the card, so a repair must not bring in another fault. This
# lesson explains them one by one. Until then, the card's advice will see you through.
#
# With a GPU, the card also gives your time, and your share of the roof: lesson 09's least time, divided
# by yours. That earns a **level**: bronze at 50%, silver at 70% and gold at 85%.
#
# Every tensor in this lesson is contiguous, and is fp16 unless we say otherwise. A launcher may use
# PyTorch to allocate, to zero and to take views. Everything else is for your kernels.
#
# ## Coalescing
#
# The first kernel multiplies each column of a matrix by a factor of its own. Its author reasoned
# that a program should take one column, since it then needs only one factor.


# %%
@triton.jit
def slow_scale_kernel(x_ptr, scale_ptr, out_ptr, M, N, BLOCK: tl.constexpr):
    """x and out are (M, N), and scale is (N,). A program takes BLOCK values of one column."""
    col = tl.program_id(0)
    rows = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + rows * N + col, mask=rows < M)
    tl.store(out_ptr + rows * N + col, x * tl.load(scale_ptr + col), mask=rows < M)


def slow_scale(x: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    M, N = x.shape
    out = torch.empty_like(x)
    slow_scale_kernel[(N, triton.cdiv(M, 1024))](x, scale, out, M, N, BLOCK=1024)
    return out


# %% [markdown]
# Hand it in as the answer to this section's exercise, and read the card.

# %%
ft.course.check("fast_scale", slow_scale, demonstration=True)

# %% [markdown]
# It asks for no more bytes than it must. But memory is not delivered by the byte. It comes in aligned
# pieces of 32 bytes, called **sectors**. When the threads of a warp ask for neighbouring addresses,
# the GPU merges their requests into a few full sectors. That is **coalescing**. The card's figure is
# the share of those sectors that is used, over all loads and stores: here 2 bytes of 32.

# %%
ft.course.pictures.diagram("sectors")

# %% [markdown]
# ### Exercise 1: coalesce it
#
# Write `fast_scale(x, scale)` and its kernel. `x` is `(M, N)` and `scale` is `(N,)`, with each size
# from 1 to 32,768. Return `x * scale`, from one launch, within the budget on the card above.


# %%
### BEGIN SOLUTION
@triton.jit
def fast_scale_kernel(x_ptr, scale_ptr, out_ptr, N, BLOCK: tl.constexpr):
    """A program takes BLOCK values of one row."""
    cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    offs = tl.program_id(1) * N + cols
    x = tl.load(x_ptr + offs, mask=cols < N)
    tl.store(out_ptr + offs, x * tl.load(scale_ptr + cols, mask=cols < N), mask=cols < N)


### END SOLUTION


def fast_scale(x: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    ### BEGIN SOLUTION
    M, N = x.shape
    out = torch.empty_like(x)
    fast_scale_kernel[(triton.cdiv(N, 2048), M)](x, scale, out, N, BLOCK=2048)
    return out
    ### END SOLUTION


# %%
ft.course.check("fast_scale", fast_scale)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Which of the two indices moves the address by 1? That is the one to give `tl.arange`.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Every program will now load a whole block of factors. That is cheap: `scale` is small, so it stays
# in the cache. The card counts a tensor of up to 1 MB only once, for that reason.
#
# </details>
#
# Now time both. The yardstick is a copy of as many bytes as the kernel has to move.


# %% tags=["nbval-ignore-output"]
HALF = torch.float16
randn = partial(torch.randn, device=DEVICE, dtype=HALF)


def race(
    key: str, title: str, slow: Callable, fast: Callable, make: Callable, least: int,
    dtype: torch.dtype = HALF,
) -> None:  # fmt: skip
    """Time the two on `make()`. `least` is the fewest bytes that either could move."""

    def contenders(_: torch.dtype) -> dict:
        args, source = make(), randn(least // 4)
        return {
            slow.__name__: lambda: slow(*args),
            f"your {fast.__name__}": lambda: fast(*args),
            "a copy": source.neg,  # it reads and writes as a copy does
        }

    needs = {f"your {fast.__name__}": fast.__name__}
    ft.course.measure(
        key, contenders, title=title, needs=needs, limits=["a copy"], bytes_moved=least, dtype=dtype
    )


race(
    "12/scale", "Scaling the columns of (4096, 4096)", slow_scale, fast_scale,
    lambda: (randn(4096, 4096), randn(4096)), least=4 * 4096**2,
)  # fmt: skip

# %% [markdown]
# ### The same fault, in a profile
#
# The card counts. With an NVIDIA GPU you can also *measure*, from counters inside the chip. The tool
# is Nsight Compute, or `ncu`. Put the imports, `slow_scale` and its kernel in a file `scale.py`, and
# end it with one call:
#
# ```python
# x = torch.randn(4096, 4096, device="cuda", dtype=torch.float16)
# slow_scale(x, x[0])
# ```
#
# ```sh
# ncu --clock-control none --kernel-name slow_scale_kernel --set full python scale.py
# ```
#
# The report runs to over 200 lines. These are from a **recorded** run, on an H200 with ncu 2025.3:
#
# ```text
# slow_scale_kernel (4096, 4, 1)x(128, 1, 1), Context 1, Stream 7, Device 0, CC 9.0
#   Section: GPU Speed Of Light Throughput
#   Memory Throughput                 %        85.60
#   DRAM Throughput                   %         3.42
#   Duration                         us       339.23
#   L2 Cache Throughput               %        85.60
#   Compute (SM) Throughput           %         5.61
#
#   Section: Source Counters
#   OPT   Est. Speedup: 92.71%
#         This kernel has uncoalesced global accesses resulting in a total of 31457280
#         excessive sectors (94% of the total 33619968 sectors).
# ```
#
# The first line gives the grid, and the threads in a program. (NVIDIA calls a program a *block*.) Then
# start with *Speed Of Light*, which says how busy each part of the chip was, as a share of its peak.
#
# - The arithmetic units are idle, so this kernel is not compute-bound.
# - "Memory Throughput" is 86%, which looks healthy. But that line is only the busiest of several parts,
#   and here it is the L2 cache. The memory itself, **DRAM**, works at 3%.
# - So the cache is kept busy sending sectors that are then thrown away. The last lines confirm it: 94%
#   of them are wasted, which is the card's 6% seen from the other side.
#
# For a healthy memory-bound kernel, DRAM Throughput is the high figure.
#
# ## Wide loads
#
# A thread can load 16 bytes with one instruction. Using such instructions is called
# **vectorising**. Narrow loads may be perfectly coalesced, but each brings in less, so an SM needs
# more instructions and has fewer bytes on their way.
#
# A 16-byte load must start at a multiple of 16 bytes, and the mask must keep or drop all of it. The
# compiler uses one only where it can *prove* both. It knows which pointers and integer arguments are
# multiples of 16, and follows that through your arithmetic.
#
# This kernel makes the negative of a greyscale image, whose pixels are one byte each. It was written
# for round widths, and then met an image 8,001 pixels wide.


# %%
@triton.jit
def negative_kernel(image_ptr, out_ptr, N, BLOCK: tl.constexpr):
    """image and out are (M, N). A program takes BLOCK pixels of one row."""
    cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    offs = tl.program_id(1) * N + cols
    pixels = tl.load(image_ptr + offs, mask=cols < N)
    tl.store(out_ptr + offs, 255 - pixels, mask=cols < N)


def slow_negative(image: torch.Tensor) -> torch.Tensor:
    M, N = image.shape
    out = torch.empty_like(image)
    negative_kernel[(triton.cdiv(N, 4096), M)](image, out, N, BLOCK=4096)
    return out


# %%
ft.course.check("fast_negative", slow_negative, demonstration=True)

# %% [markdown]
# ### Reading PTX
#
# Where did the card get its load width? Triton compiles a kernel to **PTX**, NVIDIA's assembly
# language, and PTX shows what *one thread* does. `ft.testing.cost(launcher, *arguments)` makes a card
# for any call, and its `.assembly` is the PTX. Meta tensors are enough for the PTX, though the
# counts need real ones. Here is each kind of load and store in it, for two widths.

# %% tags=["nbval-ignore-output"]
for width in (8001, 8000):
    image = torch.empty(8192, width, dtype=torch.uint8, device="meta")
    ptx = ft.testing.cost(slow_negative, image).assembly
    found = re.findall(r"^\s*(.*?((?:ld|st)\.global\S*).*)", ptx, re.MULTILINE)
    counts = Counter(kind for _, kind in found)
    print(f"Width {width:,}")
    for kind, line in {kind: line for line, kind in found}.items():
        print(f"  {counts[kind]} like  {line}")

# %% [markdown]
# You can read any of these from its parts:
#
# | Part | Meaning |
# |---|---|
# | `@%p1` | only if the flag `%p1` is set: this is your mask |
# | `ld.global`, `st.global` | load from the GPU's memory, and store to it. `.shared` is shared memory |
# | `.b8`, `.b16`, `.b32` | the bits in each value |
# | `.v2`, `.v4` | that many values at once. `.v4.b32` is the widest: 16 bytes |
# | `{ %r1, %r2 }`, `[ %rd1 + 0 ]` | the registers, and the address |
#
# With the odd width, a thread loads its 32 pixels one at a time. Row 1 starts at byte 8,001, so
# nothing wider would be safe. With the round width, two instructions load them all. This is why some
# language models pad a vocabulary of 50,257 words to 50,304.
#
# ### Exercise 2: widen the loads
#
# Write `fast_negative(image)`. `image` is uint8 and `(M, N)`, with each size from 1 to 32,768. Return
# `255 - image`, from one launch. The budget is counted at `(8192, 8001)`, and you may not pad it.


# %%
### BEGIN SOLUTION
@triton.jit
def flat_negative_kernel(image_ptr, out_ptr, n, BLOCK: tl.constexpr):
    """image and out hold n pixels each, whatever their shape."""
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offs, 255 - tl.load(image_ptr + offs, mask=offs < n), mask=offs < n)


### END SOLUTION


def fast_negative(image: torch.Tensor) -> torch.Tensor:
    ### BEGIN SOLUTION
    n = image.numel()
    out = torch.empty_like(image)
    flat_negative_kernel[(triton.cdiv(n, 4096),)](image, out, n, BLOCK=4096)
    return out
    ### END SOLUTION


# %%
ft.course.check("fast_negative", fast_negative)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The rows start at awkward addresses. Does this formula care where a row starts?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# The image is contiguous, and 8,192 × 8,001 is a multiple of 16. Treat it as lesson 01's vector.
#
# </details>

# %% tags=["nbval-ignore-output"]
race(
    "12/negative", "The negative of an (8192, 8001) image", slow_negative, fast_negative,
    lambda: ((30 * randn(8192, 8001).abs()).to(torch.uint8),), least=2 * 8192 * 8001,
    dtype=torch.uint8,
)  # fmt: skip

# %% [markdown]
# Two more things make loads narrow. One is a block that is too small: 128 fp16 values for 128
# threads are 2 bytes each, however well aligned. The other is an offset that the kernel *loads*, of
# which the compiler knows nothing. If you know that it is a multiple of 16, say so with
# `start = tl.multiple_of(start, 16)`. Nothing checks that promise.
#
# ## Reading once
#
# To store a row in 8 bits you first need its range: its largest value less its smallest. This
# kernel finds one, and then the other.


# %%
@triton.jit
def slow_range_kernel(x_ptr, out_ptr, N, BLOCK: tl.constexpr):
    """x is (M, N), and out is (M,). A program takes one row."""
    row_ptr = x_ptr + tl.program_id(0) * N
    high, low = float("-inf"), float("inf")
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(row_ptr + cols, mask=cols < N, other=float("-inf"))
        high = tl.maximum(high, tl.max(x))
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(row_ptr + cols, mask=cols < N, other=float("inf"))
        low = tl.minimum(low, tl.min(x))
    tl.store(out_ptr + tl.program_id(0), high - low)


def slow_range(x: torch.Tensor) -> torch.Tensor:
    M, N = x.shape
    out = x.new_empty(M)
    slow_range_kernel[(M,)](x, out, N, BLOCK=16384, num_warps=8)
    return out


# %%
ft.course.check("fast_range", slow_range, demonstration=True)

# %% [markdown]
# The least that a kernel can move is each argument and each result once. This one moves twice that.
# Its loads are coalesced and wide, so memory is working flat out, and half of the work is wasted.
#
# ### Exercise 3: one pass
#
# Write `fast_range(x)` and its kernel or kernels. `x` is `(M, N)` and finite, with `M` from 1 to
# 2,048 and `N` from 1 to 2¹⁹. Return `x.amax(1) - x.amin(1)`, in fp16.


# %%
### BEGIN SOLUTION
@triton.jit
def fast_range_kernel(x_ptr, out_ptr, N, BLOCK: tl.constexpr):
    """A program takes one row, and keeps both extremes as it goes."""
    row_ptr = x_ptr + tl.program_id(0) * N
    first = tl.load(row_ptr)  # a value from the row itself can change neither extreme
    high, low = float("-inf"), float("inf")
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(row_ptr + cols, mask=cols < N, other=first)
        high, low = tl.maximum(high, tl.max(x)), tl.minimum(low, tl.min(x))
    tl.store(out_ptr + tl.program_id(0), high - low)


### END SOLUTION


def fast_range(x: torch.Tensor) -> torch.Tensor:
    ### BEGIN SOLUTION
    M, N = x.shape
    out = x.new_empty(M)
    fast_range_kernel[(M,)](x, out, N, BLOCK=16384, num_warps=8)
    return out
    ### END SOLUTION


# %%
ft.course.check("fast_range", fast_range)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# One loop, one load and two running values. The catch is the last turn: what should `other=` be?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# No constant suits both. But `other=` may be a value that you have loaded. Or suit it to the maximum,
# and let `tl.where` put something else in those lanes for the minimum.
#
# </details>

# %% tags=["nbval-ignore-output"]
race(
    "12/range", "The range of each row of (512, 131072)", slow_range, fast_range,
    lambda: (randn(512, 131_072),), least=2 * 512 * 131_072,
)  # fmt: skip

# %% [markdown]
# ### Where the counts mislead
#
# The card counts the bytes that programs ask for. It cannot tell which of them a cache will serve.
# Here are the same two kernels on short rows. The card would still say 2 × for the
# slow one.

# %% tags=["nbval-ignore-output"]
race(
    "12/range-short", "The range of each row of (2048, 16384)", slow_range, fast_range,
    lambda: (randn(2048, 16_384),), least=2 * 2048 * 16_384,
)  # fmt: skip

# %% [markdown]
# The gap has narrowed, or gone. A short row is still in the cache when its second pass begins, and
# a long one has been pushed out by the other programs' rows. A matmul is the extreme case: it loads
# each input dozens of times, and the L2 cache serves nearly all of that.
#
# So use the counts to find a fault, and a timer to learn what it costs.
#
# ## Enough programs
#
# A layer's weight gradient is `x.T @ grad`, a sum over all the tokens of a batch. For a narrow layer
# that is a tiny output and a very long sum. Lesson 02's plan is a program for
# each tile of the output, and here there is just one tile.


# %%
@triton.jit
def partial_gradient(x_ptr, grad_ptr, first, last, M, N, BLOCK_K: tl.constexpr):
    """The 64 × 64 tile x[first:last].T @ grad[first:last]. x is (K, M), and grad is (K, N)."""
    rows, cols = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(first, last, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        across, down = k[None, :], k[:, None]
        x = tl.load(x_ptr + across * M + rows, mask=(across < last) & (rows < M), other=0.0)
        grad = tl.load(grad_ptr + down * N + cols, mask=(down < last) & (cols < N), other=0.0)
        acc = tl.dot(x, grad, acc)
    return acc


@triton.jit
def slow_weight_gradient_kernel(x_ptr, grad_ptr, out_ptr, K, M, N, BLOCK_K: tl.constexpr):
    """out is (M, N), and at most 64 × 64."""
    rows, cols = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    tile = partial_gradient(x_ptr, grad_ptr, 0, K, M, N, BLOCK_K)
    tl.store(out_ptr + rows * N + cols, tile, mask=(rows < M) & (cols < N))


def slow_weight_gradient(x: torch.Tensor, grad: torch.Tensor) -> torch.Tensor:
    (K, M), N = x.shape, grad.shape[1]
    out = x.new_empty((M, N), dtype=torch.float32)
    slow_weight_gradient_kernel[(1,)](x, grad, out, K, M, N, BLOCK_K=32, num_warps=8)
    return out


# %%
ft.course.check("fast_weight_gradient", slow_weight_gradient, demonstration=True)

# %% [markdown]
# One SM works, and the others watch. Smaller tiles would help little: 16 × 16 makes only 16 programs,
# and each input would be read four times. The long dimension is $K$, so cut that. This is
# **split-K**.

# %%
ft.course.pictures.diagram("split_k")

# %% [markdown]
# The programs' tiles then have to be added up. `tl.atomic_add(pointers, values, mask=...)` adds to
# memory safely, even when other programs add to the same place. The order of those additions varies
# from run to run, and so may the last bits of the result. If that matters, store each program's tile
# and add them up with a second kernel.
#
# ### Exercise 4: split-K
#
# Write `fast_weight_gradient(x, grad)` and its kernel or kernels. `x` is `(K, M)` and `grad` is
# `(K, N)`. `M` and `N` are from 1 to 64, and `K` from 1 to 2¹⁹. Return `x.T @ grad` in fp32, and keep
# its sums in fp32. You may call `partial_gradient`.
#
# The budget has two sides. Too few programs leave SMs idle. Too many move more bytes in their tiles
# than in their inputs.


# %%
### BEGIN SOLUTION
@triton.jit
def split_gradient_kernel(x_ptr, grad_ptr, out_ptr, K, M, N, part, BLOCK_K: tl.constexpr):
    """A program sums `part` of the K terms, and adds its tile to out, which starts at zero."""
    rows, cols = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    first = tl.program_id(0) * part
    tile = partial_gradient(x_ptr, grad_ptr, first, tl.minimum(first + part, K), M, N, BLOCK_K)
    # "relaxed" spares the GPU from ordering these additions against other loads and stores.
    tl.atomic_add(out_ptr + rows * N + cols, tile, mask=(rows < M) & (cols < N), sem="relaxed")


### END SOLUTION


def fast_weight_gradient(x: torch.Tensor, grad: torch.Tensor) -> torch.Tensor:
    ### BEGIN SOLUTION
    (K, M), N = x.shape, grad.shape[1]
    out = x.new_zeros((M, N), dtype=torch.float32)
    grid = (triton.cdiv(K, 1024),)
    split_gradient_kernel[grid](x, grad, out, K, M, N, 1024, BLOCK_K=32, num_warps=8, num_stages=5)
    return out
    ### END SOLUTION


# %%
ft.course.check("fast_weight_gradient", fast_weight_gradient)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Aim for a few hundred programs at `K = 262144`. Work out `first` and `last` from the program's id,
# and mind the last program.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# An atomic adds to what is already there. What must `out` hold before the launch?
#
# </details>

# %% tags=["nbval-ignore-output"]
race(
    "12/split-k", "(64, 262144) @ (262144, 64)", slow_weight_gradient, fast_weight_gradient,
    lambda: (randn(2**18, 64), randn(2**18, 64)), least=2**26,
)  # fmt: skip

# %% [markdown]
# ## Occupancy and spills
#
# How many programs can one SM hold at once? Each takes a share of four things, and the first to run
# out decides. An SM of an H100 has:
#
# | Room for | A program takes |
# |---|---|
# | 32 programs | 1 |
# | 64 warps | its `num_warps` |
# | 65,536 registers | the card's registers, for each of its threads |
# | 228 KB of shared memory: 233,472 bytes | the card's shared memory |
#
# The share of those 64 warps that is filled is called **occupancy**. Take 8 warps, 64 registers a
# thread and 48 KB. There are warps for 8 such programs, registers for 4 and shared memory for 4. So
# 4 fit, which is 32 warps: an occupancy of 50%.
#
# ### Exercise 5: how many fit?
#
# Fill in `programs_per_sm`, in plain Python, for an H100. `registers` is a thread's, and
# `shared_memory` is a program's, in bytes. It may be 0. (The real chip rounds both up a little. Leave
# that out.)


# %%
def programs_per_sm(warps: int, registers: int, shared_memory: int) -> int:
    ### BEGIN SOLUTION
    by_registers = 65_536 // (32 * warps * registers)
    by_shared_memory = 233_472 // max(shared_memory, 1)
    return min(32, 64 // warps, by_registers, by_shared_memory)
    ### END SOLUTION


# %%
ft.course.check("programs_per_sm", programs_per_sm)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Work out each of the four limits alone. A part of a program does not count, so divide with `//`.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# `programs_per_sm(8, 64, 49152)` should give 4. A warp is 32 threads.
#
# </details>
#
# More warps give an SM more to turn to while it waits. But occupancy is a means, and not the aim. A
# fast matmul often runs one program on each SM, and hides its waiting with stages.
#
# There is also a hard limit: a thread has at most 255 registers, of 4 bytes each. If its share of
# your blocks needs more, the compiler keeps the rest in the GPU's slow memory, and fetches it back
# for each use. That is a **spill**. Nothing warns you, and the results are still right.
#
# This kernel subtracts each row's mean. Its author had heard that large tiles are efficient.


# %%
@triton.jit
def centre_kernel(x_ptr, out_ptr, M, N, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """x and out are (M, N). A program takes ROWS whole rows."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    cols = tl.arange(0, BLOCK)[None, :]
    mask = (rows < M) & (cols < N)
    x = tl.load(x_ptr + rows * N + cols, mask=mask, other=0.0).to(tl.float32)
    tl.store(out_ptr + rows * N + cols, x - tl.sum(x, axis=1, keep_dims=True) / N, mask=mask)


def slow_centre(x: torch.Tensor) -> torch.Tensor:
    M, N = x.shape
    out = torch.empty_like(x)
    centre_kernel[(triton.cdiv(M, 8),)](x, out, M, N, ROWS=8, BLOCK=triton.next_power_of_2(N))
    return out


# %%
ft.course.check("fast_centre", slow_centre, demonstration=True)

# %% [markdown]
# Do the sum yourself. The tile has 8 × 8,192 values and the program has 128 threads, so each thread
# holds 512. Even as fp16, two to a register, they do not fit.
#
# ### Exercise 6: make it fit
#
# Write `fast_centre(x)`. `x` is `(M, N)`, with `M` at least 1 and `N` from 1 to 8,192. Return
# `x - x.mean(1, keepdim=True)`, from one launch, with the sum in fp32. The kernel above is a good
# one, so you need only launch it better.


# %%
def fast_centre(x: torch.Tensor) -> torch.Tensor:
    ### BEGIN SOLUTION
    M, N = x.shape
    out = torch.empty_like(x)
    block = triton.next_power_of_2(N)
    rows = max(4096 // block, 1)  # narrow rows go several to a program, to keep the loads wide
    centre_kernel[(triton.cdiv(M, rows),)](x, out, M, N, ROWS=rows, BLOCK=block, num_warps=8)
    return out
    ### END SOLUTION


# %%
ft.course.check("fast_centre", fast_centre)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# A thread holds `ROWS * BLOCK / (32 * num_warps)` values. Aim for 8 to 64.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# More warps alone will not quite do it. However many threads share them, an SM has 65,536 registers,
# and this tile has 65,536 values.
#
# </details>

# %% tags=["nbval-ignore-output"]
race(
    "12/centre", "Centring each row of (4096, 8192)", slow_centre, fast_centre,
    lambda: (randn(4096, 8192),), least=4 * 4096 * 8192,
)  # fmt: skip

# %% [markdown]
# The slow kernel's card may show very *few* registers. When a tile is far too large, the assembler can
# give up, and keep nearly all of it in memory. Such a kernel has a high occupancy, and is slow anyway.
#
# ### What a budget cannot see
#
# We timed some 40 other launches of these five kernels, and none that missed its budget was the
# fastest. But two that are within budget can differ by four times. The counts do not see:
#
# - **arithmetic**, or programs that queue for the same atomic;
# - **tiny programs.** The GPU takes time to start each one, so give each a few KB to move;
# - **how many bytes are on their way.** A loop of small blocks waits at every turn.
#
# A small spill also costs far less than a large one. Once you are within budget, tune with a timer.
#
# ## Tensor descriptors
#
# Those five repairs bring a memory-bound kernel close to its roof. A large matmul needs more. Lesson
# 09 took it up three steps: a small tile, a large tile, and stages. The rest of this lesson climbs
# the last three, on an H100.
#
# **Step 4.** So far, threads have worked out an address and a mask for every load, which takes
# registers and time. Hopper has a unit that moves a whole block by itself: the Tensor Memory
# Accelerator, or **TMA**. The launcher gives it a **tensor descriptor**, which holds a tensor's
# address, shape and strides, and the shape of a block. The kernel then asks for a block by the
# position of its first element. Here is lesson 02's tiled copy, written that way.


# %%
@triton.jit
def described_copy_kernel(source, target, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    row, col = tl.program_id(0) * BLOCK_M, tl.program_id(1) * BLOCK_N
    target.store([row, col], source.load([row, col]))


x = torch.arange(24, device=DEVICE, dtype=HALF).view(3, 8)
y = torch.empty_like(x)
source, target = (TensorDescriptor.from_tensor(t, block_shape=[2, 16]) for t in (x, y))
described_copy_kernel[(2, 1)](source, target, BLOCK_M=2, BLOCK_N=16)
print(y.int().tolist())

# %% [markdown]
# The blocks hang over both edges, yet there is no mask. Beyond the tensor, a load gives zeros and a
# store does nothing. In exchange there are rules:
#
# - Each row is contiguous, and starts at a multiple of 16 bytes. In fp16, the width is a multiple
#   of 8.
# - A block's sides are powers of 2, and its rows are at least 16 bytes long.
# - What you store has the block's shape. Give it the tensor's dtype, with `.to(target.dtype)`.
#
# On a GPU with no TMA, Triton turns descriptors back into pointers and masks, so this runs anywhere.
#
# ### Exercise 7: a linear layer with TMA
#
# Write `tma_linear(x, weight)` and its kernel. `x` is `(M, K)`, and `weight` is `(N, K)`, as
# `nn.Linear` stores it. `M` is at least 1, and `N` and `K` are multiples of 8. Return
# `x @ weight.T`, from one launch, with the sums in fp32. A block has a `.T` too, and it costs nothing
# in a `tl.dot`.
#
# The budget is counted at 4096³. The loads must go through descriptors, and the bytes may be at most
# 36 times the least, which a 64 × 64 tile is too small for. The other limits are as before, and the
# product must run on tensor cores.


# %%
### BEGIN SOLUTION
@triton.jit
def tma_linear_kernel(
    x_desc, w_desc, out_desc, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """A program makes one tile of out."""
    tile_m, tile_n = grouped_tile(tl.program_id(0), tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N), 8)
    m, n = tile_m * BLOCK_M, tile_n * BLOCK_N
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, K, BLOCK_K):
        acc = tl.dot(x_desc.load([m, k]), w_desc.load([n, k]).T, acc)
    out_desc.store([m, n], acc.to(out_desc.dtype))


### END SOLUTION


def tma_linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    ### BEGIN SOLUTION
    (M, K), N = x.shape, len(weight)
    out = x.new_empty((M, N))
    has_tma = torch.cuda.get_device_capability()[0] == 9
    m, n, k = (128, 256, 64) if has_tma else (64, 64, 16)  # the small tile fits any GPU
    tma_linear_kernel[(triton.cdiv(M, m) * triton.cdiv(N, n),)](
        TensorDescriptor.from_tensor(x, [m, k]),
        TensorDescriptor.from_tensor(weight, [n, k]),
        TensorDescriptor.from_tensor(out, [m, n]),
        M, N, K, m, n, k, num_warps=8,
    )  # fmt: skip
    return out
    ### END SOLUTION


# %%
ft.course.check("tma_linear", tma_linear)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Make three descriptors. Each describes its tensor as it is stored, so the weight's block is
# `[BLOCK_N, BLOCK_K]`, and its position is `[n, k]`. `weight.T` cannot be described: its rows are
# not contiguous.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# The kernel is lesson 02's with the pointers and masks taken out. 128 × 128 × 32 with 8 warps is
# within budget, and fits in any GPU's shared memory.
#
# </details>
#
# ### The last two steps
#
# **Step 5: persistent and flattened.** In lesson 09 you gave each program many tiles. That alone does
# not overlap one tile with the next, because the compiler pipelines only the inner loop.
# `tl.range(..., flatten=True)` is a `range` that merges the two loops into one. The loads for the next
# tile then start while this one is being stored.
#
# **Step 6: store in halves.** The output goes through shared memory on its way to TMA, and a 128 ×
# 256 tile takes 64 KB. With three stages of 48 KB, that makes 208 KB. A program may have 227, since
# the GPU keeps 1 KB of the SM's 228 for itself. Storing half a tile at a time needs only 32 KB,
# which leaves room for a fourth stage. Blocks cannot be sliced, so halving one takes three moves:
# `reshape` adds an axis of length 2, `permute` moves that axis to the end, and `split` takes it
# apart.
#
# Here are both, for lesson 09's `a @ b`.


# %%
@triton.jit
def persistent_tma_kernel(a_desc, b_desc, c_desc, M, N, K, HALVES: tl.constexpr):
    """a is (M, K), b is (K, N), and c is (M, N). A program makes many 128 × 256 tiles."""
    tiles_m, tiles_n = tl.cdiv(M, 128), tl.cdiv(N, 256)
    for index in tl.range(tl.program_id(0), tiles_m * tiles_n, tl.num_programs(0), flatten=True):
        tile_m, tile_n = grouped_tile(index, tiles_m, tiles_n, 8)
        m, n = tile_m * 128, tile_n * 256
        acc = tl.zeros((128, 256), tl.float32)
        for turn in range(tl.cdiv(K, 64)):
            acc = tl.dot(a_desc.load([m, turn * 64]), b_desc.load([turn * 64, n]), acc)
        if HALVES:
            left, right = acc.reshape(128, 2, 128).permute(0, 2, 1).split()
            c_desc.store([m, n], left.to(c_desc.dtype))
            c_desc.store([m, n + 128], right.to(c_desc.dtype))
        else:
            c_desc.store([m, n], acc.to(c_desc.dtype))


def persistent_tma(a: torch.Tensor, b: torch.Tensor, halves: bool) -> torch.Tensor:
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty((M, N))
    persistent_tma_kernel[(torch.cuda.get_device_properties().multi_processor_count,)](
        TensorDescriptor.from_tensor(a, [128, 64]),
        TensorDescriptor.from_tensor(b, [64, 256]),
        TensorDescriptor.from_tensor(c, [128, 128 if halves else 256]),
        M, N, K, HALVES=halves, num_warps=8, num_stages=4 if halves else 3,
    )  # fmt: skip
    return c


# %% [markdown]
# Check that sum against the compiler: shared memory should come to 4 × 48 + 32 = 224 KB. Then choose
# the A100, which has no TMA, and see what Triton falls back on.

# %% tags=["nbval-ignore-output"]
square = torch.empty(4096, 4096, dtype=HALF, device="meta")
ft.course.pictures.compiled(partial(persistent_tma, halves=True), square, square)

# %% [markdown]
# Now time the steps. This needs an sm_90 GPU, so on any other machine you see the recorded run.


# %% tags=["nbval-ignore-output"]
def steps(_: torch.dtype) -> dict:
    a, b = randn(8192, 1024), randn(1024, 8192)
    weight = b.T.contiguous()
    return {
        "4. your tma_linear": lambda: tma_linear(a, weight),
        "5. persistent, flattened": lambda: persistent_tma(a, b, halves=False),
        "6. halves, four stages": lambda: persistent_tma(a, b, halves=True),
        "ft.matmul": lambda: ft.matmul(a, b),
        "cuBLAS": lambda: a @ b,
    }


ft.course.measure(
    "12/steps",
    steps,
    title="(8192, 1024) @ (1024, 8192)",
    needs={"4. your tma_linear": "tma_linear"},
    flops=2 * 8192**2 * 1024,
    needs_hopper=True,
    dtype=HALF,
)

# %% [markdown]
# Steps 5 and 6 save time *between* tiles, so they matter most when $K$ is short, as it is here. With
# an H100, take them back to your `tma_linear`, and see what they do at the card's 4096³.
#
# ## Starting early
#
# One cost is left, and it is between kernels. A kernel normally starts only when the one before has
# ended, and the GPU idles for a microsecond or so in between. When a model makes one token, its
# kernels last only a few microseconds each, and those gaps add up.
#
# From Hopper on, there is **programmatic dependent launch**, or **PDL**. A kernel that is launched
# with `launch_pdl=True` may start while the one before is still running. Two calls keep that safe:
#
# - `gdc_wait()` waits until the kernel before has finished. Put it ahead of anything that reads what
#   that kernel writes, and ahead of any store.
# - `gdc_launch_dependents()` says that the next kernel may now start, and run as far as its own wait.


# %%
@triton.jit
def halve_kernel(x_ptr, out_ptr, PDL: tl.constexpr):
    offs = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
    tl.store(out_ptr + offs, tl.load(x_ptr + offs) / 2 + 1)


def chain(x: torch.Tensor, pdl: bool) -> torch.Tensor:
    for _ in range(100):
        x, before = torch.empty_like(x), x
        halve_kernel[(len(x) // 1024,)](before, x, PDL=pdl, launch_pdl=pdl)
    return x


# %% tags=["nbval-ignore-output"]
def chains(dtype: torch.dtype) -> dict:
    x = torch.randn(64 * 1024, device=DEVICE, dtype=dtype)
    return {"one after another": lambda: chain(x, False), "with PDL": lambda: chain(x, True)}


ft.course.measure("12/pdl", chains, title="100 tiny kernels in a chain", needs_hopper=True)

# %% [markdown]
# ## Reading the package
#
# You now know the ideas behind the package's fastest kernels. Here are two.
#
# ### One token
#
# `ft.ffn` runs the whole block for one token in two launches. The first is your `matvec` from lesson
# 09, on the gate and up weights at once. It starts with this helper. The package takes `weight.T`, so
# its columns are your rows. `evict_first` tells the cache that a weight will not be read twice.

# %%
ft.course.show_source("ffn/one_token/load")

# %% [markdown]
# In the kernel, find the PDL calls and the two accumulators. Each program reads all of `x` anyway, so
# it works out the norm for itself, and saves a launch.

# %%
ft.course.show_source("ffn/one_token/gated")

# %% [markdown]
# ### The Hopper matmul
#
# Its main loop is step 6, with lesson 04's epilogue. Three small helpers come first. `load_block`
# is your `.T`, for an input that is stored either way. `halves` is step 6's three moves. `inside`
# is new: a descriptor fills an overhanging block with zeros, and that turned out to be slower than
# loading some real values a second time.

# %%
ft.course.show_source("tma")

# %% [markdown]
# Now the loop. Read it beside `persistent_tma_kernel`.
#
# - `first` is this program's first tile, and `dot` is `tl.dot`.
# - `tl.assume` tells the compiler a fact that it cannot work out.
# - `finish_piece` applies the activation, adds the residual and stores. The launcher asks for halves
#   by giving the output's descriptor a block that is half as wide as the tile.
# - The loop covers only the columns from `start_n` to `N`, because the kernel may run it twice. When a
#   last round of tiles would leave most SMs idle, it cuts those tiles narrower.

# %%
ft.course.show_source("matmul/hopper/tiles")

# %% [markdown]
# ## Recap
#
# | The card shows | The cause | The repair |
# |---|---|---|
# | low coalescing | lanes that lie far apart in memory | put `tl.arange` where the stride is 1 |
# | narrow loads | an odd width, or a small block | flatten or pad; give each thread 16 bytes |
# | too many bytes | a second pass, or a tensor in between | use a block while you have it; fuse |
# | few programs | a small output | smaller tiles, or split-K |
# | spills | too many values for a thread | a smaller tile, or more warps |
#
# `ft.testing.cost(launcher, *arguments)` makes the same card for any kernel of your own.
#
# **Question 1.** A transpose reads rows and writes columns, so one side seems bound to be
# uncoalesced. Is it?
#
# <details><summary>Answer</summary>
#
# No. Take a square tile, such as 64 × 64. It covers runs of 64 neighbours in the input, and also in
# the output. The compiler passes the tile through shared memory between the load and the store.
#
# </details>
#
# **Question 2.** A kernel has 133 equal programs, and each takes a whole SM. How does its time on an
# H100 compare with that of 132?
#
# <details><summary>Answer</summary>
#
# It nearly doubles. The first 132 run together, as one **wave**. The last then runs alone, in a
# second. This is called wave quantisation, and it is why the package cuts its last tiles narrower.
# The card does not show it.
#
# </details>
#
# Next: [13 · FlashAttention](13_flash_attention.ipynb). Or go to [17 · Practice](17_practice.ipynb),
# where each problem starts from a blank page.
