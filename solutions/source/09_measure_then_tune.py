# %% [markdown]
# # 09 · Measure, then tune
#
# Your kernels give the right answers. Are they fast? And when one is not, what should you change?
# Guessing is a poor guide on a GPU, so this lesson is about evidence. By the end you will be able
# to:
#
# - time a kernel without fooling yourself;
# - work out how fast it *could* be, and what limits it;
# - read a profile, and read what the compiler made of your code;
# - tune a matmul one step at a time, and make it persistent;
# - say why a single token needs a different kernel, and write it.
#
# Every exercise runs on any machine. This is a long lesson: *The steps to a fast matmul* is a good
# place to take a break.

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from ffn_tutorial.kernels.tiles import grouped_tile

# %% [markdown]
# ## Honest timing
#
# A launch does not run a kernel. It puts the kernel in a queue and returns at once. The GPU works
# through that queue while Python goes on. `torch.cuda.synchronize()` waits until the queue is
# empty.

# %%
ft.course.pictures.diagram("launch_queue")

# %% [markdown]
# ### Exercise 1: find the bugs
#
# This timer would be fine for ordinary Python. With a GPU you would use it as
# `faulty_timer(lambda: ft.matmul(a, b), torch.cuda.synchronize, time.perf_counter)`.


# %%
def faulty_timer(call: Callable, synchronize: Callable, clock: Callable) -> float:
    start = clock()
    for _ in range(10):
        call()
    return (clock() - start) / 10


# %% [markdown]
# Its user reports two odd things. With a kernel that has never been launched, the answer is far too
# large. Asked again, it gives a tiny answer that stays the same when the matrices are made larger.
#
# Write the corrected `seconds_per_call(call, synchronize, clock)`. It returns the seconds that the
# GPU spends on one `call()`. All three arguments are functions that take nothing, and `clock()`
# returns the time in seconds. The checker hands you a pretend GPU with a clock of its own, so use
# only these three.


# %%
def seconds_per_call(call: Callable, synchronize: Callable, clock: Callable) -> float:
    ### BEGIN SOLUTION
    call()  # the first call compiles
    synchronize()  # start with an empty queue
    start = clock()
    for _ in range(10):
        call()
    synchronize()  # stop when the work is done, and not when it is queued
    return (clock() - start) / 10
    ### END SOLUTION


# %%
ft.course.check("seconds_per_call", seconds_per_call)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# What does Triton do at a kernel's first launch that it never does again?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Each time that you read the clock, ask what is still in the queue. You read it twice.
#
# </details>
#
# That timer is honest for long kernels. Short ones need more care, and `ft.course.measure` has been
# taking it for you:
#
# - A wrong kernel can be very fast. So it first checks that the contenders agree.
# - A repeated call finds its inputs in the L2 cache, though in a real model other layers would have
#   pushed them out. So it overwrites the cache before each call.
# - Python can take longer to launch a kernel than the GPU takes to run it. So it records the
#   launches once, as a **CUDA graph**, and times replays of that on the GPU's own clock.
# - A hot GPU slows down, and whoever goes last loses. So it times the contenders in shuffled
#   rounds.
# - One number hides the noise. So it shows the median and the spread.
#
# In your own projects, `triton.testing.do_bench(call)` does the warm-up, the waiting and the cache,
# and returns milliseconds.
#
# ## How fast could it be?
#
# A time means little until you know the best possible one. Recall from lesson 00 that a kernel has
# two jobs: to move bytes and to do flops. The GPU does both at once, so the longer job sets the
# limit:
#
# $$\text{least time} = \max\Big(\frac{\text{bytes}}{\text{bytes a second}},\;
# \frac{\text{flops}}{\text{flops a second}}\Big)$$
#
# In $(M, K)$ @ $(K, N)$, each of the $MN$ outputs is a sum of $K$ terms, and each term takes a
# multiplication and an addition. At best, each of the three matrices passes through memory once.
#
# Take $M = 2$, $N = 3$, $K = 4$ in fp16, which has 2 bytes an element. That is 48 flops, and
# 8 + 12 + 6 = 26 elements, or 52 bytes. A toy machine that moves 13 bytes and does 24 flops a
# second needs 4 seconds for the bytes and 2 for the flops. So the least time is 4 seconds, and
# faster arithmetic would not help.
#
# ### Exercise 2: the least time
#
# Fill in `least_time`, in plain Python. It returns the least time of the product, in seconds.
# `itemsize` is the number of bytes in an element.


