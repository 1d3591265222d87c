"""Do lesson 12's budgets agree with a clock? Time variants of its kernels, and count their cost.

Usage: python scripts/check_the_budgets.py time TIMES.json     on a GPU
       python scripts/check_the_budgets.py judge TIMES.json    anywhere
"""

import json
import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import ffn_tutorial as ft
from ffn_tutorial.bench._timing import time_contenders
from ffn_tutorial.course._card import on_the_gpu
from ffn_tutorial.course._lessons import find_exercise
from ffn_tutorial.testing._cost import budget
from ffn_tutorial.testing._cost.figures import gather

SOURCE = Path(__file__).parents[1] / "solutions/source/12_make_it_fast.py"
Variants = dict[str, Callable[..., Any]]


def load_lesson() -> dict[str, Any]:
    shown = dict.fromkeys(("check", "measure", "pictures", "show_source"), mock.MagicMock())
    cost = mock.MagicMock(return_value=mock.MagicMock(assembly=""))
    with mock.patch.multiple(ft.course, **shown), mock.patch.object(ft.testing, "cost", cost):
        return runpy.run_path(str(SOURCE), run_name="__main__")


def cdiv(size: int, block: int) -> int:
    return -(-size // block)


def scale(kernel: Any, by_column: bool, block: int, warps: int, x: Any, factors: Any) -> Any:
    (M, N), out = x.shape, torch.empty_like(x)
    grid, sizes = ((N, cdiv(M, block)), (M, N)) if by_column else ((cdiv(N, block), M), (N,))
    kernel[grid](x, factors, out, *sizes, block, num_warps=warps)
    return out


def negative(kernel: Any, by_row: bool, block: int, warps: int, image: Any) -> Any:
    (M, N), out = image.shape if by_row else (1, image.numel()), torch.empty_like(image)
    kernel[(cdiv(N, block), M)](image, out, N, block, num_warps=warps)
    return out


def row_range(kernel: Any, _: bool, block: int, warps: int, x: Any) -> Any:
    out = x.new_empty(len(x))
    kernel[(len(x),)](x, out, x.shape[1], block, num_warps=warps)
    return out


def split(kernel: Any, programs: int, x: Any, grad: Any) -> Any:
    out = x.new_zeros((64, 64), dtype=torch.float32)
    part = len(x) // programs
    kernel[(programs,)](x, grad, out, len(x), 64, 64, part, 32, num_warps=8, num_stages=5)
    return out


def centre(kernel: Any, rows: int, warps: int, x: Any) -> Any:
    out = torch.empty_like(x)
    kernel[(cdiv(len(x), rows),)](x, out, *x.shape, rows, x.shape[1], num_warps=warps)
    return out


def variants(lesson: dict[str, Any]) -> dict[str, Variants]:
    """For each exercise: the lesson's slow kernel, its solution, and other launches of both."""
    found: dict[str, Variants] = {}
    blocks = {
        "slow": [(512, 4), (8192, 8)],
        "fast": [(256, 4), (512, 4), (1024, 4), (8192, 4), (8192, 8), (16384, 16)],
    }
    for name, launch, slow, fast in (
        ("scale", scale, "slow_scale_kernel", "fast_scale_kernel"),
        ("negative", negative, "negative_kernel", "flat_negative_kernel"),
        ("range", row_range, "slow_range_kernel", "fast_range_kernel"),
    ):
        found[name] = {
            f"{kind}, block {block}, {warps} warps": partial(
                launch, lesson[kernel], kind == "slow", block, warps
            )
            for kind, kernel in (("slow", slow), ("fast", fast))
            for block, warps in blocks[kind]
        }
    found["weight_gradient"] = {
        f"{programs} programs": partial(split, lesson["split_gradient_kernel"], programs)
        for programs in (8, 32, 64, 128, 512, 1024, 4096)
    }
    found["centre"] = {
        f"{rows} rows, {warps} warps": partial(centre, lesson["centre_kernel"], rows, warps)
        for rows, warps in ((1, 4), (1, 16), (2, 4), (4, 4), (4, 16), (8, 8), (8, 32))
    }
    return {
        f"fast_{name}": {"slow": lesson[f"slow_{name}"], "solution": lesson[f"fast_{name}"]}
        | others
        for name, others in found.items()
    }


def arguments(name: str) -> tuple[Any, ...]:
    workload = find_exercise(name).realistic
    assert workload is not None
    return workload.make()


def time_all(everything: dict[str, Variants], file: Path) -> None:
    times: dict[str, Any] = {"gpu": torch.cuda.get_device_name()}
    for name, launchers in everything.items():
        args = [on_the_gpu(x) for x in arguments(name)]
        calls = {label: partial(launcher, *args) for label, launcher in launchers.items()}
        times[name] = {label: t.median_us for label, t in time_contenders(calls, True).items()}
    with file.open("x") as output:
        json.dump(times, output)


def judge_all(everything: dict[str, Variants], file: Path) -> None:
    times = json.loads(file.read_text())
    print(f"Timed on an {times['gpu']}")
    for name, launchers in everything.items():
        exercise, timed = find_exercise(name), times[name]
        assert exercise.budget is not None
        print(f"\n{name}: the slow kernel takes {timed['slow'] / timed['solution']:.2f} × as long")
        for label in sorted(timed, key=timed.get):
            figures = gather(
                budget.GPU, launchers[label], arguments(name), exercise.parameters, 0.1
            )
            missed = [miss.cause for miss in budget.misses(figures, exercise.budget)]
            verdict = ", ".join(missed) or figures.gap or "within budget"
            print(f"  {timed[label]:9.1f} µs  {label:28} {verdict}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("time", "judge"):
        sys.exit(__doc__)
    (time_all if sys.argv[1] == "time" else judge_all)(variants(load_lesson()), Path(sys.argv[2]))
