"""Deciding for `@triton.autotune`."""

import contextlib
import copy
import traceback
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from .guard import private_api

_PURPOSE = "choose an autotuned kernel's config"


@contextlib.contextmanager
def tuners_choose(**values: int) -> Iterator[None]:
    """Every tuner runs its first config, with these values in place of that config's own."""
    with private_api("Triton", _PURPOSE):
        from triton.runtime.autotuner import Autotuner

        run = Autotuner.run

    def run_chosen(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        with private_api("Triton", _PURPOSE):
            config = copy.copy(tuner.configs[0])
            config.kwargs = {name: values.get(name, own) for name, own in config.kwargs.items()}
        with mock.patch.object(tuner, "configs", [config]):
            return run(tuner, *args, **kwargs)

    with mock.patch.object(Autotuner, "run", run_chosen):
        yield


@contextlib.contextmanager
def tuners_take(
    index: int,
    rehearse: bool = False,
    before_run: Callable[[dict[str, Any], int], None] = lambda values, count: None,
) -> Iterator[None]:
    """Every tuner runs its config at `index`, or the next that a real tuner would not pass over.

    rehearse: first run it once more, between the same hooks as when a tuner times it.
    before_run: is told the config's values, and how many configs there are.
    """
    with private_api("Triton", _PURPOSE):
        from triton.runtime.autotuner import Autotuner

        run, prune = Autotuner.run, Autotuner.prune_configs

    def run_one(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        tuner.nargs = named = dict(zip(tuner.arg_names, args, strict=False))
        configs = list(prune(tuner, kwargs) if len(tuner.configs) > 1 else tuner.configs)

        def run_with(config: Any) -> Any:
            before_run(config.all_kwargs(), len(configs))
            with mock.patch.object(tuner, "configs", [config]):
                return run(tuner, *args, **kwargs)

        def tune_and_run(config: Any) -> Any:
            if rehearse and len(configs) > 1:
                everything = named | kwargs | config.all_kwargs()
                tuner.pre_hook(everything)
                run_with(config)
                tuner.post_hook(everything, exception=None)
                tuner.pre_hook(everything, reset_only=True)
            return run_with(config)

        first = index % len(configs)
        *earlier, last = configs[first:] + configs[:first]
        for config in earlier:
            try:
                return tune_and_run(config)
            except Exception as error:
                if not _tuner_passes_over(error):
                    raise
        return tune_and_run(last)

    with mock.patch.object(Autotuner, "run", run_one):
        yield


def _tuner_passes_over(error: BaseException) -> bool:
    return type(error).__name__ in ("OutOfResources", "PTXASError") or is_static_assertion(error)


def is_static_assertion(error: BaseException | None) -> bool:
    """Whether a `tl.static_assert` failed, in the compiler or in the interpreter."""
    if error is None:
        return False
    names = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
    interpreted = isinstance(error, AssertionError) and "static_assert" in "".join(names[-1:])
    compiled = type(error).__name__ == "CompileTimeAssertionFailure"
    return interpreted or compiled or is_static_assertion(error.__cause__)


def tune_without_timing() -> None:
    """From now on, every tuner runs its first config."""
    with private_api("Triton", _PURPOSE):
        from triton.runtime.autotuner import Autotuner

        run = Autotuner.run

    def run_first(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        with mock.patch.object(tuner, "configs", tuner.configs[:1]):
            return run(tuner, *args, **kwargs)

    Autotuner.run = run_first
