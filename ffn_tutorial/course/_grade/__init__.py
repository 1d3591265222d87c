"""`ffn-tutorial grade`: a folder of notebooks in, a CSV file and a summary out."""

import collections
import csv
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

from ..._environment import choose_device
from .._checker.report import FAILED, NOT_ATTEMPTED, PASSED
from .submissions import find_submissions
from .supervisor import grade_file


def _printable(text: str) -> str:
    """One line, with no control characters or undecodable bytes."""
    return "".join(c if c.isprintable() or c == "\xa0" else ascii(c)[1:-1] for c in text)


def _as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from reading the cell as a formula."""
    cell = _printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def grade(
    paths: Sequence[Path], output: Path, jobs: int | None, seconds: int, overwrite: bool
) -> bool:
    choose_device()  # a machine that cannot run kernels must not fail every student
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the notebooks share the cores
    files = find_submissions(paths)
    if output.suffix.lower() == ".ipynb" or output.resolve() in {file.resolve() for file in files}:
        raise ValueError(f"the output must be a CSV file, and {output} is a notebook")

    by_student, stop = [], threading.Event()
    mistakes: collections.Counter[tuple[str, str]] = collections.Counter()
    examples: dict[tuple[str, str], str] = {}
    with output.open("w" if overwrite else "x", newline="", encoding="utf-8") as sheet:
        writer = csv.writer(sheet)
        writer.writerow(["file", "exercise", "status", "reason"])
        pool = ThreadPoolExecutor(jobs or min(len(os.sched_getaffinity(0)), 8))
        try:
            results = pool.map(lambda file: grade_file(file, seconds, stop), files)
            for file, grades in zip(
                tqdm(files, unit="notebook", disable=None), results, strict=True
            ):
                for row in grades:
                    writer.writerow(map(_as_text, [str(file), *row[:2], row.reason[:500]]))
                    if row.status == FAILED:
                        mistakes[row.exercise, row.mistake] += 1
                        examples.setdefault((row.exercise, row.mistake), row.reason[:200])
                sheet.flush()
                counts = collections.Counter(row.status for row in grades)
                numbers = f"{counts[PASSED]:>6}  {counts[FAILED]:>6}  {counts[NOT_ATTEMPTED]:>13}"
                by_student.append(f"{numbers}  {_printable(str(file))}")
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)

    print("passed  failed  not attempted  file", *by_student, sep="\n")
    if mistakes:
        print("\nMost common mistakes")
    for (exercise, mistake), count in mistakes.most_common(10):
        example = _printable(examples[exercise, mistake])
        print(f"{count:>6}  {exercise or '(whole file)'}, {mistake}: {example}")
    print(f"\nGraded {len(files)} file(s). Wrote {output}")
    return True
