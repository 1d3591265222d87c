"""The package's modules and what each imports, read from the source."""

import ast
import functools
from pathlib import Path

import ffn_tutorial

PACKAGE = Path(ffn_tutorial.__file__).parent
ROOT = PACKAGE.name


def name_of(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in sorted(PACKAGE.rglob("*.py"))}


def bindings(tree, package):
    """(the name bound, what it stands for, what is imported) for each import, wherever it is."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield alias.asname or top, alias.name if alias.asname else top, alias.name
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            for alias in node.names:
                name = ".".join(filter(None, [*base, node.module, alias.name]))
                yield alias.asname or alias.name, name, name


def names_used(source, package=()):
    """The absolute names that the source imports, or reaches as attributes of what it imports."""
    tree = ast.parse(source)
    found = list(bindings(tree, package))
    meanings = {bound: meaning for bound, meaning, _ in found}
    names = {imported for *_, imported in found}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            if first in meanings and rest.replace(".", "").isidentifier():
                names.add(f"{meanings[first]}.{rest}")
    return names


@functools.cache
def names_used_by(module):
    path = MODULES[module]
    return names_used(path.read_text(), path.relative_to(PACKAGE.parent).parent.parts)


def home_of(name):
    """The module that holds a name. One that the root loads lazily is followed to its home."""
    parts = name.split(".")
    if parts[1:] and parts[1] in ffn_tutorial.__all__ and f"{ROOT}.{parts[1]}" not in MODULES:
        return getattr(ffn_tutorial, parts[1]).__module__
    while ".".join(parts) not in MODULES:
        parts.pop()
    return ".".join(parts)


@functools.cache
def imports_of(module):
    """The package's other modules that it imports. The root is only a table of contents."""
    ours = [name for name in names_used_by(module) if name.partition(".")[0] == ROOT]
    return set() if module == ROOT else set(map(home_of, ours)) - {module, ROOT}
