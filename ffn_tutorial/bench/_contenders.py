"""For each op: its inputs, and every way of computing it, each in its best ordinary form."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import ffn_tutorial as ft

from .._hooks.peers import cublaslt_bias_gelu
from . import _peers as peers
from ._peers import AUTOTUNE, COMPILE, CUBLASLT, EAGER, FLASHINFER, LIGER
from ._timing import Call

OURS = "ffn_tutorial"


@dataclass
class Contest:
    """`calls` all compute one result. `limit` does only the work that none of them can avoid."""

    calls: dict[str, Call]
    limit: dict[str, Call] = field(default_factory=dict)
    depth: int = 1  # how many blocks the rounding errors pass through


def random_tensor(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def _weight(dtype: torch.dtype, K: int, N: int) -> Tensor:
    """A (K, N) matrix, stored as nn.Linear stores it."""
    return random_tensor(dtype, N, K).mul_(K**-0.5).T


def _pytorch(function: Callable[..., Any], *args: Any) -> dict[str, Call]:
    forms = {EAGER: function} | {
        name: peers.compiled(function, name) for name in (COMPILE, AUTOTUNE)
    }
    return {name: functools.partial(form, *args) for name, form in forms.items()}


def _copy(dtype: torch.dtype, elements_moved: int) -> dict[str, Call]:
    """A copy with the same traffic, counting what is read and what is written.

    It is a kernel: `clone` asks the driver, which slows down on the largest tensors.
    """
    source = random_tensor(dtype, -(-elements_moved // 2048) * 1024)
    return {"a copy": source.neg}


def reading(dtype: torch.dtype, elements: int, what: str) -> dict[str, Call]:
    from ._reading import block_sums  # Triton may be imported only once the device is chosen

    return {f"reading {what}": functools.partial(block_sums, random_tensor(dtype, elements))}


def vector_add(dtype: torch.dtype, rows: int, cols: int) -> Contest:
    x, y = random_tensor(dtype, rows, cols), random_tensor(dtype, rows, cols)
    calls = {OURS: lambda: ft.vector_add(x, y), **_pytorch(lambda x, y: x + y, x, y)}
    return Contest(calls, _copy(dtype, 3 * x.numel()))


def _rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, 1e-6)


def rmsnorm(dtype: torch.dtype, rows: int, cols: int) -> Contest:
    x, w = random_tensor(dtype, rows, cols), random_tensor(dtype, cols)
    calls = {OURS: lambda: ft.rmsnorm(x, w), **_pytorch(_rms_norm, x, w)}
    calls[LIGER] = lambda: peers.liger_rmsnorm(x, w)
    calls[FLASHINFER] = lambda: peers.flashinfer().rmsnorm(x, w, 1e-6)
    return Contest(calls, _copy(dtype, 2 * x.numel()))


def _silu_and_mul(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, dim=-1)
    return F.silu(gate) * up


def silu_and_mul(dtype: torch.dtype, rows: int, d: int) -> Contest:
    x = random_tensor(dtype, rows, 2 * d)
    gate, up = (half.contiguous() for half in x.chunk(2, dim=-1))
    calls = {OURS: lambda: ft.silu_and_mul(x), **_pytorch(_silu_and_mul, x)}
    calls[LIGER] = lambda: peers.liger_silu_and_mul(x)
    calls[f"{LIGER}, separate"] = lambda: peers.liger_silu_mul(gate, up)
    calls[FLASHINFER] = lambda: peers.flashinfer().silu_and_mul(x)
    return Contest(calls, _copy(dtype, 3 * rows * d))


def _mask(dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    """Additive: about a tenth of the entries are -inf."""
    mask = torch.zeros(shape, dtype=dtype, device="cuda")
    mask[..., 1:].masked_fill_(torch.rand_like(mask[..., 1:]) < 0.1, -torch.inf)
    return mask


def _masked_softmax(x: Tensor, mask: Tensor) -> Tensor:
    return (x + mask).softmax(-1)


def _causal_softmax(x: Tensor) -> Tensor:
    i, j = (torch.arange(size, device=x.device) for size in x.shape[-2:])
    return x.masked_fill(j > i[:, None], -torch.inf).softmax(-1)


def softmax(dtype: torch.dtype, shape: tuple[int, ...], mask_shape: tuple[int, ...]) -> Contest:
    x, mask = random_tensor(dtype, *shape), _mask(dtype, mask_shape)
    calls = {OURS: lambda: ft.softmax(x, mask), **_pytorch(_masked_softmax, x, mask)}
    calls[LIGER] = lambda: peers.liger_softmax(x + mask)
    return Contest(calls, _copy(dtype, 2 * x.numel()))


def causal_softmax(dtype: torch.dtype, shape: tuple[int, ...]) -> Contest:
    x = random_tensor(dtype, *shape)
    calls = {OURS: lambda: ft.softmax(x, causal=True), **_pytorch(_causal_softmax, x)}
    return Contest(calls, _copy(dtype, 3 * x.numel() // 2))  # only half has to be read


def matmul(dtype: torch.dtype, size: int, as_linear: bool) -> Contest:
    a, b = random_tensor(dtype, size, size), _weight(dtype, size, size)
    b = b if as_linear else b.contiguous()
    calls = {OURS: lambda: ft.matmul(a, b), **_pytorch(lambda a, b: a @ b, a, b)}
    return Contest(calls, {"the bare product": lambda: a @ b})


def any_matmul(dtype: torch.dtype, M: int, N: int, K: int, as_linear: bool, tf32: bool) -> Contest:
    """torch.compile takes part only with odd widths, which it may pad. Otherwise it calls cuBLAS."""
    a, b = random_tensor(dtype, M, K), _weight(dtype, K, N)
    b = b if as_linear else b.contiguous()

    def with_precision(multiply: Callable[..., Tensor]) -> Tensor:
        before = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high" if tf32 else "highest")
        try:
            return multiply(a, b)
        finally:
            torch.set_float32_matmul_precision(before)

    forms: dict[str, Any] = {OURS: ft.matmul, EAGER: torch.matmul}
    if N % 8 or K % 8:
        forms[COMPILE] = peers.compiled(lambda a, b: a @ b, COMPILE)
    return Contest({name: functools.partial(with_precision, form) for name, form in forms.items()})


def bias_gelu(dtype: torch.dtype, M: int, N: int, K: int) -> Contest:
    a, b, bias = random_tensor(dtype, M, K), _weight(dtype, K, N), random_tensor(dtype, N)
    calls = {OURS: lambda: ft.matmul(a, b, bias, "gelu_tanh")}
    calls |= _pytorch(lambda *args: F.gelu(torch.addmm(*args), approximate="tanh"), bias, a, b)
    calls[CUBLASLT] = lambda: cublaslt_bias_gelu(a, b, bias)
    return Contest(calls, {"the bare product": lambda: a @ b})


def _packed_ffn(x: Tensor, w_norm: Tensor, w_packed: Tensor, w_down: Tensor) -> Tensor:
    return x + _silu_and_mul(_rms_norm(x, w_norm) @ w_packed) @ w_down


def _separate_ffn(
    x: Tensor, w_norm: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor
) -> Tensor:
    h = _rms_norm(x, w_norm)
    return x + (F.silu(h @ w_gate) * (h @ w_up)) @ w_down


def ffn(dtype: torch.dtype, tokens: int, width: int, inner: int, layout: str = "packed") -> Contest:
    """layout: how ours gets its weights. "packed" and "separate" are stored as nn.Linear's, and
    "rows" is packed and contiguous as (K, N). Peers always get the form that they like best."""
    x, w_norm = random_tensor(dtype, tokens, width), random_tensor(dtype, width)
    w_packed, w_down = _weight(dtype, width, 2 * inner), _weight(dtype, inner, width)
    if layout == "rows":
        w_packed, w_down = w_packed.contiguous(), w_down.contiguous()
    halves = w_packed.chunk(2, dim=1)
    ours = [half.clone() for half in halves] if layout == "separate" else halves
    calls = {OURS: lambda: ft.ffn(x, w_norm, ours[0], ours[1], w_down)}
    calls |= _pytorch(_packed_ffn, x, w_norm, w_packed, w_down)
    calls[LIGER] = lambda: peers.liger_packed_ffn(x, w_norm, w_packed, w_down)
    calls[FLASHINFER] = lambda: peers.flashinfer_ffn(x, w_norm, w_packed, w_down)
    if tokens <= 16:
        return Contest(calls, reading(dtype, 3 * width * inner, "the weights"))
    hidden = random_tensor(dtype, tokens, inner)
    return Contest(calls, {"two bare products": lambda: (x @ w_packed, hidden @ w_down)})


def _training(
    forms: dict[str, Callable[..., Tensor]], dy: Tensor, *inputs: Tensor
) -> dict[str, Call]:
    compiled = {name: peers.compiled(forms[EAGER], name) for name in (COMPILE, AUTOTUNE)}
    return training_steps(forms | compiled, dy, *inputs)


def training_steps(
    forms: Mapping[str, Callable[..., Tensor]], dy: Tensor, *inputs: Tensor
) -> dict[str, Call]:
    """Forward and backward. Each gets its own tensors, since Liger writes over them."""

    def step(form: Callable[..., Tensor], dy: Tensor, leaves: list[Tensor]) -> tuple[Tensor, ...]:
        with torch.enable_grad():
            out = form(*leaves)
            return out.detach(), *torch.autograd.grad(out, leaves, dy)

    return {
        name: functools.partial(
            step, form, dy.clone(), [x.clone().requires_grad_() for x in inputs]
        )
        for name, form in forms.items()
    }


def rmsnorm_training(dtype: torch.dtype, rows: int, cols: int) -> Contest:
    x, dy = random_tensor(dtype, rows, cols), random_tensor(dtype, rows, cols)
    forms: dict[str, Any] = {OURS: ft.rmsnorm, EAGER: _rms_norm, LIGER: peers.liger_rmsnorm}
    return Contest(_training(forms, dy, x, random_tensor(dtype, cols)), _copy(dtype, 5 * x.numel()))


def silu_and_mul_training(dtype: torch.dtype, rows: int, d: int) -> Contest:
    x, dy = random_tensor(dtype, rows, 2 * d), random_tensor(dtype, rows, d)
    forms: dict[str, Any] = {OURS: ft.silu_and_mul, EAGER: _silu_and_mul}
    calls = _training(forms | {LIGER: peers.liger_silu_and_mul}, dy, x)
    return Contest(calls, _copy(dtype, 8 * rows * d))


def softmax_training(
    dtype: torch.dtype, shape: tuple[int, ...], mask_shape: tuple[int, ...]
) -> Contest:
    x, mask = random_tensor(dtype, *shape), _mask(dtype, mask_shape)
    forms: dict[str, Any] = {
        OURS: lambda x: ft.softmax(x, mask),
        EAGER: lambda x: _masked_softmax(x, mask),
        LIGER: lambda x: peers.liger_softmax(x + mask),
    }
    return Contest(_training(forms, random_tensor(dtype, *shape), x), _copy(dtype, 5 * x.numel()))


def ffn_training(dtype: torch.dtype, tokens: int, width: int, inner: int) -> Contest:
    x, dy, w_norm = (
        random_tensor(dtype, tokens, width),
        random_tensor(dtype, tokens, width),
        random_tensor(dtype, width),
    )
    weights = [_weight(dtype, *shape) for shape in ((width, inner), (width, inner), (inner, width))]
    forms: dict[str, Any] = {OURS: ft.ffn, EAGER: _separate_ffn, LIGER: peers.liger_ffn}
    calls = _training(forms, dy, x, w_norm, *weights)
    packed = torch.cat([w.T for w in weights[:2]]).T
    forms = {EAGER: _packed_ffn, LIGER: peers.liger_packed_ffn}

    def in_halves(step: Call) -> tuple[Tensor, ...]:
        *first, dw_packed, dw_down = step()
        return *first, *dw_packed.chunk(2, dim=1), dw_down

    for name, step in _training(forms, dy, x, w_norm, packed, weights[2]).items():
        if name != AUTOTUNE:
            calls[f"{name}, packed"] = functools.partial(in_halves, step)
    hidden, w_down = random_tensor(dtype, tokens, inner), weights[2]
    products = lambda: [(hidden @ w_down, dy @ w_down.T, dy.T @ hidden)[0] for _ in range(3)]  # noqa: E731
    return Contest(calls, {"nine bare products": products})
