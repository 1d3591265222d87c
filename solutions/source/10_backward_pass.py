# %% [markdown]
# # 10 · The backward pass
#
# Your kernels can run a model, but they cannot train one. PyTorch's **autograd** finds gradients by
# recording each operation, and it cannot see inside a kernel. If you fuse the forward pass, you owe
# it the backward pass too.
#
# By the end of this lesson you will be able to:
#
# - derive the gradients of SwiGLU and RMSNorm, and test a derivation before you write a kernel;
# - write both as kernels, including a sum that runs across all the rows;
# - plug a pair of kernels into autograd, so that `loss.backward()` calls them.
#
# You need [05 · RMSNorm](05_rmsnorm.ipynb),
# [06 · Activation and multiply](06_activation_and_multiply.ipynb), and the chain rule. Allow about
# 90 minutes.

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
from collections.abc import Callable

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from ffn_tutorial.course import pictures

# %% [markdown]
# ## What a backward pass is
#
# Training makes one number smaller, the **loss** $L$. The **gradient** of a tensor says how fast the
# loss changes with each of its elements, so it has that tensor's shape. We write `dx` for the
# gradient of `x`: $dx_j = \partial L / \partial x_j$.
#
# An op's backward pass is handed the gradient of its output, which we call `grad`, or $g$. It
# returns the gradient of each input. The **chain rule** says how: add up the effect through every
# output that the input touched.
#
# $$dx_j = \sum_i g_i \, \frac{\partial\, \text{out}_i}{\partial x_j}$$
#
# So the first question about any op is: *which outputs did this input touch?* The answer decides
# what the kernel looks like.
#
# ## SwiGLU: one output each
#
# $$\text{out} = \text{silu}(\text{gate}) \cdot \text{up} \qquad \text{silu}(z) = z \, \sigma(z)$$
#
# Here $\sigma$ is the sigmoid, and all three tensors have one shape. Each input element touches just
# one output, so the sum has a single term. The output is a product, and the derivative by one factor
# is the other factor:
#
# $$d\text{up} = g \cdot \text{silu}(\text{gate}) \qquad
# d\text{gate} = g \cdot \text{up} \cdot \text{silu}'(\text{gate})$$
#
# That leaves $\text{silu}'$ for you to derive. You need two facts: the product rule,
# $(ab)' = a'b + ab'$, and the sigmoid's derivative, $\sigma' = \sigma \, (1 - \sigma)$.
#
# To test a derivation, nudge the input a little each way and see how far the output moves. This is
# a **finite difference**. It needs no calculus, so it cannot share your mistake. Use float64: the
# two outputs are nearly equal, and subtracting them throws most of their digits away.


