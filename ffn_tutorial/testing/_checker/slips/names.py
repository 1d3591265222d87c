"""Slips of naming: one variable for another, one left out, and arguments out of place."""

import ast
import collections
import difflib
import itertools
from collections.abc import Iterator

from .edit import LIKELY, POSSIBLE, REMOTE, SUSPECT, Edit, text
from .source import called, names_in
from .survey import Held, Survey


def _can_stand_for(old: Held, new: Held) -> bool:
    if old.kind != new.kind or old.kind == "other":
        return False
    return old.shape == new.shape or (old.kind != "pointer" and bool(old.shape and new.shape))


def _likeness(a: str, b: str) -> float:
    """Names of one family, such as M and N or two strides, are the ones that get confused."""
    return 1.0 if len(a) == len(b) == 1 else difflib.SequenceMatcher(None, a, b).ratio()


def _rivals(survey: Survey, node: ast.Name) -> Iterator[tuple[int, str]]:
    """Each variable that could have been meant, likeliest first, and its rank."""
    old, variables = survey.held[node], survey.variables_at(node)
    for name in sorted(variables, key=lambda n: (n not in survey.unused, -_likeness(n, node.id))):
        new = variables[name]
        is_equal = old.number is not None and new == old and {name, node.id} <= survey.constants
        if name == node.id or is_equal or not _can_stand_for(old, new):
            continue
        is_alike = _likeness(name, node.id) >= 0.5 or new.kind in ("float", "mask") or new.shape
        rank = LIKELY if is_alike and old.shape == new.shape else REMOTE
        yield (max(rank - 2, SUSPECT) if name in survey.unused else rank), name


def _wrong_variables(survey: Survey) -> Iterator[Edit]:
    uses = collections.Counter(name.id for name in names_in(survey.source.tree))
    # Last first: of two lines that use one name, the later is the copy that was not changed.
    for node, held in reversed(survey.held.items()):
        if not isinstance(node, ast.Name) or node.id not in survey.variables_at(node):
            continue
        if called(survey.source.parent[node]) == "arange":
            continue
        is_passed_for_this = node.id in survey.constants and uses[node.id] == 1
        for place, (rank, name) in enumerate(_rivals(survey, node)):
            is_argument = is_passed_for_this and name not in survey.unused
            cause, habit = (
                "wrong-argument" if is_argument else "wrong-variable",
                f"{node.id} {name}",
            )
            rank, addresses = rank + (place > 1), held.kind != "float"
            yield Edit(cause, rank, node, {node: name}, node.id, addresses, habit)


def _hard_coded(survey: Survey) -> Iterator[Edit]:
    for node, held in survey.held.items():
        if isinstance(node, ast.Constant) and isinstance(survey.source.parent[node], ast.BinOp):
            for name, other in survey.variables_at(node).items():
                if name in survey.constants and other.kind == held.kind and not other.shape:
                    rank = LIKELY if name in survey.unused else REMOTE
                    what, addresses = str(node.value), held.kind == "int"
                    yield Edit("hard-coded", rank, node, {node: name}, what, addresses)


def _forgotten_values(survey: Survey) -> Iterator[Edit]:
    """A value that nothing reads, or a count that a sum was not divided by."""
    for node, held in survey.held.items():
        if held.kind not in ("float", "int") or held.fixed:
            continue
        parent, addresses = survey.source.parent[node], held.kind == "int"
        is_whole = isinstance(parent, (ast.Assign, ast.Return, ast.Tuple, ast.Call))
        for name, other in survey.variables_at(node).items():
            if name in survey.unused and other.kind == held.kind and is_whole:
                for op in "+" if addresses else "*+-/":
                    rank, new = LIKELY + (addresses or op in "-/"), f"{text(node)} {op} {name}"
                    yield Edit("value-unused", rank, node, {node: new}, name, addresses)
            if called(node) == "sum" and name in survey.constants and other.kind == "int":
                new = f"{text(node)} / {name}"
                yield Edit("sum-not-mean", POSSIBLE + other.fixed, node, {node: new})
            if called(parent) == "exp" and other.kind == "float" and other.shape != held.shape:
                yield Edit("term-missing", POSSIBLE, node, {node: f"{text(node)} - {name}"})


