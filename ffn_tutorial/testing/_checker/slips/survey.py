"""What each expression of a kernel held when it ran, so that only sensible edits are tried."""

import ast
import collections
import contextlib
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...._hooks.editing import functions_run, running_instead
from ..attempt import Attempt
from .source import Source, names_in

_NOT_THE_USERS = ("triton", "ffn_tutorial")
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Subscript)


class Held(NamedTuple):
    kind: str  # "float", "int", "mask", "pointer" or "other"
    shape: tuple[int, ...] = ()
    fixed: bool = False  # a Python number or a constexpr
    number: int | None = None  # the value of a single integer


def _describe(value: Any) -> Held:
    import triton.language as tl

    if isinstance(value, tl.constexpr):
        value = value.value
    if type(value) is int:
        return Held("int", fixed=True, number=value)
    if type(value) is float:
        return Held("float", fixed=True)
    if not isinstance(value, tl.tensor) or value.dtype == tl.void:
        return Held("other")
    dtype, shape = value.dtype, tuple(map(operator.index, value.shape))
    if dtype.is_ptr() or dtype.is_floating():
        return Held("pointer" if dtype.is_ptr() else "float", shape)
    if dtype.is_bool():
        return Held("mask", shape)
    return Held("int", shape, number=None if shape else operator.index(value))


class Survey:
    """One function's record. A node that never ran is in none of the tables."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.held: dict[ast.AST, Held] = {}  # by expression
        self.scope: dict[ast.AST, dict[str, Held]] = {}  # the variables before each statement
        self.runs: collections.Counter[ast.AST] = collections.Counter()
        self._nodes = list(ast.walk(source.tree))
        read = {name.id for name in names_in(source.tree)}
        assigned = {name.id for name in names_in(source.tree, ast.Store)}
        self.unused = (assigned | set(source.parameters)) - read
        self.constants = set(source.parameters) - assigned

    @property
    def operations(self) -> int:
        return sum(count for node, count in self.runs.items() if isinstance(node, _OPERATIONS))

    @property
    def turns(self) -> int:
        """How often the function, or the body of one of its loops, was begun."""
        blocks = (n for n in self._nodes if isinstance(n, (ast.FunctionDef, ast.For, ast.While)))
        return sum(self.runs[block.body[0]] for block in blocks)

    @property
    def has_loop(self) -> bool:
        return any(isinstance(node, (ast.For, ast.While)) for node in self.scope)

    def kind(self, node: ast.AST) -> str:
        return self.held[node].kind if node in self.held else "other"

    def variables_at(self, node: ast.AST) -> dict[str, Held]:
        return self.scope.get(self.source.statement_of(node), {})

    def see_value(self, index: int, value: Any) -> Any:
        node = self._nodes[index]
        self.runs[node] += 1
        if node not in self.held:
            self.held[node] = _describe(value)
        return value

    def see_scope(self, index: int, variables: dict[str, Any]) -> None:
        node = self._nodes[index]
        self.runs[node] += 1
        if node not in self.scope:
            self.scope[node] = {name: _describe(value) for name, value in variables.items()}


class _Reporting(ast.NodeTransformer):
    """Makes each statement and expression report to `_surveys[number]`."""

    def __init__(self, tree: ast.AST, number: int) -> None:
        self.index = {node: index for index, node in enumerate(ast.walk(tree))}
        self.survey = f"_surveys[{number}]"

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (ast.JoinedStr, ast.arguments)):
            return node
        index = self.index[node]
        self.generic_visit(node)
        if isinstance(node, ast.stmt) and not isinstance(node, ast.FunctionDef):
            return [*ast.parse(f"{self.survey}.see_scope({index}, locals())").body, node]
        is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if is_read and isinstance(node, (*_OPERATIONS, ast.Name, ast.Constant)):
            return ast.Call(ast.Name(f"{self.survey}.see_value"), [ast.Constant(index), node], [])
        return node


@contextlib.contextmanager
def offering(sources: Sequence[Source], names: Mapping[str, Any]) -> Iterator[None]:
    """Lend these globals to each function that lacks them."""
    with contextlib.ExitStack() as undo:
        for scope in (source.function.__globals__ for source in sources):
            for name in names.keys() - scope.keys():
                scope[name] = names[name]
                undo.callback(scope.pop, name)
        yield


def _users_sources(attempt: Attempt) -> list[Source]:
    with functions_run() as found:
        attempt.retry(*attempt.args)
    sources = []
    for function in found:
        if (function.__module__ or "").partition(".")[0] not in _NOT_THE_USERS:
            with contextlib.suppress(OSError, SyntaxError):  # its source is lost
                sources.append(Source(function))
    return sources


def survey(attempt: Attempt) -> list[Survey]:
    """One for each of the user's functions that ran. Empty if they cannot be watched."""
    sources = _users_sources(attempt)
    surveys, reporting = [Survey(source) for source in sources], {}
    for number, source in enumerate(sources):
        (tree,) = ast.parse(source.text).body
        text = ast.unparse(_Reporting(tree, number).visit(tree))
        reporting[source.function] = source.rebuild(text)
    with offering(sources, {"_surveys": surveys}), running_instead(reporting):
        watched = attempt.retry(*attempt.args)
    return surveys if watched.outputs else []