# %%
def finite_difference(loss: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The gradient of a float64 vector x, found by nudging one element at a time."""
    step = 1e-6
    nudges = step * torch.eye(len(x), dtype=torch.float64)
    return torch.stack([(loss(x + nudge) - loss(x - nudge)) / (2 * step) for nudge in nudges])


def show(label: str, values: Tensor) -> None:
    print(f"{label:<20}", *(f"{value:7.3f}" for value in values.tolist()))


z = torch.tensor([-2.0, 0.0, 1.0, 3.0], dtype=torch.float64)
show("z", z)
show("silu'(z)", finite_difference(lambda z: F.silu(z).sum(), z))

# %% [markdown]
# Your formula should give these four numbers. With gate = 1, up = 3 and $g$ = 2, the gradients are
# then dup = 2 × 0.731 = 1.462 and dgate = 2 × 3 × 0.928 ≈ 5.57.
#
# ### Exercise 1: SwiGLU's gradients
#
# Fill in the kernel. `swiglu_backward(grad, gate, up)` returns the pair `(dgate, dup)`.
#
# - The three inputs are contiguous, with one shape and one dtype, fp32 or fp16.
# - Both results have that shape and dtype. Compute in fp32.
# - A gate may be in the hundreds, of either sign. `tl.sigmoid` copes with that.


# %%
@triton.jit
def swiglu_backward_kernel(grad_ptr, gate_ptr, up_ptr, dgate_ptr, dup_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n
    grad = tl.load(grad_ptr + offs, mask=mask).to(tl.float32)
    gate = tl.load(gate_ptr + offs, mask=mask).to(tl.float32)
    up = tl.load(up_ptr + offs, mask=mask).to(tl.float32)
    # Compute dgate and dup, and store them.
    ### BEGIN SOLUTION
    sigmoid = tl.sigmoid(gate)
    slope = sigmoid + gate * sigmoid * (1 - sigmoid)
    tl.store(dgate_ptr + offs, grad * up * slope, mask=mask)
    tl.store(dup_ptr + offs, grad * gate * sigmoid, mask=mask)
    ### END SOLUTION


def swiglu_backward(grad: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    dgate, dup, n = torch.empty_like(gate), torch.empty_like(up), gate.numel()
    swiglu_backward_kernel[(triton.cdiv(n, 1024),)](grad, gate, up, dgate, dup, n, BLOCK=1024)
    return dgate, dup


# %%
ft.course.check("swiglu_backward", swiglu_backward)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# In the product rule, take $a = z$ and $b = \sigma(z)$. You should get two terms. At $z = 0$ one of
# them is 0, and the other is 0.5.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Call `tl.sigmoid` once, and keep the result. Both gradients are made from it, and both have `grad`
# as a factor.
#
# </details>
#
# ### Save, or recompute?
#
# Your kernel worked out `silu(gate)` again, though the forward pass had already done so. PyTorch
# does not: it keeps that tensor in memory from one pass to the other, for every layer at once.
#
# On a GPU, recomputing is often the cheaper choice. The gate has to be loaded anyway, and a sigmoid
# costs less than a trip to memory. Count those trips. PyTorch's backward pass is three launches,
# each with two reads and a write, which makes 9. Yours is three reads and two writes, which makes 5.


# %% tags=["nbval-ignore-output"]
def swiglu_workload(dtype: torch.dtype) -> dict:
    grad, gate, up = (torch.randn(4096, 8192, device=DEVICE, dtype=dtype) for _ in range(3))
    inputs = gate.requires_grad_(), up.requires_grad_()
    out = F.silu(gate) * up
    return {
        "PyTorch's autograd": lambda: torch.autograd.grad(out, inputs, grad, retain_graph=True)[0],
        "your swiglu_backward": lambda: swiglu_backward(grad, gate, up)[0],
    }


ft.course.measure(
    "10/swiglu",
    swiglu_workload,
    title="Both gradients of SwiGLU, 4,096 × 8,192",
    needs={"your swiglu_backward": "swiglu_backward"},
    graph=False,
)

# %% [markdown]
# Set the ratio of the two times beside the ratio of the trips. When both are bound by memory, the
# two ratios are close.
#
# ## RMSNorm: a whole row each
#
# For one row $x$ of $N$ values, the forward pass takes three steps:
#
# $$r = \Big(\tfrac{1}{N} \sum_k x_k^2 + \epsilon\Big)^{-1/2} \qquad
# \hat{x}_i = x_i \, r \qquad \text{out}_i = \hat{x}_i \, w_i$$
#
# Which outputs did $x_j$ touch? Its own, and through $r$, *every other one in the row*. Go back
# through the steps, last one first.
#
# **Through the weight.** This is a plain product. Call the gradient of $\hat{x}$ by the name $u$:
#
# $$u_i = g_i \, w_i$$
#
# **Into $r$.** It multiplied every element of the row, so its gradient is a sum over the row:
#
# $$dr = \sum_i u_i \, x_i$$
#
# **Into $x$.** There are two routes. Directly, $x_j$ is multiplied by $r$. And it moves $r$ itself:
# $\partial r / \partial x_j = -\tfrac{1}{2} r^3 \cdot \tfrac{2}{N} x_j = -r^3 x_j / N$. Add the two:
#
# $$dx_j = u_j \, r - \frac{r^3 x_j}{N} \sum_i u_i \, x_i$$
#
# With $\hat{x} = x r$, that is short enough to remember:
#
# $$dx = r \, \big(u - \hat{x} \cdot \text{mean}(u \, \hat{x})\big)$$
#
# Here it is for $x = [1, 7]$, $w = [2, 1]$, $g = [1, 1]$ and $\epsilon = 0$:
#
# | Step | Value |
# |---|---|
# | $r = 1 / \sqrt{(1 + 49) / 2}$ | 0.2 |
# | $\hat{x} = x r$ | [0.2, 1.4] |
# | $u = g w$ | [2, 1] |
# | $\text{mean}(u \hat{x}) = (0.4 + 1.4) / 2$ | 0.9 |
# | $dx = 0.2 \cdot ([2, 1] - 0.9 \cdot [0.2, 1.4])$ | [0.364, −0.052] |
#
# To test it, we need a loss whose gradient at the output is $g$. The sum of `out * g` is one.

# %%
x, w, g = torch.tensor([[1.0, 7.0], [2.0, 1.0], [1.0, 1.0]], dtype=torch.float64)
r = x.square().mean().rsqrt()
x_hat, u = x * r, g * w

show("finite differences", finite_difference(lambda x: (F.rms_norm(x, (2,), w, 0.0) * g).sum(), x))
show("the formula", r * (u - x_hat * (u * x_hat).mean()))
show("direct route only", r * u)

# %% [markdown]
# The last line is the classic slip: treating $r$ as a constant. It even gets a sign wrong. Nothing
# crashes with such a gradient. The model just trains worse, and nobody knows why.
#
# ### Exercise 2: the gradient of x
#
# Write the kernel and the launcher. `rmsnorm_dx(grad, x, weight, eps)` returns `dx`.
#
# - `grad` and `x` are contiguous `(M, N)` matrices, and `weight` is a contiguous `(N,)` vector. `N`
#   is from 2 to 4,096, so a row fits in one block.
# - All three have one dtype: fp32, fp16 or bf16. Values may be in the hundreds, so compute in fp32.
# - `eps` is a Python float. Recompute $r$ from `x` and `eps`.
# - The result has the shape and dtype of `x`.


# %%
@triton.jit
def rmsnorm_dx_kernel(grad_ptr, x_ptr, weight_ptr, dx_ptr, N, eps, BLOCK: tl.constexpr):
    ### BEGIN SOLUTION
    cols = tl.arange(0, BLOCK)
    offs, mask = tl.program_id(0).to(tl.int64) * N + cols, cols < N
    grad = tl.load(grad_ptr + offs, mask=mask, other=0.0).to(tl.float32)
    x = tl.load(x_ptr + offs, mask=mask, other=0.0).to(tl.float32)
    weight = tl.load(weight_ptr + cols, mask=mask, other=0.0).to(tl.float32)

    r = tl.rsqrt(tl.sum(x * x, axis=0) / N + eps)
    x_hat, u = x * r, grad * weight
    dx = r * (u - x_hat * (tl.sum(u * x_hat, axis=0) / N))
    tl.store(dx_ptr + offs, dx, mask=mask)
    ### END SOLUTION


def rmsnorm_dx(grad: Tensor, x: Tensor, weight: Tensor, eps: float) -> Tensor:
    ### BEGIN SOLUTION
    M, N = x.shape
    dx = torch.empty_like(x)
    rmsnorm_dx_kernel[(M,)](grad, x, weight, dx, N, eps, BLOCK=triton.next_power_of_2(N))
    return dx
    ### END SOLUTION


# %%
ft.course.check("rmsnorm_dx", rmsnorm_dx)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Start from your forward kernel of lesson 05: one program a row. It needs one more load, and one
# more reduction.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Follow the table above, one line of code for each step. Both means divide by `N`, and the masked
# lanes must add nothing to either sum.
#
# </details>
#
# ## The weight: a whole column each
#
# The weight is learned, so it needs a gradient too. Which outputs did $w_j$ touch? Column $j$ of
# *every row*. So its gradient is a sum over the $M$ rows:
#
# $$dw_j = \sum_m g_{mj} \, x_{mj} \, r_m$$
#
# That is a general rule: what is broadcast on the way forward is summed on the way back.

# %%
pictures.diagram("gradient_directions")

# %% [markdown]
# This time we do not recompute $r$. It is only one number a row, so a forward kernel can save it
# for almost nothing. By custom that vector is called `rstd`.
#
# ### Exercise 3: find the bug
#
# This kernel was written on a laptop, where it gave the right values in every test. On a GPU its
# results are far too small, and they change from run to run.


# %%
@triton.jit
def faulty_dw_kernel(grad_ptr, x_ptr, rstd_ptr, dw_ptr, N, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    mask = cols < N
    grad = tl.load(grad_ptr + row * N + cols, mask=mask).to(tl.float32)
    x = tl.load(x_ptr + row * N + cols, mask=mask).to(tl.float32)
    dw = tl.load(dw_ptr + cols, mask=mask)
    dw += grad * x * tl.load(rstd_ptr + row)
    tl.store(dw_ptr + cols, dw, mask=mask)


def faulty_dw(grad: Tensor, x: Tensor, rstd: Tensor) -> Tensor:
    M, N = x.shape
    dw = x.new_zeros(N, dtype=torch.float32)
    faulty_dw_kernel[(M,)](grad, x, rstd, dw, N, BLOCK=triton.next_power_of_2(N))
    return dw.to(x.dtype)


# %% tags=["nbval-ignore-output"]
ones = torch.ones(200, 4, device=DEVICE)
dw = faulty_dw(ones, ones, torch.ones(200, device=DEVICE))
print(f"200 rows of ones should sum to 200. On this {DEVICE.type} device:", dw.tolist())

# %% [markdown]
# Step through the programs, and watch what each one reads and writes.

# %%
pictures.trace(faulty_dw, torch.ones(4, 6), torch.ones(4, 6), torch.ones(4))

# %% [markdown]
# Write a version that is right on any device, and gives the same bits on every run. Without that, a
# training run that goes wrong cannot be replayed. `rmsnorm_dw_repeatable(grad, x, rstd)` returns `dw`.
#
# - `grad` and `x` are contiguous `(M, N)` matrices of one dtype: fp32, fp16 or bf16. `M` is at
#   least 1, and `N` is from 1 to 4,096.
# - `rstd` is a contiguous fp32 vector of shape `(M,)`.
# - The result has shape `(N,)` and the dtype of `x`. Accumulate in fp32.
# - All the adding is done by Triton, in as many launches as you like. Change the kernel's
#   parameters and the grid as you see fit.
# - Use no atomics, such as `tl.atomic_add`. The next section says what they are, and why they
#   cannot promise the same bits.


# %%
@triton.jit
def rmsnorm_dw_kernel(
    grad_ptr, x_ptr, rstd_ptr, dw_ptr, M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
):
    ### BEGIN SOLUTION
    # Each program owns a strip of columns, so each element of dw has one writer.
    cols = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, M, BLOCK_M):
        rows = start + tl.arange(0, BLOCK_M)
        offs = rows[:, None].to(tl.int64) * N + cols[None, :]
        mask = (rows[:, None] < M) & (cols[None, :] < N)
        grad = tl.load(grad_ptr + offs, mask=mask, other=0.0).to(tl.float32)
        x = tl.load(x_ptr + offs, mask=mask, other=0.0).to(tl.float32)
        rstd = tl.load(rstd_ptr + rows, mask=rows < M, other=0.0)
        acc += grad * x * rstd[:, None]
    tl.store(dw_ptr + cols, tl.sum(acc, axis=0), mask=cols < N)
    ### END SOLUTION


def rmsnorm_dw_repeatable(grad: Tensor, x: Tensor, rstd: Tensor) -> Tensor:
    ### BEGIN SOLUTION
    M, N = x.shape
    dw = x.new_empty(N)
    rmsnorm_dw_kernel[(triton.cdiv(N, 32),)](grad, x, rstd, dw, M, N, BLOCK_M=128, BLOCK_N=32)
    return dw
    ### END SOLUTION


# %%
ft.course.check("rmsnorm_dw_repeatable", rmsnorm_dw_repeatable)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The arithmetic is right. The interpreter runs the programs one after another, and a GPU runs many
# at once. Which lines care? For the checker's opinion, run
# `ft.course.check("rmsnorm_dw_repeatable", faulty_dw, demonstration=True)`.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Nothing says that a program must own a row. Look at the right half of the diagram, and divide the
# work so that no two programs share an element of `dw`. A loop over tiles, as in the matmul, does
# the rest. On a 2-D block, `tl.sum(block, axis=0)` adds down the columns.
#
# </details>
#
# ### Three ways to add across programs
#
# Read this after the exercise. The bug is a **race**: the result depends on the order in which the
# programs happen to run.
#
# | Time | Program 0 | Program 1 | `dw` in memory |
# |---|---|---|---|
# | 1 | loads 5 | | 5 |
# | 2 | | loads 5 | 5 |
# | 3 | stores 5 + 1 | | 6 |
# | 4 | | stores 5 + 1 | 6, and not 7 |
#
# There are three cures:
#
# 1. **One owner.** Give each program its own columns. This is simple, but a narrow matrix then has
#    too few programs to fill the GPU.
# 2. **Atomics.** `tl.atomic_add` loads, adds and stores as one step that nothing can interrupt. The
#    additions still come in any order, and floating-point sums depend on their order, so the last
#    digits can change from run to run.
# 3. **Partial sums.** Each program adds up its own rows, into its own row of a scratch matrix. A
#    second, small launch adds those up. This fills the GPU, and gives the same bits every time.
#
# The exercise allowed the first and the third. Here is the second, which is the least work to write.
# `sem="relaxed"` says that we need only the sum, and no ordering of the loads and stores around it.


# %%
@triton.jit
def atomic_dw_kernel(grad_ptr, x_ptr, rstd_ptr, dw_ptr, N, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    mask = cols < N
    grad = tl.load(grad_ptr + row * N + cols, mask=mask).to(tl.float32)
    x = tl.load(x_ptr + row * N + cols, mask=mask).to(tl.float32)
    tl.atomic_add(dw_ptr + cols, grad * x * tl.load(rstd_ptr + row), mask=mask, sem="relaxed")


def atomic_dw(grad: Tensor, x: Tensor, rstd: Tensor) -> Tensor:
    M, N = x.shape
    dw = x.new_zeros(N, dtype=torch.float32)
    atomic_dw_kernel[(M,)](grad, x, rstd, dw, N, BLOCK=triton.next_power_of_2(N))
    return dw.to(x.dtype)


ones = torch.ones(200, 4, device=DEVICE)
print(atomic_dw(ones, ones, torch.ones(200, device=DEVICE)).tolist())


# %% tags=["nbval-ignore-output"]
def dw_workload(dtype: torch.dtype) -> dict:
    grad, x = torch.randn(2, 8192, 4096, device=DEVICE, dtype=dtype)
    rstd = x.float().square().mean(-1).rsqrt()
    return {
        "PyTorch, from the formula": lambda: (grad * x * rstd[:, None]).sum(0).to(dtype),
        "atomics, one program a row": lambda: atomic_dw(grad, x, rstd),
        "your rmsnorm_dw": lambda: rmsnorm_dw_repeatable(grad, x, rstd),
        "a copy of x": lambda: x.clone(),
    }


ft.course.measure(
    "10/dw",
    dw_workload,
    title="The gradient of RMSNorm's weight, 8,192 × 4,096",
    needs={"your rmsnorm_dw": "rmsnorm_dw_repeatable"},
    limits=["a copy of x"],
)

# %% [markdown]
# Reading two matrices moves as many bytes as copying one, so the copy is the yardstick. The cost of
# atomics varies a good deal between GPUs. If exercise 3's kernel is far from the copy, count its
# programs, and compare that with the number of SMs.
#
# ## Telling autograd
#
# A `torch.autograd.Function` joins a forward pass and a backward pass into one op. Here is the
# smallest useful one, for $\text{out} = x^2$, whose gradient is $2 x g$. One kernel serves both.


# %%
@triton.jit
def product_kernel(a_ptr, b_ptr, out_ptr, scale, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(a_ptr + offs, mask=offs < n)
    b = tl.load(b_ptr + offs, mask=offs < n)
    tl.store(out_ptr + offs, scale * a * b, mask=offs < n)


def product(a: Tensor, b: Tensor, scale: float) -> Tensor:
    """scale * a * b, for contiguous tensors."""
    out, n = torch.empty_like(a), a.numel()
    product_kernel[(triton.cdiv(n, 1024),)](a, b, out, scale, n, BLOCK=1024)
    return out


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return product(x, x, 1.0)

    @staticmethod
    def backward(ctx, grad: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        return product(grad.contiguous(), x, 2.0)


x = torch.tensor([1.0, 2.0, 3.0], device=DEVICE, dtype=torch.float64, requires_grad=True)
print("Autograd sees the bare launcher:", product(x, x, 1.0).requires_grad)
print("Autograd sees Square.apply:     ", Square.apply(x).requires_grad)

Square.apply(x).sum().backward()
show("dx", x.grad)

# %% [markdown]
# There are five rules:
#
# 1. Call it through **`.apply`**. That is what records the op.
# 2. `ctx` carries things from one pass to the other. Keep *tensors* with
#    **`ctx.save_for_backward`**: autograd then raises an error if one is changed in between.
# 3. Keep anything else, such as a number, as a plain attribute: `ctx.scale = 2.0`.
# 4. `backward` returns **one value for each input** of `forward`, in the same order. An input that
#    is not a tensor gets `None`.
# 5. **`grad` may have any strides.** The gradient of `.sum()` is a single 1, expanded with strides
#    of 0. Without `.contiguous()`, the kernel above would have read past that one element.
#
# `torch.autograd.gradcheck` runs the finite-difference test on a whole op for you.

# %%
torch.autograd.gradcheck(Square.apply, (x,))

# %% [markdown]
# ### Exercise 4: wire up RMSNorm
#
# `with_gradients(forward, backward)` is given two launchers, and returns a function
# `(x, weight, eps) -> out` that autograd can differentiate, for both `x` and `weight`.
#
# - `forward(x, weight, eps)` returns `out`.
# - `backward(grad, x, weight, eps)` returns `(dx, dw)`. Like your kernels, it needs a contiguous
#   `grad`.
# - Follow the five rules. The checker brings its own launchers, so this exercise does not depend on
#   the earlier ones.


# %%
def with_gradients(forward: Callable, backward: Callable) -> Callable:
    # Define a torch.autograd.Function here. Inside its methods, the bare names `forward` and
    # `backward` still mean the two launchers.
    ### BEGIN SOLUTION
    class RMSNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x: Tensor, weight: Tensor, eps: float) -> Tensor:
            ctx.save_for_backward(x, weight)
            ctx.eps = eps
            return forward(x, weight, eps)

        @staticmethod
        def backward(ctx, grad: Tensor) -> tuple:
            x, weight = ctx.saved_tensors
            dx, dw = backward(grad.contiguous(), x, weight, ctx.eps)
            return dx, dw, None

    return RMSNorm.apply
    ### END SOLUTION


# %%
ft.course.check("with_gradients", with_gradients)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Copy the shape of `Square`. This op has three inputs, and one of them is not a tensor: rules 3 and
# 4 are about that one.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Return something that can be called, and do not call it. Rule 1 says what.
#
# </details>
#
# ### Checking a real kernel
#
# `gradcheck` needs float64 from end to end, and our kernels compute in fp32. So test them another
# way: run the plain PyTorch formula in float64, let autograd differentiate that, and compare.
#
# Use random values everywhere. A `grad` of all ones hides a forgotten `grad`, and a weight of all
# ones hides a forgotten weight.


# %%
def gradients_match(norm: Callable) -> bool:
    torch.manual_seed(0)
    x, weight, grad = torch.randn(5, 37), torch.randn(37), torch.randn(5, 37)

    def gradients(function: Callable, **where: object) -> list[Tensor]:
        inputs = [tensor.to(**where).requires_grad_() for tensor in (x.clone(), weight.clone())]
        found = torch.autograd.grad(function(*inputs, 1e-6), inputs, grad.to(**where))
        return [gradient.cpu().double() for gradient in found]

    ours = gradients(norm, device=DEVICE)
    exact = gradients(ft.reference.rmsnorm, dtype=torch.float64)
    return all(torch.allclose(a, b, rtol=1e-4, atol=1e-5) for a, b in zip(ours, exact, strict=True))


def with_constant_r(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return x * torch.rsqrt(x.detach().square().mean(-1, keepdim=True) + eps) * weight


print("ft.rmsnorm:             ", gradients_match(ft.rmsnorm))
print("r treated as a constant:", gradients_match(with_constant_r))

# %% [markdown]
# Once exercises 2, 3 and 4 have passed, put your own pieces together in a new cell:
#
# ```python
# def both(grad, x, weight, eps):
#     rstd = torch.rsqrt(x.float().square().mean(-1) + eps)  # a forward kernel would save this
#     return rmsnorm_dx(grad, x, weight, eps), rmsnorm_dw_repeatable(grad, x, rstd)
#
# gradients_match(with_gradients(ft.rmsnorm, both))
# ```
#
# ## The finished kernels
#
# Every `ft` op has a backward pass. This is RMSNorm's.

# %%
ft.course.show_source("rmsnorm/backward")

# %% [markdown]
# It calls the incoming gradient `dy`. Your two kernels each read `x` and `grad`, and this one reads
# them once for both gradients. That is possible because of the third cure: a program owns whole
# rows, which `dx` needs, and keeps a partial sum of `dw` for a second launch to add up. With the
# whole row at hand, it recomputes $r$ and needs no `rstd`. It adds three things:
#
# - A row too wide for a block is split among programs, so none of them can sum it. A launch before
#   this one leaves the row's two sums in `sums_ptr`.
# - In lesson 07's block `x` has a second use, as the residual, and so a second gradient. Adding it
#   here, from `skip_ptr`, saves a launch.
# - `STAGES` lets the next rows load while these are worked on, as lesson 09's stages did for the K
#   loop.
#
# SwiGLU's takes the activation and its derivative as compile-time arguments, as in lesson 06.

# %%
ft.course.show_source("act_and_mul/backward")

# %% [markdown]
# Its last line recomputes the forward result. The feed-forward block needs that for the gradient of
# `w_down`, and so it does not have to keep it between the passes.
#
# ## Recap
#
# - Ask which outputs an input touched. One output gives an elementwise kernel, a row gives a row
#   reduction, and every row gives a sum across programs.
# - Test a derivation with finite differences, and a kernel against float64 autograd.
# - Recompute what is cheap, and save what is small.
# - Two programs must never load, add and store the same element. The interpreter's values will not
#   show you that race.
# - An `autograd.Function` returns one gradient for each input, and accepts any strides in `grad`.
#
# **With `eps = 0`, what is `(dx * x).sum()` for one row of RMSNorm, and why?**
#
# <details><summary>Answer</summary>
#
# Zero. Scaling a row does not change its output, so the loss cannot change in the direction of `x`
# itself. In the worked example, 0.364 × 1 − 0.052 × 7 = 0. The formula's second term removes
# exactly that direction from `u`.
#
# </details>
#
# **For `out = a @ b`, the gradients are `da = grad @ b.T` and `db = a.T @ grad`. Which new kernels
# do they need?**
#
# <details><summary>Answer</summary>
#
# None. Both are matrix products, and a transpose only swaps two strides, which your matmul of lesson
# 02 already accepts. `db` is a sum over all the rows, with no race: each tile of it has one owner,
# and the K loop does the adding.
#
# </details>
#
# Next: [11 · Ship it](11_ship_it.ipynb).
