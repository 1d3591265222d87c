"""Harnesses for what the statements ask and the values cannot show."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from ...._hooks.autotuner import tuners_choose
from ..faults import Fault
from ..tile_limit import without_spills

ORDER_FAULTS = {
    "order-from-the-package": (
        "The order comes from the package's finished helper, and the exercise asks for your own.",
        "It takes about five lines of // and %. Start by finding the group or band of an index.",
    )
}
TUNER_FAULTS = {
    "not-tuned": (
        "No tuned kernel is launched: the launcher chooses the tile itself.",
        "Which kernel has @triton.autotune above it? Launch that one, and pass it no block sizes.",
    )
}


def list_own_tiles(order: Any, *args: Any) -> Tensor:
    from ..jit_harness import list_tiles
    from .calls import functions_reached

    if any(f.__module__.startswith("ffn_tutorial.kernels") for f in functions_reached(order)):
        raise Fault("order-from-the-package")
    return list_tiles(order, *args)


def as_if_tuned(
    launcher: Callable[..., Any], a: Tensor, b: Tensor, block_m: int, block_n: int
) -> Any:
    """Call the launcher as though its kernel's tuner had chosen this tile."""
    from ...._hooks.launches import observe_launches

    block_m, block_n = without_spills(a, block_m, block_n)
    left_to_a_tuner: list[bool] = []

    @contextlib.contextmanager
    def note(kernel: Any, arguments: dict[str, Any]) -> Iterator[None]:
        left_to_a_tuner.append(not inspect.signature(kernel).parameters.keys() <= arguments.keys())
        yield

    with tuners_choose(BLOCK_M=block_m, BLOCK_N=block_n), observe_launches(note):
        out = launcher(a, b)
    if left_to_a_tuner and not any(left_to_a_tuner):
        raise Fault("not-tuned")
    return out
