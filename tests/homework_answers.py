"""Text that would show that a homework's answer had got out."""

from lessons import ROOT, SOURCES, blank, solved

from ffn_tutorial.course._syllabus import HOMEWORK


def text_of(notebook):
    return "\n".join(cell.source for cell in notebook.cells)


def telling_lines():
    """The long lines of those answers, less the idioms that other code has too."""
    elsewhere = [text_of(blank(n) if n in HOMEWORK else solved(n)) for n in SOURCES]
    elsewhere += [path.read_text() for path in ROOT.glob("ffn_tutorial/kernels/**/*.py")]
    common = "\n".join(elsewhere)
    lines = {line.strip() for n in HOMEWORK for line in text_of(solved(n)).splitlines()}
    telling = sorted(line for line in lines if len(line) > 50 and line not in common)
    assert len(telling) > 100
    return telling
