"""The whole statement that a line of source belongs to."""

import contextlib
import functools
import re
import tokenize
from collections.abc import Sequence


def statement_at(lines: Sequence[str], number: int) -> tuple[int, str]:
    """Its first line's number, from 1, and its text as one line. Of a block, only the header."""
    if whole := _long_statements(tuple(lines)).get(number):
        return whole
    return number, lines[number - 1].strip() if 0 < number <= len(lines) else ""


@functools.lru_cache(maxsize=64)
def _long_statements(lines: tuple[str, ...]) -> dict[int, tuple[int, str]]:
    """For each line of a statement that has several."""
    found: dict[int, tuple[int, str]] = {}
    code, first = list(lines), 0
    with contextlib.suppress(tokenize.TokenError, SyntaxError):  # the file has since been edited
        for token in tokenize.generate_tokens(iter(lines).__next__):
            row, column = token.start
            if token.type == tokenize.COMMENT:
                code[row - 1] = code[row - 1][:column]
            elif token.type == tokenize.NEWLINE:
                if 0 < first < row:
                    whole = first, _joined(code[first - 1 : row])
                    found |= dict.fromkeys(range(first, row + 1), whole)
                first = 0
            elif token.string.strip():
                first = first or row
    return found


def _joined(lines: list[str]) -> str:
    text = "\n".join(filter(None, (line.strip().removesuffix("\\").strip() for line in lines)))
    return re.sub(r"(?<=[(\[{])\n|\n(?=[)\]}])", "", text).replace("\n", " ")
