# %% [markdown]
# # 06 · Activation and multiply
#
# In lesson 04 a layer computed one product and passed it through an activation. LLaMA, Mistral,
# Qwen and Gemma compute *two* products. They pass one through the activation, and multiply it by
# the other. This step works on the widest tensors in the feed-forward block, so inference libraries
# give it a kernel of its own.
#
# After this lesson you can:
#
# - write SwiGLU and GeGLU as one kernel each, and count the bytes that this saves;
# - index an input and an output that have different widths;
# - pass a function to a kernel, so that one kernel serves any activation at no cost;
# - turn an activation of your own into a ready-made fused op.

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from ffn_tutorial.course import pictures

# %% [markdown]
# ## The formula
#
# The two products are called **gate** and **up**. Both have shape `(M, d)`, with one row for each
# token, and so does the result:
#
# $$
# \text{out} = \text{activation}(\text{gate}) \odot \text{up}
# $$
#
# $\odot$ multiplies element by element. The gate decides how much of `up` gets through: where it is
# very negative, the activation is near zero, and the gate is shut. This is called a **gated linear
# unit**, or GLU. Each choice of activation has its own name:
#
# | Name | Activation | Used by |
# |---|---|---|
# | SwiGLU | $\text{SiLU}(x) = x \cdot \sigma(x)$, also called Swish | LLaMA, Mistral, Qwen |
# | GeGLU | GELU, exact or approximated with tanh (lesson 04) | Gemma, with tanh |
#
# $\sigma(x) = 1 / (1 + e^{-x})$ is the **sigmoid**, which rises smoothly from 0 to 1. Here is
# SwiGLU on three pairs of values:
#
# | gate | sigmoid(gate) | SiLU(gate) | up | out |
# |---|---|---|---|---|
# | −5 | 0.007 | −0.033 | 10 | −0.33 |
# | 0 | 0.5 | 0 | 10 | 0 |
# | 2 | 0.881 | 1.762 | 10 | 17.62 |

# %%
gate, up = torch.tensor([-5.0, 0, 2]), torch.tensor([10.0, 10, 10])
[round(value, 2) for value in (F.silu(gate) * up).tolist()]

# %%
pictures.diagram("gate_activations")

# %% [markdown]
# ## Why one kernel
#
# PyTorch runs `F.silu(gate) * up` as two launches. Count the tensors of shape `(M, d)` that they
# move:
#
# | | Reads | Writes | Tensors moved |
# |---|---|---|---|
# | `t = F.silu(gate)` | `gate` | `t` | 2 |
# | `out = t * up` | `t`, `up` | `out` | 3 |
# | **both in one kernel** | `gate`, `up` | `out` | **3, in place of 5** |
#
# `t` goes out to memory only to be read straight back. In one kernel it stays in registers.
#
# `tl.sigmoid(x)` does not accept 16-bit values. In lesson 04 it was given an fp32 accumulator. Here
# the values come from memory, so keep the habit from lesson 05: convert straight after the load.
#
# ### Exercise 1: SwiGLU on two tensors
#
# Fill in the kernel, so that `silu_times_up(gate, up)` returns `silu(gate) * up`.
#
# - `gate` and `up` are contiguous. They have the same shape, with any number of dimensions, and the
#   same dtype: fp32 or fp16.
# - The result has that shape and dtype too.
# - It must be right for gates as far out as ±200.
#
# Each output depends only on the inputs at the same place. So the launcher treats the tensors as
# flat vectors, as the vector add did.


