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
# - follow each step from lesson 03's matmul to one built for an H100;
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
from itertools import pairwise

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from ffn_tutorial.kernels.tiles import grouped_tile
from triton.tools.tensor_descriptor import TensorDescriptor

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
    return 2 * (M * K + K * N + M * N)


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
# - **Vector width**: how many bytes one thread moves with one instruction. Aim for 16, which is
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
# instructions there? That is the reason behind every warning about the T4 in this course.
#
# Now the same kernel, on matrices that are one element smaller each way:

# %% tags=["nbval-ignore-output"]
odd = torch.empty(4095, 4095, dtype=torch.float16, device="meta")
ft.course.pictures.compiled(pointer_matmul, odd, odd)

# %% [markdown]
# The wide loads are gone. A 16-byte load must start at an address that is a multiple of 16, and
# rows of 4095 elements mostly do not. Triton compiles one version of a kernel for integer arguments
# that are multiples of 16, and a more cautious one for the rest. This is one reason why models have
# round widths. (Shared memory fell too: with loads this narrow, Triton does not use its stages.)
#
# On a GPU, a launch returns the compiled kernel. With `k = pointer_kernel[grid](...)`, the assembly
# is in `k.asm["ptx"]`. Look at `k.n_spills` too. Above zero, the tile did not fit in registers, and
# some of it went to slow memory.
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
# much further: this tile's fp32 accumulator already takes half of an SM's registers.
#
# **Step 3: stages.** With `num_stages=3`, the compiler starts the loads for later turns while this
# turn multiplies. This is called **pipelining**. Each stage holds one block of $A$ and one of $B$
# in shared memory: (128 + 256) × 64 × 2 bytes, which is 48 KB.

# %%
ft.course.pictures.diagram("pipelined_loop")

# %% [markdown]
# Those three steps only change the launcher's arguments. The next three change the kernel.
#
# **Step 4: tensor descriptors.** So far, threads work out an address and a mask for every load.
# Hopper has a copy engine, the Tensor Memory Accelerator (TMA), that moves a whole block by itself.
# The launcher gives it a **tensor descriptor**: a tensor's address, shape and strides, and a block
# shape. In the kernel, `desc.load([row, column])` returns the block that starts there.
#
# There are no masks. Beyond the tensor's edge, a load gives zeros and a store does nothing. In
# exchange, each row must be contiguous, and must start at a multiple of 16 bytes.
#
# **Step 5: a persistent kernel.** A new program has nothing to multiply until its first loads
# arrive, and nothing while it stores its tile. A **persistent** kernel launches just one program
# for each SM, and each program works through many tiles. The loads for its next tile can then start
# while it is finishing the last.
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
# The loop alone does not overlap one tile with the next, because the compiler pipelines only the
# inner loop. `tl.range(..., flatten=True)` is a `range` that merges the two loops into one, so that
# the pipeline runs on from tile to tile.
#
# **Step 6: store in halves.** The output goes through shared memory on its way to the copy engine,
# and a 128 × 256 tile takes 64 KB. With three stages of 48 KB, that makes 208 of the H100's 227 KB.
# Storing half a tile at a time needs only 32 KB, which leaves room for a fourth stage.
#
# Here are steps 4 to 6. Blocks cannot be sliced, so the halving takes three moves: `reshape` adds
# an axis of length 2, `permute` moves that axis to the end, and `split` takes it apart.


# %%
@triton.jit
def described_tile(a_desc, b_desc, c_desc, M, N, K, index, HALVES: tl.constexpr):
    tile_m, tile_n = grouped_tile(index, tl.cdiv(M, 128), tl.cdiv(N, 256), 8)
    m, n = tile_m * 128, tile_n * 256
    acc = tl.zeros((128, 256), tl.float32)
    for turn in range(tl.cdiv(K, 64)):
        acc = tl.dot(a_desc.load([m, turn * 64]), b_desc.load([turn * 64, n]), acc)  # step 4
    if HALVES:  # step 6
        left, right = acc.reshape(128, 2, 128).permute(0, 2, 1).split()
        c_desc.store([m, n], left.to(c_desc.dtype))
        c_desc.store([m, n + 128], right.to(c_desc.dtype))
    else:
        c_desc.store([m, n], acc.to(c_desc.dtype))


