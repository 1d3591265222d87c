"""Whether the output is the work of the kernel that is being checked."""

from torch import Tensor

from .attempt import Attempt
from .outcome import on_the_cpu
from .report import Finding
from .sandbox import Work, storage_of
from .trace import Launch, tensors_in

_HINT = "A launcher allocates the output and starts the kernel. The arithmetic goes in the kernel."
_OPTION = " If PyTorch is meant to help, pass allows_torch=True."


def not_the_kernels_work(attempt: Attempt) -> Finding | None:
    exercise, launches = attempt.exercise, attempt.launches[: attempt.forward_launches]
    if not exercise.needs_kernel or not any(x.numel() for x in attempt.expected):
        return None
    name, line = _pytorch_work(attempt, launches) or ("", None)
    library = "NumPy or Python" if name in ("numpy", "tolist") else f"PyTorch's `{name}`"
    if not launches:
        sentence = "No Triton kernel was launched"
        sentence += f": {library} is doing the work." if name else "."
        return Finding("no-kernel", sentence, _HINT, str(line or ""))
    if name and not exercise.allows_torch:
        sentence = f"{library} is doing work that belongs in the kernel."
        hint = _HINT + _OPTION * (not exercise.must_be_own_kernel)
        return Finding("pytorch-did-the-work", sentence, hint, str(line or ""))
    if _bypasses_the_kernels(attempt, launches):
        sentence = "The tensor that you return is not one that a kernel wrote."
        return Finding(
            "output-not-from-kernel", sentence, "Follow the output from launch to return."
        )
    if exercise.forbids_the_package and _package_does_it_alone(attempt, launches):
        return Finding(
            "output-not-from-kernel",
            "The package's finished kernel computes this result, and yours adds nothing to it.",
            "The exercise asks for a kernel of your own, from the inputs to the output.",
        )
    return None


def _results(attempt: Attempt) -> list[Tensor]:
    forward = attempt.live_outputs[: len(attempt.outputs) - len(attempt.live.gradients)]
    return [x for x in tensors_in(forward) if x.numel() > 0]


def _pytorch_work(attempt: Attempt, launches: list[Launch]) -> Work | None:
    """A PyTorch function whose result reached the output or a kernel, and where it was called."""
    used = [storage_of(x) for x in _results(attempt)]
    used += [region.storage for launch in launches for region in launch.regions]
    return next((attempt.computed[s] for s in used if s in attempt.computed), None)


def _written_by(launches: list[Launch]) -> set[int]:
    accesses = (access for launch in launches for access in launch.accesses)
    return {a.region.storage for a in accesses if a.kind != "load" and a.active.any()}


def _bypasses_the_kernels(attempt: Attempt, launches: list[Launch]) -> bool:
    """Wrong values are better explained by what is missing, so they need only reach a kernel."""
    reached = {region.storage for launch in launches for region in launch.regions}
    has_work = any(bool(x.double().any()) for x in attempt.expected)
    if attempt.sees_addresses and attempt.values_are_right and has_work:
        reached = _written_by(launches)
    bypasses = [not attempt.sandbox.ancestors(x) & reached for x in _results(attempt)]
    # Outside the course, a launcher may well hand back an input beside its result.
    return any(bypasses) if attempt.exercise.example is None else bool(bypasses) and all(bypasses)


def _package_does_it_alone(attempt: Attempt, launches: list[Launch]) -> bool:
    if len({launch.from_package for launch in launches}) < 2 or not attempt.values_are_right:
        return False
    alone = attempt.again(package_only=True)
    written = {
        r.storage for launch in alone.launches if launch.from_package for r in launch.regions
    }
    written -= {storage_of(x) for x in tensors_in(alone.given)}
    candidates = on_the_cpu([x for x in alone.sandbox.wholes if storage_of(x) in written])

    def is_among_them(position: int, want: Tensor) -> bool:
        fitting = (x.reshape(want.shape) for x in candidates if x.numel() == want.numel())
        return any(not attempt.tolerance.differs(position, x).any() for x in fitting)

    return all(is_among_them(*output) for output in enumerate(attempt.expected))
