"""Writing ops as a file of their own, assembled from the package's source so that it cannot drift."""

import ast
import re
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from ... import __version__
from ..._catalogue import OPS
from ..._machine.output import write_output
from . import self_test, templates
from .extract import Definition, Library
from .order import arrange, join

_PACKAGE = Path(__file__).parents[2]
SOURCES = [*sorted(_PACKAGE.glob("kernels/**/*.py")), *sorted(_PACKAGE.glob("_ops/[!_]*.py"))]
# An exported file takes the plain route where the package has a lighter one.
_PLAIN_ROUTES = {
    "define_op": "register_op",
    "activation_key": "register_activation",
    "CPU_CAN_LAUNCH": "INTERPRETED.value",
}
# A plain one also does without the package's savings of a few microseconds.
_PLAIN_HELPERS = {
    "cdiv": "triton.cdiv",
    "next_power_of_2": "triton.next_power_of_2",
    "choose_tile": "portable_tile",
}
# An exported op takes plain weights only.
_QUANTIZED = re.compile(
    r"    if .*QuantizedWeight.*\n.*\n| \| QuantizedWeight|  # type: ignore\[arg-type\]"
)


def _table_of_paths(definition: Definition) -> ast.Call | None:
    value = getattr(definition.node, "value", None)
    return (
        value if isinstance(value, ast.Call) and ast.unparse(value.func) == "fastest_of" else None
    )


def _take_last_paths(library: Library, everywhere: bool) -> None:
    """Replace a table of paths by its last row: everywhere, or only where that is its only row."""
    chosen = {}
    for name, definition in library.definitions.items():
        table = _table_of_paths(definition)
        if table and (everywhere or not table.args):
            chosen[name] = ast.unparse(table.keywords[0].value)
    library.rename_everywhere(chosen)


def _write_for_inference(library: Library, op: str) -> None:
    """Keep the public function's `def` and docstring, and give it the catalogue's body."""
    definition = library.definitions[op]
    docstring = definition.node.body[0]  # type: ignore[attr-defined]
    head = definition.text.splitlines()[: docstring.end_lineno]
    library.rewrite(op, "\n".join([*head, *(f"    {line}" for line in OPS[op].inference)]))


def _keep_only_activations(library: Library, names: Sequence[str]) -> None:
    for table, suffix in (("ACTIVATIONS", ""), ("DERIVATIVES", "_derivative")):
        rows = ", ".join(f'"{name}": {name}{suffix}' for name in names)
        library.rewrite(table, f"{table} = {{{rows}}}")


def _library(ops: Sequence[str], tuned: bool, backward: bool) -> Library:
    library = Library([*SOURCES, Path(__file__).with_name("stand_ins.py")])
    library.rename_everywhere(_PLAIN_ROUTES | ({} if tuned else _PLAIN_HELPERS))
    for op in ops:
        library.rewrite(op, _QUANTIZED.sub("", library.definitions[op].text))
    _take_last_paths(library, everywhere=not tuned)
    for op in () if backward else ops:
        _write_for_inference(library, op)
    if not any("activation" in library.definitions[op].text.partition(")")[0] for op in ops):
        _keep_only_activations(library, [name for op in ops if (name := OPS[op].activation)])
    return library


def _formula(op: str, library: Library) -> str:
    folder = _PACKAGE / "kernels" / OPS[op].folder
    file = folder / "__init__.py" if folder.is_dir() else folder.with_suffix(".py")
    return library.docstrings[file].replace("activation(", f"{OPS[op].activation or 'activation'}(")


def _notes(ops: Sequence[str], tuned: bool, backward: bool) -> str:
    command = f"ffn-tutorial export {' '.join(ops)}" + " --tuned" * tuned + " --backward" * backward
    notes = [templates.ABOUT.format(command=command, version=__version__)]
    notes.append(templates.TRAINING_LIMITS if backward else templates.INFERENCE_LIMITS)
    if backward and {"matmul", "ffn"} & set(ops):
        notes.append(templates.OWN_ACTIVATION_LIMIT)
    if backward and any(OPS[op].activation for op in ops):
        notes.append(templates.OUT_LIMIT)
    return textwrap.fill(" ".join(notes), 100, break_on_hyphens=False)


def _kernels_of(op: str, tuned: bool) -> set[str]:
    definitions = _library([op], tuned, backward=False).needed_by([op])
    return {definition.name for definition in definitions if definition.name.endswith("_kernel")}


def has_tuned_path(op: str) -> bool:
    """A path that only launches the same kernel more cheaply is not worth a reader's time."""
    return _kernels_of(op, tuned=True) != _kernels_of(op, tuned=False)


def assemble(ops: Sequence[str], tuned: bool, backward: bool) -> str:
    library = _library(ops, tuned and any(map(has_tuned_path, ops)), backward)
    code = join(arrange(library.needed_by(ops), ops))
    body = f"{code}\n\n\n{self_test.write(ops, backward, library)}"
    header = templates.HEADER.format(
        formulas="\n".join(f"{op}: {_formula(op, library)}" for op in ops),
        notes=_notes(ops, tuned, backward),
        standard_imports=library.import_lines(f"os\n{body}", sys.stdlib_module_names),
        torch_imports=library.import_lines(body, ["torch"]),
        triton_imports=library.import_lines(body, ["triton"]),
    )
    gap = "\n\n" if body.startswith(("@", "def", "class")) else "\n"
    return f"{header}{gap}{body}\n"


def export(ops: Sequence[str], path: Path, tuned: bool, backward: bool, overwrite: bool) -> None:
    write_output(path, assemble(ops, tuned, backward), overwrite)
