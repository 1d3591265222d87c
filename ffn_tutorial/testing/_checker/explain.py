"""Why the values are wrong, when no known mistake fits. It needs to know nothing of the kernel."""

import math

from . import patterns, probes
from .attempt import Attempt
from .report import Finding
from .slips.search import find_slip

# The surest and most telling first. Each says only what it has seen to be true.
_EXPLANATIONS = (
    probes.reads_uninitialised_memory,
    probes.fine_in_fp32,
    probes.nan_from_zeros,
    find_slip,
    probes.large_values,
    patterns.all_zeros,
    patterns.input_copied,
    patterns.results_swapped,
    patterns.inputs_swapped,
    patterns.one_chunk_counts,
    patterns.misplaced,
    patterns.scaled,
    probes.input_ignored,
    patterns.all_alike,
    patterns.offset,
    probes.infinite_values,
    probes.tiny_values,
    patterns.part_wrong,
    probes.negative_values,
    probes.positive_values,
    patterns.not_finite,
    patterns.off_by_line,
    patterns.nearly_right,
    probes.input_misused,
)
_BLAMED_ON_MASK_OR_GRID = ("load-out-of-bounds", "store-out-of-bounds", "output-not-written")


def explain_values(attempt: Attempt) -> Finding:
    """For an attempt whose outputs have the right shapes, and hold a wrong value."""
    findings = (explain(attempt) for explain in _EXPLANATIONS)
    return next(filter(None, findings), None) or _where_it_begins(attempt)


def with_its_slip(attempt: Attempt, fault: Finding | None) -> Finding | None:
    """A memory fault, or the slip behind it if the fault's own advice would miss the mark."""
    if fault is None or fault.cause not in _BLAMED_ON_MASK_OR_GRID or attempt.values_are_right:
        return fault
    return find_slip(attempt, memory_fault=True) or fault


def _where_it_begins(attempt: Attempt) -> Finding:
    wrong, error = attempt.wrong, patterns.relative_error(attempt)
    start = f" from {wrong.nonzero()[0].tolist()} on" if wrong.ndim else ""
    size = f", by up to {error:.0%} of the largest right value" if math.isfinite(error) else ""
    advice = 'look at each step with print("x", x): the checker shows what was printed.'
    return Finding(
        "wrong-values",
        f"The result differs from the formula{start}{size}.",
        f"Work out the first wrong value by hand, then {advice}",
    )
