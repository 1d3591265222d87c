"""Making a newer NVIDIA card stand in for an older one, when FFN_TUTORIAL_IMITATE names it.

Triton writes the very PTX that it would for the older GPU, and holds kernels to that GPU's shared
memory. Only the last step differs: the PTX is assembled for the card in hand. Results are real, and
times are that card's.
"""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from .guard import Hook, private_api
from .offline import TARGETS, Target

IMITATE = "FFN_TUTORIAL_IMITATE"
IMITATED = "imitated"  # in the device's name, and so in the label of everything that is timed
_CHOICES = {TARGETS[name].example: TARGETS[name] for name in ("sm_75", "sm_80", "sm_89")}
# These load code that was built for the real card, so they must go on seeing it.
_NOT_FOOLED = ("torch", "triton", "flashinfer")

_imitating: list[Target] = []


def asked_to_imitate() -> Target | None:
    value = os.environ.get(IMITATE, "")
    if value and value.upper() not in _CHOICES:
        raise ValueError(f"{IMITATE} must be one of {', '.join(_CHOICES)}, or unset, got {value!r}")
    return _CHOICES.get(value.upper())


class _Properties:
    """The card's own, but for those that tell it from the target."""

    def __init__(self, real: Any, target: Target) -> None:
        self._real = real
        self.name = f"{real.name} ({IMITATED} {target.example})"
        self.major, self.minor = divmod(target.gpu.arch, 10)
        self.multi_processor_count = target.sms
        self.shared_memory_per_block_optin = target.shared_memory

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)


def _unless_it_must_know(real: Callable[..., Any], pretend: Callable[..., Any]) -> Any:
    @functools.wraps(real)
    def answer(*args: Any, **kwargs: Any) -> Any:
        asker = (sys._getframe(1).f_globals.get("__name__") or "").partition(".")[0]
        return (real if asker in _NOT_FOOLED else pretend)(*args, **kwargs)

    return answer


def _torch_hooks(target: Target) -> list[Hook]:
    real_properties = torch.cuda.get_device_properties

    def properties(device: Any = None) -> _Properties:
        return _Properties(real_properties(device), target)

    def is_bf16_supported(including_emulation: bool = True) -> bool:
        return including_emulation or target.gpu.arch >= 80

    answers: dict[str, Callable[..., Any]] = {
        "get_device_properties": properties,
        "get_device_name": lambda device=None: properties(device).name,
        "get_device_capability": lambda device=None: divmod(target.gpu.arch, 10),
        "is_bf16_supported": is_bf16_supported,
    }
    return [
        (torch.cuda, name, _unless_it_must_know(getattr(torch.cuda, name), pretend))
        for name, pretend in answers.items()
    ]


def _triton_hooks(target: Target) -> list[Hook]:
    with private_api("Triton", "imitate another GPU"):
        from triton.backends.compiler import GPUTarget
        from triton.backends.nvidia.compiler import CUDABackend
        from triton.compiler import compiler
        from triton.runtime import driver

        active, utils = driver.active, driver.active.utils
        card, properties = CUDABackend(active.get_current_target()), utils.get_device_properties
        assemble, digest, _ = CUDABackend.make_cubin, CUDABackend.hash, compiler.max_shared_mem
    limits = {"max_shared_mem": target.shared_memory, "multiprocessor_count": target.sms}

    def assemble_for_the_card(_: Any, ptx: str, metadata: Any, options: Any, arch: int) -> bytes:
        return assemble(card, ptx, metadata, options, card.target.arch)

    return [
        (active, "get_current_target", lambda: GPUTarget(*target[:3])),
        (CUDABackend, "make_cubin", assemble_for_the_card),
        (CUDABackend, "hash", lambda backend: f"{digest(backend)}-on-{digest(card)}"),
        (utils, "get_device_properties", lambda device: properties(device) | limits),
        (compiler, "max_shared_mem", lambda device: target.shared_memory),
    ]


def _check_card(target: Target) -> None:
    card: Any = torch.cuda.get_device_properties()
    if (
        torch.version.hip
        or 10 * card.major + card.minor < target.gpu.arch
        or card.shared_memory_per_block_optin < target.shared_memory
    ):
        raise ValueError(
            f"{IMITATE}={target.example} needs an NVIDIA GPU that is no older than that one, and has "
            f"as much shared memory. This is {card.name}."
        )


def imitate_if_asked() -> None:
    """For the rest of this process's life. One that uses no GPU only has the value checked."""
    target = asked_to_imitate()
    if target is None or _imitating or not torch.cuda.is_available():
        return
    from ..kernels.common.checks import INTERPRETED
    from ..kernels.common.device import KNOWN_GPUS

    if INTERPRETED.value:
        return
    _check_card(target)
    for owner, name, hook in _triton_hooks(target) + _torch_hooks(target):
        setattr(owner, name, hook)
    KNOWN_GPUS.clear()
    _imitating.append(target)
