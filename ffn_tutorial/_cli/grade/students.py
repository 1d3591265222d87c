"""Whose each file is, going by its path."""

import collections
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import NamedTuple

from ...course._syllabus import LESSONS
from .submissions import Submission, is_zip

_STEMS = [lesson.stem for lesson in LESSONS.values()]
# What follows Canvas's user id: an attachment's id and its name, or something typed in.
_HANDED_IN = rf"(?:(?!{'|'.join(_STEMS)})\d+_.+|(?:text|link)\.html)"
_MOODLE = re.compile(r"(?P<name>.+?)(?:_(?P<id>\d+))?_assignsubmission_[a-z]+(?:_.*)?")
_CANVAS = [
    re.compile(rf"(?P<late>LATE_)?(?P<name>anon_(?P<id>[A-Za-z0-9]{{5}}))_{_HANDED_IN}"),
    re.compile(r"(?P<name>.+?)_?(?<!\d)(?P<id>\d+)_question_\d+_\d+_.+"),  # an upload to a quiz
    re.compile(rf"(?P<name>.+?)_(?P<late>LATE_|late_)?(?P<id>\d+)_{_HANDED_IN}"),
]


class _Owner(NamedTuple):
    name: str
    id: str = ""
    place: Path | None = None  # with no id, this tells two of one name apart
    late: bool = False


@dataclass
class Student:
    name: str
    id: str
    late: bool = False
    files: list[Submission] = field(default_factory=list)


def _exported(name: str) -> _Owner | None:
    """Who Canvas or Moodle says that a file or folder of this name is from."""
    name = unicodedata.normalize("NFC", name)
    for pattern in (_MOODLE, *_CANVAS):
        if match := pattern.fullmatch(name):
            late = bool(match.groupdict().get("late"))
            return _Owner(match["name"], match["id"] or "", late=late)
    return None


def _named_after(path: Path, is_folder: bool) -> _Owner:
    path = Path(os.path.abspath(path))
    name = unicodedata.normalize("NFC", path.name if is_folder else path.stem)
    return _Owner(name, place=path.parent)


def _keep_the_lessons_names(files: Sequence[Submission]) -> bool:
    """Files that are called as they were handed out, no two alike, are one student's."""
    names = [file.path.name for file in files if file.cells]
    stems = {PurePath(name).stem for name in names}
    return bool(names) and len(set(names)) == len(names) and stems <= set(_STEMS)


def _owners(files: Sequence[Submission], depth: int) -> Iterator[tuple[_Owner, Submission]]:
    """Of the files in a class's folder or zip. Each thing in it is a student, or else holds some."""
    entries = collections.defaultdict(list)
    for file in files:
        entries[file.parts[depth]].append(file)
    with_work = [name for name, inside in entries.items() if any(f.cells for f in inside)]
    for name, inside in entries.items():
        within = [file for file in inside if len(file.parts) > depth + 1]
        is_folder = (bool(within) or inside[0].is_folder) and not is_zip(name)
        owner = _exported(name)
        shows_a_student = (owner or is_folder) and not name.startswith((".", "__"))
        if not shows_a_student and all(file.ignored for file in inside):
            continue
        holds_exports = any(_exported(part) for file in within for part in file.parts[depth + 1 :])
        is_wrapping = with_work == [name] and not _keep_the_lessons_names(within)
        if not owner and within == inside and (holds_exports or is_wrapping):
            yield from _owners(within, depth + 1)
        else:
            path = inside[0].root.joinpath(*inside[0].parts[: depth + 1])
            yield from ((owner or _named_after(path, is_folder), file) for file in inside)


def _sole_owner(root: Path, files: Sequence[Submission], is_one_of_many: bool) -> _Owner | None:
    """Whose a path on the command line is, unless it is a class's."""
    is_folder, owner = root.is_dir(), _exported(root.name)
    if not files[0].parts:
        return owner or _named_after(root, is_folder)
    others = {found[:2] for file in files for found in map(_exported, file.parts) if found}
    # A class's own name can look like Canvas's, as cs_101_2025_autumn does.
    if owner and (_MOODLE.fullmatch(root.name) or (not is_folder and len(others) < 2)):
        return owner
    has_one_file = not is_folder and sum(bool(file.cells) for file in files) <= 1
    if is_one_of_many and not others and (has_one_file or _keep_the_lessons_names(files)):
        return _named_after(root, is_folder)
    return None


def find_students(files: Sequence[Submission]) -> list[Student]:
    """In the order of their names. One who handed in only what is ignored is among them."""
    by_root = collections.defaultdict(list)
    for file in files:
        by_root[file.root].append(file)
    students: dict[_Owner, Student] = {}
    for root, inside in by_root.items():
        sole = _sole_owner(root, inside, len(by_root) > 1)
        for owner, file in [(sole, file) for file in inside] if sole else _owners(inside, 0):
            student = students.setdefault(owner._replace(late=False), Student(owner.name, owner.id))
            student.late |= owner.late
            student.files.append(file)
    return sorted(
        students.values(), key=lambda s: (unicodedata.normalize("NFD", s.name).casefold(), s.id)
    )
