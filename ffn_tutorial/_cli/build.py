"""Making `notebooks/` and `solutions/` from `solutions/source/`."""

import hashlib
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jupytext
import nbformat

from .._display.pictures import WIDGET_VIEW
from .._machine.keeper import kept
from .._machine.output import check_output, write_output
from .first_cell import check_repository, colab_badge, installer

Notebook = Any
BLANK, SOLVED = "notebooks", "solutions"

_ANSWER = re.compile(
    r"^(?P<indent> *)### BEGIN SOLUTION\n(?P<answer>.*?)^ *### END SOLUTION$\n?", re.M | re.S
)


def find_root(start: Path) -> Path:
    for folder in (start, *start.parents):
        if (folder / SOLVED / "source").is_dir():
            return folder
    raise ValueError(f"there is no solutions/source in {start} or above it: run this in a clone")


def lesson_sources(root: Path) -> list[Path]:
    return sorted((root / SOLVED / "source").glob("[0-9][0-9]_*.py"))


def _digest(notebook: Notebook) -> str:
    """Of the cells' text alone: running a notebook does not change it."""
    cells = [(cell.cell_type, cell.source) for cell in notebook.cells]
    return hashlib.sha256(json.dumps(cells).encode()).hexdigest()[:16]


def _blank(answer: re.Match[str]) -> str:
    """An unindented answer is whole kernels. Raising in their place would stop the notebook."""
    if indent := answer["indent"]:
        return f"{indent}raise NotImplementedError  # replace this line with your code\n"
    return "# Your kernels go here.\n\n\n"


def _asks_for_a_gpu(notebook: Notebook) -> bool:
    return "accelerator" in notebook.metadata


def _ask_for_a_gpu(notebook: Notebook) -> None:
    """Colab reads these when it opens the notebook, and starts that kind of runtime."""
    notebook.metadata["accelerator"] = "GPU"
    notebook.metadata["colab"] = {"gpuType": "T4", **notebook.metadata.get("colab", {})}


def _fold(cell: Any, title: str) -> None:
    """Colab then shows the title alone, and JupyterLab the first line."""
    cell.source = f"# @title {title}\n{cell.source}"
    cell.metadata.update(cellView="form", jupyter={"source_hidden": True})


def render(source: Path, kind: str, repository: str = "") -> Notebook:
    """One lesson as a notebook with no outputs. `kind` is BLANK or SOLVED."""
    notebook = jupytext.read(source, fmt="py:percent")
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        cell.metadata = {"tags": cell.metadata["tags"]} if "tags" in cell.metadata else {}
        cell.source = _ANSWER.sub(_blank if kind == BLANK else r"\g<answer>", cell.source).rstrip()
        if kind == SOLVED:  # an unindented marker has blank lines on both sides
            cell.source = re.sub(r"\n{4,}", "\n\n\n", cell.source)
        if re.search(r"(BEGIN|END) SOLUTION", cell.source):
            raise ValueError(f"{source.name}, cell {number}: a SOLUTION marker has no partner")
    first_code, *code = (cell for cell in notebook.cells if cell.cell_type == "code")
    first_code.source = installer(repository) + first_code.source
    _fold(first_code, "Set-up: run this cell first")
    for cell in code:
        if "course.measure(" in cell.source:
            _fold(cell, "A measurement: run this cell")
    if any("ft.course.check(" in cell.source for cell in code):
        tally = f'ft.course.tally("{source.stem[:2]}")'
        notebook.cells.append(nbformat.v4.new_code_cell(tally, id=f"cell-{len(notebook.cells)}"))
    if badge := colab_badge(repository, f"{kind}/{source.stem}.ipynb"):
        notebook.cells[0].source += f"\n\n{badge}"
    notebook.metadata = nbformat.from_dict(
        {
            "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
            "language_info": {"name": "python"},
            "ffn_tutorial": {"digest": _digest(notebook), "repository": repository},
        }
    )
    _ask_for_a_gpu(notebook)
    notebook.nbformat_minor = 5
    return notebook


def _lasting(outputs: Sequence[Any]) -> list[Any]:
    """With no widget or spent sign of work, and with neighbouring prints as one."""
    lasting: list[Any] = []
    for output in outputs:
        if "data" in output and (not output.data or WIDGET_VIEW in output.data):
            continue
        if lasting and "text" in output and lasting[-1].get("name") == output.name:
            lasting[-1].text += output.text
        else:
            lasting.append(output)
    return lasting


