"""Whether a GPU's compiler would accept the learner's kernels, on a machine with no GPU.

The interpreter runs much that cannot be compiled, such as a loop that changes a variable's dtype.
The compiler's first stage finds those in milliseconds. The later stages run only for a tile that
may be too large for any GPU.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._hooks.compiler import came_from_compiling, first_stage_only, shared_memory_limited
from ..._hooks.guard import ApiMoved
from ..._hooks.offline import TARGETS, compile_only
from .attempt import Attempt
from .errors import INTERPRETER_LIMIT, explain_error
from .refusals import describe_error, is_too_large_for_a_gpu
from .report import Finding
from .reproduce import describe_trial
from .spec import Exercise
from .trace import Launch
from .trials import Trial

# The roomiest GPU, and the roomiest of those that keep one stage fewer in shared memory.
_ROOMIEST = ("sm_90", "sm_80")
_SURELY_FITS = 200_000
_USUAL_STAGES = 3


def has_large_tiles(attempt: Attempt) -> bool:
    return any(_most_shared_memory(launch) > _SURELY_FITS for launch in attempt.launches)


def _most_shared_memory(launch: Launch) -> float:
    """A copy of each tile that is loaded, for each stage."""
    tiles = [a for a in launch.accesses if a.kind == "load" and a.offsets.ndim > 1]
    sizes = {tile.site: tile.offsets.size * tile.region.itemsize for tile in tiles}
    return sum(sizes.values()) * launch.constants.get("num_stages", _USUAL_STAGES)


def find_compile_error(
    device: torch.device,
    find: Callable[[], Exercise],
    function: Any,
    trials: Sequence[Trial],
    with_large_tiles: Sequence[Trial] = (),
) -> tuple[Finding | None, list[str]]:
    """The error, if there is one, and the inputs that the kernel may fairly not compile for."""
    exercise, gaps = find(), {}
    may_refuse = exercise.example is not None and exercise.example.may_refuse

    def compile_for(trial: Trial) -> Attempt:
        """No kernel runs, so whatever needs a kernel's result may fairly fail."""
        attempt = Attempt(exercise, function, trial.arguments(exercise), device, trial.setting)
        if isinstance(attempt.error, ApiMoved):  # the report will say that compiling went unchecked
            raise attempt.error
        return attempt

    def finding_for(trial: Trial, attempt: Attempt) -> Finding:
        assert attempt.error is not None
        finding = explain_error(attempt.error)
        describe_trial(finding, exercise, trial, attempt.args)
        return finding

    with first_stage_only(), compile_only(_ROOMIEST[0]):
        for trial in trials:
            attempt = compile_for(trial)
            if attempt.error is None or not came_from_compiling(attempt.error):
                continue
            finding = finding_for(trial, attempt)
            if finding.cause == INTERPRETER_LIMIT:
                raise RuntimeError(finding.evidence)
            if not may_refuse or trial.style.dtype is None:
                return finding, []
            gaps[
                f"{trial.style.dtype}, which does not compile: {describe_error(attempt.error)}"
            ] = 0

    def overflows(trial: Trial, target: str) -> Attempt | None:
        with shared_memory_limited(TARGETS[target].shared_memory), compile_only(target):
            attempt = compile_for(trial)
        return attempt if attempt.error and is_too_large_for_a_gpu(attempt.error) else None

    for trial in _one_of_each_kind(exercise, with_large_tiles):
        if (too_large := overflows(trial, _ROOMIEST[0])) and overflows(trial, _ROOMIEST[1]):
            finding = finding_for(trial, too_large)
            finding.sentence = "The tile needs more shared memory than any GPU gives one program."
            return finding, []
    return None, list(gaps)


def _one_of_each_kind(exercise: Exercise, trials: Sequence[Trial]) -> list[Trial]:
    """For each dtype, the contiguous input with the roundest sizes."""
    best: dict[tuple[torch.dtype, ...], tuple[float, Trial]] = {}
    for trial in trials:
        tensors = [x for x in trial.arguments(exercise) if isinstance(x, torch.Tensor)]
        roundness = sum(size % 16 == 0 for x in tensors if x.is_contiguous() for size in x.shape)
        dtypes = tuple(x.dtype for x in tensors)
        if dtypes not in best or roundness > best[dtypes][0]:
            best[dtypes] = roundness, trial
    return [trial for _, trial in best.values()]
