"""Imports point one way, private trees are marked once, and importing the package costs nothing."""

import graphlib
import subprocess
import sys

import pytest
from imports import MODULES, ROOT, imports_of, names_used, names_used_by

# Top first. A module imports from its own layer and from those below.
LAYERS = [
    ["__main__"],
    ["_cli"],
    ["course"],
    ["bench"],
    ["testing"],
    ["llama"],
    ["_display", "_machine", "_checkpoint"],
    ["nn", "_patch"],
    ["_fusing"],
    ["_ops"],
    ["_hooks", "_quantized"],
    ["kernels"],
    ["reference", "_catalogue"],
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
KERNELS = [module for module in MODULES if module.startswith(f"{ROOT}.kernels")]


def edges():
    return [(module, other) for module in MODULES for other in sorted(imports_of(module))]


def top(module):
    return module.split(".")[1]


def cycle_among(pairs):
    sorter = graphlib.TopologicalSorter()
    for importer, imported in pairs:
        sorter.add(imported, importer)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return " imports ".join(error.args[1])
    return None


def siblings(module, other):
    """The two files or folders, side by side, that hold these. None if one holds the other."""
    ours, theirs = module.split("."), other.split(".")
    for length in range(1, min(len(ours), len(theirs)) + 1):
        if ours[:length] != theirs[:length]:
            return ".".join(ours[:length]), ".".join(theirs[:length])
    return None


def is_portable(module):
    own = (".portable", ".attention.heads", ".attention.tiles")
    return module.startswith(f"{ROOT}.kernels.common") or module.endswith(own)


def test_every_top_level_module_has_a_layer():
    assert {top(module) for module in MODULES if module != ROOT} == set(DEPTH)


def test_imports_point_down():
    assert [(a, b) for a, b in edges() if DEPTH[top(a)] > DEPTH[top(b)]] == []


def test_no_modules_import_each_other():
    assert cycle_among(edges()) is None


def test_no_packages_import_each_other():
    assert cycle_among(filter(None, (siblings(*edge) for edge in edges()))) is None


def test_a_cycle_between_packages_is_found_though_their_modules_have_none():
    pairs = [("p.a.one", "p.b.one"), ("p.b.two", "p.a.two")]
    assert cycle_among(pairs) is None
    assert "p.a imports p.b" in cycle_among(siblings(*pair) for pair in pairs)


@pytest.mark.parametrize(
    "source",
    [
        "def f():\n    from .. import matmul",
        "if TYPE_CHECKING:\n    from ffn_tutorial import matmul as product",
        "import ffn_tutorial as ft\nft.matmul(a, b)",
    ],
)
def test_an_import_is_seen_however_it_is_written(source):
    assert f"{ROOT}.matmul" in names_used(source, (ROOT, "kernels"))


def test_kernels_need_only_torch_and_triton():
    allowed = {"torch", "triton", *sys.stdlib_module_names}
    for module in KERNELS:
        for name in names_used_by(module):
            inside = name.startswith(f"{ROOT}.kernels.")
            assert inside or name.partition(".")[0] in allowed, f"{module} imports {name}"


def test_portable_kernels_import_nothing_tuned():
    assert any(module.endswith(".portable") for module in KERNELS)
    assert [(a, b) for a, b in edges() if is_portable(a) and not is_portable(b)] == []


def test_a_private_tree_has_one_underscore_at_its_top():
    assert [module for module in MODULES if module.count("._") > 1] == []


def test_importing_loads_no_triton():
    code = (
        "import sys, ffn_tutorial as ft; assert 'torch' not in sys.modules;"
        "ft.course.setup, ft.reference; import torch;"
        "assert 'triton' not in sys.modules and not torch.cuda.is_initialized()"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