def _forgotten_factors(survey: Survey) -> Iterator[Edit]:
    for node, held in survey.held.items():
        parent = survey.source.parent[node]
        is_a_term = called(parent) == "sum" or (_is_product(node) and not _is_product(parent))
        for name, other in survey.variables_at(node).items() if is_a_term else ():
            if held.kind == other.kind == "float":
                yield Edit("factor-missing", POSSIBLE, node, {node: f"{text(node)} * {name}"})


def _is_product(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)


def _program_numbers(survey: Survey) -> set[str]:
    """The variables that hold nothing but a program's id."""
    found = set()
    for node in survey.scope:
        match node:
            case ast.Assign([ast.Name(name)], value) if ast.unparse(value).startswith("tl.program"):
                if not isinstance(value, ast.BinOp):
                    found.add(name)
    return found


def _forgotten_offsets(survey: Survey) -> Iterator[Edit]:
    """An index without its stride, or a pointer without its program's part."""
    programs = _program_numbers(survey)
    for node, held in survey.held.items():
        parent = survey.source.parent[node]
        variables = survey.variables_at(node)
        steps = [name for name, h in variables.items() if name in survey.constants and h.number]
        is_added = isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Add)
        is_program = called(node) == "program_id" or ast.unparse(node) in programs
        for program in sorted(programs & variables.keys()) or ["tl.program_id(0)"]:
            if called(node) == "arange" and "program_id" not in ast.unparse(parent):
                changes = {node: f"{program} * {held.shape[0]} + {text(node)}"}
                yield Edit("offset-missing", POSSIBLE, node, changes, ast.unparse(node), True)
        for step in steps:
            rank = SUSPECT if step in survey.unused else POSSIBLE
            if is_added and held.kind == "int" and (is_program or isinstance(node, ast.Subscript)):
                changes = {node: f"{text(node)} * {step}"}
                yield Edit("stride-missing", rank, node, changes, ast.unparse(node), True, step)
            if held.kind == "pointer" and ast.unparse(node) in survey.constants:
                for program in sorted(programs & variables.keys()):
                    changes = {node: f"{text(node)} + {program} * {step}"}
                    yield Edit("offset-missing", rank, node, changes, ast.unparse(node), True)


def _arguments(survey: Survey, measures: list[int]) -> Iterator[Edit]:
    """An argument is exchanged by renaming it throughout the body."""
    tree = survey.source.tree
    given = survey.scope.get(tree.body[0], {})
    names = [name for name in survey.source.parameters if name in given]
    uses = [*names_in(tree), *names_in(tree, ast.Store)]
    for (i, a), (j, b) in itertools.combinations(enumerate(names), 2):
        is_equal = given[a].number is not None and given[a].number == given[b].number
        if _can_stand_for(given[a], given[b]) and given[a].fixed == given[b].fixed and not is_equal:
            rank = LIKELY if j == i + 1 else POSSIBLE if _likeness(a, b) >= 0.5 else REMOTE
            changes = {n: a if n.id == b else b for n in uses if n.id in (a, b)}
            yield Edit("arguments-swapped", rank, tree, changes, f"{a}` and `{b}", True)
    for name in names:
        if given[name].kind == "int" and not given[name].fixed and name in survey.constants:
            for i in (i for i, number in enumerate(measures) if number != given[name].number):
                changes = {node: f"_measures[{i}]" for node in uses if node.id == name}
                yield Edit("wrong-argument", REMOTE, tree, changes, name, True)


def name_edits(survey: Survey, measures: list[int]) -> Iterator[Edit]:
    yield from _wrong_variables(survey)
    yield from _hard_coded(survey)
    yield from _forgotten_values(survey)
    yield from _forgotten_factors(survey)
    yield from _forgotten_offsets(survey)
    yield from _arguments(survey, measures)
