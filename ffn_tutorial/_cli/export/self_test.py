"""An exported file's self-test: the catalogue's examples, against the formulas in reference.py."""

import ast
from collections.abc import Sequence
from pathlib import Path

from ..._catalogue import OPS
from .extract import Definition, Library, rename
from .order import arrange, join

_REFERENCE = Path(__file__).parents[2] / "reference.py"

_SELF_TEST = '''\
def self_test(device: str, dtype: torch.dtype) -> None:
    """Against float64, allowing a few roundings to the dtype and fp32 sums of 2**16 terms."""

    def rand(*shape: int) -> Tensor:
        return torch.randn(shape, device=device).to(dtype){track}

    for op, reference, args in (
{examples}
    ):
        wide = [a.double() if getattr(a, "dtype", None) == dtype else a for a in args]
{compare}


if __name__ == "__main__":
    torch.manual_seed(0)
    for dtype in FLOAT_DTYPES:
        self_test("cpu" if INTERPRETED.value else "cuda", dtype)
    print("{ops}: self-test passed", "in the interpreter" if INTERPRETED.value else "on the GPU")'''

_COMPARE = '''\
        got, expected = op(*args), reference(*wide)
        error = (got.view_as(expected) - expected).norm() / expected.norm()
        assert error <= 4 * torch.finfo(dtype).eps + 2**-15, f"relative error {error:.2g}"'''

_COMPARE_GRADIENTS = '''\
        got, expected = op(*args), reference(*wide)
        dy = rand(*expected.shape).detach()
        floats = [i for i, a in enumerate(args) if wide[i] is not a]
        ours = torch.autograd.grad(got, [args[i] for i in floats], dy)
        exact = torch.autograd.grad(expected, [wide[i] for i in floats], dy.double())
        for value, right in zip((got, *ours), (expected, *exact), strict=True):
            error = (value - right).norm() / right.norm()
            assert error <= 4 * torch.finfo(dtype).eps + 2**-15, f"relative error {error:.2g}"'''


def _without_annotations(definition: Definition) -> str:
    """They would bring in type aliases that a test has no use for."""
    node = definition.node
    if isinstance(node, ast.AnnAssign):
        return f"{definition.name} = {definition.text.partition(' = ')[2]}"
    if not isinstance(node, ast.FunctionDef):
        return definition.text
    for argument in (*node.args.args, *node.args.kwonlyargs):
        argument.annotation = None
    head = f"def {node.name}({ast.unparse(node.args)}):".replace("'", '"')
    return "\n".join([head, *definition.text.splitlines()[node.body[0].lineno - 1 :]])


def _row(op: str, example: str) -> str:
    row = f"        ({op}, reference_{op}, {example}),"
    return row if len(row) <= 100 else row.replace(f" {example}", f"\n         {example}")


def write(ops: Sequence[str], backward: bool, library: Library) -> str:
    """The test's text. What it imports is added to `library`'s imports."""
    reference = Library([_REFERENCE])
    for name, definition in reference.definitions.items():
        reference.rewrite(name, _without_annotations(definition))
    names = {name: f"reference_{name.strip('_').lower()}" for name in reference.definitions}
    formulas = rename(join(arrange(reference.needed_by(ops), ops)), names)
    library.imports |= reference.imports | {"os": ("", "os")}
    test = _SELF_TEST.format(
        ops=", ".join(ops),
        examples="\n".join(_row(op, example) for op in ops for example in OPS[op].examples),
        track=".requires_grad_()" * backward,
        compare=_COMPARE_GRADIENTS if backward else _COMPARE,
    )
    return f"# ---- The self-test. Nothing above needs it.\n{formulas}\n\n\n{test}"
