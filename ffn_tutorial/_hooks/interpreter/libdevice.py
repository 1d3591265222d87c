"""NVIDIA's maths library, and its one-instruction approximations, in NumPy.

Triton has already checked the dtypes and chosen a symbol, such as `__nv_tanhf`.
"""

import math
import re
import statistics
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ..guard import Hook

Function = Callable[..., Any]


def _each(function: Callable[[float], float]) -> Function:
    def guarded(x: float) -> float:
        try:
            return function(x)
        except OverflowError:
            return math.inf
        except ValueError:
            return math.nan

    return np.vectorize(guarded, otypes=[np.float64])


def _normal_quantile(p: np.ndarray) -> np.ndarray:
    inside = _each(statistics.NormalDist().inv_cdf)(p)
    return np.select([p == 0, p == 1], [-np.inf, np.inf], inside)


def _round_away(x: np.ndarray) -> np.ndarray:
    return np.trunc(x) + np.sign(x) * (np.abs(np.fmod(x, 1)) >= 0.5)


def _unsigned(x: np.ndarray) -> np.ndarray:
    return x.view(f"u{x.itemsize}")


_erfc = _each(math.erfc)
_AS_IN_NUMPY = (
    "abs fabs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh "
    "cosh tanh asin acos atan atan2 asinh acosh atanh hypot pow fmod copysign ldexp signbit isnan "
    "isinf isfinite"
)
# Floats arrive in fp64, and the result is rounded once.
_FUNCTIONS: dict[str, Function] = {name: getattr(np, name) for name in _AS_IN_NUMPY.split()} | {
    "llabs": np.abs,
    "powi": np.pow,
    "scalbn": np.ldexp,
    "finite": np.isfinite,
    "nearbyint": np.rint,
    "llrint": np.rint,
    "round": _round_away,
    "llround": _round_away,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "fdivide": np.divide,
    "rcp": np.reciprocal,
    "fma": lambda x, y, z: x * y + z,
    "fdim": lambda x, y: np.maximum(x - y, 0),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "rhypot": lambda x, y: 1 / np.hypot(x, y),
    "exp10": lambda x: 10**x,
    "sinpi": lambda x: np.sin(np.pi * x),
    "cospi": lambda x: np.cos(np.pi * x),
    "erf": _each(math.erf),
    "erfc": _erfc,
    "erfinv": lambda x: _normal_quantile((x + 1) / 2) / math.sqrt(2),
    "erfcinv": lambda x: -_normal_quantile(x / 2) / math.sqrt(2),
    "normcdf": lambda x: _erfc(-x / math.sqrt(2)) / 2,
    "normcdfinv": _normal_quantile,
    "lgamma": _each(math.lgamma),
    "tgamma": _each(math.gamma),
    "cyl_bessel_i0": np.i0,
    "popc": lambda x: np.bitwise_count(_unsigned(x)),
    "clz": lambda x: 32 - np.frexp(_unsigned(x))[1],
    "ffs": lambda x: np.frexp(_unsigned(x & -x))[1],
}
_ROUNDINGS = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}
_INSTRUCTION = re.compile(
    r"\s*(tanh|ex2|lg2|rcp|sqrt|rsqrt|sin|cos)\.approx(\.ftz)?\.f32\s+\$0,\s*\$1;\s*"
)


def _unsupported(what: str) -> NotImplementedError:
    return NotImplementedError(f"{what} is not supported in interpreter mode")


def _function_for(symbol: str) -> Function:
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    if to_integer := re.fullmatch(r"(?:float|double)2u?(?:int|ll)_(r[nzdu])", name):
        return _ROUNDINGS[to_integer[1]]
    if re.fullmatch(r"\w+2(float|double)_rn", name):
        return np.positive
    if to_nearest := re.fullmatch(r"[fd](add|sub|mul|div|rcp|sqrt|rsqrt)_rn|(fma)f?_rn", name):
        name = to_nearest[1] or to_nearest[2]
    for candidate in (name, re.sub("[fd]$", "", name)):  # the last letter may be the dtype's
        if candidate in _FUNCTIONS:
            return _FUNCTIONS[candidate]
    raise _unsupported(f"libdevice's {name}")


def _evaluate(symbol: str, arrays: list[np.ndarray], dtype: np.dtype) -> np.ndarray:
    if "_as_" in symbol:  # as in float_as_int
        return arrays[0].view(dtype)
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays]
    return _function_for(symbol)(*wide).astype(dtype)


def repair(interpreter: Any) -> list[Hook]:
    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle
    numpy_dtype = interpreter._get_np_dtype
    _ = builder.create_extern_elementwise, builder.create_inline_asm

    def call(self: Any, library: str, path: str, symbol: str, args: Any, kind: Any, *_: Any) -> Any:
        return handle(_evaluate(symbol, [x.data for x in args], numpy_dtype(kind)), kind.scalar)

    def assemble(self: Any, text: str, constraints: str, args: Any, kinds: Any, *_: Any) -> Any:
        instruction = _INSTRUCTION.fullmatch(text)
        if not instruction or args[0].data.dtype != np.float32:
            raise _unsupported("inline assembly")
        name = {"ex2": "exp2", "lg2": "log2"}.get(instruction[1], instruction[1])
        results = [call(self, "", "", name, args, kinds[0])]
        return types.SimpleNamespace(get_result=results.__getitem__)

    return [(builder, "create_extern_elementwise", call), (builder, "create_inline_asm", assemble)]