# %%
def least_time(
    M: int, N: int, K: int, itemsize: int, bytes_per_s: float, flops_per_s: float
) -> float:
    ### BEGIN SOLUTION
    bytes_moved = (M * K + K * N + M * N) * itemsize
    flops = 2 * M * N * K
    return max(bytes_moved / bytes_per_s, flops / flops_per_s)
    ### END SOLUTION


# %%
ft.course.check("least_time", least_time)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Write the worked example with letters. Where did 48 come from, and each of 8, 12 and 6?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# `least_time(2, 3, 4, 2, 13, 24)` should give 4. Remember that the output has to be written.
#
# </details>
#
# ### The roofline
#
# Where do the two rates come from? A data sheet gives peaks that no real kernel reaches. It is more
# useful to measure them: a large copy for the bytes, and a large product for the flops. The
# product is cuBLAS's, by way of PyTorch. We time it on a few smaller token counts as well.


# %% tags=["nbval-ignore-output"]
def product_bytes(M: int, N: int, K: int) -> int:
    return sum(2 * rows * cols for rows, cols in ((M, K), (K, N), (M, N)))


TOKENS = {f"cuBLAS, M = {M}": M for M in (1, 16, 256, 4096)}


def copy_and_products(dtype: torch.dtype, size: int = 4096, copied: int = 2**27) -> dict:
    source, target = torch.randn(2, copied, device=DEVICE, dtype=dtype)
    a, b = torch.randn(2, size, size, device=DEVICE, dtype=dtype)
    products = {name: partial(torch.matmul, a[:M], b) for name, M in TOKENS.items()}
    return {"copy": lambda: target.copy_(source)} | products


ceilings = ft.course.measure(
    "09/ceilings",
    copy_and_products,
    title="A copy, and (M, 4096) @ (4096, 4096)",
    limits=["copy", *TOKENS],
    bytes_moved={"copy": 4 * 2**27} | {n: product_bytes(M, 4096, 4096) for n, M in TOKENS.items()},
    flops={name: 2 * M * 4096 * 4096 for name, M in TOKENS.items()},
)

# %% [markdown]
# A kernel's **intensity** is its flops divided by its bytes. A **roofline** plots the best possible
# rate of flops against intensity. At low intensity it is a slope: the kernel is **memory-bound**.
# Past a point called the **ridge** it is flat: the kernel is **compute-bound**.

# %% tags=["nbval-ignore-output"]
ft.course.pictures.roofline(ceilings, ceilings)  # the roof, then the kernels to put under it

# %% [markdown]
# Move the slider to find the token count at which this layer crosses the ridge. The same product is
# memory-bound on one side and compute-bound on the other.
#
# A vector add, RMSNorm and softmax do a few flops for each byte at any size. They are always far to
# the left, which is why we compared them with a copy. Once such a kernel matches the copy, tuning
# is over. Only fusion, which removes bytes, can do better.
#
# ## Reading a profile
#
# Before you tune a kernel, make sure that it is where the time goes. A **profiler** lists every
# kernel that ran, and for how long. Here it watches lesson 04's layer, first in PyTorch and then
# fused.


# %% tags=["nbval-ignore-output"]
def print_profile(call: Callable) -> None:
    call()  # compile first
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    for event in profile.key_averages():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            print(f"{event.device_time_total:8.0f} µs  {event.count} ×  {event.key[:80]}")


