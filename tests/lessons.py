"""Where the lessons are, and ways of making a learner's notebook from them."""

from pathlib import Path

from ffn_tutorial._cli.build import BLANK, SOLVED, lesson_sources, render

ROOT = Path(__file__).parents[1]
SOURCES = {source.stem[:2]: source for source in lesson_sources(ROOT)}


def blank(number):
    return render(SOURCES[number], BLANK)


def solved(number):
    return render(SOURCES[number], SOLVED)


def printed(notebook):
    return "".join(
        output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", [])
    )
