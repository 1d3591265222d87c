"""Whether a GPU's compiler would accept the learner's kernels, on a machine with no GPU.

The interpreter runs much that cannot be compiled, such as a loop that changes a variable's dtype.
The compiler's first stage finds those in milliseconds, so the later stages are left out.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..._hooks.offline import compile_only
from .errors import explain_error
from .evidence import describe_input
from .report import Finding
from .sandbox import Sandbox
from .spec import Exercise


class _Accepted(Exception):
    """Ends a compilation whose first stage has succeeded."""


@contextlib.contextmanager
def _first_stage_only() -> Iterator[None]:
    from triton.compiler import ASTSource

    from ..._hooks.launches import observe_launches

    make_ir = ASTSource.make_ir

    def stop_afterwards(*args: Any, **kwargs: Any) -> None:
        make_ir(*args, **kwargs)
        raise _Accepted

    ASTSource.make_ir = stop_afterwards
    try:
        with observe_launches(lambda *_: contextlib.suppress(_Accepted)), compile_only("sm_90"):
            yield
    finally:
        ASTSource.make_ir = make_ir


def find_compile_error(
    device: torch.device, find: Callable[[], Exercise], function: Any
) -> Finding | None:
    from triton import CompilationError

    exercise = find()
    for case in (case for case in exercise.cases if not case.compiled_only):
        args = case.make()
        try:
            with _first_stage_only(), Sandbox(device):
                exercise.call(function, *args)
        except CompilationError as error:
            finding = explain_error(error)
            finding.input = describe_input(exercise, args, case.label)
            return finding
        except Exception:  # no kernel ran, so whatever needed its result may fairly fail
            continue
    return None
