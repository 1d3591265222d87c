"""Showing things in a notebook, or in a terminal when there is none."""

import sys
from typing import Any


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def in_a_cell() -> bool:
    """Whether a cell is running. What a widget's callback displays has no cell to go to."""
    if not in_notebook():
        return False
    request = sys.modules["IPython"].get_ipython().get_parent()
    return request.get("header", {}).get("msg_type") == "execute_request"


def show(text: str, rich: dict[str, Any]) -> None:
    """One display holding `text` and richer forms of it, keyed by MIME type."""
    if in_notebook():
        from IPython.display import display

        display({"text/plain": text, **rich}, raw=True)
    else:
        print(text)
