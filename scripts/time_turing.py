"""What do a T4's tensor cores gain, and do the package's products keep up with the lessons'?

Usage: FFN_TUTORIAL_IMITATE=T4 python scripts/time_turing.py    or, on a T4, with no variable
"""

import ast
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch

import ffn_tutorial as ft
from ffn_tutorial._machine.environment import choose_device, describe_device
from ffn_tutorial._machine.turing import is_turing
from ffn_tutorial.bench._agreement import check_agreement
from ffn_tutorial.bench._timing import Call, time_contenders

SOURCES = Path(__file__).parents[1] / "solutions/source"


def is_definition(node: ast.stmt) -> bool:
    if isinstance(
        node, ast.Assign
    ):  # a constant, but not DEVICE: setup() turns the tensor cores on
        return ast.unparse(node.targets[0]).isupper() and "setup()" not in ast.unparse(node)
    return isinstance(node, ast.FunctionDef | ast.Import | ast.ImportFrom)


def load_lesson(number: str) -> dict[str, Any]:
    """Its functions and constants, with none of its checks or measurements run."""
    (source,) = SOURCES.glob(f"{number}_*.py")
    tree = ast.parse(source.read_text(encoding="utf-8"))
    tree.body = list(filter(is_definition, tree.body))
    names: dict[str, Any] = {"__name__": source.stem}
    exec(compile(tree, source, "exec"), names)
    return names


def randn(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.float16)


def races() -> dict[str, dict[str, Call]]:
    """The package comes first in each. The lessons are loaded afresh, so that 03 tunes afresh."""
    l02, l03, l04, l07 = map(load_lesson, ("02", "03", "04", "07"))
    square = randn(4096, 4096), randn(4096, 4096) / 64
    x, weight, bias = randn(8192, 768), randn(3072, 768) / 28, randn(3072)
    weights = randn(2048, 8192) / 45, randn(2048, 8192) / 45, randn(8192, 2048) / 90
    block = (randn(2048, 2048), randn(2048), *weights, 1e-6)
    return {
        "4096³": {
            "ft.matmul": partial(ft.matmul, *square),
            "lesson 02": partial(l02["matmul"], *square),
            "lesson 03": partial(l03["tuned_matmul"], *square),
        },
        "(8192, 768) @ (768, 3072), bias and GELU": {
            "ft.matmul": partial(ft.matmul, x, weight.T, bias, "gelu"),
            "lesson 04": partial(l04["linear_gelu"], x, weight, bias),
        },
        "FFN, 2048 → 8192, 2,048 tokens": {
            "ft.ffn": partial(ft.ffn, *block),
            "lesson 07": partial(l07["ffn_in_three"], *block),
        },
    }


def time_races() -> dict[str, float]:
    """Print every contender's time, and return the package's."""
    ours = {}
    for title, contenders in races().items():
        check_agreement(contenders)
        times = {name: t.median_us for name, t in time_contenders(contenders, graph=True).items()}
        print(f"  {title}: " + ", ".join(f"{name} {time:,.0f} µs" for name, time in times.items()))
        ours[title] = next(iter(times.values()))
    return ours


if __name__ == "__main__":
    device = choose_device()
    if not is_turing():
        sys.exit(__doc__)
    print(f"{describe_device(device)}, fp16\nTensor cores: off")
    without = time_races()
    if not ft.enable_turing_tensor_cores():
        sys.exit(1)
    gains = [f"{without[title] / time:.1f} ×" for title, time in time_races().items()]
    print("The package's gain from them:", ", ".join(gains))
