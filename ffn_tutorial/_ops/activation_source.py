"""Turning an activation's source text into a @triton.jit function. Triton needs it in a file."""

import ast
import functools
import hashlib
import importlib.util
import os
import textwrap
from pathlib import Path
from typing import Any

import triton

IMPORTS = "import triton\nimport triton.language as tl\n\n"


def cache_folder() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root) / "ffn_tutorial" / "activations"


@functools.cache
def function_from_source(source: str) -> Any:
    """The last function that `source` defines. The text is run, as an import would run it."""
    text = textwrap.dedent(source).strip() + "\n"
    try:
        functions = [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)]
    except SyntaxError as error:
        raise ValueError(f"fn is not valid Python: {error.msg}, on line {error.lineno}") from None
    if not functions:
        raise ValueError(f"fn must be source text that defines a function, got {source!r}")

    name, content = functions[-1].name, (IMPORTS + text).encode()
    path = cache_folder() / f"{name}_{hashlib.sha256(content).hexdigest()[:16]}.py"
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")  # another process may be reading it
        partial.write_bytes(content)
        partial.replace(path)

    spec: Any = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function = getattr(module, name)
    return function if isinstance(function, triton.KernelInterface) else triton.jit(function)
