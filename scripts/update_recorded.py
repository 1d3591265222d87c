"""Merge results files into the recorded run, and redraw what the docs show of it.

Usage: python scripts/update_recorded.py [RESULTS.json ...]
"""

import re
import sys
import tempfile
from pathlib import Path

from ffn_tutorial._machine.output import write_output
from ffn_tutorial.bench._command import bench
from ffn_tutorial.bench._results import RECORDED, load
from ffn_tutorial.bench._tables import not_recorded
from ffn_tutorial.bench._workloads import WORKLOADS

DOCS = Path(__file__).parents[1] / "docs"
TABLES = re.compile(r"(?<=<!-- recorded -->\n).*(?=<!-- /recorded -->)", re.S)

if __name__ == "__main__":
    for file in map(Path, sys.argv[1:]):
        if any(row.hardware.is_imitated for row in load(file).values()):
            sys.exit(f"{file} was timed on an imitated GPU, so it cannot be the recorded run.")
    with tempfile.TemporaryDirectory() as scratch:
        folder, page = Path(scratch), DOCS / "performance.md"
        bench([], folder, [RECORDED, *map(Path, sys.argv[1:])], quick=False, overwrite=False)
        write_output(RECORDED, (folder / "results.json").read_bytes(), overwrite=True)
        for plot in ("headline.png", "sweep.png"):
            write_output(DOCS / "images" / plot, (folder / plot).read_bytes(), overwrite=True)
        tables = (folder / "results.md").read_text() + not_recorded(WORKLOADS, load(RECORDED))
        write_output(page, TABLES.sub(lambda _: tables, page.read_text()), overwrite=True)
