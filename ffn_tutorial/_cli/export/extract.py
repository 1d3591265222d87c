"""Lifting definitions, and all that they use, out of the package's source files."""

import ast
import io
import re
import tokenize
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

_LOCAL_IMPORT = re.compile(r"^ +from \..*\n+", re.MULTILINE)  # in one file, there is no need for it


class Definition(NamedTuple):
    name: str
    file: Path
    text: str  # with its decorators and the comment above it

    @property
    def node(self) -> ast.stmt:
        return ast.parse(self.text).body[0]


def names_used(text: str) -> list[str]:
    """The global names that a piece of code reads, in the order of their first use."""
    used: list[str] = []
    for statement in ast.parse(text).body:
        nodes = list(ast.walk(statement))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        names.sort(key=lambda name: (name.lineno, name.col_offset))
        local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        local |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        local |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
        used += [name.id for name in names if name.id not in local]
    return list(dict.fromkeys(used))


def _defined_name(node: ast.stmt) -> str | None:
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        return node.name
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    return target.id if isinstance(target, ast.Name) else None


class Library:
    """The top-level definitions of some files. A name in a later file replaces an earlier one's."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.definitions: dict[str, Definition] = {}
        self.imports: dict[str, tuple[str, str]] = {}  # name: (from, what)
        self.docstrings: dict[Path, str] = {}
        for file in files:
            self.definitions |= {found.name: found for found in self.read(file)}

    def read(self, file: Path) -> Iterator[Definition]:
        source = file.read_text(encoding="utf-8")
        tree, lines = ast.parse(source), source.splitlines()
        self.docstrings[file] = ast.get_docstring(tree) or ""
        for node in tree.body:
            if isinstance(node, (ast.Import, ast.ImportFrom)) and not getattr(node, "level", 0):
                for alias in node.names:
                    bound = alias.asname or alias.name.partition(".")[0]
                    self.imports[bound] = (getattr(node, "module", ""), ast.unparse(alias))
            elif name := _defined_name(node):
                start = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])]) - 1
                while lines[start - 1].startswith("#"):
                    start -= 1
                text = "\n".join(lines[start : node.end_lineno])
                yield Definition(name, file, _LOCAL_IMPORT.sub("", text))

    def rewrite(self, name: str, text: str) -> None:
        self.definitions[name] = self.definitions[name]._replace(text=text)

    def rename_everywhere(self, names: Mapping[str, str]) -> None:
        """Make each use of an old name a use of the new one."""
        for name, definition in self.definitions.items():
            if name not in names and any(old in definition.text for old in names):
                self.rewrite(name, rename(definition.text, names))

    def needed_by(self, names: Iterable[str]) -> list[Definition]:
        """Those definitions and all that they use, each before what it uses."""
        found: dict[str, Definition] = {}

        def visit(name: str) -> None:
            if name in self.definitions and name not in found:
                found[name] = self.definitions[name]
                for used in names_used(found[name].text):
                    visit(used)

        for name in names:
            visit(name)
        return list(found.values())

    def import_lines(self, text: str, packages: Collection[str]) -> str:
        """The imports from `packages` that `text` needs, in isort's order."""
        wanted: dict[str, list[str]] = {}
        for name in sorted((self.imports.keys() - self.definitions.keys()) & set(names_used(text))):
            module, what = self.imports[name]
            if (module or what).partition(".")[0].partition(" ")[0] in packages:
                wanted.setdefault(module, []).append(what)
        lines = [f"import {what}" for what in sorted(wanted.pop("", []))]
        lines += [_from_import(module, wanted[module]) for module in sorted(wanted)]
        return "\n".join(lines)


def _from_import(module: str, names: list[str]) -> str:
    line = f"from {module} import {', '.join(names)}"
    wrapped = "".join(f"    {name},\n" for name in names)
    return line if len(line) <= 88 else f"from {module} import (\n{wrapped})"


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
