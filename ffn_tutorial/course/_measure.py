"""A lesson's measurement: timed on the learner's GPU, or read from the recorded run."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import torch

from .._display.stopping import stoppable
from .._display.waiting import working
from .._machine.environment import choose_device, dtype_name, half_dtype
from ..bench import _results
from ..bench._agreement import check_agreement
from ..bench._results import Row
from ..bench._timing import time_contenders
from ._check import has_passed
from ._measurement import Measurement, as_recorded

# Names a folder. Each measurement taken on a GPU is also saved there, for the recorded run.
RECORD = "FFN_TUTORIAL_RECORD"


@stoppable()
def measure(
    key: str,
    workload: Callable[[torch.dtype], Mapping[str, Callable[[], Any]]],
    *,
    title: str,
    needs: Mapping[str, str | tuple[str, ...]] | None = None,
    limits: Collection[str] = (),
    bytes_moved: float | Mapping[str, float] | None = None,
    flops: float | Mapping[str, float] | None = None,
    graph: bool = True,
    needs_hopper: bool = False,
    dtype: torch.dtype | None = None,
) -> Measurement:
    """Time the contenders that `workload(dtype)` returns, and draw the result.

    With no GPU (or no sm_90 GPU, if `needs_hopper`), `workload` is never called, and the recorded
    run's entry for `key` is shown, labelled as such.

    needs: for each contender that runs a learner's code, the exercise that must have passed, or
        a tuple of them.
    limits: contenders that do different work, such as a copy. The others must agree in result.
    bytes_moved, flops: the work of one call, or of each contender's, to show as a rate.
    graph: time a CUDA graph's replay, which leaves Python's time out.
    dtype: by default bf16, or fp16 on a GPU without it.
    """
    from ._drawing.timings import show_timings

    device = choose_device()
    if device.type != "cuda" or (needs_hopper and not _is_hopper(device)):
        row = _results.recorded().get(f"lesson/{key}")
        why = "This step needs an sm_90 GPU" if device.type == "cuda" else "No GPU here"
        if row is None:
            print(f"{why}, and the recorded run has no measurement called {key!r}.")
        else:
            caption = f"{why}, so this is a RECORDED run on an {row.hardware.gpu}"
            show_timings(
                as_recorded(row), caption + (", using the solved exercises" if needs else "")
            )
        return Measurement(row, recorded=True)

    dtype = dtype or half_dtype(device)
    with working("making the inputs"):
        contenders = dict(workload(dtype))
    for label, needed in (needs or {}).items():
        exercises = (needed,) if isinstance(needed, str) else needed
        if exercise := next((name for name in exercises if not has_passed(name)), None):
            del contenders[label]
            print(f"Not timed: {label}. It joins in once the check for {exercise} has passed.")
    if not contenders:
        return Measurement(None, recorded=False)
    with working("measuring"):
        with working("compiling, and comparing the results"):
            check_agreement({name: call for name, call in contenders.items() if name not in limits})
        timings = time_contenders(contenders, graph=graph)
    for name, timing in timings.items():
        timing.role = "limit" if name in limits else "peer"
        timing.bytes_moved, timing.flops = _share(bytes_moved, name), _share(flops, name)
    row = Row(f"lesson/{key}", title, dtype_name(dtype), graph, timings)
    folder = os.environ.get(RECORD)
    if folder and row.hardware.is_imitated:
        print(f"Not saved in {folder}: a time on an imitated GPU is no recording.")
    elif folder:
        _results.save([row], Path(folder) / f"{key.replace('/', '-')}.json", overwrite=True)
    show_timings(row, f"Measured just now on your {row.hardware.gpu}")
    return Measurement(row, recorded=False)


def _is_hopper(device: torch.device) -> bool:
    return torch.version.hip is None and torch.cuda.get_device_capability(device) == (9, 0)


def _share(work: float | Mapping[str, float] | None, name: str) -> float | None:
    return work.get(name) if isinstance(work, Mapping) else work
