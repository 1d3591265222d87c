"""From a failed attempt to its likeliest cause."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..._hooks.guard import ApiMoved
from . import gpu_faults
from .attempt import Attempt
from .authorship import not_the_kernels_work
from .errors import explain_error
from .evidence import describe_evidence, maps_of, suspect_line
from .explain import explain_values, with_its_slip
from .refusals import is_refusal
from .report import Finding
from .sandbox import storage_of
from .trace import Access, tensors_in


def symptom(attempt: Attempt) -> str | None:
    """The sort of thing that is wrong, which is quicker to tell than its cause. None if nothing is."""
    if finding := gpu_faults.impossible_launch(attempt):
        return finding.cause
    if attempt.error is not None:
        return "error"
    if finding := _before_the_values(attempt):
        return finding.cause
    if attempt.strays or not attempt.sandbox.guards_are_intact():
        return "stray"
    if attempt.changed_input or not attempt.is_clean:
        return "values"
    finding = _after_the_values(attempt)
    return finding.cause if finding else None


def _before_the_values(attempt: Attempt) -> Finding | None:
    return _wrong_form(attempt) or gpu_faults.wrong_device(attempt) or not_the_kernels_work(attempt)


def _after_the_values(attempt: Attempt) -> Finding | None:
    return (
        _wrong_dtype(attempt)
        or _no_gradient(attempt)
        or _shared_output(attempt)
        or _too_many_launches(attempt)
        or gpu_faults.half_precision(attempt)
        or gpu_faults.fixed_dtype(attempt)
        or _wasted_work(attempt)
    )


def diagnose(attempt: Attempt) -> Finding:
    """What is wrong with an attempt that has a symptom."""
    if finding := gpu_faults.impossible_launch(attempt):
        return finding
    if attempt.earlier is not None:
        return _with_evidence(attempt, _shared_output(attempt) or _second_call_fails())
    if attempt.setting.while_tuning and attempt.error is None:
        return _with_evidence(attempt, gpu_faults.tuner_reruns(attempt))
    if attempt.garbage_sites:
        # Garbage would hide what else is wrong.
        on_zeros = attempt.again(garbage=())
        if symptom(on_zeros) is None:
            return _with_evidence(attempt, gpu_faults.undefined_lanes(attempt))
        attempt = on_zeros
    finding = _error(attempt) if attempt.error is not None else _fault(attempt)
    return gpu_faults.under_its_config(attempt, finding) if attempt.setting.config else finding


def _error(attempt: Attempt) -> Finding:
    assert attempt.error is not None
    if isinstance(attempt.error, ApiMoved):
        return explain_error(attempt.error)
    if finding := _known_mistake(attempt) or gpu_faults.wrong_device(attempt):
        return finding
    explained = explain_error(attempt.error)
    refuses_views = _ignored_stride(attempt) if is_refusal(attempt.error) else None
    return replace(refuses_views, line=explained.line) if refuses_views else explained


def _fault(attempt: Attempt) -> Finding:
    if finding := _before_the_values(attempt):
        return finding
    intact = attempt.sandbox.guards_are_intact()
    is_right = attempt.is_clean and intact and attempt.changed_input is None
    if is_right and (finding := _after_the_values(attempt)):
        return finding
    finding = (
        _overwritten_input(attempt)
        or _ignored_stride(attempt)
        or _ignored_stride_of_gradient(attempt)
        or _known_mistake(attempt)
        or with_its_slip(attempt, _memory_fault(attempt, intact))
        or explain_values(attempt)
    )
    return _with_evidence(attempt, finding)


def _with_evidence(attempt: Attempt, finding: Finding) -> Finding:
    if attempt.error is None and attempt.has_right_shapes:
        finding.evidence = f"{finding.evidence}\n{describe_evidence(attempt)}".strip()
        finding.line = finding.line or suspect_line(attempt)
        finding.maps = maps_of(attempt)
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
        ours, theirs, which = attempt.outputs, attempt.expected, "The result"
        if len(ours) == len(theirs) > 1:
            first = [x.shape == y.shape for x, y in zip(ours, theirs, strict=True)].index(False)
            ours, theirs, which = [ours[first]], [theirs[first]], attempt.output_names[first]
            which = which[0].upper() + which[1:]
        return Finding(
            "wrong-shape",
            f"{which} has shape {_shapes(ours)}, and should have shape {_shapes(theirs)}.",
            "Compare the tensor that you allocate with the shapes in the exercise's statement.",
        )
    return None


def _wrong_dtype(attempt: Attempt) -> Finding | None:
    outputs = zip(attempt.output_names, attempt.outputs, attempt.expected_dtypes, strict=False)
    for name, output, dtype in outputs:
        if (
            dtype is None
            or output.dtype == dtype
            or (dtype.is_complex and output.is_floating_point())
        ):
            continue
        sentence = f"{name[0].upper()}{name[1:]} is {output.dtype}, and should be {dtype}"
        hint = "tl.store converts to the output's dtype, so only the allocation has to change."
        if output.itemsize > dtype.itemsize and _is_summed_in_memory(attempt, name):
            hint = (
                f"Atomics add to it, so keep that buffer, and convert at the end with .to({dtype})."
            )
        if attempt.exercise.example is None:
            sentence += " like the input" * (attempt.exercise.dtypes is None)
        elif not attempt.exercise.must_be_own_kernel:
            hint += f" If it is meant to be, pass dtypes=[{', '.join(_dtypes_of(attempt))}]."
        return Finding("wrong-dtype", f"{sentence}.", hint)
    return None


def _is_summed_in_memory(attempt: Attempt, name: str) -> bool:
    live = attempt.live_outputs[attempt.output_names.index(name)]
    summed = {access.region.storage for access in attempt.accesses if access.kind == "atomic"}
    return isinstance(live, Tensor) and storage_of(live) in summed


def _dtypes_of(attempt: Attempt) -> list[str]:
    return [str(x.dtype) for x in attempt.outputs[: attempt.tolerance.first_gradient]]


def _shared_output(attempt: Attempt) -> Finding | None:
    """Outside an exercise, writing to a buffer that was made beforehand is the caller's choice."""
    if attempt.earlier is None or not attempt.exercise.must_be_own_kernel:
        return None
    first, second = (
        {storage_of(x) for x in tensors_in(a.result) if x.numel()}
        for a in (attempt.earlier, attempt)
    )
    if not first & second:
        return None
    return Finding(
        "output-reused",
        "Two calls return the same memory, so the second overwrites the result of the first.",
        "Allocating is cheap: PyTorch keeps freed memory for the next tensor of that size.",
    )


