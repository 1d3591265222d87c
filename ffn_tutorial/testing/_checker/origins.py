"""Telling installed code, which a worker imports for itself, from the user's own."""

import contextlib
import functools
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_LIBRARIES = ("ffn_tutorial", "triton", "torch", "numpy")  # these may be built from source
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def _file_of(module: str) -> str:
    return getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""


def _module_is_installed(name: str) -> bool:
    if name == "__main__":  # a notebook's may claim the file of the program that runs it
        return False
    path = _file_of(name)
    is_library = name.partition(".")[0] in _LIBRARIES
    return is_library or path.startswith(_INSTALLED) or "-packages" in path or _pip_put_it(path)


def is_installed(function: Any) -> bool:
    """Whether the worker can safely import the function's module for itself."""
    return _module_is_installed(getattr(function, "__module__", None) or "")


def is_users_module(name: str) -> bool:
    return name == "__main__" or (_file_of(name).endswith(".py") and not _module_is_installed(name))


@functools.cache
def _pip_put_it(path: str) -> bool:
    """`pip install --target` fills a folder of any name, but leaves its records there."""
    folders = [folder for folder in Path(path).parents if str(folder) in sys.path]
    return any(any(folder.glob("*.dist-info")) for folder in folders[:1])


def _last_edit(module: str) -> int | None:
    path = Path(_file_of(module))
    return path.stat().st_mtime_ns if path.is_file() else None


class UsersImports:
    """The user's modules that jobs have imported, which must not outlive an edit."""

    def __init__(self) -> None:
        self._seen = set(sys.modules)
        self._edits: dict[str, int | None] = {}

    @contextlib.contextmanager
    def up_to_date(self) -> Iterator[None]:
        self._forget_if_edited()
        try:
            yield
        finally:
            self._note_new()

    def _note_new(self) -> None:
        new = sys.modules.keys() - self._seen
        self._seen |= new
        self._edits |= {name: _last_edit(name) for name in new if is_users_module(name)}

    def _forget_if_edited(self) -> None:
        """All of them, since one may hold functions of another."""
        if any(_last_edit(name) != edit for name, edit in self._edits.items()):
            for name in self._edits:
                sys.modules.pop(name, None)
            self._seen -= self._edits.keys()
            self._edits.clear()
