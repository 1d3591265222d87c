"""Small right kernels as source text, so that a test can spoil one with a replacement."""

import runpy

HEADER = "import torch, triton, triton.language as tl\nimport torch.nn.functional as F\n"

SOFTMAX = """
@triton.jit
def kernel(x, out, n, row_step, col_step, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    v = tl.load(x + row * row_step + cols * col_step, cols < n, -float("inf")).to(tl.float32)
    e = tl.exp(v - tl.max(v, 0))
    tl.store(out + row * n + cols, e / tl.sum(e, 0), cols < n)

def fn(x):
    out, (m, n) = torch.empty(x.shape, dtype=x.dtype, device=x.device), x.shape
    kernel[(m,)](x, out, n, *x.stride(), BLOCK=triton.next_power_of_2(n))
    return out

def reference(x):
    return x.softmax(-1)

inputs = (torch.randn(4, 64),)
"""

ONLINE = """
@triton.jit
def kernel(x, out, n, row_step, col_step, BLOCK: tl.constexpr):
    row, top, total = x + tl.program_id(0) * row_step, -float("inf"), 0.0
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        v = tl.load(row + cols * col_step, cols < n, -float("inf")).to(tl.float32)
        raised = tl.maximum(top, tl.max(v, 0))
        total = total * tl.exp(top - raised) + tl.sum(tl.exp(v - raised), 0)
        top = raised
    tl.store(out + tl.program_id(0), top + tl.log(total))

def fn(x):
    out, (m, n) = x.new_empty(len(x)), x.shape
    kernel[(m,)](x, out, n, *x.stride(), BLOCK=min(triton.next_power_of_2(n), 65536))
    return out

def reference(x):
    return x.logsumexp(-1)

inputs = (torch.randn(4, 64),)
"""

MATMUL = """
@triton.jit
def kernel(a, b, c, M, N, K, am, ak, bk, bn, T: tl.constexpr, GROUP: tl.constexpr):
    per_group = GROUP * tl.cdiv(N, T)
    top = tl.program_id(0) // per_group * GROUP
    height, place = min(tl.cdiv(M, T) - top, GROUP), tl.program_id(0) % per_group
    rows = (top + place % height) * T + tl.arange(0, T)[:, None]
    cols = place // height * T + tl.arange(0, T)[None, :]
    total = tl.zeros((T, T), tl.float32)
    for start in range(0, K, T):
        k = start + tl.arange(0, T)
        left = tl.load(a + rows * am + k[None, :] * ak, (rows < M) & (k[None, :] < K), 0.0)
        right = tl.load(b + k[:, None] * bk + cols * bn, (k[:, None] < K) & (cols < N), 0.0)
        total += tl.dot(left, right)
    tl.store(c + rows * N + cols, total, (rows < M) & (cols < N))

def fn(a, b):
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    grid = lambda meta: (triton.cdiv(M, meta["T"]) * triton.cdiv(N, meta["T"]),)
    kernel[grid](a, b, c, M, N, K, *a.stride(), *b.stride(), T=32, GROUP=4)
    return c

def reference(a, b):
    return a @ b

inputs = (torch.randn(16, 32).half(), torch.randn(32, 24).half())
"""

SCALE = """
@triton.jit
def kernel(x, out, n, step, factor, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i * step, i < n).to(tl.float32)
    tl.store(out + i, v * factor, i < n)

def fn(x, factor=2.0):
    n, out = len(x), torch.empty(len(x), dtype=x.dtype, device=x.device)
    grid = lambda meta: (triton.cdiv(n, meta["BLOCK"]),)
    kernel[grid](x, out, n, x.stride(0), factor, BLOCK=128)
    return out

def reference(x, factor=2.0):
    return x * factor

inputs = (torch.randn(128),)
"""

TOTAL = """
@triton.jit
def kernel(x, out, lock, n, step, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    part = tl.sum(tl.load(x + i * step, i < n, 0.0).to(tl.float32), 0)
    tl.atomic_add(out, part)

def fn(x):
    out = torch.zeros((), dtype=torch.float32, device=x.device)
    lock = torch.zeros(1, dtype=torch.int32, device=x.device)
    grid = lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)
    kernel[grid](x, out, lock, len(x), x.stride(0), BLOCK=64)
    return out.to(x.dtype)

def reference(x):
    return x.sum()

inputs = (torch.randn(50),)
"""

EMBEDDING = """
@triton.jit
def lookup(table, ids, out, width, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    v = tl.load(table + tl.load(ids + row) * width + cols, cols < width)
    tl.store(out + row * width + cols, v, cols < width)

@triton.jit
def scatter(grad, ids, table, width, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    g = tl.load(grad + row * width + cols, cols < width).to(tl.float32)
    at = table + tl.load(ids + row) * width + cols
    tl.atomic_add(at, g, cols < width)

class Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx, table, ids):
        table, ctx.ids, ctx.shape = table.contiguous(), ids.contiguous(), table.shape
        out, width = table.new_empty(len(ids), table.shape[1]), table.shape[1]
        lookup[(len(ids),)](table, ctx.ids, out, width, triton.next_power_of_2(width))
        return out

    @staticmethod
    def backward(ctx, grad):
        total, width = torch.zeros(ctx.shape, device=grad.device), ctx.shape[1]
        block = triton.next_power_of_2(width)
        scatter[(len(grad),)](grad.contiguous(), ctx.ids, total, width, block)
        return total.to(grad.dtype), None

fn = Lookup.apply

def reference(table, ids):
    return table[ids]

inputs = (torch.randn(50, 64), torch.tensor([3, 41, 7, 20]))
"""


def build(folder, source, *replacements):
    """The source's globals, after each pair of `replacements`: old text, new text."""
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    path = folder / f"kernel_{len(list(folder.iterdir()))}.py"
    path.write_text(HEADER + source)
    return runpy.run_path(str(path))
