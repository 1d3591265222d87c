"""What `grade` prints when it has finished."""

import collections
from collections.abc import Iterator, Mapping

from ..._display.markup import without_backticks
from ...testing._checker.report import FAILED, NOT_ATTEMPTED, PASSED
from .marks import Result
from .sheets import printable
from .submissions import Submission


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _by_file(results: Mapping[Submission, Result]) -> Iterator[str]:
    yield "passed  failed  not attempted  file"
    for file, result in results.items():
        counts = collections.Counter(grade.status for grade in result.grades)
        yield f"{counts[PASSED]:>6}  {counts[FAILED]:>6}  {counts[NOT_ATTEMPTED]:>13}  {file.path}"


def _common_mistakes(results: Mapping[Submission, Result]) -> Iterator[str]:
    failures = [g for result in results.values() for g in result.grades if g.status == FAILED]
    mistakes = collections.Counter((grade.exercise, grade.mistake) for grade in failures)
    examples = {(grade.exercise, grade.mistake): grade.reason for grade in reversed(failures)}
    if mistakes:
        yield from ("", "Most common mistakes")
    for (exercise, mistake), count in mistakes.most_common(10):
        example = without_backticks(examples[exercise, mistake])[:200]
        yield f"{count:>6}  {exercise or '(whole file)'}, {mistake}: {example}"


def _not_graded(results: Mapping[Submission, Result]) -> Iterator[str]:
    files = [file for file, result in results.items() if result.lesson is None]
    if files:
        yield from ("", "Not graded")
    for file in files:
        yield f"  {file.path}: {results[file].grades[0].reason.partition(': ')[2][:300]}"


def summary(results: Mapping[Submission, Result], ignored: int) -> str:
    lines = [*_by_file(results), *_common_mistakes(results), *_not_graded(results), ""]
    if ignored:
        kinds = "hidden files, automatic copies, .csv, .whl and .pyc are never answers"
        lines.append(f"Ignored {counted(ignored, 'file')}: {kinds}.")
    return "\n".join(map(printable, lines))
