"""The checker's verdict, as text and as a notebook display."""

import html
import sys
from dataclasses import dataclass, field

from .maps import Map

PASSED, FAILED, NOT_ATTEMPTED, NOT_CHECKED = "passed", "failed", "not attempted", "not checked"


def current_cell() -> int:
    """The execution count of the notebook cell that is running, or 0."""
    ipython = sys.modules.get("IPython")
    return getattr(ipython and ipython.get_ipython(), "execution_count", 0)


@dataclass
class Finding:
    """What went wrong. Nothing in it depends on the device, unless only the GPU found it."""

    cause: str
    sentence: str
    hint: str = ""
    line: str = ""
    evidence: str = ""
    input: str = ""
    printed: str = ""
    maps: list[Map] = field(default_factory=list)


@dataclass(repr=False)
class Report:
    """The result of `check`. `str()` explains it.

    status: "passed", "failed", "not attempted", or "not checked" when the code needs a GPU and
        there is none.
    """

    exercise: str
    status: str
    _finding: Finding | None = None
    _unchecked: list[str] = field(default_factory=list)
    _own_kernel: bool = False  # whether a kernel from outside the package was launched
    _shown_in: int | None = None  # the cell that called `check`

    @property
    def passed(self) -> bool:
        return self.status == PASSED

    @property
    def cause(self) -> str | None:
        """A short stable name for the mistake, such as "load-out-of-bounds"."""
        return self._finding.cause if self._finding else None

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        reason = f": {self._finding.sentence}" if self._finding else ""
        return f"{self.status.upper()} {self.exercise}{reason}"

    def _details(self) -> list[tuple[str, str]]:
        found = self._finding or Finding("", "")
        rows = [
            ("Smallest failing input", found.input),
            ("Your line", found.line),
            ("Evidence", found.evidence),
            ("Your code printed", found.printed),
            ("Hint", found.hint),
            *(("Not checked", note) for note in self._unchecked),
        ]
        return [(label, text) for label, text in rows if text]

    def _details_text(self) -> str:
        rows = [f"{label}: {text}".replace("\n", "\n    ") for label, text in self._details()]
        return "\n".join(f"  {row}" for row in rows)

    def __str__(self) -> str:
        return f"{self!r}\n{self._details_text()}".rstrip()

    def _details_html(self) -> str:
        rows = []
        for label, text in self._details():
            font = "font-family:monospace;" if label in ("Your line", "Your code printed") else ""
            rows.append(
                f'<p style="margin:0.3em 0"><b>{label}:</b> '
                f'<span style="{font}white-space:pre-wrap">{html.escape(text)}</span></p>'
            )
        style = "border-left:4px solid #D55E00;padding:0.1em 0.8em;max-width:60em"
        return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(rows)}</div>'

    def _show(self) -> None:
        """Print the verdict, and in a notebook display the rest under it."""
        from ..._display.notebook import in_notebook, show

        print(repr(self), flush=True)
        if in_notebook() and self._details():
            show(self._details_text(), {"text/html": self._details_html()})
            if self._finding and self._finding.maps:
                from .picture import show_maps

                show_maps(self._finding.maps)

    def _ipython_display_(self) -> None:
        if self._shown_in != current_cell():
            self._show()
