"""Every plan that a product on sm_90 can get, on ragged shapes, and how one is chosen."""

import itertools
import json
import subprocess
import sys

import pytest
import torch
from lessons import ROOT
from support import DTYPES, assert_close, check_gradients, check_op, ffn_inputs, rand, widen
from test_paths import H100, HALF, HOPPER_FFN, packed

import ffn_tutorial as ft
from ffn_tutorial.kernels.common.shapes import cdiv
from ffn_tutorial.kernels.ffn import hopper as block
from ffn_tutorial.kernels.matmul import planned
from ffn_tutorial.kernels.tuning import fitted, plans
from ffn_tutorial.kernels.tuning.cost_model import best_plan
from ffn_tutorial.kernels.tuning.plans import HOPPER_TILES, Plan, Product

SWAPPED, ADD, ALIGN = "swapped_matmul_kernel", "add_parts_kernel", "aligning_kernel"
both_layouts = pytest.mark.parametrize("layout", ["transposed", "contiguous"])


def every_tile(family):
    return pytest.mark.parametrize("tile", HOPPER_TILES[family], ids=lambda t: f"{t.m}x{t.n}x{t.k}")


def swapped(family, tile, M, N, parts=1):
    return Plan(family, tile, cdiv(M, tile.m) * cdiv(N, tile.n) * parts, 1, parts)


@pytest.fixture
def force(as_gpu, monkeypatch):
    """Every matmul takes the plan given, and copies nothing."""
    as_gpu(90, sms=3)

    def take(plan):
        monkeypatch.setattr(planned, "copies_and_plan", lambda *_: (False, False, plan))
        monkeypatch.setattr(planned, "PAIRED_TILE", plan.tile)

    return take


@pytest.mark.parametrize("a_layout", ["padded", "transposed"])
@both_layouts
@pytest.mark.parametrize(
    ("plan", "kernels"),
    [
        (Plan("persistent", HOPPER_TILES["persistent"][2], 3, 2), ["hopper_matmul_kernel"]),
        (swapped("swapped", HOPPER_TILES["swapped"][6], 104, 136), [SWAPPED]),
        (swapped("swapped", HOPPER_TILES["swapped"][6], 104, 136, parts=2), [SWAPPED, ADD]),
    ],
    ids=["persistent", "swapped", "split"],
)
def test_layouts_and_epilogues(force, as_gpu, a_layout, layout, plan, kernels):
    force(plan)
    as_gpu(90, sms=12)
    a, b = rand(104, 136, dtype=HALF, layout=a_layout), rand(136, 136, dtype=HALF, layout=layout)
    bias = rand(136, dtype=HALF, layout="stepped")
    residual = rand(104, 136, dtype=HALF, layout="padded")
    for extras in [(), (bias, "gelu"), (None, None, residual)]:
        assert check_op("matmul", a, b, *extras, terms=136) == kernels


def test_an_activation_on_many_tiles_takes_the_paired_tile(as_gpu, monkeypatch):
    as_gpu(90, sms=2)
    taken, launch = [], planned.launch_hopper_matmul
    monkeypatch.setattr(
        planned, "launch_hopper_matmul", lambda *x: (taken.append(x[-1]), launch(*x))
    )
    a, b, bias = rand(200, 72, dtype=HALF), rand(72, 520, dtype=HALF), rand(520, dtype=HALF)
    check_op("matmul", a, b, bias, "gelu_tanh", terms=72)
    assert [plan.tile for plan in taken] == [plans.PAIRED_TILE]


