"""The page that `make lab` opens: a server extension, which reads the notebooks at each visit."""

import asyncio
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jupyter_server.base.handlers import JupyterHandler
from tornado.web import authenticated

from ..course._syllabus import PARTS
from .progress import Standing, default_folder, read_progress

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Contents · ffn_tutorial</title>
<style>
:root {{ color-scheme: light dark; }}
body {{ font: 16px/1.45 system-ui, sans-serif; max-width: 44em; margin: 1.5em auto; padding: 0 1em; }}
h1 {{ font-size: 1.5em; margin: 0; }}
h2 {{ font-size: 1.05em; margin: 1.1em 0 0.2em; }}
a {{ color: light-dark(#0072B2, #56B4E9); }}
table {{ width: 100%; table-layout: fixed; border-collapse: collapse; }}
td:first-child {{ width: 50%; }}
.bar {{ width: 90%; height: 0.5em; background: linear-gradient(90deg, #009E73 var(--done), #8884 0); }}
.next {{ font-size: 1.15em; padding: 0.6em 0.8em; border: 2px solid #009E73; border-radius: 6px; }}
</style>
<h1>From PyTorch to Triton</h1>
{body}
<p>This page reads your saved notebooks. Save one, and come back with your browser's Back button.
<a href="{lab}">Open JupyterLab</a>.</p>
<script>addEventListener("pageshow", event => event.persisted && location.reload())</script>
</html>"""


def contents_page(root: Path, lab: str) -> str:
    """lab: JupyterLab's address, on a server whose files are in `root`."""
    found = read_progress(default_folder(root))

    def link(lesson: Standing) -> str:
        if lesson.file is None:
            return escape(lesson.title)
        address = f"{lab}/tree/{quote(bytes(lesson.file.relative_to(root)))}"
        return f'<a href="{escape(address)}">{escape(lesson.title)}</a>'

    def row(lesson: Standing) -> str:
        done = lesson.passed / max(len(lesson.verdicts), 1)
        bar = f'<div class="bar" style="--done: {done:.0%}"></div>'
        count = lesson.score + " ✓" * bool(lesson.file and not lesson.left)
        return f"<tr><td>{link(lesson)}<td>{bar if lesson.file else ''}<td>{count}"

    body = [f"<p>{escape(sentence)}</p>" for sentence in (found.total, *found.problems)]
    if lesson := found.next:
        has_begun = any(each.tried for each in found.lessons.values())
        where = f"Go on with {link(lesson)}, at <code>{lesson.left[0]}</code>"
        body.append(f'<p class="next">{where if has_begun else f"Start with {link(lesson)}"}</p>')
    for part, lessons in PARTS.items():
        rows = "\n".join(row(found.lessons[each.number]) for each in lessons)
        body.append(f"<h2>{part}</h2>\n<table>{rows}</table>")
    return _PAGE.format(body="\n".join(body), lab=escape(lab))


class Contents(JupyterHandler):
    @authenticated
    async def get(self) -> None:
        root = Path(self.settings["server_root_dir"]).expanduser()
        page = await asyncio.to_thread(contents_page, root, f"{self.base_url}lab")
        self.set_header("Cache-Control", "no-store")
        self.finish(page.encode(errors="replace"))  # a file's name need not be valid text


def _load_jupyter_server_extension(server: Any) -> None:
    server.web_app.add_handlers(".*$", [(f"{server.base_url}course", Contents)])


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]
