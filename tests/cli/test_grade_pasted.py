"""The package's kernels are known again however they were pasted, and honest answers are not."""

import ast
import inspect

import nbformat
import pytest
from handed_in import code_of
from lessons import ROOT, SOURCES, blank, solved

from ffn_tutorial._cli.export import assemble
from ffn_tutorial._cli.grade.pasted import find_pasted
from ffn_tutorial._cli.grade.recognition import recognise
from ffn_tutorial._hooks.launches import python_function
from ffn_tutorial.course._source import _functions_for

KEYS = ["vector_add", "matmul", "matmul/order", "rmsnorm", "rmsnorm/backward", "act_and_mul"]
KEYS += ["ffn", "softmax", "attention", "attention/backward", "llama/qkv"]


def shown(key):
    return "\n\n".join(inspect.getsource(python_function(f)) for f in _functions_for(key))


def disguised(source):
    """Every name changed, with no comment, docstring or annotation, and laid out afresh."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.name, node.body = f"my_{node.name}", node.body[bool(ast.get_docstring(node)) :]
        elif isinstance(node, ast.arg):
            node.arg, node.annotation = f"my_{node.arg}", None
        elif isinstance(node, ast.Name) and node.id not in ("tl", "triton"):
            node.id = f"my_{node.id}"
    return ast.unparse(tree)


def launcher(source):
    return f"def answer(x):\n    {ast.parse(source).body[-1].name}[(1,)](x)"


@pytest.mark.parametrize("key", KEYS)
def test_a_kernel_that_a_lesson_shows(key):
    for source in shown(key), disguised(shown(key)):
        found = find_pasted(["!ls\n" + source, "def oops(:", launcher(source)], ["answer", "other"])
        assert list(found) == ["answer"] and f"def {found['answer']}(" in shown(key)


@pytest.mark.parametrize(
    ("op", "more"),
    [("vector_add", False), ("matmul", False), ("attention", False), ("rmsnorm", True)],
)
def test_an_exported_file(op, more):
    source = assemble([op], tuned=more, backward=more)
    assert list(find_pasted([source, f"answer = {op}"], ["answer"])) == ["answer"]


def test_a_file_that_the_notebook_writes_and_imports():
    written = f"%%writefile mine.py\n{shown('vector_add')}"
    for use in (
        "from mine import run_vector_add as answer",
        "import mine as m\nanswer = m.run_vector_add",
    ):
        assert find_pasted([written, use], ["answer"]) == {"answer": "vector_add_kernel"}


def test_a_long_kernel_with_a_line_added():
    source = shown("rmsnorm") + "    unused = tl.program_id(0) + 1\n"
    assert find_pasted([source, launcher(source)], ["answer"]) == {"answer": "rmsnorm_kernel"}


def test_a_copy_that_the_answer_does_not_use():
    own = "\n".join(code_of(solved("01")))
    assert find_pasted([own, shown("vector_add")], ["vector_add"]) == {}
    replaced = own.replace("add_kernel", "vector_add_kernel")
    assert find_pasted([shown("vector_add"), replaced], ["vector_add"]) == {}
    assert find_pasted([replaced, shown("vector_add")], ["vector_add"])


def test_a_careful_vector_add_is_not_a_copy():
    for source in (
        shown("vector_add").replace(".to(tl.float32)", ""),
        shown("vector_add").replace(".to(tl.int64)", ""),
        shown("vector_add").replace("x + y", "x * y"),
    ):
        assert find_pasted([source], ["run_vector_add"]) == {}


def test_no_solution_or_blank_is_flagged():
    released = [nbformat.read(path, 4) for path in ROOT.glob("tests/released/*/solved/*.ipynb")]
    for lesson in [*released, *map(solved, SOURCES), *map(blank, SOURCES)]:
        assert find_pasted(code_of(lesson), recognise(code_of(lesson))[1]) == {}
