"""The ops that check_the_checker.py judges, each with a reference, an example and a bug to plant."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, randint, randn

from ffn_tutorial import reference

EPS = 1e-6


class Bug(NamedTuple):
    kind: str
    old: str  # its first occurrence is replaced
    new: str


class Subject(NamedTuple):
    function: str | None  # Liger's autograd.Function, or None for an op of ours
    reference: Callable[..., Any]
    inputs: tuple[Any, ...]
    options: dict[str, Any]
    bug: Bug


def layer_norm(x: Tensor, w: Tensor, b: Tensor, eps: float) -> Tensor:
    return F.layer_norm(x, w.shape, w, b, eps)


def group_norm(x: Tensor, w: Tensor, b: Tensor, channels: int, groups: int, eps: float) -> Tensor:
    return F.group_norm(x, groups, w, b, eps)


def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    cos, sin = cos.chunk(2, -1)[0], sin.chunk(2, -1)[0]  # each table holds its angles twice

    def rotate(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    return rotate(q), rotate(k)


def jsd(log_q: Tensor, log_p: Tensor, labels: None, beta: float) -> Tensor:
    p, q = log_p.exp(), log_q.exp()
    log_m = (beta * p + (1 - beta) * q).log()
    return (beta * p * (log_p - log_m) + (1 - beta) * q * (log_q - log_m)).sum() / len(p)


def sparsemax(x: Tensor, dim: int) -> Tensor:
    ordered = x.sort(dim, descending=True).values
    thresholds = (ordered.cumsum(dim) - 1) / torch.ones_like(x).cumsum(dim)
    return (x - thresholds.amax(dim, keepdim=True)).relu()


def add_rms_norm(x: Tensor, residual: Tensor, w: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    total = x + residual
    return reference.rmsnorm(total, w, eps), total


def poly_norm(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return sum(reference.rmsnorm(x ** (3 - i), w[i]) for i in range(3)) + b


torch.manual_seed(0)
X, Y, W, B = randn(8, 64), randn(8, 64), randn(64), randn(64)
ANGLES = X.view(16, 32).repeat(1, 2)
ALL = {"gradients": True}
WITH_TORCH = {"gradients": [0], "allows_torch": True}  # these launchers call sum or sort

# Liger's are named by their module under liger_kernel.ops.
SUBJECTS = {
    "rms_norm": Subject(
        "LigerRMSNormFunction", reference.rmsnorm, (X, W, EPS), ALL,
        Bug("squares in half precision", "X_row.to(tl.float32)", "X_row"),
    ),
    "layer_norm": Subject(
        "LigerLayerNormFunction", layer_norm, (X, W, B, EPS), ALL,
        Bug("padding in the variance", "tl.where(mask, X_centered, 0.0)", "X_centered"),
    ),
    "group_norm": Subject(
        "LigerGroupNormFunction", group_norm, (randn(2, 8, 16), randn(8), randn(8), 8, 4, EPS), ALL,
        Bug(
            "race, backward", "tl.atomic_add(DB_ptr + channel_idx, ",
            "tl.store(DB_ptr + channel_idx, tl.load(DB_ptr + channel_idx) + ",
        ),
    ),
    "swiglu": Subject(
        "LigerSiLUMulFunction", lambda a, b: F.silu(a) * b, (X, Y), ALL,
        Bug("assumes contiguous", "@ensure_contiguous", ""),
    ),
    "geglu": Subject(
        "LigerGELUMulFunction", lambda a, b: F.gelu(a, approximate="tanh") * b, (X, Y), ALL,
        Bug("store with no mask", "c_row, mask=mask", "c_row"),
    ),
    "rope": Subject(
        "LigerRopeFunction", rope,
        (randn(2, 8, 16, 64), randn(2, 4, 16, 64), ANGLES.cos(), ANGLES.sin()),
        {"gradients": [0, 1], "mutates": [0, 1]},
        Bug("k masked by q's heads", "< n_kh)", "< n_qh)"),
    ),
    "softmax": Subject(
        "LigerSoftmaxFunction", lambda x: x.softmax(-1), (X,), ALL,
        Bug("second block not rescaled", "d * tl.exp(m - new_m)", "d"),
    ),
    "cross_entropy": Subject(
        "LigerCrossEntropyFunction", lambda *args: (F.cross_entropy(*args), None, None, None),
        (X, randint(64, (8,)), None), WITH_TORCH | {"mutates": [0]},
        Bug("padded with 0", 'other=float("-inf")', "other=0.0"),
    ),
    "kl_div": Subject(
        "LigerKLDivLossFunction", lambda x, y: F.kl_div(x, y, reduction="batchmean"),
        (X.log_softmax(-1), Y.softmax(-1)), WITH_TORCH,
        Bug("second block overwrites", "loss_sum +=", "loss_sum ="),
    ),
    "jsd": Subject(
        "LigerJSDFunction", jsd, (X.log_softmax(-1), Y.log_softmax(-1), None, 0.5), WITH_TORCH,
        Bug("beta for 1 - beta", "= (1 - beta) * Q", "= beta * Q"),
    ),
    "tvd": Subject(
        "LigerTVDLossFunction", lambda p, q: (p - q).abs().sum() / (2 * len(p)),
        (X.softmax(-1), Y.softmax(-1)), WITH_TORCH,
        Bug("upstream gradient ignored", "grads * grad_output", "grads"),
    ),
    "dyt": Subject(
        "LigerDyTFunction", lambda x, alpha, w, b: (alpha * x).tanh() * w + b,
        (X, torch.tensor([0.5]), W, B), ALL,
        Bug("tail dropped", 'triton.cdiv(N, meta["BLOCK_N"])', 'max(N // meta["BLOCK_N"], 1)'),
    ),
    "experimental.embedding": Subject(
        "LigerEmbeddingFunction", lambda table, ids: F.embedding(ids, table),
        (randn(1000, 64), randint(1000, (16,))), ALL,
        Bug("store for atomic, backward", "tl.atomic_add(", "tl.store("),
    ),
    "sparsemax": Subject(
        "LigerSparsemaxFunction", sparsemax, (X, -1), WITH_TORCH,
        Bug("no other=, backward", "mask_iter, other=0.0", "mask_iter"),
    ),
    "fused_add_rms_norm": Subject(
        "LigerFusedAddRMSNormFunction", add_rms_norm, (X, Y, W, EPS), ALL,
        Bug("last rows dropped, backward", "math.ceil(n_rows / sm_count)", "n_rows // sm_count"),
    ),
    "poly_norm": Subject(
        "LigerPolyNormFunction", poly_norm, (X, randn(3), randn(())), ALL,
        Bug("eps left out", "mean_square_3 + eps", "mean_square_3"),
    ),
    "ft.vector_add": Subject(
        None, reference.vector_add, (X, Y), ALL,
        Bug("assumes y contiguous", "x.contiguous(), y.contiguous()", "x.contiguous(), y"),
    ),
    "ft.matmul": Subject(
        None, reference.matmul, (X, randn(64, 32) / 8, randn(32), "gelu", randn(8, 32)), ALL,
        Bug("last group of tiles", "tl.minimum(tiles_m - first_m, GROUP_M)", "GROUP_M"),
    ),
    "ft.rmsnorm": Subject(
        None, reference.rmsnorm, (X, W), ALL,
        Bug("second block overwrites", "squares += x * x", "squares = x * x"),
    ),
    "ft.silu_and_mul": Subject(
        None, reference.silu_and_mul, (X,), ALL,
        Bug("stride left off an offset", "(d + cols) * stride_xn", "d + cols * stride_xn"),
    ),
    "ft.gelu_and_mul": Subject(
        None, reference.gelu_and_mul, (X,), ALL,
        Bug("rounded constant, backward", "1 / math.sqrt(2 * math.pi)", "0.399"),
    ),
    "ft.gelu_tanh_and_mul": Subject(
        None, reference.gelu_tanh_and_mul, (X,), ALL,
        Bug("no column mask", "(rows < n_rows) & (cols < d)", "rows < n_rows"),
    ),
    "ft.softmax": Subject(
        None, reference.softmax, (X, Y), ALL,
        Bug(
            "maximum not subtracted",
            "exp_below(scores, tl.max(scores, axis=1, keep_dims=True))", "tl.exp(scores)",
        ),
    ),
    "ft.ffn": Subject(
        None, reference.ffn, (X, W, randn(64, 128) / 8, randn(64, 128) / 8, randn(128, 64) / 11),
        ALL,
        Bug("accumulates in half", "up, PRECISION)", "up, PRECISION).to(h.dtype).to(tl.float32)"),
    ),
}  # fmt: skip
