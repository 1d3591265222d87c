"""`check`, `assert_correct` and `Exercise`."""

import keyword
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .._display.stopping import stoppable
from .._display.waiting import working
from .._hooks.decorators import is_decorated
from ._checker import spec
from ._checker.report import Report
from ._checker.stages import run_stages
from ._checker.worker import SECONDS_TO_INTERPRET
from ._options import Options, exercise_from, mistakes_from


def check(
    fn: Callable[..., Any], reference: Callable[..., Any], inputs: Sequence[Any], **options: Any
) -> Report:
    """Judge the launcher `fn` against `reference`, show the verdict, and return the report.

    `inputs` is a tuple of example arguments, on any device. From it the checker makes other sizes,
    views, large and tiny values, and half precision. Equal sizes are taken to be one dimension.

    kwargs: keyword arguments for both functions. Tensors among them are varied too.
    cases: more tuples like `inputs`, used as they are.
    sizes: what to try in place of a size of the example, as in {64: [16, 128]}. An empty list holds
        that size fixed. A plain list is tried for every dimension.
    vary: which of "sizes", "strides", "values" and "dtypes" may differ from the example. All may.
    mutates: the arguments, by position or name, that `fn` may write to.
    dtypes: the outputs' dtypes, where they are not the reference's.
    gradients: True to compare every floating-point argument's gradient, or those listed.
    allows_torch: whether PyTorch may do some of the arithmetic in the launcher.
    max_launches: the most kernels that one call may launch.
    """
    report = _judge(fn, reference, inputs, options)
    with stoppable():
        report._show(whole=True)
    return report


def assert_correct(
    fn: Callable[..., Any], reference: Callable[..., Any], inputs: Sequence[Any], **options: Any
) -> None:
    """As `check`, but silent if it passes. Otherwise it raises AssertionError with the report."""
    __tracebackhide__ = True
    report = _judge(fn, reference, inputs, options)
    if not report.passed:
        raise AssertionError(str(report))


def _judge(fn: Any, reference: Any, inputs: Any, options: dict[str, Any]) -> Report:
    if is_decorated(fn):
        raise TypeError(
            "fn must be the launcher, which calls kernel[grid](...), and not the kernel"
        )
    with working(f"checking {getattr(fn, '__name__', 'the launcher')}"):
        exercise = exercise_from(None, fn, reference, inputs, Options.of(options))
        report = run_stages(lambda: exercise, fn, 2 * SECONDS_TO_INTERPRET)
    report._unchecked, report._usual_gaps = report._unchecked + report._usual_gaps, []
    return report


class Exercise:
    """An exercise of your own, which `course.check` and `ffn-tutorial grade --exercises` take.

    `name` is the function that a student defines. The options are those of `check`, and:

    mistakes: tuples of (cause, sentence, formula), with a hint as a fourth item if you like. An
        answer that gives what `formula` does is told `sentence`.

    An answer must take every input that the checker makes, so `vary` and `sizes` should say no more
    than the exercise's statement does.
    """

    def __init__(
        self, name: str, reference: Callable[..., Any], inputs: Sequence[Any], **options: Any
    ) -> None:
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise ValueError(f"name must be the name of the function to define, got {name!r}")
        self.name = name
        mistakes = options.pop("mistakes", ())
        exercise = exercise_from(name, None, reference, inputs, Options.of(options, "mistakes"))
        mistakes, example = mistakes_from(mistakes, exercise), exercise.cases[0].make
        self._spec = replace(exercise, mistakes=mistakes, realistic=spec.Workload(example))

    def _find(self) -> spec.Exercise:
        return self._spec

    def __repr__(self) -> str:
        return f"Exercise({self.name!r})"
