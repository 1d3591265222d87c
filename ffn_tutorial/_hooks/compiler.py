"""Triton's compiler: stopping it early, and reading its kernels and its errors."""

import contextlib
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


class _Accepted(Exception):
    """Ends a compilation whose first stage has succeeded."""


@contextlib.contextmanager
def first_stage_only() -> Iterator[None]:
    """Each launch ends as soon as the compiler's front end has accepted its kernel."""
    from .launches import observe_launches

    with private_api("Triton", "run the compiler's first stage"):
        from triton.compiler import ASTSource

        make_ir = ASTSource.make_ir

    def stop_afterwards(*args: Any, **kwargs: Any) -> None:
        make_ir(*args, **kwargs)
        raise _Accepted

    with (
        mock.patch.object(ASTSource, "make_ir", stop_afterwards),
        observe_launches(lambda *_: contextlib.suppress(_Accepted)),
    ):
        yield
