"""Other libraries' private APIs are used only in the places listed here."""

import ast

import pytest
from imports import MODULES, ROOT, names_used

ALLOWED = (f"{ROOT}._hooks", f"{ROOT}.kernels.tuning")
LIBRARIES = ("torch", "triton", "transformers", "liger_kernel", "flashinfer")
TRITON_INTERNALS = ("triton.runtime", "triton.compiler", "triton.backends", "triton.knobs")
# Of JITFunction, Autotuner, CompiledKernel and CompilationError: undocumented, with no underscore.
UNDOCUMENTED = {
    "fn", "base_fn", "src", "raw_src", "arg_names", "params", "cache_key", "device_caches",
    "pre_run_hooks", "used_global_vals", "configs", "best_config", "reset_to_zero", "asm",
    "packed_metadata", "n_regs", "n_spills", "error_message",
}  # fmt: skip
NAMED_TUPLES = {"_replace", "_asdict", "_fields", "_make"}


def is_underscored(name):
    return name.startswith("_") and not name.endswith("__")


def is_private_path(name):
    parts = name.split(".")
    underscored = parts[0] in LIBRARIES and any(map(is_underscored, parts))
    return underscored or name.startswith(TRITON_INTERNALS)


def members_defined(source):
    """What the source's own classes declare, or set on `self`."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ClassDef(body=body):
                yield from (item.name for item in body if isinstance(item, ast.FunctionDef))
                yield from (item.target.id for item in body if isinstance(item, ast.AnnAssign))
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                yield node.attr


OURS = {name for path in MODULES.values() for name in members_defined(path.read_text())}


def private_uses(source):
    paths, attributes = names_used(source), set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(attr=name):
                attributes.add(name)
            case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(name), *_]):
                attributes.add(name)
            case ast.Call(ast.Attribute(attr="import_module"), [ast.Constant(name), *_]):
                paths.add(name)
    # What is reached through an import, such as sys._getframe, is judged by its whole path.
    by_path = {path.rpartition(".")[2] for path in paths}
    underscored = set(filter(is_underscored, attributes)) - OURS - NAMED_TUPLES - by_path
    return set(filter(is_private_path, paths)) | underscored | (attributes & UNDOCUMENTED)


def test_private_apis_are_used_only_where_allowed():
    found = {
        module: sorted(uses)
        for module, path in MODULES.items()
        if not module.startswith(ALLOWED) and (uses := private_uses(path.read_text()))
    }
    assert not found, f"move these into _hooks/, and guard them: {found}"


@pytest.mark.parametrize(
    "source",
    [
        "from torch._subclasses import FakeTensor",
        "import triton as t\nt.knobs.runtime.interpret",
        "def f():\n    from triton.runtime.autotuner import Autotuner",
        "from triton import compiler",
        "importlib.import_module('torch._dynamo')",
        "x._base",
        "getattr(x, '_base', None)",
        "kernel.fn",
    ],
)
def test_the_scan_sees(source):
    assert private_uses(source)
