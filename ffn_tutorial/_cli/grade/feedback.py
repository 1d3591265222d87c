"""A student's page of feedback: one file, which loads nothing and runs nothing."""

import html
import re
from collections.abc import Iterator, Sequence

from ...course._syllabus import LESSONS
from ...testing._checker.report import FAILED, PASSED, ROWS_OF_CODE
from .marks import Grade, Marks
from .sheets import printable
from .students import Student

_MOST_NAME_BYTES = 120
_CODE = (*ROWS_OF_CODE, "Cost")
_PAGE = """\
<!DOCTYPE html>
<html lang="en-GB">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Feedback for {name}</title>
<style>
:root {{ color-scheme: light dark; }}
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 56em; margin: 2em auto; padding: 0 1em;
        overflow-wrap: anywhere; }}
h2 {{ margin: 1.6em 0 0; }}
h3, p, dl {{ margin: 0.4em 0; }}
section {{ --colour: #666; border-left: 5px solid var(--colour); background: #8881; margin: 1em 0;
           padding: 0.4em 1em; }}
.passed {{ --colour: #00795a; }}
.failed {{ --colour: #b84a00; }}
h3 span {{ background: var(--colour); color: white; border-radius: 4px; padding: 0.15em 0.5em;
           font-size: 0.8em; }}
.cause, dt {{ font-weight: 600; }}
dl {{ font-size: 0.9em; }}
dd {{ margin: 0 0 0.4em 1.2em; white-space: pre-wrap; }}
pre {{ margin: 0; overflow-x: auto; }}
img {{ max-width: 100%; background: white; }}
</style>
<h1>{name}</h1>
{body}
</html>
"""


def page_names(students: Sequence[Student]) -> list[str]:
    """Safe on any system, and distinct even where capitals are not."""
    names: dict[str, str] = {}
    for student in students:
        words = "_".join(re.findall(r"[^\W_]+", student.name))
        words = words.encode()[:_MOST_NAME_BYTES].decode(errors="ignore") or "student"
        stem = "_".join(filter(None, [words, student.id[:20], "feedback"]))
        name, copies = stem, 1
        while name.casefold() in names:
            copies += 1
            name = f"{stem}_{copies}"
        names[name.casefold()] = f"{name}.html"
    return list(names.values())


def _escaped(text: str) -> str:
    return html.escape("\n".join(map(printable, text.strip("\n").expandtabs(4).split("\n"))))


def _prose(text: str) -> str:
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", _escaped(text))


def _section(grade: Grade) -> str:
    kind = grade.status if grade.status in (PASSED, FAILED) and not grade.undecided else "other"
    verdict = "NOT CHECKED" if grade.undecided else grade.status.upper()
    lines = [f"<h3><span>{_escaped(verdict)}</span> {_escaped(grade.exercise)}</h3>"]
    if grade.reason:
        lines.append(f'<p class="cause">{_prose(grade.reason)}</p>')
    rows = [
        f"<dt>{_escaped(label)}</dt>"
        f"<dd>{f'<pre>{_escaped(text)}</pre>' if label in _CODE else _prose(text)}</dd>"
        for label, text in grade.details
    ]
    lines += ["<dl>", *rows, "</dl>"] if rows else []
    if grade.picture:
        source = f"data:image/png;base64,{html.escape(grade.picture)}"
        lines.append(f'<img alt="Where it goes wrong" src="{source}">')
    return "\n".join([f'<section class="{kind}">', *lines, "</section>"])


def _body(marks: Marks) -> Iterator[str]:
    yield f"<p><strong>{marks.points} out of {len(marks.passed)}</strong></p>"
    if not marks.results:
        yield "<p>No notebook was handed in.</p>"
    for file, result in marks.counted.items():
        lesson = LESSONS.get(result.lesson or "")
        yield f"<h2>{f'Lesson {lesson.number}: {lesson.title}' if lesson else 'Exercises'}</h2>"
        yield f"<p>From {_escaped(file.path.name)}</p>"
        yield from map(_section, result.grades)
    others = {file: result for file, result in marks.results.items() if file not in marks.counted}
    if others:
        yield "<h2>Files that do not count</h2>"
    for file, result in others.items():
        why = f"It scores {result.points}, and only your best file counts."
        why = result.grades[0].reason if result.lesson is None else why
        yield f"<p><strong>{_escaped(file.path.name)}</strong>: {_escaped(why)}</p>"


def page(marks: Marks) -> str:
    student = marks.student
    name = f"{student.name} ({student.id})" if student.id else student.name
    return _PAGE.format(name=_escaped(name), body="\n".join(_body(marks)))
