"""Triton's compiler: stopping it early, and reading its kernels and its errors."""

import contextlib
import os
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

from .guard import private_api


class Compiled(NamedTuple):
    name: str
    digest: str  # equal for equal kernels
    assembly: str  # PTX, or AMD's
    shared_memory: int
    warps: int


def read_compiled(kernel: Any) -> Compiled:
    with private_api("Triton", "read a compiled kernel"):
        about = kernel.metadata
        assembly = kernel.asm.get("ptx") or kernel.asm["amdgcn"]
        return Compiled(about.name, kernel.hash, assembly, about.shared, about.num_warps)


def place_of(error: BaseException) -> tuple[str, int] | None:
    """A compile error's function, as source, and the line's number in it. None if it has none."""
    source = getattr(error, "src", None)
    number = getattr(getattr(error, "node", None), "lineno", None)
    return (source, number) if isinstance(source, str) and isinstance(number, int) else None


def message_of(error: BaseException) -> str:
    """Without the source that a compile error quotes, where the two can be told apart."""
    return getattr(error, "error_message", None) or str(error)


def came_from_compiling(error: BaseException) -> bool:
    """Whether a launch raised it: the compiler, or what binds a kernel's arguments."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_globals.get("__name__") == "triton.runtime.jit" for frame in frames)


class _Accepted(Exception):
    """Ends a compilation that has shown what was wanted of it."""


def _ending_when_accepted() -> contextlib.AbstractContextManager[None]:
    from .launches import observe_launches

    return observe_launches(lambda *_: contextlib.suppress(_Accepted))


@contextlib.contextmanager
def first_stage_only() -> Iterator[None]:
    """Each launch ends as soon as the compiler's front end has accepted its kernel."""
    with private_api("Triton", "run the compiler's first stage"):
        from triton.compiler import ASTSource

        make_ir, digest = ASTSource.make_ir, ASTSource.hash
    accepted = set()

    def stop_afterwards(source: Any, *args: Any, **kwargs: Any) -> None:
        if digest(source) not in accepted:
            make_ir(source, *args, **kwargs)
            accepted.add(digest(source))
        raise _Accepted

    with mock.patch.object(ASTSource, "make_ir", stop_afterwards), _ending_when_accepted():
        yield


@contextlib.contextmanager
def shared_memory_limited(limit: int) -> Iterator[None]:
    """Each launch ends once its shared memory is known, and raises as on a GPU if it is too much."""
    with private_api("Triton", "learn a kernel's shared memory"):
        from triton import OutOfResources
        from triton.backends.nvidia.compiler import CUDABackend

        _ = CUDABackend.make_ptx

    def stop_before(backend: Any, module: Any, metadata: dict[str, Any], *rest: Any) -> None:
        if metadata["shared"] > limit:
            raise OutOfResources(metadata["shared"], limit, "shared memory")
        raise _Accepted

    with (
        mock.patch.dict(os.environ, TRITON_ALWAYS_COMPILE="1"),  # a cached kernel skips the stages
        mock.patch.object(CUDABackend, "make_ptx", stop_before),
        _ending_when_accepted(),
    ):
        yield