def _second_call_fails() -> Finding:
    return Finding(
        "second-call-fails",
        "The first call is right, and the same call again is not: something is kept between calls.",
        "Is a counter, a lock or a buffer made once, and left as the last launch had it?",
    )


def _no_gradient(attempt: Attempt) -> Finding | None:
    if not attempt.exercise.gradients or not attempt.setting.gradients or attempt.differentiated:
        return None
    return Finding(
        "no-gradient",
        "The values are right, but the result has no gradient.",
        "Autograd cannot see inside a kernel. Wrap the launcher and its backward pass in a "
        "torch.autograd.Function.",
    )


def _too_many_launches(attempt: Attempt) -> Finding | None:
    from ...kernels.matmul.planned import HELPER_KERNELS

    most = attempt.exercise.max_launches
    launches = attempt.launches[: attempt.forward_launches]
    kernels = [x.kernel for x in launches if not (x.from_package and x.kernel in HELPER_KERNELS)]
    if most is None or len(kernels) <= most:
        return None
    return Finding(
        "too-many-launches",
        f"The values are right, but they took {len(kernels)} launches, and the limit is {most}.",
        "Which launch only reads back what the one before it has just written?",
        evidence=f"Launched: {', '.join(kernels)}.",
    )


def _wasted_work(attempt: Attempt) -> Finding | None:
    waste = next((waste for waste in attempt.exercise.wastes if waste.shows_in(attempt)), None)
    return Finding(waste.cause, waste.sentence, waste.hint) if waste else None


