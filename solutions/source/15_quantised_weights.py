# %% [markdown]
# # 15 · Quantised weights
#
# To write one token, a model reads every one of its weights, and does two flops with each. Lesson
# 09's `matvec` already reads them about as fast as the memory can deliver. No tile or fusion will
# improve much on that. The way left is to **read fewer bytes**.
#
# To **quantise** a weight is to store it as a small integer, of 8 or even 4 bits. Unlike most of what
# you have done so far, this changes the answer. By the end you will be able to:
#
# - quantise a matrix, and say what its scales, zeros and groups are for;
# - pack two weights into a byte, and unpack them in a kernel;
# - multiply by a quantised matrix without ever storing the real one;
# - say what it costs in accuracy, and when it buys no speed.
#
# You need [09 · Measure, then tune](09_measure_then_tune.ipynb). Allow about 75 minutes.

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from ffn_tutorial.course import pictures

# %% [markdown]
# ## Count the bytes
#
# One feed-forward block of Llama 3 8B has three matrices of 4,096 × 14,336. The token that passes
# through them is 8 KB, so the weights are all that counts.
#
# | A weight takes | The block reads | Against 16 bits |
# |---|---|---|
# | 16 bits | 352 MB | |
# | 8 bits | 176 MB | 2 times fewer |
# | 4 bits, and its share of some scales | 94 MB | 3.8 times fewer |
#
# The same factor decides whether the model fits on your GPU at all.
#
# Only the weights will be quantised. The token stays in floating point, and so does the arithmetic.
# That is called **weight-only** quantisation. You will see it written W8A16 or W4A16, for the bits of
# the weights and of the activations.
#
# ## Eight bits and a scale
#
# An `int8` holds the whole numbers from −128 to 127, and weights are small fractions. So choose a
# step, the **scale**, and store how many steps each weight is from 0. The smallest scale that will do
# puts the weight of greatest magnitude at ±127:
#
# $$\text{scale} = \frac{\max |w|}{127} \qquad
# \text{value} = \text{round}\Big(\frac{w}{\text{scale}}\Big) \qquad
# w \approx \text{value} \cdot \text{scale}$$
#
# Here is a row of four weights. Its scale is 1.27 / 127 = 0.01.
#
# | | | | | |
# |---|---|---|---|---|
# | weight | 0.502 | −1.270 | 0.008 | −0.337 |
# | in steps | 50.2 | −127.0 | 0.8 | −33.7 |
# | **value** | **50** | **−127** | **1** | **−34** |
# | back again | 0.500 | −1.270 | 0.010 | −0.340 |
#
# No weight moves by more than half a step. But that is the same distance for a small weight as for a
# large one: 0.008 has grown by a quarter. So weights that share a scale should be of a like size, and
# we give **each row its own**. As in `nn.Linear`, a row holds the `K` weights of one output.
#
# Take care with the rounding. A conversion to an integer does not do it for you.

# %%
steps = torch.tensor([50.2, -127.0, 0.8, -33.7])
print("converted:", steps.to(torch.int8).tolist())
print("rounded:  ", steps.round().to(torch.int8).tolist())

# %% [markdown]
# Cutting off the fraction doubles the error. Worse, it pulls every weight towards 0, so that the
# outputs shrink too. The errors of rounding lean neither way.
#
# ### Exercise 1: quantise to 8 bits
#
# Write `quantize_int8(weight)` in plain PyTorch. A model is quantised once, so this needs no kernel.
#
# - `weight` is `(N, K)`, in fp32. No row is all zeros.
# - Return `values`, which is `(N, K)` and `torch.int8`, and `scales`, which is `(N, 1)` and fp32.


# %%
def quantize_int8(weight: Tensor) -> tuple[Tensor, Tensor]:
    ### BEGIN SOLUTION
    scales = weight.abs().amax(dim=1, keepdim=True) / 127
    return (weight / scales).round().to(torch.int8), scales
    ### END SOLUTION


