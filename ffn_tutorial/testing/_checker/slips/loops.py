"""Slips in what a loop carries from one turn to the next, and in where its lines stand."""

import ast
import copy
import itertools
from collections.abc import Iterator

from .edit import LIKELY, POSSIBLE, SUSPECT, Edit, text
from .expressions import symbol
from .source import called, names_in
from .survey import Held, Survey

Loop = ast.For | ast.While

_UPDATES = {"+": ["-", "*"], "-": ["+"], "*": ["+", "/"], "/": ["*"]}


def _reads(tree: ast.AST) -> set[str]:
    return {name.id for name in names_in(tree)}


def _assigns(tree: ast.AST) -> set[str]:
    return {name.id for name in names_in(tree, ast.Store)}


def _lines(place: ast.stmt, *statements: ast.stmt | str) -> str:
    """Text for these statements to stand where `place` does."""
    texts = [s if isinstance(s, str) else ast.unparse(s) for s in statements]
    return "\n".join(texts).replace("\n", "\n" + " " * place.col_offset)


def _at_the_end(loop: Loop, statement: str) -> dict[ast.AST, str]:
    return {loop.body[-1]: _lines(loop.body[-1], loop.body[-1], statement)}


def _step_of(loop: Loop) -> ast.expr | None:
    match loop:
        case ast.For(iter=ast.Call(args=[_, _, step])):
            return step
    return None


def _updates(survey: Survey, node: ast.AST) -> Iterator[Edit]:
    """`+=` and its like, in a loop or not."""
    if not isinstance(node, ast.AugAssign) or not isinstance(node.target, ast.Name):
        return
    name, old, value = node.target.id, symbol(node.op), text(node.value)
    addresses = survey.variables_at(node)[name].kind != "float"
    if name in _reads(node.value):
        changes = {node: f"{name} = {value}"}
        yield Edit("accumulator-counted-twice", SUSPECT, node, changes, name, addresses, old)
    elif not addresses:
        yield Edit("wrong-operator", POSSIBLE, node, {node: f"{name} = {value}"}, f"{old}=")
    for new in _UPDATES.get(old, ()):
        changes = {node: f"{name} {new}= {value}"}
        yield Edit("wrong-operator", LIKELY + addresses, node, changes, f"{old}=", addresses)
    for factor, held in survey.variables_at(node).items() if addresses else ():
        if factor in survey.constants and (held.number or 0) > 1:
            changes = {node: f"{name} {old}= {value} * {factor}"}
            yield Edit("wrong-step", LIKELY, node, changes, name, True)


def _overwritten(survey: Survey, loop: Loop) -> Iterator[Edit]:
    before = survey.scope[loop]
    for node in ast.walk(loop):
        match node:
            case ast.Assign([ast.Name(name)], value) if name in before and node in survey.scope:
                if name in _reads(value) or before[name].kind != "float":
                    continue
                for form in ("{} + {}", "tl.maximum({}, {})", "tl.minimum({}, {})"):
                    changes = {value: form.format(name, text(value))}
                    yield Edit("accumulator-overwritten", SUSPECT, node, changes, name, habit=form)


def _standing_still(survey: Survey, loop: Loop) -> dict[str, Held]:
    """What the loop reads, and never changes."""
    still = _reads(loop) - _assigns(loop)
    return {name: held for name, held in survey.scope[loop].items() if name in still}


def _never_updated(survey: Survey, loop: Loop) -> Iterator[Edit]:
    fresh = survey.scope.get(loop.body[-1], {})
    for name, held in _standing_still(survey, loop).items():
        for new in sorted(_assigns(loop) & fresh.keys()) if held.kind == "float" else ():
            if fresh[new][:2] == held[:2] and name not in survey.constants:
                site = next(node for node in names_in(loop) if node.id == name)
                yield Edit(
                    "never-updated", SUSPECT, site, _at_the_end(loop, f"{name} = {new}"), name
                )


def _never_advanced(survey: Survey, loop: Loop) -> Iterator[Edit]:
    numbers = {n: h for n, h in survey.scope[loop].items() if n in survey.constants and h.number}
    step = _step_of(loop)
    steps = [text(step)] if step else [name for name, held in numbers.items() if held.fixed]
    strides = [name for name, held in reversed(numbers.items()) if not held.fixed]
    still = _standing_still(survey, loop)
    pointers = [name for name, held in still.items() if held.kind == "pointer"]
    offsets = [name for name, held in still.items() if held.kind == "int" and held.shape]
    for name, by in itertools.product(pointers + offsets, steps):
        site = next(node for node in names_in(loop) if node.id == name)
        rank = SUSPECT if still[name].shape else POSSIBLE
        for stride in ["1", *(strides if name in pointers else ())]:
            changes = _at_the_end(loop, f"{name} += {by} * {stride}")
            yield Edit("not-advanced", rank, site, changes, name, True)
    for by in steps if len(pointers) > 1 else ():
        site = next(node for node in names_in(loop) if node.id == pointers[0])
        changes = _at_the_end(loop, "; ".join(f"{name} += {by}" for name in pointers))
        yield Edit("not-advanced", LIKELY, site, changes, pointers[0], True)


