"""Sphinx's settings."""

import re
from typing import Any

from docutils import nodes
from docutils.utils.math import MathError
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.application import Sphinx
from sphinx.util import logging

from ffn_tutorial import __version__

project = html_title = "ffn_tutorial"
release = __version__
language = "en"
smartquotes = False  # they would turn --flag into a dash

extensions = ["myst_parser"]
myst_enable_extensions = ["dollarmath", "attrs_block"]
myst_dmath_double_inline = True
myst_heading_anchors = 6

html_theme = "furo"
pygments_dark_style = "github-dark"
html_static_path = ["static"]
html_css_files = ["book.css"]
html_copy_source = html_use_index = html_show_copyright = False
html_math_renderer = "mathml"


def write_formula(writer: Any, node: nodes.Element) -> None:
    """As MathML, which browsers draw themselves. MathJax would come from another site."""
    block = isinstance(node, nodes.math_block)
    # docutils knows these by other names.
    tex = re.sub(r"\\([bB]igg?)(?=[(\[])", r"\\\1l", node.astext())
    tex = re.sub(r"\\([bB]igg?)(?=[)\]])", r"\\\1r", tex).replace(r"\dots", r"\ldots")
    try:
        markup = tex2mathml(tex, as_block=block)
        # Chromium would set "tanh u" as one word.
        markup = re.sub(r"<mo>&ApplyFunction;</mo>(?=\s*<mi)", "<mtext>&#x2009;</mtext>", markup)
        writer.body.append(f'<div class="formula">{markup}</div>' if block else markup)
    except MathError as error:
        logging.getLogger(__name__).warning("cannot draw %s: %s", tex, error, location=node)
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
