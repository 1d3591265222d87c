"""Faults that the interpreter, left to itself, would hide and a GPU would show."""

from dataclasses import replace

import torch

from ..._hooks.arithmetic import HALF_ARITHMETIC, HALF_SUM, TO_FP16
from .attempt import Attempt
from .evidence import program_of
from .report import Finding
from .trace import Access

_WARPS = (1, 2, 4, 8, 16, 32)
_MOST_ALONG_LATER_AXES = 65535


def wrong_device(attempt: Attempt) -> Finding | None:
    regions = (region for launch in attempt.launches for region in launch.regions)
    for region in regions:
        if made_by := attempt.sandbox.left_on_cpu.get(region.storage):
            name, line = made_by
            return Finding(
                "wrong-device",
                f"The tensor passed as `{region.name}` is made by `torch.{name}` with no device, so "
                "it is on the CPU even when the inputs are on a GPU.",
                "A kernel can reach only its own GPU's memory. Which device are the inputs on?",
                str(line or ""),
            )
    return None


def undefined_lanes(attempt: Attempt) -> Finding:
    """For an attempt that is right only when those lanes happen to hold zeros."""
    loads = {a.site: a for a in attempt.accesses if a.site in attempt.garbage_sites}
    guilty = (load for site, load in loads.items() if not attempt.again(garbage=[site]).is_clean)
    load = next(guilty, None) or next(iter(loads.values()), None)
    return Finding(
        "undefined-lanes",
        "A masked load has no `other=`, and what its masked lanes hold reaches the result. They are "
        "zero in the interpreter, but undefined on a GPU.",
        "Which value in those lanes would leave the result unchanged?",
        str(load.line or "") if load else "",
    )


def tuner_reruns(attempt: Attempt) -> Finding:
    writes = (a for a in attempt.accesses if a.kind != "load")
    return Finding(
        "autotune-reruns",
        "The kernel changes a tensor that it also reads or adds to, and the autotuner runs it many "
        "times to choose a config. So the first call at each new size is wrong.",
        "Look up `reset_to_zero` and `restore_value` in the help for triton.autotune.",
        str(next((a.line for a in writes), None) or ""),
    )


def under_its_config(attempt: Attempt, finding: Finding) -> Finding:
    """Say which config it took, when the tuner's first one is right."""
    config = next((launch.config for launch in attempt.launches if launch.config_count > 1), {})
    values = ", ".join(f"{name}={value}" for name, value in config.items() if name != "num_ctas")
    sentence = f"{finding.sentence} It happens when the autotuner chooses {values}."
    hint = f"{finding.hint} Everything that depends on a tuned value must follow it, the grid too."
    return replace(finding, sentence=sentence, hint=hint) if config else finding


def race(attempt: Attempt) -> Finding | None:
    if attempt.race is None:
        return None
    first, second, _ = attempt.race
    verbs = {"load": "loads", "store": "stores to", "atomic": "atomically updates"}

    def describe(access: Access) -> str:
        return f"{program_of(attempt, access)} {verbs[access.kind]} it at {access.line}"

    return Finding(
        "race",
        f"One program {verbs[first.kind]} an element of `{first.region.name}` that another "
        f"{verbs[second.kind]}, and a GPU runs them in any order.",
        "Only the end of a launch makes one program wait for the others. Should this be two "
        "launches, or write to a tensor of its own, or be prepared by the launcher?",
        str(second.line or ""),
        f"Program {describe(first)}\nProgram {describe(second)}",
    )


def half_precision(attempt: Attempt) -> Finding | None:
    """Where the statement asks for fp32. On a small input the values would hardly show it."""
    asked = attempt.exercise.fp32
    for launch in (launch for launch in attempt.launches if asked and not launch.from_package):
        if HALF_SUM in launch.arithmetic:
            return Finding(
                "half-precision-accumulator",
                "A sum is kept in half precision, so a long one loses its small terms.",
                "The exercise asks for fp32. What is the dtype of the value that is added to?",
                str(launch.arithmetic[HALF_SUM] or ""),
            )
        if HALF_ARITHMETIC in launch.arithmetic and asked == "all":
            return Finding(
                "half-precision-arithmetic",
                "This line computes in half precision, and the exercise asks for fp32.",
                "Two fp16 blocks give an fp16 result, already rounded. When do you convert?",
                str(launch.arithmetic[HALF_ARITHMETIC] or ""),
            )
    return None


def fixed_dtype(attempt: Attempt) -> Finding | None:
    """fp16 has more digits than bf16, so only a large value would show this."""
    if attempt.exercise.example is not None or attempt.dtype != torch.bfloat16:
        return None
    for launch in attempt.launches:
        if TO_FP16 in launch.arithmetic:
            return Finding(
                "rounded-to-half",
                "This line converts to fp16 though the inputs are bf16, so a value beyond 65,504 "
                "becomes infinite.",
                "Look for a hard-coded dtype. tl.store converts to the output's dtype by itself.",
                str(launch.arithmetic[TO_FP16] or ""),
            )
    return None


def impossible_launch(attempt: Attempt) -> Finding | None:
    for launch in attempt.launches:
        warps = launch.constants.get("num_warps", 4)
        if warps not in _WARPS:
            return Finding(
                "bad-num-warps",
                f"`{launch.kernel}` is launched with num_warps={warps}, and a GPU takes only a power "
                "of two from 1 to 32.",
                "A warp is 32 threads, and a program has at most 1,024. 4 and 8 are usual.",
            )
        if max(launch.grid[1:], default=0) > _MOST_ALONG_LATER_AXES:
            return Finding(
                "grid-too-large",
                f"The grid is {launch.grid}, and a GPU takes at most {_MOST_ALONG_LATER_AXES:,} "
                "programs along its second and third axes.",
                "The first axis has room for two billion. Which of your sizes can grow the most?",
            )
    return None
