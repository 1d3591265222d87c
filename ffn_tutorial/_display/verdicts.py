"""How each verdict looks. The colours suit a light page and a dark one, and need no style sheet."""

from typing import NamedTuple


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