def execute(notebook: Notebook, folder: Path) -> Notebook:
    """Run every cell in this Python, and keep only what reads well with no kernel attached."""
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from nbclient import NotebookClient

    # With no folders to search, "python3" can only mean the Python that is running.
    kernels = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    spec: Any = kernels.kernel_spec
    spec.argv = kept([sys.executable, *spec.argv[1:]])
    metadata = notebook.metadata.copy()
    client = NotebookClient(
        notebook, kernels, timeout=900, startup_timeout=300, record_timing=False,
        store_widget_state=False,
    )  # fmt: skip
    # Not client.execute(), which takes over Ctrl-C and reports it as a dead kernel.
    with client.setup_kernel(cwd=str(folder), cleanup_kc=True):
        try:
            for number, cell in enumerate(notebook.cells):
                client.execute_cell(cell, number, execution_count=client.code_cells_executed + 1)
        except KeyboardInterrupt:  # asked to shut down in mid-cell, a kernel prints tracebacks
            provisioner: Any = kernels.provisioner
            provisioner.process.terminate()
            provisioner.process.wait()
            raise
    notebook.metadata = metadata | {"language_info": {"name": "python"}}
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = _lasting(cell.outputs)
    return nbformat.from_dict(notebook)


def _read(path: Path) -> Notebook | None:
    try:
        return nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
    except Exception:  # missing or unreadable: nbformat raises many kinds
        return None


def _stamp(notebook: Notebook | None) -> dict[str, str]:
    return notebook.metadata.get("ffn_tutorial", {}) if notebook is not None else {}


def was_changed(path: Path) -> bool:
    """Whether the file holds anything that a build did not put there."""
    notebook = _read(path)
    return path.exists() and (
        notebook is None or _stamp(notebook).get("digest") != _digest(notebook)
    )


def is_stale(path: Path, source: Path, kind: str) -> bool:
    """Whether the file is missing or is not as a build now makes it. Edits do not make it so."""
    stored = _read(path)
    stamp = _stamp(stored)
    if not stamp:
        return not path.exists()
    if not _asks_for_a_gpu(stored):
        return True
    return stamp.get("digest") != _digest(render(source, kind, stamp.get("repository", "")))


def build(root: Path, lessons: Sequence[str], repository: str | None, rerun: bool) -> bool:
    """Bring the notebooks up to date. Returns False if one was left alone to keep someone's work."""
    check_repository(repository or "")
    sources = lesson_sources(root)
    for wanted in lessons:
        if not any(source.stem.startswith(wanted) for source in sources):
            raise ValueError(f"no lesson starts with {wanted!r}: give a number such as 02")
    complete = True
    for source in sources:
        if lessons and not source.stem.startswith(tuple(lessons)):
            continue
        for kind in (BLANK, SOLVED):
            name = f"{kind}/{source.stem}.ipynb"
            outcome = _build_one(source, root / name, kind, repository, rerun)
            complete &= not outcome.startswith("refused")
            print(f"{name}: {outcome}", flush=True)
    return complete


def _add_the_request(stored: Notebook, path: Path) -> str:
    """Its cells are current, so it keeps them and their outputs."""
    _ask_for_a_gpu(stored)
    write_output(path, nbformat.writes(stored) + "\n", overwrite=True)
    return "now asks Colab for a GPU"


def _build_one(source: Path, path: Path, kind: str, repository: str | None, rerun: bool) -> str:
    refusal = "refused to overwrite it, because it has been changed. Rename it to get a fresh copy."
    if was_changed(path):
        return refusal
    stored = _read(path)
    stamp = _stamp(stored)
    notebook = render(
        source, kind, stamp.get("repository", "") if repository is None else repository
    )
    if stamp.get("digest") == _digest(notebook) and not (rerun and kind == SOLVED):
        return "up to date" if _asks_for_a_gpu(stored) else _add_the_request(stored, path)
    check_output(path, overwrite=True)
    if kind == SOLVED:
        notebook = execute(notebook, path.parent)
        if was_changed(path):  # saved while the lesson ran
            return refusal
    write_output(path, nbformat.writes(notebook) + "\n", overwrite=True)
    return "built"
