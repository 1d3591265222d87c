"""Making the interpreter take the liberties that a GPU may take.

If a Triton release moves what one of these leans on, it yields False and changes nothing.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .guard import Hook, replaced

# A maximum ignores NaN, so infinities are needed too. bf16 and fp8 are held as bits.
_GARBAGE: dict[str, np.ndarray] = {
    "fp16": np.array([np.nan, np.inf, -np.inf], np.float16),
    "fp32": np.array([np.nan, np.inf, -np.inf], np.float32),
    "fp64": np.array([np.nan, np.inf, -np.inf], np.float64),
    "bf16": np.array([0x7FC0, 0x7F80, 0xFF80], np.uint16),
}
_OTHER_GARBAGE = np.array([0x7F, 0x7B, -0x05])
PHASES = 3


@contextlib.contextmanager
def _hooked(make: Callable[[Any], list[Hook]]) -> Iterator[bool]:
    try:
        from triton.runtime import interpreter

        hooks = make(interpreter.InterpreterBuilder)
    except (ImportError, AttributeError):
        hooks = []
    with replaced(hooks):
        yield bool(hooks)


def garbage_in_masked_lanes(
    wanted: Callable[[], bool], phase: int
) -> contextlib.AbstractContextManager[bool]:
    """A load with no `other=` leaves its masked lanes undefined, and the interpreter zeroes them.

    wanted: is asked at each load that has such lanes.
    phase: which of the kinds of garbage the first lane gets.
    """

    def hooks(builder: Any) -> list[Hook]:
        load = builder.create_masked_load

        def on_load(self: Any, pointers: Any, mask: Any, other: Any, *rest: Any, **kw: Any) -> Any:
            block = load(self, pointers, mask, other, *rest, **kw)
            if other is None and not mask.data.all() and wanted():
                garbage = _GARBAGE.get(str(block.dtype), _OTHER_GARBAGE).astype(block.data.dtype)
                turns = (phase + np.arange(block.data.size).reshape(block.data.shape)) % PHASES
                block.data = np.where(mask.data, block.data, garbage[turns])
            return block

        return [(builder, "create_masked_load", on_load)]

    return _hooked(hooks)


def programs_in_reverse() -> contextlib.AbstractContextManager[bool]:
    """A GPU starts a grid's programs in any order, and the interpreter from first to last."""

    def hooks(builder: Any) -> list[Hook]:
        start = builder.set_grid_idx

        def start_mirrored(self: Any, *ids: int) -> None:
            start(self, *(size - 1 - i for size, i in zip(self.grid_dim, ids, strict=True)))

        return [(builder, "set_grid_idx", start_mirrored)]

    return _hooked(hooks)
