"""The checker's verdict, as text and as a notebook display."""

import sys
from dataclasses import dataclass, field

from ..._display.markup import labelled, without_backticks
from ..._display.notebook import in_notebook, show
from ..._display.verdicts import verdict_html
from .maps import Map

PASSED, FAILED, NOT_ATTEMPTED, NOT_CHECKED = "passed", "failed", "not attempted", "not checked"
YOUR_LINE, PACKAGE_LINE = "Your line", "In the package"
ROWS_OF_CODE = (YOUR_LINE, PACKAGE_LINE, "Your code printed", "To reproduce")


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
    in_package: bool = False  # whether `line` is the package's, and not the learner's


@dataclass(frozen=True)
class Card:
    """What a call costs, ready to show. It varies with the device and with Triton's version."""

    text: str
    html: str

    def show(self) -> None:
        """In a notebook its plain text is always the same, and that is all that nbval compares."""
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
    _demonstration: bool = False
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
            (PACKAGE_LINE if found.in_package else YOUR_LINE, found.line),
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
        return "".join(labelled(name, text, name in ROWS_OF_CODE) for name, text in self._details())

    def _html(self) -> str:
        cause = self._finding.sentence if self._finding else ""
        details = self._details_html()
        return verdict_html(self.status, self.exercise, cause, details, self._demonstration)

    def _display(self) -> None:
        """Programs read the printed line from a saved notebook. People read the HTML."""
        from IPython.display import display

        details = {"text/plain": without_backticks(self._details_text())} if self._details() else {}
        display({**details, "text/html": self._html()}, raw=True)
        print(" ".join(without_backticks(repr(self)).splitlines()), flush=True)
        if self._finding and self._finding.maps:
            from .picture import show_maps

            show_maps(self._finding.maps)

    def _show(self, whole: bool = False) -> None:
        """Print the verdict. The rest is displayed in a notebook, and elsewhere printed if `whole`."""
        self._shown_in = current_cell()
        if in_notebook():
            self._display()
        else:
            print(repr(self), flush=True)
            if whole and self._details():
                print(self._details_text(), flush=True)
        if self._card:
            self._card.show()

    def _ipython_display_(self) -> None:
        if self._shown_in != current_cell():
            self._show()
