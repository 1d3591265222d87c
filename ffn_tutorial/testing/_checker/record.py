"""Running a launcher only to see what it touches. This happens in the interpreter's worker."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .errors import explain_error
from .report import Finding
from .sandbox import Sandbox
from .trace import Launch, Tracer


def record(device: torch.device, launcher: Any, args: Sequence[Any]) -> list[Launch] | Finding:
    """The launches of `launcher(*args)`, or the reason why there is nothing to show."""
    sandbox = Sandbox(device)
    given = [sandbox.place(x, keep_values=True) if isinstance(x, Tensor) else x for x in args]
    tracer = Tracer(sandbox.wholes)
    try:
        with tracer.recording(), sandbox:
            launcher(*given)
    except (Exception, SystemExit) as error:
        return explain_error(error)
    if not tracer.launches:
        return Finding("no-kernel", "No Triton kernel was launched.")
    if not tracer.sees_addresses:
        return Finding("no-addresses", "This Triton release hides a kernel's addresses from us.")
    touching = [launch for launch in tracer.launches if launch.accesses]
    return touching or Finding("no-access", "No program loads or stores anything.")
