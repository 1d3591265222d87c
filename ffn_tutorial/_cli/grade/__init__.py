"""`ffn-tutorial grade`: what a class handed in goes in, and marks come out.

- Reading: `submissions` finds the files, with `archives` and `scripts`, and `students` whose they are.
- Marking: `recognition` names a file's lesson, and the `supervisor` has a `runner` run it in a `child`
  process. `homework` is the instructor's own exercises, and `pasted` notices the package's kernels.
- Writing: `marks` adds them up, for the `sheets`, the `feedback` and the `summary`.
"""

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
from ...course._syllabus import LESSONS
from .feedback import page, page_names
from .marks import Result, add_up
from .sheets import gradebook as gradebook_sheet
from .sheets import grades_sheet, printable
from .students import find_students
from .submissions import Submission, find_submissions
from .summary import counted, summary
from .supervisor import Marking, grade_file, read_homework


def _grade_all(
    files: Sequence[Submission], exercises: Path | None, jobs: int | None, marking: Marking
) -> tuple[dict[Submission, Result], list[str]]:
    """Each file's result, and the names of the instructor's exercises."""
    # The fork server inherits these threads' deafness to Ctrl-C, which would otherwise make it print
    # a traceback while it loads. Starting the resource tracker in one of them would undo that.
    resource_tracker.ensure_running()
    pool = ThreadPoolExecutor(
        jobs or min(len(os.sched_getaffinity(0)), 8),
        initializer=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]),
    )
    stop = threading.Event()
    try:
        if exercises:
            homework = pool.submit(read_homework, exercises, marking.seconds, stop).result()
            marking = marking._replace(homework=homework)
        results = pool.map(lambda file: grade_file(file, marking, stop), files)
        shown = tqdm(results, total=len(files), unit="file", disable=None)
        return dict(zip(files, shown, strict=True)), marking.assigned
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def _lesson_number(lesson: str) -> str:
    number = next((n for n, x in LESSONS.items() if lesson.zfill(2) in (n, x.stem)), None)
    if number is None:
        raise ValueError(
            f"there is no lesson {lesson!r}. They are {min(LESSONS)} to {max(LESSONS)}"
        )
    return number


def _check_exercises(file: Path, sheets: Sequence[Path]) -> None:
    if not file.exists():
        raise ValueError(f"{file} does not exist")
    if not file.is_file() or file.suffix != ".py":
        raise ValueError(f"--exercises takes a .py file, and {file} is not one")
    for sheet in sheets:
        if sheet.exists() and sheet.samefile(file):
            raise ValueError(
                f"the output must be a .csv file, and {sheet} is the file of exercises"
            )


def _check_outputs(
    sheets: Sequence[Path], feedback: Path | None, files: Sequence[Submission]
) -> None:
    """No output may be another, or land on what was handed in."""
    outputs = [*sheets, *filter(None, [feedback])]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ValueError(
            f"the grades (-o, now {sheets[0]}), --gradebook and --feedback each need their own name"
        )
    paths = {Path(os.path.realpath(file.path)) for file in files}
    taken = paths | {parent for path in paths for parent in path.parents}
    for sheet in sheets:
        is_taken = sheet.resolve() in taken and not sheet.is_dir()
        if is_taken or sheet.suffix.lower() in (".ipynb", ".py", ".zip"):
            raise ValueError(f"the output must be a .csv file, and {sheet} could be a submission")
    if feedback and feedback.resolve() in taken:
        raise ValueError(f"--feedback needs a folder of its own, and {feedback} holds submissions")


def grade(
    paths: Sequence[Path],
    *,
    exercises: Path | None,
    lesson: str | None,
    output: Path,
    gradebook: Path | None,
    feedback: Path | None,
    jobs: int | None,
    seconds: int,
    overwrite: bool,
) -> bool:
    def is_ours(path: Path) -> bool:
        """The file of exercises, or a page from an earlier run."""
        if feedback and path.match("*_feedback*.html"):
            return path.parent.resolve() == feedback.resolve()
        return exercises is not None and os.path.realpath(path) == os.path.realpath(exercises)

    lesson = None if lesson is None else _lesson_number(lesson)
    sheets = [output, *filter(None, [gradebook])]
    if exercises:
        _check_exercises(exercises, sheets)
    found = find_submissions(paths, is_ours)
    files, students = [file for file in found if not file.ignored], find_students(found)
    names = page_names(students) if feedback else [""] * len(students)
    pages = [feedback / name for name in names] if feedback else []
    _check_outputs(sheets, feedback, files)
    for path in (*sheets, *pages):
        check_output(path, overwrite)
    print_notes_on(choose_device())  # a machine that cannot run kernels must not fail every student
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the notebooks share the cores

    marking = Marking(seconds, lesson, whole_reports=feedback is not None)
    results, assigned = _grade_all(files, exercises, jobs, marking)
    everyone = add_up(students, results, lesson, assigned)
    contents: dict[Path, str | bytes] = {output: grades_sheet(results)}
    if gradebook:
        contents[gradebook] = gradebook_sheet(everyone, names)
    contents |= {path: page(marks) for path, marks in zip(pages, everyone, strict=False)}
    for path, content in contents.items():
        write_output(path, content, overwrite)

    print(summary(results, sum(file.ignored and not file.is_folder for file in found)))
    whose = f" from {counted(len(students), 'student')}" if gradebook or feedback else ""
    written = [*map(str, sheets), *[f"{counted(len(pages), 'page')} in {feedback}"] * bool(pages)]
    print(printable(f"Graded {counted(len(files), 'file')}{whose}. Wrote {', '.join(written)}"))
    return True