if DEVICE.type == "cuda":
    x = torch.randn(8192, 768, device=DEVICE, dtype=torch.float16)
    w = torch.randn(768, 3072, device=DEVICE, dtype=torch.float16)
    bias = torch.randn(3072, device=DEVICE, dtype=torch.float16)
    print("PyTorch")
    print_profile(lambda: F.gelu(x @ w + bias))
    print("Fused")
    print_profile(lambda: ft.matmul(x, w, bias, "gelu"))
else:
    print("There is no GPU here to profile. The table below says what you would see.")

# %% [markdown]
# Each line gives a kernel's total time, how often it ran, and its name. PyTorch's version has three
# kernels and the fused one has one. The names are long, but a few words give them away:
#
# | In the name | What it is |
# |---|---|
# | `gemm`, `nvjet` or `cutlass` | a product, from cuBLAS |
# | `elementwise_kernel` | one of PyTorch's element-by-element steps: here the bias, then GELU |
# | `reduce_kernel` | one of PyTorch's sums, means or maxima |
# | `Memcpy` or `copy` | a copy, perhaps from a `.contiguous()` that you had forgotten |
# | the name of a Python function | a Triton kernel |
#
# Ask three questions of any profile:
#
# 1. **Which kernel takes longest?** Making a kernel twice as fast gains little if it was a tenth of
#    the total.
# 2. **Is there a run of short element-by-element kernels?** Those are the ones to fuse.
# 3. **Do the kernels add up to the time on the clock?** If they fall far short, the GPU is waiting
#    for Python, and a faster kernel will not help. Launch fewer, or use a CUDA graph.
#
# `profile.export_chrome_trace("trace.json")` saves a timeline on which such gaps are plain to see.
# It opens in [Perfetto](https://ui.perfetto.dev).
#
# ## Reading the compiled code
#
# The profile says which kernel is slow. The compiled code often says why. Here is lesson 03's
# matmul again, for contiguous matrices. The helper takes a tile's number in grouped order.


# %%
@triton.jit
def compute_tile(
    a_ptr, b_ptr, c_ptr, M, N, K, index,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    tile_m, tile_n = grouped_tile(index, tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N), 8)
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


@triton.jit
def pointer_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    compute_tile(a_ptr, b_ptr, c_ptr, M, N, K, tl.program_id(0), BLOCK_M, BLOCK_N, BLOCK_K)


def pointer_matmul(
    a: torch.Tensor, b: torch.Tensor, tile: tuple = (64, 64, 32), warps: int = 4, stages: int = 3
) -> torch.Tensor:
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty((M, N))
    grid = (triton.cdiv(M, tile[0]) * triton.cdiv(N, tile[1]),)
    pointer_kernel[grid](a, b, c, M, N, K, *tile, num_warps=warps, num_stages=stages)
    return c


# %% [markdown]
# Compiling needs no GPU, so you can look at the code for one that you do not own. Three things are
# worth checking:
#
# - **Shared memory**: the scratch space where a program keeps its blocks of $A$ and $B$. Each GPU
#   has a limit, and a kernel that asks for more cannot launch.
# - **Vector width**: a program's work is shared among threads, 32 to each of lesson 03's warps. This
#   is how many bytes one of them moves with one instruction. Aim for 16, which is
#   eight fp16 values.
# - **Tensor cores**: units that multiply small matrices many times faster than the ordinary ones
#   can. Their instructions have `mma` in the name (`mfma` on AMD). A suffix such as `m64n64k16`
#   gives the size of the product that one instruction computes.
#
# A tensor on the `"meta"` device has a shape and no data, which is all that the compiler needs.

# %% tags=["nbval-ignore-output"]
square = torch.empty(4096, 4096, dtype=torch.float16, device="meta")
ft.course.pictures.compiled(pointer_matmul, square, square)

# %% [markdown]
# Choose the T4 in the dropdown, and give it a few seconds. Does the kernel get any tensor-core
# instructions there? It does only if you are on a T4, and `setup()` has turned them on.
#
# Now the same kernel, on matrices that are one element smaller each way:

