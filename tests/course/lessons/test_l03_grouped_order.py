"""Tile orders, right and wrong, and what the checker says of each."""

import functools

import pytest
import triton
import triton.language as tl

import ffn_tutorial as ft
from ffn_tutorial.kernels.common.tiles import grouped_tile

check = functools.partial(ft.course.check, demonstration=True)


@triton.jit
def product_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K,
    ORDER: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    tile_m, tile_n = ORDER(tl.program_id(0), tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N), 4)
    rows = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    cols = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, K, 32):
        across, down = k + tl.arange(0, 32)[None, :], k + tl.arange(0, 32)[:, None]
        a = tl.load(a_ptr + rows * K + across, mask=(rows < M) & (across < K), other=0.0)
        b = tl.load(b_ptr + down * N + cols, mask=(down < K) & (cols < N), other=0.0)
        acc = tl.dot(a, b, acc)
    tl.store(c_ptr + rows * N + cols, acc, mask=(rows < M) & (cols < N))


def product(order, block=32):
    def launch(a, b):
        (M, K), N = a.shape, b.shape[1]
        c = a.new_empty((M, N))
        grid = (triton.cdiv(M, block) * triton.cdiv(N, block),)
        product_kernel[grid](a, b, c, M, N, K, order, block, block)
        return c

    return launch


@triton.jit
def row_by_row(index, tiles_m, tiles_n, GROUP_M: tl.constexpr):
    return index // tiles_n, index % tiles_n


@triton.jit
def with_a_branch(index, tiles_m, tiles_n, GROUP_M: tl.constexpr):
    top = index // tiles_n // GROUP_M * GROUP_M
    place = index - top * tiles_n
    if top + GROUP_M <= tiles_m:
        row, column = place % GROUP_M, place // GROUP_M
    else:
        row, column = place % (tiles_m - top), place // (tiles_m - top)
    return top + row, column


@triton.jit
def divides_by_the_wrong_count(index, tiles_m, tiles_n, GROUP_M: tl.constexpr):
    return index // tiles_m, index % tiles_m


@triton.jit
def two_remainders(index, tiles_m, tiles_n, GROUP_M: tl.constexpr):
    return index // tiles_n, index % tiles_m


@triton.jit
def every_group_full(index, tiles_m, tiles_n, GROUP_M: tl.constexpr):
    place = index % (GROUP_M * tiles_n)
    return index // (GROUP_M * tiles_n) * GROUP_M + place % GROUP_M, place // GROUP_M


@triton.jit
def group_as_first_row(index, tiles_m, tiles_n, GROUP_M: tl.constexpr):
    place = index % (GROUP_M * tiles_n)
    return index // (GROUP_M * tiles_n) + place % GROUP_M, place // GROUP_M


@triton.jit
def one_slash(index, tiles_m, tiles_n, GROUP_M: tl.constexpr):
    return index % GROUP_M, index / GROUP_M


@triton.jit
def column_first(index, tiles_m, tiles_n, GROUP_M: tl.constexpr):
    row, column = with_a_branch(index, tiles_m, tiles_n, GROUP_M)
    return column, row


@triton.jit
def narrow_band(index, tiles_m, tiles_n, BAND: tl.constexpr):
    left, place = index // (BAND * tiles_m) * BAND, index % (BAND * tiles_m)
    return place // BAND, left + place % tl.minimum(BAND, tiles_n - left)


@triton.jit
def groups_on_their_side(index, tiles_m, tiles_n, BAND: tl.constexpr):
    column, row = with_a_branch(index, tiles_n, tiles_m, BAND)
    return row, column


@triton.jit
def not_turned_back(index, tiles_m, tiles_n, BAND: tl.constexpr):
    return with_a_branch(index, tiles_n, tiles_m, BAND)


@triton.jit
def band_as_first_column(index, tiles_m, tiles_n, BAND: tl.constexpr):
    place = index % (BAND * tiles_m)
    return place // BAND, index // (BAND * tiles_m) + place % BAND


@triton.jit
def calls_the_package(index, tiles_m, tiles_n, GROUP_M: tl.constexpr):
    return grouped_tile(index, tiles_m, tiles_n, GROUP_M)