# %%
@triton.jit
def silu_times_up_kernel(gate_ptr, up_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n
    ### BEGIN SOLUTION
    gate = tl.load(gate_ptr + offs, mask=mask).to(tl.float32)
    up = tl.load(up_ptr + offs, mask=mask).to(tl.float32)
    tl.store(out_ptr + offs, gate * tl.sigmoid(gate) * up, mask=mask)
    ### END SOLUTION


def silu_times_up(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    out, n = torch.empty_like(gate), gate.numel()
    silu_times_up_kernel[(triton.cdiv(n, 1024),)](gate, up, out, n, BLOCK=1024)
    return out


# %%
ft.course.check("silu_times_up", silu_times_up)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Two loads and one store, all with the same offsets and mask.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# SiLU is not the sigmoid alone. The result has three factors.
#
# </details>
#
# ## Gate and up in one tensor
#
# Gate and up are products of the same input with two weight matrices. Inference engines put those
# matrices side by side and compute one product that is twice as wide. So the two arrive **packed**
# in one tensor of shape `(M, 2 * d)`. The first half of each row is the gate, and the second is up:
#
# ```python
# out = F.silu(input[:, :d]) * input[:, d:]
# ```
#
# For the example above, the row is `[-5, 0, 2, 10, 10, 10]`, and `d` is 3.

# %%
pictures.diagram("packed_gate_and_up")

# %% [markdown]
# Flat offsets no longer work, because the gates are not one unbroken run of memory. The kernel has
# to know its row and its columns. It also has two row strides to keep apart: the input's rows are
# at least `2 * d` apart, and the output's are `d` apart.
#
# RMSNorm had to give a whole row to one program, for the sake of its sum. There is no reduction
# here, so we can cut the rows into blocks of any size. That matters when there are few rows. A
# model that is generating text may have just one, and a single program would leave most of the GPU
# idle.
#
# A grid with two axes says this directly. With the grid `(M, triton.cdiv(d, BLOCK))`,
# `tl.program_id(0)` is the row, and `tl.program_id(1)` is the block within the row. Put the rows on
# axis 0: the other axes stop at 65,535 programs, and a batch can have more tokens than that.
#
# This kernel only labels each element with the program that wrote it. There are three rows of ten
# elements, in blocks of four:


# %%
@triton.jit
def label_kernel(out_ptr, d, BLOCK: tl.constexpr):
    row, part = tl.program_id(0), tl.program_id(1)
    cols = part * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + row * d + cols, 10 * row + part, mask=cols < d)


labels = torch.empty((3, 10), dtype=torch.int32, device=DEVICE)
label_kernel[(3, triton.cdiv(10, 4))](labels, 10, BLOCK=4)
for row in labels.tolist():
    print(*(f"({label // 10},{label % 10})" for label in row))

# %% [markdown]
# ### Exercise 2: SwiGLU on a packed tensor
#
# Write the kernel and its launcher. `silu_and_mul(input)` returns
# `silu(input[:, :d]) * input[:, d:]`.
#
# - `input` has shape `(M, 2 * d)`, with `M` at least 1 and `d` from 1 to 16,384. It is fp32, fp16
#   or bf16.
# - `input.stride(1)` is 1. `input.stride(0)` may be larger than `2 * d`.
# - The result is a new tensor of shape `(M, d)`, with the dtype of `input`. The input stays
#   unchanged.
# - It must be right for gates as far out as ±200.
#
# The kernel's parameters are only a suggestion, and any way of sharing the work among programs will
# do. The checker calls the launcher, so it can also judge a kernel from a project of your own.


# %%
@triton.jit
def silu_and_mul_kernel(input_ptr, out_ptr, d, stride_im, BLOCK: tl.constexpr):
    ### BEGIN SOLUTION
    row = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = cols < d
    gate_ptrs = input_ptr + row * stride_im + cols
    gate = tl.load(gate_ptrs, mask=mask).to(tl.float32)
    up = tl.load(gate_ptrs + d, mask=mask).to(tl.float32)
    tl.store(out_ptr + row * d + cols, gate * tl.sigmoid(gate) * up, mask=mask)
    ### END SOLUTION


def silu_and_mul(input: torch.Tensor) -> torch.Tensor:
    ### BEGIN SOLUTION
    M, d = input.shape[0], input.shape[1] // 2
    out = torch.empty((M, d), device=input.device, dtype=input.dtype)
    silu_and_mul_kernel[(M, triton.cdiv(d, 1024))](input, out, d, input.stride(0), BLOCK=1024)
    return out
    ### END SOLUTION


# %%
ft.course.check("silu_and_mul", silu_and_mul)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Think from the output's side. A program owns some columns of one output row, and one mask says
# which of them exist. That mask serves both loads as well.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Once you have the pointers to a block of gates, the matching values of `up` are a fixed distance
# further on. The picture above shows how far.
#
# </details>
#
# Here is what your kernel touches, for three rows with `d = 12`. A row this short fits in one
# block, so a program should read all of one input row, in two loads, and write one output row of
# half the length. If the check fails, this is a good place to look.

# %%
pictures.trace(silu_and_mul, torch.ones(3, 24))

# %% [markdown]
# ### Exercise 3: find the bugs
#
# This kernel is meant to compute GeGLU with the exact GELU, which is what `F.gelu` gives by
# default:
#
# $$
# \text{GELU}(x) = \tfrac{1}{2} x \left(1 + \text{erf}(x / \sqrt{2})\right)
# $$
#
# Its author built a test input by repeating a random matrix, allowed an error of 2% "for rounding",
# and saw the test pass. On other inputs it is far off.


# %%
@triton.jit
def faulty_geglu_kernel(input_ptr, out_ptr, d, stride_im, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = cols < d
    a = tl.load(input_ptr + row * stride_im + cols, mask=mask).to(tl.float32)
    b = tl.load(input_ptr + row * stride_im + d + cols, mask=mask).to(tl.float32)
    tl.store(out_ptr + row * d + cols, a * b * tl.sigmoid(1.702 * b), mask=mask)


def faulty_geglu(input: torch.Tensor) -> torch.Tensor:
    M, d = input.shape[0], input.shape[1] // 2
    out = torch.empty((M, d), device=input.device, dtype=input.dtype)
    faulty_geglu_kernel[(M, triton.cdiv(d, 1024))](input, out, d, input.stride(0), BLOCK=1024)
    return out


torch.manual_seed(0)
tests = {"the author's test": torch.randn(8, 64).repeat(1, 2), "another": torch.randn(8, 128)}
for name, values in tests.items():
    expected = ft.reference.gelu_and_mul(values)
    error = (faulty_geglu(values.to(DEVICE)).cpu() - expected).norm() / expected.norm()
    print(f"{name}: off by {error:.1%}")

# %% [markdown]
# There are **two** bugs, a large one and a small one. Copy the kernel's body into the cell below
# and repair it. `geglu_repaired(input)` returns `gelu(input[:, :d]) * input[:, d:]`, with the exact
# GELU, for the same inputs as in exercise 2. Triton's error function is `tl.erf`. Write the root as
# a plain number: $1 / \sqrt{2} = 0.7071067812$.


# %%
@triton.jit
def repaired_geglu_kernel(input_ptr, out_ptr, d, stride_im, BLOCK: tl.constexpr):
    ### BEGIN SOLUTION
    row = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = cols < d
    gate = tl.load(input_ptr + row * stride_im + cols, mask=mask).to(tl.float32)
    up = tl.load(input_ptr + row * stride_im + d + cols, mask=mask).to(tl.float32)
    # The activation belongs on the first half, and x * sigmoid(1.702 * x) only approximates GELU.
    activated = 0.5 * gate * (1 + tl.erf(gate * 0.7071067811865476))
    tl.store(out_ptr + row * d + cols, activated * up, mask=mask)
    ### END SOLUTION


def geglu_repaired(input: torch.Tensor) -> torch.Tensor:
    M, d = input.shape[0], input.shape[1] // 2
    out = torch.empty((M, d), device=input.device, dtype=input.dtype)
    repaired_geglu_kernel[(M, triton.cdiv(d, 1024))](input, out, d, input.stride(0), BLOCK=1024)
    return out


# %%
ft.course.check("geglu_repaired", geglu_repaired)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# What does `.repeat(1, 2)` do to the two halves of a row? Which mistake can such an input never
# reveal?
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# The test ran in fp32, where rounding explains an error of about 0.00001%. The rest of the author's
# error comes from somewhere else. Compare the kernel's last line with the formula.
#
# </details>
#
# <details><summary>After you have solved it: how such bugs come about</summary>
#
# Both are conventions from elsewhere. PyTorch's own `F.glu` applies its activation to the *second*
# half. And `x * sigmoid(1.702 * x)` is a real activation, known as quick GELU, which CLIP was
# trained with. A kernel must match what the model was trained with, so read the model's code.
#
# </details>
#
# ## One kernel for any activation
#
# Your SwiGLU and GeGLU kernels differ in one expression. A copy for each activation would mean
# fixing every bug several times over. In Python you would pass the activation as an argument, and
# in Triton you can too. Lesson 03 passed a tile order in the same way. It takes two things:
#
# 1. **The activation is a `@triton.jit` function** that takes a block and returns a block. It is a
#    helper: nobody launches it, and a kernel calls it.
# 2. **The kernel's parameter is a `tl.constexpr`**, like `BLOCK`, so that the compiler knows which
#    function it is.


# %%
@triton.jit
def doubled(x):
    return 2 * x


@triton.jit
def squared_relu(x):
    positive = tl.maximum(x, 0.0)
    return positive * positive


@triton.jit
def map_kernel(x_ptr, out_ptr, FUNCTION: tl.constexpr):
    offs = tl.arange(0, 4)
    tl.store(out_ptr + offs, FUNCTION(tl.load(x_ptr + offs)))


x = torch.tensor([-1.0, 1, 2, 3], device=DEVICE)
for function in (doubled, squared_relu):
    out = torch.empty_like(x)
    map_kernel[(1,)](x, out, FUNCTION=function)
    print(out.tolist())

# %% [markdown]
# On a GPU, that cell compiled `map_kernel` twice. Each time, the compiler put the function's body
# in place of the call, which is called **inlining**. The result is a kernel **specialised** for
# that one function. When it runs there is no call and no `if`: it is the code that you would have
# written by hand. The price is one compilation for each function, at its first use.
#
# ### Exercise 4: any activation
#
# Write the kernel's body and its launch. `any_act_and_mul(input, activation)` returns
# `activation(input[:, :d]) * input[:, d:]`.
#
# - `input` and the result are as in exercise 2.
# - `activation` is a `@triton.jit` function that takes a block of fp32 values and returns one. The
#   checker brings several of its own.


# %%
@triton.jit
def any_act_and_mul_kernel(
    input_ptr, out_ptr, d, stride_im, ACTIVATION: tl.constexpr, BLOCK: tl.constexpr
):
    ### BEGIN SOLUTION
    row = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = cols < d
    gate_ptrs = input_ptr + row * stride_im + cols
    gate = tl.load(gate_ptrs, mask=mask).to(tl.float32)
    up = tl.load(gate_ptrs + d, mask=mask).to(tl.float32)
    tl.store(out_ptr + row * d + cols, ACTIVATION(gate) * up, mask=mask)
    ### END SOLUTION


def any_act_and_mul(input: torch.Tensor, activation: triton.JITFunction) -> torch.Tensor:
    M, d = input.shape[0], input.shape[1] // 2
    out = torch.empty((M, d), device=input.device, dtype=input.dtype)
    ### BEGIN SOLUTION
    any_act_and_mul_kernel[(M, triton.cdiv(d, 1024))](
        input, out, d, input.stride(0), ACTIVATION=activation, BLOCK=1024
    )
    ### END SOLUTION
    return out


# %%
ft.course.check("any_act_and_mul", any_act_and_mul)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The kernel is that of exercise 2 or 3, with one expression changed.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# The launcher hands over the function itself, without calling it. The conversion to fp32 is the
# kernel's job, so that no activation has to think about dtypes.
#
# </details>
#
# ## The package's kernel
#
# `ft.silu_and_mul`, `ft.gelu_and_mul` and `ft.gelu_tanh_and_mul` are all this one kernel:

# %%
ft.course.show_source("act_and_mul")

# %% [markdown]
# What it adds to yours:
#
# - **Several rows for each program** when rows are short, a stride for the columns, and 64-bit
#   offsets, as in lesson 05.
# - **A grid with one axis**, which `//` and `%` split into a row and a block, so that neither is
#   held to 65,535.
# - **`PDL`**, for programmatic dependent launch. On an H100 or newer, a kernel may start while the
#   one before it is still finishing. It then waits, at `gdc_wait()`, before it touches any data. On
#   other GPUs that branch is not compiled.
#
# `ft.make_act_and_mul` plugs any activation into that kernel. It returns a function that you call
# like `ft.silu_and_mul`:

# %%
squared_relu_and_mul = ft.make_act_and_mul(squared_relu)

example = torch.tensor([[-5.0, 0, 2, 10, 10, 10]], device=DEVICE)
squared_relu_and_mul(example).tolist()

# %% [markdown]
# It also takes the activation as source text, which is handy when the text comes from a
# configuration file or from another program. Triton compiles from source, so the package keeps the
# text in a file for it. The text is run as Python: pass only code that you trust.
#
# As in lesson 05, `tl.where(condition, a, b)` chooses lane by lane.

# %%
leaky_relu_and_mul = ft.make_act_and_mul("""
@triton.jit
def leaky_relu(x):
    return tl.where(x > 0, x, 0.25 * x)
""")
leaky_relu_and_mul(example).tolist()

# %% [markdown]
# To train through such an op, pass the activation's derivative as a second argument. Lesson 10 is
# about gradients.
#
# ### Exercise 5: an activation of your own
#
# Neither Triton nor the package has the activation Mish:
#
# $$
# \text{Mish}(x) = x \cdot \tanh(\text{softplus}(x)), \qquad \text{softplus}(x) = \ln(1 + e^x)
# $$
#
# For example, Mish(1) = tanh(1.313) = 0.865. Write it as the `@triton.jit` function `mish(x)`.
#
# - `x` is a block of fp32 values. Return a block of the same shape. There is nothing to load or
#   store.
# - It must be right for values as far out as ±200.
# - You have `tl.exp`, `tl.log` and `tl.sigmoid`. There is no `tl.tanh`.
#
# The checker plugs your function into the package's kernel, so the values that it reports are
# `mish(gate) * up`.


# %%
@triton.jit
def mish(x):
    ### BEGIN SOLUTION
    softplus = tl.log(1 + tl.exp(x))  # infinite for a large x, where the sigmoid still gives 1
    return x * (2 * tl.sigmoid(2 * softplus) - 1)
    ### END SOLUTION


# %%
ft.course.check("mish", mish)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# As in lesson 04, tanh is a sigmoid that has been stretched to run from −1 to 1:
# $\tanh(u) = 2\sigma(2u) - 1$.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# If you get NaN, follow `x = 200` through your expression. `tl.exp(200)` is infinite in fp32. That
# alone does no harm, but `inf / inf` and `inf - inf` are NaN.
#
# </details>
#
# ## Measure it
#
# The rates below count the three tensors that must move. The yardstick is a copy that moves the
# same number of bytes.

# %% tags=["nbval-ignore-output"]
TOKENS, D = 4096, 8192
BYTES = 3 * TOKENS * D * 2  # gate, up and out, at two bytes a value


def workload(dtype: torch.dtype) -> dict:
    input = torch.randn(TOKENS, 2 * D, device=DEVICE, dtype=dtype)
    to_copy = input.view(-1)[: BYTES // 4]  # two bytes a value, read and then written
    return {
        "PyTorch, two launches": lambda: F.silu(input[:, :D]) * input[:, D:],
        "your silu_and_mul": lambda: silu_and_mul(input),
        "ft.silu_and_mul": lambda: ft.silu_and_mul(input),
        "a copy of as many bytes": to_copy.clone,
    }


ft.course.measure(
    "06/silu_and_mul",
    workload,
    title=f"SwiGLU on {TOKENS} rows of 2 × {D}",
    needs={"your silu_and_mul": "silu_and_mul"},
    limits=["a copy of as many bytes"],
    bytes_moved=BYTES,
)

# %% [markdown]
# Our count was five tensors against three. Compare that with the ratio of the bars. PyTorch can
# lose by more than the count says: each half of a packed tensor is a view with gaps, and its
# kernels are slower on those than on contiguous tensors.
#
# Now for the activations. ReLU is one comparison, while Mish takes two exponentials, a logarithm
# and a division. Before you look: how much slower do you expect Mish to be?


# %% tags=["nbval-ignore-output"]
def activations_workload(dtype: torch.dtype) -> dict:
    input = torch.randn(TOKENS, 2 * D, device=DEVICE, dtype=dtype)
    return {
        "SiLU": lambda: ft.silu_and_mul(input),
        "squared ReLU": lambda: squared_relu_and_mul(input),
        "exact GELU": lambda: ft.gelu_and_mul(input),
        "your Mish": lambda: ft.make_act_and_mul(mish)(input),
    }


ft.course.measure(
    "06/activations",
    activations_workload,
    title=f"One kernel, four activations, on {TOKENS} rows of 2 × {D}",
    needs={"your Mish": "mish"},
    limits=["squared ReLU", "exact GELU", "your Mish"],  # their results differ from SiLU's
    bytes_moved=BYTES,
)

# %% [markdown]
# Three bars are hatched only because their results differ from SiLU's. They move the same bytes.
#
# Bars of equal length mean that the arithmetic is hidden: the GPU computes one block while it waits
# for another to arrive. A bar that sticks out has used up that slack. Which ones do depends on how
# much arithmetic the GPU can do in the time that it takes to move a byte.
#
# ## Recap
#
# - A gated linear unit is `activation(gate) * up`. One kernel moves three tensors where two move
#   five.
# - In a packed input the gate is the first half of each row, and `up` is `d` elements further on.
#   The input and the output have different row strides.
# - With no reduction, you are free to cut a row among several programs.
# - A `@triton.jit` function can be a constexpr argument. It is inlined, so it costs a compilation,
#   and nothing when the kernel runs.
#
# **Question 1.** `input.chunk(2, dim=1)` gives gate and up as two tensors, with no copy. Why can
# you not pass those to `silu_times_up` from exercise 1?
#
# <details><summary>Answer</summary>
#
# They are views, whose rows are still `2 * d` apart. That kernel counts flat offsets, so after the
# first row's gates it would read the first row's `up` values as if they were gates. Calling
# `.contiguous()` on both would make it right, but would read and write each of them once more:
# seven tensors moved, and not three.
#
# </details>
#
# **Question 2.** If your kernel is as fast as a copy, can this step be made any faster?
#
# <details><summary>Answer</summary>
#
# Not as a kernel of its own. But gate and up were in registers a moment earlier, in the kernel that
# computed them. Apply the activation and the multiplication there, as an epilogue, and they never
# go to memory at all.
#
# </details>
#
# That is the next lesson: [07 · The gated FFN](07_gated_ffn.ipynb).
