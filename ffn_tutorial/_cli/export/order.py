"""Putting definitions in the order that a reader wants, as far as Python allows."""

import ast
from collections.abc import Collection, Sequence

from .extract import Definition, names_used


def _is_value(definition: Definition) -> bool:
    return isinstance(definition.node, (ast.Assign, ast.AnnAssign))


def _is_triton(definition: Definition) -> bool:
    return ".jit" in definition.text.partition("def ")[0]


def _read_on_import(definition: Definition, known: dict[str, Definition]) -> list[str]:
    """The names that must exist before this definition can run."""
    node = definition.node
    if _is_value(definition):  # it may call a function, and so need what that one reads
        direct = [name for name in names_used(definition.text) if name in known]
        called = [ast.unparse(call.func) for call in ast.walk(node) if isinstance(call, ast.Call)]
        inside = [used for name in called if name in known for used in names_used(known[name].text)]
        return direct + [name for name in inside if name in known]
    for function in ast.walk(node):
        if isinstance(function, ast.FunctionDef):
            function.body = [ast.Pass()]
    return [name for name in names_used(ast.unparse(node)) if name in known]


def arrange(definitions: Sequence[Definition], public: Collection[str]) -> list[Definition]:
    """Kernels, then the public functions, then their helpers. Tables and registrations come last."""
    known = {definition.name: definition for definition in definitions}
    needs = {name: _read_on_import(definition, known) for name, definition in known.items()}

    def is_constant(definition: Definition) -> bool:
        uses = (known[name] for name in needs[definition.name] if name != definition.name)
        return _is_value(definition) and all(map(is_constant, uses))

    def rank(definition: Definition) -> int:
        if _is_triton(definition) and definition.file.parent.name != "common":
            return 0
        if definition.name in public:
            return 1
        if _is_value(definition):
            return 2 if is_constant(definition) else 4
        return 3

    placed: dict[str, Definition] = {}

    def place(name: str, waiting: tuple[str, ...] = ()) -> None:
        if name not in placed and name not in waiting:
            for need in needs[name]:
                place(need, (*waiting, name))
            placed[name] = known[name]

    for definition in sorted(definitions, key=rank):
        place(definition.name)
    return list(placed.values())


def join(definitions: Sequence[Definition]) -> str:
    """Two blank lines between definitions, and none within a run of one-line constants."""
    text, was_short = "", False
    for definition in definitions:
        is_short = _is_value(definition) and definition.node.lineno == definition.node.end_lineno
        text += ("\n" if is_short and was_short else "\n\n\n") + definition.text
        was_short = is_short
    return text.lstrip("\n")
