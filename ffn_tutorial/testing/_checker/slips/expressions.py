"""Slips within one expression: its operators, functions, axes and constants."""

import ast
from collections.abc import Iterator

from .edit import LIKELY, POSSIBLE, REMOTE, SUSPECT, Edit, text
from .source import argument, called
from .survey import Survey

_SYMBOLS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.BitAnd: "&", ast.BitOr: "|",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
}  # fmt: skip
# What may have been meant in place of each, likeliest first.
_OPERATORS = {
    "+": ["-", "*"], "-": ["+", "/"], "*": ["/", "+"], "/": ["*", "-"], "//": ["%", "/"],
    "%": ["//"], "&": ["|"], "|": ["&"],
    "<": ["<=", ">"], "<=": ["<", ">="], ">": [">=", "<"], ">=": [">", "<="],
}  # fmt: skip
_FUNCTIONS = {
    "exp": ["exp2", "sigmoid"], "exp2": ["exp"],
    "log": ["log2"], "log2": ["log"], "sin": ["cos"], "cos": ["sin"], "sigmoid": ["erf"],
    "max": ["min", "sum"], "min": ["max"], "sum": ["max"], "argmax": ["argmin"],
    "argmin": ["argmax"], "maximum": ["minimum"], "minimum": ["maximum"], "floor": ["ceil"],
    "ceil": ["floor"], "program_id": ["num_programs"], "num_programs": ["program_id"],
    "atomic_max": ["atomic_min"], "atomic_min": ["atomic_max"],
}  # fmt: skip
_STEPS = ("sqrt", "exp", "log", "abs", "sigmoid", "trans")
_INFINITY = "float('inf')"
_NEUTRAL = {"sum": "0.0", "max": f"-{_INFINITY}", "min": _INFINITY}
_ALONG_AN_AXIS = (*_NEUTRAL, "argmax", "argmin", "cumsum")
_FILLERS = ("0.0", f"-{_INFINITY}", _INFINITY, "1.0")


def symbol(operator: ast.AST) -> str:
    return _SYMBOLS.get(type(operator), "")


def _is_of_addresses(survey: Survey, node: ast.AST) -> bool:
    operand = node.left if isinstance(node, ast.Compare) else node
    return survey.kind(operand) != "float"


def _operators(survey: Survey, node: ast.AST) -> Iterator[Edit]:
    match node:
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            old, addresses = symbol(op), _is_of_addresses(survey, node)
        case _:
            return
    for place, new in enumerate(_OPERATORS.get(old, ())):
        if addresses and (new == "/" or (survey.kind(node) == "pointer" and new == "*")):
            continue
        rank = LIKELY + place + (addresses and old in "+*&")
        changes = {node: f"{text(left)} {new} {text(right)}"}
        habit = f"{old} {new}" if isinstance(node, ast.Compare) else ""
        yield Edit("wrong-operator", rank, node, changes, old, addresses, habit)
    if old in ("-", "/", "//", "%"):
        changes = {node: f"{text(right)} {old} {text(left)}"}
        yield Edit("operands-swapped", LIKELY, node, changes, old, addresses)
    if old == "//":
        changes = {node: f"tl.cdiv({text(left)}, {text(right)})"}
        yield Edit("division-rounds-wrongly", LIKELY, node, changes, "", True, "up")


def _brackets(survey: Survey, node: ast.AST) -> Iterator[Edit]:
    regrouped = []
    match node:
        case ast.BinOp(ast.BinOp(a, first, b), second, c) if _grouping_matters(first, second):
            regrouped.append(f"{text(a)} {symbol(first)} ({text(b)} {symbol(second)} {text(c)})")
        case ast.BinOp(ast.Call(function, [a], []), op, b) if survey.kind(a) == "float":
            regrouped.append(f"{text(function)}({text(a)} {symbol(op)} {text(b)})")
        case ast.Call(function, [ast.BinOp(a, op, b)], []) if survey.kind(node) == "float":
            regrouped.append(f"{text(function)}({text(a)}) {symbol(op)} {text(b)}")
    match node:
        case ast.BinOp(a, first, ast.BinOp(b, second, c)) if _grouping_matters(first, second):
            regrouped.append(f"({text(a)} {symbol(first)} {text(b)}) {symbol(second)} {text(c)}")
    addresses = _is_of_addresses(survey, node)
    for new in regrouped if survey.kind(node) != "pointer" and called(node) != "load" else ():
        yield Edit("wrong-brackets", POSSIBLE, node, {node: new}, "", addresses)


