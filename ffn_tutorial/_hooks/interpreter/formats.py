"""bf16 and fp8, which NumPy lacks. The interpreter holds their bits as unsigned integers."""

import functools
from typing import Any

import numpy as np

# For each fp8 format: the code of its largest finite value, and the code of NaN.
_FP8 = {
    "fp8e4nv": (0x7E, 0x7F),
    "fp8e5": (0x7B, 0x7F),
    "fp8e4b8": (0x7F, 0x80),
    "fp8e5b16": (0x7F, 0x80),
    "fp8e4b15": (0x7E, 0x7F),
}
_NUMPY = {"fp16": np.float16, "fp32": np.float32, "fp64": np.float64}
_SIGN = 0x80


def is_held_as_bits(dtype: Any) -> bool:
    return dtype.name == "bf16" or dtype.name in _FP8


@functools.cache
def _fp8_values(dtype: Any) -> np.ndarray:
    """What each of the 256 codes means."""
    largest, nan = _FP8[dtype.name]
    steps = 2**dtype.fp_mantissa_width
    exponent, mantissa = np.divmod(np.arange(_SIGN), steps)
    significand = (exponent > 0) + mantissa / steps
    sizes = np.ldexp(significand, np.maximum(exponent, 1) - dtype.exponent_bias)
    sizes[largest + 1 :] = np.nan
    if dtype.name == "fp8e5":
        sizes[largest + 1] = np.inf
    values = np.concatenate([sizes, -sizes]).astype(np.float32)
    values[nan] = np.nan
    return values


def decode(data: np.ndarray, dtype: Any) -> np.ndarray:
    """The numbers that `data` stands for. Those of other dtypes stand for themselves."""
    if dtype.name == "bf16":
        return (data.astype(np.uint32) << 16).view(np.float32)
    return _fp8_values(dtype)[data] if dtype.name in _FP8 else data


def encode(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Round to the nearest value of a floating-point dtype, and a tie to the even one."""
    if dtype.name in _NUMPY:
        return values.astype(_NUMPY[dtype.name])
    values = values.astype(np.float32)
    return _to_bf16(values) if dtype.name == "bf16" else _to_fp8(values, dtype)


def encode_towards_zero(values: np.ndarray, dtype: Any) -> np.ndarray:
    nearest = encode(values, dtype)
    overshot = np.abs(decode(nearest, dtype)) > np.abs(values)
    return (nearest.view(f"u{nearest.itemsize}") - overshot).view(nearest.dtype)


def _to_bf16(values: np.ndarray) -> np.ndarray:
    bits = values.view(np.uint32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)


def _to_fp8(values: np.ndarray, dtype: Any) -> np.ndarray:
    """What is too large becomes the largest finite value, as on a GPU."""
    largest, nan = _FP8[dtype.name]
    sizes = _fp8_values(dtype)[: largest + 1]
    midpoints = (sizes[:-1] + sizes[1:]) / 2
    down = np.searchsorted(midpoints, np.abs(values), side="left")
    up = np.searchsorted(midpoints, np.abs(values), side="right")
    codes = np.where(down % 2 == 0, down, up) + _SIGN * np.signbit(values)
    codes = np.where(codes == nan, 0, codes)  # such a format has no negative zero
    return np.where(np.isnan(values), nan, codes).astype(np.uint8)
