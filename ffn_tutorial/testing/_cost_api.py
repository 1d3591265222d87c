"""`cost`, and what it returns."""

from collections.abc import Callable
from typing import Any

from .._display.waiting import working
from .._hooks.decorators import is_decorated
from .._hooks.offline import target_of
from ._checker.arguments import Arguments, leaves_of
from ._checker.shipping import require_function
from ._checker.trace import tensors_in
from ._cost.card import make_card
from ._cost.figures import Figures, gather
from ._cost.units import describe_tensors

_ALLOWANCE = 2.0  # of work, past which a launch is sampled


class Cost:
    """What a call costs. `str()` gives the card, and a figure that is not known is None.

    Counted in the interpreter, for all launches together:
        launches, programs.
        bytes_loaded, bytes_stored: by the kernels. An atomic counts as both.
        coalescing: the bytes that they use, over those of the 32-byte sectors that each touches.
    Compiled, for the worst kernel:
        load_bytes: the widest load that a thread makes. TMA counts as 16.
        registers, spilled_bytes: of a thread.
        shared_memory: of a program, in bytes.
    assembly: the text of every kernel, in PTX or AMD's assembly.
    """

    def __init__(self, figures: Figures, inputs: str) -> None:
        count, whole = figures.count, figures.whole_count
        self.launches = count and len(count.launches)
        self.programs = count and sum(launch.programs for launch in count.launches)
        self.bytes_loaded = whole and whole.bytes_of("load")
        self.bytes_stored = whole and whole.bytes_of("store")
        self.coalescing = whole and whole.coalescing
        self.load_bytes = figures.load_bytes
        self.registers = figures.worst(lambda kernel: kernel.registers)
        self.spilled_bytes = figures.worst(lambda kernel: kernel.spilled_bytes)
        self.shared_memory = figures.worst(lambda kernel: kernel.shared_memory)
        self.assembly = "\n".join(dict.fromkeys(kernel.assembly for kernel in figures.kernels))
        self._card = make_card(figures, inputs)

    def __repr__(self) -> str:
        return "\n".join(line.removeprefix("  ") for line in self._card.text.splitlines())

    def _ipython_display_(self) -> None:
        self._card.show()


def cost(fn: Callable[..., Any], *args: Any, gpu: str = "H100") -> Cost:
    """What `fn(*args)` would cost on `gpu`, found with no GPU. It predicts no time.

    The tensors may be on any device, and are never changed. Meta tensors give the compiled figures
    alone, at any size. A large call is counted from a sample of its programs and of their loops.

    gpu: "T4", "A100", "RTX 3090", "L4", "H100", "B200" or "MI300X".
    """
    require_function("fn", fn)
    if is_decorated(fn):
        raise TypeError(
            "fn must be the launcher, which calls kernel[grid](...), and not the kernel"
        )
    target, names = target_of(gpu), Arguments.of(args, {}).names(fn)
    is_meta = any(x.is_meta for x in tensors_in(args))
    with working("working out the cost"):
        figures = gather(target, fn, args, names, None if is_meta else _ALLOWANCE)
    if figures.gap.startswith("Not compiled"):
        raise RuntimeError(f"There is no cost for the {figures.target.example}. {figures.gap}")
    return Cost(figures, describe_tensors(names, leaves_of(args)))
