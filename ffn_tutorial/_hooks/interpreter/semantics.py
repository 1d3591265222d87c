"""What Python's syntax means to Triton's compiler. A rewritten kernel calls these methods."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import triton.language as tl


class BranchOnBlock(ValueError):
    """An `if` or a `while` tests a whole block, which the compiler refuses in the same words."""


def _as_mask(x: Any) -> Any:
    return x.to(tl.int1)


def _elementwise(plain: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Python's `min` or `max`, which is tl's if any argument is known only at run time."""

    def choose(*args: Any, **options: Any) -> Any:
        if len(args) > 1 and any(isinstance(x, tl.tensor) for x in args):
            return functools.reduce(functools.partial(getattr(tl, name), **options), args)
        return plain(*args, **options)

    return choose


def _nothing() -> None:
    """Launches never overlap here, so there is nothing to wait for."""


def _refuse(*args: Any) -> None:
    raise NotImplementedError("this libdevice function is not supported in interpreter mode")


def turns_of(turns: range) -> Iterator[int]:
    """All of them, unless `sampling` has replaced this."""
    return iter(turns)


def loop(
    interpreter: Any, arg1: Any, arg2: Any = None, step: Any = None, **hints: Any
) -> Iterator[Any]:
    """`range` or `tl.range`. Its variable is a run-time integer, as wide as the widest bound."""
    start, end = (0, arg1) if arg2 is None else (arg1, arg2)
    bounds = [
        interpreter.interpreter_semantic.to_tensor(x)
        for x in (start, end, 1 if step is None else step)
    ]
    if not all(x.dtype.is_int() for x in bounds):
        dtypes = ", ".join(str(x.dtype) for x in bounds)
        raise TypeError(f"For loop bounds and step must all be ints, are ({dtypes})")
    if any(x.handle.data.size > 1 for x in bounds):
        raise TypeError("For loop bound must be a scalar, got a block")
    dtype = tl.int64 if any(x.dtype.int_bitwidth == 64 for x in bounds) else tl.int32
    for i in turns_of(range(*map(operator.index, bounds))):
        yield tl.tensor(interpreter.TensorHandle(np.array([i], dtype.name), dtype), dtype)


class Semantics:
    def __init__(self, interpreter: Any) -> None:
        from triton.language.extra import cuda, libdevice

        self._semantic = interpreter.interpreter_semantic
        self._is_builtin = tl.core.is_builtin
        run_time_range = functools.partial(loop, interpreter)
        meanings = {
            min: _elementwise(min, "minimum"),
            max: _elementwise(max, "maximum"),
            range: run_time_range,
            tl.range: run_time_range,
            tl.static_range: lambda *args, **options: tl.static_range(*args, **options),
            cuda.gdc_wait: _nothing,
            cuda.gdc_launch_dependents: _nothing,
        }
        for name, stub in vars(libdevice).items():  # the compiler swaps in its GPU's library too
            if callable(stub):
                meanings[stub] = getattr(cuda.libdevice, name, _refuse)
        self._meanings = {id(function): meaning for function, meaning in meanings.items()}

    def callee(self, function: Any) -> Any:
        """What a call of `function` runs."""
        function = self._meanings.get(id(function), function)
        if not self._is_builtin(function):
            return function
        # The interpreter replaces only tl's attributes, and misses what was imported from there.
        if function.__module__ == tl.core.__name__ and function.__qualname__ in vars(tl.core):
            return getattr(tl.core, function.__qualname__)
        return functools.partial(function, _semantic=self._semantic)

    def assigned(self, value: Any, annotation: Any = None) -> Any:
        """A number becomes a tensor when it is given a name, unless that is a constexpr's."""
        if isinstance(value, tl.tensor) or annotation is tl.constexpr:
            return value
        return self._semantic.to_tensor(value, False)

    def unpacked(self, values: Any) -> Any:
        if not isinstance(values, (tuple, list, tl.tuple)):
            raise TypeError("cannot unpack non-iterable value")
        return [self.assigned(value) for value in values]

    def value_of(self, x: Any) -> Any:
        """`x.value`. The interpreter passes a constexpr bare."""
        return x.value if isinstance(x, tl.tensor) else getattr(x, "value", x)

    def condition(self, test: Any) -> Any:
        test = test.condition if type(test).__name__ == "condition" else test
        if isinstance(test, tl.tensor) and test.handle.data.size > 1:
            raise BranchOnBlock("Boolean value of Tensor with more than one value is ambiguous")
        return test

    def negated(self, x: Any) -> Any:
        return ~_as_mask(x) if isinstance(x, tl.tensor) else not x

    def settles(self, x: Any, outcome: bool) -> bool:
        """Whether `x` alone settles an `or` (True) or an `and` (False). Only a constant can."""
        return not isinstance(x, tl.tensor) and bool(x) == outcome

    def joined(self, left: Any, right: Any, outcome: bool) -> Any:
        """The `or` or the `and` that `left` did not settle."""
        if not isinstance(left, tl.tensor) or self.settles(right, outcome):
            return right
        if not isinstance(right, tl.tensor):
            return left
        return (operator.or_ if outcome else operator.and_)(_as_mask(left), _as_mask(right))
