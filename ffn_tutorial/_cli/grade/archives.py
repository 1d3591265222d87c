"""Reading a zip within limits. Its files are read into memory, and never unpacked on to the disk."""

import contextlib
import io
import re
import shutil
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

MOST_ZIPS = 3  # one inside another
MOST_FOLDERS = 20  # likewise
OUTER_LIMITS = (2**30, 20_000)  # unpacked bytes and entries, with those of the zips inside it
INNER_LIMITS = (100 * 2**20, 1000)  # lower, so that one student cannot use up the class's
_MOST_INDEX_BYTES = 8 * 2**20
_ENCRYPTED, _NAMED_IN_UTF8 = 0x1, 0x800
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError)
_WAY_OUT = "If you trust it, unpack it and grade the folder"


@dataclass
class Allowance:
    """What a zip has used of its limits."""

    outer: "Allowance | None"  # that of the zip that holds it
    size: int = 0
    entries: int = 0

    @property
    def depth(self) -> int:
        return self.outer.depth + 1 if self.outer else 1

    def spend(self, size: int, entries: int) -> None:
        most_bytes, most_entries = INNER_LIMITS if self.outer else OUTER_LIMITS
        self.size += size
        self.entries += entries
        if self.size > most_bytes:
            why = f"it unpacks to more than the limit of {most_bytes >> 20:,} MiB"
        elif self.entries > most_entries:
            why = f"it has more than the limit of {most_entries:,} entries"
        else:
            return self.outer.spend(size, entries) if self.outer else None
        raise Refused(f"it is too large: {why}. {_WAY_OUT}", self)


class Refused(Exception):
    """Why a zip is not used, and which: a zip inside it may have been the last straw."""

    def __init__(self, why: str, allowance: Allowance) -> None:
        super().__init__(why)
        self.allowance = allowance


class _Metered(io.BufferedReader):
    """`zipfile` reads the index in one piece, and takes many seconds over one of a million entries."""

    def __init__(self, file: Any, allowance: Allowance) -> None:
        super().__init__(file)
        self._allowance = allowance

    def read(self, size: int | None = -1) -> bytes:
        if size and size > _MOST_INDEX_BYTES:
            self._allowance.spend(0, size)
        return super().read(size)


def parts_of(entry: zipfile.ZipInfo) -> tuple[str, ...]:
    """Its path. macOS and Linux use UTF-8 without saying so, and Windows uses code page 437."""
    name = entry.filename
    if not entry.flag_bits & _NAMED_IN_UTF8:
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", name))
    return tuple(part for part in parts if part not in ("", "."))


def is_folder(entry: zipfile.ZipInfo) -> bool:
    return entry.filename.endswith(("/", "\\"))


def _objection(entry: zipfile.ZipInfo) -> str | None:
    parts = parts_of(entry)
    name = "/".join(parts)[:100]
    if ".." in parts or (parts and re.match(r"[/\\]|[A-Za-z]:[/\\]", entry.filename)):
        return f"its entry {entry.filename[:100]} points outside its folder"
    if stat.S_ISLNK(entry.external_attr >> 16):
        return f"its entry {name} is a link"
    if len(parts) > MOST_FOLDERS + 1:
        return f"it is too deep: the limit is {MOST_FOLDERS} folders, one inside another"
    if entry.flag_bits & _ENCRYPTED:
        return "it is encrypted. Ask for one with no password"
    # With any other method, `zipfile` unpacks without bound before it looks at the declared size.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return f"its entry {name} is not compressed in the usual way, with Deflate. {_WAY_OUT}"
    return None


@contextlib.contextmanager
def opened(file: Any, allowance: Allowance) -> Iterator[zipfile.ZipFile]:
    """Raises Refused: at once for what its index shows, and later for damage to an entry."""
    if allowance.depth > MOST_ZIPS:
        why = f"it is too deep: the limit is {MOST_ZIPS} zips, one inside another"
        raise Refused(why, allowance)
    try:
        with zipfile.ZipFile(_Metered(file, allowance)) as archive:
            entries = archive.infolist()
            allowance.spend(sum(max(e.file_size, e.compress_size) for e in entries), len(entries))
            if objection := next(filter(None, map(_objection, entries)), None):
                raise Refused(objection, allowance)
            yield archive
    except _DAMAGE as error:
        raise Refused(f"it is corrupt, or not a zip: {error}", allowance) from None


def read_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    """In pieces, so that an entry that understates its size stops there, and fails its checksum."""
    content = io.BytesIO()
    with archive.open(entry) as stream:
        shutil.copyfileobj(stream, content)
    return content.getvalue()
