"""The manual's examples run, its links lead somewhere, and its tables are the recorded run."""

import re
import runpy

import pytest
from lessons import ROOT, SOURCES

from ffn_tutorial._cli.build import BLANK
from ffn_tutorial.bench import _results, _tables

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    script = tmp_path / "examples.py"
    script.write_text("\n".join(examples(page)))
    variables = runpy.run_path(str(script))
    assert "ft" in variables
    for name in filter(lambda name: name.startswith("test_"), variables):
        variables[name]()
    # Only a report's first line is the same on every device.
    quoted = re.findall(r"^```text\n((?:PASSED|FAILED) .*)", page.read_text(), re.M)
    assert set(quoted) <= set(capsys.readouterr().out.splitlines())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target in re.findall(r"\]\((?!http)([\w./-]+)[#)]", page.read_text()):
        path = (page.parent / target).resolve()
        # A learner may rename these, so the link is held to what `build` makes.
        if path.parent == ROOT.resolve() / BLANK:
            assert path.name in [f"{source.stem}.ipynb" for source in SOURCES.values()], target
        else:
            assert path.exists(), target


def test_the_tables_are_the_recorded_run():
    tables = _tables.report(_results.recorded().values())
    assert tables in (ROOT / "docs" / "performance.md").read_text(), (
        "run scripts/update_recorded.py"
    )