# %%
ft.course.check("quantize_int8", quantize_int8)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Find the scales first. In the example, which weight set the scale, and was it the largest?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# `amax(dim=..., keepdim=True)` leaves a column, which broadcasts along the rows. Then divide, round and
# convert, in that order.
#
# </details>
#
# ## Convert inside the product
#
# It is tempting to write `(values * scales) @ x`. That gives the right answer, and is slower than not
# quantising at all. Count the bytes for each weight:
#
# | | reads | writes | reads again | in all |
# |---|---|---|---|---|
# | 16 bits | 2 | | | 2 |
# | 8 bits, converted and then multiplied | 1 | 2 | 2 | **5** |
# | 8 bits, converted inside the product | 1 | | | **1** |
#
# So here fusion is the whole of the gain. The real weights may exist only in registers.
#
# They need not exist even there. A row has one scale, so it comes out of the sum:
#
# $$\begin{aligned}
# \text{out}[n] &= \sum_k \text{values}[n, k] \cdot \text{scales}[n] \cdot x[k] \\
# &= \text{scales}[n] \sum_k \text{values}[n, k] \; x[k]
# \end{aligned}$$
#
# With our row and `x = [1, 2, -1, 3]`, the sum is 50 − 254 − 1 − 102 = −307, and the output is −3.07.
# The true weights give −3.057. Notice that the sum is 100 times the output. In fp16 it could overflow
# where the output would not.
#
# ### Exercise 2: one token, 8 bits
#
# Write the kernel's body. `tl.load` through an `int8` pointer gives an `int8` block, and `.to`
# converts it like any other.
#
# - `x` is `(K,)`, `values` is `(N, K)` and `scales` is `(N, 1)`. The result is `(N,)`.
# - Here and from now on, every tensor is contiguous, and `K` is at most 65,536. The floating-point
#   tensors and the result share one dtype: fp32, fp16 or bf16. Do all of the arithmetic in fp32.


