"""Which inputs are tried, and in what order: what is likeliest to matter comes first."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from ..._hooks.arithmetic import HALF_SUM
from ..._hooks.liberties import PHASES
from .attempt import Attempt
from .dimensions import ExampleFamily
from .examiner import Examiner
from .expected import exactly, same_bits
from .growth import Grower
from .outcome import on_the_cpu
from .spec import Example
from .tensor_source import LAYOUTS, other_number
from .tolerance import HALVES
from .trace import Site
from .trials import ORDINARY, LessonFamily, Sizes, Style, Trial, layout_of

_ROUND_SIZES = (16, 64, 128, 256)
_LONG_SUM = 130  # blocks: enough for a half-precision sum to drift well past its rounding
_USUAL_BLOCK = 128
_WORK_OF_A_CONFIG = 0.15
_VALUES = {"large": 4, "negative": 3, "tiny": 2}  # and how many arguments get them, one at a time


def try_the_cases(examiner: Examiner) -> None:
    for number, case in enumerate(examiner.exercise.cases):
        if not case.compiled_only or examiner.device.type == "cuda":
            attempt = examiner.run(trial := Trial(case.label, number))
            if attempt and number == 0 and examiner.exercise.needs_kernel:
                examiner.run_again(trial, attempt)


def try_other_garbage(examiner: Examiner) -> None:
    """A single undefined lane holds one kind at a time, and a maximum hides two of the three."""
    tried: set[Site | None] = set()
    for trial, attempt in sorted(examiner.passed, key=lambda pair: pair[1].work):
        if not attempt.garbage_sites <= tried:
            tried |= attempt.garbage_sites
            for phase in range(1, PHASES):
                examiner.run(replace(trial, setting=replace(trial.setting, garbage_phase=phase)))


def try_configs(examiner: Examiner, grower: Grower | None) -> None:
    """Each config that a tuner might choose, and the reruns with which it chooses."""
    tuned = [(t, a) for t, a in examiner.passed if any(x.config_count > 1 for x in a.launches)]
    if not tuned:
        return
    count = max(launch.config_count for _, attempt in tuned for launch in attempt.launches)
    examiner.budget += min(count * _WORK_OF_A_CONFIG, 2 * examiner.most_work)
    first = tuned[0][0]
    largest = max(tuned, key=lambda pair: (pair[0].case is not None, pair[1].work))[0]
    examiner.run(replace(first, setting=replace(first.setting, while_tuning=True)))
    for config in range(1, count):
        if grower and grower.family.steps:
            grower.try_config(config)
        else:
            examiner.run(replace(largest, setting=replace(largest.setting, config=config)))


def try_a_lessons_sizes(examiner: Examiner, family: LessonFamily) -> None:
    base = examiner.run(family.trial("less than one block", family.small, ORDINARY))
    if base is None:
        return try_configs(examiner, None)
    grower = Grower(examiner, family, family.small, base)
    for dimension in family.steps:
        grower.stretch(dimension)
    try_configs(examiner, grower)
    grower.run("the least sizes", family.least)
    # The statement's dtypes and strides are those of its cases, which may fit in a single block.
    cases = [case.make() for case in examiner.exercise.cases]
    looks = {tuple(map(layout_of, args)): i for i, args in reversed(list(enumerate(cases)))}
    for case in sorted(looks.values()):
        grower.outgrow("more than one block each way", 0.25, style=Style(like=case))
    grower.reach_a_second_group()
    grower.stretch_further()
    halves = (i for i in sorted(looks.values()) if cases[i][0].dtype == torch.float16)
    grower.fill_the_blocks(
        Style(like=next((i for i in halves if cases[i][0].is_contiguous()), None))
    )
    grower.try_widths_between()
    for dimension, size in family.far.items():
        sizes = {**family.small, dimension: size}
        examiner.require_a_launch(family.trial(f"a very large {dimension}", sizes, ORDINARY))
    grower.outrun_the_grid()
    grower.cross_what_is_left(family.least)


def try_variants(examiner: Examiner, family: ExampleFamily, example: Example) -> None:
    started = _start(examiner, family) if example.vary or example.sizes else None
    if started is None:
        return try_configs(examiner, None)
    grower, vary = Grower(examiner, family, *started), example.vary
    halves = HALVES if "dtypes" in vary and family.dtype in (torch.float32, torch.float64) else ()
    floats = [i for i, x in family.tensors.items() if x.is_floating_point() and "values" in vary]
    layouts = [layout for layout in LAYOUTS if "strides" in vary]

    for dimension, sizes in family.given.items():
        for size in sizes:
            grower.run(f"{dimension} = {size}", {dimension: size}, dimension)
    for half in halves:
        grower.run("half precision", {}, "dtypes", Style(half), any_dtype=True)
    for dtype in (None, *halves[:1]):
        _try_values(grower, floats, dtype)
    _try_views(grower, family, layouts)
    for position in _numbers_that_matter(grower.base) if "values" in vary else ():
        name = examiner.exercise.parameters[position]
        grower.run(f"another {name}", {}, "values", Style(values={position: "other"}))
    for dimension, step in family.steps.items():
        grower.run(f"the least {dimension}", {dimension: step}, dimension)
    for dimension in family.steps:
        grower.stretch(dimension)
    try_configs(examiner, grower)
    if family.steps:
        grower.outgrow("more than one block each way", 0.2)
        grower.fill_the_blocks()
        _try_it_all_past_one_block(grower, family, floats, layouts, halves)
    _try_the_edges_of_blocks(grower)
    grower.reach_a_second_group()
    grower.stretch_further(beyond=_USUAL_BLOCK)  # one kernel of several may loop only there
    _try_rising_values(grower, floats)
    _try_long_sums(grower, family, floats, halves)
    grower.stretch_further()
    grower.try_widths_between()
    grower.outrun_the_grid()


def _start(examiner: Examiner, family: ExampleFamily) -> tuple[Sizes, Attempt] | None:
    """The smallest ordinary input that the launcher takes."""

    def run(label: str, sizes: Sizes, topic: str = "") -> Attempt | None:
        return examiner.run(replace(family.trial(label, sizes, ORDINARY), topic=topic))

    sizes = family.small
    base = run("small, odd sizes" if family.steps else "other values", sizes)
    if base is None and family.steps:
        sizes = family.original
        for dimension in sorted(family.steps, key=lambda name: -family.original[name]):
            for size in (family.small[dimension], *_ROUND_SIZES):
                if size >= sizes[dimension]:
                    break
                smaller, too_large = {**sizes, dimension: size}, len(examiner.too_large)
                attempt = run(f"a smaller {dimension}", smaller, dimension)
                if attempt or len(examiner.too_large) > too_large:
                    sizes, base = smaller, attempt
                    del examiner.too_large[too_large:]
                    break
        base = base or run("other values", sizes)
    return None if base is None else (sizes, base)


def _try_values(grower: Grower, floats: list[int], dtype: torch.dtype | None) -> None:
    names = grower.examiner.exercise.parameters
    # Far from 1, a gradient that comes from rounded results can be all rounding error.
    is_half = (dtype or grower.base.dtype) in HALVES
    setting: dict[str, Any] = {"gradients": not is_half, "any_dtype": bool(dtype)}
    for values, count in {"large": 4}.items() if dtype else _VALUES.items():
        for i in floats[:count]:
            style = Style(dtype, values={i: values})
            grower.run(f"{values} values in {names[i]}", {}, "values", style, **setting)


def _numbers_that_matter(base: Attempt) -> Iterator[int]:
    """The Python floats on which the reference depends. It says nothing about the others."""
    for position, number in enumerate(base.args):
        if type(number) is float:
            args = [*base.args[:position], other_number(number), *base.args[position + 1 :]]
            with contextlib.suppress(Exception):
                outcomes = (exactly(base.exercise, x, ()) for x in (base.args, args))
                before, after = (on_the_cpu(x.parts(["returned", "mutated"])) for x in outcomes)
                if not all(map(same_bits, before, after)):
                    yield position


def _with_room_for(layout: str, family: ExampleFamily) -> list[int]:
    return [i for i, x in family.tensors.items() if x.ndim >= LAYOUTS[layout]]


def _try_views(grower: Grower, family: ExampleFamily, layouts: list[str]) -> None:
    exercise = grower.examiner.exercise
    for layout in layouts:
        for i in _with_room_for(layout, family):
            label = f"{exercise.parameters[i]} as a {layout} view"
            grower.run(label, {}, "strides", Style(layouts={i: layout}))
    if layouts and exercise.gradients:
        grower.run("a view as the incoming gradient", {}, "strides", strided_gradient=True)


def _try_it_all_past_one_block(
    grower: Grower,
    family: ExampleFamily,
    floats: list[int],
    layouts: list[str],
    halves: Sequence[torch.dtype],
) -> None:
    """There a sum is carried on, a running maximum must keep up, and a pointer moves by its stride."""
    for dtype in halves[:1]:
        grower.outgrow("half precision", 0.1, "dtypes", Style(dtype), any_dtype=True)
    for i in floats[:1]:
        label = f"large values in {grower.examiner.exercise.parameters[i]}"
        style = Style(values={i: "large"})
        grower.outgrow(label, 0.1, "values", style, gradients=family.dtype not in HALVES)
    for layout in layouts:
        if positions := _with_room_for(layout, family):
            style = Style(layouts=dict.fromkeys(positions, layout))
            grower.outgrow(f"{layout} views", 0.1, "strides", style)


def _try_the_edges_of_blocks(grower: Grower) -> None:
    for dimension, block in grower.blocks.items():
        for steps in (block - 1, block, block + 1) if block > 2 else (2,):
            sizes = {dimension: grower.size(dimension, steps)}
            grower.run(f"about one block along {dimension}", sizes, dimension)


def _try_long_sums(
    grower: Grower, family: ExampleFamily, floats: list[int], halves: Sequence[torch.dtype]
) -> None:
    """A half-precision sum drops small terms that follow a large one, and drifts on equal ones."""
    dtype = next(iter(halves), None)
    if not floats or (dtype or grower.base.dtype) not in HALVES:
        return
    launches = (launch for _, attempt in grower.examiner.passed for launch in attempt.launches)
    adds_in_half = any(HALF_SUM in launch.arithmetic for launch in launches)
    setting: dict[str, Any] = {"any_dtype": bool(dtype), "gradients": adds_in_half}
    equal = dict.fromkeys(floats, "equal")
    for dimension in dict.fromkeys([*grower.looped, *grower.spread * adds_in_half]):
        sizes = {dimension: grower.past(dimension, _LONG_SUM, grower.looped.get(dimension))}
        grower.run(
            "a long sum of equal values", sizes, "values", Style(dtype, {}, equal), **setting
        )
        for i in [i for i in floats if family.original[dimension] in family.tensors[i].shape][:1]:
            style = Style(dtype, values=equal | {i: "spiked"})
            grower.run(
                "a long sum of small values after a large one", sizes, "values", style, **setting
            )


def _try_rising_values(grower: Grower, floats: list[int]) -> None:
    """Each turn of a loop then brings a new maximum, which random values leave to luck."""
    for i, dimension in itertools.product(floats[:1], grower.looped):
        label = f"rising values in {grower.examiner.exercise.parameters[i]}"
        sizes = {dimension: grower.past(dimension, 2, grower.looped[dimension])}
        grower.run(label, sizes, "values", Style(values={i: "rising"}), gradients=False)
