"""Measure the plans of many random products on an sm_90 GPU, and fit the cost model to them.

Usage: python scripts/fit_the_planner.py measure TIMES.json    on the GPU: about a minute on 16 cores
       python scripts/fit_the_planner.py fit TIMES.json        anywhere: rewrites tuning/fitted.py

scripts/planner_times.json holds the times behind today's constants. After adding a tile, run `fit` on
that first: it gives the tile a guess, with which `measure` leaves out only hopeless plans.
"""

import functools
import json
import math
import multiprocessing
import random
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ffn_tutorial.kernels.common.activations import activation_function
from ffn_tutorial.kernels.common.device import Gpu
from ffn_tutorial.kernels.common.tiles import Tile
from ffn_tutorial.kernels.ffn.hopper_gated import launch_hopper_gated
from ffn_tutorial.kernels.matmul.hopper import launch_hopper_matmul
from ffn_tutorial.kernels.matmul.swapped import COUNTS, launch_swapped_matmul, new_workspace
from ffn_tutorial.kernels.tuning import fitted
from ffn_tutorial.kernels.tuning.cost_model import Work, best_plan, estimate, time_of, work_of
from ffn_tutorial.kernels.tuning.plans import HOPPER_TILES, Plan, Product, pdl_pays, possible_plans

GPU = Gpu(90, 132, 232448)
TILES = [(family, tile[:3]) for family, tiles in HOPPER_TILES.items() for tile in tiles]
Case = tuple[Product, bool]  # and whether b is stored as nn.Linear's
FIRST_GUESSES = {
    "feed": 10, "ragged feed": 5, "zero fill": 40, "cache": 0.1, "ragged cache": 0.05, "read": 0.24,
    "later read": 0.24, "write": 0.2, "tail": 1, "second launch": 2, "partial": 0.2,
    "counting": 1.5, "last program": 10,
}  # fmt: skip