# %%
@triton.jit
def int8_matvec_kernel(
    x_ptr, values_ptr, scales_ptr, out_ptr, N, K, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    rows = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    ### BEGIN SOLUTION
    acc = tl.zeros((BLOCK_N, BLOCK_K), tl.float32)
    for start in range(0, K, BLOCK_K):
        ks = start + tl.arange(0, BLOCK_K)[None, :]
        x = tl.load(x_ptr + ks, mask=ks < K, other=0.0)
        mask = (rows[:, None] < N) & (ks < K)
        values = tl.load(values_ptr + rows[:, None] * K + ks, mask=mask, other=0)
        acc += values.to(tl.float32) * x.to(tl.float32)
    scales = tl.load(scales_ptr + rows, mask=rows < N, other=0.0)
    tl.store(out_ptr + rows, tl.sum(acc, axis=1) * scales.to(tl.float32), mask=rows < N)
    ### END SOLUTION


def int8_matvec(x: Tensor, values: Tensor, scales: Tensor) -> Tensor:
    N, K = values.shape
    out = x.new_empty(N)
    int8_matvec_kernel[(triton.cdiv(N, 2),)](x, values, scales, out, N, K, BLOCK_N=2, BLOCK_K=2048)
    return out


# %%
ft.course.check("int8_matvec", int8_matvec)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The loop is that of lesson 09's `matvec`: an fp32 accumulator of shape `(BLOCK_N, BLOCK_K)`, and one
# `tl.sum` after it. Offsets count elements, so the narrower dtype changes no address.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Convert both blocks to fp32 before you multiply them. The scales are an epilogue, like lesson 04's
# bias: load one for each of `rows`, after the loop.
#
# </details>
#
# The card's matrix is 4,096 × 8,192. In fp16 its **Bytes moved** would be 64 MB, since a card counts
# 2²⁰ bytes to the MB. Compare yours with that.
#
# ## Four bits need groups
#
# Four bits give only 16 levels, so none can be wasted. Two changes make the most of them.
#
# **Start at the minimum.** Levels that are centred on 0 reach as far to one side as to the other,
# whether or not any weight is there. So store a second number, the **zero**: the weight that code 0
# stands for. The **codes** 0 to 15 then run from the smallest weight to the largest, in 15 steps.
#
# $$\text{zero} = \min w \qquad \text{scale} = \frac{\max w - \min w}{15}$$
#
# $$\text{code} = \text{round}\Big(\frac{w - \text{zero}}{\text{scale}}\Big) \qquad
# w \approx \text{code} \cdot \text{scale} + \text{zero}$$
#
# Here the zero is −0.5, and the scale is 1.5 / 15 = 0.1. We will come back to these numbers.
#
# | | | | | |
# |---|---|---|---|---|
# | weight | −0.22 | 1.00 | −0.50 | 0.12 |
# | steps above the zero | 2.8 | 15.0 | 0.0 | 6.2 |
# | **code** | **3** | **15** | **0** | **6** |
# | back again | −0.20 | 1.00 | −0.50 | 0.10 |
#
# (The zero is also called the **zero point**. Some formats count it in steps, and compute
# `(code - zero) * scale`. Check which before you read another library's weights.)
#
# **Share a scale among fewer weights.** A trained matrix has a few **outliers**, many times larger than
# the rest. One of them stretches the steps for every weight that shares its scale. So cut each row into
# **groups** of neighbours, each with a scale and a zero of its own.

# %%
pictures.diagram("levels_and_groups")

# %% [markdown]
# Groups are not free. A 16-bit scale and a 16-bit zero add `32 / group_size` bits to each weight. That
# makes 4.25 bits with the usual groups of 128, and 5 bits with groups of 32.
#
# ### Two codes in a byte
#
# The smallest thing that has an address is a byte. So we **pack** two codes into each `uint8`, one
# in each half, or **nibble**. Byte `j` of a row holds weight `2j` in its low nibble, and weight
# `2j + 1` in its high one.

# %%
pictures.diagram("two_codes_a_byte")

# %% [markdown]
# Four operators do all of the work. They are the same in Python, PyTorch and Triton.

# %%
even, odd = 3, 15
byte = even | (odd << 4)  # << moves the bits up, and | joins the two halves
print(f"packed:   {byte} = {byte:08b}")
print("unpacked:", byte & 15, byte >> 4)  # & keeps the low four bits, and >> moves the others down

signed = torch.tensor(byte, dtype=torch.uint8).view(torch.int8)
print("as int8: ", int(signed & 15), int(signed >> 4))

# %% [markdown]
# The last line shows why the bytes are unsigned. An `int8` takes its top bit for a sign, and `>>`
# keeps that sign, so code 15 comes back as −1.
#
# ### Exercise 3: quantise to 4 bits
#
# Write `quantize_int4(weight, group_size)`, again in plain PyTorch.
#
# - `weight` is `(N, K)`, in fp32. `group_size` is even, and divides `K`. No group's weights are all
#   equal.
# - Return `values`, `scales` and `zeros`. `values` holds the packed codes: it is `(N, K / 2)` and
#   `torch.uint8`. The other two are `(N, K / group_size)` and fp32.


# %%
def quantize_int4(weight: Tensor, group_size: int) -> tuple[Tensor, Tensor, Tensor]:
    ### BEGIN SOLUTION
    N, K = weight.shape
    groups = weight.reshape(N, K // group_size, group_size)
    zeros = groups.amin(dim=2)
    scales = (groups.amax(dim=2) - zeros) / 15
    codes = ((groups - zeros[:, :, None]) / scales[:, :, None]).round()
    codes = codes.to(torch.uint8).reshape(N, K)
    return codes[:, 0::2] | (codes[:, 1::2] << 4), scales, zeros
    ### END SOLUTION


# %%
ft.course.check("quantize_int4", quantize_int4)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Reshape to `(N, groups, group_size)`. A group is then the last dimension, and the rest is much like
# exercise 1. Try yours on the worked example: its bytes are 243 and 96.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Bring the codes back to `(N, K)`, as `uint8`, before you pack them. `codes[:, 0::2]` is then every
# even code.
#
# </details>
#
# The package uses this very format. `ft.quantize` takes a weight as `ft.matmul` does, `(K, N)`, and
# keeps a row for each output, as you did.

# %%
row = torch.tensor([[-0.22, 1.0, -0.5, 0.12]])
packed = ft.quantize(row.T, bits=4)
print("values:", packed.values.tolist())
print(f"scale: {packed.scales.item():.2f}   zero: {packed.zeros.item():.2f}")
print("back again:", [round(w, 2) for w in packed.dequantize()[:, 0].tolist()])

# %% [markdown]
# ## Unpack in a kernel
#
# A kernel now has three ways to count along a row: in weights, in bytes and in groups. Weight `k` is in
# byte `k // 2` and in group `k // group_size`. Most bugs in such kernels use one count for another.

# %%
pictures.diagram("three_ways_to_count")

# %% [markdown]
# You could give each weight a lane, and let it load its own byte, scale and zero. That is right, but it
# asks for each byte twice, and for each scale once for every weight. It is better to shape the block as
# the picture does, with **a line for each group**. The scales and zeros are then columns, which
# broadcast along the lines.
#
# Splitting a block of bytes gives two blocks, of even codes and of odd ones. `tl.interleave(a, b)`
# merges two blocks along their last axis, taking from each in turn: `[3, 0]` and `[15, 6]` give
# `[3, 15, 0, 6]`.
#
# One more thing: a real `K` need not be a multiple of the group size. SmolLM2's is 576, which is four
# and a half groups of 128. The short group has a scale and a zero like any other.
#
# ### Exercise 4: unpack
#
# Write the kernel's body, so that `unpack_int4` returns the `(N, K)` weights that the codes stand for.
# A program takes `BLOCK_G` groups of one row.
#
# - `values` is `(N, K / 2)`, so `K` is even. `group_size` is 32, 64 or 128.
# - `scales` and `zeros` are `(N, n_groups)`. The last group of a row may be short.


# %%
@triton.jit
def unpack_kernel(
    values_ptr, scales_ptr, zeros_ptr, out_ptr, row_bytes, n_groups,
    GROUP_SIZE: tl.constexpr, BLOCK_G: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    groups = tl.program_id(1) * BLOCK_G + tl.arange(0, BLOCK_G)[:, None]  # a column
    K = 2 * row_bytes
    ### BEGIN SOLUTION
    js = groups * (GROUP_SIZE // 2) + tl.arange(0, GROUP_SIZE // 2)[None, :]
    packed = tl.load(values_ptr + row * row_bytes + js, mask=js < row_bytes, other=0)
    codes = tl.interleave(packed & 15, packed >> 4)

    scales = tl.load(scales_ptr + row * n_groups + groups, mask=groups < n_groups, other=0.0)
    zeros = tl.load(zeros_ptr + row * n_groups + groups, mask=groups < n_groups, other=0.0)
    weights = codes.to(tl.float32) * scales.to(tl.float32) + zeros.to(tl.float32)

    ks = groups * GROUP_SIZE + tl.arange(0, GROUP_SIZE)[None, :]
    tl.store(out_ptr + row * K + ks, weights, mask=ks < K)
    ### END SOLUTION


def unpack_int4(values: Tensor, scales: Tensor, zeros: Tensor, group_size: int) -> Tensor:
    (N, row_bytes), n_groups = values.shape, scales.shape[1]
    out, block_g = scales.new_empty(N, 2 * row_bytes), 4096 // group_size
    grid = (N, triton.cdiv(n_groups, block_g))
    unpack_kernel[grid](values, scales, zeros, out, row_bytes, n_groups, group_size, block_g)
    return out


# %%
ft.course.check("unpack_int4", unpack_int4)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Make two blocks of offsets from `groups`. One counts bytes, and is `(BLOCK_G, GROUP_SIZE // 2)`. The
# other counts weights, and is `(BLOCK_G, GROUP_SIZE)`. The load needs the first, and the store the
# second.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Each count has its own row length, which is both the stride and the limit of the mask: `row_bytes` for
# `values`, `n_groups` for `scales` and `zeros`, and `K` for the output.
#
# </details>
#
# Look at the card: about four fifths of these bytes are the store, and a product would then have to
# read them back. The last step is to use the weights where they are, and store only the sums.
#
# ### Exercise 5: one token, 4 bits
#
# Write `int4_matvec(x, values, scales, zeros, group_size)` and its kernel, from a blank cell.
#
# - `x` is `(K,)`. The other arguments are as in exercise 4.
# - Return the `(N,)` product of the weights and `x`, from one launch.
#
# With our four codes and `x = [1, 2, -1, 3]`, it is −0.2 + 2.0 + 0.5 + 0.3 = 2.6.
#
# Two things differ from exercise 2. The scale changes along the row, so it cannot wait until after
# the loop. And a masked byte does not make a weight of 0: code 0 stands for the group's zero.
# Something else must keep the spare lanes out of the sum.


# %%
### BEGIN SOLUTION
@triton.jit
def int4_matvec_kernel(
    x_ptr, values_ptr, scales_ptr, zeros_ptr, out_ptr, N, row_bytes, n_groups,
    GROUP_SIZE: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_G: tl.constexpr,
):  # fmt: skip
    """A block's axes are rows, groups, and the bytes or weights of a group."""
    outputs = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    rows = outputs[:, None, None]
    acc = tl.zeros((BLOCK_N, BLOCK_G), tl.float32)

    for start in range(0, n_groups, BLOCK_G):
        groups = start + tl.arange(0, BLOCK_G)[None, :, None]
        js = groups * (GROUP_SIZE // 2) + tl.arange(0, GROUP_SIZE // 2)[None, None, :]
        mask = (rows < N) & (js < row_bytes)
        packed = tl.load(values_ptr + rows * row_bytes + js, mask=mask, other=0)
        packed = packed.to(tl.int32)  # a recent GPU converts 32-bit integers to floats faster
        codes = tl.interleave(packed & 15, packed >> 4)

        mask = (rows < N) & (groups < n_groups)
        scales = tl.load(scales_ptr + rows * n_groups + groups, mask=mask, other=0.0)
        zeros = tl.load(zeros_ptr + rows * n_groups + groups, mask=mask, other=0.0)
        weights = codes.to(tl.float32) * scales.to(tl.float32) + zeros.to(tl.float32)

        ks = groups * GROUP_SIZE + tl.arange(0, GROUP_SIZE)[None, None, :]
        x = tl.load(x_ptr + ks, mask=ks < 2 * row_bytes, other=0.0)  # 0 in the spare lanes
        acc += tl.sum(x.to(tl.float32) * weights, axis=2)

    tl.store(out_ptr + outputs, tl.sum(acc, axis=1), mask=outputs < N)


### END SOLUTION
def int4_matvec(
    x: Tensor, values: Tensor, scales: Tensor, zeros: Tensor, group_size: int
) -> Tensor:
    ### BEGIN SOLUTION
    (N, row_bytes), n_groups = values.shape, scales.shape[1]
    out = x.new_empty(N)
    int4_matvec_kernel[(triton.cdiv(N, 4),)](
        x, values, scales, zeros, out, N, row_bytes, n_groups,
        GROUP_SIZE=group_size, BLOCK_N=4, BLOCK_G=2048 // group_size,
    )  # fmt: skip
    return out
    ### END SOLUTION


# %%
ft.course.check("int4_matvec", int4_matvec)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Start with a program for each row. Put exercise 4's body in a loop over the row's groups. Where it
# stored the weights, load `x` with the same offsets, multiply and accumulate. What should `other` be?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Pass the group size as a `tl.constexpr`, since `tl.arange` needs one. Once that passes, let a few rows
# share each load of `x`, which is four times the size of a row's codes. A block may have three axes:
# `rows[:, None, None]`, `groups[None, :, None]`, and the place in the group.
#
# </details>
#
# Now time them, on the last product of that Llama block. Each contender's rate counts its own weights,
# once.


# %% tags=["nbval-ignore-output"]
def one_token(dtype: torch.dtype, N: int = 4096, K: int = 14336) -> dict:
    x = torch.randn(K, device=DEVICE, dtype=dtype)
    four = ft.quantize(torch.randn(K, N, device=DEVICE, dtype=dtype), bits=4)
    # Whole weights from -8 to 7 are exact in every format, so that the results can be compared.
    int4 = (four.values, four.scales.fill_(1), four.zeros.fill_(-8), four.group_size)
    weight = four.dequantize().T.contiguous()
    int8 = (weight.to(torch.int8), weight.new_ones(N, 1))
    return {
        "16 bits, cuBLAS": lambda: F.linear(x, weight),
        "your int8_matvec": lambda: int8_matvec(x, *int8),
        "your unpack_int4, then cuBLAS": lambda: F.linear(x, unpack_int4(*int4)),
        "your int4_matvec": lambda: int4_matvec(x, *int4),
        "4 bits, ft.matmul": lambda: ft.matmul(x[None], four)[0],
    }


BITS = {
    "16 bits, cuBLAS": 16,
    "your int8_matvec": 8,
    "your unpack_int4, then cuBLAS": 4.25,
    "your int4_matvec": 4.25,
    "4 bits, ft.matmul": 4.25,
}
ft.course.measure(
    "15/one-token",
    one_token,
    title="One token: (1, 14336) @ (14336, 4096), in 16, 8 and 4 bits",
    needs={
        "your int8_matvec": "int8_matvec",
        "your unpack_int4, then cuBLAS": "unpack_int4",
        "your int4_matvec": "int4_matvec",
    },
    bytes_moved={name: 4096 * 14336 * bits / 8 for name, bits in BITS.items()},
)

# %% [markdown]
# Read the times first, and then the rates. If bytes were all that mattered, the fused kernels would
# have equal rates. Expect the rate to fall with the bits. A byte of 16-bit weights needs half of a
# multiply-add. A byte of codes needs a mask, a shift, two conversions and four multiply-adds. On a GPU
# with fast memory, those instructions become the limit.
#
# And with many tokens, the gain goes altogether. Each weight is then read once and used many times, so
# the product is compute-bound, on the right of lesson 09's roofline. Quantised weights still save
# memory there, but unpacking them is extra work. They speed up the *writing* of a reply, and not the
# reading of a long prompt.
#
# ## What it costs in accuracy
#
# You can predict the error. Rounding moves a weight by up to half a step, and by $1 / \sqrt{12}$,
# or 0.29, of a step in the root mean square. Take weights from a bell curve of standard deviation
# $\sigma$:
#
# | | The levels must span | A step is | The error is |
# |---|---|---|---|
# | 8 bits, a row of 1,536 | about $\pm 3.5\sigma$ | $0.028\sigma$ | 0.8% |
# | 4 bits, a group of 128 | about $\pm 2.6\sigma$ | $0.35\sigma$ | 10% |
#
# Ten per cent! Now try a real layer: the middle feed-forward block of SmolLM2-135M, as in lesson 11,
# with the inputs that a real sentence gives it. This needs `transformers`, and downloads 270 MB once.
# If it cannot get them, the cell says so and uses random numbers of the same shapes.

# %% tags=["nbval-ignore-output"]
NAME = "HuggingFaceTB/SmolLM2-135M"
TEXT = (
    "The keeper of the lighthouse climbed the stairs every evening, lit the lamp, and wrote the "
    "weather in a book. In winter the boats stayed in the harbour, and he talked to the birds."
)


@torch.no_grad()
def real_block(local_files_only: bool) -> tuple[Tensor, list[Tensor]]:
    """The block's normalised tokens, and its gate, up and down weights, each (K, N)."""
    import huggingface_hub
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    huggingface_hub.logging.set_verbosity_error()
    if not local_files_only:
        huggingface_hub.model_info(NAME, timeout=5)  # with no network, give up soon
    options = {"local_files_only": local_files_only}
    model = transformers.AutoModel.from_pretrained(NAME, dtype=torch.float32, **options)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME, **options)

    mlp, seen = model.layers[15].mlp, []
    mlp.register_forward_pre_hook(lambda module, args: seen.append(args[0][0]))
    model(**tokenizer(TEXT, return_tensors="pt"))
    return seen[0], [p.weight.detach().T for p in (mlp.gate_proj, mlp.up_proj, mlp.down_proj)]


for from_cache in (True, False):
    try:
        tokens, matrices = real_block(local_files_only=from_cache)
    except Exception:  # the import, the cache, the network and the Hub each raise their own kinds
        continue
    print(f"Loaded layer 15 of {NAME}.")
    break
else:
    torch.manual_seed(0)
    tokens = torch.randn(40, 576)
    matrices = [torch.randn(K, N) * K**-0.5 for K, N in ((576, 1536), (576, 1536), (1536, 576))]
    print(f"Could not get {NAME}, so this is a STAND-IN with RANDOM weights.")


# %% tags=["nbval-ignore-output"]
def block(gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    return (F.silu(tokens @ gate) * (tokens @ up)) @ down


def error(got: Tensor, exact: Tensor) -> float:
    return float((got - exact).norm() / exact.norm())


down = matrices[2]
print(f"The largest weight of `down` is {down.abs().max() / down.std():.0f} σ.\n")
print(f"{'error in':<24}{'down':>8}{'the block':>12}")
for label, bits, group_size in [
    ("8 bits", 8, 128),
    ("4 bits, whole rows", 4, 2048),
    ("4 bits, groups of 128", 4, 128),
    ("4 bits, groups of 32", 4, 32),
]:
    rounded = [ft.quantize(w, bits, group_size=group_size).dequantize() for w in matrices]
    print(
        f"{label:<24}{error(rounded[2], down):8.1%}{error(block(*rounded), block(*matrices)):12.1%}"
    )

# %% [markdown]
# Three things to see:
#
# 1. **The prediction is close.** The real matrix does a little worse, because of its outliers. The
#    stand-in has none, and so gains less from groups.
# 2. **The block's error is larger than one matrix's.** Three rounded matrices contribute, and
#    independent errors add in squares, so expect about $\sqrt{3}$ times as much.
# 3. **Bits matter far more than groups.** Each bit halves the step. Smaller groups only trim the range.
#
# A model bears this better than you might fear, since a block's output is only added to the residual.
# Eight bits are seldom noticed. Four bits are, and more in a small model than in a large one. One
# layer's error cannot tell you whether that is acceptable: test the whole model on your own task.
#
# What you wrote is called **round-to-nearest**. Better methods look at sample inputs. GPTQ makes up
# for each rounding by adjusting the weights that are not yet rounded, and AWQ protects the weights
# that meet large activations. Both end with codes, scales and zeros, so the kernel's job is the
# same.
#
# Keep this error apart from a kernel's. The checker compared yours with the *dequantised* weights, and
# allowed only for rounding in floating point. A test against the original weights would have to allow
# 10%, and a bug could hide in that.
#
# ## The finished kernel
#
# The package attacks the instructions that you counted above. It loads four bytes as one 32-bit
# **word**, so that a mask alone picks out most codes. And it never converts a code: it writes the
# code's bits under a float's exponent, and subtracts. `codes_of` is your `tl.interleave`, applied until
# every code of a word has its place.

# %%
ft.course.show_source("quantized")

# %% [markdown]
# This is the body of its loop for one token: your exercises 2 and 5, in one function. A **run** is the
# 16 bytes of a row that one thread loads. For 4 bits, `groups` holds each run's scale and zero, and
# otherwise it is empty. The compiler keeps only the branches that apply.

# %%
ft.course.show_source("quantized/one_token")

# %% [markdown]
# Notice that it never makes a weight. It multiplies `x` by the bare codes, and scales the sum of a
# whole run. The first question below asks why that is right.
#
# With a few tokens, the package unpacks a tile and hands it to `tl.dot`. With hundreds, it unpacks the
# matrix once, as your exercise 4 does, and calls its ordinary product, so that no weight is unpacked
# again for each tile of tokens.
#
# `ft.matmul` and `ft.ffn` take a quantised weight wherever they take a matrix. Here is our example, one
# last time.

# %%
x = torch.tensor([[1.0, 2.0, -1.0, 3.0]], device=DEVICE)
print(f"4 bits: {ft.matmul(x, packed.to(DEVICE)).item():.2f}")
print(f"exact:  {(x.cpu() @ row.T).item():.2f}")

# %% [markdown]
# ## Recap
#
# - One token's product waits for its weights, so fewer bytes make it faster.
# - At 8 bits, a weight is `value * scale`, with a scale for each row. It comes out of the sum.
# - At 4 bits, it is `code * scale + zero`, with a scale and a zero for each group. Groups limit the
#   harm that an outlier does.
# - Round before you convert. Pack in unsigned bytes, and unpack with `& 15` and `>> 4`.
# - Unpack inside the product. A separate pass moves more bytes than not quantising at all.
# - Expect each matrix to be off by about 1% at 8 bits, and 10% at 4.
#
# **Exercise 5's scale cannot leave the loop. Why can it leave the sum over one group, and what becomes
# of the zero? Try it on the codes 3, 15, 0, 6 and `x = [1, 2, -1, 3]`.**
#
# <details><summary>Answer</summary>
#
# Both are the same for every term of that sum, so they are factors of it:
#
# $$\sum_k (\text{code}_k \cdot \text{scale} + \text{zero})\, x_k
# = \text{scale} \sum_k \text{code}_k\, x_k + \text{zero} \sum_k x_k$$
#
# That is 0.1 × 51 − 0.5 × 5 = 2.6, as before. It takes one multiply-add for each weight instead of two,
# and the sum of `x` is the same for every row.
#
# </details>
#
# **A model has 8 billion weights, and a GPU reads 1,000 GB a second. How many tokens a second can it
# write for one user, at most, in 16 bits? In 4 bits with groups of 128, and with groups of 16?**
#
# <details><summary>Answer</summary>
#
# Each token reads about all of the weights. In 16 bits they are 16 GB, so 62 tokens. At 4.25 bits they
# are 4.25 GB, so 235. Groups of 16 make it 6 bits, and 167. These are ceilings: attention must read its
# cache too, and unpacking takes time.
#
# </details>
#
# **A kernel exchanges the two nibbles of every byte. Its author tests it with random weights and
# `x = torch.ones(K)`, and it passes. Why?**
#
# <details><summary>Answer</summary>
#
# The two weights of a byte are in one group, so each still gets the right scale and zero. They only
# meet each other's element of `x`, and those are equal. A test needs values that differ wherever an
# index could go wrong: in `x`, between groups and between rows.
#
# </details>
#
# Next: [16 · A model on your kernels](16_whole_model.ipynb).
