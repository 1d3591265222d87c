"""Putting a figure in a notebook, with or without controls.

A picture is a still image with a fixed description, which is all that nbval compares. If it has
controls, a widget that redraws the image stands in its place for as long as the kernel lives.
"""

import base64
import os
import sys
from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from .notebook import in_notebook, show
from .style import style, to_png

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
# Given a widget and a still in one display, JupyterLab shows the widget's error once its kernel has
# gone. So they are two displays, and this one between them shows whichever is of use.
_ONE_OF_THE_TWO = """<style class="ffn-switch">
.jp-OutputArea-child:has(.ffn-switch),
.jp-OutputArea-child:has(.ffn-live) + .jp-OutputArea-child + .jp-OutputArea-child,
.jp-OutputArea-child:has(+ * .ffn-switch):not(:has([data-mime-type], .ffn-live)) { display: none; }
</style>"""


def _is_in_jupyter() -> bool:
    """Colab and VS Code lay their outputs out in their own ways, and take a single display."""
    return "google.colab" not in sys.modules and "VSCODE_PID" not in os.environ


def show_picture(description: str, draw: Callable[..., Figure], **controls: Any) -> None:
    """Show `draw(**values)`, and draw again whenever one of the ipywidgets `controls` changes.

    `description` must be the same on every machine.
    """

    def render() -> bytes:
        with style():
            return to_png(draw(**{name: control.value for name, control in controls.items()}))

    still = render()
    bundle: dict[str, Any] = {"image/png": base64.b64encode(still).decode()}
    if controls and in_notebook():
        import ipywidgets
        from IPython.display import display

        image = ipywidgets.Image(value=still, format="png", layout={"max_width": "100%"})
        for control in controls.values():
            control.observe(lambda change: setattr(image, "value", render()), names="value")
        row = ipywidgets.HBox(list(controls.values()), layout={"flex_flow": "row wrap"})
        box = ipywidgets.VBox([row, image], layout={"align_items": "flex-start"})
        box.add_class("ffn-live")
        view = {WIDGET_VIEW: {"version_major": 2, "version_minor": 0, "model_id": box.model_id}}
        if _is_in_jupyter():
            display(view, {"text/html": _ONE_OF_THE_TWO}, raw=True)
        else:
            bundle |= view
    show(f"[Picture: {description}]", bundle)
