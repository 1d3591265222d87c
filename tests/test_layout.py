"""Imports point one way, and importing the package costs nothing."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import ffn_tutorial

PACKAGE = Path(ffn_tutorial.__file__).parent
MODULES = sorted(PACKAGE.rglob("*.py"))


def imports_of(path):
    """Absolute names, imports inside functions included."""
    package = path.relative_to(PACKAGE.parent).parent.parts
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            module = [*base, *filter(None, [node.module])]
            yield from (".".join([*module, alias.name]) for alias in node.names)


def test_kernels_need_only_torch_and_triton():
    allowed = {"torch", "triton", *sys.stdlib_module_names}
    for path in (PACKAGE / "kernels").rglob("*.py"):
        for name in imports_of(path):
            inside = name.startswith("ffn_tutorial.kernels.")
            assert inside or name.partition(".")[0] in allowed, f"{path.name} imports {name}"


@pytest.mark.parametrize(
    ("layer", "users"),
    [("course", {"course", "_cli.py"}), ("bench", {"bench", "course", "_cli.py", "_demo.py"})],
)
def test_nothing_below_imports_the_upper_layers(layer, users):
    found = {
        path.relative_to(PACKAGE).parts[0]
        for path in MODULES
        if any(name.startswith(f"ffn_tutorial.{layer}") for name in imports_of(path))
    }
    assert found - {"__init__.py"} == users


def test_the_private_interpreter_api_is_used_in_one_file():
    users = {p.name for p in MODULES if "triton.runtime.interpreter" in " ".join(imports_of(p))}
    assert users == {"_interpreter.py"}


def test_importing_loads_no_triton():
    code = (
        "import sys, ffn_tutorial as ft; assert 'torch' not in sys.modules;"
        "ft.course.setup, ft.reference; import torch;"
        "assert 'triton' not in sys.modules and not torch.cuda.is_initialized()"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
