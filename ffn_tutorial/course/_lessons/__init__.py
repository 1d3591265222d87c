"""One folder a lesson, `lNN_name`. Its `exercises.py` lists them as `EXERCISES`, in order."""

import difflib
import functools
import importlib
import pkgutil

from ... import __version__
from ...testing._checker.spec import Exercise


@functools.cache
def exercises_by_lesson() -> dict[str, list[Exercise]]:
    """Keyed by the lesson's number, such as "02"."""
    return {
        name[1:3]: importlib.import_module(f".{name}.exercises", __name__).EXERCISES
        for name in sorted(m.name for m in pkgutil.iter_modules(__path__) if m.ispkg)
    }


def find_exercise(name: str) -> Exercise:
    if not isinstance(name, str):
        raise TypeError(
            f"name must be the exercise's name as a string, or an Exercise, got {type(name).__name__}"
        )
    current = [exercise for lesson in exercises_by_lesson().values() for exercise in lesson]
    known = {e.name: e for exercise in current for e in (exercise, exercise.replaces) if e}
    if name not in known:
        near = difflib.get_close_matches(name, known, n=4, cutoff=0.5)
        advice = f"Did you mean {', '.join(near)}?" if near else f"They are: {', '.join(known)}."
        raise ValueError(
            f"There is no exercise called {name!r}. {advice} If the notebook is newer than this "
            f"ffn_tutorial ({__version__}), upgrade: run `%pip install --no-deps PATH` with the "
            "path of the newer wheel or course folder, then restart the kernel."
        )
    return known[name]
