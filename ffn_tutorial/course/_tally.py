"""A lesson's last cell."""

from .._display.notebook import show
from .._display.verdicts import LOOKS
from ._check import has_passed
from ._lessons import exercises_by_lesson


def tally(lesson: str) -> None:
    """Show which of a lesson's exercises have passed since the kernel started.

    lesson: its number, such as "03".
    """
    lessons = exercises_by_lesson()
    if lesson not in lessons:
        raise ValueError(f"lesson must be one of {', '.join(map(repr, lessons))}, got {lesson!r}")
    passed = {exercise.name: has_passed(exercise.name) for exercise in lessons[lesson]}
    left = [name for name in passed if not passed[name]]
    count = f"Lesson {lesson}: {len(passed) - len(left)} of {len(passed)} exercises passed."
    advice = (
        "This counts the checks since the kernel started. To count earlier work, run all cells."
    )
    text = f"{count}\nStill to pass: {', '.join(left)}.\n{advice}" if left else count

    def item(name: str) -> str:
        look = LOOKS["passed" if passed[name] else "not attempted"]
        style = f"border:1px solid {look.colour};background-color:{look.tint};border-radius:4px"
        return (
            f'<span style="{style};display:inline-block;margin:0.15em;padding:0.1em 0.5em">'
            f"{look.mark} {name}</span>"
        )

    rows = [f"<b>{count}</b>", " ".join(map(item, passed)), *[advice] * bool(left)]
    show(text, {"text/html": "".join(f'<p style="margin:0.4em 0">{row}</p>' for row in rows)})
