"""Pointing Markdown's links elsewhere, for a page that leaves the checkout."""

import re
from collections.abc import Callable

# Code is matched too, and left alone: `kernel[grid](x)` only looks like a link.
_CODE_OR_LINK = re.compile(
    r"(?P<ticks>`+).+?(?P=ticks)"
    r"|(?<!!)\[(?P<text>(?:[^\[\]]|\[[^\[\]]*\])*)\]\((?![a-z]+:|#)(?P<target>[^\s()]+)\)",
    re.S,
)


def relink(markdown: str, move: Callable[[str], str | None]) -> str:
    """Give each link to a file the target `move(target)`. If that is None, only its text stays."""

    def replace(match: re.Match[str]) -> str:
        if match["ticks"]:
            return match[0]
        target = move(match["target"])
        return match["text"] if target is None else f"[{match['text']}]({target})"

    return _CODE_OR_LINK.sub(replace, markdown)
