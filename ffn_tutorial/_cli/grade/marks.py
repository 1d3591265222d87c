"""What grading finds, and how a student's files add up."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...testing._checker.report import PASSED
from .recognition import exercises_of
from .students import Student
from .submissions import Submission


class Grade(NamedTuple):
    exercise: str  # or "", for what befell the file or one of its cells
    status: str
    reason: str
    mistake: str
    undecided: bool = False  # the checker could not say, as when the code needs a GPU
    details: Sequence[Sequence[str]] = ()  # the rest of its report: a label and a text each
    picture: str = ""  # a PNG, in base 64


class Result(NamedTuple):
    """Of one file."""

    grades: list[Grade]
    lesson: str | None = None  # "" for the instructor's exercises alone, and None if not graded
    pasted: Mapping[str, str] = {}  # an answer's name, and that of the package's kernel in it

    @property
    def points(self) -> int:
        return sum(grade.status == PASSED for grade in self.grades)


@dataclass
class Marks:
    """Of one student. An exercise is worth one point."""

    student: Student
    results: dict[Submission, Result]  # of every file that is not ignored
    counted: dict[Submission, Result]  # of the best file for each lesson
    passed: dict[str, bool]  # by exercise

    @property
    def points(self) -> int:
        return sum(self.passed.values())


def _best_of_each_lesson(results: Mapping[Submission, Result]) -> dict[Submission, Result]:
    by_lesson = collections.defaultdict(list)
    for file, result in results.items():
        if result.lesson is not None:
            by_lesson[result.lesson].append(file)

    def merit(file: Submission) -> tuple[int, bool]:
        return results[file].points, not file.is_script

    best = [max(by_lesson[lesson], key=merit) for lesson in sorted(by_lesson)]
    return {file: results[file] for file in best}


def add_up(
    students: Sequence[Student],
    results: Mapping[Submission, Result],
    lesson: str | None,
    assigned: Sequence[str],
) -> list[Marks]:
    """Someone with nothing to mark scores 0 on the lesson that was set, or that most handed in."""
    everyone = []
    for student in students:
        own = {file: results[file] for file in student.files if not file.ignored}
        everyone.append(Marks(student, own, _best_of_each_lesson(own), {}))
    lessons = collections.Counter(r.lesson for marks in everyone for r in marks.counted.values())
    usual = lesson or max(lessons, key=lessons.__getitem__, default=None) or ""
    expected = [*(exercise.name for exercise in exercises_of(usual, assigned)), *assigned]
    for marks in everyone:
        grades = [g for result in marks.counted.values() for g in result.grades if g.exercise]
        passed = {grade.exercise for grade in grades if grade.status == PASSED}
        marks.passed = {name: name in passed for name in [g.exercise for g in grades] or expected}
    return everyone
