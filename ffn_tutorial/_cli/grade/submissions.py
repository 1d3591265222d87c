"""Finding what was handed in, in folders and zips, and reading its code.

Stored outputs are never looked at.
"""

import io
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import decode_source
from pathlib import Path, PurePath
from typing import Any

from .archives import Allowance, Refused, is_folder, opened, parts_of, read_entry
from .scripts import statements

MOST_BYTES = 25 * 2**20
MOST_CELLS = 5000
_CELL_TYPES = ("code", "markdown", "raw")
_CLUTTER = (".ipynb_checkpoints", "__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")
_NEVER_SUBMITTED = (".csv", ".whl", ".pyc")
_OTHER_ARCHIVES = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")


@dataclass(frozen=True, eq=False)
class Submission:
    """A file, which may lie in a zip. It has code, or a problem, or is ignored."""

    root: Path  # as named on the command line
    parts: tuple[str, ...] = ()  # from there, through folders and zips
    cells: dict[str, str] = field(default_factory=dict)  # by place, such as "Code cell 3"
    problem: str = ""
    ignored: bool = False
    is_folder: bool = False  # an empty one, or one that cannot be entered

    @property
    def path(self) -> Path:
        return self.root.joinpath(*self.parts)

    @property
    def is_script(self) -> bool:
        return self.path.suffix.lower() == ".py"


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def _is_clutter(parts: Sequence[str]) -> bool:
    if any(part in _CLUTTER or part.startswith("._") for part in parts):
        return True
    suffix = PurePath(*parts).suffix.lower()
    hidden = any(part.startswith(".") for part in parts)
    return suffix in _NEVER_SUBMITTED or (hidden and suffix != ".ipynb")


def _notebook_cells(content: bytes, suffix: str) -> dict[str, str]:
    try:
        cells = json.loads(content)["cells"]  # json itself deals with a BOM or UTF-16
        code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
        strange = [cell["cell_type"] for cell in cells if cell["cell_type"] not in _CELL_TYPES]
    except (ValueError, RecursionError) as error:
        detail = f"invalid JSON ({error})"
    except (KeyError, TypeError):
        detail = "it has no list of cells, each with a cell_type and a source"
    else:
        if not strange:
            return {f"Code cell {n}": re.sub(r"\r\n?", "\n", x) for n, x in enumerate(code, 1)}
        detail = f"a cell has the unknown type {strange[0]!r:.50}"
    if suffix == ".ipynb":
        raise ValueError(f"it is corrupt, or not a notebook: {detail}")
    raise ValueError(
        "it is not a notebook. Ask for the .ipynb file (in Colab: File > Download > Download .ipynb)"
    )


def _script_cells(content: bytes) -> dict[str, str]:
    try:
        script = decode_source(content)
    except (SyntaxError, UnicodeError, LookupError):
        raise ValueError("it is not text in UTF-8. Ask for the .ipynb file") from None
    return {f"The statement at line {line}": text for line, text in statements(script)}


def _with_code(file: Submission, size: int, read: Callable[[], bytes]) -> Submission:
    suffix = file.path.suffix.lower()
    if suffix in _OTHER_ARCHIVES:
        why = "it is an archive, and not a zip. Unpack it, and grade the notebooks inside"
        return replace(file, problem=why)
    if size > MOST_BYTES:
        why = f"it is too large: {size >> 20} MiB, and the limit is {MOST_BYTES >> 20}"
        return replace(file, problem=why)
    content = read()
    try:
        cells = _script_cells(content) if file.is_script else _notebook_cells(content, suffix)
    except ValueError as error:
        return replace(file, problem=str(error))
    if len(cells) > MOST_CELLS:
        why = f"it is too long: the limit is {MOST_CELLS:,} cells or statements"
        return replace(file, problem=why)
    return replace(file, cells=cells)


def _entries(file: Submission, stream: Any, allowance: Allowance) -> Iterator[Submission]:
    with opened(stream, allowance) as archive:
        entries = sorted(((parts_of(e), e) for e in archive.infolist()), key=lambda pair: pair[0])
        parents = {parts[:length] for parts, _ in entries for length in range(len(parts))}
        for parts, entry in entries:
            inside = replace(file, parts=file.parts + parts)
            if is_folder(entry) or not parts:
                if parts and parts not in parents:
                    yield replace(inside, ignored=True, is_folder=True)
            elif _is_clutter(parts):
                yield replace(inside, ignored=True)
            elif is_zip(parts[-1]):
                yield from _in_zip(inside, io.BytesIO(read_entry(archive, entry)), allowance)
            else:
                yield _with_code(inside, entry.file_size, partial(read_entry, archive, entry))


def _in_zip(file: Submission, stream: Any, outer: Allowance | None) -> list[Submission]:
    allowance = Allowance(outer)
    try:
        found = list(_entries(file, stream, allowance))
    except Refused as refusal:
        if refusal.allowance is not allowance:
            raise
        return [replace(file, problem=str(refusal))]
    if all(inside.ignored for inside in found):
        return [replace(file, problem="it holds no notebook")]
    return found


def _on_disk(file: Submission) -> list[Submission]:
    path = file.path
    try:
        if file.parts and _is_clutter(file.parts):
            return [replace(file, ignored=True)]
        if path.is_dir():
            if not path.is_symlink() and os.access(path, os.R_OK | os.X_OK):
                return [replace(file, ignored=True, is_folder=True)]
            why = "it is a linked or unreadable folder. Name it on the command line"
            return [replace(file, problem=why, is_folder=True)]
        if not path.is_file():
            return [replace(file, problem="it is a broken link, or not an ordinary file")]
        if not is_zip(path.name):
            return [_with_code(file, path.stat().st_size, path.read_bytes)]
        with path.open("rb", buffering=0) as stream:
            return _in_zip(file, stream, None)
    except OSError as error:
        return [replace(file, problem=f"it cannot be read: {error.strerror}")]


def _leaves(root: Path) -> list[Path]:
    """Files, and the folders in which there is nothing to be found."""
    if not root.is_dir():
        return [root]
    everything = sorted(root.rglob("*"))
    parents = {path.parent for path in everything}
    return [path for path in everything if path not in parents]


def find_submissions(paths: Sequence[Path], is_ours: Callable[[Path], bool]) -> list[Submission]:
    """Notebooks, scripts, and any other file that a student may have meant as one.

    is_ours: whether a file is the instructor's own, since those may lie among them.
    """
    found: dict[str, list[Submission]] = {}
    for root in paths:
        if not root.exists():
            raise ValueError(f"{root} does not exist")
        for path in _leaves(root):
            earlier = found.get(real := os.path.realpath(path), [])
            if all(file.ignored for file in earlier) and not is_ours(path):
                found[real] = _on_disk(Submission(root, path.relative_to(root).parts))
    files = [file for group in found.values() for file in group]
    if all(file.ignored for file in files):
        raise ValueError(f"there is no .ipynb file in {', '.join(map(str, paths))}")
    if len(files) == 1 and is_zip(files[0].path.name) and not files[0].parts:
        raise ValueError(f"{files[0].path} was refused: {files[0].problem}.")
    return files