@both_layouts
@every_tile("persistent")
def test_every_persistent_tile_with_a_tail(as_gpu, monkeypatch, tile, layout):
    as_gpu(90, sms=3)

    def plan(gpu, product):
        chosen = tile if tile.n >= 32 or not product.gated else tile._replace(n=32, stages=4)
        wide_n = chosen.n * (product.N // 2 // chosen.n or 1) if tile.n >= 128 else 0
        return Plan("persistent", chosen, 2, 2, wide_n=wide_n)

    monkeypatch.setattr(block, "best_plan", plan)
    inputs = ffn_inputs((tile.m + 7, tile.n + 72), 2 * tile.n + 40, HALF, weights=layout)
    assert check_op("ffn", *packed(inputs, layout), terms=1000, roundings=4) == HOPPER_FFN


@every_tile("persistent")
def test_every_persistent_tile_with_a_bias(force, as_gpu, tile):
    M, N, K = tile.m + 7, 2 * tile.n + 40, tile.k + 8
    force(Plan("persistent", tile, 2, 2, wide_n=tile.n if tile.n == 256 else 0))
    a, b, bias = rand(M, K, dtype=HALF), rand(K, N, dtype=HALF), rand(N, dtype=HALF)
    assert check_op("matmul", a, b, bias, "silu", terms=K) == ["hopper_matmul_kernel"]


@both_layouts
@every_tile("swapped")
def test_every_swapped_tile_adds_up_its_own_parts(as_gpu, monkeypatch, tile, layout):
    as_gpu(90, sms=12)
    tokens, parts = (tile.m + 7, 3) if layout == "transposed" else (tile.m - 5, 2)

    def plan(gpu, product):
        if product.gated:
            return best_plan(gpu, product._replace(families=("persistent",)))
        return swapped("swapped", tile, product.M, product.N, parts)

    monkeypatch.setattr(block, "best_plan", plan)
    inputs = ffn_inputs((tokens, tile.n + 8), 3 * tile.k + 40, HALF, weights=layout)
    assert check_op("ffn", *inputs, terms=1100, roundings=4) == [*HOPPER_FFN[:2], SWAPPED]


@both_layouts
@every_tile("swapped gated")
def test_every_swapped_gated_tile(as_gpu, monkeypatch, tile, layout):
    as_gpu(90, sms=3)

    def plan(gpu, product):
        if product.gated:
            return swapped("swapped gated", tile, product.M, product.N)
        return best_plan(gpu, product._replace(families=("persistent",)))

    monkeypatch.setattr(block, "best_plan", plan)
    tokens = tile.m + 7 if layout == "transposed" else tile.m - 9
    inputs = ffn_inputs((tokens, tile.k + 8), tile.n // 2 + 40, HALF, weights=layout)
    assert check_op("ffn", *inputs, terms=400, roundings=4)[1] == "swapped_gated_kernel"


@pytest.mark.parametrize(
    ("family", "tile"),
    [(family, tile) for family in HOPPER_TILES if "32" in family for tile in HOPPER_TILES[family]],
    ids=str,
)
def test_every_32_bit_tile(force, family, tile):
    M, N, K = tile.m + 7, tile.n + 12, 5 * tile.k + 260
    layout = "transposed" if family == "tf32" else "contiguous"
    a, b, bias = rand(M, K), rand(K, N, layout=layout), rand(N)
    if "tf32" in family:  # values that TF32 holds exactly, so the tolerance need not grow
        a.copy_(a.bfloat16()), b.copy_(b.bfloat16())
    for parts, kernels in ((1, [SWAPPED]), (3, [SWAPPED, ADD])):
        force(swapped(family, tile, M, N, parts))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(ft.kernels.matmul, "launch_matmul", planned.launch_planned_matmul)
            assert check_op("matmul", a, b, bias, "relu", terms=K * 16) == kernels


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("M", [1, 5, 37])
@pytest.mark.parametrize("layout", ["contiguous", "transposed", "stepped", "unaligned"])
def test_odd_widths(as_gpu, dtype, M, layout):
    as_gpu(90, sms=4)
    a, b = rand(M, 301, dtype=dtype, layout=layout), rand(301, 131, dtype=dtype, layout=layout)
    bias, residual = rand(131, dtype=dtype), rand(M, 131, dtype=dtype, layout=layout)
    kernels = check_op("matmul", a, b, bias, "silu", residual, terms=301)
    reads_b_in_place = M <= 16 and dtype != torch.float32 and layout != "stepped"
    assert kernels[: 3 - reads_b_in_place] == [*[ALIGN] * (2 - reads_b_in_place), SWAPPED]


@pytest.mark.parametrize("dtype", [torch.float32, HALF], ids=str)
def test_gradients_of_odd_widths(as_gpu, dtype):
    as_gpu(90, sms=4)
    a, b = rand(203, 181, dtype=dtype), rand(181, 191, dtype=dtype)
    assert "matmul_kernel" not in check_gradients("matmul", a, b, terms=203, roundings=2)


def test_a_small_unaligned_product_is_one_launch(as_gpu):
    as_gpu(90, sms=4)
    assert check_op("matmul", rand(33, 65), rand(65, 999), terms=65) == ["matmul_kernel"]


def test_a_helper_launch_counts_against_nobody():
    def linear(a, b):
        from ffn_tutorial.kernels.matmul.aligning import with_aligned_rows

        return ft.matmul(with_aligned_rows(a), b)

    def twice(a, b):
        return ft.vector_add(ft.matmul(a, b), a.new_zeros(len(a), b.shape[1]))

    inputs, options = (torch.randn(3, 5), torch.randn(5, 7)), {"max_launches": 1, "vary": ()}
    assert ft.testing.check(linear, torch.matmul, inputs, **options).passed
    assert ft.testing.check(twice, torch.matmul, inputs, **options).cause == "too-many-launches"


@pytest.mark.parametrize("K", [8, 520, 1536, 18944])
def test_every_part_of_a_split_has_steps_and_a_count(K):
    for M, N in itertools.product(range(2, 1300, 37), (72, 896, 3584, 30000)):
        for plan in plans.possible_plans(H100, Product(M, N, K, ("swapped",), "last")):
            tiles = cdiv(M, plan.tile.m) * cdiv(N, plan.tile.n)
            assert plan.programs == tiles * plan.parts and plan.parts <= cdiv(K, plan.tile.k)
            assert plan.parts == 1 or tiles <= plans.MOST_SPLIT_TILES


def test_k_is_split_only_when_tiles_are_few():
    def parts(*shape):
        return best_plan(H100, Product(*shape, ("persistent", "swapped"), "launch")).parts

    assert parts(8, 1024, 14336) > 1 and parts(256, 256, 32768) > 1
    assert parts(4096, 2048, 8192) == parts(16, 2048, 64) == 1


@pytest.mark.parametrize("M", [1, 8, 16, 17, 31])
def test_a_few_rows_get_no_tile_that_is_mostly_absent(M):
    product = Product(M, 1984, 1768, ("persistent", "swapped"), "launch")
    assert max(plan.tile.m for plan in plans.possible_plans(H100, product)) <= max(2 * M, 16)
    gated = Product(M, 28672, 4096, ("persistent", "swapped gated"), gated="side by side")
    assert max(plan.tile.m for plan in plans.possible_plans(H100, gated)) == (64 if M > 16 else 16)


@pytest.mark.parametrize("widths", [(2048, 8192), (3584, 18944), (4096, 14336)], ids=str)
def test_a_long_down_product_of_a_few_tokens_is_shared_out(widths):
    plan = best_plan(H100, block.down_product(16, *widths, widths[1]))
    assert plan.parts > 1 or plan.programs > H100.sms // 2


@pytest.mark.parametrize("M", [33, 61, 64])
def test_a_long_down_product_of_one_tile_of_tokens_reads_its_weights_once(M):
    assert best_plan(H100, block.down_product(M, 4096, 14336, 14336)).tile.m >= M


def test_a_short_last_round_is_cut_into_half_tiles():
    largest = HOPPER_TILES["persistent"][0]
    plan = plans.persistent_plan(largest, 132, 512, 2 * 14336)
    assert (plan.rounds, plan.wide_n) == (3, 99 * 256)
    assert plans.persistent_plan(largest, 132, 4096, 4096).wide_n == 0


def test_the_constants_are_those_of_the_committed_times():
    data = json.loads((ROOT / "scripts/planner_times.json").read_text())
    measured = {tuple(data["tiles"][plan[0]][1]) for _, timed in data["rows"] for plan in timed}
    for family, tiles in HOPPER_TILES.items():
        assert list(fitted.TILE_COSTS[family]) == [tile[:3] for tile in tiles]
        assert measured >= set(fitted.TILE_COSTS[family])
    assert f"of {len(data['rows'])} products, timed on an {data['gpu']}" in fitted.__doc__


def test_the_fitting_script_explains_itself():
    command = [sys.executable, ROOT / "scripts/fit_the_planner.py"]
    assert "measure TIMES.json" in subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.hopper
@both_layouts
@pytest.mark.parametrize("kind", ["half", "tf32", "fp32"])
@pytest.mark.parametrize(
    "shape",
    [
        (1, 13624, 27464),
        (8, 1024, 14336),
        (256, 256, 32768),
        (3000, 3000, 3000),
        (1023, 1023, 1023),
        (300, 9000, 2500),
    ],
    ids=str,
)
def test_real_sizes_are_right_and_repeat_exactly(monkeypatch, shape, kind, layout):
    """A race between a load and a product shows only at such sizes, and not every time."""
    monkeypatch.setattr(
        torch.backends.cuda.matmul,
        "fp32_precision",
        kind.replace("fp32", "ieee").replace("half", "ieee"),
    )
    (M, N, K), dtype = shape, HALF if kind == "half" else torch.float32
    a, b = rand(M, K, dtype=dtype), rand(K, N, dtype=dtype, layout=layout)
    if kind == "tf32":
        a.copy_(a.bfloat16()), b.copy_(b.bfloat16())
    first = ft.matmul(a, b)
    assert_close(first, widen(a) @ widen(b), terms=K * (256 if kind == "tf32" else 1))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        again = ft.matmul(a, b)
    for _ in range(10):
        graph.replay()
        assert torch.equal(again, first)


@pytest.mark.hopper
def test_fp32_keeps_every_bit_and_every_infinity():
    a, eye = rand(300, 512), torch.eye(512, device="cuda")
    assert torch.equal(ft.matmul(a, eye), a)
    a[0, 0], a[1, 1], a[2, 2] = torch.inf, -torch.inf, torch.nan
    positive = rand(512, 512).abs() + 0.1
    torch.testing.assert_close(
        ft.matmul(a, positive), a @ positive, atol=1e-3, rtol=1e-4, equal_nan=True
    )
