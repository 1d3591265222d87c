"""Lifting definitions, and all that they use, out of the package's source files."""

import ast
import io
import tokenize
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Definition:
    file: Path
    line: int
    text: str  # with its decorators and the comment above it


def names_used(text: str) -> set[str]:
    """The global names that a piece of code reads."""
    used = set()
    for statement in ast.parse(text).body:
        nodes = list(ast.walk(statement))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        local |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
        used |= {name.id for name in names} - local
    return used


def _defined_name(node: ast.stmt) -> str | None:
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        return node.name
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    return target.id if isinstance(target, ast.Name) else None


class Library:
    """The top-level definitions of some files. No name may be defined twice among them."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.definitions: dict[str, Definition] = {}
        self.imports: dict[str, tuple[str | None, str]] = {}  # name: (from, what)
        self.docstrings: dict[Path, str] = {}
        for file in files:
            self._read(file)

    def _read(self, file: Path) -> None:
        source = file.read_text(encoding="utf-8")
        tree, lines = ast.parse(source), source.splitlines()
        self.docstrings[file] = ast.get_docstring(tree) or ""
        for node in tree.body:
            if isinstance(node, (ast.Import, ast.ImportFrom)) and not getattr(node, "level", 0):
                for alias in node.names:
                    bound = alias.asname or alias.name.partition(".")[0]
                    self.imports[bound] = (getattr(node, "module", None), ast.unparse(alias))
            elif name := _defined_name(node):
                if name in self.definitions:
                    raise RuntimeError(f"{name} is in {file} and in {self.definitions[name].file}")
                start = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])]) - 1
                while lines[start - 1].startswith("#"):
                    start -= 1
                text = "\n".join(lines[start : node.end_lineno])
                self.definitions[name] = Definition(file, start, text)

    def rewrite(self, name: str, text: str) -> None:
        old = self.definitions[name]
        self.definitions[name] = Definition(old.file, old.line, text)

    def drop_branches_using(self, names: Collection[str]) -> None:
        """Remove each `if` statement whose condition uses one of the names."""
        for name, definition in self.definitions.items():
            lines = dict(enumerate(definition.text.splitlines(), start=1))
            for node in ast.walk(ast.parse(definition.text)):
                if isinstance(node, ast.If) and names_used(ast.unparse(node.test)) & set(names):
                    for number in range(node.lineno, (node.end_lineno or 0) + 1):
                        del lines[number]
            self.rewrite(name, "\n".join(lines.values()))

    def needed_by(self, text: str) -> list[Definition]:
        """What `text` uses, directly or not: file by file, each after the files that it uses."""
        found: dict[str, Definition] = {}
        frontier = names_used(text)
        while frontier := {n for n in frontier if n in self.definitions and n not in found}:
            found |= {name: self.definitions[name] for name in frontier}
            frontier = {used for name in frontier for used in names_used(found[name].text)}

        order: list[Path] = []

        def place(file: Path) -> None:
            uses = {n for d in found.values() if d.file == file for n in names_used(d.text)}
            for other in sorted({found[n].file for n in uses if n in found} - {file, *order}):
                place(other)
            if file not in order:
                order.append(file)

        for file in sorted({definition.file for definition in found.values()}):
            place(file)
        return sorted(found.values(), key=lambda d: (order.index(d.file), d.line))

    def import_lines(self, text: str, packages: Collection[str]) -> str:
        """The imports from `packages` that `text` needs, in isort's order."""
        wanted: dict[str | None, list[str]] = {}
        for name in sorted(names_used(text) & self.imports.keys()):
            module, what = self.imports[name]
            if (module or what).partition(".")[0].partition(" ")[0] in packages:
                wanted.setdefault(module, []).append(what)
        lines = [f"import {what}" for what in sorted(wanted.pop(None, []))]
        lines += [f"from {module} import {', '.join(wanted[module])}" for module in sorted(wanted)]  # type: ignore[type-var]
        return "\n".join(lines)


def rename(text: str, names: Mapping[str, str]) -> str:
    """Rename variables and functions, but not attributes, strings or comments."""
    lines = text.splitlines()
    tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    for before, token in reversed(list(zip([None, *tokens], tokens, strict=False))):
        is_attribute = before is not None and before.string == "."
        if token.type == tokenize.NAME and token.string in names and not is_attribute:
            (row, start), (_, end) = token.start, token.end
            lines[row - 1] = lines[row - 1][:start] + names[token.string] + lines[row - 1][end:]
    return "\n".join(lines)
