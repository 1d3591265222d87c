"""Rewriting a kernel's Python, so that running it means what compiling it does.

This takes the place of the interpreter's own rewriting, which loses a kernel's closure and adds
names such as `np` and `math` to its module.
"""

import ast
import functools
import inspect
import itertools
import types
from typing import Any

import triton.language as tl

from ..guard import Hook
from .semantics import Semantics

_SEMANTICS = "__semantics__"  # a variable of the rewritten kernel's closure


def _ask(method: str, *args: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name(_SEMANTICS, ast.Load()), method, ast.Load())
    # Placed at the start of its argument, so that a call of it keeps its line in a traceback.
    call = ast.copy_location(ast.Call(function, list(args), []), args[0])
    for node in (function, function.value):
        node.lineno = node.end_lineno = call.lineno
        node.col_offset = node.end_col_offset = call.col_offset
    return call


class _AsCompiled(ast.NodeTransformer):
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._declared: set[str] = set()  # as in `n: tl.constexpr`, with the value given later

    def _kept(self, value: ast.expr) -> tuple[ast.expr, ast.expr]:
        """An expression that evaluates `value`, and one that recalls it."""
        name = f"__kept_{next(self._numbers)}__"
        first = ast.NamedExpr(ast.Name(name, ast.Store()), value)
        return ast.copy_location(first, value), ast.copy_location(ast.Name(name, ast.Load()), value)

    def _join(self, values: list[ast.expr], is_or: bool) -> ast.expr:
        if len(values) == 1:
            return values[0]
        first, again = self._kept(values[0])
        outcome = ast.Constant(is_or)
        both = _ask("joined", again, self._join(values[1:], is_or), outcome)
        return ast.copy_location(ast.IfExp(_ask("settles", first, outcome), again, both), first)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        return self._join(node.values, isinstance(node.op, ast.Or))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if len(node.ops) == 1:
            return node
        left, links = node.left, []
        for op, operand in zip(node.ops, node.comparators, strict=True):
            right, again = self._kept(operand)
            links.append(ast.copy_location(ast.Compare(left, [op], [right]), node))
            left = again
        return self._join([*links], is_or=False)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _ask("negated", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        node.func = _ask("callee", node.func)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        reads_value = node.attr == "value" and isinstance(node.ctx, ast.Load)
        return _ask("value_of", node.value) if reads_value else node

    def _visit_branch(self, node: ast.If | ast.IfExp | ast.While) -> ast.AST:
        self.generic_visit(node)
        node.test = _ask("condition", node.test)
        return node

    visit_If = visit_IfExp = visit_While = _visit_branch

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        target = node.targets[0]
        if not self._declared & {x.id for x in ast.walk(target) if isinstance(x, ast.Name)}:
            node.value = _ask(
                "unpacked" if isinstance(target, ast.Tuple) else "assigned", node.value
            )
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is None:
            self._declared.add(ast.unparse(node.target))
        else:
            node.value = _ask("assigned", self.visit(node.value), node.annotation)
        return node


def _definition(function: Any) -> ast.FunctionDef | None:
    """The function's syntax tree, with the line numbers of its file. None if it has no source."""
    try:
        lines, first = inspect.getsourcelines(function)
        indented = lines[0][0].isspace()
        tree = ast.parse("if True:\n" * indented + "".join(lines))
    except (OSError, SyntaxError):
        return None
    ast.increment_lineno(tree, first - 1 - indented)
    definitions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return next((node for node in definitions if node.name == function.__code__.co_name), None)


def _code_within(code: types.CodeType, name: str) -> types.CodeType:
    return next(x for x in code.co_consts if isinstance(x, types.CodeType) and x.co_name == name)


@functools.cache
def _semantics() -> Semantics:
    from triton.runtime import interpreter

    return Semantics(interpreter)


def rewritten(function: Any, definition: ast.FunctionDef) -> Any:
    """What to interpret for a kernel's Python function, with the body that `definition` has."""
    transformer, code = _AsCompiled(), function.__code__
    definition.body = [transformer.visit(statement) for statement in definition.body]

    # Compiled inside another function, whose parameters become its closure. That one never runs.
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    cells[_SEMANTICS] = types.CellType(_semantics())
    module: Any = ast.parse(f"def outer({', '.join(cells)}): pass")
    own_name = [] if definition.name in cells else [ast.Global([definition.name])]
    module.body[0].body = [*own_name, definition]
    compiled = compile(
        ast.fix_missing_locations(module), code.co_filename, "exec", dont_inherit=True
    )
    code = _code_within(_code_within(compiled, "outer"), definition.name)

    closure = tuple(cells[name] for name in code.co_freevars)
    result = types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    result.__annotations__ = {
        name: tl.constexpr if "constexpr" in str(annotation) else annotation
        for name, annotation in function.__annotations__.items()
    }
    return result


def repair(interpreter: Any) -> list[Hook]:
    kernel_type = interpreter.InterpretedFunction
    _ = _semantics(), kernel_type(_ask).fn

    @functools.wraps(kernel_type.rewrite)
    def rewrite(kernel: Any) -> Any:
        if "as_compiled" not in vars(kernel):
            definition = _definition(kernel.fn)
            kernel.as_compiled = rewritten(kernel.fn, definition) if definition else kernel.fn
        return kernel.as_compiled

    return [(kernel_type, "rewrite", rewrite)]