def _counting(survey: Survey, loop: Loop) -> Iterator[Edit]:
    """A counter is either a turn's number or its first offset, and the body must agree."""
    if not isinstance(loop, ast.For) or not isinstance(loop.iter, ast.Call):
        return
    counter, bounds = ast.unparse(loop.target), loop.iter.args
    blocks = [name for name, held in survey.scope[loop].items() if held.fixed and held.number]
    if len(bounds) > 1 and ast.unparse(bounds[0]) != "0":
        yield Edit("wrong-loop-range", LIKELY, loop, {bounds[0]: "0"}, "", True)
    if len(bounds) < 3:
        start = text(bounds[0]) if len(bounds) == 2 else "0"
        uses = [node for node in names_in(loop) if node.id == counter]
        for block in blocks:
            new = f"range({start}, {text(bounds[-1])}, {block})"
            yield Edit("wrong-loop-range", LIKELY, loop, {loop.iter: new}, "", True, block)
            changes = {node: f"{counter} * {block}" for node in uses}
            yield Edit("wrong-loop-range", LIKELY, loop, changes, "", True, f"* {block}")
    for node in ast.walk(loop):
        if called(node) == "arange" and counter not in _reads(survey.source.statement_of(node)):
            start = counter if _step_of(loop) else f"{counter} * {text(node)}.shape[0]"
            moving = {node: f"{start} + {text(node)}"}
            yield Edit("not-advanced", SUSPECT, node, moving, ast.unparse(node), True, "arange")


def _without(loop: Loop, node: ast.stmt) -> str:
    rest = copy.copy(loop)
    rest.body = [ast.Pass() if statement is node else statement for statement in loop.body]
    return ast.unparse(rest)


def _carried(survey: Survey, loop: Loop) -> Iterator[tuple[ast.stmt, bool]]:
    """Each line that updates a variable from before the loop, and whether that is an address."""
    before = survey.scope[loop]
    for node in loop.body:
        if isinstance(node, (ast.Assign, ast.AugAssign)) and (
            names := _assigns(node) & set(before)
        ):
            yield node, any(before[name].kind != "float" for name in names)


def _out_of_order(survey: Survey, loop: Loop) -> Iterator[Edit]:
    for node, addresses in _carried(survey, loop):
        last = _lines(loop, _without(loop, node), "    " + ast.unparse(node))
        if node is not loop.body[-1]:
            yield Edit("updated-too-early", LIKELY, node, {loop: last}, "", addresses)


def _inside_the_loop(survey: Survey, loop: Loop) -> Iterator[Edit]:
    for node in loop.body:
        if isinstance(node, ast.Assign) and not _reads(node) & _assigns(loop):
            before = _lines(loop, node, _without(loop, node))
            yield Edit("reset-in-loop", SUSPECT, node, {loop: before}, ast.unparse(node.targets[0]))
    for node, addresses in _carried(survey, loop):
        after = _lines(loop, _without(loop, node), node)
        yield Edit("belongs-after-loop", LIKELY, node, {loop: after}, "", addresses)


def _after_the_loop(survey: Survey, loop: Loop) -> Iterator[Edit]:
    block = getattr(survey.source.parent[loop], "body", [])
    after = block[block.index(loop) + 1 :] if loop in block else []
    for count in range(1, min(len(after), 3) + 1):
        moved = "\n".join(map(ast.unparse, after[:count]))
        changes = _at_the_end(loop, moved) | dict.fromkeys(after[:count], "pass")
        yield Edit("belongs-in-loop", SUSPECT, after[0], changes, "", True)


def loop_edits(survey: Survey) -> Iterator[Edit]:
    for node in survey.scope:
        yield from _updates(survey, node)
        if isinstance(node, (ast.For, ast.While)):
            yield from _counting(survey, node)
            yield from _never_updated(survey, node)
            yield from _out_of_order(survey, node)
            if survey.runs[node.body[0]] > survey.runs[node]:  # it turned more than once
                yield from _overwritten(survey, node)
                yield from _after_the_loop(survey, node)
                yield from _never_advanced(survey, node)
                yield from _inside_the_loop(survey, node)
