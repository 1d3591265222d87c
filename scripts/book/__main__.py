"""Build the lessons and the manual into a static site. It runs no notebook, and needs no network.

Usage, in a checkout: python scripts/book FOLDER. `make book` does that.
"""

import os
import posixpath
import re
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from lesson_page import lesson_page
from sphinx.cmd.build import build_main

from ffn_tutorial._cli.build import BLANK, SOLVED, find_root, lesson_sources
from ffn_tutorial._cli.links import relink
from ffn_tutorial.course._syllabus import LESSONS, PARTS

MARK = ".buildinfo"  # Sphinx leaves this in every site


def page_of(path: str) -> str:
    """Where a file of the checkout would be among the site's sources."""
    lesson = re.fullmatch(rf"(?:{BLANK}|{SOLVED})/(\w+)\.ipynb", path)
    return f"lessons/{lesson[1]}.md" if lesson else "index.md" if path == "README.md" else path


def move(root: Path, pages: set[str], origin: str, target: str) -> str | None:
    """The site's own link for one in the file `origin`. None, if the site lacks that file."""
    file, _, anchor = target.partition("#")
    path = posixpath.normpath(posixpath.join(posixpath.dirname(origin), file))
    if page_of(path) in pages:
        return f"/{page_of(path)}" + (f"#{anchor.lower()}" if anchor else "")
    if not (root / path).exists():
        raise ValueError(f"{origin} links to {target}, which does not exist")
    return None


def navigation(manual: list[str]) -> str:
    groups = {
        part: [f"lessons/{lesson.stem}" for lesson in lessons] for part, lessons in PARTS.items()
    }
    return "".join(
        f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n" + "\n".join(pages) + "\n```\n"
        for caption, pages in (groups | {"Manual": manual}).items()
    )


def write_sources(root: Path, folder: Path) -> None:
    readme = (root / "README.md").read_text("utf-8")
    # In the order of the README's table of them, which is their last mention there.
    manual = sorted((f"docs/{path.name}" for path in root.glob("docs/*.md")), key=readme.rfind)
    texts = {name: (root / name).read_text("utf-8") for name in manual}
    texts["README.md"] = readme + navigation(manual)
    for source in lesson_sources(root):
        if source.stem[:2] not in LESSONS:
            raise ValueError(f"{source.name} is in none of the parts in course/_syllabus.py")
        texts[f"{BLANK}/{source.stem}.ipynb"] = lesson_page(root, source, folder / "lessons")
    shutil.copytree(root / "docs", folder / "docs")
    pages = set(map(page_of, texts))
    for origin, text in texts.items():
        moved = relink(text, partial(move, root, pages, origin))
        (folder / page_of(origin)).write_text(moved, "utf-8")


def build_site(root: Path, site: Path) -> None:
    """An earlier site is replaced only once the new one is whole."""
    if site.exists() and any(site.iterdir()) and not (site / MARK).exists():
        raise ValueError(f"{site} holds files that are not an earlier site. Name another folder.")
    site.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".book-", dir=site.parent) as name:
        sources, built, cache = (Path(name, part) for part in ("sources", "built", "cache"))
        (sources / "lessons").mkdir(parents=True)
        write_sources(root, sources)
        options = ["--quiet", "--fail-on-warning", "--conf-dir", Path(__file__).parent]
        if build_main(list(map(os.fspath, [*options, "--doctree-dir", cache, sources, built]))):
            raise ValueError("Sphinx found the faults above, so no site was written")
        if site.exists():
            site.rename(Path(name, "earlier"))
        built.rename(site)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    try:
        build_site(find_root(Path.cwd()), Path(sys.argv[1]).resolve())
    except (ValueError, OSError) as error:
        sys.exit(f"book: {error}")
    print(f"Wrote the site. Open {Path(sys.argv[1], 'index.html')} in a browser.")
