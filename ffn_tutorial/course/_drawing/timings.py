"""A lesson's measurement, as bars."""

from ..._display.pictures import show_picture
from ...bench._plots import draw_row
from ...bench._results import Row


def show_timings(row: Row, caption: str) -> None:
    times = "; ".join(f"{name} {timing.median_us:.1f} µs" for name, timing in row.timings.items())
    show_picture(f"{row.title}. {caption}: {times}", lambda: draw_row(row, caption))
