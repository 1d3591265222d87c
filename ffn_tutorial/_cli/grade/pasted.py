"""Noticing that an answer is one of the package's own kernels, pasted into the notebook.

A kernel is reduced to its shape: its statements, less their layout, comments and annotations, and
every name that its author was free to choose. Nothing is run.
"""

import ast
import contextlib
import difflib
import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from IPython.core.inputtransformer2 import TransformerManager

_KERNELS = Path(__file__).parents[2] / "kernels"
_CELL_OF_CODE = re.compile(r"\A\s*%%(?:time|capture|writefile)\b.*")
_WRITES_A_MODULE = re.compile(r"\s*%%writefile +(\w+)\.py")
_FORMULA = 40  # tokens: everyone writes anything shorter alike
_SHORT = 100  # below this an honest answer comes close, so only an exact copy counts
_LIKENESS = 0.9  # the least, for a longer one

Shape = tuple[str, ...]
Definitions = dict[str, list[ast.stmt]]


def _tokens(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):  # a docstring
        return
    if isinstance(node, ast.Attribute):
        yield node.attr
    elif isinstance(node, ast.Constant):
        yield repr(node.value)
    elif not isinstance(node, ast.expr_context | ast.keyword):
        yield type(node).__name__.removeprefix("Ann")
    for name, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and name != "annotation":
                yield from _tokens(child)


def _shape(function: ast.FunctionDef) -> Shape:
    return tuple(token for statement in function.body for token in _tokens(statement))


@functools.cache
def _packaged() -> dict[str, Shape]:
    trees = [ast.parse(file.read_bytes()) for file in sorted(_KERNELS.rglob("*.py"))]
    shapes = {
        node.name: _shape(node)
        for tree in trees
        for node in tree.body
        if isinstance(node, ast.FunctionDef)
        and any("jit" in ast.unparse(decorator) for decorator in node.decorator_list)
    }
    return {name: shape for name, shape in shapes.items() if len(shape) >= _FORMULA}


def _likeness(shape: Shape, original: Shape) -> float:
    if len(original) < _SHORT:
        return shape == original
    matcher = difflib.SequenceMatcher(None, shape, original, autojunk=False)
    could_be = matcher.real_quick_ratio() >= _LIKENESS and matcher.quick_ratio() >= _LIKENESS
    return matcher.ratio() if could_be else 0


@functools.cache
def _original_of(shape: Shape) -> str | None:
    likeness, name = max((_likeness(shape, other), name) for name, other in _packaged().items())
    return name if likeness >= _LIKENESS else None


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, use)}


def _imported(
    node: ast.Import | ast.ImportFrom, found: Definitions, modules: dict[str, set[str]]
) -> Iterator[tuple[str, list[ast.stmt]]]:
    """A module of the notebook's own stands for all that is in it."""
    for alias in node.names:
        if isinstance(node, ast.Import):
            names = modules.get(alias.name, set())
        else:
            names = modules.get(node.module or "", set()) & {alias.name}
        yield alias.asname or alias.name, [x for name in sorted(names) for x in found[name]]


def _definitions(cells: Iterable[str]) -> Definitions:
    """The statements that make each top-level name what it is at the end of the notebook."""
    found: Definitions = {}
    modules: dict[str, set[str]] = {}  # that the notebook writes, with the names in each
    for cell in cells:
        before = dict(found)
        with contextlib.suppress(SyntaxError, ValueError, RuntimeError, MemoryError):
            code = TransformerManager().transform_cell(_CELL_OF_CODE.sub("", cell))
            for node in ast.parse(code).body:
                if isinstance(node, ast.FunctionDef | ast.ClassDef):
                    found[node.name] = [node]
                    continue
                if isinstance(node, ast.Import | ast.ImportFrom):
                    found |= dict(_imported(node, found, modules))
                    continue
                inside = {n.name for n in ast.walk(node) if isinstance(n, ast.FunctionDef)}
                for name in _names(node, ast.Store) | inside:
                    earlier = found.get(name, []) if name in _names(node, ast.Load) else []
                    found[name] = [*earlier, node]
        if written := _WRITES_A_MODULE.match(cell):
            modules[written[1]] = {name for name in found if found[name] is not before.get(name)}
    return found


def _functions_behind(name: str, defined: Definitions) -> Iterator[ast.FunctionDef]:
    waiting, seen = [name], {name}
    for current in waiting:
        for statement in defined.get(current, []):
            yield from (n for n in ast.walk(statement) if isinstance(n, ast.FunctionDef))
            used = _names(statement, ast.Load)
            if isinstance(statement, ast.FunctionDef):
                used -= _names(statement, ast.Store)
                used -= {n.arg for n in ast.walk(statement) if isinstance(n, ast.arg)}
            waiting += sorted(used - seen)
            seen |= used


def find_pasted(cells: Iterable[str], answers: Iterable[str]) -> dict[str, str]:
    """For each of these functions that is or uses a copy of a packaged kernel, that kernel's name."""
    defined, pasted = _definitions(cells), {}
    for answer in answers:
        with contextlib.suppress(RecursionError):
            originals = (_original_of(_shape(f)) for f in _functions_behind(answer, defined))
            if original := next(filter(None, originals), None):
                pasted[answer] = original
    return pasted