def _grouping_matters(first: ast.AST, second: ast.AST) -> bool:
    pair = symbol(first), symbol(second)
    return all(pair) and pair not in [("+", "+"), ("+", "-"), ("*", "*"), ("*", "/"), ("&", "&")]


def _extras(survey: Survey, node: ast.AST) -> Iterator[Edit]:
    """Something that should not be there."""
    addresses = _is_of_addresses(survey, node)
    match node:
        case ast.BinOp(left, op, right):
            for kept, extra in [(left, right), (right, left)][: 1 + (symbol(op) in "+*")]:
                if survey.kind(kept) == survey.kind(node) and not isinstance(kept, ast.Constant):
                    cause = "extra-offset" if survey.kind(node) == "pointer" else "extra-term"
                    is_one = addresses and ast.unparse(extra) == "1"
                    cause, rank = ("off-by-one", LIKELY) if is_one else (cause, POSSIBLE)
                    yield Edit(cause, rank, node, {node: text(kept)}, ast.unparse(extra), addresses)
        case ast.UnaryOp(ast.USub(), inner) if not survey.held[node].fixed:
            yield Edit("wrong-sign", LIKELY, node, {node: text(inner)}, ast.unparse(node))
        case ast.Call(_, [inner], []) if survey.kind(inner) == "float":
            yield Edit("extra-step", POSSIBLE, node, {node: text(inner)}, called(node))


def _omissions(survey: Survey, node: ast.AST) -> Iterator[Edit]:
    """A sign or a step that should be there."""
    if survey.kind(node) != "float" or survey.held[node].fixed:
        return
    parent = survey.source.parent[node]
    if called(parent) in ("exp", "exp2", "sigmoid"):
        yield Edit("wrong-sign", LIKELY, node, {node: f"-{text(node)}"}, ast.unparse(node))
    if called(parent) in _NEUTRAL or isinstance(parent, ast.AugAssign):
        yield Edit("step-missing", LIKELY, node, {node: f"{text(node)} * {text(node)}"})
    if called(parent) in ("exp", "sigmoid", "tanh", "erf", "log"):
        for form in ("2 * {}", "{} / 2**0.5", "1 + {}"):
            yield Edit(
                "constant-missing", POSSIBLE, node, {node: form.format(text(node))}, called(parent)
            )
    if isinstance(parent, ast.BinOp) and symbol(parent.op) == "/" and survey.held[node].shape:
        new = f"tl.sum({text(node)}, axis=-1, keep_dims=True)"
        yield Edit("sum-missing", POSSIBLE, node, {node: new}, ast.unparse(node))
    if isinstance(parent, ast.Assign) or called(parent) in ("store", *_NEUTRAL):
        for step in _STEPS if len(survey.held[node].shape) == 2 else _STEPS[:-1]:
            yield Edit("step-missing", REMOTE, node, {node: f"tl.{step}({text(node)})"})


def _calls(survey: Survey, node: ast.AST) -> Iterator[Edit]:
    if not isinstance(node, ast.Call):
        return
    name, addresses = called(node), _is_of_addresses(survey, node)
    owner = ast.unparse(node.func).removesuffix(name)
    for place, new in enumerate(_FUNCTIONS.get(name, ())):
        rank = LIKELY + place + (name == "program_id")
        yield Edit(
            "wrong-function", rank, node, {node.func: owner + new}, name, addresses, owner + new
        )
    if name in ("sqrt", "rsqrt"):
        yield Edit("root-inverted", SUSPECT, node, {node: f"1 / {text(node)}"}, name)
    match name, node.args:
        case ("dot", [a, b, *_]) | ("where", [_, a, b]):
            yield Edit("operands-swapped", LIKELY, node, {a: text(b), b: text(a)}, name, addresses)
        case "cdiv", [a, b]:
            changes = {node: f"{text(a)} // {text(b)}"}
            yield Edit("division-rounds-wrongly", POSSIBLE, node, changes, "", True)


