"""`ffn-tutorial grade`: a folder of notebooks in, a CSV file and a summary out."""

import collections
import csv
import io
import os
import signal
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import resource_tracker
from pathlib import Path

from tqdm import tqdm

from ..._machine.environment import choose_device, print_notes_on
from ..._machine.output import check_output, write_output
from ...testing._checker.report import FAILED, NOT_ATTEMPTED, PASSED
from .submissions import find_submissions
from .supervisor import Grade, grade_file, read_homework


def _printable(text: str) -> str:
    """One line, with no control characters or undecodable bytes."""
    return "".join(c if c.isprintable() or c == "\xa0" else ascii(c)[1:-1] for c in text)


def _as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from reading the cell as a formula."""
    cell = _printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _grade_all(
    files: Sequence[Path], exercises: Path | None, jobs: int | None, seconds: int
) -> list[list[Grade]]:
    # The fork server inherits these threads' deafness to Ctrl-C, which would otherwise make it print
    # a traceback while it loads. Starting the resource tracker in one of them would undo that.
    resource_tracker.ensure_running()
    pool = ThreadPoolExecutor(
        jobs or min(len(os.sched_getaffinity(0)), 8),
        initializer=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]),
    )
    stop = threading.Event()
    try:
        homework = (
            pool.submit(read_homework, exercises, seconds, stop).result() if exercises else None
        )
        results = pool.map(lambda file: grade_file(file, homework, seconds, stop), files)
        return list(tqdm(results, total=len(files), unit="notebook", disable=None))
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def _check_exercises(file: Path, output: Path) -> None:
    if not file.exists():
        raise ValueError(f"{file} does not exist")
    if not file.is_file() or file.suffix != ".py":
        raise ValueError(f"--exercises takes a .py file, and {file} is not one")
    if output.exists() and output.samefile(file):
        raise ValueError(f"the output must be a .csv file, and {output} is the file of exercises")


def grade(
    paths: Sequence[Path],
    exercises: Path | None,
    output: Path,
    jobs: int | None,
    seconds: int,
    overwrite: bool,
) -> bool:
    device = choose_device()  # a machine that cannot run kernels must not fail every student
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the notebooks share the cores
    if exercises:
        _check_exercises(exercises, output)
    files = find_submissions(paths, exercises)
    if output.suffix.lower() == ".ipynb" or output.resolve() in {file.resolve() for file in files}:
        raise ValueError(f"the output must be a .csv file, and {output} could be a submission")
    check_output(output, overwrite)
    print_notes_on(device)

    by_student, sheet = [], io.StringIO()
    mistakes: collections.Counter[tuple[str, str]] = collections.Counter()
    examples: dict[tuple[str, str], str] = {}
    writer = csv.writer(sheet)
    writer.writerow(["file", "exercise", "status", "reason"])
    for file, grades in zip(files, _grade_all(files, exercises, jobs, seconds), strict=True):
        for row in grades:
            writer.writerow(map(_as_text, [str(file), *row[:2], row.reason[:500]]))
            if row.status == FAILED:
                mistakes[row.exercise, row.mistake] += 1
                examples.setdefault((row.exercise, row.mistake), row.reason[:200])
        counts = collections.Counter(row.status for row in grades)
        numbers = f"{counts[PASSED]:>6}  {counts[FAILED]:>6}  {counts[NOT_ATTEMPTED]:>13}"
        by_student.append(f"{numbers}  {_printable(str(file))}")
    write_output(output, sheet.getvalue(), overwrite)

    print("passed  failed  not attempted  file", *by_student, sep="\n")
    if mistakes:
        print("\nMost common mistakes")
    for (exercise, mistake), count in mistakes.most_common(10):
        example = _printable(examples[exercise, mistake])
        print(f"{count:>6}  {exercise or '(whole file)'}, {mistake}: {example}")
    print(f"\nGraded {len(files)} file(s). Wrote {output}")
    return True
