"""Telling a launcher that turns an input down from one that breaks on it."""

import dis
import re

from ..._hooks.compiler import message_of

_TOO_LARGE = re.compile(r"out of resource|exceeds (triton )?maximum")


def _root(error: BaseException) -> BaseException:
    return _root(error.__cause__) if error.__cause__ else error


def describe_error(error: BaseException) -> str:
    root = _root(error)
    message = " ".join(message_of(root).split())[:160]
    return f"{type(root).__name__}: {message}" if message else type(root).__name__


def is_too_large_for_a_gpu(error: BaseException) -> bool:
    return _TOO_LARGE.search(describe_error(error)) is not None


def broke_the_gpu(error: BaseException) -> bool:
    return re.search(r"CUDA error|Triton Error|illegal memory", str(error)) is not None


def is_a_kernels_own(error: BaseException | None) -> bool:
    """Whether it came from inside a kernel, and not from an assertion there."""
    from triton import TritonError

    return isinstance(error, TritonError) and not isinstance(_root(error), AssertionError)


def is_refusal(error: BaseException) -> bool:
    """A `raise`, an `assert`, or PyTorch's own complaint, before any kernel could go wrong."""
    from triton import TritonError

    from ..._hooks.autotuner import is_static_assertion

    if isinstance(error, TritonError):
        return is_static_assertion(error)
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or broke_the_gpu(error) or not isinstance(error, Exception):
        return False
    operation = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]]
    return operation == "RAISE_VARARGS" or type(error) is RuntimeError
