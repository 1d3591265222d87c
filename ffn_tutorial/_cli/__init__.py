"""The `ffn-tutorial` command. Each subcommand loads what it needs only when it runs."""

import argparse
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import __version__
from .._catalogue import OPS
from .terminal import Stopped, outliving_the_reader, stopping_cleanly

# Ops that share a kernel share a benchmark, under the first one's name.
_BENCHED = [name for name, op in OPS.items() if op.activation in (None, "silu")]


def _doctor(args: argparse.Namespace) -> bool:
    from .doctor import doctor

    return doctor()


def _demo(args: argparse.Namespace) -> bool:
    from .demo import demo

    return demo(None if args.random else args.model)


def _generate(args: argparse.Namespace) -> bool:
    from .generate import generate

    return generate(args.prompt, args.model, args.bits, args.max_new_tokens)


def _bench(args: argparse.Namespace) -> bool:
    from ..bench._command import bench

    return bench(args.op, args.output, args.load, args.quick, args.force)


def _export(args: argparse.Namespace) -> bool:
    from .export import export, has_tuned_path

    ops = list(dict.fromkeys(args.op))
    path = args.output or Path(f"triton_{'_'.join(ops)}.py")
    export(ops, path, tuned=args.tuned, backward=args.backward, overwrite=args.force)
    for op in ops:
        if args.tuned and not has_tuned_path(op):
            print(f"{op} has no tuned path, so --tuned adds nothing to it.")
    print(f"Wrote {path}. To test it: python {path}")
    return True


def _build(args: argparse.Namespace) -> bool:
    from .build import build, find_root

    return build(find_root(Path.cwd()), args.lesson, args.repo, args.rerun)


def _progress(args: argparse.Namespace) -> bool:
    from .progress import progress

    return progress(args.folder)


def _handout(args: argparse.Namespace) -> bool:
    from .build import find_root
    from .handout import handout

    return handout(find_root(Path.cwd()), args.folder, args.lesson)


def _grade(args: argparse.Namespace) -> bool:
    from .grade import grade

    return grade(
        args.path, exercises=args.exercises, lesson=args.lesson, output=args.output,
        gradebook=args.gradebook, feedback=args.feedback, jobs=args.jobs, seconds=args.timeout,
        overwrite=args.force,
    )  # fmt: skip


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ffn-tutorial", description="A Triton course and its kernels."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: object, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(run=run)
        return sub

    def force(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("--force", action="store_true", help="overwrite an existing output")

    command("doctor", _doctor, "check this machine, and say how to fix what is wrong")

    demo = command("demo", _demo, "compare ffn with a real model's own block, on real text")
    which = demo.add_mutually_exclusive_group()
    which.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M", help="a Hugging Face name, or a folder"
    )
    which.add_argument("--random", action="store_true", help="use random weights: no download")

    generate = command("generate", _generate, "stream a language model's answer to a prompt")
    generate.add_argument("prompt", metavar="PROMPT")
    generate.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a Hugging Face name, or a folder",
    )  # fmt: skip
    generate.add_argument("--bits", type=int, choices=(8, 4), help="quantise the weights")
    generate.add_argument(
        "--max-new-tokens", type=_positive, default=256, metavar="N", help="default: 256"
    )

    bench = command("bench", _bench, "time the ops beside their peers")
    bench.add_argument(
        "op", nargs="*", metavar="OP",
        help=f"{', '.join(_BENCHED)}, backward, model, quantized, llama, sweep, random, or the start "
        "of a row's key (default: all but the two sweeps)",
    )  # fmt: skip
    bench.add_argument(
        "-o", "--output", type=Path, metavar="FOLDER", help="write JSON, tables and plots here"
    )
    bench.add_argument(
        "--load", nargs="+", type=Path, default=[], metavar="JSON",
        help="time nothing: merge and show these results files",
    )  # fmt: skip
    bench.add_argument("--quick", action="store_true", help="leave out max-autotune, which is slow")
    force(bench)

    export = command("export", _export, "write ops as one file that needs only torch and triton")
    export.add_argument("op", nargs="+", choices=OPS, metavar="OP", help=", ".join(OPS))
    export.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: triton_OP.py")
    export.add_argument("--tuned", action="store_true", help="add the Hopper and few-token paths")
    export.add_argument(
        "--backward", action="store_true", help="add gradients, autocast and torch.compile"
    )
    force(export)

    build = command("build", _build, "make notebooks/ and solutions/ from solutions/source/")
    build.add_argument("lesson", nargs="*", metavar="LESSON", help="such as 02 (default: all)")
    build.add_argument("--repo", metavar="URL", help="your fork's address, for Colab")
    build.add_argument("--rerun", action="store_true", help="run up-to-date solutions again")

    progress = command("progress", _progress, "show what is passed, and where to go on")
    progress.add_argument(
        "folder", nargs="?", type=Path, metavar="FOLDER",
        help="of saved notebooks (default: notebooks/, or else this folder)",
    )  # fmt: skip

    handout = command("handout", _handout, "make what students get: blank lessons and the wheel")
    handout.add_argument("folder", type=Path, metavar="FOLDER", help="a new or empty one")
    handout.add_argument("lesson", nargs="*", metavar="LESSON", help="such as 02 (default: all)")

    grade = command("grade", _grade, "run submitted notebooks and mark their exercises")
    grade.add_argument(
        "path", nargs="+", type=Path, metavar="PATH", help="notebooks, scripts, folders or zips"
    )
    grade.add_argument("--lesson", metavar="NN", help="mark only this lesson, such as 05")
    grade.add_argument("--gradebook", type=Path, metavar="CSV", help="also write a row a student")
    grade.add_argument(
        "--feedback", type=Path, metavar="FOLDER", help="also write each student a page of reports"
    )
    grade.add_argument(
        "--exercises", type=Path, metavar="FILE.py",
        help="also mark the ft.testing.Exercise objects in this file, which notebooks may import",
    )  # fmt: skip
    grade.add_argument(
        "-o", "--output", type=Path, default=Path("grades.csv"), metavar="CSV",
        help="a row for each exercise of each file (default: grades.csv)",
    )  # fmt: skip
    grade.add_argument(
        "-j", "--jobs", type=_positive, help="notebooks at once (default: the cores)"
    )
    grade.add_argument(
        "--timeout", type=_positive, default=30, metavar="SECONDS",
        help="for each cell and each exercise (default: 30)",
    )  # fmt: skip
    force(grade)
    return parser


def _run(args: argparse.Namespace) -> int:
    status = 1
    try:
        return 0 if args.run(args) else 1
    except ModuleNotFoundError as error:
        problem = f"{error.name} is not installed. Run: pip install {error.name}"
    except FileExistsError as error:
        problem = f"{error.filename} exists. Choose another name, or pass --force to overwrite it."
    except (ValueError, OSError) as error:
        problem = str(error)
    except KeyboardInterrupt as error:
        problem = "interrupted. No file was left half-written."
        status = 128 + (error.number if isinstance(error, Stopped) else signal.SIGINT)
    print(f"ffn-tutorial: {problem}", file=sys.stderr)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    with outliving_the_reader(), stopping_cleanly():
        return _run(_parser().parse_args(argv))
