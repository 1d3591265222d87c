"""The card: a call's figures and one piece of advice, as text and as HTML."""

import html
from collections.abc import Sequence, Set
from typing import NamedTuple

from ..._display.markup import labelled, panel
from .._checker.report import PACKAGE_LINE, ROWS_OF_CODE, YOUR_LINE, Card
from .._checker.spec import Budget, Workload
from .advice import FEW_PROGRAMS, NARROW, SPILLS, UNCOALESCED, Advice, all_advice, best_advice
from .budget import NO_TMA, TOO_MANY_BYTES, Miss, misses
from .figures import Figures
from .units import in_bytes

_UNKNOWN = "?"
_BOX = "display:inline-block;vertical-align:top;margin:0.15em 1.4em 0.15em 0"
_MISSED = "font-weight:bold;color:#D55E00"


class Column(NamedTuple):
    label: str
    value: str
    limit: str = ""
    causes: tuple[str, ...] = ()  # of the misses that are about it


def _programs(figures: Figures) -> str:
    if figures.count is None:
        return _UNKNOWN
    launches = figures.count.launches
    text = f"{sum(launch.programs for launch in launches):,}"
    text += f" in {len(launches)} launches" * (len(launches) != 1)
    idle = [
        x.working_programs for x in figures.main_launches if 2 * x.working_programs < x.programs
    ]
    return text + (f" (as if {min(idle):,})" if idle else "")


def _load_width(figures: Figures) -> str:
    loads = figures.main_loads()
    width = loads[0][0] if loads else figures.load_bytes
    if figures.loads_whole_tiles:
        return "whole tiles"
    return in_bytes(width) if width else _UNKNOWN


def _columns(figures: Figures, budget: Budget) -> list[Column]:
    def worst(name: str) -> str:
        value = figures.worst(lambda kernel: getattr(kernel, name))
        if value is None:
            return _UNKNOWN
        return f"{value} a thread" if name == "registers" else in_bytes(value) if value else "none"

    least_width = "whole tiles" if budget.needs_tma else f"≥ {in_bytes(budget.load_bytes)}"
    moved = coalescing = _UNKNOWN
    if count := figures.whole_count:
        moved = f"{in_bytes(count.far_bytes)}, {count.traffic:.2f} × the least"
        coalescing = f"{count.far_coalescing:.0%}"
    return [
        Column("Programs", _programs(figures), f"≥ {budget.programs}", (FEW_PROGRAMS,)),
        Column("Bytes moved", moved, f"≤ {budget.traffic:g} ×", (TOO_MANY_BYTES,)),
        Column("Coalescing", coalescing, f"≥ {budget.coalescing:.0%}", (UNCOALESCED,)),
        Column("Load width", _load_width(figures), least_width, (NARROW, NO_TMA)),
        Column("Registers", worst("registers")),
        Column("Spills", worst("spilled_bytes"), f"≤ {in_bytes(budget.spilled_bytes)}", (SPILLS,)),
        Column("Shared memory", worst("shared_memory")),
    ]


def _advice(figures: Figures, workload: Workload | None, miss: Miss | None) -> Advice | None:
    """What would bring it within its budget comes first."""
    fitting = (a for a in all_advice(figures) if miss and a.kind in miss.advised_by)
    if miss:
        return next(fitting, Advice(miss.cause, 1, f"{miss.clause[0].upper()}{miss.clause[1:]}."))
    return best_advice(figures, workload)


def _remarks(figures: Figures, advice: Advice | None) -> list[tuple[str, str]]:
    rows = [("Note", figures.gap)] * bool(figures.gap)
    if advice:
        rows.append(("Most worth improving", advice.sentence))
        if advice.line:
            rows.append((PACKAGE_LINE if advice.line.in_package else YOUR_LINE, str(advice.line)))
    elif not figures.gap and not figures.kernels:
        rows.append(("Note", "It launched no Triton kernel."))
    elif not figures.gap:
        count, text = figures.whole_count, "The counts show no fault."
        if count and count.traffic > 4 and any(x.has_product for x in count.main_launches):
            text += (
                " A product loads its inputs many times over, and the cache serves most of that."
            )
        rows.append(("Advice", text))
    return rows


def _figures(columns: Sequence[Column], missed: Set[str] | None) -> str:
    """Side by side, on as many lines as the window needs.

    missed: the causes for which it is over budget, or None if it has no budget.
    """

    def line(text: str, style: str = "") -> str:
        return f'<div style="{style}">{html.escape(text)}</div>'

    boxes = []
    for label, value, limit, causes in columns:
        is_over = bool(missed and missed & set(causes))
        box = line(label, "font-weight:bold")
        box += line(f"{value} ✗", _MISSED) if is_over else line(value)
        if missed is not None and limit:
            box += line(f"Budget: {limit}", "opacity:0.75")
        boxes.append(f'<div style="{_BOX}">{box}</div>')
    return f'<div style="margin:0.3em 0;font-size:0.9em">{"".join(boxes)}</div>'


def make_card(
    figures: Figures,
    inputs: str,
    workload: Workload | None = None,
    budget: Budget | None = None,
    timed: Sequence[tuple[str, str]] = (),
) -> Card:
    """inputs: describes them. timed: further rows, from a GPU."""
    is_sampled = figures.count and any(launch.is_sampled for launch in figures.count.launches)
    how = (
        "compiled" if figures.count is None else "counted on a sample" if is_sampled else "counted"
    )
    title = f"Cost, {how} for the {figures.target.label}" + f" ({inputs})" * bool(inputs)
    columns = _columns(figures, budget or Budget())
    missed = list(misses(figures, budget)) if budget else []
    advice = _advice(figures, workload, missed[0] if missed else None)
    remarks = [*timed, *_remarks(figures, advice)]

    lines = [f"{title}:"]
    for label, value, limit, _ in columns:
        lines.append(f"  {label}: {value}" + f"  (budget: {limit})" * bool(budget and limit))
    lines += [f"  {label}: {text}" for label, text in remarks]

    parts = [
        f'<p style="margin:0.3em 0;opacity:0.75">{html.escape(title)}</p>',
        _figures(columns, {miss.cause for miss in missed} if budget else None),
        *(labelled(label, text, label in ROWS_OF_CODE) for label, text in remarks),
    ]
    return Card(
        "\n".join(f"  {line}" for line in lines),
        panel("".join(parts), "ffn-card", "border-left:4px solid #0072B2"),
    )
