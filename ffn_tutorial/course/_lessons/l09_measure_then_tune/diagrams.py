"""Lesson 09's diagrams."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...._display.style import INK, PALE, READ, WRITTEN, YELLOW, new_figure


def _span(axes: Axes, lane: int, start: float, length: float, label: str, colour: str) -> None:
    axes.barh(lane, length, 0.7, left=start, fc=colour, ec=INK, lw=0.7)
    axes.text(start + length / 2, lane, label, ha="center", va="center", fontsize=9)


def _name_lanes(axes: Axes, names: list[str], title: str, end: float) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(-0.1, end), ylim=(len(names) - 0.4, -0.6), xticks=[], title=title)
    axes.tick_params(length=0)
    axes.spines["left"].set_visible(False)


def draw_launch_queue() -> Figure:
    """Python queues three launches and is free long before the GPU has run them."""
    figure = new_figure(
        2.5,
        "time runs to the right. A clock read at A has seen three launches and hardly any of the "
        "work. A clock read at B has seen all of it. A sketch, not to scale.",
    )
    axes = figure.subplots()
    for call in range(3):
        _span(axes, 0, 1.1 * call, 1.1, f"launch {call + 1}", YELLOW)
        _span(axes, 1, 1.1 + 3 * call, 3, f"kernel {call + 1}", READ)
    _span(axes, 0, 3.3, 6.8, "synchronize() waits", PALE)
    _name_lanes(axes, ["Python", "GPU"], "", 10.4)
    for name, moment in (("A", 3.3), ("B", 10.1)):
        axes.vlines(moment, -0.6, 0.5, color=INK, ls="--")
        axes.text(moment, -0.65, name, ha="center", weight="bold")
    return figure


def draw_pipelined_loop() -> Figure:
    """With several stages, the K loop loads later blocks while it multiplies the present one."""
    figure = new_figure(
        3.5,
        "time runs to the right, through four turns of the K loop. With stages, the waiting for "
        "later blocks hides behind the arithmetic. A sketch, not to scale.",
    )
    plain, staged = figure.subplots(2)
    for turn in range(4):
        for axes, pace in ((plain, 2), (staged, 1)):
            _span(axes, 0, pace * turn, 1, f"load {turn}", READ)
            _span(axes, 1, pace * turn + 1, 1, f"dot {turn}", WRITTEN)
    _name_lanes(plain, ["memory", "tensor cores"], "One stage: they take turns", 8.1)
    _name_lanes(staged, ["memory", "tensor cores"], "Several stages: they overlap", 8.1)
    return figure
