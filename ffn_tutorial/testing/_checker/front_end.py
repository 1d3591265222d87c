"""Whether a GPU's compiler would accept the learner's kernels, on a machine with no GPU.

The interpreter runs much that cannot be compiled, such as a loop that changes a variable's dtype.
The compiler's first stage finds those in milliseconds, so the later stages are left out.
"""

from collections.abc import Callable
from typing import Any

import torch

from ..._hooks.compiler import first_stage_only
from ..._hooks.guard import ApiMoved
from ..._hooks.offline import compile_only
from .errors import explain_error
from .evidence import describe_input
from .report import Finding
from .sandbox import Sandbox
from .spec import Exercise


def find_compile_error(
    device: torch.device, find: Callable[[], Exercise], function: Any
) -> Finding | None:
    from triton import CompilationError

    exercise = find()
    for case in (case for case in exercise.cases if not case.compiled_only):
        args = case.make()
        try:
            with first_stage_only(), compile_only("sm_90"), Sandbox(device):
                exercise.call(function, *args)
        except CompilationError as error:
            finding = explain_error(error)
            finding.input = describe_input(exercise, args, case.label)
            return finding
        except ApiMoved:  # the report will say that compiling went unchecked
            raise
        except Exception:  # no kernel ran, so whatever needed its result may fairly fail
            continue
    return None
