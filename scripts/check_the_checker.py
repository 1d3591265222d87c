"""Run `ft.testing.check` on Liger-Kernel's ops and ours, unchanged and with a bug planted in each.

Usage: pip install --no-deps liger-kernel==0.8.7
       python scripts/check_the_checker.py [OP ...]

The table goes to stdout, and each whole report to stderr. "Plain" is what one assert_close on the
example, gradients included, makes of the same code in Triton's interpreter. No GPU is needed.

Two of Liger's ops fail unchanged, and rightly. cross_entropy returns the logits as the gradient of
a transposed input, and tvd adds up in half precision.
"""

import argparse
import contextlib
import importlib
import importlib.metadata
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from checker_subjects import SUBJECTS

import ffn_tutorial as ft
from ffn_tutorial.testing._checker.worker import Worker, WorkerLost

COLUMNS = ("Op", "Options", "Unchanged", "Bug", "With the bug", "Plain", "Seconds")


def plant_bugs(names: list[str], folder: Path) -> None:
    """Fill `folder` with a copy of Liger and an export of each of our ops, then spoil them."""
    liger = importlib.metadata.distribution("liger-kernel")
    for part in ("liger_kernel", f"liger_kernel-{liger.version}.dist-info"):
        shutil.copytree(str(liger.locate_file(part)), folder / part)
    for name in names:
        if SUBJECTS[name].function:
            path = folder / "liger_kernel" / "ops" / f"{name.replace('.', '/')}.py"
        else:
            op = name.removeprefix("ft.")
            path = folder / f"planted_{op}.py"
            export = [sys.executable, "-m", "ffn_tutorial", "export", op, "--backward", "-o", path]
            subprocess.run(export, check=True, stdout=subprocess.DEVNULL)
        source, bug = path.read_text(), SUBJECTS[name].bug
        if bug.old not in source:
            raise SystemExit(f"{name} no longer holds {bug.old!r}")
        path.write_text(source.replace(bug.old, bug.new, 1))


def launcher(name: str) -> Callable[..., Any]:
    """The planted copy, if one is on the path."""
    if function := SUBJECTS[name].function:
        return getattr(importlib.import_module(f"liger_kernel.ops.{name}"), function).apply
    op = name.removeprefix("ft.")
    is_planted = importlib.util.find_spec(f"planted_{op}")
    return getattr(importlib.import_module(f"planted_{op}") if is_planted else ft, op)


def results(fn: Callable[..., Any], inputs: tuple[Any, ...], gradients: Any) -> list[Any]:
    """The outputs, then the gradients. A loss gets an upstream gradient of 1, as in training."""
    args = [x.clone() if torch.is_tensor(x) else x for x in inputs]
    floats = [i for i, x in enumerate(args) if torch.is_tensor(x) and x.is_floating_point()]
    leaves = [args[i].requires_grad_() for i in (floats if gradients is True else gradients)]
    out = fn(*args)
    outputs = [y for y in (out if isinstance(out, tuple) else (out,)) if y is not None]
    values = [y.detach().clone() for y in outputs]
    torch.manual_seed(0)
    upstream = [torch.randn(y.shape).to(y) if y.ndim else None for y in outputs]
    return [*values, *torch.autograd.grad(outputs, leaves, upstream)]


def compare_plainly(device: torch.device, name: str) -> str:
    subject = SUBJECTS[name]
    example = subject.inputs, subject.options["gradients"]
    got, expected = results(launcher(name), *example), results(subject.reference, *example)
    try:
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
    except AssertionError:
        return "fails"
    return "passes"


def judge(names: list[str]) -> None:
    """Print a line of JSON for each op."""
    # Not the checker's worker, which a bug could hurt.
    interpreter = Worker(interpret=True, sees_gpu=False)
    for name in names:
        subject, fn = SUBJECTS[name], launcher(name)
        start = time.perf_counter()
        with contextlib.redirect_stdout(sys.stderr):
            print(f"\n== {name}")
            report = ft.testing.check(fn, subject.reference, subject.inputs, **subject.options)
        seconds = time.perf_counter() - start
        try:
            plain = interpreter.call(compare_plainly, name, seconds=120)
        except (WorkerLost, RuntimeError) as error:
            plain = "crashes"
            print(f"  The plain comparison: {error}", file=sys.stderr)
        verdict = f"{report.status.upper()} {report.cause or ''}".strip()
        print(json.dumps({"verdict": verdict, "plain": plain, "seconds": seconds}), flush=True)


def judge_in_a_process(names: list[str], *first_on_path: str) -> list[dict[str, Any]]:
    path = os.pathsep.join(filter(None, [*first_on_path, os.environ.get("PYTHONPATH")]))
    command = [sys.executable, __file__, "--judge", *names]
    lines = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}, text=True)
    return [json.loads(line) for line in lines.splitlines()]


def print_table(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        plant_bugs(names, Path(folder))
        runs = judge_in_a_process(names), judge_in_a_process(names, folder)
    rows = [COLUMNS, ("---",) * len(COLUMNS)]
    for name, right, wrong in zip(names, *runs, strict=True):
        subject = SUBJECTS[name]
        options = ", ".join(f"{key}={value}" for key, value in subject.options.items())
        plain = "missed" if wrong["plain"] == "passes" else "caught"
        if right["plain"] != "passes":
            plain = f"{right['plain']} unchanged"
        seconds = f"{right['seconds']:.0f}, {wrong['seconds']:.0f}"
        verdicts = right["verdict"], subject.bug.kind, wrong["verdict"]
        rows.append((name, options, *verdicts, plain, seconds))
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ops", nargs="*", metavar="OP", help=f"any of {', '.join(SUBJECTS)}")
    parser.add_argument("--judge", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.ops) - set(SUBJECTS):
        parser.error(f"no such op: {', '.join(sorted(unknown))}")
    (judge if arguments.judge else print_table)(arguments.ops or list(SUBJECTS))