def cases() -> Iterator[Case]:
    """None is a shape of the benchmark or of its sweeps, except by chance."""
    rng = random.Random(1)

    def draw(low: int, high: int, multiple: int = 1) -> int:
        return int(low * (high / low) ** rng.random()) // multiple * multiple

    kinds = [  # how many, their families, what adds up a split, and the most rows and work
        (190, ("persistent", "swapped"), "launch", 10000, 4e11),
        (70, ("persistent", "swapped"), "last", 2000, 4e11),
        (80, ("persistent", "swapped gated"), "", 2000, 4e11),
        *((28, (family,), "launch", 8192, 4e10) for family in HOPPER_TILES if "32" in family),
    ]
    for count, families, split, most_rows, most_work in kinds:
        while count:
            multiple = rng.choice((8, 8, 64)) if split == "launch" else 256
            least = 256 if split == "launch" else 1024
            M = draw(rng.choice((1, 48)), most_rows)
            N, K = draw(least, 40000, multiple), draw(least, 40000 if split else 10000, multiple)
            as_linear = rng.random() < (0.5 if split == "launch" else 0.8)
            as_linear = {"tf32": True, "tf32 through registers": False}.get(families[0], as_linear)
            sector = 8 if "32" in families[0] else 16
            ragged = (K % sector != 0, (K if as_linear else N) % sector != 0)
            gated = "" if split else "side by side" if as_linear else "in turn"
            if most_work > M * N * K:
                count -= 1
                yield Product(M, N, K, families, split, ragged, gated), as_linear
    for _ in range(90):  # both products of a block, in a model's proportions
        M, width = draw(2, 1000), draw(512, 8192, 64)
        inner = draw(5 * width // 2, min(11 * width // 2, 30000), 64)
        yield gate_before(down := Product(M, width, inner, ("persistent", "swapped"), "last")), True
        yield down, True


def gate_before(down: Product) -> Product:
    families = ("persistent", "swapped gated")
    return Product(down.M, 2 * down.K, down.N, families, gated="side by side")


def promising_plans(product: Product) -> list[Plan]:
    guess = functools.partial(time_of, product)
    plans = sorted(possible_plans(GPU, product), key=guess)
    return [plan for plan in plans[:28] if guess(plan) < 2 * guess(plans[0])]


def inputs(product: Product, as_linear: bool, make: Callable[..., Tensor]) -> list[Tensor]:
    (M, N, K), dtype = product[:3], torch.float32 if "32" in product.families[0] else torch.bfloat16
    shapes = ((M, K), (N, K) if as_linear else (K, N), (M, N // 2 if product.gated else N))
    a, b, out = (make(shape, dtype=dtype, device="cuda") for shape in shapes)
    return [a, b.T if as_linear else b, out]


def launcher(product: Product, plan: Plan, a: Tensor, b: Tensor, out: Tensor) -> list[Any]:
    """What must happen before each launch, and the launch."""
    if product.gated:
        weights, silu = b.chunk(2, dim=1), activation_function("silu")
        return [tuple, lambda: launch_hopper_gated(a, *weights, silu, out, None, plan)]
    residual = torch.zeros_like(out) if product.split == "last" else None
    if plan.family == "persistent":
        return [tuple, lambda: launch_hopper_matmul(a, b, None, None, residual, out, plan)]
    counted = new_workspace(out, plan.parts) if product.split == "last" and plan.parts > 1 else None
    return [
        tuple if counted is None else counted[: COUNTS.value].zero_,
        lambda: launch_swapped_matmul(a, b, None, None, residual, out, plan, counted),
    ]


def compile_one(job: tuple[Case, Plan]) -> None:
    (product, as_linear), plan = job
    for step in launcher(product, plan, *inputs(product, as_linear, torch.empty)):
        step()
    torch.cuda.synchronize()


def compile_all(everything: list[Case]) -> None:
    """Side by side, on the smallest product that needs each kernel. Triton keeps them on disk."""
    jobs = {}
    for case in sorted(everything, key=lambda case: -case[0].N * case[0].K):
        product = case[0]
        for plan in promising_plans(product):
            pdl = pdl_pays(GPU, product.M, product.K // plan.parts)
            form = (plan.parts > 1, plan.rounds > 1, plan.wide_n > 0, pdl)
            jobs[case[1], product.split, *plan[:2], form] = case, plan
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.map(compile_one, jobs.values(), chunksize=1)


def time_once(before: Any, launches: list[Any], flush: Tensor) -> float:
    """In µs, with a cold cache. The flushes last long enough for Python to get ahead."""
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(3)]
    for start, end in events:
        before()
        for _ in launches:
            flush.zero_()
        start.record()
        for launch in launches:
            launch()
        end.record()
    torch.cuda.synchronize()
    return 1000 * min(start.elapsed_time(end) for start, end in events)


def time_plans(product: Product, as_linear: bool, flush: Tensor) -> Iterator[list[Any]]:
    """A down product is timed as `ffn` launches it, straight after the product that feeds it."""
    a, b, out = inputs(product, as_linear, torch.randn)
    lead, lead_time = [], 0.0
    if product.split == "last":
        gate = gate_before(product)
        h, weights, _ = inputs(gate, True, torch.randn)
        lead = [launcher(gate, best_plan(GPU, gate), h, weights, a)[1]]
        lead[0]()
        lead_time = time_once(tuple, lead, flush) - time_once(tuple, [flush[:1].zero_], flush)
    right = a.float() @ b.float()
    if product.gated:
        right = torch.nn.functional.silu(right.chunk(2, 1)[0]) * right.chunk(2, 1)[1]
    for plan in promising_plans(product):
        before, launch = launcher(product, plan, a, b, out)
        out.zero_(), before(), launch()
        time = time_once(before, [*lead, launch], flush) - lead_time
        if (out - right).norm() < 0.01 * right.norm():
            yield [TILES.index((plan.family, plan.tile[:3])), *plan[2:], round(time, 1)]
        else:
            print(f"WRONG, and left out: {product}, {plan}")


def measure(file: Path) -> None:
    everything = list(cases())
    with file.open("x") as output:
        compile_all(everything)
        flush = torch.empty(2**28, dtype=torch.int32, device="cuda")
        rows = [
            json.dumps([case[0], list(time_plans(*case, flush))], separators=(",", ":"))
            for case in everything
        ]
        head = json.dumps({"gpu": torch.cuda.get_device_name(), "tiles": TILES})[:-1]
        output.write(f'{head}, "rows": [\n' + ",\n".join(rows) + "\n]}\n")


def read(data: dict[str, Any]) -> Iterator[tuple[int, int, Work, float]]:
    """For each plan whose tile is still in use: its product's number, its tile's, and the rest."""
    for number, (product, timed) in enumerate(data["rows"]):
        for index, *rest, time in timed:
            family, sizes = data["tiles"][index]
            if (key := (family, tuple(sizes))) in TILES:
                plan = Plan(family, Tile(*sizes, 0, 0), *rest)
                yield number, TILES.index(key), work_of(Product(*product), plan), time


def first_guess(family: str, m: int, n: int) -> list[float]:
    slower = {"fp32": 10, "tf32": 2, "tf32 through registers": 2.5}.get(family, 1)
    products = slower * max(m * n / 3400, 1)
    return [4 + m * n / 16384, 0.3 + m * n / 16384, products, products / 2]


def solve(plans: list[tuple[int, int, Work, float]], tiles: Tensor, shared: Tensor) -> str:
    """Least squares in the logarithms, most of all for plans that are nearly the best."""
    columns: Any = list(zip(*plans, strict=True))
    numbers, which, times = (torch.tensor(columns[i]) for i in (0, 1, 3))
    work = Work(*torch.tensor(columns[2], dtype=torch.float64).T)
    groups = [torch.nonzero(numbers == number)[:, 0] for number in numbers.unique()]
    best = torch.full((int(numbers.max()) + 1,), math.inf).scatter_reduce(0, numbers, times, "amin")
    weights, guesses = (best[numbers] / times) ** 4, tiles.detach().clone()

    def estimates() -> Any:
        return estimate(
            work, tiles.exp()[which].T, dict(zip(FIRST_GUESSES, shared.exp(), strict=True))
        )

    optimiser = torch.optim.Adam([tiles.requires_grad_(), shared.requires_grad_()], lr=0.03)
    for _ in range(1500):
        errors = (estimates() / times).log()
        # Only the order of one product's plans matters, so most of their common error is forgiven.
        sums = torch.zeros(len(best), dtype=errors.dtype).index_add(0, numbers, weights * errors)
        common = sums / torch.zeros(len(best)).index_add(0, numbers, weights).clamp(min=1e-9)
        misfit = ((errors - 0.7 * common[numbers]) ** 2 + 0.03**2).sqrt()
        loss = (weights * misfit).sum() + 0.01 * (tiles - guesses).square().sum()
        optimiser.zero_grad(), loss.backward(), optimiser.step()
    final = estimates()
    losses = [float(times[g][final[g].argmin()] / times[g].min()) for g in groups]
    mean, high = statistics.geometric_mean(losses) - 1, statistics.quantiles(losses, n=20)[-1] - 1
    return (
        f"Its choice is {mean:.1%} slower than the best on average, and over {high:.0%} once in 20."
    )


def fit(file: Path) -> None:
    data = json.loads(file.read_text())
    tiles = torch.tensor([first_guess(family, m, n) for family, (m, n, _) in TILES]).double().log()
    shared = torch.tensor(list(FIRST_GUESSES.values())).double().log()
    outcome = (
        solve(plans, tiles, shared) if (plans := list(read(data))) else "Nothing was measured."
    )

    def rounded(logarithm: Tensor) -> float:
        return float(f"{math.exp(logarithm.detach()):.3g}")

    lines = [
        '"""The cost model\'s constants, in microseconds. Written by `scripts/fit_the_planner.py`.',
        f"\nFitted to {len(plans):,} plans of {len(data['rows'])} products, timed on an {data['gpu']}.",
        f'{outcome}\n"""\n\nSHARED_COSTS = {{',
        *(f'    "{name}": {rounded(x)},' for name, x in zip(FIRST_GUESSES, shared, strict=True)),
        "}",
        "# For a tile's (m, n, k): the first tile, each later one, each thousand of K, and the least",
        "# that a thousand can take when no other program shares the SM to cover its waiting.",
        "TILE_COSTS = {",
    ]
    for family in HOPPER_TILES:
        own = [(key[1], costs) for key, costs in zip(TILES, tiles, strict=True) if key[0] == family]
        entries = (f"        {sizes}: {tuple(map(rounded, costs))}," for sizes, costs in own)
        lines += [f'    "{family}": {{', *entries, "    },"]
    Path(fitted.__file__).write_text("\n".join([*lines, "}\n"]))
    print(outcome)


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("measure", "fit"):
        sys.exit(__doc__)
    (measure if sys.argv[1] == "measure" else fit)(Path(sys.argv[2]))
