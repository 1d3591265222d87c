"""The package's sentences, which put `code` between backticks, as HTML and as bare text."""

import html
import re

_CODE = re.compile(r"`([^`\n]+)`")


def without_backticks(sentence: str) -> str:
    return _CODE.sub(r"\1", sentence)


def as_html(sentence: str) -> str:
    return _CODE.sub(r"<code>\1</code>", html.escape(sentence))


def labelled(label: str, text: str, is_code: bool = False) -> str:
    """One row of a report or a card. Code is shown as it was written, backticks and all."""
    body, font = (html.escape(text), "font-family:monospace;") if is_code else (as_html(text), "")
    return (
        f'<p style="margin:0.3em 0"><b>{html.escape(label)}:</b> '
        f'<span style="{font}white-space:pre-wrap">{body}</span></p>'
    )


def panel(body: str, name: str, style: str) -> str:
    """A box of class `name`, in which a dollar sign starts no formula."""
    style += ";padding:0.3em 0.8em;max-width:60em;overflow-x:auto"
    return f'<div class="{name} tex2jax_ignore mathjax_ignore" style="{style}">{body}</div>'
