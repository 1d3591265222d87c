"""Deciding for `@triton.autotune`."""

import contextlib
import copy
from collections.abc import Iterator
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


def tune_without_timing() -> None:
    """From now on, every tuner runs its first config."""
    with private_api("Triton", _PURPOSE):
        from triton.runtime.autotuner import Autotuner

        run = Autotuner.run

    def run_first(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        with mock.patch.object(tuner, "configs", tuner.configs[:1]):
            return run(tuner, *args, **kwargs)

    Autotuner.run = run_first
