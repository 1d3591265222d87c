"""The site that `make book` builds, read as files and in a browser."""

import functools
import http.server
import json
import re
import runpy
import shutil
import sys
import threading
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from homework_answers import telling_lines
from lessons import ROOT, SOURCES, blank, solved

from ffn_tutorial.course._syllabus import HOMEWORK, PARTS

for module in ("myst_parser", "furo"):  # they need Sphinx, whose name a stray folder may also have
    pytest.importorskip(module, reason="needs the book extra: pip install -e '.[book]'")
bs4 = pytest.importorskip("bs4", reason="needs beautifulsoup4, which the book extra brings")

pytestmark = [
    pytest.mark.xdist_group("book"),  # so that the site is built once
    pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:myst_parser"),
]

WITH_ANSWERS = [number for number in SOURCES if number not in HOMEWORK]


def build(root, site):
    """What the script would print, were it to stop."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        patch.syspath_prepend(ROOT / "scripts" / "book")
        patch.setattr(sys, "argv", ["book", str(site)])
        try:
            runpy.run_path(str(ROOT / "scripts" / "book"), run_name="__main__")
        except SystemExit as stop:
            return stop.code


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("book") / "site"
    assert build(ROOT, folder) is None
    return folder


@functools.cache
def read(path):
    return bs4.BeautifulSoup(path.read_text(), "html.parser")


def lesson(site, number):
    return read(site / "lessons" / f"{SOURCES[number].stem}.html").article


def stored(number):
    notebook = nbformat.read(ROOT / "solutions" / f"{SOURCES[number].stem}.ipynb", 4)
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def pictures(number):
    outputs = (output.get("data", {}) for output in stored(number))
    return [data["text/plain"][len("[Picture: ") : -1] for data in outputs if "image/png" in data]


def exercises(number):
    pairs = zip(blank(number).cells, solved(number).cells, strict=True)
    return [(a.source, b.source) for a, b in pairs if a.source != b.source]


def test_the_navigation_has_the_parts_and_the_manual(site):
    found = {
        caption.text: [link["href"] for link in caption.find_next("ul").select("a")]
        for caption in read(site / "index.html").select(".sidebar-tree .caption")
    }
    manual = {f"docs/{page.stem}.html" for page in ROOT.glob("docs/*.md")}
    assert set(found.pop("Manual")) == manual
    assert found == {part: [f"lessons/{x.stem}.html" for x in xs] for part, xs in PARTS.items()}


def test_no_link_is_dead_and_nothing_is_loaded_from_elsewhere(site):
    ids = functools.cache(lambda path: {tag["id"] for tag in read(path).select("[id]")})
    for path in site.rglob("*.html"):
        for tag in read(path).select("a[href], link[href], [src]"):
            url = urlsplit(tag.get("href") or tag.get("src") or "")
            if url.netloc:
                assert tag.name == "a", (path, tag)
                continue
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            assert target.is_file() and target.is_relative_to(site), (path, tag)
            assert not url.fragment or url.fragment in ids(target), (path, tag)
    assert lesson(site, "08").select('a[href="05_rmsnorm.html"]')
    assert read(site / "docs/api.html").article.select('a[href="checking.html#options"]')


@pytest.mark.parametrize("number", WITH_ANSWERS)
def test_each_answer_is_folded_beneath_its_blank(site, number):
    shown = [
        (answer.find_previous("pre").text.strip(), answer.pre.text.strip())
        for answer in lesson(site, number).select("details.answer")
    ]
    assert shown == exercises(number) != []


@pytest.mark.parametrize("number", WITH_ANSWERS)
def test_every_picture_and_verdict_is_shown_once(site, number):
    article = lesson(site, number)
    assert [image["alt"] for image in article.select("img")] == pictures(number) != []
    printed = "".join(output.get("text", "") for output in stored(number))
    verdict = re.compile(r"^(?:PASSED|FAILED) ", re.M)
    assert len(article.select(".ffn-verdict")) == len(verdict.findall(printed)) > 0
    assert not any(verdict.search(output.text) for output in article.select("pre.output"))


@pytest.mark.parametrize("number", SOURCES)
def test_a_lesson_reads_as_a_page(site, number):
    article = lesson(site, number)
    source = SOURCES[number].read_text()
    hints = [tag for tag in article.select("details > summary") if tag.text.startswith("Hint")]
    assert len(hints) == source.count("<summary>Hint") > 0
    assert not article.select("details[open]")
    assert len(article.select(".formula math")) == source.count("$$") // 2
    assert not re.search(r"\$|\\[a-z]+", "".join(tag.text for tag in article.select("p, math")))
    assert not re.search(r"pip_install|@title|course\.tally|\[Picture", article.text)
    assert "ft.course.setup()" in article.text
    timings = [picture for picture in pictures(number) if "RECORDED" in picture]
    assert set(timings) <= {image["alt"] for image in article.select("img")}


@pytest.mark.parametrize("number", HOMEWORK)
def test_homework_shows_its_blanks_and_no_verdict_on_an_answer(site, number):
    article = lesson(site, number)
    code = {block.text.strip() for block in article.select("pre")}
    assert {empty for empty, _ in exercises(number)} <= code
    assert "Answer" not in [summary.text for summary in article.select("summary")]
    demonstrations = SOURCES[number].read_text().count("demonstration=True")
    assert len(article.select(".ffn-verdict")) == demonstrations


def test_homework_keeps_the_pictures_that_need_no_answer(site):
    assert [image["alt"] for image in lesson(site, "12").select("img")] == pictures("12")


def test_no_file_holds_a_homework_answer(site):
    kinds = {path.suffix for path in site.rglob("*") if path.is_file()}
    assert kinds <= {".html", ".png", ".js", ".css", ".map", ".inv", ".txt", ""}
    assert not list(site.glob("_sources/**/*.*")) and not (site / "_downloads").exists()
    pages = "\n".join(read(path).text for path in site.rglob("*.html"))
    assert [line for line in telling_lines() if line in pages] == []

    index = (site / "searchindex.js").read_text()
    terms = json.loads(index[index.index("(") + 1 : index.rindex(")")])["terms"]
    assert "add_constant_kernel" in terms
    for number in HOMEWORK:
        answers = "".join(answer for _, answer in exercises(number))
        names = set(re.findall(r"def (\w+_kernel)\(", answers))
        known = "".join(cell.source for n in SOURCES for cell in blank(n).cells)
        secrets = {name for name in names if name not in known}
        assert secrets and not secrets & set(terms)


@pytest.fixture
def address(site):
    """Under a folder, as GitHub Pages serves a project."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/{site.name}"
        server.shutdown()


