# %% [markdown]
# # 01 · Vector add

# %% tags=["nbval-ignore-output"]
import ffn_tutorial as ft

DEVICE = ft.course.setup()

# %%
import torch
import triton
import triton.language as tl


# %%
@triton.jit
def add_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    ### BEGIN SOLUTION
    mask = offs < n
    x = tl.load(x_ptr + offs, mask=mask)
    y = tl.load(y_ptr + offs, mask=mask)
    tl.store(out_ptr + offs, x + y, mask=mask)
    ### END SOLUTION


def vector_add(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    add_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, out, x.numel(), BLOCK=1024)
    return out


# %%
ft.course.check("vector_add", vector_add)


# %% tags=["nbval-ignore-output"]
def workload(dtype: torch.dtype) -> dict:
    x, y = torch.randn(2, 2**26, device=DEVICE, dtype=dtype)
    return {"PyTorch": lambda: x + y, "yours": lambda: vector_add(x, y)}


ft.course.measure(
    "01/add",
    workload,
    title="Adding two vectors",
    needs={"yours": "vector_add"},
    bytes_moved=6 * 2**26,
)
