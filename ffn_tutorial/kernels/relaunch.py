"""A cheap launch. Working out which compiled kernel fits takes longer than a small product runs."""

from collections.abc import Hashable
from typing import Any

import triton

COMPILED: dict[Hashable, Any] = {}
SHORTCUT = True  # turned off by whatever needs to see each launch


def relaunch(kernel: Any, programs: int, variant: Hashable, *args: Any, **options: Any) -> None:
    """`kernel[(programs,)](*args, **options)`, with every argument given by position.

    `variant` must differ whenever the compiled code would: in device, dtypes, blocks or constants.
    """
    key = (id(kernel), variant)
    if SHORTCUT and key in COMPILED:
        COMPILED[key][programs, 1, 1](*args)
        return
    compiled = kernel[(programs,)](*args, **options)
    if isinstance(compiled, triton.compiler.CompiledKernel):  # the interpreter returns none
        COMPILED[key] = compiled
