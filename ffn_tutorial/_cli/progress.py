"""`ffn-tutorial progress`: what a learner has passed, read from the verdicts in saved notebooks."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from ..course._lessons import exercises_by_lesson
from ..course._syllabus import LESSONS, PARTS

MOST_BYTES = 100 * 2**20
_VERDICT = re.compile(r"^(PASSED|FAILED|NOT ATTEMPTED|NOT CHECKED) (\w+)", re.M)


class Standing(NamedTuple):
    """One lesson, in one notebook."""

    number: str
    file: Path | None
    verdicts: dict[str, str]  # for each exercise, in order. Empty where none is saved

    @property
    def passed(self) -> int:
        return list(self.verdicts.values()).count("PASSED")

    @property
    def tried(self) -> int:
        return sum(verdict not in ("", "NOT ATTEMPTED") for verdict in self.verdicts.values())

    @property
    def left(self) -> list[str]:
        return [name for name, verdict in self.verdicts.items() if verdict != "PASSED"]

    @property
    def title(self) -> str:
        return f"{self.number} {LESSONS[self.number].title}"

    @property
    def score(self) -> str:
        return f"{self.passed} of {len(self.verdicts)}" if self.file else "no notebook"


class Progress(NamedTuple):
    lessons: dict[str, Standing]
    problems: list[str]  # a sentence for each file that could not be read

    @property
    def total(self) -> str:
        present = [lesson for lesson in self.lessons.values() if lesson.file]
        passed = sum(lesson.passed for lesson in present)
        return f"{passed} of {sum(len(lesson.verdicts) for lesson in present)} exercises passed."

    @property
    def next(self) -> Standing | None:
        """The first unfinished lesson from the furthest one tried, or else a skipped one."""
        furthest = max((n for n, lesson in self.lessons.items() if lesson.tried), default="")
        unfinished = [lesson for lesson in self.lessons.values() if lesson.file and lesson.left]
        return min(unfinished, key=lambda lesson: lesson.number < furthest, default=None)


def _read_checks(file: Path) -> tuple[str, dict[str, str]]:
    """The code of the cells that check an answer, and each exercise's last verdict in them."""
    if file.stat().st_size > MOST_BYTES:
        raise ValueError(f"it is over {MOST_BYTES >> 20} MiB")
    code = ""
    verdicts: dict[str, str] = {}
    for cell in json.loads(file.read_bytes())["cells"]:
        source = "".join(cell["source"])
        is_check = cell["cell_type"] == "code" and "check(" in source
        if is_check and not re.search(r"demonstration\s*=\s*True", source):
            code += source
            printed = "\n".join("".join(out.get("text", "")) for out in cell.get("outputs", []))
            verdicts |= {name: verdict for verdict, name in _VERDICT.findall(printed)}
    return code, verdicts


def _standing(file: Path) -> Standing | None:
    """A lesson is known by the exercises that it checks, so a file may have any name."""
    code, verdicts = _read_checks(file)
    checked = set(re.findall(r"""["'](\w+)["']""", code))
    candidates = {
        number: [
            e.replaces.name if e.replaces and e.replaces.name in checked else e.name
            for e in exercises
        ]
        for number, exercises in exercises_by_lesson().items()
    }
    number = max(candidates, key=lambda number: len(checked & set(candidates[number])))
    if not checked & set(candidates[number]):
        return None
    return Standing(number, file, {name: verdicts.get(name, "") for name in candidates[number]})


def read_progress(folder: Path) -> Progress:
    """Of several copies of a lesson, the one that has got furthest counts."""
    lessons, problems = {number: Standing(number, None, {}) for number in LESSONS}, []

    def rank(lesson: Standing) -> tuple[object, ...]:
        is_original = lesson.file and lesson.file.stem == LESSONS[lesson.number].stem
        return lesson.file is not None, lesson.passed, lesson.tried, bool(is_original)

    for file in sorted(folder.glob("[!.]*.ipynb")):
        try:
            if found := _standing(file):
                lessons[found.number] = max(lessons[found.number], found, key=rank)
        except (OSError, ValueError, RecursionError) as error:
            problems.append(f"{file.name} was left out, as it cannot be read: {error}.")
        except (KeyError, TypeError, AttributeError):
            problems.append(f"{file.name} was left out, as it is not a notebook.")
    return Progress(lessons, problems)


def default_folder(start: Path) -> Path:
    return start / "notebooks" if (start / "notebooks").is_dir() else start


def progress(folder: Path | None) -> bool:
    folder = folder or default_folder(Path())
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    found = read_progress(folder)
    if not any(lesson.file for lesson in found.lessons.values()):
        raise ValueError(" ".join([f"there is no lesson's notebook in {folder}.", *found.problems]))
    for part, lessons in PARTS.items():
        print(part)
        for lesson in (found.lessons[each.number] for each in lessons):
            state = "" if not lesson.tried else f"next: {lesson.left[0]}" if lesson.left else "done"
            print(f"  {lesson.title:<35}{lesson.score:>11}  {state}".rstrip())
    print("", *found.problems, found.total, sep="\n")
    if ahead := found.next:
        print(f"Go on with {ahead.title}, at {ahead.left[0]}: {ahead.file}")
    return True