def _with_keyword(call: ast.Call, keyword: str) -> str:
    return f"{ast.unparse(call)[:-1]}, {keyword})"


def _broadcasts(survey: Survey, node: ast.AST) -> Iterator[Edit]:
    flipped = {"[:, None]": "[None, :]", "[None, :]": "[:, None]"}
    if isinstance(node, ast.Subscript) and (new := flipped.get(ast.unparse(node)[-9:])):
        addresses, what = _is_of_addresses(survey, node), ast.unparse(node)
        changes = {node: text(node.value) + new}
        yield Edit("wrong-broadcast", LIKELY + addresses, node, changes, what, addresses, what)


def _axes(survey: Survey, node: ast.AST) -> Iterator[Edit]:
    if not isinstance(node, ast.Call):
        return
    if called(node) in ("program_id", "num_programs") and (axis := argument(node, 0, "axis")):
        other = "1" if ast.unparse(axis) == "0" else "0"
        yield Edit("wrong-grid-axis", LIKELY, node, {axis: other}, ast.unparse(node), True, "swap")
    if called(node) in _ALONG_AN_AXIS:
        owner = getattr(node.func, "value", None)
        is_method = owner is not None and survey.kind(owner) != "other"
        block = owner if is_method else argument(node, 0, "input")
        axis = argument(node, 0 if is_method else 1, "axis")
        dimensions = len(survey.held[block].shape) if block in survey.held else 0
        for new in range(dimensions) if dimensions > 1 else ():
            changes = {axis: str(new)} if axis else {node: _with_keyword(node, f"axis={new}")}
            yield Edit("wrong-axis", SUSPECT, node, changes, called(node), habit=str(new))


def _fillers(survey: Survey, node: ast.AST) -> Iterator[Edit]:
    """What masked lanes hold, and what a running result starts from."""
    if not isinstance(node, ast.Call) or survey.kind(node) != "float":
        return
    name = called(node)
    for place, new in enumerate(_FILLERS):
        rank = LIKELY + place // 2
        if name == "load" and argument(node, 1, "mask"):
            old = argument(node, 2, "other")
            changes = {old: new} if old else {node: _with_keyword(node, f"other={new}")}
            yield Edit("wrong-other", rank, old or node, changes, habit=new)
        elif name == "where":
            for old in node.args[1:]:
                if old in survey.held and survey.held[old].fixed:
                    yield Edit("wrong-fill", rank, old, {old: new}, ast.unparse(old))
        elif name in ("zeros", "full"):
            changes = {node: f"tl.full({survey.held[node].shape}, {new}, tl.float32)"}
            yield Edit("wrong-start", rank, node, changes, habit=new)


def _padding(survey: Survey, node: ast.AST) -> Iterator[Edit]:
    """Masked lanes that were neutral when loaded, and that arithmetic has since changed."""
    if not isinstance(node, ast.Call) or called(node) not in _NEUTRAL or not node.args:
        return
    block = node.args[0]
    for name, held in survey.variables_at(node).items():
        if held.kind == "mask" and survey.kind(block) == "float":
            new = f"tl.where({name}, {text(block)}, {_NEUTRAL[called(node)]})"
            yield Edit("padding-counted", POSSIBLE, node, {block: new}, called(node), habit=name)


def _constants(survey: Survey, node: ast.AST) -> Iterator[Edit]:
    parent = survey.source.parent[node]
    if not isinstance(node, ast.Constant) or not isinstance(node.value, (int, float)):
        return
    if isinstance(parent, (ast.BinOp, ast.Compare)):
        old, addresses = node.value, _is_of_addresses(survey, parent)
        news = (
            (old + 1, old - 1) if addresses else (old * 2, old / 2, old * 10, old / 10, 1.0, -old)
        )
        for new in news:
            yield Edit("wrong-constant", POSSIBLE, node, {node: str(new)}, str(old), addresses)


_PROPOSERS = (
    _axes, _broadcasts, _operators, _calls, _fillers, _padding, _extras, _omissions, _brackets,
    _constants,
)  # fmt: skip


def expression_edits(survey: Survey) -> Iterator[Edit]:
    for propose in _PROPOSERS:
        for node, held in survey.held.items():
            if held.kind != "other" or isinstance(node, ast.Call):
                yield from propose(survey, node)