def test_on_a_phone_search_works_and_wide_pages_do_not_scroll_sideways(site, address):
    from browser import BROWSER, sync_api

    if BROWSER is None:
        pytest.skip("needs chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        page = browser.new_page(viewport={"width": 375, "height": 800})
        page.goto(f"{address}/search.html?q=occupancy")
        page.locator("ul.search a", has_text="Make it fast").first.click()
        page.wait_for_url("**/lessons/12_make_it_fast.html*")
        widest = [f"lessons/{SOURCES[number].stem}" for number in ("02", "12", "13")]
        for path in ["index", "docs/performance", "docs/api", *widest]:
            page.goto(f"{address}/{path}.html")
            page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
            assert page.evaluate("document.documentElement.scrollWidth") <= 375, path


@pytest.fixture
def checkout(tmp_path):
    """One lesson of the course."""
    root = tmp_path / "checkout"
    for name in ("README.md", "solutions/00_first_launch.ipynb", SOURCES["00"].relative_to(ROOT)):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, root / name)
    return root


def test_a_stale_solution_stops_the_build_and_keeps_the_last_site(checkout, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/.buildinfo").write_text("earlier")
    with (checkout / "solutions/source/00_first_launch.py").open("a") as file:
        file.write("# One more sentence.\n")
    assert "out of date. Run: ffn-tutorial build 00" in build(checkout, tmp_path / "site")
    assert (tmp_path / "site/.buildinfo").read_text() == "earlier"


def test_a_folder_of_other_files_is_left_alone(checkout):
    assert "not an earlier site" in build(checkout, checkout / "solutions")
    assert (checkout / "solutions/00_first_launch.ipynb").exists()


@pytest.mark.parametrize(
    ("text", "faults"),
    [
        ("[a](absent.py)", ["links to absent.py"]),
        (r"[a](api.md#absent) $\absent$", ["'absent'", "cannot draw", "no site was written"]),
    ],
)
def test_a_fault_in_a_page_stops_the_build(checkout, tmp_path, text, faults, capsys):
    (checkout / "README.md").write_text("# Course\n")
    shutil.rmtree(checkout / "solutions")
    (checkout / "solutions/source").mkdir(parents=True)
    (checkout / "docs").mkdir()
    (checkout / "docs/api.md").write_text(f"# API\n\n{text}\n")
    said = build(checkout, tmp_path / "site") + capsys.readouterr().err
    assert all(fault in said for fault in faults), said
    assert [path.name for path in tmp_path.iterdir()] == ["checkout"]
