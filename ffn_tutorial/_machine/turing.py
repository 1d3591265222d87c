"""Turning on a T4's tensor cores, and keeping them only if they prove themselves on this machine."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from .._hooks.imitation import imitate_if_asked
from .._hooks.turing import use_tensor_cores, uses_tensor_cores
from .environment import switch_is_on

NO_TURING = "FFN_TUTORIAL_NO_TURING"
_SHAPE = (2040, 1040, 2032)  # M, K and N: every edge is ragged, and a launch is a small part of it
_LEAST_GAIN = 1.25  # more than timing's noise. A GTX 16 card is sm_75 too, and has no tensor cores


class Outcome(NamedTuple):
    is_on: bool
    report: str  # as in "Tensor cores: ..."


def is_turing() -> bool:
    """Whether kernels are compiled for a current device that is sm_75."""
    if switch_is_on("TRITON_INTERPRET") or torch.version.hip or not torch.cuda.is_available():
        return False
    imitate_if_asked()
    return torch.cuda.get_device_capability() == (7, 5)


def _factors() -> tuple[Tensor, Tensor]:
    """Small integers, so that their product is exact in fp16, in whatever order it is summed."""
    (M, K, N), generator = _SHAPE, torch.Generator().manual_seed(0)
    a, b = (torch.randint(-2, 3, s, generator=generator, device="cpu") for s in ((M, K), (K, N)))
    return a.to("cuda", torch.float16), b.to("cuda", torch.float16)


def _timed_product(a: Tensor, b: Tensor) -> tuple[Tensor, float]:
    """The package's product as things stand, and the least time that it took."""
    from ..kernels.matmul.portable import launch_portable_matmul

    out = a.new_full((len(a), b.shape[1]), torch.nan)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(12)]
    for event in events:  # the first launch compiles, and goes untimed
        launch_portable_matmul(a, b, None, None, None, out)
        event.record()
    torch.cuda.synchronize()
    return out, min(start.elapsed_time(end) for start, end in itertools.pairwise(events))


def _prove() -> Outcome:
    a, b = _factors()
    _, time_without = _timed_product(a, b)
    use_tensor_cores(True)
    product, time_with = _timed_product(a, b)
    if not torch.equal(product, (a.float() @ b.float()).half()):
        return Outcome(False, "a test product came out wrong with them")
    if time_without < _LEAST_GAIN * time_with:
        return Outcome(False, "a test product was no faster with them")
    gain = time_without / time_with
    return Outcome(True, f"on, for fp16. A test product was right, and {gain:.1f} times as fast.")


def try_tensor_cores() -> Outcome:
    """On a T4. Whatever goes wrong, Triton is left as it was."""
    if uses_tensor_cores():
        return Outcome(True, "on, for fp16.")
    outcome = Outcome(False, f"{NO_TURING} is set")
    try:
        if not switch_is_on(NO_TURING):
            outcome = _prove()
    except Exception as error:
        outcome = Outcome(False, f"turning them on raised {repr(error)[:200]}")
    finally:  # after an interrupt too
        use_tensor_cores(outcome.is_on)
    if outcome.is_on:
        return outcome
    return Outcome(
        False, f"off, because {outcome.report}. Products use small tiles, and are slower."
    )


def enable_turing_tensor_cores() -> bool:
    """Make Triton use a T4's tensor cores for fp16 `tl.dot`, in every kernel of this process.

    Triton does not support that, so it stays on only if a test product is right and faster. This
    prints what happened, and returns whether they are on. On any other device it changes nothing.
    `course.setup()` calls it on a T4. FFN_TUTORIAL_NO_TURING=1 keeps them off.
    """
    if not is_turing():
        print("Tensor cores: nothing to turn on, because kernels are not compiled for a T4 here.")
        return False
    outcome = try_tensor_cores()
    print(f"Tensor cores: {outcome.report}")
    return outcome.is_on
