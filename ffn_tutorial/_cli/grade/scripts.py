"""Cutting a notebook that was saved as a script back into cells, one for each statement.

Colab's download does not mark its cells, and often is not valid Python. So the statements are found
in the text, and a broken one costs only itself.
"""

import re
from collections.abc import Iterator

# Colab comments out the whole of a cell that starts with a magic, though it may hold an answer.
_COMMENTED_CELL = re.compile(r"^# %%(?:time|capture)\b.*\n((?:#(?: .*)?\n)+)", re.M)
_TOKEN = re.compile(
    r'''
    # Quotes that start a line and run straight into words open Colab's markdown, and close nothing.
      """(?:[^"\\]|\\.|"(?!""))*+(?:(?<!\n)"""|"""(?![\w\#*$<]))
    | \'\'\'(?:[^'\\]|\\.|'(?!''))*+\'\'\'
    | "(?:[^"\\\n]|\\.)*+"?
    | '(?:[^'\\\n]|\\.)*+'?
    | (?:\#|^[!%])[^\n]*
    | \\.
    | (?P<opens>[(\[{])
    | (?P<closes>[)\]}])
    | (?P<margin>\n)(?=[^\s\#)\]}])(?!(?:else|elif|except|finally)\b)
    ''',
    re.M | re.S | re.X,
)
_NEVER_IN_BRACKETS = re.compile(r'(?:def|class|import) |@\w|"""[\w#*$<]')
_MARKDOWN = re.compile(r'r?"""')


def _uncomment(cell: re.Match[str]) -> str:
    return "\n" + re.sub(r"^# ?", "", cell[1], flags=re.M)


def _starts(text: str) -> Iterator[int]:
    yield 0
    depth, decorating = 0, text.startswith("@")
    for token in _TOKEN.finditer(text):
        depth = max(0, depth + bool(token["opens"]) - bool(token["closes"]))
        if token["margin"] and (not depth or _NEVER_IN_BRACKETS.match(text, token.end())):
            if not decorating:
                yield token.end()
            depth, decorating = 0, text.startswith("@", token.end())


def statements(script: str) -> Iterator[tuple[int, str]]:
    """Each one at the top level, with its line number. Markdown in docstrings is left out."""
    text, line = _COMMENTED_CELL.sub(_uncomment, script + "\n"), 1
    starts = list(_starts(text))
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        if not _MARKDOWN.match(text, start):
            yield line, text[start:end]
        line += text.count("\n", start, end)
