"""Symptoms that show when the function is run again, with one thing about its input changed."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..._hooks.overrides import without_overrides
from .._compare import finite_part
from .attempt import Attempt
from .patterns import is_close
from .report import Finding
from .variants import is_real, is_right_on, mild, retry, with_values

_LARGE, _TINY = 8.0, 1e-2


def reads_uninitialised_memory(attempt: Attempt) -> Finding | None:
    """Right if each new tensor, which the checker fills with NaN, holds zeros."""
    from ..._hooks.launches import observe_launches

    if not attempt.output.isnan().any():
        return None
    cleared = set()

    @contextlib.contextmanager
    def clear(function: Any, arguments: dict[str, Any]) -> Iterator[None]:
        with without_overrides():
            for name, x in arguments.items():
                if is_real(x) and x.isnan().all():
                    x.detach().zero_()
                    cleared.add(name)
        yield

    with observe_launches(clear):
        is_cured = is_right_on(attempt, attempt.args)
    reads = [a for a in attempt.accesses if a.kind != "store" and a.region.name in cleared]
    if not is_cured or not reads:
        return None
    return Finding(
        "uninitialised-memory",
        f"The kernel adds to `{reads[0].region.name}`, or reads it, before anything has set it.",
        "What does torch.empty hold? The checker fills it with NaN, where a GPU leaves old values.",
        str(reads[0].line or ""),
    )


def _own_launches(attempt: Attempt) -> list[tuple[str, dict[str, int | float]]]:
    return [(x.kernel, x.constants) for x in attempt.launches if not x.from_package]


def fine_in_fp32(attempt: Attempt) -> Finding | None:
    """A launcher may choose other tiles for fp32, and then the dtype is not all that changed."""

    def is_narrow(x: Any) -> bool:
        return is_real(x) and x.element_size() < 4

    if not any(map(is_narrow, attempt.args)):
        return None
    wide = retry(attempt, [x.float() if is_narrow(x) else x for x in attempt.args])
    if wide is None or not wide.values_are_right or _own_launches(wide) != _own_launches(attempt):
        return None
    harm = "loses digits" if attempt.output.isfinite().all() else "overflows"
    return Finding(
        "half-precision-arithmetic",
        f"The same values work in fp32, so a step that is done in half precision {harm}.",
        "fp16 keeps three digits, and ends at 65,504. Follow the dtype from each load to the store.",
    )


def _largest(x: Tensor) -> float:
    return float(finite_part(x.detach().double()).abs().max())


def large_values(attempt: Attempt) -> Finding | None:
    if not any(is_real(x) and _largest(x) > _LARGE for x in attempt.args):
        return None
    if not is_right_on(attempt, with_values(attempt.args, lambda x: x / max(1.0, _largest(x)))):
        return None
    if not attempt.output[attempt.wrong].isfinite().all():
        return Finding(
            "overflow",
            "Large inputs give NaN or infinity, and the same inputs scaled down are right: a step "
            "overflows, or shrinks to 0 and is divided by.",
            "In fp32, exp(89) is infinite and exp(-104) is 0. Both inf / inf and 0 / 0 are NaN. "
            "Can the formula be arranged so that no step grows that far?",
        )
    if is_close(attempt):
        return Finding(
            "precision-lost",
            "The result loses precision on large inputs, and is right for the same inputs scaled down.",
            "A float keeps a fixed number of digits, so a small number that is added to a large one "
            "loses its last ones, and subtracting the large one later does not bring them back. "
            "Can the large numbers cancel first?",
        )
    return Finding(
        "wrong-for-large-values",
        "The result is wrong for large inputs, and right for the same inputs scaled down.",
        "Does a fixed number stand in for infinity? Does a step overflow, or is a value clamped?",
    )


def infinite_values(attempt: Attempt) -> Finding | None:
    if not any(is_real(x) and x.isinf().any() for x in attempt.args):
        return None
    finite = with_values(attempt.args, lambda x: torch.where(x.isinf(), 30 * x.sign(), x))
    if not is_right_on(attempt, finite):
        return None
    return Finding(
        "wrong-for-infinities",
        "The result is wrong when an input holds an infinity, and right with a finite value there.",
        "inf - inf and 0 * inf are both NaN. Follow one infinite value through each step.",
    )


def tiny_values(attempt: Attempt) -> Finding | None:
    def has_a_tiny_row(x: Any) -> bool:
        return is_real(x) and bool((x.detach().double().abs() < _TINY).all(-1).any())

    if not any(map(has_a_tiny_row, attempt.args)):
        return None
    lifted = with_values(attempt.args, lambda x: torch.where(x.abs() < 1, x + 2, x))
    if not is_right_on(attempt, lifted):
        return None
    return Finding(
        "wrong-for-small-values",
        "The result is wrong for inputs at or near zero, and right for larger ones.",
        "Is something divided by zero? Is a small term, such as an eps, missing or out of place?",
    )


def nan_from_zeros(attempt: Attempt) -> Finding | None:
    return tiny_values(attempt) if attempt.output[attempt.wrong].double().isnan().all() else None


def positive_values(attempt: Attempt) -> Finding | None:
    negative = with_values(attempt.args, lambda x: torch.where(x.isfinite(), -x.abs(), x))
    if not _is_right_and_not_trivially(attempt, negative):
        return None
    return Finding(
        "wrong-for-positive-values",
        "The result is wrong when inputs are positive, and right when they are all made negative.",
        "Follow a positive value through each step. Does it meet an abs, a minimum or a branch?",
    )


def _is_right_and_not_trivially(attempt: Attempt, args: list[Any]) -> bool:
    again = retry(attempt, args)
    if again is None or not again.values_are_right:
        return False
    want = again.expected[attempt.which].double()
    return bool(want.isfinite().all()) and want.unique().numel() > min(2, want.numel() - 1)


def input_misused(attempt: Attempt) -> Finding | None:
    """Right once one of the lesser inputs, such as a bias or a weight, has no effect."""
    cures: dict[str, str] = {}
    for place, (name, x) in enumerate(zip(attempt.exercise.parameters, attempt.args, strict=False)):
        for word, value in (
            (("0", 0.0), ("1", 1.0)) if place and (is_real(x) or type(x) is float) else ()
        ):
            neutral = torch.full_like(x, value) if is_real(x) else value
            args = [*attempt.args[:place], neutral, *attempt.args[place + 1 :]]
            if _is_right_and_not_trivially(attempt, args):
                cures.setdefault(name, word)
    if len(cures) != 1:
        return None
    [(name, word)] = cures.items()
    return Finding(
        "input-misused",
        f"The result is right when `{name}` is {word}, so look at each step that it has a part in.",
        f"Follow `{name}` from the launcher to the store, and compare each step with the formula.",
    )


def negative_values(attempt: Attempt) -> Finding | None:
    positive = with_values(attempt.args, lambda x: torch.where(x.isfinite(), x.abs(), x))
    has_negatives = any(is_real(x) and (finite_part(x.double()) < 0).any() for x in attempt.args)
    if not has_negatives or not is_right_on(attempt, positive):
        return None
    return Finding(
        "wrong-for-negative-values",
        "The result is wrong when inputs are negative, and right when they are all made positive.",
        "Follow a negative value through each step. Does it meet a root, a maximum, or a padding of 0?",
    )


def input_ignored(attempt: Attempt) -> Finding | None:
    """Changing one input changes the right result, and not this one."""
    if not attempt.output.isfinite().any():
        return None
    which, others, ignored = attempt.which, mild(attempt.args), []
    for place, (name, x) in enumerate(zip(attempt.exercise.parameters, attempt.args, strict=False)):
        if not is_real(x) and type(x) is not float:
            continue
        other = others[place] if is_real(x) else 2 * x + 1
        again = retry(attempt, [*attempt.args[:place], other, *attempt.args[place + 1 :]])
        if again is None or len(again.outputs) != len(attempt.outputs):
            continue
        should_change = not _same(again.expected[which], attempt.expected[which], rtol=0.01)
        if should_change and _same(again.outputs[which], attempt.output, rtol=0):
            ignored.append(name)
    if not ignored:
        return None
    return Finding(
        "input-ignored",
        f"Changing `{'` or `'.join(ignored)}` has no effect on the result, and it should have.",
        "Follow that input from the launcher to the store. Where does the trail end?",
    )


def _same(a: Tensor, b: Tensor, rtol: float) -> bool:
    return a.shape == b.shape and torch.allclose(a.double(), b.double(), rtol, 0, equal_nan=True)
