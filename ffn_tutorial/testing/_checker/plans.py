"""Which inputs are tried, and in what order: what is likeliest to matter comes first."""

from dataclasses import replace

import torch

from ..._hooks.arithmetic import HALF_SUM
from .._compare import finite_part, rms
from .attempt import Attempt, Setting
from .dimensions import ExampleFamily
from .examiner import Examiner
from .growth import Grower
from .tensor_source import LAYOUTS
from .spec import Example
from .tolerance import HALVES
from .trials import Family, Sizes, Style, Trial, layout_of

_ROUND_SIZES = (16, 64, 128, 256)
_LONG_SUM = 130  # blocks: enough for a half-precision sum to drift well past its rounding
_WORK_OF_A_CONFIG = 0.15


def try_the_cases(examiner: Examiner) -> None:
    for number, case in enumerate(examiner.exercise.cases):
        if not case.compiled_only or examiner.device.type == "cuda":
            examiner.run(Trial(case.label, number))


def try_configs(examiner: Examiner, grower: Grower | None) -> None:
    """Each config that a tuner might choose, and the reruns with which it chooses."""
    tuned = [(t, a) for t, a in examiner.passed if any(x.configs > 1 for x in a.launches)]
    if not tuned:
        return
    count = max(launch.configs for _, attempt in tuned for launch in attempt.launches)
    examiner.budget += min(count * _WORK_OF_A_CONFIG, 2 * examiner.most_work)
    first = tuned[0][0]
    largest = max(tuned, key=lambda pair: (pair[0].case is not None, pair[1].work))[0]
    examiner.run(replace(first, setting=replace(first.setting, while_tuning=True)))
    for config in range(1, count):
        if grower and grower.family.steps:
            grower.try_config(config)
        else:
            examiner.run(replace(largest, setting=replace(largest.setting, config=config)))


def try_a_lessons_sizes(examiner: Examiner, family: Family) -> None:
    base = examiner.run(family.trial("less than one block", family.small, Style()))
    if base is None:
        return try_configs(examiner, None)
    grower = Grower(examiner, family, family.small, base)
    for dimension in family.steps:
        grower.stretch(dimension)
    try_configs(examiner, grower)
    grower.reach_a_second_group()
    # The statement's dtypes and strides are those of its cases, which may fit in a single block.
    cases = [(trial.case, a) for trial, a in examiner.passed if trial.case is not None]
    looks = {tuple(map(layout_of, attempt.args)): case for case, attempt in reversed(cases)}
    for case in sorted(looks.values()):
        grower.run("more than one block each way", grower.outgrown, style=Style(like=case))
    grower.run("sizes of 1", dict.fromkeys(family.steps, 1))
    halves = (c for c, a in cases if a.dtype in HALVES and a.args[0].is_contiguous())
    grower.fill_the_blocks(Style(like=next(halves, None)))
    grower.turn_every_loop()


def try_variants(examiner: Examiner, family: ExampleFamily, example: Example) -> None:
    started = _start(examiner, family) if example.vary or example.sizes else None
    if started is None:
        return try_configs(examiner, None)
    grower = Grower(examiner, family, *started)
    for dimension, sizes in family.given.items():
        for size in sizes:
            grower.run(f"{dimension} = {size}", {dimension: size}, dimension)
    for dimension in family.steps:
        grower.stretch(dimension)
    try_configs(examiner, grower)
    floats = [i for i, x in family.tensors.items() if x.is_floating_point()]
    halves = HALVES if "dtypes" in example.vary and family.dtype in _WIDE else ()
    if "values" in example.vary:
        _try_values(grower, family, floats, halves[:1])
    if "strides" in example.vary:
        _try_strides(grower, family)
    for dimension, step in family.steps.items():
        grower.run(f"the least {dimension}", {dimension: step}, dimension)
    if family.steps:
        grower.run("more than one block each way", grower.outgrown)
        grower.fill_the_blocks()
    for dtype in halves:
        style, setting = Style(dtype), Setting(any_dtype=True)
        grower.run("half precision", grower.outgrown, "dtypes", style, setting)
    grower.reach_a_second_group()
    if "values" in example.vary:
        _try_long_sums(grower, floats)
    for dimension, block in grower.blocks.items():
        for steps in (block - 1, block, block + 1) if block > 2 else (2,):
            sizes = {dimension: grower.size(dimension, steps)}
            grower.run(f"about one block along {dimension}", sizes, dimension)
    if "strides" in example.vary:
        _try_strides_together(grower, family)
    grower.turn_every_loop()


