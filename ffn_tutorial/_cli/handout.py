"""What students get: blank lessons, the wheel, and a note on how to start."""

import re
import shutil
import subprocess
import sys
import tempfile
import uuid
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path

import nbformat

from .build import BLANK, _digest, lesson_sources, render
from .links import relink

_README = """\
# A Triton course

{contents}

Run a lesson's first cell before any other. Keep the wheel, `{wheel}`, beside the
notebooks: that cell installs the course from it. A GPU is optional.

**On your own machine** you need Linux and Python 3.11 or newer. In this folder, run:

```sh
python3 -m venv .venv
source .venv/bin/activate
pip install './{wheel}[course]'
jupyter lab {first}
```

**On Colab**, choose File > Upload notebook. Then upload the wheel in the Files pane, on the left, and
run the first cell. A new runtime needs the wheel again.
"""
_SENTENCE_ON_SOLUTIONS = re.compile(r"(?<=[.!?])\s[A-Z][^.!?]*`solutions/?`[^.!?]*\.")
_MARKER = re.compile(rb"^ *### BEGIN SOLUTION\r?$", re.M)


def handout(root: Path, folder: Path, lessons: Sequence[str]) -> bool:
    """Fill a new or empty folder with these lessons, or with all of them."""
    sources = {f"{source.stem}.ipynb": source for source in _choose(root, lessons)}
    _check_is_free(folder)
    files = {name: _blank(source, sources).encode() for name, source in sources.items()}
    with tempfile.TemporaryDirectory() as scratch:
        wheel = _build_wheel(root, Path(scratch))
        _check_has_no_answers(wheel)
        files[wheel.name] = wheel.read_bytes()
    contents = "\n".join(f"- [{name}]({name})" for name in sources)
    readme = _README.format(contents=contents, wheel=wheel.name, first=min(sources))
    _write_whole(folder, files | {"README.md": readme.encode()})
    count = "1 lesson" if len(sources) == 1 else f"{len(sources)} lessons"
    print(f"Wrote {folder}: {count}, {wheel.name} and README.md.")
    return True


def _choose(root: Path, lessons: Sequence[str]) -> list[Path]:
    sources = lesson_sources(root)
    if not sources:
        raise ValueError(f"there are no lessons in {root / 'solutions' / 'source'}")
    named = {name: source for source in sources for name in (source.stem[:2], source.stem)}
    for wanted in lessons:
        if not wanted or wanted.zfill(2) not in named:
            span = f"{sources[0].stem[:2]} to {sources[-1].stem[:2]}"
            raise ValueError(f"there is no lesson {wanted!r}: give a number from {span}")
    return sorted({named[wanted.zfill(2)] for wanted in lessons}) or sources


def _check_is_free(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ValueError(f"{folder} exists, and is not an empty folder. Name a new or empty one.")
    if folder.resolve() == Path.cwd():  # the shell would be left in a folder that had gone
        raise ValueError("the handout replaces its empty folder, so run this from outside it")


def _blank(source: Path, handed_out: Collection[str]) -> str:
    """Made afresh, and with no fork's address, since a fork holds the solutions."""
    notebook = render(source, BLANK)
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            text = _SENTENCE_ON_SOLUTIONS.sub("", cell.source)
            cell.source = relink(text, lambda to: to if to.split("#")[0] in handed_out else None)
    notebook.metadata["ffn_tutorial"]["digest"] = _digest(notebook)
    return nbformat.writes(notebook) + "\n"


def _build_wheel(root: Path, folder: Path) -> Path:
    """By hatchling itself. pip would first fetch its own copy, and so need the network."""
    import hatchling  # noqa: F401 (if it is missing, the command says how to install it)

    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(folder)]
    built = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if built.returncode != 0:
        reason = built.stderr.strip().rpartition("\n")[2]
        raise ValueError(f"could not build the wheel of {root}, so nothing was written. {reason}")
    return next(folder.glob("*.whl"))


def _check_has_no_answers(wheel: Path) -> None:
    """The wheel takes whatever lies in the package's folder, committed or not."""
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if name.endswith(".ipynb") or _MARKER.search(archive.read(name)):
                raise ValueError(f"{name} may hold answers, and would be in the wheel. Move it.")


def _write_whole(folder: Path, files: dict[str, bytes]) -> None:
    target = folder.resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.mkdir(parents=True)
        for name, content in files.items():
            (partial / name).write_bytes(content)
        if target.exists():
            shutil.copymode(target, partial)
        partial.rename(target)  # which fails, if anything has been put there meanwhile
    except OSError as error:
        raise OSError(f"cannot write {folder}: {error.strerror}") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)
