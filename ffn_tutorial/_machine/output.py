"""Writing a command's output so that it appears whole or not at all."""

import errno
import os
import shutil
import tempfile
import uuid
from pathlib import Path


def check_output(path: Path, overwrite: bool) -> None:
    """Make the file's folder, and raise now what would stop the file from being written later."""
    if path.is_dir():
        raise OSError(f"cannot write {path}: it is a folder")
    if path.exists() and not overwrite:
        raise FileExistsError(errno.EEXIST, "exists", str(path))
    if path.exists() and not os.access(path, os.W_OK):
        raise OSError(f"cannot write {path}: it is read-only")
    if _is_stream(path):
        return
    folder = path.resolve().parent
    try:
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None


def write_output(path: Path, content: str | bytes, overwrite: bool) -> None:
    """A file that is replaced keeps its permissions, and a link to it stays a link."""
    check_output(path, overwrite)
    data = content.encode() if isinstance(content, str) else content
    if _is_stream(path):
        path.write_bytes(data)
        return
    target = path.resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout, which must never be replaced by a file."""
    return path.is_char_device() or path.is_fifo()
