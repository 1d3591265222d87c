"""Showing the package's own code in a lesson."""

import inspect
from typing import Any

from .._display.notebook import show


def show_source(*functions: Any) -> None:
    """Display the source of functions or `@triton.jit` kernels, read from their files."""
    from .._hooks.launches import python_function

    text = "\n\n".join(inspect.getsource(python_function(function)) for function in functions)
    show(text, {"text/markdown": f"```python\n{text}```"})
