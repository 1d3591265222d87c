"""Merge results files into the recorded run, and redraw what the docs show of it.

Usage: python scripts/update_recorded.py [RESULTS.json ...]
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from ffn_tutorial.bench._command import bench
from ffn_tutorial.bench._results import RECORDED

DOCS = Path(__file__).parents[1] / "docs"
TABLES = re.compile(r"(?<=<!-- recorded -->\n).*(?=<!-- /recorded -->)", re.S)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder, page = Path(scratch), DOCS / "performance.md"
        bench([], folder, [RECORDED, *map(Path, sys.argv[1:])], quick=False, overwrite=False)
        shutil.copy(folder / "results.json", RECORDED)
        for plot in ("headline.png", "sweep.png"):
            shutil.copy(folder / plot, DOCS / "images")
        tables = (folder / "results.md").read_text()
        page.write_text(TABLES.sub(lambda _: tables, page.read_text()))