@triton.jit
def described_kernel(
    a_desc, b_desc, c_desc, M, N, K, PERSISTENT: tl.constexpr, HALVES: tl.constexpr
):
    if PERSISTENT:  # step 5
        tiles = tl.cdiv(M, 128) * tl.cdiv(N, 256)
        for index in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True):
            described_tile(a_desc, b_desc, c_desc, M, N, K, index, HALVES)
    else:
        described_tile(a_desc, b_desc, c_desc, M, N, K, tl.program_id(0), HALVES)


def described_matmul(
    a: torch.Tensor, b: torch.Tensor, programs: int | None = None, halves: bool = False
) -> torch.Tensor:
    """Persistent if it is given a number of programs."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty((M, N))
    described_kernel[(programs or triton.cdiv(M, 128) * triton.cdiv(N, 256),)](
        TensorDescriptor.from_tensor(a, [128, 64]),
        TensorDescriptor.from_tensor(b, [64, 256]),
        TensorDescriptor.from_tensor(c, [128, 128 if halves else 256]),
        M, N, K, PERSISTENT=programs is not None, HALVES=halves,
        num_warps=8, num_stages=4 if halves else 3,
    )  # fmt: skip
    return c


# %% [markdown]
# Check the sums above against the compiler. Here is step 6, with a program for each of an H100's
# 132 SMs. The loads now move whole tiles, and shared memory should come to 4 × 48 + 32 = 224 KB.
# Then choose the A100, which has no such copy engine, and see what Triton falls back on.

# %% tags=["nbval-ignore-output"]
ft.course.pictures.compiled(partial(described_matmul, programs=132, halves=True), square, square)

# %% [markdown]
# Now time every step. This needs an sm_90 GPU, so on any other machine you see the recorded run.


# %% tags=["nbval-ignore-output"]
def count_sms() -> int:
    return torch.cuda.get_device_properties(DEVICE).multi_processor_count


def steps(dtype: torch.dtype, size: int = 4096) -> dict:
    a, b = torch.randn(2, size, size, device=DEVICE, dtype=dtype)
    sms, large = count_sms(), (128, 256, 64)
    return {
        "1. a 64 × 64 × 32 tile": lambda: pointer_matmul(a, b, (64, 64, 32), warps=4, stages=1),
        "2. a 128 × 256 × 64 tile": lambda: pointer_matmul(a, b, large, warps=8, stages=1),
        "3. three stages": lambda: pointer_matmul(a, b, large, warps=8, stages=3),
        "4. tensor descriptors": lambda: described_matmul(a, b),
        "5. persistent, flattened": lambda: described_matmul(a, b, sms),
        "6. halves, four stages": lambda: described_matmul(a, b, sms, halves=True),
        "ft.matmul": lambda: ft.matmul(a, b),
        "cuBLAS": lambda: a @ b,
    }


ladder = ft.course.measure(
    "09/steps", steps, title="(4096, 4096) @ (4096, 4096)", flops=2 * 4096**3, needs_hopper=True
)
times = list(ladder.microseconds.items())[:6]
for (_, before), (name, after) in pairwise(times):
    print(f"{name:26} {before / after:.2f} × the speed of the step before")

# %% [markdown]
# Which steps bought the most? Which are within the whiskers of the step before? A step can even
# lose by itself, and pay only together with the next: a large tile leaves room for few programs on
# an SM, so it has no neighbours to cover its waiting until it gets stages. The gains also depend on
# the shape. Steps 5 and 6 save time between tiles, so they matter more when $K$ is short.
#
# This is how tuning goes: change one thing, check the result, measure, and stop near the roof.
#
# The package's Hopper kernel is step 6 with lesson 04's epilogue, and with transposed inputs
# allowed. `ft.matmul` takes it on an sm_90 GPU when the tensors suit a descriptor, and the portable
# kernel otherwise. It adds three refinements:
#
# - If the last round of tiles would leave most SMs idle, it cuts those tiles narrower.
# - `inside` moves a tile that overhangs the edge back over its neighbour. A descriptor would fill
#   the overhang with zeros, but that turned out to be slower than loading real rows again.
# - With `PDL` (programmatic dependent launch) it starts up while the kernel before it is finishing.
#   That saves about a microsecond, but long products measured slower with it, so they go without.

# %%
ft.course.show_source("matmul/hopper")

# %% [markdown]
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
# Did your kernel get 16-byte loads? The weight's are the ones that count. A narrow store does no
# harm, since a program writes only a few values. If no load is wide, try a larger `BLOCK_K`.

# %% tags=["nbval-ignore-output"]
ft.course.pictures.compiled(matvec, square[0], square)

# %% [markdown]
# Now time it on the last product of a LLaMA-sized feed-forward block. Beside it are two tiled
# matmuls: a large tile, and a small one that makes four times as many programs. Read the GB/s
# against the copy's, from earlier in the lesson.


# %% tags=["nbval-ignore-output"]
def one_token(dtype: torch.dtype, N: int = 4096, K: int = 14336) -> dict:
    x = torch.randn(K, device=DEVICE, dtype=dtype)
    weight = torch.randn(N, K, device=DEVICE, dtype=dtype)
    b = weight.T.contiguous()
    return {
        "a 128 × 128 tile": lambda: pointer_matmul(x[None], b, (128, 128, 32), warps=8)[0],
        "a 16 × 32 tile": lambda: pointer_matmul(x[None], b, (16, 32, 128), warps=2)[0],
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
# Last, put your kernels under the roof: your `matvec` at one end, and your persistent kernel at the
# other. The persistent one gets a tile that fits any GPU, and two programs for each SM.


# %% tags=["nbval-ignore-output"]
def many_tokens(dtype: torch.dtype, size: int = 4096) -> dict:
    a, b = torch.randn(2, size, size, device=DEVICE, dtype=dtype)
    grid = (2 * count_sms(),)

    def persistent() -> torch.Tensor:
        c = torch.empty_like(a)
        persistent_kernel[grid](a, b, c, size, size, size, 128, 128, 32, num_warps=8)
        return c

    return {
        "a program for each tile": lambda: pointer_matmul(a, b, (128, 128, 32), warps=8),
        "your persistent kernel": persistent,
    }


tokens = ft.course.measure(
    "09/many-tokens",
    many_tokens,
    title="(4096, 4096) @ (4096, 4096), in 128 × 128 × 32 tiles",
    needs={"your persistent kernel": "persistent_kernel"},
    bytes_moved=product_bytes(4096, 4096, 4096),
    flops=2 * 4096**3,
)
ft.course.pictures.roofline(ceilings, token, tokens)

# %% [markdown]
# A kernel on the left does a tiny share of the flops that the GPU could, and may still be as good
# as a kernel can be. Judge it by its distance from the roof above it. On the right, persistence
# without `flatten` may gain nothing, or lose. What would you try next, and how would you know if it
# worked?
#
# `ft.ffn` runs the whole block for one token in two launches of this kind. Here is the first. It is
# your `matvec` on the gate and up weights at once. Each program reads all of `x` anyway, so it
# computes the norm for itself and saves a launch. (The package takes `weight.T`, so its columns are
# your rows.) The `gdc_` calls are `PDL` again, and `evict_first` tells the cache that a weight will
# not be read twice.

# %%
ft.course.show_source("ffn/one_token")

# %% [markdown]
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
# before or after it, as the one-token kernel does.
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