@pytest.mark.parametrize(
    ("name", "order"), [("grouped_order", with_a_branch), ("banded_order", groups_on_their_side)]
)
def test_a_right_order_passes(name, order):
    report = check(name, order)
    assert report.passed, str(report)


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        (narrow_band, "narrow-last-band"),
        (row_by_row, "not-banded-order"),
        (not_turned_back, "row-and-column-swapped"),
        (band_as_first_column, "tiles-skipped-or-repeated"),
        (one_slash, "true-division"),
        (calls_the_package, "order-from-the-package"),
    ],
)
def test_a_wrong_banded_order_is_named(order, cause):
    assert check("banded_order", order).cause == cause


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        (row_by_row, "not-grouped-order"),
        (every_group_full, "short-last-group"),
        (group_as_first_row, "tiles-skipped-or-repeated"),
        (one_slash, "true-division"),
        (column_first, "row-and-column-swapped"),
        (calls_the_package, "order-from-the-package"),
        (lambda index, tiles_m, tiles_n, group_m: (index, index), "not-launched"),
    ],
)
def test_a_wrong_order_is_named(order, cause):
    assert check("grouped_order", order).cause == cause


@pytest.mark.parametrize(
    ("name", "order", "block"),
    [("flat_matmul", row_by_row, 16), ("banded_matmul", grouped_tile, 64)],
)
def test_a_product_passes_in_any_complete_order(name, order, block):
    report = check(name, product(order, block))
    assert report.passed, str(report)


@pytest.mark.parametrize("block", [16, 64])
@pytest.mark.parametrize(
    ("name", "order"),
    [
        ("flat_matmul", divides_by_the_wrong_count),
        ("flat_matmul", two_remainders),
        ("flat_matmul", every_group_full),
        ("banded_matmul", narrow_band),
    ],
)
def test_a_product_that_skips_or_repeats_tiles_is_named(name, order, block):
    assert check(name, product(order, block)).cause == "tiles-skipped-or-repeated"


def test_a_launcher_that_chooses_its_own_tile_is_not_tuned():
    assert check("tuned_matmul", product(row_by_row)).cause == "not-tuned"


def test_a_grid_with_two_axes_is_named():
    def launch(a, b):
        (M, K), N = a.shape, b.shape[1]
        c = a.new_empty((M, N))
        grid = (triton.cdiv(M, 32), triton.cdiv(N, 32))
        product_kernel[grid](a, b, c, M, N, K, row_by_row, 32, 32)
        return c

    assert check("flat_matmul", launch).cause == "grid-has-two-axes"


@pytest.mark.parametrize(
    ("count", "cause"),
    [
        (lambda M, N, bm, bn: triton.cdiv(M, bm) * triton.cdiv(N, bn), None),
        (lambda M, N, bm, bn: triton.cdiv(M, bn) * triton.cdiv(N, bm), "grid-too-small"),
        (lambda M, N, bm, bn: triton.cdiv(M, 64) * triton.cdiv(N, 64), "grid-too-small"),
        (lambda M, N, bm, bn: triton.cdiv(M, 32) * triton.cdiv(N, 64), "grid-too-small"),
        (lambda M, N, bm, bn: triton.cdiv(M, bm) * triton.cdiv(N, bm), "grid-too-small"),
    ],
    ids=["right", "block sizes swapped", "block size fixed", "first config's", "one size twice"],
)
def test_a_tuned_kernels_grid_must_follow_the_config(count, cause):
    configs = [
        triton.Config({"BLOCK_M": 32, "BLOCK_N": 64}),
        triton.Config({"BLOCK_M": 64, "BLOCK_N": 64}),
    ]
    tuned = triton.autotune(configs, key=["N", "K"])(product_kernel)

    def launch(a, b):
        (M, K), N = a.shape, b.shape[1]
        c = a.new_empty((M, N))
        tuned[lambda meta: (count(M, N, meta["BLOCK_M"], meta["BLOCK_N"]),)](
            a, b, c, M, N, K, row_by_row
        )
        return c

    assert check("tuned_matmul", launch).cause == cause
