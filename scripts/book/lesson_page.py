"""One lesson as a page of MyST Markdown: its blanks, its answers folded, and its stored outputs."""

import ast
import html
import re
from pathlib import Path
from typing import Any

import nbformat
from outputs import fenced, is_a_timing, shown

from ffn_tutorial._cli.build import BLANK, SOLVED, Notebook, is_stale, render, was_changed
from ffn_tutorial._cli.first_cell import installer
from ffn_tutorial.course._syllabus import HOMEWORK

_TITLE = re.compile(r"\A# @title (.*)\n")
_ANSWER_TO_A_QUESTION = re.compile(r"<details><summary>Answer</summary>.*?</details>", re.S)
_NOTE = """
{{.about-the-page}}
To do the exercises, open `{name}` [in JupyterLab or Colab](../docs/setup.md). {rest}
"""
_SOLVED_NOTE = "The outputs on this page are those of the folded answers."
_HOMEWORK_NOTE = "This lesson serves as homework, so the page shows no answers."


def lesson_page(root: Path, source: Path, pictures: Path) -> str:
    """The page. Its pictures are written to the folder `pictures`, where it must lie too."""
    homework = source.stem[:2] in HOMEWORK
    cells = zip(
        render(source, BLANK).cells, render(source, SOLVED).cells, _stored(root, source).cells,
        strict=True,
    )  # fmt: skip
    blocks: list[str] = []
    from_answers: set[str] = set()
    for blank, solved, stored in cells:
        if blank.cell_type != "code":
            blocks.append(_ANSWER_TO_A_QUESTION.sub("", blank.source) if homework else blank.source)
            continue
        if blank.source.startswith("ft.course.tally("):
            continue
        blocks.append(_code(blank))
        outputs = stored.outputs
        is_exercise = blank.source != solved.source
        if homework and _runs_an_answer(blank.source, solved.source, from_answers):
            # A card or a trace quotes the kernel's lines, and its figures give its plan away.
            outputs = list(filter(is_a_timing, outputs))
        elif is_exercise:
            blocks.append(_folded("Answer", fenced("python", solved.source), "answer"))
        blocks += shown(outputs, pictures / f"{source.stem}-{blank.id}")
    note = _NOTE.format(
        name=f"{BLANK}/{source.stem}.ipynb", rest=_HOMEWORK_NOTE if homework else _SOLVED_NOTE
    )
    title, _, introduction = blocks[0].partition("\n")
    return "\n\n".join([title, note, introduction, *blocks[1:]]) + "\n"


def _stored(root: Path, source: Path) -> Notebook:
    name = f"{SOLVED}/{source.stem}.ipynb"
    path, rebuild = root / name, f"ffn-tutorial build {source.stem[:2]}"
    if was_changed(path):
        raise ValueError(f"{name} has been edited. Restore it, or rename it and run: {rebuild}")
    if is_stale(path, source, SOLVED):
        raise ValueError(f"{name} is missing or out of date. Run: {rebuild}")
    notebook = nbformat.read(path, as_version=4)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        if not cell.execution_count or any(out.output_type == "error" for out in cell.outputs):
            raise ValueError(f"{name} was not run to its end. Run: {rebuild} --rerun")
    return notebook


def _code(cell: Any) -> str:
    """A reader has nothing to install, and sees a folded cell as a notebook's user does."""
    code = _TITLE.sub("", cell.source)
    if installer("") in code:
        return fenced("python", code.replace(installer(""), ""))
    if cell.metadata.get("jupyter", {}).get("source_hidden"):
        return _folded("The measurement's code", fenced("python", code), "workload")
    return fenced("python", code)


def _folded(summary: str, markdown: str, kind: str) -> str:
    opening = f'<details class="{kind}"><summary>{html.escape(summary)}</summary>'
    return f"{opening}\n\n{markdown}\n\n</details>"


def _runs_an_answer(blank: str, solved: str, from_answers: set[str]) -> bool:
    """Whether the cell holds an answer or uses one. What it makes from them joins `from_answers`."""
    given = {ast.dump(statement) for statement in ast.parse(blank).body}
    found = False
    for statement in ast.parse(solved).body:
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        if ast.dump(statement) in given and not any(name.id in from_answers for name in names):
            continue
        found = True
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            from_answers.add(statement.name)
        else:
            from_answers.update(name.id for name in names if isinstance(name.ctx, ast.Store))
    return found