# %% tags=["nbval-ignore-output"]
odd = torch.empty(4095, 4095, dtype=torch.float16, device="meta")
ft.course.pictures.compiled(pointer_matmul, odd, odd)

# %% [markdown]
# The wide loads are gone. A 16-byte load must start at a multiple of 16 bytes, and rows of 4095
# elements mostly do not. Triton compiles one version of a kernel for sizes and strides that are
# multiples of 16 elements, and a more cautious one for the rest. This is one reason why models have
# round widths. (Shared memory fell too: with loads this narrow, Triton does not use its stages.)
#
# The card under each PASSED comes from the same compiled code, and lesson 12 reads that code itself.
#
# ## The steps to a fast matmul
#
# A product of size 4096³ is compute-bound. So every step below has the same aim: never let the
# tensor cores wait. The target is the H100, whose architecture is called **Hopper**, or sm_90.
#
# **Step 1: a small tile.** We start from 64 × 64 outputs, with 32 terms a turn and one stage.
#
# **Step 2: a large tile.** On each turn, an $m \times n$ tile loads $(m + n)k$ values and does
# $2mnk$ flops. That is 64 flops a value for a 64 × 64 tile, and 171 for 128 × 256. We cannot go
# much further: this tile's fp32 accumulator already takes half of an SM's registers. It needs twice
# the warps to hold it, and we double the terms in a turn to match.
#
# **Step 3: stages.** With `num_stages=3`, the compiler starts the loads for later turns while this
# turn multiplies. This is called **pipelining**. Each stage holds one block of $A$ and one of $B$
# in shared memory: (128 + 256) × 64 × 2 bytes, which is 48 KB.

# %%
ft.course.pictures.diagram("pipelined_loop")

# %% [markdown]
# Those steps only change the launcher's arguments. Time them. The large tile is for an H100, so this
# needs an sm_90 GPU, and on any other machine you see the recorded run.


# %% tags=["nbval-ignore-output"]
def steps(dtype: torch.dtype, size: int = 4096) -> dict:
    a, b = torch.randn(2, size, size, device=DEVICE, dtype=dtype)
    large = (128, 256, 64)
    return {
        "1. a 64 × 64 × 32 tile": lambda: pointer_matmul(a, b, (64, 64, 32), warps=4, stages=1),
        "2. a 128 × 256 × 64 tile": lambda: pointer_matmul(a, b, large, warps=8, stages=1),
        "3. three stages": lambda: pointer_matmul(a, b, large, warps=8, stages=3),
        "cuBLAS": lambda: a @ b,
    }


ft.course.measure(
    "09/tiles", steps, title="(4096, 4096) @ (4096, 4096)", flops=2 * 4096**3, needs_hopper=True
)

# %% [markdown]
# Which step bought the most? A step can gain little by itself, or even lose, and pay only together
# with the next. A large tile leaves room for few programs on an SM, so it has no neighbours to cover
# its waiting until it gets stages.
#
# This is how tuning goes: change one thing, check the result, measure, and stop near the roof.
# Lesson 12 has the steps that close the gap to cuBLAS. They build on one more idea, which changes
# the kernel itself.
#
# ### A persistent kernel
#
# A new program has nothing to multiply until its first loads arrive, and nothing while it stores its
# tile. A **persistent** kernel launches only as many programs as the GPU can run at once, and each
# works through many tiles. A program then knows which tile comes next, so its loads for that one can
# start while it is finishing the last.
#
# ### Exercise 3: a persistent kernel
#
# Write the body of `persistent_kernel`. It is launched on a one-dimensional grid of *any* size,
# with fewer programs than tiles or with more. Together the programs must compute every tile of `c =
# a @ b` exactly once. The matrices are contiguous and half precision, with any sizes from 1 up. The
# checker does the launching.
#
# `tl.num_programs(0)` is the size of the grid. Call `compute_tile` for the work on each tile.


