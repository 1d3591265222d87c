"""A proposed repair."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

# How soon an edit is tried. It reflects how natural the slip is, and how many like it there are.
SUSPECT, LIKELY, POSSIBLE, REMOTE = range(4)


@dataclass(frozen=True)
class Edit:
    cause: str  # a key of `wording.WORDING`
    rank: int
    site: ast.AST  # where the report points
    changes: dict[Any, str]  # the new text of each node
    what: str = ""  # the operator or name that the report quotes
    of_addresses: bool = False  # whether it changes offsets, pointers or masks
    habit: str = ""  # the same for edits that mend one slip made in several places


def text(node: ast.AST) -> str:
    """The node as an operand."""
    return f"({ast.unparse(node)})"


def with_habits(edits: Iterable[Edit]) -> Iterator[Edit]:
    """The edits, and then one more for each habit, which mends it everywhere."""
    habits: dict[tuple[str, str], list[Edit]] = {}
    for edit in edits:
        yield edit
        if edit.habit:
            habits.setdefault((edit.cause, edit.habit), []).append(edit)
    for first, *rest in habits.values():
        changes = {node: new for edit in (first, *rest) for node, new in edit.changes.items()}
        inner = {inside for node in changes for inside in ast.walk(node) if inside is not node}
        if len(changes) > len(first.changes) and not inner & changes.keys():
            yield replace(first, changes=changes, rank=first.rank + (len(rest) > 1))
