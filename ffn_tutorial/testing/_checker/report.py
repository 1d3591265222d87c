"""The checker's verdict, as text and as a notebook display."""

import html
import sys
from dataclasses import dataclass, field

from .maps import Map

PASSED, FAILED, NOT_ATTEMPTED, NOT_CHECKED = "passed", "failed", "not attempted", "not checked"
_CODE = ("Your line", "Your code printed", "To reproduce")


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
    snippet: str = ""
    maps: list[Map] = field(default_factory=list)


@dataclass(frozen=True)
class Card:
    """What a call costs, ready to show. It varies with the device and with Triton's version."""

    text: str
    html: str

    def show(self) -> None:
        """In a notebook its plain text is always the same, and that is all that nbval compares."""
        from ..._display.notebook import in_notebook, show

        show("[A card of the cost]" if in_notebook() else self.text, {"text/html": self.html})


@dataclass(repr=False)
class Report:
    """The result of `check`. `str()` explains it.

    status: "passed", "failed", "not attempted", or "not checked" when nothing can be said: the code
        needs a GPU and there is none, it refused most inputs, or zeros would have passed.
    """

    exercise: str
    status: str
    _finding: Finding | None = None
    _unchecked: list[str] = field(default_factory=list)
    # What goes unchecked in every exercise. It depends on the device, so no lesson displays it.
    _usual_gaps: list[str] = field(default_factory=list)
    _checked: str = ""
    _note: str = ""
    _card: Card | None = None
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

    def _details(self, usual_gaps: bool = False) -> list[tuple[str, str]]:
        found = self._finding or Finding("", "")
        gaps = self._unchecked + (self._usual_gaps if usual_gaps else [])
        rows = [
            ("Smallest failing input", found.input),
            ("Your line", found.line),
            ("Evidence", found.evidence),
            ("Your code printed", found.printed),
            ("Hint", found.hint),
            ("To reproduce", found.snippet and f"\n{found.snippet}"),
            ("Note", self._note),
            ("Checked", self._checked),
            *(("Not checked", gap) for gap in gaps),
        ]
        return [(label, text) for label, text in rows if text]

    def _details_text(self, usual_gaps: bool = False) -> str:
        details = self._details(usual_gaps)
        rows = [
            f"{label}: {text}".replace(": \n", ":\n", 1).replace("\n", "\n    ")
            for label, text in details
        ]
        return "\n".join(f"  {row}" for row in rows)

    def __str__(self) -> str:
        card = self._card.text if self._card else ""
        return "\n".join(filter(None, [repr(self), self._details_text(usual_gaps=True), card]))

    def _details_html(self) -> str:
        rows = []
        for label, text in self._details():
            font = "font-family:monospace;" if label in _CODE else ""
            rows.append(
                f'<p style="margin:0.3em 0"><b>{label}:</b> '
                f'<span style="{font}white-space:pre-wrap">{html.escape(text)}</span></p>'
            )
        style = "border-left:4px solid #D55E00;padding:0.1em 0.8em;max-width:60em"
        return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(rows)}</div>'

    def _show(self, whole: bool = False) -> None:
        """Print the verdict. The rest is displayed in a notebook, and elsewhere printed if `whole`."""
        from ..._display.notebook import in_notebook, show

        self._shown_in = current_cell()
        print(repr(self), flush=True)
        if not in_notebook() and whole and self._details():
            print(self._details_text(), flush=True)
        if in_notebook() and self._details():
            show(self._details_text(), {"text/html": self._details_html()})
            if self._finding and self._finding.maps:
                from .picture import show_maps

                show_maps(self._finding.maps)
        if self._card:
            self._card.show()

    def _ipython_display_(self) -> None:
        if self._shown_in != current_cell():
            self._show()
