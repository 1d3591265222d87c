"""`quantize`, and the module that it returns. Its state dict is a stored format."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .kernels.common.checks import FLOAT_DTYPES, check_tensor
from .kernels.common.shapes import cdiv
from .kernels.quantized.unpacking import Packed

FORMAT_VERSION = 1
_CHUNK = 2**24  # weights rounded at a time, to keep the temporaries small


class QuantizedWeight(torch.nn.Module):
    """A (K, N) weight in 8 or 4 bits, for `matmul` and `ffn`. `Packed` describes its buffers."""

    values: Tensor
    scales: Tensor
    zeros: Tensor | None

    def __init__(self, packed: Packed, K: int) -> None:
        super().__init__()
        self.shape = torch.Size((K, len(packed.values)))
        self.bits, self.group_size = (8, K) if packed.zeros is None else (4, packed.group)
        for name in ("values", "scales", "zeros"):
            self.register_buffer(name, getattr(packed, name))

    @property
    def dtype(self) -> torch.dtype:
        return self.scales.dtype

    @property
    def device(self) -> torch.device:
        return self.values.device

    def dequantize(self) -> Tensor:
        """The (K, N) weight that it stands for."""
        K, largest = self.shape[0], torch.finfo(self.dtype).max
        if self.zeros is None:
            rows = self.values * self.scales.float()
        else:
            codes = torch.stack([self.values & 15, self.values >> 4], dim=2).flatten(1)[:, :K]
            groups = torch.arange(K, device=self.device) // self.group_size
            rows = codes * self.scales.float()[:, groups] + self.zeros[:, groups]
        return rows.clamp(-largest, largest).to(self.dtype).T

    def get_extra_state(self) -> Tensor:
        """A tensor, so that safetensors can store it too."""
        return torch.tensor([FORMAT_VERSION, self.bits, self.shape[0], self.group_size])

    def set_extra_state(self, state: Any) -> None:
        """It has been compared already, and holds nothing to load."""

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        """Before any buffer changes: two formats can have buffers of the same shapes."""
        ours = self.get_extra_state().tolist()
        theirs = state_dict.get(f"{prefix}_extra_state", self.get_extra_state()).tolist()
        if theirs[0] != FORMAT_VERSION:
            raise ValueError(
                f"This quantised weight has format version {theirs[0]}, and this release reads "
                f"version {FORMAT_VERSION}. Upgrade ffn_tutorial."
            )
        if theirs != ours:
            raise ValueError(f"The saved (bits, K, group_size) are {theirs[1:]}, not {ours[1:]}.")
        super()._load_from_state_dict(state_dict, prefix, *args)

    def extra_repr(self) -> str:
        return f"{tuple(self.shape)}, bits={self.bits}, group_size={self.group_size}"


def as_packed(w: Tensor | QuantizedWeight) -> Packed:
    if isinstance(w, Tensor):
        return Packed(w.T)
    return Packed(w.values, w.scales, w.zeros, 0 if w.zeros is None else w.group_size)


def _rounded_up(scales: Tensor, dtype: torch.dtype) -> Tensor:
    """So that the largest weight still has a code."""
    near = scales.to(dtype)
    return torch.where(near < scales, near.nextafter(torch.full_like(near, torch.inf)), near)


def _codes(offsets: Tensor, scales: Tensor) -> Tensor:
    return (offsets / scales.double().where(scales > 0, 1.0)).round()


def _in_8_bits(rows: Tensor) -> tuple[Tensor, ...]:
    wide = rows.double()
    scales = _rounded_up(F.pad(wide.abs(), (0, 1)).amax(1, keepdim=True) / 127, rows.dtype)
    return _codes(wide, scales).to(torch.int8), scales


def _in_4_bits(rows: Tensor, group: int) -> tuple[Tensor, ...]:
    K = rows.shape[1]
    places = torch.arange(cdiv(K, group) * group, device=rows.device).clamp(max=K - 1)
    groups = rows.double()[:, places.view(-1, group)]  # a short last group repeats its last weight
    low, high = groups.amin(2), groups.amax(2)
    scales = _rounded_up((high - low) / 15, rows.dtype)
    codes = _codes(groups - low[..., None], scales[..., None]).flatten(1)[:, :K].to(torch.uint8)
    codes = F.pad(codes, (0, K % 2))
    return codes[:, 0::2] | codes[:, 1::2] << 4, scales, low.to(rows.dtype)


@torch.no_grad()
def quantize(weight: Tensor, bits: int, *, group_size: int = 128) -> QuantizedWeight:
    """Round a (K, N) weight to the nearest of 2**bits levels. Pass `linear.weight.T`.

    bits: 8, with a scale for each column, or 4, with a scale and a zero point for each
        `group_size` weights along K.
    """
    check_tensor("weight", weight, FLOAT_DTYPES)
    if weight.ndim != 2:
        raise ValueError(f"weight must have shape (K, N), got {tuple(weight.shape)}")
    for name, number in (("bits", bits), ("group_size", group_size)):
        if type(number) is not int:
            raise TypeError(f"{name} must be an int, got {type(number).__name__}")
    if bits not in (4, 8):
        raise ValueError(f"bits must be 8 or 4, got {bits}")
    if group_size < 1:
        raise ValueError(f"group_size must be at least 1, got {group_size}")
    if not weight.isfinite().all():
        raise ValueError("weight holds a NaN or an infinity, which cannot be quantised")

    K = weight.shape[0]
    while group_size >= 2 * max(K, 128):  # it is one group all the same
        group_size = cdiv(group_size, 2)
    chunks = weight.T.split(max(_CHUNK // max(K, 1), 1))
    parts = [_in_8_bits(rows) if bits == 8 else _in_4_bits(rows, group_size) for rows in chunks]
    values, scales, *zeros = (torch.cat(x).contiguous() for x in zip(*parts, strict=True))
    return QuantizedWeight(Packed(values, scales, zeros[0] if zeros else None, group_size), K)
