"""A `@triton.jit` function's source, in a form that is easy to edit."""

import ast
import inspect
import itertools
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from ...._hooks.editing import Function, rebuilt
from ..statements import statement_at
from ..trace import SourceLine


def _definition(text: str) -> ast.FunctionDef:
    (tree,) = ast.parse(text).body
    if not isinstance(tree, ast.FunctionDef):
        raise SyntaxError("not a def")
    tree.decorator_list = []
    return tree


class Source:
    """`text` has one statement a line and no comments, and `tree` is parsed from it."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self._lines, self._first_line = inspect.getsourcelines(function)
        written = _definition(textwrap.dedent("".join(self._lines)))
        self.text = ast.unparse(written)
        self.tree = _definition(self.text)
        self._as_written = dict(zip(ast.walk(self.tree), ast.walk(written), strict=False))
        self.parent = {c: node for node in ast.walk(self.tree) for c in ast.iter_child_nodes(node)}
        self.parameters = [argument.arg for argument in self.tree.args.args]
        lengths = map(len, self.text.encode().splitlines(keepends=True))
        self._starts = [0, *itertools.accumulate(lengths)]

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """The node, and then all that it lies in."""
        yield node
        if node in self.parent:
            yield from self.around(self.parent[node])

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(outer for outer in self.around(node) if isinstance(outer, ast.stmt))

    def line_of(self, node: ast.AST) -> SourceLine:
        number, text = statement_at(self._lines, getattr(self._as_written[node], "lineno", 1))
        return SourceLine(self.tree.name, self._first_line + number - 1, text)

    def rebuild(self, text: str) -> Function:
        return rebuilt(self.function, text)

    def edited(self, changes: Mapping[Any, str]) -> str:
        """The text with each of these nodes, which must not overlap, replaced."""
        text = self.text.encode()  # a node's columns count bytes
        for node in sorted(changes, key=lambda n: (n.lineno, n.col_offset), reverse=True):
            start = self._starts[node.lineno - 1] + node.col_offset
            end = self._starts[node.end_lineno - 1] + node.end_col_offset
            new = f"({changes[node]})" if isinstance(node, ast.expr) else changes[node]
            text = text[:start] + new.encode() + text[end:]
        return text.decode()


def names_in(tree: ast.AST, use: type[ast.expr_context] = ast.Load) -> list[ast.Name]:
    return [n for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, use)]


def called(node: ast.AST | None) -> str:
    """The last part of the name that this node calls, such as "load", or nothing."""
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""


def argument(call: ast.Call, position: int, keyword: str) -> ast.expr | None:
    by_name = {given.arg: given.value for given in call.keywords}
    return call.args[position] if position < len(call.args) else by_name.get(keyword)
