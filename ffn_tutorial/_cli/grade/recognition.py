"""Which lesson a submission is, going by the functions that it defines and never by its name."""

import re
from collections.abc import Iterable, Sequence

from ...course._lessons import exercises_by_lesson
from ...testing._checker.spec import Exercise


class OtherLesson(ValueError):
    """It is not the lesson that was set."""


def defines(cell: str, name: str) -> bool:
    """Found in the text, so that a cell with a syntax error still shows what it was for."""
    pattern = rf"^[ \t]*(def|class)\s+{name}\b|^{name}\s*="
    return name in cell and re.search(pattern, cell, re.M) is not None


def _as_set(lesson: Sequence[Exercise], code: str) -> list[Exercise]:
    """A notebook from before an exercise was replaced is marked on the one that it was given."""

    def mentions(exercise: Exercise) -> bool:
        return defines(code, exercise.name) or f'check("{exercise.name}"' in code

    return [
        e.replaces if e.replaces and mentions(e.replaces) and not mentions(e) else e for e in lesson
    ]


def exercises_of(lesson: str, assigned: Sequence[str], code: str = "") -> list[Exercise]:
    """An assigned exercise takes the place of a lesson's of the same name."""
    exercises = _as_set(exercises_by_lesson().get(lesson, []), code)
    return [e for e in exercises if e.name not in assigned and e.function not in assigned]


def recognise(
    cells: Iterable[str], assigned: Sequence[str] = (), wanted: str | None = None
) -> tuple[str, list[str]]:
    """The lesson that most of the functions belong to, or "". Then its exercises, and `assigned`.

    Some lessons give, ready made, a function that is an exercise of another. So it is the `wanted`
    lesson only if no other has more functions in it, or if it defines most of that lesson's.
    """
    code = "\n".join(cells)
    lessons = {number: exercises_of(number, assigned, code) for number in exercises_by_lesson()}
    functions = {number: {e.function for e in lesson} for number, lesson in lessons.items()}
    defined = {number: sum(defines(code, f) for f in names) for number, names in functions.items()}
    best = max(defined, key=defined.__getitem__)
    if not defined[best] and not assigned:
        raise ValueError("it defines no exercise function of any lesson")
    if wanted and defined[wanted] < defined[best] and 2 * defined[wanted] <= len(functions[wanted]):
        raise OtherLesson(f"it is lesson {best}, and not lesson {wanted}")
    lesson = wanted or (best if defined[best] else "")
    return lesson, [*(exercise.name for exercise in lessons.get(lesson, [])), *assigned]
