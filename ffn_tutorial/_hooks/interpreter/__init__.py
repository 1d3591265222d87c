"""Making Triton's interpreter behave as the compiler and a GPU do.

Each repair is optional. If a Triton release moves what it leans on, the repair is left out.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from ...kernels.common.checks import INTERPRETED
from ..autotuner import tune_without_timing
from ..guard import ApiMoved, Hook
from . import arithmetic, launching, libdevice, reductions, rewriting, speed

_REPAIRS = {
    "Python's syntax": rewriting.repair,
    "scalar arguments": launching.repair_launches,
    "helper functions": launching.repair_language,
    "arithmetic": arithmetic.repair_operators,
    "casts": arithmetic.repair_casts,
    "reductions": reductions.repair,
    "libdevice": libdevice.repair,
}
_SHORTCUTS = (speed.skip_overflow_checks, speed.remember_types)


def _hooks_of(repair: Callable[[Any], list[Hook]]) -> list[Hook]:
    try:
        from triton.runtime import interpreter

        return repair(interpreter)
    except (ImportError, AttributeError, TypeError):
        return []


@functools.cache
def _repairs() -> dict[str, list[Hook]]:
    return {name: _hooks_of(repair) for name, repair in _REPAIRS.items()}


@functools.cache
def _hooks() -> list[Hook]:
    groups = [*_repairs().values(), *map(_hooks_of, _SHORTCUTS)]
    return [hook for group in groups for hook in group]


def repairs_left_out() -> list[str]:
    """Where this release's interpreter may still differ from a GPU, so that a failure proves less."""
    return [name for name, hooks in _repairs().items() if not hooks]


@contextlib.contextmanager
def _repaired() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for owner, name, hook in _hooks():
            if hasattr(owner, name):
                undo.callback(setattr, owner, name, getattr(owner, name))
            else:
                undo.callback(delattr, owner, name)
            setattr(owner, name, hook)
        yield


def as_on_a_gpu(launch: Callable[..., Any]) -> Callable[..., Any]:
    """`launch`, with the repairs in place while it runs. The user's own kernels never see them."""
    if not INTERPRETED.value:
        return launch

    def repaired(*args: Any) -> Any:
        if stand_in_for_gpu.cache_info().currsize:
            return launch(*args)
        with _repaired():
            return launch(*args)

    return repaired


@functools.cache
def stand_in_for_gpu() -> None:
    """Repair the interpreter for good, and let it run `@triton.autotune`."""
    # Atomics are repaired only here, since whatever watches addresses has to wrap that repair.
    for owner, name, hook in _hooks() + _hooks_of(arithmetic.repair_atomics):
        setattr(owner, name, hook)
    with contextlib.suppress(ApiMoved):
        tune_without_timing()


if INTERPRETED.value:
    _hooks()  # a repair wraps what it finds, which later might be a passing watcher's hook
