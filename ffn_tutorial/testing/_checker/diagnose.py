"""From a failed attempt to its likeliest cause."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..._hooks.guard import ApiMoved
from .attempt import Attempt
from .errors import explain_error
from .evidence import describe_evidence, draw_maps, suspect_line
from .explain import explain_values, with_its_slip
from .report import Finding


def diagnose(attempt: Attempt) -> Finding | None:
    """What is wrong with the attempt, or None if nothing is."""
    if isinstance(attempt.error, ApiMoved):
        return explain_error(attempt.error)
    if attempt.error is not None:
        if finding := _known_mistake(attempt):
            return finding
        explained = explain_error(attempt.error)
        refuses_views = _ignored_stride(attempt) if explained.cause == "error" else None
        return replace(refuses_views, line=explained.line) if refuses_views else explained
    if finding := _wrong_form(attempt) or _not_the_kernels_work(attempt):
        return finding
    intact = attempt.sandbox.guards_are_intact()
    if attempt.is_clean and intact and attempt.changed_input is None:
        return _wrong_dtype(attempt) or _too_many_launches(attempt)

    finding = (
        _overwritten_input(attempt)
        or _ignored_stride(attempt)
        or _known_mistake(attempt)
        or with_its_slip(attempt, _memory_fault(attempt, intact))
        or explain_values(attempt)
    )
    finding.evidence = describe_evidence(attempt)
    finding.line = finding.line or suspect_line(attempt)
    finding.maps = draw_maps(attempt)
    return finding


def _shapes(tensors: list[Tensor]) -> str:
    return " and ".join(str(tuple(x.shape)) for x in tensors)


def _wrong_form(attempt: Attempt) -> Finding | None:
    if not attempt.outputs:
        return Finding(
            "no-result",
            f"The function returned {type(attempt.result).__name__}, and not its result.",
            "A kernel returns nothing: it writes to a tensor, which its launcher must hand back.",
        )
    if not attempt.has_right_shapes:
        got, expected = _shapes(attempt.outputs), _shapes(attempt.expected)
        return Finding(
            "wrong-shape",
            f"The result has shape {got}, and should have shape {expected}.",
            "Compare the tensor that you allocate with the shapes in the exercise's statement.",
        )
    return None


def _wrong_dtype(attempt: Attempt) -> Finding | None:
    dtypes = [x.dtype for x in attempt.outputs if x.is_floating_point()]
    wrong = next((dtype for dtype in dtypes if dtype != attempt.dtype), None)
    if wrong is None or attempt.dtype is None or not attempt.exercise.needs_kernel:
        return None
    return Finding(
        "wrong-dtype",
        f"The result is {wrong}, and should be {attempt.dtype} like the input.",
        "tl.store converts to the output's dtype, so only the allocation has to change.",
    )


def _not_the_kernels_work(attempt: Attempt) -> Finding | None:
    if not attempt.exercise.needs_kernel or not any(x.numel() for x in attempt.expected):
        return None
    name, line = attempt.pytorch_work or ("", None)
    hint = (
        "A launcher allocates the output and starts the kernel. The arithmetic goes in the kernel."
    )
    if not attempt.launches:
        sentence = "No Triton kernel was launched"
        sentence += f": PyTorch's `{name}` is doing the work." if name else "."
        return Finding("no-kernel", sentence, hint, str(line or ""))
    if name:
        sentence = f"PyTorch's `{name}` is doing work that belongs in the kernel."
        return Finding("pytorch-did-the-work", sentence, hint, str(line or ""))
    if attempt.output_bypassed_kernels:
        sentence = "The tensor that you return is not one that a kernel wrote."
        return Finding(
            "output-not-from-kernel", sentence, "Follow the output from launch to return."
        )
    return None


def _too_many_launches(attempt: Attempt) -> Finding | None:
    most, kernels = attempt.exercise.max_launches, [launch.kernel for launch in attempt.launches]
    if most is None or len(kernels) <= most:
        return None
    return Finding(
        "too-many-launches",
        f"The values are right, but they took {len(kernels)} launches, and the limit is {most}.",
        "Which launch only reads back what the one before it has just written?",
        evidence=f"Launched: {', '.join(kernels)}.",
    )


def _overwritten_input(attempt: Attempt) -> Finding | None:
    if (name := attempt.changed_input) is None:
        return None
    stores = [a for a in attempt.accesses if a.kind != "load"]
    line = next((a.line for a in stores if attempt.parameter_of(a.region) == name), None)
    return Finding(
        "input-overwritten",
        f"The input `{name}` was overwritten, and its caller may still need it.",
        "Which pointer does each store go through, and which tensor is passed for it?",
        str(line or ""),
    )


def _ignored_stride(attempt: Attempt) -> Finding | None:
    """Wrong on a view, and right on a contiguous copy of the same values."""
    views = [
        i for i, x in enumerate(attempt.args) if isinstance(x, Tensor) and not x.is_contiguous()
    ]

    def passes_with_copies(which: list[int]) -> bool:
        args = [x.contiguous() if i in which else x for i, x in enumerate(attempt.args)]
        return attempt.retry(*args).is_clean

    if not views or not passes_with_copies(views):
        return None
    culprits = next(([i] for i in views if len(views) > 1 and passes_with_copies([i])), views)
    names = [attempt.exercise.parameters[i] for i in culprits]
    loads = [a for a in attempt.accesses if attempt.parameter_of(a.region) in names]
    fault = "ignored"
    if attempt.strays and all(stray.kind != "load" for stray in attempt.strays):
        fault, loads = "wrong in a store", attempt.strays
    return Finding(
        "stride-ignored",
        f"A stride is {fault}: the result is right only when `{'` and `'.join(names)}` "
        f"{'is' if len(names) == 1 else 'are'} contiguous.",
        "In a view, the next row or column is not where the shape suggests. What does .stride() "
        "say for this input, and for an output made with empty_like?",
        str(next((a.line for a in loads if a.outside.any()), loads[0].line) if loads else ""),
    )


def _known_mistake(attempt: Attempt) -> Finding | None:
    for mistake in attempt.exercise.mistakes:
        if mistake.raises == (attempt.error is not None) and mistake.shows_in(attempt):
            return Finding(mistake.cause, mistake.sentence, mistake.hint)
    return None


def _memory_fault(attempt: Attempt, guards_intact: bool) -> Finding | None:
    mask_hint = "A block can overhang the end of the data. Which lanes should this line leave out?"
    if attempt.strays:
        stray = attempt.strays[0]
        kind, verb = ("load", "reads") if stray.kind == "load" else ("store", "writes")
        luck = ", though the values came out right" if attempt.values_are_right else ""
        sentence = f"A {kind} is out of bounds: it {verb} outside `{stray.region.name}`{luck}."
        if np.all(stray.outside | ~stray.active) or not np.all(stray.active):
            mask_hint = "Do this line's offsets and its mask describe the same elements?"
        return Finding(f"{kind}-out-of-bounds", sentence, mask_hint)
    if not guards_intact:
        sentence = "A store is out of bounds: memory next to a tensor was overwritten."
        return Finding("store-out-of-bounds", sentence, mask_hint)
    if attempt.collision is not None:
        return Finding(
            "write-conflict",
            "Two programs write the same element, and on a GPU either of them may come last.",
            "Write down the offsets of program 0 and of program 1. They should have none in common.",
        )
    if not attempt.values_are_right and attempt.unwritten.any():
        return _unwritten(attempt)
    return None


def _unwritten(attempt: Attempt) -> Finding:
    missing = attempt.unwritten
    loads = [access for access in attempt.accesses if access.kind == "load"]
    if attempt.sees_addresses and loads and bool(torch.all(missing)):
        sentence = "The output is never written: no store reaches the tensor that you return."
        hint = "Is there a tl.store, does it use the output's pointer, and is its mask ever true?"
    else:
        part = "The output" if missing.all() else "Part of the output"
        sentence = f"{part} is never written: the grid is too small, or a tail is dropped."
        hint = (
            "How many elements do your programs cover together? Which way does your division round?"
        )
    return Finding("output-not-written", sentence, hint)
