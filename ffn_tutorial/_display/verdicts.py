"""How each verdict looks. The colours suit a light page and a dark one, and need no style sheet."""

import html
from typing import NamedTuple

from .markup import as_html, panel

# A verdict is also printed, as the first line of the output that follows it. This hides that one
# line, in JupyterLab and in Colab. Where style sheets are stripped, it stays, under the verdict.
_HIDE_THE_PRINTED_LINE = """<style>
.jp-OutputArea-child:has(.ffn-verdict) + * [data-mime-type$=".stdout"] pre::first-line,
.display_data:has(.ffn-verdict) + .stream pre::first-line { font-size: 0; line-height: 0; }
</style>"""


class Look(NamedTuple):
    mark: str  # tells the verdicts apart with no colour
    colour: str  # for a border, or behind white text
    tint: str  # translucent, to go behind the page's own text
    solid: bool  # whether its badge is filled


LOOKS = {
    "passed": Look("✓", "#00805E", "rgba(0,158,115,0.16)", True),
    "failed": Look("✗", "#C44100", "rgba(213,94,0,0.12)", True),
    "not checked": Look("?", "#B97F00", "rgba(230,159,0,0.12)", False),
    "not attempted": Look("○", "#8A8A8A", "transparent", False),
}


def badge(status: str, quiet: bool = False) -> str:
    """HTML for the mark and the word, such as "✓ PASSED". `status` is a report's."""
    look = LOOKS[status]
    colour = LOOKS["not attempted"].colour if quiet else look.colour
    style = f"border:1px solid {colour};border-radius:4px;padding:0.1em 0.5em;white-space:nowrap"
    if look.solid and not quiet:
        style += f";background-color:{colour};color:#FFFFFF"
    if status != "not attempted" and not quiet:
        style += ";font-weight:bold"
    return f'<span style="{style}">{look.mark} {status.upper()}</span>'


def verdict_html(status: str, name: str, cause: str, details: str, demonstration: bool) -> str:
    """details: HTML. The verdict's plain line must be the next thing that is printed."""
    look = LOOKS[status]
    is_loud = look.solid and not demonstration
    head = f"{badge(status, demonstration)} " + (
        f"<b>{html.escape(name)}</b>" if is_loud else html.escape(name)
    )
    if demonstration:
        head = f"<i>A demonstration, and not your answer:</i> {head}"
    body = f'<p style="margin:0.3em 0;font-size:{110 if is_loud else 100}%">{head}</p>'
    if cause:
        weight = "normal" if status == "not attempted" else "bold"
        style = f"margin:0.5em 0;font-size:{125 if is_loud else 100}%;font-weight:{weight}"
        body += f'<p class="ffn-cause" style="{style}">{as_html(cause)}</p>'
    if demonstration or status == "not attempted":
        style = f"border-left:2px dashed {LOOKS['not attempted'].colour}"
    else:
        style = f"border-left:{6 if is_loud else 4}px solid {look.colour}"
        style += f";background-color:{look.tint}"
    kind = f"ffn-{status.replace(' ', '-')}" + " ffn-demonstration" * demonstration
    return panel(body + details, f"ffn-verdict {kind}", style) + _HIDE_THE_PRINTED_LINE