# %%
@triton.jit
def persistent_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    ### BEGIN SOLUTION
    tiles = tl.cdiv(M, BLOCK_M) * tl.cdiv(N, BLOCK_N)
    for index in range(tl.program_id(0), tiles, tl.num_programs(0)):
        compute_tile(a_ptr, b_ptr, c_ptr, M, N, K, index, BLOCK_M, BLOCK_N, BLOCK_K)
    ### END SOLUTION


# %%
ft.course.check("persistent_kernel", persistent_kernel)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Deal the tiles out like cards. With 4 programs and 10 tiles, which tiles does program 1 get?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# `range(start, stop, step)` works in a kernel, and all three may be run-time values.
#
# </details>
#
# The loop alone does not yet overlap one tile with the next, because the compiler pipelines only the
# inner loop. Lesson 12 shows how to ask for that.
#
# ## One token
#
# When a model generates text for one user, $M = 1$. Each weight is read once and used for 2 flops,
# so in half precision the intensity is 1 flop a byte: the far left of the roofline. All that counts
# is how fast the weights stream in, and the large tile now works against us:
#
# - Of a tile's 128 rows, 127 are padding.
# - With $N = 4096$, tiles 128 wide make only 32 programs. Most of an H100's SMs get none, and the
#   few that do cannot keep enough loads under way to use all of the memory's speed.
#
# So do the opposite. Launch many small programs, each reading a few whole rows of the weight, and
# leave `tl.dot` out.
#
# $$\text{out}[n] = \sum_k \text{weight}[n, k] \; x[k]$$
#
# For `weight = [[1, 2, 3], [4, 5, 6]]` and `x = [1, 0, -1]`, the result is `[-2, -2]`.
#
# ### Exercise 4: a matrix times a vector
#
# Write `matvec(x, weight)` and its kernel. `x` is `(K,)` and `weight` is `(N, K)`, as `nn.Linear`
# stores it. Both are contiguous and of one dtype (fp32, fp16 or bf16). `N` is at least 1, and `K`
# is from 1 to 65,536. Return `weight @ x`, of shape `(N,)` and in that dtype, from one launch.
# Multiply and add in fp32.
#
# You need `*` and lesson 05's `tl.sum(block, axis=...)`. The kernel's parameters are yours to
# choose.


