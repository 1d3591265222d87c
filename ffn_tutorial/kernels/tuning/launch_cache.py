"""Cheap launches. Working out what to launch can take longer than a small product runs.

This leans on Triton's compiled kernels and its knobs. If a release moves them, every launch takes
Triton's own route.
"""

import functools
import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor
from triton import knobs
from triton.runtime import driver

from .tma import Descriptor

COMPILED: dict[Hashable, Any] = {}
REPLAYS: dict[Hashable, list[Any]] = {}
RECORDING: ContextVar[list[Any] | None] = ContextVar("recording", default=None)
THREAD = threading.local()
# What Triton's own launch puts in its cache key, beside the arguments.
SETTINGS = operator.attrgetter(
    "runtime.debug", "runtime.add_stages_inspection_hook", "compilation.instrumentation_mode"
)
KNOWS_THE_LAUNCHER = triton.__version__.startswith(("3.6.", "3.7.", "3.8.", "3.9."))


def current_stream() -> int:
    """Also gives a new thread, such as autograd's, the CUDA context.

    Encoding a descriptor needs that, and Triton's launch binds it only afterwards.
    """
    if not hasattr(THREAD, "has_context"):
        if not torch.cuda.is_initialized():  # the interpreter, or compiling for an absent GPU
            return 0
        torch.cuda.set_device(torch.cuda.current_device())
        THREAD.has_context = True
    return driver.active.get_current_stream(torch.cuda.current_device())


def launch_compiled(compiled: Any, programs: int, stream: int, args: Sequence[Any]) -> None:
    if KNOWS_THE_LAUNCHER and not has_launch_hooks():  # so nobody wants the launch described
        handles = (compiled.function, compiled.packed_metadata)
        compiled.run(programs, 1, 1, stream, *handles, None, None, None, *args)
    else:
        compiled[programs, 1, 1](*args, stream=stream)


def has_launch_hooks() -> bool:
    """Profilers add to these chains, or replace them with a function."""
    enter, leave = knobs.runtime.launch_enter_hook, knobs.runtime.launch_exit_hook
    return bool(getattr(enter, "calls", enter) or getattr(leave, "calls", leave))


def can_read_settings() -> bool:
    try:
        SETTINGS(knobs)
    except AttributeError:
        return False
    return True


SHORTCUT = can_read_settings()  # also turned off by whatever needs to see each launch


def relaunch(kernel: Any, programs: int, variant: Hashable, *args: Any, **options: Any) -> None:
    """`kernel[(programs,)](*args, **options)`, with every argument given by position.

    `variant` must differ whenever the compiled code would: in device, dtypes, blocks or constants.
    """
    stream = current_stream()
    key = (id(kernel), variant, SHORTCUT and SETTINGS(knobs))
    compiled = COMPILED.get(key) if SHORTCUT else None
    if compiled is not None:
        launch_compiled(compiled, programs, stream, args)
    else:
        compiled = kernel[(programs,)](*args, **options)  # the interpreter returns None
        if SHORTCUT and compiled is not None:
            COMPILED[key] = compiled
    if (recording := RECORDING.get()) is None:
        return
    if compiled is not None:
        recording.append((functools.partial(launch_compiled, compiled, programs), args))
    else:
        recording.append((lambda _, args: kernel[(programs,)](*args, **options), args))


class Slot(NamedTuple):
    """Where a recorded launch had one of the tensors, bare or in a descriptor."""

    position: int
    tensor: int
    layout: tuple[Any, ...]


def take_out(tensors: Sequence[Any], args: Sequence[Any]) -> tuple[list[Any], list[Slot]]:
    """The arguments without their tensors, which a recording must not keep alive."""
    rest, slots = list(args), []
    addresses = [None if x is None else x.data_ptr() for x in tensors]
    for position, arg in enumerate(args):
        layout: tuple[Any, ...] = ()
        if isinstance(arg, Descriptor):
            layout = (arg.shape, arg.strides, arg.block_shape)
            arg = arg.base
        if isinstance(arg, Tensor):
            slots.append(Slot(position, addresses.index(arg.data_ptr()), layout))
            rest[position] = None
    return rest, slots


def replay(
    launches: Callable[..., None], tensors: Sequence[Any], *options: Any, variant: Hashable
) -> None:
    """`launches(*tensors, *options)`, whose own Python runs only once for each `variant`.

    It must do nothing but `relaunch` on these tensors, or on views that start where they do. Some
    may be None. `variant` must differ whenever anything but their addresses would.
    """
    key = (launches, options, variant, SHORTCUT and SETTINGS(knobs))
    if SHORTCUT and (recorded := REPLAYS.get(key)):
        stream = current_stream()
        for run, rest, slots in recorded:
            args = rest.copy()
            for position, tensor, layout in slots:
                args[position] = Descriptor(tensors[tensor], *layout) if layout else tensors[tensor]
            run(stream, args)
        return
    recording: list[Any] = []
    token = RECORDING.set(recording)
    try:
        launches(*tensors, *options)
    finally:
        RECORDING.reset(token)
    given = [x.data_ptr() for x in tensors if x is not None]
    if SHORTCUT and len(set(given)) == len(given):  # one tensor in two roles: which slot is which?
        if len(REPLAYS) >= 4096:
            REPLAYS.clear()
        REPLAYS[key] = [(run, *take_out(tensors, args)) for run, args in recording]
