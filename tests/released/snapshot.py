"""Write down what a release promises, and store a small file in each of its formats.

Run it at the root of that release's checkout, with no GPU:

    PYTHONPATH=. python path/to/snapshot.py FOLDER
"""

import ast
import functools
import inspect
import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import torch

import ffn_tutorial as ft


def parameters(value):
    """Each parameter's name, kind and default. A kernel's are those of its Python function."""
    signature = inspect.signature(getattr(value, "fn", value))
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in signature.parameters.values()
    ]


def documented():
    names = [name for name in ft.__all__ if callable(getattr(ft, name))]
    names += [f"nn.{name}" for name in ft.nn.__all__]
    names += [f"course.{name}" for name in ("setup", "check", "measure", "show_source")]
    names += [f"course.pictures.{name}" for name in ft.course.pictures.__all__]
    names += [
        f"reference.{name}"
        for name, value in vars(ft.reference).items()
        if inspect.isfunction(value) and not name.startswith("_")
    ]
    return {name: parameters(functools.reduce(getattr, name.split("."), ft)) for name in names}


def imported_by(sources):
    """The names that lessons take from `kernels`, directly or as a module's attributes."""
    found = {}
    for text in sources:
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and ".kernels" in node.module:
                for alias in node.names:
                    if node.module.endswith(".kernels"):
                        for name in re.findall(rf"\b{alias.asname}\.(\w+)", text):
                            found[f"{node.module}.{alias.name}:{name}"] = None
                    else:
                        found[f"{node.module}:{alias.name}"] = None
    return {name: parameters(pkgutil.resolve_name(name)) for name in sorted(found)}


def run(*arguments, **options):
    command = [sys.executable, "-m", "ffn_tutorial", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def flags():
    commands = re.findall(r"^ {4}(\w+)", run("--help"), re.M)
    usage = {command: run(command, "--help") for command in commands}
    return {name: sorted(set(re.findall(r" (--?[a-z]+)", text))) for name, text in usage.items()}


def store_names(folder):
    from ffn_tutorial.bench._results import recorded

    sources = [path.read_text() for path in sorted(Path("solutions/source").glob("*.py"))]
    custom_ops = ("vector_add", "matmul", "rmsnorm", "act_and_mul", "softmax", "ffn")
    names = {
        "documented": documented(),
        "imported": imported_by(sources),
        "custom_ops": {n: str(getattr(torch.ops.ffn_tutorial, n).default._schema) for n in custom_ops},
        "flags": flags(),
        "measurements": {key[7:]: None for key in recorded() if key.startswith("lesson/")},
        "diagrams": dict.fromkeys(re.findall(r'diagram\("(\w+)"\)', "".join(sources))),
    }  # fmt: skip
    sections = [
        f'"{title}": {{\n'
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in rows.items())
        + "\n}"
        for title, rows in names.items()
    ]
    (folder / "names.json").write_text("{\n" + ",\n".join(sections) + "\n}\n")


def store_notebooks(folder):
    """The code of every solved lesson, and what it printed."""
    (folder / "solved").mkdir(parents=True, exist_ok=True)
    for path in sorted(Path("solutions").glob("*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        notebook.cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
        for cell in notebook.cells:
            cell.outputs = [output for output in cell.outputs if output.output_type == "stream"]
        text = json.dumps(notebook, ensure_ascii=False)
        (folder / "solved" / path.name).write_text(text + "\n")


def store_results(folder):
    from ffn_tutorial.bench._results import recorded, save

    keys = ("rmsnorm", "ffn/2048x8192/1", "sweep/softmax/bf16/77")
    save([recorded()[key] for key in keys], folder / "results.json", overwrite=True)


def store_grades(folder):
    environment = {"PYTHONPATH": str(Path.cwd()), "HOME": str(Path.home())}
    run("grade", "solved", "-o", "grades.csv", "--force", cwd=folder, env=environment)


def store_models(folder):
    import transformers

    torch.manual_seed(0)
    block, x = ft.nn.GatedFFN(8, 12, activation="gelu"), torch.randn(3, 8)
    torch.nn.init.uniform_(block.norm.weight, 0.5, 1.5)
    stored = {"module": block, "state": block.state_dict(), "x": x, "out": block(x).detach()}
    torch.save(stored | {"norm_out": block.norm(x).detach()}, folder / "modules.pt")

    config = transformers.LlamaConfig(
        hidden_size=8, intermediate_size=12, num_hidden_layers=1, num_attention_heads=1,
        vocab_size=10, initializer_range=0.3,
    )  # fmt: skip
    model, ids = transformers.LlamaForCausalLM(config).eval(), torch.arange(6)[None]
    assert ft.patch(model)
    torch.save(model, folder / "patched.pt")
    stored = {"ids": ids, "logits": model(ids).logits.detach()}
    torch.save(stored | {"transformers": transformers.__version__}, folder / "patched_logits.pt")


if __name__ == "__main__":
    ft.course.setup()
    for store in (store_notebooks, store_names, store_results, store_grades, store_models):
        store(Path(sys.argv[1]).resolve())