def _overwritten_input(attempt: Attempt) -> Finding | None:
    if (name := attempt.changed_input) is None:
        return None
    stores = [a for a in attempt.accesses if a.kind != "load"]
    line = next((a.source for a in stores if attempt.parameter_of(a.region) == name), "")
    return Finding(
        "input-overwritten",
        f"The input `{name}` was overwritten, and its caller may still need it.",
        "Which pointer does each store go through, and which tensor is passed for it?"
        + " If it is meant to be, say so with mutates=."
        * (not attempt.exercise.must_be_own_kernel),
        line,
    )


def _ignored_stride(attempt: Attempt) -> Finding | None:
    """Wrong on a view, and right on a contiguous copy of the same values."""
    views = [
        i for i, x in enumerate(attempt.args) if isinstance(x, Tensor) and not x.is_contiguous()
    ]

    def passes_with_copies(which: list[int]) -> bool:
        args = [x.contiguous() if i in which else x for i, x in enumerate(attempt.args)]
        copied = attempt.retry(*args)
        # Lanes that overlap on a copy too are at fault, even if they do no harm there.
        return copied.is_clean and not (copied.stores_twice and attempt.collision)

    if not views or not passes_with_copies(views):
        return None
    culprits = views
    for view in reversed(views):
        if (rest := [i for i in culprits if i != view]) and passes_with_copies(rest):
            culprits = rest
    names = [attempt.exercise.parameters[i] for i in culprits]
    loads = [a for a in attempt.accesses if attempt.parameter_of(a.region) in names]
    fault = "ignored"
    if attempt.strays and all(stray.kind != "load" for stray in attempt.strays):
        fault, loads = "wrong in a store", attempt.strays
    elif stores := _stores_as_if_contiguous(attempt):
        fault, loads = "ignored in a store", stores
    return Finding(
        "stride-ignored",
        f"A stride is {fault}: the result is right only when `{'` and `'.join(names)}` "
        f"{'is' if len(names) == 1 else 'are'} contiguous.",
        "In a view, the next row or column is not where the shape suggests. What does .stride() "
        "say for this input, and for an output made with empty_like?",
        next((a for a in loads if a.outside.any()), loads[0]).source if loads else "",
    )


def _stores_as_if_contiguous(attempt: Attempt) -> list[Access]:
    """The output's stores, if it is not contiguous, and its memory holds the right values in order."""
    out = attempt.output_region if attempt.has_right_shapes else None
    if out is None or out.is_contiguous:
        return []
    order = sorted(range(len(out.shape)), key=lambda axis: -out.strides[axis])
    in_memory = attempt.output.permute(order).reshape(out.shape)
    if attempt.tolerance.differs(attempt.which, in_memory).any():
        return []
    return [a for a in attempt.accesses if a.kind != "load" and a.region.storage == out.storage]


def _ignored_stride_of_gradient(attempt: Attempt) -> Finding | None:
    if not attempt.setting.strided_gradient or not attempt.again(strided_gradient=False).is_clean:
        return None
    return Finding(
        "grad-not-contiguous",
        "The backward pass is right only when the incoming gradient is contiguous.",
        "Autograd passes views too: after out.sum().backward(), every stride is 0.",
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
    if attempt.collision is not None and attempt.collision.first is attempt.collision.second:
        return Finding(
            "write-conflict",
            "Several lanes of one store write the same element, and only one of them counts.",
            "Can two lanes hold the same offset? To add to one place from many, use tl.atomic_add.",
        )
    if attempt.collision is not None:
        return Finding(
            "write-conflict",
            "Two programs write the same element, and on a GPU either of them may come last.",
            "Write down the offsets of program 0 and of program 1. They should have none in common.",
        )
    if race := gpu_faults.race(attempt):
        return race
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