_WIDE = (torch.float32, torch.float64)


def _start(examiner: Examiner, family: ExampleFamily) -> tuple[Sizes, Attempt] | None:
    """The smallest ordinary input that the launcher takes."""

    def run(label: str, sizes: Sizes, topic: str = "") -> Attempt | None:
        return examiner.run(replace(family.trial(label, sizes, Style()), topic=topic))

    sizes = family.small
    base = run("small, odd sizes" if family.steps else "other values", sizes)
    if base is None and family.steps:
        sizes = family.original
        for dimension in sorted(family.steps, key=lambda name: -family.original[name]):
            rounder = [size for size in _ROUND_SIZES if size < sizes[dimension]]
            for size in (family.small[dimension], *rounder):
                smaller, refusals = {**sizes, dimension: size}, len(examiner.refused)
                too_large = len(examiner.too_large)
                attempt = run(f"a smaller {dimension}", smaller, dimension)
                if attempt or (
                    len(examiner.too_large) > too_large and len(examiner.refused) == refusals
                ):
                    sizes, base = smaller, attempt
                    break
        base = base or run("other values", sizes)
    if base is None:
        return None
    usual = tuple(float(rms(finite_part(x.double())).nan_to_num()) for x in base.expected)
    base.setting = replace(base.setting, usual_sizes=usual)
    return sizes, base


def _try_values(
    grower: Grower, family: ExampleFamily, floats: list[int], halves: tuple[torch.dtype, ...]
) -> None:
    names = grower.examiner.exercise.parameters
    sizes = grower.past_the_blocks(0)
    for dtype in (None, *halves):
        # Far from 1, a gradient from rounded results can be all rounding error.
        is_half = (dtype or family.dtype) in HALVES
        setting = Setting(gradients=not is_half, any_dtype=dtype is not None)
        for values in ("large", "negative"):
            for i in floats[:4] if values == "large" or dtype is None else ():
                style = Style(dtype, values={i: values})
                grower.run(f"{values} values in {names[i]}", sizes, "values", style, setting)
    for i in floats[:2]:
        setting = Setting(gradients=family.dtype not in HALVES)
        grower.run(
            f"tiny values in {names[i]}", sizes, "values", Style(values={i: "tiny"}), setting
        )
    # A running maximum must be right when it comes in a late block, and in an early one.
    for i in floats[:1] if grower.blocks else ():
        style, setting = Style(values={i: "large"}), Setting(gradients=family.dtype not in HALVES)
        grower.run(
            f"large values in {names[i]}", grower.past_the_blocks(1), "values", style, setting
        )


def _layouts_for(family: ExampleFamily, layout: str) -> dict[int, str]:
    return {i: layout for i, x in family.tensors.items() if x.ndim >= LAYOUTS[layout]}


def _try_strides(grower: Grower, family: ExampleFamily) -> None:
    names = grower.examiner.exercise.parameters
    for layout in LAYOUTS:
        for i in _layouts_for(family, layout):
            if layout != "padded" or family.tensors[i].ndim > 1:
                style = Style(layouts={i: layout})
                grower.run(f"{names[i]} as a {layout} view", {}, "strides", style)
    if grower.examiner.exercise.gradients:
        setting = Setting(strided_gradient=True)
        grower.run("a view as the incoming gradient", {}, "strides", setting=setting)


def _try_strides_together(grower: Grower, family: ExampleFamily) -> None:
    """Past one block, where a pointer has to move on by its stride."""
    for layout in LAYOUTS if grower.blocks else ():
        if layouts := _layouts_for(family, layout):
            style = Style(layouts=layouts)
            grower.run(f"{layout} views", grower.past_the_blocks(1), "strides", style)


def _try_long_sums(grower: Grower, floats: list[int]) -> None:
    """Equal terms all round the same way, so a sum that is kept in half precision drifts."""
    passed = grower.examiner.passed
    seen = (t for t, a in passed if any(HALF_SUM in launch.arithmetic for launch in a.launches))
    if trial := next(seen, None):
        style = Style(trial.style.dtype, values=dict.fromkeys(floats, "equal"))
        for dimension in grower.blocks:
            sizes = {dimension: grower.past_the_blocks(_LONG_SUM)[dimension]}
            grower.run("a long sum of equal values", sizes, "values", style, trial.setting)
