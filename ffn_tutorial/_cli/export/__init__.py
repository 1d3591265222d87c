"""Writing one op as a file of its own, assembled from the package's source so that it cannot drift."""

import ast
import itertools
import sys
from pathlib import Path

from ... import __version__
from ..._machine.output import write_output
from . import recipes
from .extract import Definition, Library, rename

_PACKAGE = Path(__file__).parents[2]
_TUNED_FILES = ("_hopper.py", "_one_token.py", "_few_rows.py")


def _signature(op: str) -> str:
    """The public function's `def` and docstring."""
    text = Library([_PACKAGE / "_ops" / "__init__.py"]).definitions[op].text
    docstring = ast.parse(text).body[0].body[0]  # type: ignore[attr-defined]
    return "\n".join(text.splitlines()[: docstring.end_lineno])


def _entry(op: str, recipe: recipes.Recipe, backward: bool) -> str:
    with_gradient = f"        return {recipe.function}" if backward else recipes.REFUSAL
    if backward and recipe.activation:
        with_gradient = recipes.NO_OUT + with_gradient
    fields = recipe._asdict() | {"signature": _signature(op), "with_gradient": with_gradient}
    return recipes.ENTRY.format(**fields)


def _self_test(op: str, recipe: recipes.Recipe, backward: bool, library: Library) -> str:
    reference = Library([_PACKAGE / "reference.py"])
    names = {name: f"reference_{name.strip('_').lower()}" for name in reference.definitions}
    names["_Activation"] = "ReferenceActivation"
    parts = [rename(definition.text, names) for definition in reference.needed_by(op)]
    interpreter = Library([_PACKAGE / "_interpreter.py"])
    parts.append(interpreter.definitions["_index_with_item"].text)
    library.imports |= reference.imports | interpreter.imports | {"os": (None, "os")}
    test = recipes.SELF_TEST.format(
        op=op,
        examples="\n".join(f"        {example}," for example in recipe.examples),
        track=".requires_grad_()" * backward,
        compare=(recipes.COMPARE_GRADIENTS if backward else recipes.COMPARE).format(op=op),
    )
    banner = "# ---- The self-test, against PyTorch in float64. Nothing above needs it."
    return "\n\n\n".join([banner, *parts, test])


def _sections(definitions: list[Definition], library: Library) -> str:
    sections = []
    for file, group in itertools.groupby(definitions, key=lambda definition: definition.file):
        comment = "\n".join(f"# {line}".rstrip() for line in library.docstrings[file].splitlines())
        sections += [comment.replace("# ", "# ---- ", 1), *(d.text for d in group)]
    return "\n\n\n".join(sections)


def assemble(op: str, tuned: bool, backward: bool) -> str:
    recipe = recipes.RECIPES[op]
    kernels = _PACKAGE / "kernels"
    library = Library([*sorted(kernels.glob("*.py")), _PACKAGE / "_ops" / "autograd.py"])
    if not tuned:
        found = library.definitions.items()
        library.drop_branches_using([n for n, d in found if d.file.name.endswith(_TUNED_FILES)])
    if name := recipe.activation:
        library.rewrite("ACTIVATIONS", f'ACTIVATIONS = {{"{name}": {name}}}')
        library.rewrite("DERIVATIVES", f'DERIVATIVES = {{"{name}": {name}_derivative}}')

    roots = f"{recipe.launcher}, INTERPRETED" + f", {recipe.function}" * backward
    lifted = _sections(library.needed_by(roots), library)
    lifted = rename(lifted, {recipe.launcher: f"{recipe.launcher}_forward"})
    entry = "# ---- The function to call.\n\n\n" + _entry(op, recipe, backward)
    body = "\n\n\n".join([lifted, entry, _self_test(op, recipe, backward, library)])
    header = recipes.HEADER.format(
        op=op,
        formula=library.docstrings[kernels / f"{recipe.launcher}.py"].splitlines()[0],
        command=f"ffn-tutorial export {op}" + " --tuned" * tuned + " --backward" * backward,
        version=__version__,
        standard_imports=library.import_lines(f"os\n{body}", sys.stdlib_module_names),
        torch_imports=library.import_lines(body, ["torch"]),
        triton_imports=library.import_lines(body, ["triton"]),
    )
    return f"{header}\n{body}\n"


def has_tuned_path(op: str) -> bool:
    library = Library(sorted((_PACKAGE / "kernels").glob("*.py")))
    needed = library.needed_by(recipes.RECIPES[op].launcher)
    return any(definition.file.name.endswith(_TUNED_FILES) for definition in needed)


def export(op: str, path: Path, tuned: bool, backward: bool, overwrite: bool) -> None:
    write_output(path, assemble(op, tuned, backward), overwrite)