# %%
@triton.jit
def matvec_kernel(x_ptr, w_ptr, out_ptr, N, K, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    ### BEGIN SOLUTION
    offs_n = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    rows = offs_n[:, None]
    acc = tl.zeros((BLOCK_N, BLOCK_K), tl.float32)
    for k in range(0, K, BLOCK_K):
        offs_k = k + tl.arange(0, BLOCK_K)[None, :]
        x = tl.load(x_ptr + offs_k, mask=offs_k < K, other=0.0)
        w = tl.load(w_ptr + rows * K + offs_k, mask=(rows < N) & (offs_k < K), other=0.0)
        acc += w.to(tl.float32) * x.to(tl.float32)
    tl.store(out_ptr + offs_n, tl.sum(acc, axis=1), mask=offs_n < N)
    ### END SOLUTION


def matvec(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    ### BEGIN SOLUTION
    N, K = weight.shape
    out = x.new_empty(N)
    matvec_kernel[(triton.cdiv(N, 2),)](x, weight, out, N, K, BLOCK_N=2, BLOCK_K=2048)
    return out
    ### END SOLUTION


# %%
ft.course.check("matvec", matvec)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Give each program 1 to 4 rows of the weight, and walk along them a thousand or two columns at a
# time. A block of `x` with shape `(1, BLOCK_K)` broadcasts against those rows.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Keep an fp32 accumulator of the same shape as the weight's block, and call `tl.sum` once, after
# the loop. A sum makes threads exchange values, so it is best kept out of the loop.
#
# </details>
#
# Read the card under your PASSED. A kernel can be right and still leave most of the GPU idle. Does
# yours have hundreds of programs, and 16-byte loads? If not, follow the card's advice and check again.
#
# Now time it on the last product of a LLaMA-sized feed-forward block. Beside it are two tiled
# matmuls: a large tile, and a small one that makes several times as many programs. Read the GB/s
# against the copy's, from earlier in the lesson.


# %% tags=["nbval-ignore-output"]
def one_token(dtype: torch.dtype, N: int = 4096, K: int = 14336) -> dict:
    x = torch.randn(K, device=DEVICE, dtype=dtype)
    weight = torch.randn(N, K, device=DEVICE, dtype=dtype)
    b = weight.T.contiguous()
    side, depth = (128, 128) if ft.course.has_tensor_cores(x) else (64, 32)
    return {
        f"a {side} × {side} tile": lambda: pointer_matmul(x[None], b, (side, side, 32), warps=8)[0],
        "a 16 × 32 tile": lambda: pointer_matmul(x[None], b, (16, 32, depth), warps=2)[0],
        "your matvec": lambda: matvec(x, weight),
        "cuBLAS": lambda: F.linear(x[None], weight)[0],
    }


token = ft.course.measure(
    "09/one-token",
    one_token,
    title="One token: (1, 14336) @ (14336, 4096)",
    needs={"your matvec": "matvec"},
    bytes_moved=product_bytes(1, 4096, 14336),
    flops=2 * 4096 * 14336,
)

# %% [markdown]
# Last, put both kernels under the roof: `matvec` at one end, and the persistent kernel at the
# other. The persistent one gets a tile that fits any GPU, and two programs for each SM.


# %% tags=["nbval-ignore-output"]
def many_tokens(dtype: torch.dtype, size: int = 4096) -> dict:
    a, b = torch.randn(2, size, size, device=DEVICE, dtype=dtype)
    grid = (2 * torch.cuda.get_device_properties(DEVICE).multi_processor_count,)
    side = 128 if ft.course.has_tensor_cores(a) else 64

    def persistent() -> torch.Tensor:
        c = torch.empty_like(a)
        persistent_kernel[grid](a, b, c, size, size, size, side, side, 32, num_warps=8)
        return c

    return {
        "a program for each tile": lambda: pointer_matmul(a, b, (side, side, 32), warps=8),
        "your persistent kernel": persistent,
    }


tokens = ft.course.measure(
    "09/many-tokens",
    many_tokens,
    title="(4096, 4096) @ (4096, 4096), with one tile size for both",
    needs={"your persistent kernel": "persistent_kernel"},
    bytes_moved=product_bytes(4096, 4096, 4096),
    flops=2 * 4096**3,
)
ft.course.pictures.roofline(ceilings, token, tokens)

# %% [markdown]
# A kernel on the left does a tiny share of the flops that the GPU could, and may still be as good
# as a kernel can be. Judge it by its distance from the roof above it. On the right, persistence
# by itself may gain nothing, or lose. What would you try next, and how would you know if it
# worked?
#
# ## Recap
#
# - Warm up, wait for the GPU, check the result, and show the spread.
# - Count bytes and flops before you tune. They say what limits a kernel, and when to stop.
# - A profile finds the slow kernel. The compiled code shows its shared memory, its vector width and
#   whether it uses the tensor cores.
# - A compute-bound product wants large tiles and loads that overlap the arithmetic. A memory-bound
#   one wants many programs and wide loads.
#
# **Question 1.** Your RMSNorm moves bytes nearly as fast as a copy, and a profile shows that it
# still takes a tenth of the model's time. What can you do?
#
# <details><summary>Answer</summary>
#
# No tuning will help much, because it is at the roof. Move fewer bytes: fuse it with the kernel
# before or after it. For one token, `ft.ffn` does just that, and lesson 12 shows how.
#
# </details>
#
# **Question 2.** A server generates for 16 users at once, so $M = 16$. About how much longer does a
# layer take than it does for one user?
#
# <details><summary>Answer</summary>
#
# Hardly any longer. The intensity is about 16, still well left of the ridge, so the time is that of
# reading the weights. Those are read once either way. This is why servers batch requests.
#
# </details>
#
# Next: [10 · The backward pass](10_backward_pass.ipynb)
